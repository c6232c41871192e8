"""How long a dataset's seasons are."""

from datetime import date

from good_sharding.snapshots import Dataset

DAYS_A_YEAR = 365.25


def days_a_season(dataset: Dataset) -> float:
    """The mean length of a log's seasons."""
    starts = [date.fromisoformat(label) for label in dataset.metadata.seasons]
    return (starts[-1] - starts[0]).days / (len(starts) - 1)


def seasons_a_year(dataset: Dataset) -> int:
    """The seasons that make a year, or 0 for an edge list, whose seasons have no dates."""
    if not dataset.has_baskets:
        return 0
    return round(DAYS_A_YEAR / days_a_season(dataset))

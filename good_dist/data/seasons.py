"""Cuts time into seasons."""

import re
from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

from good_sharding.errors import UserError

MAX_SEASONS = 1000
# Less than this share of the rows, parted from the rest by a gap of this many days and seasons, are mistyped.
STRAY_SHARE, GAP_DAYS, GAP_SEASONS = 0.02, 180, 3


@dataclass(frozen=True)
class Calendar:
    """Seasons of equal length from the start of the first row's month or week."""

    bounds: list[date]  # each season's first day, then the day after the last season
    stub: bool  # the last season's rows span less than half of it

    @property
    def labels(self) -> list[str]:
        return [start.isoformat() for start in self.bounds[:-1]]

    def season(self, times: pl.Series) -> pl.Series:
        """The season of each time, from 0. Times outside the calendar get -1 or the number of seasons."""
        return pl.Series(self.bounds).search_sorted(times.dt.date(), side="right").cast(pl.Int32) - 1


def calendar_of(times: pl.Series, length: str) -> Calendar:
    counts = times.dt.date().rename("day").value_counts().sort("day")
    days = counts["day"]
    _refuse_strays(days, counts["count"], length)
    start = days.head(1).dt.truncate("1" + length.lstrip("0123456789"))
    starts = pl.date_range(start[0], days[-1], length, eager=True)
    if len(starts) > MAX_SEASONS:
        raise UserError(
            f"The rows run from {days[0]} to {days[-1]}, which makes {len(starts):,} seasons of {length}; "
            f"the limit is {MAX_SEASONS:,}. Correct a mistyped date, or change data.until or data.season."
        )
    end = starts.tail(1).dt.offset_by(length)[0]
    span = days[-1] - days.filter(days >= starts[-1])[0] + timedelta(days=1)
    return Calendar([*starts, end], stub=2 * span < end - starts[-1])


def _refuse_strays(days: pl.Series, rows: pl.Series, length: str) -> None:
    """One wrong year would move the seasons, and the forecast would be of a season with nothing before it."""
    free_from = days.dt.offset_by(re.sub(r"\d+", lambda number: str(GAP_SEASONS * int(number[0])), length))
    is_gap = (days.shift(-1) > free_from) & (days.diff().shift(-1) > timedelta(GAP_DAYS))
    for last in is_gap.arg_true():
        before, after = int(rows[: last + 1].sum()), int(rows[last + 1 :].sum())
        if min(before, after) < STRAY_SHARE * (before + after):
            stray, bulk = (days[last], days[last + 1]) if before < after else (days[last + 1], days[last])
            key = "since" if before < after else "until"
            raise UserError(
                f"Some rows are dated {stray}, far from the rest. "
                f"Correct the date if it is mistyped, or leave those rows out with data.{key}={bulk}."
            )


def order_seasons(labels: list[str], place: str) -> list[str]:
    """Sort an edge list's season labels by their numbers, provided that this is their order in time."""

    def numbers(label: str) -> list[int]:
        return [int(number) for number in re.findall(r"-?\d+" if label.startswith("-") else r"\d+", label)]

    patterns = {re.sub(r"^-?\d+|\d+", "#", label) for label in labels}
    year_first = all(len(found) == 1 or found[0] >= 1000 for found in map(numbers, labels) if found)
    if len(patterns) > 1 or not year_first or len({tuple(numbers(label)) for label in labels}) < len(labels):
        raise UserError(
            f'The order of the seasons in {place}, such as "{labels[0]}" and "{labels[-1]}", is not clear. '
            "Number them, or put the year first, as in 2024-Q1."
        )
    if len(labels) > MAX_SEASONS:
        raise UserError(f"{place} has {len(labels):,} seasons; the limit is {MAX_SEASONS:,}.")
    return sorted(labels, key=numbers)

"""Forecasts how much a market will trade in a season. The network forecasts only shares of that."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from good_dist.families.pairs.season_lengths import seasons_a_year
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window
from good_sharding.snapshots import Dataset, Snapshot

RECENT_SEASONS = 3  # a market's level is the mean of this many seasons,
SEASON_DECAY = 0.5  # each with this share of the weight of the next
MAX_SEASONAL_FACTOR = 2.5  # a larger jump a year ago is more likely a gap in the log than a season
MIN_OPENINGS = 6  # with fewer in the past, a new market is taken to be like an established one

Totals = NDArray[np.float64]  # the fields of a `Volume`


class Volume(NamedTuple):
    """One market's totals over one season. In an edge list, each edge is a basket, counted by its weight."""

    baskets: float
    sales: float  # the products in all baskets
    degree: float  # the ordered pairs in all baskets
    occurrences: float  # `degree` if every basket or edge had a weight of 1

    @property
    def weight_of_occurrence(self) -> float:
        """What one occurrence of a pair adds to its count: 1 in a basket log, else the mean edge weight."""
        return self.degree / self.occurrences

    def scaled_to(self, baskets: float) -> "Volume":
        """The volume of this many baskets of the same kind."""
        return Volume(*(total * baskets / self.baskets for total in self))


class VolumeForecast(NamedTuple):
    """A market's expected volume."""

    volume: Volume
    is_assumed: bool  # it has no recent history, so its volume is that of others


def observed_volume(dataset: Dataset, snapshot: Snapshot) -> Volume:
    """The totals of a snapshot."""
    stats = dataset.stats.get(snapshot)
    if stats is None:
        return Volume(0, 0, 0, 0)
    if dataset.has_baskets:
        return Volume(stats.baskets or 0, stats.sales, stats.weight, occurrences=stats.weight)
    ends_per_edge = 1 if dataset.metadata.directed else 2
    return Volume(stats.weight / ends_per_edge, stats.weight, stats.weight, stats.edges * ends_per_edge)


class VolumeForecaster:
    """Forecasts the volume of any of a window's contexts, from the markets that the window may read.

    It is the context's recent level, times the change that those markets saw at this time last year.
    """

    def __init__(self, job: Job, window: Window) -> None:
        self._job = job
        self._dataset = job.dataset
        self._season = window.season
        own_history = [snapshot for label in window.labels for snapshot in window.history_of(label.context)]
        self._linked: dict[str, list[Snapshot]] = {}
        for snapshot in dict.fromkeys([*window.source_history, *own_history]):
            if snapshot in job.dataset.metadata.linked:
                self._linked.setdefault(snapshot.context, []).append(snapshot)
        self._seasonal_factor = cache(self._find_seasonal_factor)

    def forecast(self, context: str, size_factors: tuple[float, float] = (1, 1)) -> VolumeForecast:
        """The context's volume, or the one that the user gave for the next season.

        A context with no recent trade gets the mean volume of those that `task.like` names. With none, it
        gets that of a typical new market, with its baskets and their size times the two `size_factors`.
        """
        task = self._job.config.task
        if volume := self._extrapolate(context):
            forecast = VolumeForecast(volume, is_assumed=False)
        elif liked := list(filter(None, map(self._extrapolate, task.like.get(context, [])))):
            forecast = VolumeForecast(Volume(*np.mean(liked, axis=0).tolist()), is_assumed=True)
        else:
            baskets, size = size_factors
            factors = np.array([1, size, size**2, size**2]) * baskets
            forecast = VolumeForecast(Volume(*(factors * self._typical_volume).tolist()), is_assumed=True)
        if context in task.baskets and self._season == self._job.task.forecast.season:
            return VolumeForecast(forecast.volume.scaled_to(task.baskets[context]), is_assumed=False)
        return forecast

    @cached_property
    def _typical_volume(self) -> Volume:
        """The median of the markets' first seasons if enough have opened, or else of their next."""
        if not self._linked:
            return Volume(1, 2, 2, 2)  # one basket of two: rates then are shares
        first_seasons = self._dataset.metadata.first_seasons
        openings = [
            observed_volume(self._dataset, first)
            for context, (first, *_) in self._linked.items()
            if first.season == first_seasons.get(context) != 0
        ]
        volumes = (
            openings
            if len(openings) >= MIN_OPENINGS
            else list(filter(None, map(self._extrapolate, self._linked)))
        )
        last_seen = [observed_volume(self._dataset, snapshots[-1]) for snapshots in self._linked.values()]
        by_size = sorted(volumes or last_seen, key=lambda volume: volume.degree)
        return by_size[(len(by_size) - 1) // 2]

    def _extrapolate(self, context: str) -> Volume | None:
        """The context's volume by its recent seasons, of which an idle one counts as 0. None if all are."""
        if context not in self._linked:
            return None
        first = self._linked[context][0]
        if not isinstance(first.season, int):
            return observed_volume(self._dataset, first)
        # A market's first season is seldom whole, so it counts only if there is no other.
        since_opening = range(first.season, self._season)
        recent = (since_opening[1:] or since_opening)[-RECENT_SEASONS:]
        level = _recent_mean([self._total([context], season) for season in recent])
        volume = Volume(*(level * self._seasonal_factor(recent)).tolist())
        return volume if volume.degree else None

    def _find_seasonal_factor(self, recent: range) -> Totals | float:
        """The markets' volume a year before the season, over theirs a year before the `recent` ones, or 1.

        Only markets that traded in all of those count. The log's first season is seldom whole, and does not.
        """
        lag = seasons_a_year(self._dataset)
        before = [season - lag for season in recent if season - lag > 0]
        if lag < 2 or not before:
            return 1.0
        seasons = [*before, self._season - lag]
        linked = self._dataset.metadata.linked
        trading = [
            context for context in self._linked if all((context, season) in linked for season in seasons)
        ]
        if not trading:
            return 1.0
        level = _recent_mean([self._total(trading, season) for season in before])
        return (self._total(trading, self._season - lag) / level).clip(
            1 / MAX_SEASONAL_FACTOR, MAX_SEASONAL_FACTOR
        )

    def _total(self, contexts: Sequence[str], season: int) -> Totals:
        volumes = [observed_volume(self._dataset, Snapshot(context, season)) for context in contexts]
        return np.asarray(np.sum(volumes, axis=0, dtype=np.float64))


def _recent_mean(totals: Sequence[Totals]) -> Totals:
    """The mean of some seasons' totals, oldest first, in which the latest count most."""
    weights = SEASON_DECAY ** np.arange(len(totals))[::-1]
    return np.asarray(np.average(totals, axis=0, weights=weights))

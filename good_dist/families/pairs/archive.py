"""A job's one copy of the past, and what each window may read of it."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import polars as pl
import torch
from torch import Tensor

from good_dist.distributed.partition_book import PartitionBook
from good_dist.families.pairs.basket_log import STATIC, BasketLog, read_log
from good_dist.families.pairs.history import Groups, History, basket_ages, build_history
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window
from good_sharding.snapshots import Snapshot

# The paths from product through basket to product that a season's history keeps. Beyond this, best sellers'
# baskets are sampled. With many markets, the others' pairs are only a prior for a market's own, so fewer do.
MAX_PATHS = 2**27
MAX_POOLED_PATHS = 2**25


class Past(NamedTuple):
    """The baskets before a season, of the markets whose past is in a window at all."""

    season: int
    markets: frozenset[str]

    @classmethod
    def of(cls, window: Window) -> "Past":
        """The past of a window, which all windows of its season share unless they hide markets whole."""
        return cls(window.season, window.past_contexts)


class Archive:
    """Reads the log once, and builds and caches the `History` of each `Past` for the local nodes."""

    def __init__(self, job: Job, book: PartitionBook, windows: Sequence[Window]) -> None:
        """It will hold the past and the labels of these windows."""
        task = job.task
        self._job = job
        self._book = book
        self._windows = windows
        self._histories: dict[Past, History] = {}
        self.markets = list(dict.fromkeys([*task.inputs, *task.targets]))

        # Each market is a pool of its own, unless the task is pooled. Those that are no inputs come last.
        self.market_pools = torch.arange(len(self.markets), device=book.world.device)
        if task.pools:
            self.market_pools.fill_(len(task.pools))
            for pool, inputs in enumerate(task.pools):
                self.market_pools[list(inputs)] = pool
        self.ages = lru_cache(1)(self._ages)

    @cached_property
    def log(self) -> BasketLog:
        """The baskets of all seasons."""
        dataset = self._job.dataset
        snapshots: dict[Snapshot, None] = {}
        for window in self._windows:
            snapshots |= dict.fromkeys(window.past)
            if self._job.config.model.objective == "rates":
                snapshots |= dict.fromkeys(window.labels)
        stored = [snapshot for snapshot in snapshots if snapshot in dataset.stats]
        stored.sort(key=lambda snapshot: snapshot.season if isinstance(snapshot.season, int) else STATIC)
        return read_log(dataset, self.markets, stored, self._book)

    def seasons(self, past: Past) -> range:
        """The seasons that the model reads before `past.season`."""
        return range(max(past.season - self._job.task.history_seasons, 0), past.season)

    def history(self, past: Past) -> History:
        """The groups and the index of these baskets. Every rank calls it."""
        if past not in self._histories:
            max_paths = MAX_POOLED_PATHS if self._job.task.pools else MAX_PATHS
            ages = self.ages(past)
            self._histories[past] = build_history(
                self.log, ages, self.seasons(past), self.market_pools, max_paths
            )
        return self._histories[past]

    def forget(self) -> None:
        """Free the histories."""
        self._histories.clear()

    def provenance(self, groups: Groups) -> pl.DataFrame:
        """Each group's `context`, `season` label and `unit`, which reasons quote and exports store.

        A pool of a pooled task has no `context`.
        """
        labels = self._job.dataset.metadata.seasons
        is_pooled = bool(self._job.task.pools)
        columns = {
            "context": [None if is_pooled else self.markets[pool] for pool in groups.pool.tolist()],
            "season": [None if season == STATIC else labels[season] for season in groups.season.tolist()],
            "unit": groups.unit.tolist(),
        }
        return pl.DataFrame(columns, {"context": pl.String, "season": pl.String, "unit": pl.Float64})

    def _ages(self, past: Past) -> Tensor:
        """Each basket's age [B], or inf if it is not of this past."""
        return basket_ages(self.log, past.markets, self.seasons(past))

"""The table of baselines: what a retailer could use in place of a model.

A baseline may read all that the model reads in a window. To add one, write a `Scorer`, a function that builds
it, and a row. The function imports the scorer, as the table is also read where torch is not loaded.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window
from good_sharding.snapshots import Dataset, Snapshot

if TYPE_CHECKING:
    from good_dist.distributed.world import World
    from good_dist.retrieval.interface import Scorer

RECENT_SEASONS = 3  # older baskets mislead more than they add, for a rule that cannot weigh them down
FEW_TARGETS = 4  # up to this many are each evaluated as if they were the only one, with an EASE of their own

Snapshots = tuple[Snapshot, ...]


@dataclass(frozen=True)
class Baseline:
    """How one baseline is named and built."""

    name: str
    """Its key in summary.json and W&B."""
    title: str
    """Its name in tables and sentences."""
    reads: Callable[[Window], Snapshots]
    """Chooses the snapshots that it is built from, among those that a window may read."""
    build: "Callable[[Dataset, World, Snapshots], Scorer]"
    """Makes its scorer from those snapshots, on every rank."""
    applies_to: Callable[[Job], bool] | None = None
    """Whether a job has what it needs. By default all do."""
    is_costly: bool = False
    """Whether, beyond `FEW_TARGETS`, it leaves out a target's own history, so that all share a scorer."""
    for_market: "Callable[[Scorer, Window, str], Scorer] | None" = None
    """Makes one predicted market's scorer from the window's. By default they are the same."""


def has_many_markets(job: Job) -> bool:
    """Whether the job has so many targets, or so many inputs, that they are no longer handled one by one."""
    return bool(job.task.pools) or len(job.task.targets) > FEW_TARGETS


def _latest_seasons(window: Window) -> Snapshots:
    return (*(seasons[-1] for seasons in window.inputs), *window.own_history[-1:])


def _all_seasons(window: Window) -> Snapshots:
    """They are sorted, so that targets that read the same snapshots share a scorer."""
    return tuple(sorted(set(window.readable_snapshots)))


def _recent_seasons(window: Window) -> Snapshots:
    recent = range(window.season - RECENT_SEASONS, window.season)
    return tuple(snapshot for snapshot in _all_seasons(window) if snapshot.season in recent)


def _popularity(dataset: Dataset, world: "World", snapshots: Snapshots) -> "Scorer":
    from good_dist.evaluation.counting import Popularity

    return Popularity(dataset, snapshots, world.device)


def _co_purchase_count(dataset: Dataset, world: "World", snapshots: Snapshots) -> "Scorer":
    from good_dist.evaluation.counting import PairCounts

    return PairCounts(dataset, snapshots)


def _log_likelihood_ratio(dataset: Dataset, world: "World", snapshots: Snapshots) -> "Scorer":
    from good_dist.evaluation.counting import LogLikelihoodRatio

    return LogLikelihoodRatio(dataset, snapshots, world.device)


def _ease(dataset: Dataset, world: "World", snapshots: Snapshots) -> "Scorer":
    from good_dist.evaluation.ease import Ease

    return Ease(dataset, snapshots, world)


def _blend(dataset: Dataset, world: "World", snapshots: Snapshots) -> "Scorer":
    from good_dist.evaluation.blend import Blend

    return Blend(dataset, snapshots, world.device)


def _blend_for_market(blend: "Scorer", window: Window, context: str) -> "Scorer":
    from good_dist.evaluation.blend import Blend

    assert isinstance(blend, Blend)
    return blend.with_history(window.history_of(context))


def _has_baskets(job: Job) -> bool:
    return job.dataset.has_baskets


def _drowns_own_history(job: Job) -> bool:
    """Whether the model reads each market's past, which among so many counts for little in a pooled count."""
    return has_many_markets(job) and any(isinstance(season, int) for _, season in job.task.validation.past)


BASELINES = (
    Baseline("popularity", "popularity", _latest_seasons, _popularity),
    Baseline("co_purchase_count", "co-purchase count", _all_seasons, _co_purchase_count),
    Baseline(
        "log_likelihood_ratio", "log-likelihood ratio", _recent_seasons, _log_likelihood_ratio, _has_baskets
    ),
    Baseline("ease", "EASE", _recent_seasons, _ease, _has_baskets, is_costly=True),
    Baseline(
        "blend", "weighted blend", _recent_seasons, _blend, _drowns_own_history, for_market=_blend_for_market
    ),
)


class BaselineScorers:
    """Builds the baselines that apply to a job. Windows that read the same snapshots share a scorer."""

    def __init__(self, job: Job, world: "World") -> None:
        self._task = job.task
        self._inputs = set(job.task.inputs)
        self._has_many_markets = has_many_markets(job)
        self._baselines = [row for row in BASELINES if row.applies_to is None or row.applies_to(job)]
        kept = 1 if self._has_many_markets else FEW_TARGETS
        self._builders = {
            baseline.name: lru_cache(kept)(partial(baseline.build, job.dataset, world))
            for baseline in self._baselines
        }

    @property
    def names(self) -> list[str]:
        """The names of the baselines, in the order of `BASELINES`."""
        return list(self._builders)

    def for_window(self, window: Window) -> "dict[str, Scorer]":
        """Each baseline's scorer for the labels of one of `Task.per_context`. Every rank calls it."""
        without_own = replace(window, own_seasons=0)
        # An input's own history completes that of the other inputs, so all such targets read the same.
        is_outside_inputs = self._has_many_markets and window.labels[0].context not in self._inputs
        scorers = {}
        for baseline in self._baselines:
            is_shared = self._task.pools or (baseline.is_costly and is_outside_inputs)
            snapshots = baseline.reads(without_own if is_shared else window)
            scorers[baseline.name] = self._builders[baseline.name](snapshots)
        return scorers

    def for_market(self, scorers: "dict[str, Scorer]", window: Window, context: str) -> "dict[str, Scorer]":
        """The `scorers` of `for_window`, as they apply to one of the window's labels."""
        adapted = {
            baseline.name: baseline.for_market(scorers[baseline.name], window, context)
            for baseline in self._baselines
            if baseline.for_market
        }
        return scorers | adapted


def baseline_title(name: str) -> str:
    """The title of the baseline with this name. One that the table lacks is shown by its name."""
    titles = {baseline.name: baseline.title for baseline in BASELINES}
    return titles.get(name, name)

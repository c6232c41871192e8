"""What a report shows beyond the summary. It is kept with the run, so a report needs no data and no model."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple, Self

from good_dist.tasks.job import Job
from good_sharding.periods import format_day, parse_day
from good_sharding.snapshots import SPLITS, TRAIN, Snapshot

# The report maps the data of no more contexts than this, and of fewer if the seasons are very many.
MAX_MAPPED_CONTEXTS = 24
MIN_MAPPED_CONTEXTS = 4
MAX_MAPPED_SNAPSHOTS = 2000
MAX_LEANING_TARGETS = 12


class RocCurve(NamedTuple):
    """The shares of the negatives and of the links that score above a falling threshold."""

    false_positive_rate: list[float]
    true_positive_rate: list[float]


RocCurves = dict[str, dict[str, RocCurve]]  # by context, and then by scorer with the model first


class ReliabilityCurve(NamedTuple):
    """For groups of pairs with like probabilities: their mean probability, and the share that was linked."""

    promised: list[float]
    observed: list[float]


class Curves(NamedTuple):
    """The curves of the first few contexts of one split."""

    roc: RocCurves
    reliability: dict[str, ReliabilityCurve]  # by context, if the model forecasts rates


@dataclass(frozen=True)
class SnapshotUse:
    """The size of one snapshot, and the split whose labels it held."""

    context: str
    season: int | str
    baskets: int | None
    products: int
    edges: int
    split: str | None

    def to_json(self) -> dict[str, Any]:
        """An entry under `snapshots` in insights.json."""
        return {
            "context": self.context,
            "season": self.season,
            "baskets": self.baskets,
            "products": self.products,
            "edges": self.edges,
            "role": self.split,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        return cls(
            context=stored["context"],
            season=stored["season"],
            baskets=stored["baskets"],
            products=stored["products"],
            edges=stored["edges"],
            split=stored["role"],
        )


@dataclass(frozen=True)
class Insights:
    """The content of insights.json."""

    product_count: int
    seasons: list[str]
    is_last_season_partial: bool
    last_day: date | None
    notes: list[str]  # what was dropped from the data, and why
    advice: list[str]  # what the user should act on
    context_count: int | None  # of the whole dataset. Older runs mapped all contexts, and have None
    targets: list[str] | None  # among the mapped contexts. Older runs have None
    snapshots: list[SnapshotUse]  # of a few contexts, if there are many
    roc_curves: RocCurves
    reliability_curves: dict[str, ReliabilityCurve]
    importance: dict[str, float]  # by input context: how far the validation score falls without it
    attention: dict[str, dict[str, float]]  # for a few targets: their shares of attention, by market
    sample: list[dict[str, Any]]  # rows of `Forecast.recommend`, each with its `context`
    trends: dict[str, dict[str, Any]]  # for a few targets: the pairs that rise and fall most

    @classmethod
    def of(
        cls,
        job: Job,
        curves: Curves,
        importance: dict[str, float],
        attention: Mapping[str, dict[str, float]],
        sample: list[dict[str, Any]],
        trends: dict[str, dict[str, Any]],
    ) -> Self:
        """Join what was measured of a model with the description of its job's data.

        Of the `attention` of all targets, that of new markets and of the largest ones is kept.
        """
        dataset = job.dataset
        contexts = _contexts_by_interest(job)
        seasons = max(len(dataset.metadata.seasons), 1)
        limit = min(max(MAX_MAPPED_SNAPSHOTS // seasons, MIN_MAPPED_CONTEXTS), MAX_MAPPED_CONTEXTS)
        in_data = set(dataset.metadata.contexts)
        mapped = [context for context in contexts if context in in_data][:limit]
        leaning = [context for context in contexts if attention.get(context)][:MAX_LEANING_TARGETS]
        return cls(
            product_count=dataset.nodes,
            seasons=dataset.metadata.seasons,
            is_last_season_partial=dataset.metadata.stub,
            last_day=dataset.metadata.last_day,
            notes=dataset.notes,
            advice=dataset.advice,
            context_count=len(in_data),
            targets=[target for target in job.task.targets if target in mapped],
            snapshots=_snapshot_uses(job, set(mapped)),
            roc_curves=curves.roc,
            reliability_curves=curves.reliability,
            importance=importance,
            attention={target: attention[target] for target in leaning},
            sample=sample,
            trends=trends,
        )

    def to_json(self) -> dict[str, Any]:
        """The fields under their stored names. A ROC curve is stored as a list of its two rates."""
        return {
            "products": self.product_count,
            "seasons": self.seasons,
            "stub": self.is_last_season_partial,
            "notes": self.notes,
            "contexts": self.context_count,
            "targets": self.targets,
            "snapshots": [snapshot.to_json() for snapshot in self.snapshots],
            "roc": self.roc_curves,
            "reliability": {context: curve._asdict() for context, curve in self.reliability_curves.items()},
            "leaning": self.importance,
            "attention": self.attention,
            "last_day": format_day(self.last_day),
            "advice": self.advice,
            "sample": self.sample,
            "trends": self.trends,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`. Older runs lack some fields."""
        roc_curves = {}
        for context, by_scorer in stored["roc"].items():
            roc_curves[context] = {scorer: RocCurve(*rates) for scorer, rates in by_scorer.items()}
        return cls(
            product_count=stored["products"],
            seasons=stored["seasons"],
            is_last_season_partial=stored["stub"],
            last_day=parse_day(stored.get("last_day")),
            notes=stored["notes"],
            advice=stored.get("advice", []),
            context_count=stored.get("contexts"),
            targets=stored.get("targets"),
            snapshots=[SnapshotUse.from_json(snapshot) for snapshot in stored["snapshots"]],
            roc_curves=roc_curves,
            reliability_curves={
                context: ReliabilityCurve(**curve) for context, curve in stored.get("reliability", {}).items()
            },
            importance=stored["leaning"],
            attention=stored.get("attention", {}),
            sample=stored["sample"],
            trends=stored.get("trends", {}),
        )


def _contexts_by_interest(job: Job) -> list[str]:
    """The new targets, the other targets, and then all other contexts, each from large to small."""
    edges: Counter[str] = Counter()
    for snapshot, stats in job.dataset.stats.items():
        edges[snapshot.context] += stats.edges
    targets = set(job.task.targets)
    return sorted(
        dict.fromkeys([*job.task.targets, *job.dataset.metadata.contexts]),
        key=lambda context: (context not in job.task.proxies, context not in targets, -edges[context]),
    )


def _snapshot_uses(job: Job, contexts: set[str]) -> list[SnapshotUse]:
    """Every season of these contexts. A static context appears whole, and not by split."""
    targets = set(job.task.targets)
    splits: dict[Snapshot, str] = {}
    for window in job.task.training:
        splits |= {labels: TRAIN for labels in window.labels if labels.context in targets}
    for split, window in job.task.held_out.items():
        splits |= dict.fromkeys(window.labels, split)

    return [
        SnapshotUse(
            context=snapshot.context,
            season=snapshot.season,
            baskets=stats.baskets,
            products=stats.products,
            edges=stats.edges,
            split=splits.get(snapshot),
        )
        for snapshot, stats in job.dataset.stats.items()
        if snapshot.context in contexts and snapshot.season not in SPLITS
    ]

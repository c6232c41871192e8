"""The table of metrics. The summary, the verdict, the terminal, the report and W&B all follow from it.

To add a metric, write a method that returns a `Measurement`, on the record that holds what it needs:
`ScoredPairs`, `RankedLists`, `CountedLists` or `FilteredRanks`. Then add a row. A metric over new data
also needs a cached property of `Predictions` that computes this data.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from good_dist.evaluation.evaluation_set import EvaluationSet, SetFacts
    from good_dist.evaluation.measurements import Measurement
    from good_dist.evaluation.predictions import Predictions

MetricValues = dict[str, float]  # by stored name, such as "ndcg@20"

LIST_LENGTH = 10  # about what a shop shows. It is fixed, so that the values of all runs can be compared


class Group(Enum):
    """The table in which a metric is shown. Each fits into 100 columns."""

    COUNTS = auto()  # how often pairs were bought together. The verdict prefers these
    LINKS = auto()  # whether they were
    FILTERED = auto()  # the protocol of knowledge-graph papers
    DIAGNOSTIC = auto()  # what popularity alone cannot win


class Cost(IntEnum):
    """What a metric costs in each market. Where markets are many, fewer of them have the dearer metrics."""

    LOW = auto()  # the first ten partners of a few queries
    MEDIUM = auto()  # whole rankings, and carts
    HIGH = auto()  # samples of links and negatives, or the lists of many queries


@dataclass(frozen=True)
class Metric:
    """How one metric is named, computed, averaged and shown."""

    name: str
    """Its name in `train.select_by` and, with any cut-off, in summary.json and W&B."""
    title: str
    """Its name in tables and sentences."""
    measure: "Callable[[Predictions], Measurement | None]"
    """Computes it for one scorer in one context, on every rank. None means that it is undefined there."""
    has_cutoff: bool = False
    """Whether `@` and the value of `evaluation.top` follow its name and its title."""
    applies_to: "Callable[[EvaluationSet], bool] | None" = None
    """Whether a context has what it needs. By default all do."""
    weight: "Callable[[SetFacts], float] | None" = None
    """What a context adds to its target's weight in a mean over targets. By default targets weigh alike."""
    verdict_position: int | None = None
    """Where the verdict names it, if at all. It then has an interval, so `measure` must be `Resamplable`."""
    group: Group = Group.LINKS
    """The table in which it is shown."""
    cost: Cost = Cost.HIGH
    """In how many markets it is measured, if they are many."""
    is_higher_better: bool = True
    """Whether the report marks the highest value as the best."""

    @property
    def has_interval(self) -> bool:
        """Whether the gain over the best baseline is bootstrapped."""
        return self.verdict_position is not None

    def stored_name(self, top: int) -> str:
        """Its key in summary.json, such as `ndcg@20`."""
        return f"{self.name}@{top}" if self.has_cutoff else self.name


def _filtered_metric(
    name: str,
    title: str,
    measure: "Callable[[Predictions], Measurement]",
    verdict_position: int | None = None,
) -> Metric:
    """A metric of knowledge-graph papers: only for static contexts, which weigh by their links."""
    return Metric(
        name,
        title,
        measure,
        applies_to=lambda evaluation_set: evaluation_set.is_static,
        weight=lambda facts: facts.link_count,
        verdict_position=verdict_position,
        group=Group.FILTERED,
    )


def _has_negatives(evaluation_set: "EvaluationSet") -> bool:
    return evaluation_set.has_negatives


def _has_counts(evaluation_set: "EvaluationSet") -> bool:
    return evaluation_set.has_counts


def _has_baskets(evaluation_set: "EvaluationSet") -> bool:
    return evaluation_set.has_baskets


# In the order of the columns. `p` is a scorer's `Predictions`.
METRICS = (
    Metric(
        "baskets@10",
        "baskets@10",
        lambda p: p.counted_lists.baskets(),
        applies_to=_has_counts,
        verdict_position=1,
        group=Group.COUNTS,
        cost=Cost.LOW,
    ),
    Metric(
        "affinity@10",
        "affinity@10",
        lambda p: p.counted_lists.affinity(),
        applies_to=_has_counts,
        verdict_position=2,
        group=Group.COUNTS,
        cost=Cost.LOW,
    ),
    Metric(
        "cart@10",
        "cart@10",
        lambda p: p.cart_ndcg(),
        applies_to=_has_baskets,
        verdict_position=3,
        group=Group.COUNTS,
        cost=Cost.MEDIUM,
    ),
    Metric(
        "calibration",
        "calibration",
        lambda p: p.forecast_pairs.calibration() if p.forecast_pairs else None,
        weight=lambda facts: facts.link_count,
        group=Group.COUNTS,
        is_higher_better=False,
    ),
    Metric("accuracy", "accuracy", lambda p: p.pairs.accuracy(p.link_threshold), applies_to=_has_negatives),
    Metric("roc_auc", "ROC-AUC", lambda p: p.pairs.roc_auc(), verdict_position=5),
    Metric("average_precision", "AP", lambda p: p.pairs.average_precision(), applies_to=_has_negatives),
    Metric("ndcg", "NDCG", lambda p: p.lists.ndcg(), has_cutoff=True, verdict_position=4, cost=Cost.MEDIUM),
    Metric("recall", "recall", lambda p: p.lists.recall(), has_cutoff=True, cost=Cost.MEDIUM),
    Metric("mrr", "MRR", lambda p: p.lists.mrr(), cost=Cost.MEDIUM),
    _filtered_metric("filtered_mrr", "filtered MRR", lambda p: p.filtered_ranks.mrr(), verdict_position=6),
    _filtered_metric("hits@1", "hits@1", lambda p: p.filtered_ranks.hits(1)),
    _filtered_metric("hits@3", "hits@3", lambda p: p.filtered_ranks.hits(3)),
    _filtered_metric("hits@10", "hits@10", lambda p: p.filtered_ranks.hits(10)),
    Metric("matched_roc_auc", "matched ROC-AUC", lambda p: p.matched_pairs.roc_auc(), group=Group.DIAGNOSTIC),
    Metric("new_pair_roc_auc", "new-pair ROC-AUC", lambda p: p.new_pairs.roc_auc(), group=Group.DIAGNOSTIC),
    Metric("rare_ndcg", "rare NDCG", lambda p: p.rare_lists.ndcg(), has_cutoff=True, group=Group.DIAGNOSTIC),
    Metric("coverage", "coverage", lambda p: p.lists.coverage(), has_cutoff=True, group=Group.DIAGNOSTIC),
    Metric(
        "commonest_partner@10",
        "commonest@10",
        lambda p: p.commonest_partner,
        applies_to=lambda evaluation_set: not evaluation_set.is_static,
        group=Group.DIAGNOSTIC,
        is_higher_better=False,
    ),
)

# It only picks the best step. Its two halves are in the tables.
LIST_QUALITY = Metric(
    "lists", "list quality", lambda p: p.counted_lists.quality(), applies_to=_has_counts, cost=Cost.LOW
)


@cache
def find_metric(name: str) -> Metric:
    """The metric with this name or stored name: `ndcg` and `ndcg@20` give the same one."""
    for metric in (*METRICS, LIST_QUALITY):
        if _is_name_of(metric, name):
            return metric
    raise KeyError(name)


def metric_title(name: str) -> str:
    """The title for a name or a stored name: `NDCG` for `ndcg`, and `NDCG@20` for `ndcg@20`."""
    metric = find_metric(name)
    return metric.title + name.removeprefix(metric.name)


def column_groups(names: Collection[str]) -> list[list[str]]:
    """Split stored names into the columns of a table for each `Group` that has any."""
    groups = [_select(names, [metric for metric in METRICS if metric.group is group]) for group in Group]
    return [columns for columns in groups if columns]


def interval_metrics(names: Collection[str]) -> list[str]:
    """Those of the stored names that have an interval, in the order in which a verdict would name them."""
    metrics = [metric for metric in METRICS if metric.has_interval]
    metrics.sort(key=lambda metric: metric.verdict_position or 0)
    return _select(names, metrics)


def verdict_metrics(names: Collection[str]) -> list[str]:
    """Those of `interval_metrics` that a verdict names: the ones on counts, or all if there are none such."""
    candidates = interval_metrics(names)
    return [name for name in candidates if find_metric(name).group is Group.COUNTS] or candidates


def _select(names: Collection[str], metrics: Collection[Metric]) -> list[str]:
    """The names that belong to `metrics`, in the order of `metrics`."""
    return [name for metric in metrics for name in names if _is_name_of(metric, name)]


def _is_name_of(metric: Metric, name: str) -> bool:
    return metric.name == (name.partition("@")[0] if metric.has_cutoff else name)

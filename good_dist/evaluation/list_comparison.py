"""Measures other recommenders' lists on the queries of a run's final split, and keeps the model's own."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain

import polars as pl
import torch
from torch import Tensor

from good_dist.evaluation.aggregation import compare_overall, compare_target
from good_dist.evaluation.baselines import BASELINES
from good_dist.evaluation.comparison import MODEL, Comparison, SplitSummary
from good_dist.evaluation.context_results import ContextResult, ScorerResult
from good_dist.evaluation.evaluation_set import EvaluationSet
from good_dist.evaluation.listed_scorer import BY_AFFINITY, BY_BASKETS, GivenLists
from good_dist.evaluation.market_table import DECIMALS
from good_dist.evaluation.measurements import Resamplable
from good_dist.evaluation.metrics import Cost, find_metric
from good_dist.evaluation.predictions import Predictions
from good_dist.evaluation.ranking import NO_PARTNER
from good_dist.retrieval.interface import Scorer
from good_sharding.errors import UserError

# The metrics that need nothing but the first partners of each product, by the order that they ask for.
LIST_METRICS = {
    "baskets@10": BY_BASKETS,
    "affinity@10": BY_AFFINITY,
    "ndcg": BY_BASKETS,
    "recall": BY_BASKETS,
}


@dataclass(frozen=True)
class ListComparison:
    """One recommender's lists, as one more baseline, over the targets that it has lists for."""

    name: str
    lists: GivenLists
    overall: Comparison  # the model, these lists and the baselines. The gains are over these lists
    by_target: dict[str, Comparison]  # the model and these lists
    queries: int
    answered: int  # those of the queries that have a list


class ListJudge:
    """Its `observe` goes to `Evaluator.evaluate`, so that the lists get the model's own evaluation sets."""

    def __init__(self, lists: Mapping[str, GivenLists], keeps_own: bool) -> None:
        self._lists = lists
        self._keeps_own = keeps_own
        self._results: dict[str, dict[str, ContextResult]] = {name: {} for name in lists}
        self._answered: Counter[str] = Counter()
        self._own_lists: list[pl.DataFrame] = []

    def observe(self, evaluation_set: EvaluationSet, model: Scorer, result: ContextResult) -> None:
        """Measure all lists in one context, where the model and the baselines had this result."""
        context = evaluation_set.labels.context
        for name, lists in self._lists.items():
            by_baskets = lists.scorer(context, BY_BASKETS)
            by_affinity = lists.scorer(context, BY_AFFINITY)
            if by_baskets and by_affinity:
                measured = _measure(evaluation_set, {BY_BASKETS: by_baskets, BY_AFFINITY: by_affinity})
                scorers = {name: measured, **result.baselines}
                self._results[name][context] = ContextResult(result.facts, result.model, scorers)
                self._answered[name] += by_baskets.count_lists(evaluation_set.queries)
        if self._keeps_own:
            self._own_lists += _model_lists(evaluation_set, model)

    @property
    def own_lists(self) -> pl.DataFrame:
        """The model's lists that were measured, in the form that `GivenLists` reads."""
        return pl.concat(self._own_lists)

    def compare(self, name: str, split: SplitSummary) -> ListComparison:
        """The named lists on the split that was observed."""
        results = self._results[name]
        contexts = {target: list(split.proxies.get(target, [target])) for target in split.targets}
        self._lists[name].require_any_of(list(dict.fromkeys(chain.from_iterable(contexts.values()))))
        by_target = {
            target: [results[context] for context in evaluated if context in results]
            for target, evaluated in contexts.items()
            if not results.keys().isdisjoint(evaluated)
        }

        def compare(scorers: list[str]) -> tuple[Comparison, dict[str, Comparison]]:
            targets = {target: compare_target(found, scorers) for target, found in by_target.items()}
            return compare_overall(targets, by_target, scorers), targets

        against_lists, targets = compare([name])
        against_baselines, _ = compare(list(split.overall.baselines))
        overall = replace(against_lists, baselines=against_lists.baselines | against_baselines.baselines)
        queries = sum(result.facts.query_count for result in results.values())
        return ListComparison(name, self._lists[name], overall, targets, queries, self._answered[name])


def check_names(names: Iterable[str]) -> None:
    """Refuse a name for lists that a row or a column of the results already has."""
    taken = {MODEL, "best_baseline", "lead", "lead_low", "lead_high", *(row.name for row in BASELINES)}
    for name in taken.intersection(names):
        raise UserError(f'--lists: the results already have a "{name}". Give the lists another name.')


def with_lists(markets: pl.DataFrame, comparison: ListComparison) -> pl.DataFrame:
    """Add a column `NAME/METRIC` to the table of markets.csv, for each metric of the lists."""
    name = comparison.name
    rows = [
        {"context": target}
        | {f"{name}/{metric}": value for metric, value in compared.baselines[name].items()}
        for target, compared in comparison.by_target.items()
    ]
    figures = pl.DataFrame(rows, infer_schema_length=None).with_columns(pl.col(pl.Float64).round(DECIMALS))
    return markets.join(figures, on="context", how="left", maintain_order="left")


def _measure(evaluation_set: EvaluationSet, scorers: Mapping[str, Scorer]) -> ScorerResult:
    predictions = {by: Predictions(evaluation_set, scorer, threshold=None) for by, scorer in scorers.items()}
    measurements = {}
    for name, by in LIST_METRICS.items():
        metric = find_metric(name)
        if measurement := predictions[by].measure(metric):
            measurements[metric.stored_name(evaluation_set.job.config.evaluation.top)] = measurement
    return ScorerResult(
        metrics={name: measurement.value for name, measurement in measurements.items()},
        resamplable={name: found for name, found in measurements.items() if isinstance(found, Resamplable)},
        pairs=None,
        reliability_curve=None,
        commonest_partner=None,
    )


def _model_lists(evaluation_set: EvaluationSet, model: Scorer) -> list[pl.DataFrame]:
    """The model's `src,dst,rank,context,by` for the set's queries, as a table for each order that it has."""
    with_whole_lists = replace(evaluation_set.budget, cost=Cost.MEDIUM)
    predictions = Predictions(
        EvaluationSet(evaluation_set.season, evaluation_set.labels, with_whole_lists), model, None
    )
    orders = {BY_BASKETS: predictions.lists.partners}
    if model.demand and evaluation_set.has_counts:
        orders[BY_AFFINITY] = predictions.counted_lists.gains.partners
    return [_list_table(evaluation_set, partners, by) for by, partners in orders.items()]


def _list_table(evaluation_set: EvaluationSet, partners: Tensor, by: str) -> pl.DataFrame:
    """The rows of the lists `partners` [Q, K], which hold indices among the known products."""
    items = evaluation_set.job.dataset.products.table["item"]
    rows, ranks = torch.nonzero(partners != NO_PARTNER, as_tuple=True)
    columns = {
        "src": items.gather(evaluation_set.queries[rows].cpu().numpy()),
        "dst": items.gather(evaluation_set.season.known_ids[partners[rows, ranks]].cpu().numpy()),
        "rank": ranks.cpu().numpy() + 1,
    }
    return pl.DataFrame(columns).with_columns(context=pl.lit(evaluation_set.labels.context), by=pl.lit(by))

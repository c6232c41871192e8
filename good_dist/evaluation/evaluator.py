"""Evaluates a model on the held-out links. A target that has none gets the mean metrics of its proxies."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from statistics import fmean, median_low
from typing import Protocol

import polars as pl

from good_dist.distributed.partition_book import PartitionBook
from good_dist.evaluation.aggregation import (
    TargetResults,
    compare_overall,
    compare_target,
    find_losses,
    target_weight,
)
from good_dist.evaluation.baselines import FEW_TARGETS, BaselineScorers
from good_dist.evaluation.budgets import SELECTION_MARKETS, Budget, SplitBudgets
from good_dist.evaluation.comparison import MODEL, Comparison, SplitSummary
from good_dist.evaluation.context_results import ContextResult, evaluate_context
from good_dist.evaluation.evaluation_set import EvaluationSet
from good_dist.evaluation.held_out_season import HeldOutSeason
from good_dist.evaluation.insights import Curves
from good_dist.evaluation.market_table import market_table
from good_dist.evaluation.metrics import Cost, find_metric
from good_dist.evaluation.predictions import Predictions
from good_dist.evaluation.sameness import CommonestPartner
from good_dist.evaluation.spread import MarketSample, proxy_kind
from good_dist.evaluation.summary import SelectionScores, Summary, Validation
from good_dist.families.link_model import LinkModel
from good_dist.io.stages import stage
from good_dist.retrieval.exportable import TargetScorers
from good_dist.retrieval.interface import Scorer
from good_dist.runs.progress import Progress
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window
from good_sharding.errors import UserError
from good_sharding.snapshots import VALIDATION, Snapshot

MAX_CHARTED_CONTEXTS = 4  # each is a chart in the report
MAX_ABLATED_INPUTS = 12  # leaving out each one costs an inference

Observer = Callable[
    [EvaluationSet, Scorer, ContextResult], None
]  # gets each context, with the model's scorer


class Predictor(Protocol):
    """All that an evaluation needs of a `LinkModel`."""

    @property
    def threshold(self) -> float | None: ...

    def predict(self, window: Window, is_final: bool = False) -> TargetScorers: ...


@dataclass(frozen=True)
class Evaluation:
    """The summary of a trained model, and the curves and each target's figures on its final split."""

    summary: Summary
    curves: Curves
    markets: pl.DataFrame


class Evaluator:
    """Measures the models of one job. Every rank calls the same methods, and gets the same results."""

    def __init__(self, job: Job, book: PartitionBook) -> None:
        self._job = job
        self._task = job.task
        self._book = book
        self._baselines = BaselineScorers(job, book.world)
        self._selection_metric = find_metric(job.config.train.select_by)

    def validate(self, model: LinkModel, is_final: bool = False) -> Validation:
        """Compute the metric that picks the best step. `is_final` is as for `LinkModel.predict`."""
        with stage("Validating"):
            scores = self._selection_scores(model, self._task.validation, is_final)
        return Validation(self._selection_metric.name, scores, self._baseline_selection_scores)

    def evaluate(self, model: LinkModel, progress: Progress, observe: Observer | None = None) -> Evaluation:
        """Compute every metric of the model and the baselines. `model` has the weights of `progress.best`.

        `observe` is called for each context of the last split.
        """
        windows = self._task.held_out
        is_trial = self._job.config.run.validation_only
        if is_trial:
            windows = {VALIDATION: self._task.validation}
        validation = self.validate(model, is_final=True)

        splits: list[SplitSummary] = []
        for name, window in windows.items():
            is_last = len(splits) == len(windows) - 1
            is_final = is_last and not is_trial
            split, results = self.evaluate_split(model, name, window, is_final, observe if is_last else None)
            splits.append(split)

        uses = windows | {"forecast": self._task.forecast}
        summary = Summary(
            model=self._job.config.model.name,
            step=progress.best,
            forecast_step=progress.final,
            forecast_period=self._job.forecast_period,
            splits=splits,
            own_history={use: self.count_own_history(window) for use, window in uses.items()},
            validation_score=validation.score,
            baseline_scores={name: scores.overall for name, scores in validation.baselines.items()},
        )
        markets = market_table(self._job, splits[-1], results, summary.own_history[splits[-1].name])
        return Evaluation(summary, _curves(results), markets)

    def evaluate_split(
        self, model: Predictor, name: str, window: Window, is_final: bool, observe: Observer | None = None
    ) -> tuple[SplitSummary, dict[str, ContextResult]]:
        """Every metric on one window, summed up and by context. A final split has the larger budgets."""
        budgets = SplitBudgets(self._job, window)
        results = self._evaluate_contexts(model, name, window, budgets.for_metrics(is_final), observe)
        return self._summarise(name, window, results, len(budgets.linked)), results

    def input_importance(self, model: LinkModel, validation_score: float) -> dict[str, float]:
        """How far the model's `validation_score` falls without each input context.

        The result is empty if the model reads no input that it could spare, too many to try, or pools them.
        """
        inputs = self._task.inputs
        if self._task.pools or not (self._task.reads_inputs and 1 < len(inputs) <= MAX_ABLATED_INPUTS):
            return {}
        importance = {}
        with stage("Validating without each input", len(inputs)) as ablations:
            for index, context in enumerate(inputs):
                ablated = self._selection_scores(model, self._task.validation.without(index), is_final=True)
                importance[context] = validation_score - ablated.overall
                ablations.advance()
        return importance

    # All metrics

    def _evaluate_contexts(
        self,
        model: Predictor,
        name: str,
        window: Window,
        budgets: Mapping[str, Budget],
        observe: Observer | None,
    ) -> dict[str, ContextResult]:
        """The result of each context that has a budget. No evaluation set and no scorer outlives its turn."""
        season = HeldOutSeason(self._job, self._book, window.season)
        results = {}
        with stage(f"Evaluating the {name} links, by context", len(budgets)) as contexts:
            for context_window in self._windows_for(window, budgets):
                shared_baselines = self._baselines.for_window(context_window)
                for labels, scorer in _model_scorers(model, context_window, budgets, is_final=True):
                    evaluation_set = EvaluationSet(season, labels, budgets[labels.context])
                    if evaluation_set.budget.cost is Cost.HIGH:
                        evaluation_set.require_negatives()
                    baselines = self._baselines.for_market(shared_baselines, context_window, labels.context)
                    results[labels.context] = evaluate_context(
                        evaluation_set, scorer, model.threshold, baselines
                    )
                    if observe:
                        observe(evaluation_set, scorer, results[labels.context])
                    contexts.advance()
        return results

    def _summarise(
        self, name: str, window: Window, results: Mapping[str, ContextResult], linked_count: int
    ) -> SplitSummary:
        baselines = self._baselines.names
        by_target = {}
        targets = {}
        proxies = {}
        comparisons: dict[tuple[str, ...], Comparison] = {}  # as new markets all have the same proxies
        for target, contexts in self._contexts_by_target(results).items():
            by_target[target] = [results[context] for context in contexts]
            if contexts not in comparisons:
                comparisons[contexts] = compare_target(by_target[target], baselines)
            targets[target] = comparisons[contexts]
            if target in self._task.proxies:
                proxies[target] = {context: results[context].model.metrics for context in contexts}

        overall = compare_overall(targets, by_target, baselines)
        return SplitSummary(
            name=name,
            season=self._season_label(window),
            targets=targets,
            overall=overall,
            proxies=proxies,
            commonest_partners=self._commonest_partners(by_target),
            sample=self._describe_sample(results.values(), len(targets), linked_count),
            losses=find_losses(targets, overall) if len(targets) > FEW_TARGETS else {},
        )

    def _describe_sample(
        self, results: Collection[ContextResult], target_count: int, linked_count: int
    ) -> MarketSample | None:
        kind = proxy_kind(self._task)
        if not (kind or any(result.facts.shares_budget for result in results)):
            return None
        evaluated = Counter(metric for result in results for metric in result.model.metrics)
        queries = median_low(result.facts.query_count for result in results)
        return MarketSample(target_count, linked_count, dict(evaluated), queries, kind)

    def _commonest_partners(self, by_target: Mapping[str, TargetResults]) -> dict[str, CommonestPartner]:
        """The commonest partner in the model's lists for each target, or in those of its worst proxy."""
        partners = {}
        for target, results in by_target.items():
            shares = [result.model.commonest_partner for result in results if result.model.commonest_partner]
            if shares:
                largest = max(shares, key=lambda share: share.value)
                product = self._job.dataset.products.table.row(largest.node_id, named=True)
                partners[target] = CommonestPartner(
                    product["item"], product["name"], largest.value, largest.list_count
                )
        return partners

    # The metric that picks the best step

    @cached_property
    def _selection_sets(self) -> dict[str, EvaluationSet]:
        """The evaluation sets of every validation, by context: of all with links, or of a fixed sample."""
        window = self._task.validation
        season = HeldOutSeason(self._job, self._book, window.season)
        budgets = SplitBudgets(self._job, window).for_selection(self._selection_metric.cost)
        sets = {}
        for labels in window.labels:
            if labels.context in budgets:
                sets[labels.context] = EvaluationSet(season, labels, budgets[labels.context])
                sets[labels.context].require_negatives()
        return sets

    def _selection_scores(self, model: LinkModel, window: Window, is_final: bool) -> SelectionScores:
        sets = self._selection_sets
        by_context = {}
        for context_window in self._windows_for(window, sets):
            for (context, _), scorer in _model_scorers(model, context_window, sets, is_final):
                by_context[context] = self._selection_score(sets[context], scorer, model.threshold)
        return self._average_selection_scores(by_context)

    @cached_property
    def _baseline_selection_scores(self) -> dict[str, SelectionScores]:
        """The baselines do not learn, so their validation scores are computed once."""
        sets = self._selection_sets
        scores: dict[str, dict[str, float]] = {name: {} for name in self._baselines.names}
        with stage("Fitting and validating the baselines"):
            for window in self._windows_for(self._task.validation, sets):
                shared_baselines = self._baselines.for_window(window)
                for context in (context for context, _ in window.labels if context in sets):
                    for name, scorer in self._baselines.for_market(shared_baselines, window, context).items():
                        scores[name][context] = self._selection_score(sets[context], scorer, threshold=None)
        return {name: self._average_selection_scores(by_context) for name, by_context in scores.items()}

    def _selection_score(
        self, evaluation_set: EvaluationSet, scorer: Scorer, threshold: float | None
    ) -> float:
        measurement = Predictions(evaluation_set, scorer, threshold).measure(self._selection_metric)
        if measurement is None:
            raise UserError(
                f"train.select_by={self._selection_metric.name} cannot be computed for "
                f'"{evaluation_set.labels.context}". Set it to roc_auc.'
            )
        return measurement.value

    def _average_selection_scores(self, by_context: Mapping[str, float]) -> SelectionScores:
        sets = self._selection_sets
        by_target = {}
        weights = []
        for target, contexts in self._contexts_by_target(by_context).items():
            by_target[target] = fmean(by_context[context] for context in contexts)
            facts = (sets[context].facts for context in contexts)
            weights.append(target_weight(self._selection_metric.name, facts))
        overall = fmean(by_target.values(), weights)
        if any(evaluation_set.budget.is_shared for evaluation_set in sets.values()):
            by_target = dict(islice(by_target.items(), SELECTION_MARKETS))  # new markets may be thousands
        return SelectionScores(overall, by_target)

    # Windows and targets

    def _windows_for(self, window: Window, contexts: Collection[str]) -> list[Window]:
        """Those of `Task.per_context` that predict any of these contexts.

        They keep other labels only where a model finds a target's weights by its place among all.
        """

        def narrowed(wide: Window) -> Window:
            return replace(wide, labels=tuple(labels for labels in wide.labels if labels.context in contexts))

        if self._task.pools:  # narrowed last, so that every sample hides the same proxies
            return [narrow for narrow in map(narrowed, self._task.per_context(window)) if narrow.labels]
        return self._task.per_context(narrowed(window) if self._task.one_at_a_time else window)

    def _contexts_by_target(self, evaluated: Collection[str]) -> dict[str, tuple[str, ...]]:
        """The `evaluated` contexts that count for each target: itself, or its proxies. Some have none."""
        by_target = {}
        for target in self._task.targets:
            candidates = self._task.proxies.get(target, [target])
            if contexts := tuple(context for context in candidates if context in evaluated):
                by_target[target] = contexts
        return by_target

    def _season_label(self, window: Window) -> str | None:
        """The label of the season that the window predicts, or None if all its contexts are static."""
        if any(isinstance(labels.season, int) for labels in window.labels):
            return self._job.dataset.metadata.seasons[window.season]
        return None

    def count_own_history(self, window: Window) -> dict[str, int]:
        """For each context whose own past the model reads in this window, how many seasons with links."""
        metadata = self._job.dataset.metadata
        counts = {}
        for context_window in self._task.per_context(window):
            for context, _ in context_window.labels:
                history: Sequence[Snapshot] = context_window.history_of(context)
                if self._task.inputs == [context] and context in self._task.targets:  # it is its only input
                    history = [] if metadata.is_static(context) else context_window.source_history
                if seasons := metadata.linked.intersection(history):
                    counts[context] = len(seasons)
        return counts


def _model_scorers(
    model: Predictor, window: Window, contexts: Collection[str], is_final: bool
) -> Iterator[tuple[Snapshot, Scorer]]:
    """The labels of those of `contexts` that the window predicts, each with the model's scorer for it."""
    scorers = model.predict(window, is_final)
    for index, labels in enumerate(window.labels):
        if labels.context in contexts:
            yield labels, scorers[index]


def _curves(results: Mapping[str, ContextResult]) -> Curves:
    curves = Curves(roc={}, reliability={})
    charted = ((context, result) for context, result in results.items() if result.model.pairs)
    for context, result in islice(charted, MAX_CHARTED_CONTEXTS):
        by_scorer = {MODEL: result.model, **result.baselines}
        curves.roc[context] = {
            name: scored.pairs.roc_curve() for name, scored in by_scorer.items() if scored.pairs
        }
        if result.model.reliability_curve:
            curves.reliability[context] = result.model.reliability_curve
    return curves

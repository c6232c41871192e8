"""From the results of single contexts to the comparison for a target, and for all targets together.

A target's metrics are the plain means over its evaluated contexts: itself, or else its proxies. The overall
metrics are means over the targets, under `Metric.weight`. Bootstrap replicates are averaged in the same way.
Where many markets share a budget, each has too few queries for that, and it is they that are resampled.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from good_dist.evaluation.bootstrap import percentile_interval, resampled_market_means
from good_dist.evaluation.comparison import Comparison, Gain
from good_dist.evaluation.context_results import ContextResult
from good_dist.evaluation.evaluation_set import FEW_PRODUCTS, SetFacts
from good_dist.evaluation.metrics import MetricValues, find_metric, interval_metrics, verdict_metrics
from good_dist.evaluation.spread import NAMED_LOSSES, Losses

MIN_THIN_CONTEXTS = 10  # if all contexts are thin, it takes this many to give an interval
MIN_RESAMPLED_MARKETS = 10

TargetResults = Sequence[ContextResult]  # of the contexts on which one target is evaluated


def target_weight(metric: str, sets: Iterable[SetFacts]) -> float:
    """The weight in a mean over targets of the target that is evaluated on these sets."""
    weight = find_metric(metric).weight
    return sum(map(weight, sets)) if weight else 1


def compare_target(results: TargetResults, baselines: Sequence[str]) -> Comparison:
    """The model against the named baselines, for one target."""
    means = Comparison(
        model=_mean_over_contexts([result.model.metrics for result in results]),
        baselines={
            name: _mean_over_contexts([result.baselines[name].metrics for result in results])
            for name in baselines
        },
    )
    return replace(means, gains=_gains(means, [results]))


def compare_overall(
    comparisons: Mapping[str, Comparison], results: Mapping[str, TargetResults], baselines: Sequence[str]
) -> Comparison:
    """The model against the named baselines over all targets, from each one's comparison and results."""
    in_order = [comparisons[target] for target in results]
    targets = list(results.values())
    means = Comparison(
        model=_mean_over_targets([comparison.model for comparison in in_order], targets),
        baselines={
            name: _mean_over_targets([comparison.baselines[name] for comparison in in_order], targets)
            for name in baselines
        },
    )
    return replace(means, gains=_gains(means, targets))


def find_losses(comparisons: Mapping[str, Comparison], overall: Comparison) -> dict[str, Losses]:
    """For each metric of the verdict, the targets in which the model is behind the best baseline overall.

    A target's own best baseline would not do: on a few queries, one of several is often ahead by luck.
    """
    losses = {}
    for metric in verdict_metrics(overall.gains):
        baseline = overall.gains[metric].baseline
        gains = {
            target: comparison.model[metric] - comparison.baselines[baseline][metric]
            for target, comparison in comparisons.items()
            if metric in comparison.model and metric in comparison.baselines[baseline]
        }
        behind = [target for target, gain in gains.items() if gain < 0]
        clear = {target for target in behind if comparisons[target].gains[metric].is_clear_loss}
        behind.sort(key=lambda target: (target not in clear, gains[target]))
        losses[metric] = Losses(baseline, len(gains), len(behind), len(clear), behind[:NAMED_LOSSES])
    return losses


def _mean_over_contexts(rows: Sequence[MetricValues]) -> MetricValues:
    """Each metric's mean over the contexts in which it is defined."""
    return {metric: fmean(row[metric] for row in rows if metric in row) for metric in _metric_names(rows)}


def _mean_over_targets(rows: Sequence[MetricValues], targets: Sequence[TargetResults]) -> MetricValues:
    """Each metric's weighted mean over the targets for which it is defined."""
    means = {}
    for metric in _metric_names(rows):
        values = []
        weights = []
        for row, results in zip(rows, targets, strict=True):
            if metric in row:
                values.append(row[metric])
                weights.append(target_weight(metric, _facts(results)))
        means[metric] = fmean(values, weights)
    return means


def _gains(means: Comparison, targets: Sequence[TargetResults]) -> dict[str, Gain]:
    """The gain over the best baseline on each metric that has an interval."""
    gains = {}
    for metric in interval_metrics(means.model):
        if baseline := means.best_baseline(metric):
            difference = means.model[metric] - means.baselines[baseline][metric]
            gains[metric] = Gain(baseline, difference, _interval(metric, baseline, targets))
    return gains


def _interval(metric: str, baseline: str, targets: Sequence[TargetResults]) -> tuple[float, float] | None:
    """The interval of the mean gain over the targets, or None if there are too few links to tell."""
    weight_of: dict[ContextResult, float] = defaultdict(float)
    for results in targets:
        measured = [result for result in results if result.has_gain(metric, baseline)]
        weight = target_weight(metric, _facts(results))
        for result in measured:
            weight_of[result] += weight / len(measured)
    weights = np.array(list(weight_of.values()))

    if all(result.facts.shares_budget for result in weight_of):
        if len(weight_of) >= MIN_RESAMPLED_MARKETS:
            gains = np.array([result.gain(metric, baseline) for result in weight_of])
            return percentile_interval(resampled_market_means(gains, weights))
        if sum(result.model.resamplable[metric].sample_size for result in weight_of) < FEW_PRODUCTS:
            return None
    if all(result.facts.is_thin for result in weight_of) and len(weight_of) < MIN_THIN_CONTEXTS:
        return None
    replicates = [result.resampled_gain(metric, baseline) for result in weight_of]
    return percentile_interval(np.average(replicates, axis=0, weights=weights))


def _metric_names(rows: Sequence[MetricValues]) -> list[str]:
    return list(dict.fromkeys(metric for row in rows for metric in row))


def _facts(results: TargetResults) -> Iterable[SetFacts]:
    return (result.facts for result in results)

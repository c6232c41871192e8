"""Every metric of every scorer in one context."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from good_dist.evaluation.bootstrap import REPLICATES, Replicates
from good_dist.evaluation.evaluation_set import EvaluationSet, SetFacts
from good_dist.evaluation.insights import ReliabilityCurve
from good_dist.evaluation.measurements import Resamplable
from good_dist.evaluation.metrics import METRICS, Cost, MetricValues
from good_dist.evaluation.pooled import ScoredPairs
from good_dist.evaluation.predictions import Predictions
from good_dist.evaluation.ranking import PartnerShare
from good_dist.retrieval.interface import Scorer
from good_dist.sampling import keyed


@dataclass(frozen=True)
class ScorerResult:
    """One scorer's metrics in one context. It does not hold the scorer, so many results fit in memory."""

    metrics: MetricValues
    resamplable: Mapping[str, Resamplable]  # those of the metrics that have an interval
    pairs: ScoredPairs | None  # for the ROC curve. This and the next two need a budget of `Cost.HIGH`
    reliability_curve: ReliabilityCurve | None  # only a forecast of rates has one
    commonest_partner: PartnerShare | None  # a static context has none


def evaluate_scorer(evaluation_set: EvaluationSet, scorer: Scorer, threshold: float | None) -> ScorerResult:
    """Compute all of `METRICS` that are defined here. Every rank calls it, and gets the same result.

    A score above `threshold` predicts a link. With no threshold, a score above the median does.
    """
    settings = evaluation_set.job.config.evaluation
    predictions = Predictions(evaluation_set, scorer, threshold)
    values = {}
    resamplable = {}
    for metric in METRICS:
        measurement = predictions.measure(metric)
        if measurement is None:
            continue
        name = metric.stored_name(settings.top)
        values[name] = measurement.value
        if metric.has_interval:
            assert isinstance(measurement, Resamplable), f"{name} cannot have an interval"
            resamplable[name] = measurement
    if evaluation_set.budget.cost < Cost.HIGH:
        return ScorerResult(values, resamplable, pairs=None, reliability_curve=None, commonest_partner=None)
    forecast_pairs = predictions.forecast_pairs
    return ScorerResult(
        metrics=values,
        resamplable=resamplable,
        pairs=predictions.pairs if evaluation_set.has_negatives else None,
        reliability_curve=forecast_pairs.reliability_curve() if forecast_pairs else None,
        commonest_partner=None if evaluation_set.is_static else predictions.commonest_partner,
    )


class ContextResult:
    """The results of the model and of each baseline on one evaluation set."""

    def __init__(self, facts: SetFacts, model: ScorerResult, baselines: Mapping[str, ScorerResult]) -> None:
        self.facts = facts
        self.model = model
        self.baselines = baselines
        self._replicates: dict[tuple[str, str], Replicates] = {}

    def has_gain(self, metric: str, baseline: str) -> bool:
        """Whether the metric is defined here for both the model and the baseline."""
        return metric in self.model.metrics and metric in self.baselines[baseline].metrics

    def gain(self, metric: str, baseline: str) -> float:
        """The model's metric minus the baseline's."""
        return self.model.metrics[metric] - self.baselines[baseline].metrics[metric]

    def resampled_gain(self, metric: str, baseline: str) -> Replicates:
        """Bootstrap replicates of the model's metric minus the baseline's.

        They are cached, as a context counts for each target that it is a proxy of, and again overall.
        """
        if (metric, baseline) not in self._replicates:
            self._replicates[metric, baseline] = self._resample_gain(metric, baseline)
        return self._replicates[metric, baseline]

    def _resample_gain(self, metric: str, baseline: str) -> Replicates:
        of_model = self.model.resamplable[metric]
        of_baseline = self.baselines[baseline].resamplable[metric]
        replicates = of_model.resample_gain(of_baseline)
        if not self.facts.is_thin:
            return replicates
        # The products of one basket all agree, so resampling them hides that the whole gain may be chance.
        random = np.random.default_rng(keyed.key("thin", self.facts.context))
        return replicates + random.standard_normal(REPLICATES) * (of_model.value - of_baseline.value)


def evaluate_context(
    evaluation_set: EvaluationSet, model: Scorer, threshold: float | None, baselines: Mapping[str, Scorer]
) -> ContextResult:
    """Evaluate the model, which has this threshold, and each baseline. Every rank calls it."""
    baseline_results = {
        name: evaluate_scorer(evaluation_set, baseline, threshold=None)
        for name, baseline in baselines.items()
    }
    model_result = evaluate_scorer(evaluation_set, model, threshold)
    return ContextResult(evaluation_set.facts, model_result, baseline_results)

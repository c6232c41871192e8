"""How forecasts did in each season of a backtest, and across the seasons."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Self

from good_dist.evaluation.baselines import baseline_title
from good_dist.evaluation.bootstrap import CONFIDENCE_LEVEL
from good_dist.evaluation.comparison import MODEL, Comparison, Gain
from good_dist.evaluation.metrics import MetricValues, metric_title, verdict_metrics
from good_dist.evaluation.verdict import Finding, find_findings
from good_sharding.errors import listing
from good_sharding.periods import Period

NAMED_SEASONS = 6


@dataclass(frozen=True)
class SeasonOutcome:
    """One season's forecast beside the baselines, over all its targets."""

    period: Period
    judged_share: float  # of the targets' basket lines. The others have a product or a market that was new
    markets: int  # that were measured
    comparison: Comparison | None  # None if no target had a link

    def to_json(self) -> dict[str, Any]:
        """An entry under `seasons` in backtest.json."""
        figures = _store_comparison(self.comparison) if self.comparison else {}
        return self.period.to_json() | {"judged_share": self.judged_share, "markets": self.markets} | figures

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        period = Period.from_json(stored)
        assert period is not None
        comparison = None
        if "metrics" in stored:
            baselines = dict(stored["metrics"])
            gains = {metric: Gain.from_json(gain) for metric, gain in stored["leads"].items()}
            comparison = Comparison(baselines.pop(MODEL), baselines, gains)
        return cls(period, stored["judged_share"], stored["markets"], comparison)


@dataclass(frozen=True)
class BacktestSummary:
    """The seasons of a backtest, oldest first. At least one has figures."""

    model: str  # `model.name`
    seasons: list[SeasonOutcome]

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        """The figures of each season that has any, by its first day."""
        return {
            str(season.period.first_day): season.comparison for season in self.seasons if season.comparison
        }

    @cached_property
    def overall(self) -> Comparison:
        """The means over the seasons, and the gain over the baseline with the best mean.

        A baseline that only some seasons have, as the markets grew many, has no mean.
        """
        seasons = list(self.comparisons.values())
        names = [name for name in seasons[0].baselines if all(name in season.baselines for season in seasons)]
        means = Comparison(
            model=_mean([season.model for season in seasons]),
            baselines={name: _mean([season.baselines[name] for season in seasons]) for name in names},
        )
        for metric in verdict_metrics(means.model):
            if baseline := means.best_baseline(metric):
                gains = [season.model[metric] - season.baselines[baseline][metric] for season in seasons]
                means.gains[metric] = Gain(baseline, fmean(gains), _student_interval(gains))
        return means

    @property
    def findings(self) -> list[Finding]:
        """The mean over the seasons against the best baseline, on each metric of the verdict."""
        return find_findings(self.overall)

    def describe(self, finding: Finding) -> str:
        """A finding as a sentence, and one on the seasons in which any baseline was ahead."""
        count = len(self.comparisons)
        if count == 1:
            claim = f"{finding.outcome.value} {baseline_title(finding.baseline)}"
            metric = metric_title(finding.metric)
            return f"In one season, which gives no interval, {self.model} {claim} on {metric}."
        gains = {day: comparison.gains[finding.metric] for day, comparison in self.comparisons.items()}
        lost = [
            f"{day} ({baseline_title(gain.baseline)})" for day, gain in gains.items() if gain.difference < 0
        ]
        losses = f"It loses {len(lost)}: {listing(lost, NAMED_SEASONS)}." if lost else "It loses none."
        return f"Over {count} seasons, {self.model} {finding}. {losses}"

    def remarks(self) -> list[str]:
        """Sentences on what the figures rest on."""
        remarks = ["Each season was forecast by a run that read only the rows before it."]
        share = fmean(season.judged_share for season in self.seasons if season.comparison)
        if share < 1:
            remarks.append(
                f"The figures cover {share:.1%} of a season's basket lines, on average. The others are of "
                "products that had never been sold, or of markets that had no forecast."
            )
        if empty := [season.period.first_day for season in self.seasons if not season.comparison]:
            remarks.append(f"No target had links in the seasons from {listing(empty, NAMED_SEASONS)}.")
        return remarks

    def to_json(self) -> dict[str, Any]:
        """The content of backtest.json."""
        return {
            "verdict": [self.describe(finding) for finding in self.findings],
            "model": self.model,
            "overall": _store_comparison(self.overall),
            "seasons": [season.to_json() for season in self.seasons],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        return cls(stored["model"], [SeasonOutcome.from_json(season) for season in stored["seasons"]])


def _mean(rows: list[MetricValues]) -> MetricValues:
    """The means of the metrics that all rows have."""
    shared = [metric for metric in rows[0] if all(metric in row for row in rows)]
    return {metric: fmean(row[metric] for row in rows) for metric in shared}


def _student_interval(values: list[float]) -> tuple[float, float] | None:
    """Student's interval of the mean. A bootstrap of a handful of seasons would be too narrow."""
    from scipy import stats  # which is slow to import

    if len(values) < 2:
        return None
    radius = float(stats.sem(values) * stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, len(values) - 1))
    return fmean(values) - radius, fmean(values) + radius


def _store_comparison(comparison: Comparison) -> dict[str, Any]:
    leads = {metric: gain.to_json() for metric, gain in comparison.gains.items()}
    return {"metrics": comparison.by_scorer, "leads": leads}

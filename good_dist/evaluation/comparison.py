"""The model beside the baselines, for one target or overall, and for a whole held-out split."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from good_dist.evaluation.metrics import MetricValues
from good_dist.evaluation.sameness import CommonestPartner
from good_dist.evaluation.spread import PROXY_KINDS, Losses, MarketSample
from good_sharding.errors import listing

MODEL = "model"  # the model's key among the baselines' names, in summary.json, insights.json and W&B


@dataclass(frozen=True)
class Gain:
    """The model's value of one metric, minus that of the best baseline."""

    baseline: str
    difference: float
    interval: tuple[float, float] | None  # None if there are too few links to tell

    @property
    def is_clear_loss(self) -> bool:
        """Whether the whole interval lies below zero."""
        return self.interval is not None and self.interval[1] < 0

    def to_json(self) -> dict[str, Any]:
        """An entry under `leads` or `overall_leads` in summary.json."""
        interval = list(self.interval) if self.interval else None
        return {"baseline": self.baseline, "lead": self.difference, "interval": interval}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        interval = tuple(stored["interval"]) if stored["interval"] else None
        return cls(baseline=stored["baseline"], difference=stored["lead"], interval=interval)


@dataclass(frozen=True)
class Comparison:
    """The metrics of the model and of each baseline on the same links. A scorer may lack some metrics."""

    model: MetricValues
    baselines: dict[str, MetricValues]
    gains: dict[str, Gain] = field(default_factory=dict)  # by metric. Older runs stored no overall ones

    @property
    def by_scorer(self) -> dict[str, MetricValues]:
        """The model's metrics under `MODEL`, and then each baseline's under its name."""
        return {MODEL: self.model} | self.baselines

    def best_baseline(self, metric: str) -> str | None:
        """The name of the baseline with the highest value of the metric, or None if none has the metric."""
        candidates = [name for name, metrics in self.baselines.items() if metric in metrics]
        return max(candidates, key=lambda name: (self.baselines[name][metric], name), default=None)


@dataclass(frozen=True)
class SplitSummary:
    """The comparisons on the validation links, or on the test links."""

    name: str
    season: str | None  # the label of the held-out season, unless all targets are static
    targets: dict[str, Comparison]
    overall: Comparison
    proxies: dict[str, dict[str, MetricValues]]  # for a target with no links, the model's metrics by proxy
    commonest_partners: dict[str, CommonestPartner] = field(default_factory=dict)  # in the model's lists
    sample: MarketSample | None = None  # only a job with many markets has one
    losses: dict[str, Losses] = field(default_factory=dict)  # by metric, if there are many targets

    @property
    def target_count(self) -> int:
        """The number of targets with metrics. A summary that was read back has `targets` only if few."""
        return self.sample.targets if self.sample else len(self.targets)

    def subjects(self, max_targets: int) -> list[tuple[str, Comparison]]:
        """The comparisons to show, each after the words for what it covers.

        Each target has one, unless there are more than `max_targets`. Several also have the overall one.
        """
        subjects = []
        if self.target_count <= max_targets:
            subjects = [(self._describe(target), comparison) for target, comparison in self.targets.items()]
        if self.target_count > 1:
            is_sampled = self.sample is not None and self.sample.size < self.sample.linked
            subjects.append(
                (f"{'a sample of' if is_sampled else 'all'} {self.target_count:,} targets", self.overall)
            )
        return subjects

    def describe_proxies(self, target: str) -> str:
        """The markets that were evaluated in a target's place: their names, or else their number and kind."""
        proxies = self.proxies[target]
        if self.sample and self.sample.proxy_kind:
            return f"{len(proxies)} {PROXY_KINDS[self.sample.proxy_kind]}"
        return listing(proxies)

    def _describe(self, target: str) -> str:
        if self.proxies.get(target):
            return f"{self.describe_proxies(target)}, standing in for {target}"
        return target

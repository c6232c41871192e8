"""What a summary of many markets says of single ones: which were evaluated, and where the model lost."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, Literal, Self

from good_dist.evaluation.baselines import baseline_title
from good_dist.evaluation.metrics import Cost, find_metric, metric_title
from good_dist.tasks.windows import Task
from good_sharding.errors import listing

NAMED_LOSSES = 3
NAMED_MARKETS = 5  # of those that a target leans on

ProxyKind = Literal["openings", "established"]

PROXY_KINDS: dict[ProxyKind, str] = {
    "openings": "markets that really opened in the held-out season",
    "established": "established markets with their past hidden",
}


def proxy_kind(task: Task) -> ProxyKind | None:
    """What a pooled task's new markets are evaluated on, or None if it is no such task or has none."""
    if not (task.pools and task.proxies):
        return None
    return "established" if task.hidden_proxies else "openings"


def describe_attention(shares: Mapping[str, float]) -> str:
    """The first markets that a target leans on, such as `ames (41.2%), decorah (0.25%)`."""
    named = islice(shares.items(), NAMED_MARKETS)
    return ", ".join(f"{market} ({100 * share:.3g}%)" for market, share in named)


@dataclass(frozen=True)
class MarketSample:
    """Which markets one split of a job with many was evaluated on."""

    targets: int  # that have metrics, of their own or of proxies
    linked: int  # the markets that have held-out links, and so could have been evaluated
    evaluated: dict[str, int]  # by metric: the markets that have it
    queries: int  # of the median market
    proxy_kind: ProxyKind | None  # None unless the task is pooled, and has a new market

    @property
    def size(self) -> int:
        """The number of markets that have any metric."""
        return max(self.evaluated.values())

    def __str__(self) -> str:
        """Such as `baskets@10 for all 900 markets with links; cart@10 for 64; the other metrics for 8`."""
        by_count: dict[int, list[str]] = {}
        for cost in Cost:
            metrics = [metric for metric in self.evaluated if find_metric(metric).cost is cost]
            if metrics:
                count = max(self.evaluated[metric] for metric in metrics)
                by_count.setdefault(count, []).extend(map(metric_title, metrics))
        subjects = [listing(titles) for titles in by_count.values()]
        subjects[-1] = "the other metrics" if len(subjects) > 1 else "every metric"
        size, *smaller = by_count
        markets = "all" if size == self.linked else f"a sample of {size:,} of the"
        parts = [f"{subjects[0]} for {markets} {self.linked:,} markets with links"]
        parts += [f"{subject} for {count:,}" for subject, count in zip(subjects[1:], smaller, strict=True)]
        return f"{'; '.join(parts)}. The median market has the lists of {self.queries:,} products."

    def to_json(self) -> dict[str, Any]:
        """An entry under `markets` in summary.json."""
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        return cls(**stored)


@dataclass(frozen=True)
class Losses:
    """The targets in which the model is behind the baseline that is best overall, on one metric."""

    baseline: str
    targets: int  # that have the metric
    behind: int
    clearly_behind: int  # those of them whose own interval lies wholly below zero
    worst: list[str]  # the clear ones first, and then by how far they are behind

    def describe(self, metric: str) -> str:
        """Such as `behind EASE on cart@10 in 9 of 64 targets, clearly in 1 (worst: a, b, c)`."""
        counts = f"{self.behind:,} of {self.targets:,} targets, clearly in {self.clearly_behind or 'none'}"
        claim = f"behind {baseline_title(self.baseline)} on {metric_title(metric)}"
        return f"{claim} in {counts} (worst: {listing(self.worst)})"

    def to_json(self) -> dict[str, Any]:
        """An entry under `losses` in summary.json."""
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        return cls(**stored)

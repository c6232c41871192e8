"""Says in words how a model did against the best baselines."""

from dataclasses import dataclass
from enum import Enum

from good_dist.evaluation.baselines import baseline_title
from good_dist.evaluation.bootstrap import CONFIDENCE_LEVEL
from good_dist.evaluation.comparison import Comparison, Gain, SplitSummary
from good_dist.evaluation.metrics import metric_title, verdict_metrics
from good_sharding.errors import listing


class Outcome(Enum):
    """How a model did against a baseline. The value is the verb of the sentence that says so."""

    LOSS = "loses to"
    UNCLEAR = "is not clearly ahead of"
    WIN = "beats"


@dataclass(frozen=True)
class Finding:
    """The model against the best baseline, on one metric."""

    metric: str
    model_value: float
    baseline: str
    baseline_value: float
    gain: Gain | None  # None if the summary is from a release that did not store it

    @property
    def outcome(self) -> Outcome:
        """A win takes an interval that lies wholly above zero. Any shortfall is a loss."""
        if self.model_value < self.baseline_value:
            return Outcome.LOSS
        interval = self.gain.interval if self.gain else None
        if self.model_value > self.baseline_value and interval and interval[0] > 0:
            return Outcome.WIN
        return Outcome.UNCLEAR

    def __str__(self) -> str:
        claim = f"{self.outcome.value} {baseline_title(self.baseline)} on {metric_title(self.metric)}"
        return f"{claim} ({self.model_value:.4f} against {self.baseline_value:.4f}; {self._uncertainty()})"

    def _uncertainty(self) -> str:
        if self.gain is None:
            return "this summary has no interval"
        if self.gain.interval is None:
            return "too few links to tell"
        low, high = self.gain.interval
        return f"{CONFIDENCE_LEVEL:.0%} interval of the lead {low:+.4f} to {high:+.4f}"


@dataclass(frozen=True)
class Verdict:
    """A few sentences on how a model did for a target, or for all targets together."""

    model: str
    split: str
    subject: str
    findings: list[Finding]  # losses first
    warning: str | None = None  # that the lists are much alike
    losses: str | None = None  # in which of many targets the model is behind

    @property
    def outcome(self) -> Outcome:
        """The worst outcome of the findings, so that a win is a clear gain on every metric."""
        return worst_outcome(self.findings)

    def __str__(self) -> str:
        findings = ". It ".join(map(str, self.findings))
        text = f"On the {self.split} links of {self.subject}, {self.model} {findings}."
        return " ".join(filter(None, [text, self.losses, self.warning]))


def split_verdicts(model: str, split: SplitSummary, max_targets: int) -> list[Verdict]:
    """A verdict on the named model for each of `split.subjects(max_targets)`. Losses come first."""
    verdicts = [
        Verdict(
            model=model,
            split=split.name,
            subject=subject,
            findings=find_findings(comparison),
            warning=_sameness_warning(split, comparison),
            losses=_describe_losses(split) if comparison is split.overall else None,
        )
        for subject, comparison in split.subjects(max_targets)
    ]
    return sorted(verdicts, key=lambda verdict: verdict.outcome is not Outcome.LOSS)


def _describe_losses(split: SplitSummary) -> str | None:
    """Sentences that count the targets in which the model is behind, and name the worst."""
    losses = {metric: loss for metric, loss in split.losses.items() if loss.behind}
    if not losses:
        return None
    text = f"It is {'; '.join(loss.describe(metric) for metric, loss in losses.items())}."
    if any(loss.clearly_behind < loss.behind for loss in losses.values()):
        text += " A shortfall that is not clear may be noise, as one target has few queries and carts."
    return text


def _sameness_warning(split: SplitSummary, comparison: Comparison) -> str | None:
    """A sentence if the lists of a target that the comparison covers are much alike. It names the worst."""
    dominant = {
        target: partner
        for target, partner in split.commonest_partners.items()
        if partner.is_dominant and (comparison is split.overall or comparison is split.targets[target])
    }
    if not dominant:
        return None
    worst = max(dominant, key=lambda target: dominant[target].share)
    claim = "Its lists are much the same for every product"
    if comparison is split.overall:
        return f"{claim} in {listing(dominant, 4)}: {dominant[worst]} of {worst}."
    return f"{claim}: {dominant[worst]}."


def worst_outcome(findings: list[Finding]) -> Outcome:
    """A loss if any finding is one, and a win only if all are."""
    outcomes = {finding.outcome for finding in findings}
    if Outcome.LOSS in outcomes:
        return Outcome.LOSS
    return Outcome.WIN if outcomes == {Outcome.WIN} else Outcome.UNCLEAR


def find_findings(comparison: Comparison) -> list[Finding]:
    """The model against the best baseline on each metric of the verdict, losses first."""
    findings = []
    for metric in verdict_metrics(comparison.model):
        if baseline := comparison.best_baseline(metric):
            finding = Finding(
                metric=metric,
                model_value=comparison.model[metric],
                baseline=baseline,
                baseline_value=comparison.baselines[baseline][metric],
                gain=comparison.gains.get(metric),
            )
            findings.append(finding)
    return sorted(findings, key=lambda finding: finding.outcome is not Outcome.LOSS)

"""Puts a verdict into words for a reader who knows the shop, and not the metrics."""

from typing import NamedTuple

from good_dist.evaluation.baselines import baseline_title
from good_dist.evaluation.comparison import Comparison
from good_dist.evaluation.metrics import find_metric, metric_title
from good_dist.evaluation.verdict import Finding, Outcome, find_findings, worst_outcome

# What a metric of the verdict asks of a model, by the metric's name.
SKILLS = {
    "baskets@10": "Finding the products most often bought with each product",
    "affinity@10": "Finding the products that belong together, beyond being best sellers",
    "cart@10": "Guessing the rest of a basket",
    "ndcg": "Putting each product's true partners first",
    "roc_auc": "Telling pairs that were linked from pairs that were not",
    "filtered_mrr": "Finding the missing end of a link",
}
HEADLINES = {
    Outcome.WIN: "The model did clearly better than every simple rule.",
    Outcome.UNCLEAR: "The model did no worse than any simple rule, but not clearly better at everything.",
    Outcome.LOSS: "A simple rule did better than the model on at least one count.",
}


class PlainVerdict(NamedTuple):
    """A sentence on all metrics of a verdict, one on each, and some on where they were measured."""

    outcome: Outcome
    headline: str
    points: list[str]
    evidence: str


def plain_verdict(comparison: Comparison, evidence: str) -> PlainVerdict:
    """The model against the best baselines."""
    findings = find_findings(comparison)
    outcome = worst_outcome(findings)
    return PlainVerdict(outcome, HEADLINES[outcome], [_point(finding) for finding in findings], evidence)


def _point(finding: Finding) -> str:
    """Such as `Guessing the rest of a basket: 12.0% better than the best simple rule (EASE).`"""
    skill = SKILLS.get(find_metric(finding.metric).name, metric_title(finding.metric))
    difference = finding.model_value - finding.baseline_value
    comparative = "better than" if difference > 0 else "worse than"
    if difference == 0:
        comparative = "level with"
    elif min(finding.model_value, finding.baseline_value) > 0:
        comparative = f"{abs(difference) / finding.baseline_value:.1%} {comparative}"
    is_clear = finding.outcome is Outcome.WIN or (finding.gain is not None and finding.gain.is_clear_loss)
    doubt = "" if is_clear or difference == 0 else ", which may be chance"
    return f"{skill}: {comparative} the best simple rule ({baseline_title(finding.baseline)}){doubt}."

"""Says in words how a model did against the baselines."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_HEADINGS = {"roc_auc": "ROC-AUC", "average_precision": "AP", "mrr": "MRR", "filtered_mrr": "filtered MRR"}
_SCORERS = {"co_purchase_count": "co-purchase count"}
_DECISIVE = ("ndcg", "roc_auc", "filtered_mrr")


def heading(metric: str) -> str:
    return _HEADINGS.get(metric, metric.replace("ndcg", "NDCG"))


def scorer_name(scorer: str, summary: Mapping[str, Any]) -> str:
    return str(summary["model"]) if scorer == "model" else _SCORERS.get(scorer, scorer)


@dataclass(frozen=True)
class Lead:
    """The model against the best baseline, on one metric."""

    metric: str
    model: float
    baseline: str
    rival: float

    @property
    def loses(self) -> bool:
        return self.model < self.rival

    def __str__(self) -> str:
        verb = "loses to" if self.loses else "beats" if self.model > self.rival else "ties with"
        return f"{verb} {self.baseline} on {heading(self.metric)} ({self.model:.4f} against {self.rival:.4f})"


@dataclass(frozen=True)
class Verdict:
    model: str
    split: str
    target: str
    leads: list[Lead]  # losses first

    @property
    def loses(self) -> bool:
        return self.leads[0].loses

    def __str__(self) -> str:
        return (
            f"On the {self.split} links of {self.target}, {self.model} {', and '.join(map(str, self.leads))}."
        )


def final_split(summary: Mapping[str, Any]) -> str:
    """The test, if there was one."""
    return str(list(summary["baselines"])[-1])


def scorers_of(summary: Mapping[str, Any], split: str, most: int) -> dict[str, dict[str, dict[str, float]]]:
    """The model's and the baselines' figures: by target, up to `most`, and over all if there are several."""
    by_target = {
        target: {"model": summary[split][target]} | baselines
        for target, baselines in summary["baselines"][split].items()
    }
    overall = {f"all {len(by_target)} targets": summary["overall"][split]} if len(by_target) > 1 else {}
    return overall if len(by_target) > most else by_target | overall


def verdicts(summary: Mapping[str, Any], most: int) -> list[Verdict]:
    """Those that are losses come first."""
    split, found = final_split(summary), []
    for target, scorers in scorers_of(summary, split, most).items():
        leads = []
        for metric in (name for start in _DECISIVE for name in scorers["model"] if name.startswith(start)):
            rival, best = max((scorers[name][metric], name) for name in scorers if name != "model")
            leads.append(Lead(metric, scorers["model"][metric], scorer_name(best, summary), rival))
        found.append(Verdict(summary["model"], split, target, sorted(leads, key=lambda lead: not lead.loses)))
    return sorted(found, key=lambda verdict: not verdict.loses)

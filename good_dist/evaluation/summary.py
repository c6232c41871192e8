"""The results of a validation during training, and of a finished run, which summary.json holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self, TypeVar

from good_dist.evaluation.comparison import MODEL, Comparison, Gain, SplitSummary
from good_dist.evaluation.metrics import MetricValues
from good_dist.evaluation.sameness import CommonestPartner
from good_dist.evaluation.spread import Losses, MarketSample
from good_dist.evaluation.verdict import Verdict, split_verdicts
from good_sharding.errors import listing
from good_sharding.periods import Period
from good_sharding.snapshots import TEST, VALIDATION

# With many markets, summary.json and W&B have entries by target for no more than this. markets.csv has all.
MAX_LISTED_TARGETS = 128
MAX_NAMED_TARGETS = 8  # in sentences

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class SelectionScores:
    """One scorer's value of the metric `train.select_by` on the validation links."""

    overall: float
    by_target: Mapping[str, float]  # of a sample, if the targets are many


@dataclass(frozen=True)
class Validation:
    """The model and the baselines on the one metric that picks the best step."""

    metric: str
    model: SelectionScores
    baselines: Mapping[str, SelectionScores]

    @property
    def score(self) -> float:
        """The model's value over all targets. The step with the highest one is the best."""
        return self.model.overall


@dataclass(frozen=True)
class Summary:
    """How a finished run did, and what its metrics and its forecast rest on."""

    model: str  # `model.name`
    step: int  # whose weights were evaluated
    forecast_step: int  # whose weights make the forecast
    forecast_period: Period | None
    splits: list[SplitSummary]  # the validation and then, if there was one, the test
    own_history: dict[str, dict[str, int]]  # for each split and "forecast": the seasons of each target read
    validation_score: float  # `train.select_by`, over all targets
    baseline_scores: dict[str, float]  # the same for each baseline

    @property
    def final_split(self) -> SplitSummary:
        """The test if there was one, and otherwise the validation."""
        return self.splits[-1]

    def verdicts(self, max_targets: int) -> list[Verdict]:
        """The verdicts on the final split, losses first. Beyond `max_targets` there is one, for them all."""
        return split_verdicts(self.model, self.final_split, max_targets)

    def remarks(self) -> list[str]:
        """Sentences on which markets were sampled, which history was read, and which weights forecast."""
        samples = [f"The {split.name} has {split.sample}" for split in self.splits if split.sample]
        return [*samples, self._history_remark(), self._weights_remark()]

    def to_json(self) -> dict[str, Any]:
        """The content of summary.json, which is by field, then by split, and then by target."""
        final = self.final_split
        own_history = self.own_history
        if final.sample:
            own_history = {use: _first_entries(seasons) for use, seasons in own_history.items()}
        verdicts = self.verdicts(MAX_NAMED_TARGETS if final.sample else final.target_count)
        stored: dict[str, Any] = {
            "verdict": [str(verdict) for verdict in verdicts],
            VALIDATION: {},
            TEST: {},
            "baselines": {},
            "overall": {},
            "leads": {},
            "overall_leads": {},
            "stand_ins": {},
            "commonest_partners": {},
            "seasons": {},
            "own_history": own_history,
            "model": self.model,
            "step": self.step,
            "forecast_step": self.forecast_step,
            "validation_score": self.validation_score,
            "baseline_scores": self.baseline_scores,
            "forecast": self.forecast_period.to_json() if self.forecast_period else None,
        }
        for split in self.splits:
            _store_split(stored, split)
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`. It also reads the runs of earlier releases, which lack some fields."""
        return cls(
            model=stored["model"],
            step=stored["step"],
            forecast_step=stored["forecast_step"],
            forecast_period=Period.from_json(stored.get("forecast")),
            splits=[_load_split(stored, name) for name in stored["baselines"]],
            own_history=stored["own_history"],
            validation_score=stored["validation_score"],
            baseline_scores=stored["baseline_scores"],
        )

    def _history_remark(self) -> str:
        uses = []
        for use, seasons_by_target in self.own_history.items():
            if len(seasons_by_target) > MAX_NAMED_TARGETS:
                uses.append(f"{use} (up to {max(seasons_by_target.values())} each)")
            elif seasons_by_target:
                counts = listing(f"{target}: {seasons}" for target, seasons in seasons_by_target.items())
                uses.append(f"{use} ({counts})")
        if not uses:
            return "No target's own history was used."
        return f"Seasons of a target's own history were used in: {', '.join(uses)}."

    def _weights_remark(self) -> str:
        if self.forecast_step == self.step:
            return "The forecast has the same weights, which have not learned from the held-out links."
        return (
            f"The forecast has the weights of step {self.forecast_step}, which also learned from the "
            "held-out seasons."
        )


def listed_targets(split: SplitSummary) -> dict[str, Comparison]:
    """The comparisons that summary.json and W&B hold by target: all, or none if they are too many."""
    return {} if split.sample and split.target_count > MAX_LISTED_TARGETS else split.targets


def _first_entries(by_target: Mapping[str, Entry]) -> dict[str, Entry]:
    return dict(islice(by_target.items(), MAX_LISTED_TARGETS))


def _store_split(stored: dict[str, Any], split: SplitSummary) -> None:
    """Write one split's entry under each field of summary.json that has one."""
    name = split.name
    listed = listed_targets(split)
    targets = listed.items()
    stored[name] = {target: comparison.model for target, comparison in targets}
    stored["baselines"][name] = {target: comparison.baselines for target, comparison in targets}
    stored["overall"][name] = split.overall.by_scorer
    stored["leads"][name] = {target: _store_gains(comparison) for target, comparison in targets}
    stored["overall_leads"][name] = _store_gains(split.overall)
    stored["stand_ins"][name] = {
        target: by_proxy for target, by_proxy in split.proxies.items() if target in listed
    }
    partners = (
        _first_entries(split.commonest_partners) if split.sample else split.commonest_partners
    ).items()
    stored["commonest_partners"][name] = {target: partner.to_json() for target, partner in partners}
    if split.season is not None:
        stored["seasons"][name] = split.season
    if split.sample:
        stored.setdefault("markets", {})[name] = split.sample.to_json()
    if split.losses:
        losses = {metric: loss.to_json() for metric, loss in split.losses.items()}
        stored.setdefault("losses", {})[name] = losses


def _load_split(stored: Mapping[str, Any], name: str) -> SplitSummary:
    """Collect one split's entries from the fields of summary.json."""
    targets = {
        target: Comparison(stored[name][target], baselines, _load_gains(stored["leads"][name][target]))
        for target, baselines in stored["baselines"][name].items()
    }
    overall_baselines: dict[str, MetricValues] = dict(stored["overall"][name])
    overall_model = overall_baselines.pop(MODEL)
    overall_gains = _load_gains(stored.get("overall_leads", {}).get(name, {}))
    partners = stored.get("commonest_partners", {}).get(name, {})
    sample = stored.get("markets", {}).get(name)
    losses = stored.get("losses", {}).get(name, {})
    return SplitSummary(
        name=name,
        season=stored["seasons"].get(name),
        targets=targets,
        overall=Comparison(overall_model, overall_baselines, overall_gains),
        proxies=stored["stand_ins"][name],
        commonest_partners={target: CommonestPartner.from_json(entry) for target, entry in partners.items()},
        sample=MarketSample.from_json(sample) if sample else None,
        losses={metric: Losses.from_json(entry) for metric, entry in losses.items()},
    )


def _store_gains(comparison: Comparison) -> dict[str, Any]:
    return {metric: gain.to_json() for metric, gain in comparison.gains.items()}


def _load_gains(stored: Mapping[str, Any]) -> dict[str, Gain]:
    return {metric: Gain.from_json(gain) for metric, gain in stored.items()}

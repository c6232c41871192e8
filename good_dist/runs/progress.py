"""How far a run has come, and whether it goes on.

A run trains one or more phases, each with a model of its own. After the last may come a refit, which goes on
from the best weights and learns from the held-out seasons too. Steps are numbered through all of these.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

NO_SCORE = -1.0  # below any validation score, as every metric lies between 0 and 1


class Budget(NamedTuple):
    """The limits on the length of a run."""

    max_steps: int  # of all phases and the refit together
    patience: int  # validations without a gain that end a phase; 0 never ends one
    phases: int
    refit_steps: int
    min_steps: int = 0  # up to this step, the latest validation counts as the best


@dataclass
class Progress:
    """The state of the training loop after a step. A checkpoint stores it beside the weights."""

    step: int = 0
    phase: int = 0
    start: int = 0  # the step after which this phase or the refit began
    best_step: int = 0  # of this phase's best scheduled validation, or 0 before the first
    best_score: float = NO_SCORE
    stale: int = 0  # validations since the best one
    # The last step of a phase is validated even off schedule. A longer run would not have that validation, so
    # its score is kept apart, and is forgotten if the run is extended.
    closing_score: float = NO_SCORE
    refitting: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the `progress` entry of a checkpoint's manifest."""
        return {
            "step": self.step,
            "phase": self.phase,
            "start": self.start,
            "best_step": self.best_step,
            "best_score": self.best_score,
            "stale": self.stale,
            "closing_score": self.closing_score,
            "refitting": self.refitting,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Progress":
        """Read the `progress` entry of a checkpoint's manifest."""
        return cls(
            step=stored["step"],
            phase=stored["phase"],
            start=stored["start"],
            best_step=stored["best_step"],
            best_score=stored["best_score"],
            stale=stored["stale"],
            closing_score=stored["closing_score"],
            refitting=stored["refitting"],
        )

    @property
    def best(self) -> int:
        """The step whose weights are evaluated: the best validated one, or the latest if there is none."""
        if self.best_step and self.best_score >= self.closing_score:
            return self.best_step
        return self.step

    @property
    def final(self) -> int:
        """The step whose weights make the forecast: the refit's latest, or without a refit the best."""
        return self.step if self.refitting else self.best

    def advance(self) -> int:
        """Go to the next step, and return its number within the phase or the refit, counted from 1."""
        self.step += 1
        self.closing_score = NO_SCORE
        return self.step - self.start

    def record(self, score: float, is_scheduled: bool, min_steps: int = 0) -> None:
        """Note this step's validation score. Only a scheduled validation counts towards early stopping."""
        if not is_scheduled:
            self.closing_score = score
        elif score > self.best_score or self.step <= min_steps:
            self.best_step = self.step
            self.best_score = score
            self.stale = 0
        else:
            self.stale += 1

    def last_step(self, budget: Budget) -> int:
        """The step at which this phase or the refit ends, unless it stops early.

        The steps that were left when a phase began are divided evenly between it and the later phases.
        """
        if self.refitting:
            return min(self.start + budget.refit_steps, budget.max_steps)
        steps_left = budget.max_steps - budget.refit_steps - self.start
        phases_left = budget.phases - self.phase
        return self.start + steps_left // phases_left

    def finished(self, budget: Budget) -> bool:
        """Whether this phase or the refit has used up its steps or its patience."""
        return self.step >= self.last_step(budget) or 0 < budget.patience <= self.stale

    def refit_is_due(self, budget: Budget) -> bool:
        """Whether the refit has not begun, and the budget leaves it at least one step."""
        return not self.refitting and self.refit().last_step(budget) > self.step

    def without_best(self) -> "Progress":
        """The same step with no validation on record, for a run whose best checkpoint is lost."""
        return Progress(step=self.step, phase=self.phase, start=self.start)

    def next_phase(self) -> "Progress":
        """The progress at the start of the next phase."""
        return Progress(step=self.step, phase=self.phase + 1, start=self.step)

    def refit(self) -> "Progress":
        """The progress at the start of the refit, which remembers the best step but never validates."""
        return Progress(self.step, self.phase, start=self.step, best_step=self.best, refitting=True)

"""The training loop, which is the same for every model family and every engine."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from good_dist.config.schema import TrainConfig
from good_dist.distributed.engine import Engine
from good_dist.distributed.memory import peak_gib
from good_dist.evaluation.evaluator import Evaluator
from good_dist.families.link_model import Batches, LinkModel
from good_dist.io.stages import stage
from good_dist.reporting.step_log import StepRecord
from good_dist.reporting.tracker import Tracker
from good_dist.runs.progress import Budget, Progress
from good_dist.tasks.windows import Task
from good_dist.training.schedule import learning_rate
from good_dist.training.stopping import Stopped
from good_sharding.errors import UserError


@dataclass(frozen=True)
class Loop:
    """Steps, validates, logs and saves. Every rank sees the same metrics, so all take the same decisions."""

    settings: TrainConfig
    budget: Budget
    evaluator: Evaluator
    track: Tracker  # is told of every step
    save: Callable[[LinkModel, Engine, Progress], None]  # writes a checkpoint
    stop_request: Callable[[], Stopped | None]  # a collective: whether any rank was asked to stop

    def fit(self, model: LinkModel, engine: Engine, batches: Batches, progress: Progress) -> None:
        """Train `model` to the end of the phase or the refit, and keep `progress` up to date."""
        steps = progress.last_step(self.budget) - progress.start
        towers = _tower_names(model.job.task)
        first_step = progress.step + 1
        while not progress.finished(self.budget):
            step = progress.advance()
            rate = learning_rate(self.settings, step, steps, progress.refitting)
            started = time.perf_counter()
            with (
                stage("Building features, for the first step")
                if progress.step == first_step
                else nullcontext()
            ):
                metrics, q = engine.step(batches.of_step(step, self.settings.accumulation), rate)
            seconds = time.perf_counter() - started
            _require_finite("loss", metrics["loss"], progress)
            record = StepRecord(progress.step, metrics | {"learning_rate": rate}, seconds, progress.refitting)
            if len(q) == len(towers):
                record.coefficients = dict(zip(towers, q, strict=True))

            is_scheduled = step % self.settings.validate_every == 0
            if (is_scheduled or step == steps) and not progress.refitting:
                _gather_finite_weights(model, engine, progress)
                record.validation = self.evaluator.validate(model)
                record.peak_gib = peak_gib(model.book.world)
                progress.record(record.validation.score, is_scheduled, self.budget.min_steps)
            self.track(record)

            stopped = self.stop_request()
            if stopped or self._is_checkpoint_due(progress):
                if not record.validation:
                    _gather_finite_weights(model, engine, progress)
                self.save(model, engine, progress)
            if stopped:
                raise stopped

    def _is_checkpoint_due(self, progress: Progress) -> bool:
        """Whether this step is the best so far, a scheduled one, or the last of its phase."""
        is_best = progress.step == progress.best_step
        is_scheduled = progress.step % self.settings.checkpoint_every == 0
        return is_best or is_scheduled or progress.finished(self.budget)


def _tower_names(task: Task) -> list[str]:
    """What the mixing coefficients belong to: the inputs, or else their pools, largest markets first."""
    return [f"pool {number}" for number in range(1, len(task.pools) + 1)] or task.inputs


def _gather_finite_weights(model: LinkModel, engine: Engine, progress: Progress) -> None:
    """Make the model hold the trained weights, and refuse them unless they are finite.

    A finite loss can have gradients that are not, and the weights after it must never be validated or saved.
    """
    engine.gather_weights()
    _require_finite("weights", model.weight_magnitude(), progress)


def _require_finite(name: str, value: float, progress: Progress) -> None:
    if not math.isfinite(value):
        raise UserError(
            f"The {name} became {value} at step {progress.step}. No checkpoint holds that. Train into "
            "another run.dir, with a lower train.learning_rate or with train.clip_norm=1."
        )

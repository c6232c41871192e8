"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from good_dist.checkpoint.progress import Budget, Progress
from good_dist.evaluate.evaluator import Evaluator
from good_dist.parallel.batches import Batches
from good_dist.parallel.engine import Engine
from good_dist.parallel.memory import peak_gib
from good_dist.parallel.queries import QueryBatches
from good_dist.parallel.worker import Worker
from good_dist.tracking.steps import StepRecord
from good_dist.tracking.tracker import Tracker
from good_dist.train.schedule import learning_rate
from good_dist.train.stopping import Stopped
from good_sharding.errors import UserError


@dataclass(frozen=True)
class Loop:
    worker: Worker
    budget: Budget
    evaluator: Evaluator
    track: Tracker
    save: Callable[[Engine, Progress], None]
    stop_request: Callable[[], Stopped | None]

    def fit(self, engine: Engine, batches: Batches | QueryBatches, progress: Progress) -> None:
        """Train one phase. Every rank sees the same figures, so all take the same decisions."""
        settings, inputs = self.worker.job.config.train, self.worker.job.task.inputs
        steps = progress.last_step(self.budget) - progress.start
        while not progress.finished(self.budget):
            step, start = progress.advance(), time.perf_counter()
            rate = learning_rate(settings, step, steps, progress.refitting)
            figures, q = engine.step(batches.of_step(step), rate)
            record = StepRecord(
                progress.step,
                figures | {"learning_rate": rate},
                time.perf_counter() - start,
                progress.refitting,
            )
            record.coefficients = dict(zip(inputs, q, strict=True)) if len(q) == len(inputs) else {}
            _require_finite("loss", figures["loss"], progress)

            in_turn = step % settings.validate_every == 0
            if (in_turn or step == steps) and not progress.refitting:
                self._settle(engine, progress)
                record.validation, record.peak_gib = self.evaluator.validate(), peak_gib(self.worker.world)
                progress.record(record.validation.score, in_turn)
            self.track(record)

            stopped = self.stop_request()
            due = progress.step == progress.best_step or progress.step % settings.checkpoint_every == 0
            if due or stopped or progress.finished(self.budget):
                if not record.validation:
                    self._settle(engine, progress)
                self.save(engine, progress)
            if stopped:
                raise stopped

    def _settle(self, engine: Engine, progress: Progress) -> None:
        """A finite loss can have gradients that are not, and their weights must never be judged or saved."""
        engine.settle()
        _require_finite("weights", self.worker.magnitude(), progress)


def _require_finite(name: str, value: float, progress: Progress) -> None:
    if not math.isfinite(value):
        raise UserError(
            f"The {name} became {value} at step {progress.step}. No checkpoint holds that. Train into "
            "another run.dir, with a lower train.learning_rate or with train.clip_norm=1."
        )

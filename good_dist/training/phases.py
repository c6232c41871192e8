"""Takes a run from wherever it stands through the phases that are left, and then through the refit."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property

from rich.console import Console

from good_dist.distributed.engine import DdpEngine, Engine, OptimiserState
from good_dist.distributed.world import World
from good_dist.distributed.zero import ZeroEngine
from good_dist.evaluation.evaluator import Evaluator
from good_dist.families.link_model import LinkModel
from good_dist.families.registry import family_of
from good_dist.io.stages import stage
from good_dist.reporting.tracker import Tracker, track
from good_dist.runs.checkpoints import load_checkpoint, read_progress, save_checkpoint
from good_dist.runs.folder import RunFolder
from good_dist.runs.leaks import record_trained_links
from good_dist.runs.progress import Budget, Progress
from good_dist.runs.retention import discard_after, latest_progress, prune
from good_dist.runs.warm_start import warm_start
from good_dist.sampling.cooperative import Sampler
from good_dist.tasks.job import Job
from good_dist.training.loop import Loop
from good_dist.training.stopping import stop_requests
from good_sharding.errors import UserError

ENGINES: dict[str, type[Engine]] = {"ddp": DdpEngine, "deepspeed": ZeroEngine}


@dataclass(frozen=True)
class Phases:
    """The training of one run. Each phase has a model of its own, which `build_model` makes untrained."""

    job: Job
    world: World
    run: RunFolder
    build_model: Callable[[int], LinkModel]
    evaluator: Evaluator
    console: Console

    @cached_property
    def budget(self) -> Budget:
        """The steps and the patience that the settings allow."""
        settings = self.job.config.train
        family = family_of(self.job.config)
        return Budget(
            settings.max_steps,
            settings.patience,
            family.phases,
            self.job.refit_steps,
            family.min_steps(self.job),
        )

    def train(self, sampler: Sampler, log: Tracker) -> tuple[LinkModel, Progress]:
        """Train to the run's end, and pass each step's record to `log`. Every rank calls it.

        Return the last phase's model, with the weights of its best validation, and the final progress.
        """
        config = self.job.config
        progress = self._find_resume_point()
        with stage("Building the model"):
            model, optimiser_state = self._resume(progress) if progress.step else (self._start(), None)

        with (
            self._track(progress, log) as tracker,
            stop_requests(self.world, config.run.stop_file) as stop_request,
        ):
            if self.world.is_main and not progress.finished(self.budget):
                self.run.summary.unlink(missing_ok=True)  # it would mark the run as finished
            loop = Loop(config.train, self.budget, self.evaluator, tracker, self._save, stop_request)
            while True:
                self._fit(loop, model, sampler, progress, optimiser_state)
                optimiser_state = None  # each phase, and the refit, starts with new optimisers
                if not self._is_last(progress.phase):
                    progress = progress.next_phase()
                    model = self._hand_over(model, progress.phase)
                elif progress.refit_is_due(self.budget) and not config.run.validation_only:
                    progress = progress.refit()
                    self.console.print(
                        f"For the forecast, the weights of step {progress.best} now learn from all seasons."
                    )
                else:
                    return model, progress

    def _is_last(self, phase: int) -> bool:
        return phase >= self.budget.phases - 1

    def _track(self, progress: Progress, log: Tracker) -> AbstractContextManager[Tracker]:
        """On the main rank, steps also go to the console and to metrics.jsonl."""
        if not self.world.is_main:
            return nullcontext(log)
        return track(self.console, self.run.metrics, progress.step, self.job.config.train, log)

    def _fit(
        self,
        loop: Loop,
        model: LinkModel,
        sampler: Sampler,
        progress: Progress,
        optimiser_state: OptimiserState | None,
    ) -> None:
        """Train a phase or the refit to its end, and leave the model with its best validated weights."""
        settings = self.job.config.train
        engine = ENGINES[settings.engine](model.network, model.embeddings, settings, self.world)
        if optimiser_state:
            engine.load_optimiser_state(optimiser_state)
        windows = self.job.task.refit if progress.refitting else self.job.task.training
        with stage("Building features"):
            batches = model.batches(windows, sampler)
        loop.fit(model, engine, batches, progress)
        if progress.step < progress.last_step(self.budget):
            self.console.print(f"Stopped at step {progress.step}: no gain in {progress.stale} validations.")
        load_checkpoint(self.run.checkpoint(progress.best), model)

    def _find_resume_point(self) -> Progress:
        """The main rank checks the checkpoints, and tells the other ranks which one to go on from."""
        budget = self.budget
        progress = Progress()
        if self.world.is_main:
            progress = latest_progress(self.run)
            if progress.refitting:
                before_refit = latest_progress(self.run, progress.start)
                if not before_refit.finished(budget):  # it has been given more steps or patience
                    progress = before_refit
            discard_after(self.run, progress.step)
        step = self.world.broadcast(progress.step)
        if not step:
            return progress

        has_best = self.world.broadcast(progress.best_step)
        progress = read_progress(self.run.checkpoint(step))
        has_steps_left = step < budget.max_steps - budget.refit_steps
        if not (self._is_last(progress.phase) or has_steps_left):
            raise UserError(f"The run is at step {step} with a phase to come. Raise train.max_steps.")
        return progress if has_best else progress.without_best()

    def _resume(self, progress: Progress) -> tuple[LinkModel, OptimiserState]:
        """Load the model and the optimisers' state after `progress.step`, and update the best score."""
        model = self.build_model(progress.phase)
        if progress.best_step and not (progress.refitting or progress.finished(self.budget)):
            # evaluation.* may have changed, and the next validations must be compared on one scale.
            load_checkpoint(self.run.checkpoint(progress.best_step), model)
            progress.best_score = self.evaluator.validate(model).score
        optimiser_state = load_checkpoint(self.run.checkpoint(progress.step), model)
        self.console.print(f"Resuming after step {progress.step}.")
        return model, optimiser_state

    def _start(self) -> LinkModel:
        """The first phase's model. The last one's is tried first, so that a bad warm start shows at once."""
        if self.budget.phases > 1:
            self._initial_model(self.budget.phases - 1)
        return self._initial_model(0)

    def _initial_model(self, phase: int) -> LinkModel:
        """A phase's model before its first step. Only the last phase starts from `train.start_from`."""
        model = self.build_model(phase)
        if not self._is_last(phase):
            return model
        inherited_links = None
        if old_run := self.job.config.train.start_from:
            new_products, inherited_links = warm_start(model, old_run)
            self.console.print(f"Starting from the weights of {old_run}. New products: {new_products:,}.")
        if self.world.is_main:
            record_trained_links(self.run, self.job, inherited_links)
        return model

    def _hand_over(self, previous: LinkModel, phase: int) -> LinkModel:
        """Build a later phase's model, and let it inherit from the trained model of the phase before."""
        model = self._initial_model(phase)
        self.console.print(f"\nPhase {phase + 1} {model.inherit(previous)}.")
        return model

    def _save(self, model: LinkModel, engine: Engine, progress: Progress) -> None:
        """Write this step's checkpoint, and remove those that are no longer needed."""
        save_checkpoint(self.run.checkpoint(progress.step), model, engine.optimiser_state(), progress)
        if self.world.is_main:
            prune(self.run, self.job.config.train.keep_checkpoints)

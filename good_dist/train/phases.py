"""Takes a run from wherever it stands through the phases that are left."""

from contextlib import nullcontext
from functools import partial

from rich.console import Console

from good_dist.checkpoint.history import discard_after, latest_progress, prune
from good_dist.checkpoint.progress import Progress
from good_dist.checkpoint.run import RunFolder
from good_dist.checkpoint.state import load_checkpoint, read_progress, save_checkpoint
from good_dist.checkpoint.warm_start import warm_start
from good_dist.evaluate.evaluator import Evaluator
from good_dist.parallel.batches import Batches
from good_dist.parallel.engine import DdpEngine, Engine
from good_dist.parallel.worker import Worker
from good_dist.parallel.zero import ZeroEngine
from good_dist.tracking.tracker import Tracker, track
from good_dist.train.loop import Loop
from good_dist.train.stopping import stop_requests
from good_sharding.errors import UserError, listing

ENGINES = {"ddp": DdpEngine, "deepspeed": ZeroEngine}


def train(
    worker: Worker, batches: Batches, evaluator: Evaluator, run: RunFolder, console: Console, log: Tracker
) -> int:
    """The worker ends with the best model, whose step is returned."""
    config, world, phases = worker.job.config, worker.world, len(worker.phases)
    settings, progress, optimisers = config.train, _resume_point(worker, run), None
    if progress.step:
        optimisers = load_checkpoint(run.checkpoint(progress.step), worker)
        console.print(f"Resuming after step {progress.step}.")
    else:
        for phase in sorted({0, phases - 1}, reverse=True):  # a bad train.start_from must show at once
            _begin(worker, phase, console)

    with (
        track(console, run.metrics, progress.step, settings, log)
        if world.leads
        else nullcontext(log) as tracker,
        stop_requests(world, config.run.stop_file) as stop_request,
    ):
        loop = Loop(worker, batches, evaluator, tracker, partial(_save, worker, run), stop_request)
        while True:
            engine = ENGINES[settings.engine](worker)
            if optimisers:
                engine.load_optimiser_state(optimisers)
            loop.fit(engine, progress)
            if progress.step < progress.last_step(settings, phases):
                console.print(f"Stopped at step {progress.step}: no gain in {progress.stale} validations.")
            load_checkpoint(run.checkpoint(progress.best), worker)
            if progress.phase == phases - 1:
                return progress.best
            progress, optimisers = progress.next_phase(), None
            _hand_over(worker, progress.phase, console)


def _resume_point(worker: Worker, run: RunFolder) -> Progress:
    """The leader checks the files, and the other ranks take its word."""
    world, progress = worker.world, Progress()
    if world.leads:
        progress = latest_progress(run)
        discard_after(run, progress.step)
    if not (step := world.agree(progress.step)):
        return progress
    has_best, progress = world.agree(progress.best_step), read_progress(run.checkpoint(step))
    progress = progress if has_best else progress.without_best()
    if progress.phase < len(worker.phases) - 1 and worker.job.config.train.max_steps <= step:
        raise UserError(f"The run is at step {step} with a phase to come. Raise train.max_steps.")
    return progress


def _begin(worker: Worker, phase: int, console: Console) -> None:
    worker.begin(phase)
    if (old := worker.job.config.train.start_from) and phase == len(worker.phases) - 1:
        console.print(f"Starting from the weights of {old}. New products: {warm_start(worker, old):,}.")


def _hand_over(worker: Worker, phase: int, console: Console) -> None:
    """Begin a phase, which will infer with the coefficients that the last one learned."""
    q = worker.model.coefficients(degrees=None, draw=None).detach()
    _begin(worker, phase, console)
    worker.model.coefficients.settled.copy_(q)
    shares = zip(worker.job.task.inputs, q.tolist(), strict=True)
    learned = listing(f"{context} {share:.3f}" for context, share in shares)
    console.print(f"\nPhase {phase + 1} infers with the learned coefficients: {learned}.")


def _save(worker: Worker, run: RunFolder, engine: Engine, progress: Progress) -> None:
    save_checkpoint(run.checkpoint(progress.step), worker, engine, progress)
    if worker.world.leads:
        prune(run, worker.job.config.train.keep_checkpoints)

"""A training job from start to end: partition, resume, fit, evaluate, forecast."""

import shlex
import sys
from contextlib import nullcontext
from functools import partial

import polars as pl
import torch
from rich.console import Console

from good_dist.distributed.memory import keep_freed_memory
from good_dist.distributed.partition_book import PartitionBook
from good_dist.distributed.world import World
from good_dist.evaluation.evaluator import Evaluation, Evaluator
from good_dist.evaluation.insights import Insights
from good_dist.evaluation.market_table import with_attention
from good_dist.evaluation.spread import describe_attention
from good_dist.families.registry import family_of
from good_dist.io.results import write_table
from good_dist.io.stages import stage
from good_dist.nn.devices import compute_dtype
from good_dist.reporting import terminal
from good_dist.reporting.lists import list_title, print_recommendations
from good_dist.reporting.trends import find_trends
from good_dist.reporting.wandb_run import WandbRun
from good_dist.runs.checkpoints import load_checkpoint
from good_dist.runs.folder import RunFolder
from good_dist.sampling.cooperative import CooperativeSampler
from good_dist.sampling.graph_stores import open_sampler, partition_graph
from good_dist.serving.export import save_forecast
from good_dist.serving.forecast import Forecast
from good_dist.tasks.job import Job
from good_dist.training.forecasting import choose_shown_lists, make_forecast, sample_recommendations
from good_dist.training.phases import Phases
from good_dist.training.stopping import Stopped
from good_sharding.errors import plain
from good_sharding.publish import write_json


def run_job(job: Job, world: World, console: Console) -> int:
    """Train or resume a run, evaluate it, and export its forecast. Return the exit status.

    Every rank calls it. Only the main rank writes results.
    """
    keep_freed_memory()
    run = RunFolder.of(job)
    family = family_of(job.config)
    claim = run.claim(job) if world.is_main else nullcontext()
    with claim, WandbRun(job.config, run, world.is_main) as wandb:
        world.barrier()
        with stage("Partitioning the graph", at_once=world.size > 1):
            parts = partition_graph(job, world.size, family.towers)
        wandb.log_partition(parts.partition)
        if world.size > 1:
            terminal.print_partition(console, parts.partition)
        hardware = _describe_hardware(job, world)
        console.print(f"Training {job.config.model.name} on {hardware}, into {run.path}\n")

        book = PartitionBook(parts.partition.owners, world)
        graph = CooperativeSampler(job.dataset, book, job.config)
        evaluator = Evaluator(job, book)
        phases = Phases(job, world, run, partial(family.build_model, job, graph), evaluator, console)
        with open_sampler(job, graph, parts) as sampler:
            try:
                model, progress = phases.train(sampler, wandb.log_step)
            except Stopped as stopped:
                console.print("Saved and stopped, as asked. The same command resumes the run.")
                return stopped.status

        model.finish_training()
        evaluation = evaluator.evaluate(model, progress)
        terminal.print_summary(console, evaluation.summary)
        if not job.config.run.validation_only:
            # This comes first, as it needs the evaluated weights, which a refit has trained further.
            importance = evaluator.input_importance(model, evaluation.summary.validation_score)
            load_checkpoint(run.checkpoint(progress.final), model)
            with stage("Forecasting"):
                forecast = make_forecast(model)
            if forecast:
                sample = _write_results(job, run, forecast, evaluation, importance)
                wandb.log_sample(sample)
                _print_sample(console, job, sample)
                if note := forecast.volume_note(_shown_target(job, sample)):
                    print(f"\n{plain(note)}", file=sys.stderr)
                _print_next_steps(console, job, run, forecast)
        if world.is_main:
            write_json(run.summary, evaluation.summary.to_json())  # last, as it marks the run as finished
            wandb.log_summary(evaluation.summary)
        world.barrier()
    return 0


def _write_results(
    job: Job, run: RunFolder, forecast: Forecast, evaluation: Evaluation, importance: dict[str, float]
) -> pl.DataFrame:
    """Store the forecast, each target's figures and what the report needs. Return a sample of the lists."""
    with stage("Exporting the forecast"):
        sample = sample_recommendations(job, forecast)
        trends = find_trends(job.dataset, forecast)
        save_forecast(forecast, run.forecast)
        attention = {target: forecast.leans_on(target) for target in job.task.targets}
    write_table(with_attention(evaluation.markets, attention), run.markets)
    insights = Insights.of(job, evaluation.curves, importance, attention, sample.to_dicts(), trends)
    write_json(run.insights, insights.to_json())
    return sample


def _describe_hardware(job: Job, world: World) -> str:
    """Such as `8 ranks (cuda, bf16)`."""
    ranks = "1 rank" if world.size == 1 else f"{world.size} ranks"
    is_bf16 = compute_dtype(job.config.train.precision, world.device) == torch.bfloat16
    return f"{ranks} ({world.device.type}, {'bf16' if is_bf16 else 'fp32'})"


def _shown_target(job: Job, sample: pl.DataFrame) -> str:
    """The target whose lists are printed."""
    return str(sample["context"][0]) if len(sample) else job.task.targets[0]


def _print_sample(console: Console, job: Job, sample: pl.DataFrame) -> None:
    """Print a few of one target's lists."""
    target = _shown_target(job, sample)
    lists = sample.filter(context=target).drop("context")
    shown = choose_shown_lists(lists)
    period = None if job.dataset.metadata.is_static(target) else job.forecast_period
    print_recommendations(console, list_title(target, period), shown)


def _print_next_steps(console: Console, job: Job, run: RunFolder, forecast: Forecast) -> None:
    """Print which markets' volumes are only assumed, whom new ones lean on, and where to find more."""
    notes = [note for context in forecast.contexts if (note := forecast.volume_note(context))]
    shown = notes if len(notes) <= terminal.MAX_TARGETS else notes[:1]
    for note in shown:
        console.print(f"\n{note}")
    if len(notes) > len(shown):
        console.print(f"The same holds for {len(notes) - len(shown):,} more of the targets.")
    new_targets = set(job.task.targets).difference(job.dataset.metadata.contexts)
    for target in sorted(new_targets)[: terminal.MAX_TARGETS]:
        if shares := forecast.leans_on(target):
            console.print(f"{target} leans on {describe_attention(shares)}.")

    if len(job.task.targets) > 1:
        console.print(f"\nEach target's figures are in {run.markets}")
    quoted = shlex.quote(str(run.path))
    console.print(f"\nFor more: good-dist recommend {quoted} --out top.csv")
    console.print(f"To see how it did: good-dist report {quoted}")

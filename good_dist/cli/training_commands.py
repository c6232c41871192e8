"""The commands that lead up to a trained run. Each imports what it needs, so that `--help` is quick."""

import atexit
import gc
import sys

import click

from good_dist.cli import options
from good_dist.io.stages import stage

PREPARING = "Reading and preparing the data"


@click.command()
@options.config
@options.overrides
def train(config: str | None, overrides: tuple[str, ...]) -> None:
    """Train a model, or resume its run.

    Settings are the defaults, then the --config file, then each KEY=VALUE:

    \b
      good-dist train data.source=sales.csv 'task.targets=[north]' run.dir=runs/north
    """
    from good_dist.runs.folder import load_job_config
    from good_dist.training.launching import launch

    status = launch(load_job_config(config, overrides)).status
    if status:
        sys.exit(status)


@click.command()
@options.config
@options.overrides
def prepare(config: str | None, overrides: tuple[str, ...]) -> None:
    """Build the dataset, and show what it holds and what was dropped."""
    from good_dist.datasets import cache
    from good_dist.jobs.preparation import prepare_job
    from good_dist.reporting.console import make_console
    from good_dist.reporting.terminal import print_advice, print_dataset
    from good_dist.runs.folder import load_job_config

    settings = load_job_config(config, overrides)
    atexit.register(gc.freeze)  # or the exit takes a tenth of the time, to collect what was imported
    # With targets, the task is checked too, and an impossible one fails before pairs are counted.
    with stage(PREPARING):
        dataset = prepare_job(settings).dataset if settings.task.targets else cache.prepare(settings.data)
    console = make_console()
    print_dataset(console, dataset)
    console.print(f"Stored in {dataset.path}")
    print_advice(console, dataset)


@click.command()
@options.config
@options.overrides
def partition(config: str | None, overrides: tuple[str, ...]) -> None:
    """Split the training graph for graph.parts ranks, ahead of a job."""
    from good_dist.families.registry import family_of
    from good_dist.jobs.preparation import prepare_job
    from good_dist.reporting.console import make_console
    from good_dist.reporting.terminal import print_partition
    from good_dist.runs.folder import load_job_config
    from good_dist.sampling.graph_stores import partition_graph

    with stage(PREPARING):
        job = prepare_job(load_job_config(config, overrides))
    console = make_console()
    with stage("Partitioning the graph", at_once=True):
        parts = partition_graph(job, job.config.graph.parts, family_of(job.config).towers)
    print_partition(console, parts.partition)
    console.print(f"Stored in {parts.partition.path}")


@click.command()
@click.option("--timeout", default=60.0, show_default=True, help="Seconds to wait for other ranks.")
def doctor(timeout: float) -> None:
    """Check the versions, devices, optional parts and network.

    Run it as you would run training:

    \b
      torchrun --nproc_per_node 8 -m good_dist doctor
    """
    from good_dist.doctor import run_doctor

    run_doctor(timeout)


@click.command()
@options.config
@click.option(
    "--search",
    multiple=True,
    metavar="KEY=VALUES",
    help="[a, b, c], LOW..HIGH or LOW..HIGH:log. Repeat it for more keys. [default: the paper's space]",
)
@click.option(
    "--trials", type=click.IntRange(min=1), default=20, show_default=True, help="Over all workers together."
)
@click.option("--ranks", type=click.IntRange(min=1), default=1, show_default=True, help="For each trial.")
@options.overrides
def sweep(
    config: str | None, search: tuple[str, ...], trials: int, ranks: int, overrides: tuple[str, ...]
) -> None:
    """Search for the settings that validate best, and write them to best.yaml in run.dir.

    The same command resumes the sweep, or joins it as another worker:

    \b
      good-dist sweep --search model.dropout=0..0.5 --search 'graph.fanout=[5, 10]' run.dir=runs/sweep
    """
    from good_dist.reporting.console import make_console
    from good_dist.sweep.space import Space
    from good_dist.sweep.trials import run_sweep

    run_sweep(Space(config, overrides, search), trials, ranks, make_console())

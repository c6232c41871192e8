"""Small real inputs, and ways to run the product on them. Paths are relative to the test's own folder."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from click.testing import CliRunner

from good_dist.cli import main
from good_dist.datasets.cache import prepare
from good_dist.distributed.world import World
from good_dist.jobs.preparation import prepare_job
from good_dist.jobs.settings import load_config
from good_dist.reporting.step_log import read_steps
from good_dist.runs.restore import build_model_alone

ROOT = Path(__file__).parent.parent
# Product ids that a careless reader would take for numbers, for a missing value or for a file's name.
ODD_IDS = ["00123", "123", "85123A", "NA", "1e5", "a.b"]
# torchrun itself gives its ranks 30 s to end.
SECONDS_TO_END = 45

SMALL_MODEL = [
    "model.name=good",
    "model.blocks=[[24, 12], [16], [12]]",
    "model.embedding_width=16",
    "model.head_width=16",
    "train.precision=fp32",
]
SMALL_GRAPH = [
    "data.source=synthetic",
    "data.synthetic={nodes: 300, edges: 36000, community_size: 30}",
    "train.batch_links=512",
    "graph.fanout=3",
]
SMALL_JOB = [*SMALL_GRAPH, *SMALL_MODEL]
SMALL_PAIRS = ["train.batch_links=256", "graph.fanout=3", "train.precision=fp32", "train.validate_every=10"]
SHOP = ["data.source=log.csv", "task.targets=north", *SMALL_PAIRS]
EVERY_SAMPLER = "negatives.mix={uniform: 1, popularity: 1, corrupted: 1, in-batch: 1, returns: 1}"

# The settings of the runs that are stored in tests/samples, so they cannot change.
SAMPLE_JOB = [
    "data.source=log.csv",
    "task.targets=north",
    "train.max_steps=4",
    "train.batch_links=64",
    "train.precision=fp32",
]
TINY_MODEL = ["model.blocks=[[4, 3], [3], [3]]", "model.head_width=4", "model.embedding_width=4"]


def shop_log(seed=0, contexts=("east", "north", "west"), seasons=6, baskets=60):
    """Baskets over 40 products, in two-month seasons from 2023. Each is filled from one of four shelves."""
    random = np.random.default_rng(seed)
    shelves = np.array([*ODD_IDS, *(f"p{number}" for number in range(34))]).reshape(10, 4).T
    rows = []
    for context in contexts:
        for number in range(seasons * baskets):
            season, index = divmod(number, baskets)
            first_day = _first_day(season)
            last_day = _first_day(season + 1) - timedelta(days=1)
            day = first_day + (last_day - first_day) * (index / max(baskets - 1, 1))
            items = random.choice(shelves[random.integers(4)], random.integers(2, 5), replace=False)
            rows += [(f"{context}{number}", str(item), context, day.isoformat(), 1) for item in items]
    return pl.DataFrame(rows, schema=["basket", "item", "context", "time", "quantity"], orient="row")


def chain_log(markets=12, seasons=5, baskets=12, seed=0, opening=None):
    """Stores of two chains, which sell the same 24 products, but on other shelves of four.

    Even stores, `s0`, `s2` and so on, put `p0` with `p1`, `p2` and `p3`. Odd ones put it with `p6`, `p12` and
    `p18`. `opening` gives the first season of any store that is not there from the start.
    """
    random = np.random.default_rng(seed)
    layouts = [np.arange(24).reshape(6, 4), np.arange(24).reshape(4, 6).T]
    rows = []
    for market in range(markets):
        for season in range((opening or {}).get(market, 0), seasons):
            first_day = _first_day(season)
            last_day = _first_day(season + 1) - timedelta(days=1)
            for number in range(baskets):
                day = first_day + (last_day - first_day) * (number / (baskets - 1))
                items = random.choice(layouts[market % 2][random.integers(6)], 3, replace=False)
                rows += [(f"{market}-{season}-{number}", f"p{item}", f"s{market}", day) for item in items]
    return pl.DataFrame(rows, schema=["basket", "item", "context", "time"], orient="row")


def _first_day(season):
    years, months = divmod(2 * season, 12)
    return date(2023 + years, 1 + months, 1)


def write(name, text):
    """Write `text` without the indentation of its lines, and return the file's name."""
    lines = [line.strip() for line in text.strip().splitlines()]
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


def edge_list(rows, columns="src,dst,context,season", name="edges.csv"):
    """Write `rows` as a CSV file, and return its name."""
    lines = [",".join(map(str, row)) for row in rows]
    return write(name, "\n".join([columns, *lines]))


def patched_command(command, patch):
    """Write a script that runs the code `patch` and then `good-dist COMMAND ARGS`, and return its name."""
    run = f"import sys, good_dist.cli\ngood_dist.cli.main([{command!r}, *sys.argv[1:]])\n"
    Path("patched.py").write_text(f"{textwrap.dedent(patch)}\n{run}")
    return "patched.py"


def dataset_of(source, *overrides):
    """The prepared dataset of a source, from the cache if it is there."""
    return prepare(load_config(None, [f"data.source={source}", *overrides]).data)


def job_of(*overrides):
    """The job with these settings, with its data prepared and its task planned."""
    return prepare_job(load_config(None, overrides))


def model_of(*overrides):
    """The untrained model with these settings, on one rank and on the CPU."""
    return build_model_alone(job_of(*overrides), world=World(torch.device("cpu")))


def dense(dataset, snapshot):
    """The weighted adjacency matrix [N, N] of a snapshot, with a row for each source node."""
    return dataset.rows([snapshot], np.arange(dataset.nodes), "out").toarray()


def edges_of(dataset):
    """All links of a dataset as {(context, season, item, item): weight}. An undirected link appears once."""
    items = dataset.products.table["item"].to_list()
    edges = {}
    for snapshot in dataset.stats:
        matrix = dense(dataset, snapshot)
        if not dataset.metadata.directed:
            matrix = np.triu(matrix)
        for src, dst in np.argwhere(matrix):
            edges[(*snapshot, items[src], items[dst])] = float(matrix[src, dst])
    return edges


def cli(*args, ok=True):
    """Run a command in this process and return its output. Any exception but a clean exit fails the test."""
    result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return result.output


def start_ranks(ranks, *args, script=ROOT / "launch" / "train.py", flags=(), host=()):
    """Start `script` under torchrun with its `flags`. `host` is a prefix that runs a command elsewhere."""
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}", *rendezvous]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    if host or torch.cuda.device_count() < ranks:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    return subprocess.Popen(
        [*host, *torchrun, *flags, script, *map(str, args)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
    )


@contextmanager
def running(process):
    """End the process with the block, however that ends. One that ignores SIGTERM is killed."""
    with process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(SECONDS_TO_END)
            except subprocess.TimeoutExpired:
                process.kill()


def on_ranks(ranks, *args, ok=True, **options):
    """Train under torchrun, on real processes, and return the output of all ranks."""
    with running(start_ranks(ranks, *args, **options)) as process:
        output, _ = process.communicate(timeout=300)
    assert (process.returncode == 0) == ok, output
    return output


def in_turn(ranks, commands):
    """Train with each list of settings, one after another, under a single torchrun."""
    Path("commands.json").write_text(json.dumps(commands))
    on_ranks(ranks, "commands.json", script=ROOT / "tests" / "train_in_turn.py")


def wait_until(condition, seconds=200, pause=0.02):
    """Call `condition` until it is true, and fail the test if that takes longer than `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(pause)


def wait_for_steps(run, count, job=None):
    """Wait until a run has logged `count` steps. Fail at once if `job`, its process, ends before that."""

    def reached():
        assert job is None or job.poll() is None, job.stdout.read()
        return Path(run, "metrics.jsonl").exists() and len(steps(run)) >= count

    wait_until(reached)


def steps(run):
    """The records in a run's metrics.jsonl, one for each step."""
    return read_steps(Path(run, "metrics.jsonl"))


def losses(run):
    """The loss of each of a run's steps."""
    return [step["loss"] for step in steps(run)]


def summary(run):
    """The contents of a run's summary.json."""
    return json.loads(Path(run, "summary.json").read_text())


def numbers_of(tree, path=()):
    """The floats in nested dicts, by their paths of keys, as pytest.approx takes only a flat dict."""
    if isinstance(tree, float):
        return {path: tree}
    numbers = {}
    if isinstance(tree, dict):
        for name, branch in tree.items():
            numbers |= numbers_of(branch, (*path, name))
    return numbers


def assert_same_run(run, reference):
    """Assert that two runs have the same steps, and the same losses and summary but for rounding."""
    assert [step["step"] for step in steps(run)] == [step["step"] for step in steps(reference)]
    assert losses(run) == pytest.approx(losses(reference), abs=1e-4)
    assert numbers_of(summary(run)) == pytest.approx(numbers_of(summary(reference)), abs=5e-3)

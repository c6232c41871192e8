"""Full disks, kills, changing files and runaway numbers end in a clear message or a right result."""

import resource
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
import torch

import good_dist
from good_dist.datasets import log_rows
from good_dist.distributed.engine import DdpEngine
from good_sharding.errors import UserError
from helpers import SHOP, SMALL_JOB, cli, dataset_of, edges_of, on_ranks, patched_command, shop_log, write

TRAIN = ["train", *SHOP, "train.max_steps=2", "evaluation.max_queries=10"]
WRITERS = {
    "prepare": ["prepare", *SHOP, "data.season=1mo"],
    "partition": ["partition", *SHOP, "graph.parts=2", "graph.partition=random"],
    "features": ["features", "vectors.csv", "--out=made"],
    "export": ["export", "run", "--out=made"],
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A folder with a log, a table of vectors, a cache and a finished run."""
    folder = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("GOOD_DIST_CACHE", "cache")
        shop_log().write_csv("log.csv")
        write("vectors.csv", "item,vector\np1,1 2\np2,3 4")
        cli(*TRAIN, "run.dir=run")
    return folder


@pytest.fixture
def shop(finished, monkeypatch):
    """A log, its cached dataset and a finished run, which have all been moved here."""
    shutil.copytree(finished, ".", dirs_exist_ok=True)
    monkeypatch.setenv("GOOD_DIST_CACHE", "cache")


def is_hidden(path):
    return any(name.startswith(".") for name in path.parts)


def published():
    """The contents of every file that a reader would see, which leaves out hidden files and folders."""
    files = (path for path in Path().rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if not is_hidden(path)}


@contextmanager
def no_room():
    """No file can grow past 100 bytes in this block, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "command",
    [*WRITERS.values(), *(["recommend", "run", f"--out=top.{kind}"] for kind in ("csv", "parquet", "xlsx"))],
    ids=[*WRITERS, "csv", "parquet", "xlsx"],
)
def test_a_write_that_fails_says_where_and_leaves_nothing(shop, command):
    before = published()
    with no_room():
        output = cli(*command, ok=False)
    assert "could not be written" in output
    assert published() == before
    cli(*command)


def test_a_folder_that_cannot_be_written_names_its_setting(shop, monkeypatch):
    assert "Set another run.dir" in cli(*TRAIN, "run.dir=log.csv/run", ok=False)
    monkeypatch.setenv("GOOD_DIST_CACHE", "log.csv/cache")
    assert "Set GOOD_DIST_CACHE" in cli(*TRAIN, ok=False)


@pytest.mark.parametrize("name", WRITERS)
def test_a_kill_before_publishing_shows_nothing_and_the_command_then_succeeds(shop, name):
    command, *args = WRITERS[name]
    script = patched_command(
        command,
        """
        import os, signal
        from good_sharding import publish

        publish.write_json = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    before = published()
    killed = subprocess.run([sys.executable, script, *args], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert published() == before
    cli(*WRITERS[name])
    assert published().keys() > before.keys()
    assert not list(Path().rglob(".*.partial"))


@pytest.mark.parametrize("lost", ["manifest.json", "products.parquet"])
def test_a_cached_dataset_that_has_lost_a_file_is_built_again(shop, lost):
    dataset = dataset_of("log.csv")
    edges = edges_of(dataset)
    (dataset.path / lost).unlink()
    assert edges_of(dataset_of("log.csv")) == edges


def test_a_source_that_changes_while_it_is_read_is_not_cached(monkeypatch):
    read_table = log_rows.read_table

    def change_and_read(*args):
        shop_log(seed=8).write_csv("log.csv")
        return read_table(*args)

    shop_log(seed=7).write_csv("log.csv")
    monkeypatch.setattr(log_rows, "read_table", change_and_read)
    with pytest.raises(UserError, match="changed while it was read"):
        dataset_of("log.csv")


def test_a_moved_run_serves_and_reports_with_no_log_and_no_cache(shop, finished):
    Path("log.csv").unlink()
    shutil.rmtree("cache")
    cli("recommend", "run", "--out=top.parquet")
    cli("report", "run")
    original = good_dist.load(finished / "run").recommend()
    assert pl.read_parquet("top.parquet")["score"].equals(original["score"])


def test_only_earlier_results_are_overwritten(shop):
    for _ in range(2):
        cli("recommend", "run", "--out=top.csv")
    write("mine.csv", "src,dst,score,comment\na,b,1,checked")
    before = published()
    for out in ("log.csv", "mine.csv", "run/forecast/products.parquet", "run/config.yaml"):
        assert "other than earlier results" in cli("recommend", "run", f"--out={out}", ok=False)
    assert "not to a URL" in cli("recommend", "run", "--out=memory://top.csv", ok=False)
    assert published() == before


def test_names_stay_text_in_suggested_commands_and_on_the_screen():
    shop_log(contexts=("east\x1b[2J", "north")).write_csv("log.csv")
    output = cli(*TRAIN, "run.dir=a run; it's $(mine)")
    assert "\x1b" not in output
    suggested = shlex.split(output.rpartition("To see how it did: ")[2])
    assert suggested == ["good-dist", "report", str(Path("a run; it's $(mine)").absolute())]


def test_a_loss_that_is_not_finite_stops_all_ranks():
    settings = ["train.learning_rate=1e30", "train.checkpoint_every=1", "run.dir=run"]
    assert on_ranks(2, *SMALL_JOB, *settings, ok=False).count("lower train.learning_rate") == 1


def test_weights_that_are_not_finite_never_replace_a_checkpoint(monkeypatch):
    step = DdpEngine.step
    results = []

    def spoil_the_third(engine, *args):
        results.append(step(engine, *args))
        if len(results) == 3:
            next(engine._model.parameters()).data.fill_(torch.nan)
        return results[-1]

    monkeypatch.setattr(DdpEngine, "step", spoil_the_third)
    settings = ["train.checkpoint_every=1", "train.keep_checkpoints=1", "run.dir=run"]
    assert "weights became nan at step 3" in cli("train", *SMALL_JOB, *settings, ok=False)
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-00000002"]


def test_finite_weights_whose_scores_overflow_make_no_forecast():
    settings = ["train.learning_rate=1e12", "train.max_steps=1", "run.dir=run"]
    assert "scores are not finite" in cli("train", *SMALL_JOB, *settings, ok=False)
    assert not Path("run/forecast").exists()


def test_running_out_of_memory_names_the_settings():
    output = cli("train", *SMALL_JOB, f"model.blocks=[[{2**50}], [8], [8]]", ok=False)
    assert "Out of memory" in output
    assert "model.blocks" in output

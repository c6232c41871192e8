"""A forecast answers for all of its targets in one call, and makes their scorers only as it needs them."""

import contextlib
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import good_dist
from good_dist.retrieval.exportable import TargetScorers
from good_dist.serving import answers
from good_dist.serving.export import save_forecast
from good_dist.serving.forecast import Forecast
from good_dist.serving.target_models import MAX_KEPT, TargetModels
from helpers import SMALL_PAIRS, cli, shop_log, write

TARGETS = ["north", "west"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("targets")
    with contextlib.chdir(folder):
        shop_log().write_csv("log.csv")
        job = ["data.source=log.csv", "task.targets=[north, west]", *SMALL_PAIRS, "train.max_steps=5"]
        cli("train", *job, "run.dir=run")
    return folder / "run"


class OnDemand(TargetScorers):
    """Many targets that have the same scorer, with a record of those that were asked for."""

    def __init__(self, scorer, count):
        super().__init__([scorer] * count)
        self.made = []

    def __getitem__(self, index):
        self.made.append(index)
        return super().__getitem__(index)

    def probes(self):
        return self._scorers[:1]

    def head(self, index):
        return {}

    def leans_on(self, index):
        return {f"store{index + 1}": 1.0}


@pytest.fixture
def chain(run):
    """A forecast for 10,000 stores."""
    small = good_dist.load(run)
    scorers = OnDemand(small.targets["north"].scorer, 10_000)
    contexts = [f"store{number}" for number in range(len(scorers))]
    return Forecast(TargetModels(contexts, scorers, small.targets.linked_types, small.products), small.model)


def for_each_target(ask):
    return pl.concat(ask(context).with_columns(context=pl.lit(context)) for context in TARGETS)


def test_with_no_context_all_targets_answer_one_after_another(run):
    forecast = good_dist.load(run)
    carts = {"a": ["p1", "p5"], "b": ["p2"]}
    requests = [
        lambda context: forecast.score(["p1", "p2"], ["p5", "p6"], context, details=True),
        lambda context: forecast.recommend(["p2", "p1"], 3, context, details=True, reasons=True),
        lambda context: forecast.complete(carts, 3, context, reasons=True),
    ]
    for ask in requests:
        assert_frame_equal(ask(None), for_each_target(ask))


@pytest.mark.parametrize("name", ["top.csv", "top.csv.gz", "top.parquet", "top.xlsx"])
def test_a_file_written_in_batches_holds_the_whole_answer(run, monkeypatch, name):
    forecast = good_dist.load(run)
    expected = for_each_target(lambda context: forecast.recommend(None, 3, context))
    monkeypatch.setattr(answers, "ROWS_PER_BATCH", 50)
    for _ in range(2):  # the second replaces the first
        cli("recommend", run, "--top=3", "--out", name)
    read = {".parquet": pl.read_parquet, ".xlsx": pl.read_excel}.get(Path(name).suffix, pl.read_csv)
    assert_frame_equal(read(name), expected.drop("src_name", "dst_name"), rel_tol=1e-4)


def test_the_commands_answer_pairs_and_baskets_for_all_targets(run, monkeypatch):
    monkeypatch.setattr(answers, "PAIRS_PER_BATCH", 3)
    cli("score", run, write("pairs.csv", "src,dst\np1,p5\np2,p6"), "--out=scores.csv")
    cli("recommend", run, "--baskets", write("carts.csv", "basket,item\nb,p1\na,p2\nb,p5"), "--out=next.csv")
    forecast = good_dist.load(run)
    scores = for_each_target(lambda context: forecast.score(["p1", "p2"], ["p5", "p6"], context))
    lists = for_each_target(lambda context: forecast.complete({"b": ["p1", "p5"], "a": "p2"}, 10, context))
    assert_frame_equal(pl.read_csv("scores.csv"), scores)
    assert_frame_equal(pl.read_csv("next.csv"), lists.drop("dst_name"))


def test_only_the_first_lists_of_all_targets_are_printed(run):
    good_dist.load(run).products.table.select("item").write_csv("items.csv")
    output = cli("recommend", run, "--items=items.csv")
    assert len(output.splitlines()) < 60
    assert "of 80 lists. Give --out for all." in output


def test_describing_and_saving_a_forecast_makes_no_scorer(chain):
    assert chain.has_rates
    assert len(chain.expected_baskets) == 10_000
    assert not any(chain.volume_note(context) for context in chain.contexts)
    assert chain.leans_on("store41") == {"store42": 1.0}
    save_forecast(chain, Path("export"))
    assert Path("export/heads.safetensors").stat().st_size < 1000
    assert chain.targets.scorers.made == []


def test_a_request_makes_each_scorer_that_it_needs_once_and_few_are_kept(chain):
    chain.recommend(["p1", "p2", "p3"], context=["store7", "store3", "store7"])
    chain.score("p1", "p5", "store7")
    assert chain.targets.scorers.made == [3, 7]

    others = [f"store{number}" for number in range(100, 100 + MAX_KEPT)]
    chain.recommend(["p1"] * MAX_KEPT, context=others)
    chain.complete("p1", context="store7")
    assert chain.targets.scorers.made[2:] == [*range(100, 100 + MAX_KEPT), 7]

"""Training and asking from Python, with tables that are in memory."""

import contextlib
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import torch

import good_dist
from good_sharding.errors import UserError
from helpers import cli, losses, shop_log, summary, write

SETTINGS = {"train": {"max_steps": 3, "batch_links": 64}, "train.precision": "fp32", "data.season": "2mo"}
KINDS = {
    "pandas": pl.DataFrame.to_pandas,
    "polars": pl.DataFrame.clone,
    "lazy": pl.DataFrame.lazy,
    "arrow": pl.DataFrame.to_arrow,
}


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("notebook")):
        shop_log().write_csv("log.csv")
        return good_dist.train(Path("log.csv"), ["north", "west"], SETTINGS)


def test_training_returns_the_forecast_of_the_same_run_as_the_command_with_its_summary(forecast):
    shop_log().write_csv("log.csv")
    job = ["train.max_steps=3", "train.batch_links=64", "train.precision=fp32", "data.season=2mo"]
    cli("train", "data.source=log.csv", "task.targets=[north, west]", *job, "run.dir=run")
    assert losses(forecast.run) == losses("run")
    assert forecast.summary == summary(forecast.run)
    assert forecast.summary["verdict"] == good_dist.load("run").summary["verdict"]
    assert good_dist.load("run/forecast").summary is None


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_a_table_trains_as_its_file_does(forecast, kind, capsys):
    log = KINDS[kind](shop_log().with_columns(pl.col("time").str.to_date()))
    trained = good_dist.train(log, ("north", "west"), SETTINGS)
    assert trained.recommend("00123").equals(forecast.recommend("00123"))
    assert "40 products and" in capsys.readouterr().out


def test_the_same_call_finds_its_run_and_settings_may_be_tables_or_in_a_file():
    log = shop_log().to_pandas().set_index("basket")
    log["item"] = [123 if item == "123" else item for item in log["item"]]  # as read from a spreadsheet
    settings = SETTINGS | {"data.catalog": pd.DataFrame({"item": [123], "name": ["Salt"]})}
    config = write("job.yaml", "task: {targets: west}")
    first, second = (good_dist.train(log, settings=settings, config=config) for _ in range(2))
    assert list(Path("runs").absolute().iterdir()) == [first.run] == [second.run]
    assert first.contexts == ["west"]
    assert first.recommend(123, 1)["src_name"].item() == "Salt"


def test_a_mistaken_setting_is_refused_by_name():
    with pytest.raises(UserError, match=r"Unknown setting data\.seasn\. Did you mean data\.season"):
        good_dist.train(shop_log(), settings={"data.seasn": "4w"})


@pytest.mark.parametrize("kind", KINDS)
def test_requests_take_tables(forecast, kind):
    rows = pl.DataFrame(
        {"Basket": [7, 7, 7], "item": ["p1", "00123", "p5"], "context": ["west", "north", "west"]}
    ).with_columns(src="item", dst=123.0)
    table = KINDS[kind](rows)
    scores = forecast.score(rows["src"], [123] * 3, rows["context"])
    assert forecast.score(table)["score"].equals(scores["score"])
    assert forecast.recommend(table, stock=table).equals(
        forecast.recommend(rows["item"], context=rows["context"], stock=rows)
    )
    carts = forecast.complete({"a": ["p1", "p5"], "b": "00123"}, context=["west", "north"])
    assert forecast.complete(table).equals(carts.with_columns(basket=pl.lit("7")))


def test_requests_take_columns(forecast):
    items = pl.DataFrame({"item": ["p1", "00123"]})
    for column in (items.to_pandas()["item"], items.to_arrow()["item"], items["item"].to_numpy()):
        assert forecast.recommend(column).equals(forecast.recommend(["p1", "00123"]))


def test_a_table_that_lacks_a_column_is_refused(forecast):
    with pytest.raises(UserError, match='The table has no column "basket"'):
        forecast.complete(pd.DataFrame({"item": ["p1"]}))
    with pytest.raises(UserError, match="Give either src and dst, or one table"):
        forecast.score(["p1"])


def test_load_takes_a_device(forecast):
    assert good_dist.load(forecast.run, "cpu").targets["north"].scorer.device == torch.device("cpu")
    with pytest.raises(UserError, match='The device "cuda:99" cannot be used'):
        good_dist.load(forecast.run, "cuda:99")

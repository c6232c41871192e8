"""One shop, every store, and a store about to open, from the log to the lists."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import good_dist
from helpers import SMALL_PAIRS, assert_same_run, chain_log, cli, in_turn, shop_log, write

CHAINS = ["data.source=log.csv", *SMALL_PAIRS, "train.max_steps=80", "train.validate_every=40"]
EVEN_SHELF = {"p1", "p2", "p3"}
ODD_SHELF = {"p6", "p12", "p18"}


def partners_of_p0(forecast, context):
    return set(forecast.recommend(["p0"], top=3, context=context)["dst"])


def test_a_log_with_no_context_column_is_one_shop_and_needs_no_settings():
    chain_log(markets=1, baskets=60).drop("context").write_csv("log.csv")
    cli("train", *CHAINS, "run.dir=run")
    assert partners_of_p0(good_dist.load("run"), None) == EVEN_SHELF


@pytest.mark.parametrize("markets", [4, 20])
def test_every_market_is_a_target_and_gets_the_lists_of_its_own_chain(markets):
    chain_log(markets, baskets=40).write_csv("log.csv")
    cli("train", *CHAINS, "run.dir=run")
    forecast = good_dist.load("run")
    assert sorted(forecast.contexts) == sorted(f"s{number}" for number in range(markets))
    for number in range(markets):
        assert partners_of_p0(forecast, f"s{number}") == (ODD_SHELF if number % 2 else EVEN_SHELF)
    assert "s1 2023-" in forecast.recommend(["p0"], top=1, context="s1", reasons=True)["reasons"][0]


@pytest.mark.parametrize("markets", [6, 20])
@pytest.mark.parametrize("by_table", [True, False])
def test_a_new_market_leans_on_the_chain_that_it_is_said_to_belong_to(markets, by_table):
    chain_log(markets, baskets=40).write_csv("log.csv")
    rows = [f"s{number},{'Kwik Stop' if number % 2 else 'Big Barn'} {number}" for number in range(markets)]
    write("markets.csv", "\n".join(["context,name", *rows, "ames,Big Barn Ames", "boone,KWIK STOP #9"]))
    described = "data.markets=markets.csv" if by_table else "task.like={ames: s0, boone: [s1, s3]}"
    cli("train", *CHAINS, "task.targets=[ames, boone]", described, "run.dir=run")
    forecast = good_dist.load("run")
    assert partners_of_p0(forecast, "ames") == EVEN_SHELF
    assert partners_of_p0(forecast, "boone") == ODD_SHELF
    assert int(next(iter(forecast.leans_on("ames")))[1:]) % 2 == 0
    assert int(next(iter(forecast.leans_on("boone")))[1:]) % 2 == 1


def test_a_pooled_run_forecasts_markets_that_opened_since_and_ones_that_have_not_yet():
    chain_log(12, baskets=40).write_csv("log.csv")
    cli("train", *CHAINS, "run.dir=run")
    chain_log(14, seasons=6, baskets=40, opening={12: 5, 13: 5}).write_csv("newer.csv")
    cli("export", "run", "--out", "newer", "data.source=newer.csv", "task.like.ames=s1")
    forecast = good_dist.load("newer")
    assert partners_of_p0(forecast, "s12") == EVEN_SHELF
    assert partners_of_p0(forecast, "s13") == ODD_SHELF
    assert partners_of_p0(forecast, "ames") == ODD_SHELF


def test_a_pooled_run_and_one_with_a_core_are_the_same_on_three_ranks():
    chain_log(opening={3: 2, 4: 2}).write_csv("log.csv")
    shop_log().write_csv("shop.csv")
    short = [*SMALL_PAIRS, "train.max_steps=10"]
    jobs = {
        "pooled": ["data.source=log.csv", "task.targets=[s0, s1, s2, s3, ames]", "task.like.ames=s1", *short],
        "core": ["data.source=shop.csv", "model.embedded_products=25", *short],
    }
    in_turn(3, [[*settings, f"run.dir={name}-3"] for name, settings in jobs.items()])
    for name, settings in jobs.items():
        cli("train", *settings, f"run.dir={name}-1")
        assert_same_run(f"{name}-3", f"{name}-1")
        lists = [
            good_dist.load(f"{name}-{ranks}").recommend(["p1"], top=23).sort("context", "dst")
            for ranks in (1, 3)
        ]
        assert lists[0]["score"].to_list() == pytest.approx(lists[1]["score"].to_list(), abs=2e-3)


def test_an_export_hardly_grows_with_its_targets():
    chain_log(60, baskets=4).write_csv("log.csv")

    def export_bytes(run, *settings):
        cli("train", *CHAINS, "train.max_steps=1", *settings, f"run.dir={run}")
        return sum(file.stat().st_size for file in Path(run, "forecast").iterdir())

    assert export_bytes("all") < 1.05 * export_bytes("one", "task.targets=s0")


def test_products_that_meet_only_in_huge_baskets_are_partners():
    rows = []
    for number in range(40):
        day = date(2023, 1, 1) + timedelta(days=9 * number)
        rows += [(f"w{number}", f"{'ab'[number % 2]}{item}", day) for item in range(250)]
    pl.DataFrame(rows, ["basket", "item", "time"], orient="row").write_csv("log.csv")
    cli("train", *CHAINS, "run.dir=run")
    partners = good_dist.load("run").recommend(["a7"], top=100)["dst"]
    assert partners.str.starts_with("a").all()


def test_a_cafe_whose_products_all_meet_is_judged_by_its_counts():
    random = np.random.default_rng(0)
    rows = []
    for number in range(1500):
        day = date(2023, 1, 1) + timedelta(days=number // 5)
        rows += [(number, f"p{item}", day) for item in random.choice(6, 3, replace=False)]
    pl.DataFrame(rows, ["basket", "item", "time"], orient="row").write_csv("log.csv")
    assert "baskets@10" in cli("train", *CHAINS, "run.dir=run")
    lists = good_dist.load("run").recommend(top=5, details=True)
    assert lists["confidence"].mean() == pytest.approx(2 / 5, abs=0.08)
    cli("report", "run")


def test_a_product_that_never_sold_gets_a_list_beyond_the_embedded_products():
    chain_log(markets=1).write_csv("log.csv")
    write("catalog.csv", "\n".join(["item", *(f"p{number}" for number in range(28))]))
    cli(
        "train",
        *CHAINS,
        "train.max_steps=2",
        "data.catalog=catalog.csv",
        "model.embedded_products=10",
        "run.dir=run",
    )
    assert good_dist.load("run").recommend(["p27"], top=1)["basis"].to_list() == ["best sellers"]


def test_a_warm_start_says_when_one_more_market_has_made_the_task_pooled():
    chain_log(8, baskets=3).write_csv("log.csv")
    cli("train", *CHAINS, "train.max_steps=1", "task.targets=s0", "run.dir=run")
    chain_log(9, baskets=3).write_csv("log.csv")
    output = cli("train", *CHAINS, "task.targets=s0", "train.start_from=run", "run.dir=next", ok=False)
    assert "the number of pools of markets was 0 and is now 8" in output

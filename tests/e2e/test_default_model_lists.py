"""The lists, completed baskets and reasons that a run of the default model serves."""

import numpy as np
import polars as pl
import pytest

import good_dist
from good_dist.serving.forecast import UnknownProductWarning
from helpers import SHOP, SMALL_MODEL, SMALL_PAIRS, cli, edge_list, shop_log, write


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shop_log().write_csv("log.csv")
        cli("train", *SHOP, "train.max_steps=30", "run.dir=run")
    return folder / "run"


def read(path):
    return pl.read_csv(path, infer_schema=False)


def test_reasons_quote_the_logs_largest_counts_by_market_and_season(run):
    items = write("items.csv", "item\n00123")
    cli("recommend", run, "--items", items, "--top=39", "--reasons", "--out=top.csv")
    lists = read("top.csv")

    log = shop_log().with_columns(season=pl.col("time").str.to_date().dt.truncate("2mo"))
    shared_baskets = log.filter(item="00123").join(log.filter(item=lists["dst"][0]), on="basket")
    counts = shared_baskets.group_by("context", "season").len()
    largest = counts.sort("len", "season", "context", descending=[True, True, False]).head(4)
    expected = [f"{context} {season}: {count}" for context, season, count in largest.rows()]
    assert lists["reasons"][0] == "; ".join(expected)
    assert lists["reasons"][-1] == "not together in the last 6 seasons"


def test_lists_hold_only_products_in_stock_in_their_usual_order(run):
    forecast = good_dist.load(run)
    stock = ["p2", "p3", "NA", "00123"]
    expected = forecast.recommend("00123", top=39).filter(pl.col("dst").is_in(stock))
    with pytest.warns(UnknownProductWarning, match="gone"):
        stocked = forecast.recommend("00123", top=10, stock=[*stock, "gone"])
    assert stocked["dst"].to_list() == expected["dst"].to_list()
    assert stocked["rank"].to_list() == [1, 2, 3]
    assert forecast.recommend("00123", stock=[]).is_empty()


def test_a_link_model_completes_a_basket_by_the_mean_logit_of_its_pairs():
    shop_log().write_csv("log.csv")
    run = "links"
    cli("train", *SHOP, "model.objective=links", "train.max_steps=30", f"run.dir={run}")
    write("baskets.csv", "basket,item\n007,00123\n007,p2\n007,p2\n007,nothing\n7,p3\nempty,unheard-of")
    stock = write("stock.csv", "item\n" + "\n".join(f"p{number}" for number in range(20)))
    output = cli(
        "recommend", run, "--baskets=baskets.csv", f"--stock={stock}", "--top=3", "--reasons", "--out=top.csv"
    )
    assert "nothing, unheard-of" in output
    lists = read("top.csv")
    forecast = good_dist.load(run)
    assert lists.columns == ["basket", "dst", "rank", "score", "reasons"]
    assert lists["basket"].to_list() == ["007"] * 3 + ["7"] * 3

    others = [f"p{number}" for number in range(20) if number != 2]
    scores = np.array([forecast.score([item] * 19, others)["score"] for item in ("00123", "p2")])
    logits = np.log(scores / (1 - scores)).mean(0)
    assert lists["dst"][:3].to_list() == [others[index] for index in np.argsort(-logits)[:3]]
    assert float(lists["score"][0]) == pytest.approx(1 / (1 + np.exp(-logits.max())), abs=1e-5)
    assert forecast.complete(["p3"], top=5)["dst"].equals(forecast.recommend("p3", top=5)["dst"])
    assert "bought together in" in cli("recommend", run, "--baskets=baskets.csv", "--reasons")


def test_the_papers_models_complete_baskets_but_have_no_reasons():
    shop_log().write_csv("log.csv")
    cli("train", *SHOP, *SMALL_MODEL, "train.max_steps=1", "run.dir=run")
    assert len(good_dist.load("run").complete(["p2", "p3"], top=50)) == 38
    assert "keeps no evidence on pairs" in cli("recommend", "run", "--reasons", "--out=top.csv", ok=False)


def test_reasons_give_an_edges_own_weight_and_direction():
    ring = [
        (node, (node + 1) % 9, context, season, 1)
        for node in range(9)
        for context in "xt"
        for season in range(3)
    ]
    source = edge_list([*ring, (0, 4, "x", 1, 500)], "src,dst,context,season,weight")
    graph = [f"data.source={source}", "data.kind=edges", "data.directed=true", "task.targets=t"]
    cli("train", *graph, "train.max_steps=1", "run.dir=run")
    lists = good_dist.load("run").recommend(["0", "4"], stock=["0", "4"], reasons=True)
    assert lists["reasons"].to_list() == ["x 1: 500", "not together in the last 3 seasons"]


def test_a_type_that_the_target_has_only_begun_to_sell_gets_lists():
    log = shop_log()
    is_early_sale = (pl.col("context") == "north") & (pl.col("item") == "p1") & (pl.col("time") <= "2023-09")
    log.filter(~is_early_sale).write_csv("log.csv")
    log.select("item", type=pl.col("item") == "p1").unique().write_csv("catalog.csv")
    cli("train", *SHOP, "data.catalog=catalog.csv", "train.max_steps=1", "run.dir=run")
    assert len(good_dist.load("run").recommend("p1")) == 10


def test_users_who_pick_items_at_random_have_a_lift_near_one():
    rows = np.random.default_rng(0).integers([0, 0, 0, 1], [20, 20, 5, 3], (4000, 4))
    source = edge_list(rows, "src,dst,season,weight")
    settings = [
        "data.kind=edges",
        "data.bipartite=true",
        *SMALL_PAIRS,
        "train.max_steps=200",
        "train.patience=0",
    ]
    cli("train", f"data.source={source}", *settings, "run.dir=run")
    lifts = good_dist.load("run").recommend(top=20, details=True)["lift"]
    assert lifts.mean() == pytest.approx(1, abs=0.15)

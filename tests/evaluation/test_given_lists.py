"""`evaluate --lists` judges another recommender on the model's own queries."""

from pathlib import Path

import polars as pl
import pytest

from helpers import SMALL_PAIRS, chain_log, cli, shop_log, write

METRICS = ["baskets@10", "affinity@10", "ndcg@20", "recall@20"]
JOB = ["data.source=log.csv", *SMALL_PAIRS, "train.max_steps=2", "run.dir=run"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run whose targets are north and west."""
    folder = tmp_path_factory.mktemp("lists")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shop_log().write_csv("log.csv")
        cli("train", *JOB, "task.targets=[north, west]")
    return folder / "run"


def held_out_counts():
    """`context,src,dst,len` in the test season: the lists of a recommender that knows the future."""
    lines = shop_log().filter(pl.col("time") >= "2023-11-01")
    pairs = lines.join(lines, on="basket").filter(pl.col("item") != pl.col("item_right"))
    return pairs.group_by("context", src="item", dst="item_right").len().sort("len", descending=True)


@pytest.mark.parametrize("pooled", [False, True])
def test_the_models_own_lists_get_its_own_figures(run, pooled):
    if pooled:
        chain_log(markets=10).write_csv("log.csv")
        cli("train", *JOB, "evaluation.max_markets=3")
        run = "run"
    cli("evaluate", run, "--lists-out=ours.csv")
    output = cli("evaluate", run, "--lists=ours=ours.csv", "--out=figures.csv")
    figures = pl.read_csv("figures.csv").drop_nulls("queries")
    assert len(figures) == (3 if pooled else 2)
    for metric in METRICS:
        assert figures[f"ours/{metric}"].to_list() == pytest.approx(figures[f"model/{metric}"].to_list())
    assert "is not clearly ahead of ours on baskets@10" in output


def test_lists_are_ordered_by_rank_or_score_or_row_and_may_lack_products_and_markets(run):
    best = held_out_counts()
    best.drop("len").write_csv("rows.csv")
    best.rename({"len": "score"}).reverse().write_parquet("scores.parquet")
    north = best.filter(context="north")
    north = north.with_columns(rank=pl.int_range(pl.len()).over("src")).drop("len")
    unknown = pl.DataFrame({"context": "north", "src": "123", "dst": "gone", "rank": -1})
    short = north.filter(pl.col("rank") < 2, pl.col("src") != "NA")
    pl.concat([short, unknown], how="vertical_relaxed").reverse().write_csv("short.csv")
    north.drop("context").write_csv("any.csv")

    files = {"rows": "rows.csv", "scores": "scores.parquet", "short": "short.csv", "any": "any.csv"}
    output = cli(
        "evaluate", run, *(f"--lists={name}={file}" for name, file in files.items()), "--out=out.csv"
    )
    north, west = pl.read_csv("out.csv").sort("context").to_dicts()
    assert north["rows/baskets@10"] == north["scores/baskets@10"] == west["rows/baskets@10"] == 1
    assert north["any/baskets@10"] == 1 > west["any/baskets@10"]
    assert 0.5 < north["short/baskets@10"] < 1
    assert west["short/baskets@10"] is None
    assert "good-pairs loses to rows on baskets@10" in output
    assert "short has a list for 39 of the 40 queries" in output
    assert "It has none for west" in output
    assert "Left out 1 of its rows, for unknown products: gone." in output


@pytest.mark.parametrize(
    ("argument", "rows", "message"),
    [
        ("lists.csv", "src,dst\np1,p2", "is not NAME=FILE"),
        ("ease=lists.csv", "src,dst\np1,p2", 'already have a "ease"'),
        ("old=lists.csv", "item,dst\np1,p2", 'has no column "src"'),
        ("old=lists.csv", "src,dst\nx,y", 'Its ids look like "x"'),
        ("old=lists.csv", "src,dst,rank\np1,p2,first", 'has the rank "first"'),
        ("old=lists.csv", "src,dst,context\np1,p2,south", "has lists for south, and the run is evaluated on"),
    ],
)
def test_unusable_lists_are_refused(run, argument, rows, message):
    write("lists.csv", rows)
    assert message in cli("evaluate", run, "--lists", argument, ok=False)


def test_the_models_lists_do_not_overwrite_those_of_another(run):
    write("lists.csv", "src,dst,rank\np1,p2,1")
    cli("evaluate", run, "--lists=old=lists.csv", "--lists-out=lists.csv", ok=False)
    assert Path("lists.csv").read_text() == "src,dst,rank\np1,p2,1\n"

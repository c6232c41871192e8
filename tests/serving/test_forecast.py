"""Scores, recommendations and exports of a finished run, from Python and from the command line."""

import contextlib
import shutil
from pathlib import Path

import polars as pl
import pytest

import good_dist
from good_dist.serving.forecast import UnknownProductWarning
from helpers import ODD_IDS, SMALL_MODEL, cli, shop_log, write


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    with contextlib.chdir(folder):
        shop_log().write_csv("log.csv")
        write("catalog.csv", "item,name,parent\nNA,[bold]Salt,\n=p1,,p1\np1,=Pepper(),")
        targets = "task.targets=[north, west]"
        cli("train", "data.source=log.csv", "data.catalog=catalog.csv", targets, *SMALL_MODEL, "run.dir=run")
    return folder / "run"


def read(path):
    return pl.read_csv(path, schema_overrides={"src": pl.String, "dst": pl.String})


def test_top_k_equals_scoring_every_pair(run):
    forecast = good_dist.load(run)
    items = forecast.products.table["item"]
    pairs = items.to_frame("src").join(items.to_frame("dst"), how="cross")
    pairs = pairs.filter(pl.col("src") != pl.col("dst"))
    scores = forecast.score(pairs["src"], pairs["dst"], "north")
    best_first = scores.sort("src", "score", descending=[False, True])
    expected = best_first.group_by("src", maintain_order=True).head(5)
    lists = forecast.recommend(top=5, context="north")
    assert lists["rank"].to_list() == [1, 2, 3, 4, 5] * 40
    assert lists["score"].to_list() == pytest.approx(expected["score"].to_list(), abs=1e-5)
    rescored = forecast.score(lists["src"], lists["dst"], "north")
    assert rescored["score"].to_list() == pytest.approx(lists["score"].to_list(), abs=1e-5)


def test_partners_come_from_the_products_own_shelf(run):
    baskets = shop_log().group_by("basket").agg("item")["item"].to_list()
    shelf = {item for basket in baskets if "NA" in basket for item in basket}
    assert set(good_dist.load(run).recommend("NA", 5, "north")["dst"]) < shelf


def test_serving_commands_keep_odd_product_ids_as_they_are(run):
    pl.DataFrame({"src": ODD_IDS, "dst": ODD_IDS[::-1]}).write_csv("pairs.csv")
    pl.DataFrame({"item": ODD_IDS}).write_csv("items.csv")
    cli("score", run, "pairs.csv", "--out", "scores.csv", "--context", "west")
    cli("recommend", run, "--items", "items.csv", "--top", 100, "--out", "top.csv", "--context", "west")
    scores = read("scores.csv")
    top = read("top.csv")
    assert scores.columns == ["src", "dst", "score"]
    assert top.columns == ["src", "dst", "rank", "score"]
    assert scores["src"].to_list() == top["src"].unique(maintain_order=True).to_list() == ODD_IDS
    assert scores["score"].to_list() == pytest.approx(scores["score"].to_list()[::-1])
    assert len(top) == 6 * 39


def test_names_stay_text_on_the_screen_and_in_a_spreadsheet(run):
    write("items.csv", "item\nNA\np1")
    assert "NA [bold]Salt" in cli("recommend", run, "--items", "items.csv", "--context", "north")
    cli("recommend", run, "--items", "items.csv", "--context", "north", "--names", "--out", "top.csv")
    assert read("top.csv")["src_name"][-1] == "'=Pepper()"


def test_a_variant_is_scored_as_its_parent_and_an_unknown_product_is_named(run):
    with pytest.warns(UnknownProductWarning, match="nope"):
        scores = good_dist.load(run).score(["=p1", "p1", "nope"], [123] * 3, "north")["score"]
    assert scores[0] == pytest.approx(scores[1])
    assert scores[2] is None


def test_an_export_stands_alone_and_holds_no_pickle(run, monkeypatch):
    shutil.copytree(run, "copy")
    cli("export", "copy", "--out", "export")
    shutil.rmtree("copy")
    monkeypatch.setenv("GOOD_DIST_CACHE", "nowhere")
    expected = good_dist.load(run).recommend(context="west")
    assert good_dist.load("export").recommend(context="west").equals(expected)
    assert {path.suffix for path in Path("export").iterdir()} == {".json", ".parquet", ".safetensors"}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["recommend", "RUN", "--out", "o.csv", "--context", "nort"], 'Did you mean "north"'),
        (["recommend", "RUN", "--items", "t.csv", "--context", "north"], "does not know q"),
        (["recommend", ".", "--out", "o.csv"], "neither a finished run nor an export"),
        (["score", "RUN", "t.csv", "--out", "o.csv"], 'no column "src"'),
        (["score", "RUN", "t.csv", "--out", "t.csv"], "would overwrite the input"),
        (["export", "RUN", "--out", "."], "new or empty folder"),
        (["evaluate", "."], "is not a good-dist run"),
    ],
)
def test_a_mistaken_serving_command_gets_one_message_and_writes_nothing(run, args, message):
    write("t.csv", "item\nq")
    assert message in cli(*(run if arg == "RUN" else arg for arg in args), ok=False)
    assert list(Path().iterdir()) == [Path("t.csv")]

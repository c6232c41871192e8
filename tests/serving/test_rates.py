"""A forecast of rates: its details, its two orders, its carts, and its products with no history."""

import contextlib
import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from click.testing import CliRunner
from rich.cells import cell_len

import good_dist
from good_dist.cli import main
from good_dist.retrieval.demand import Demand
from good_dist.runs.folder import RunFolder
from good_dist.serving import target_model
from good_dist.training.forecasting import choose_shown_lists
from good_sharding.errors import UserError
from helpers import ODD_IDS, ROOT, SMALL_PAIRS, cli, write

DETAILS = ["baskets", "confidence", "lift", "affinity"]
KINDS = 12
NEVER_SOLD = ["new-a0", "new-a1", "orphan", "loner"]
LONG_NAME = "Stone-baked 全粒粉 sourdough " * 5 + "loaf"


def planted_log():
    """Milk is in every basket. Each also has some `aK`, half the time its complement `bK`, and a stray."""
    random = np.random.default_rng(0)
    rows = []
    for context in ("east", "north"):
        for number in range(1800):
            day = date(2023, 1, 1) + timedelta(days=number * 365 // 1800)
            kind = random.integers(KINDS)
            items = ["milk", f"a{kind}", f"c{random.integers(20)}"]
            if random.random() < 0.5:
                items.append(f"b{kind}")
            rows += [(f"{context}{number}", item, context, day) for item in items]
    return pl.DataFrame(rows, schema=["basket", "item", "context", "time"], orient="row")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The target north has history, and leeds is a new market."""
    folder = tmp_path_factory.mktemp("rates")
    with contextlib.chdir(folder):
        planted_log().write_csv("log.csv")
        catalog = f"""item,name,category
            a0,,first
            a1,,second
            a2,,second
            b0,{LONG_NAME},
            new-a0,,first
            new-a1,,second
            orphan,,unsold
            loner,,"""
        data = ["data.source=log.csv", f"data.catalog={write('catalog.csv', catalog)}"]
        task = ["task.targets=[north, leeds]", "task.new_market=true"]
        cli("train", *data, *task, *SMALL_PAIRS, "train.max_steps=60", "run.dir=run")
    return folder / "run"


@pytest.fixture(scope="module")
def forecast(run):
    return good_dist.load(run)


def score_every_pair(forecast):
    items = forecast.products.table["item"]
    pairs = items.to_frame("src").join(items.to_frame("dst"), how="cross")
    pairs = pairs.filter(pl.col("src") != pl.col("dst"))
    return forecast.score(pairs["src"], pairs["dst"], "north", details=True)


def test_affinity_puts_the_complement_first_and_baskets_the_best_seller(forecast):
    items = [f"a{kind}" for kind in range(KINDS)]
    assert forecast.recommend(items, 1, "north")["dst"].to_list() == [f"b{kind}" for kind in range(KINDS)]
    assert set(forecast.recommend(items, 1, "north", by="baskets")["dst"]) == {"milk"}


def test_details_follow_their_definitions(forecast):
    scorer = forecast.targets["north"].scorer
    demand = scorer.demand
    src, dst = forecast.products.node_ids(pl.Series(["a3", "c3"]))
    log_rate = scorer.score_pairs(torch.tensor([src]), torch.tensor([dst]))
    rate = log_rate.exp().item()
    chance = (demand.src_degrees[src] * demand.dst_degrees[dst]).item() / demand.total_degree
    expected = {
        "score": scorer.probabilities(log_rate).item(),
        "baskets": rate,
        "confidence": rate / demand.sales[src].item(),
        "lift": rate / chance,
        "affinity": (rate - chance) ** 3 / ((rate - chance) ** 2 + (chance / 4) ** 2) / (chance + 1) ** 0.5,
    }
    (row,) = forecast.score("a3", "c3", "north", details=True).drop("src", "dst").to_dicts()
    assert row == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore:Unknown products")
def test_a_pair_with_an_unknown_product_has_no_details(forecast):
    scores = forecast.score(["nope", "a0"], ["b0", "b0"], "north", details=True)
    assert scores.row(0) == ("nope", "b0", None, None, None, None, None)
    assert None not in scores.row(1)


@pytest.mark.parametrize("by", ["affinity", "baskets"])
def test_top_k_equals_brute_force_in_both_orders(forecast, by):
    pairs = score_every_pair(forecast)
    sold = pairs.filter(~pl.col("src").is_in(NEVER_SOLD), ~pl.col("dst").is_in(NEVER_SOLD))
    expected = sold.sort("src", by, descending=[False, True]).group_by("src", maintain_order=True).head(7)
    lists = forecast.recommend(top=7, context="north", by=by, details=True)
    own_lists = lists.filter(basis="history")
    assert own_lists[by].to_list() == pytest.approx(expected[by].to_list(), abs=1e-3)
    rescored = forecast.score(lists["src"], lists["dst"], "north", details=True)
    for column in ["score", *DETAILS]:
        assert lists[column].to_list() == pytest.approx(rescored[column].to_list(), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("by", ["affinity", "baskets"])
def test_products_that_never_sold_come_last_in_every_list(forecast, by):
    lists = forecast.recommend(["a0", "loner"], 100, "north", by=by)
    assert set(lists.filter(src="a0")["dst"].tail(4)) == set(NEVER_SOLD)
    assert set(lists.filter(src="loner")["dst"].tail(3)) == set(NEVER_SOLD) - {"loner"}
    assert lists["score"].min() > 0
    assert set(forecast.complete("a0", 100, "north")["dst"].tail(4)) == set(NEVER_SOLD)


def test_a_product_with_no_history_falls_back_on_its_category_and_then_on_best_sellers(forecast):
    firsts = forecast.recommend(["a0", "new-a0", "orphan", "loner"], 1, "north")
    assert firsts.select("dst", "basis").rows() == [
        ("b0", "history"),
        ("b0", "category"),
        ("milk", "best sellers"),
        ("milk", "best sellers"),
    ]
    assert set(forecast.recommend("new-a1", 2, "north")["dst"]) == {"b1", "b2"}
    assert forecast.recommend("new-a1", 1, "north", by="baskets")["dst"].item() == "milk"
    assert forecast.recommend("new-a1", 5, "north", ["b2", "c1", "new-a1"])["dst"].to_list() == ["b2", "c1"]


def test_dormant_products_come_last_by_affinity_unless_they_are_expected_in_a_basket():
    def order(sales):
        demand = Demand(sales.sum().item(), False, sales, sales, sales, sales.sum().item())
        chance = demand.chance(torch.tensor(0), torch.arange(4))
        log_rates = (chance * torch.tensor([1, 1e5, 2, 0.5])).log()
        return demand.affinities(log_rates[None], torch.tensor([0]))[0, 1:].argsort(descending=True) + 1

    sales = torch.tensor([0.1, 0.1, 200, 300])
    assert order(sales).tolist() == [2, 3, 1]
    assert order(20 * sales).tolist() == [1, 2, 3]


def test_a_product_with_content_and_no_history_gets_the_models_own_list(run):
    vectors = [[1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [-1.0, 2.0]]
    pl.DataFrame({"item": ["new-a0", "a0", "a1", "b0"], "vector": vectors}).write_parquet("vectors.parquet")
    cli("features", "vectors.parquet", "--out", "features.zarr")
    data = [f"data.source={run.parent / 'log.csv'}", f"data.catalog={run.parent / 'catalog.csv'}"]
    job = ["data.features=features.zarr", "task.targets=north", *SMALL_PAIRS, "train.max_steps=2"]
    cli("train", *data, *job, "run.dir=run")
    forecast = good_dist.load("run")
    lists = forecast.recommend(["new-a0", "new-a1"], 3, details=True)
    assert lists["basis"].to_list() == ["content"] * 3 + ["category"] * 3
    assert lists["affinity"].head(3).is_sorted(descending=True)
    assert forecast.complete(["new-a0", "new-a1"], 1)["basis"].item() == "content"


def test_the_scores_of_a_cart_sum_to_one_and_do_not_depend_on_the_stock(forecast):
    additions = forecast.complete(["milk", "a4"], 100, "north")
    assert additions["dst"][0] == "b4"
    assert additions["score"].sum() == pytest.approx(1)
    in_stock = forecast.complete(["milk", "a4"], 100, "north", ["c1", "b4", "milk"])
    assert in_stock.drop("rank").equals(additions.filter(pl.col("dst").is_in(["b4", "c1"])).drop("rank"))


def test_carts_get_the_same_lists_in_batches_as_one_at_a_time(forecast, monkeypatch):
    carts = {f"cart{kind}": ["milk", f"a{kind}", f"c{kind}"][: 1 + kind % 3] for kind in range(KINDS)}
    carts |= {"empty": [], "new": ["new-a0", "new-a1"], "twice": ["a1", "a1"], "alone": ["loner"]}
    alone = pl.concat(forecast.complete({name: items}, 3, "north") for name, items in carts.items())
    monkeypatch.setattr(target_model, "CART_SCORES_AT_ONCE", 4 * len(forecast.products))
    together = forecast.complete(carts, 3, "north")
    assert together.drop("score").equals(alone.drop("score"))
    assert together["score"].to_list() == pytest.approx(alone["score"].to_list(), rel=1e-4)


def test_a_cart_of_products_with_no_history_falls_back_and_a_mixed_one_ignores_them(forecast):
    carts = {"new": ["new-a0", "loner"], "none": ["loner"], "mixed": ["a5", "new-a0"], "sold": ["a5"]}
    lists = forecast.complete(carts, 100, "north")
    firsts = lists.filter(rank=1)
    assert firsts["basis"].to_list() == ["category", "best sellers", "history", "history"]
    assert lists.filter(basket="new")["dst"].head(2).to_list() == ["milk", "b0"]
    assert lists.filter(basket="none")["dst"][0] == "milk"
    mixed = lists.filter(basket="mixed")["dst"]
    assert mixed.head(10).equals(lists.filter(basket="sold")["dst"].head(10))
    assert "new-a0" not in mixed


def test_files_have_the_details_on_request_and_the_basis_whatever_is_asked(run):
    write("pairs.csv", "src,dst\na0,b0")
    write("items.csv", "item\na0")
    cli("score", run, "pairs.csv", "--details", "--out=scores.csv", "--context=north")
    recommend = ["recommend", run, "--items=items.csv", "--context=north"]
    cli(*recommend, "--out=plain.csv")
    for _ in range(2):  # the second replaces the first
        cli(*recommend, "--out=details.csv", "--details", "--by=baskets")
    assert pl.read_csv("scores.csv").columns == ["src", "dst", "score", *DETAILS]
    assert pl.read_csv("plain.csv").columns == ["src", "dst", "rank", "score", "basis"]
    assert pl.read_csv("details.csv").columns == ["src", "dst", "rank", "score", *DETAILS, "basis"]
    assert pl.read_csv("details.csv")["dst"][0] == "milk"


def test_printed_lists_have_details_marks_and_whole_names_within_100_columns(run):
    write("items.csv", "item\na0\nnew-a0\nloner")
    output = cli("recommend", run, "--items=items.csv", "--context=north", "--top=2", "--reasons")
    assert max(map(cell_len, output.splitlines())) <= 100
    assert any(line.split()[-5:] == ["score", *DETAILS] for line in output.splitlines())
    assert "new-a0 (no history: by category)" in output
    assert "loner (no history: best sellers)" in output
    assert output.count("sourdough") == 2 * LONG_NAME.count("sourdough")


@pytest.mark.parametrize("option", ["--by=affinity", "--details"])
def test_the_options_for_pairs_are_refused_for_baskets(run, option):
    write("carts.csv", "basket,item\n1,a0")
    assert "does not go with --baskets" in cli("recommend", run, "--baskets=carts.csv", option, ok=False)


def test_an_unknown_order_is_refused(forecast):
    with pytest.raises(UserError, match='by must be "affinity" or "baskets", not "lift"'):
        forecast.recommend("a0", context="north", by="lift")


def test_an_assumed_volume_is_said_on_the_standard_error_until_it_is_given(run, forecast):
    assert forecast.expected_baskets == pytest.approx({"north": 300, "leeds": 300}, rel=0.05)
    assert forecast.volume_note("north") is None
    note = forecast.volume_note("leeds")
    assert f"{forecast.expected_baskets['leeds']:.0f} baskets a season" in note
    assert "task.baskets.leeds=N" in note
    result = CliRunner().invoke(main, ["recommend", str(run), "--context=leeds", "--out=top.csv"])
    assert note in result.stderr
    assert "assumed" not in cli("recommend", run, "--context=north", "--out=north.csv")

    assert "assumed" not in cli("export", run, "--out=given", "task.baskets.leeds=5000")
    given = good_dist.load("given")
    assert given.expected_baskets["leeds"] == pytest.approx(5000)
    before = forecast.score("a0", "b0", "leeds", details=True)
    after = given.score("a0", "b0", "leeds", details=True)
    growth = 5000 / forecast.expected_baskets["leeds"]
    assert after["baskets"].item() == pytest.approx(before["baskets"].item() * growth, rel=1e-3)
    assert after["lift"].item() == pytest.approx(before["lift"].item(), rel=1e-3)


def test_the_sample_has_details_and_the_lists_shown_of_it_are_of_different_complements(run):
    insights = pl.read_json(RunFolder(run).insights)
    sample = insights.select(pl.col("sample").explode()).unnest("sample").filter(context="north")
    assert {*DETAILS, "basis"} <= set(sample.columns)
    shown = choose_shown_lists(sample)
    assert shown["src"].n_unique() > 1
    assert shown.filter(rank=1)["dst"].is_unique().all()
    assert not set(shown["src"]) & set(shown.filter(rank=1)["dst"])
    assert shown.filter(rank=1)["lift"].min() > 2


@pytest.mark.parametrize("model", ["good", "good-pairs"])
def test_a_model_of_the_last_release_orders_by_score_only_and_says_so(model):
    shutil.unpack_archive(ROOT / "tests/samples/version-1.zip")
    forecast = good_dist.load(model)
    lists = forecast.recommend(ODD_IDS[0], 100)
    assert lists.columns == ["src", "dst", "rank", "score", "src_name", "dst_name"]
    assert lists["score"].is_sorted(descending=True)
    assert forecast.expected_baskets == {}
    assert forecast.volume_note() is None

    best = forecast.complete(ODD_IDS[:2], 1).row(0, named=True)
    pair_scores = forecast.score(ODD_IDS[:2], [best["dst"]] * 2)["score"].to_numpy()
    assert best["score"] == pytest.approx(torch.tensor(pair_scores).logit().mean().sigmoid().item(), abs=1e-5)
    for option in ("--by=baskets", "--details"):
        output = cli("recommend", model, "--out=refused.csv", option, ok=False)
        assert "can order by score only" in output
        assert "model.objective=rates" in output
    assert not Path("refused.csv").exists()

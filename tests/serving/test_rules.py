"""A shop's rules give what a plain loop over all partners gives, and lists stay full."""

import contextlib
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

import good_dist
from good_dist.serving import rules as rules_module
from good_dist.serving.forecast import UnknownProductWarning
from good_sharding.errors import UserError
from helpers import ODD_IDS, SMALL_PAIRS, cli, shop_log, write

ITEMS = [*ODD_IDS, *(f"p{number}" for number in range(34)), "new"]
# The categories are the log's four shelves, so a product's best partners are all of its own.
CATEGORIES = {item: f"shelf{number % 4}" for number, item in enumerate(ITEMS)} | {"p0": None, "p9": None}
BRANDS = {item: f"brand{number % 5}" for number, item in enumerate(ITEMS)}
MARGINS = {item: 0.25 * (1 + number % 7) for number, item in enumerate(ITEMS)}
TOP = 5


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    with contextlib.chdir(folder):
        shop_log().write_csv("log.csv")
        columns = {"category": CATEGORIES, "Brand": BRANDS, "margin": MARGINS}
        catalog = pl.DataFrame(
            {"item": ITEMS} | {name: list(values.values()) for name, values in columns.items()}
        )
        catalog.write_csv("catalog.csv")
        job = ["data.source=log.csv", "data.catalog=catalog.csv", "task.targets=[north, west]"]
        cli("train", *job, *SMALL_PAIRS, "train.max_steps=20", "run.dir=run")
    return folder / "run"


@pytest.fixture(scope="module")
def forecast(run):
    return good_dist.load(run)


def partners(lists):
    return lists["dst"].to_list()


def follow_rules(ranked, subjects):
    """The rules of `test_rules_together...`, by going down a whole list."""
    own_categories = {CATEGORIES[item] for item in subjects} - {None}
    counts = Counter()
    listed = []
    for item in sorted(ranked, key=lambda item: item != "p8"):
        is_allowed = CATEGORIES[item] not in own_categories and BRANDS[item] != "brand0"
        has_room = counts[BRANDS[item]] < 2 and (not CATEGORIES[item] or counts[CATEGORIES[item]] < 2)
        if is_allowed and has_room:
            listed.append(item)
            counts.update([BRANDS[item], CATEGORIES[item]])
    return listed[:TOP]


@pytest.mark.parametrize("candidates_per_rank", [2, 16])
def test_rules_together_equal_a_loop_for_products_carts_and_best_sellers(
    forecast, monkeypatch, candidates_per_rank
):
    monkeypatch.setattr(rules_module, "CANDIDATES_PER_RANK", candidates_per_rank)
    rules = {
        "never_same": "category",
        "exclude": {"brand": "brand0"},
        "at_most": {"category": 2, "brand": 2},
        "pin": "p8",
    }
    items = [*ITEMS, "unknown"]
    everything = forecast.recommend(items, 100, "north", fill_unknown=True)
    lists = forecast.recommend(items, TOP, "north", rules=rules, fill_unknown=True)
    for item in items:
        expected = follow_rules(partners(everything.filter(src=item)), {item} - {"unknown"})
        assert partners(lists.filter(src=item)) == expected
        assert len(expected) == TOP
    unchanged = lists.join(everything, on=["src", "dst"]).drop_nulls("score")
    assert unchanged["score"].to_list() == pytest.approx(unchanged["score_right"].to_list(), rel=1e-4)

    carts = {"one": ["p1"], "two": ["p2", "p3"], "pinned": ["p8", "p0"], "fallback": ["new"]}
    everything = forecast.complete(carts, 100, "north")
    lists = forecast.complete(carts, TOP, "north", rules=rules)
    for name, cart in carts.items():
        assert partners(lists.filter(basket=name)) == follow_rules(
            partners(everything.filter(basket=name)), cart
        )


def test_any_column_of_the_catalogue_reaches_the_export_and_a_product_beats_its_variant():
    shop_log().write_csv("log.csv")
    columns = {
        "item": ["small", "p1", "blue"],
        "parent": ["p1", None, "p2"],
        "margin": [9.0, 1.5, None],
        "rows": ["a", "b", "c"],
        "node_id": [3, 2, 1],
        "photos": [["a.jpg"], [], []],
    }
    pl.DataFrame(columns).write_parquet("catalog.parquet")
    job = ["data.source=log.csv", "data.catalog=catalog.parquet", "task.targets=north", "train.max_steps=2"]
    cli("train", *job, *SMALL_PAIRS, "run.dir=run")
    cli("export", "run", "--out=export")
    table = good_dist.load("export").products.table.drop("name", "type", "category")
    assert table.columns == ["item", "margin", "rows", "node_id"]
    expected = [("p1", "1.5", "b", "2"), ("p2", None, "c", "1"), ("p3", None, None, None)]
    assert table.filter(pl.col("item").is_in(["p1", "p2", "p3"])).rows() == expected


def test_a_list_ends_where_the_quotas_leave_no_product(forecast):
    lists = forecast.recommend("p1", 20, "north", rules={"at_most": {"brand": 1}})
    assert sorted(BRANDS[item] for item in partners(lists)) == sorted(set(BRANDS.values()))
    assert lists["rank"].to_list() == [1, 2, 3, 4, 5]


def test_weights_multiply_what_orders_the_list(forecast):
    def by_margin(lists, column):
        margin = pl.col("dst").replace_strict(MARGINS)
        key = pl.when(pl.col(column) > 0).then(pl.col(column) * margin).otherwise(pl.col(column) / margin)
        return partners(lists.filter(pl.col("dst") != "new").sort(key, descending=True).head(30))

    rules = {"weigh_by": "margin"}
    for by in ("affinity", "baskets"):
        plain = forecast.recommend("p1", 100, "north", by=by, details=True)
        weighed = partners(forecast.recommend("p1", 30, "north", by=by, rules=rules))
        assert weighed == by_margin(plain, by) != partners(plain.head(30))
    plain = forecast.complete(["p1", "p2"], 100, "north")
    assert partners(forecast.complete(["p1", "p2"], 30, "north", rules=rules)) == by_margin(plain, "score")


def test_pins_come_first_in_their_order_unless_they_are_out_of_stock(forecast):
    rules = {"pin": {"p1": ["new", "p3", "p2"], 123: "p7"}, "stock": [item for item in ITEMS if item != "p3"]}
    lists = forecast.recommend(["p1", "123", "p5"], TOP, "north", rules=rules)
    assert partners(lists.filter(src="p1"))[:2] == ["new", "p2"]
    assert partners(lists.filter(src="123"))[0] == "p7"
    assert partners(lists.filter(src="p5")) == partners(
        forecast.recommend("p5", TOP, "north", rules["stock"])
    )
    assert lists["score"].is_between(0, 1, closed="right").all()


def test_a_file_of_rules_has_a_stock_for_each_market_beside_it(run):
    Path("shop").mkdir()
    write("shop/stock.csv", "item,context\np2,north\np3,west\n00123,\np4,elsewhere\n123,")
    write("shop/rules.yaml", "stock: stock.csv\nexclude: [123]")
    write("items.csv", "item\np1")
    cli("recommend", run, "--items=items.csv", "--rules=shop/rules.yaml", "--out=top.csv")
    lists = pl.read_csv("top.csv", infer_schema=False).select("context", "dst")
    assert sorted(lists.rows()) == [("north", "00123"), ("north", "p2"), ("west", "00123"), ("west", "p3")]


def test_a_market_with_no_stock_and_a_product_that_is_gone_get_a_warning(forecast):
    with pytest.warns(UserWarning, match="not in the stock's context column"):
        lists = forecast.recommend("p1", stock=pl.DataFrame({"item": "p2", "context": "west"}))
    assert lists.select("context", "dst").rows() == [("west", "p2")]
    with pytest.warns(UnknownProductWarning, match="gone"):
        assert len(forecast.recommend("p1", TOP, "north", rules={"exclude": "gone"})) == TOP


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("never_sane: category", 'rules.yaml has the unknown rule "never_sane". Did you mean "never_same"'),
        ("never_same: colour", 'rules.yaml: never_same: The products have no column "colour"'),
        ("at_most: 2", "at_most cannot be 2. Write it like `at_most: {category: 2}`"),
        ("at_most: {category: 0}", "at_most cannot be"),
        ("weigh_by: category", 'has the category "shelf'),
        ("exclude: {category: shelv1}", 'No product has the category "shelv1". Did you mean "shelf1"'),
        ("stock: none.csv", "none.csv"),
        ("- pin", "must hold rules"),
    ],
)
def test_a_mistaken_rule_is_refused(forecast, text, message):
    with pytest.raises(UserError, match=message):
        forecast.recommend("p1", rules=write("rules.yaml", text))


def test_an_unknown_product_gets_the_best_sellers_on_request_marked_and_with_no_score(forecast, run):
    sales = forecast.targets["north"].scorer.demand.sales
    best_sellers = forecast.products.table["item"].gather(sales.topk(3).indices.tolist()).to_list()
    lists = forecast.recommend(["gone", "p1"], 3, "north", details=True, reasons=True, fill_unknown=True)
    carts = forecast.complete({"a": "gone", "b": "p1"}, 3, "north", reasons=True, fill_unknown=True)
    for answer in (lists, carts):
        assert partners(answer.head(3)) == best_sellers
        assert answer["basis"].to_list() == ["best sellers"] * 3 + ["history"] * 3
        assert answer["score"].is_null().to_list() == [True] * 3 + [False] * 3
    assert lists.tail(3).equals(forecast.recommend("p1", 3, "north", details=True, reasons=True))
    printed = cli(
        "recommend", run, "--items", write("t.csv", "item\ngone"), "--fill-unknown", "--context=west"
    )
    assert "gone (no history: best sellers)" in printed

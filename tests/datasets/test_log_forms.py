"""A log gives the same dataset in each form that tills, web shops and warehouses export, or is refused."""

import json
import re
import shlex
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

from good_sharding.errors import UserError
from helpers import dataset_of, edges_of, shop_log, write

LOG = (
    shop_log(baskets=6).drop("quantity").with_columns(pl.col("time").str.to_datetime() + timedelta(hours=13))
)
IS_FIRST_LINE = pl.col("basket").is_first_distinct()
ORDERS = LOG.filter(IS_FIRST_LINE).drop("item")
BASKETS = LOG.group_by("basket", "context", "time", maintain_order=True).agg("item")


def saved(table, name="log.csv", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    table.write_csv(name, datetime_format="%F %T", **options)
    return name


@pytest.fixture(scope="module")
def edges(tmp_path_factory):
    return edges_of(dataset_of(saved(LOG, tmp_path_factory.mktemp("clean") / "log.csv")))


def refusal(source, *overrides):
    with pytest.raises(UserError) as error:
        dataset_of(source, *overrides)
    return str(error.value)


def test_an_order_number_called_name_names_no_product(edges):
    dataset = dataset_of(saved(LOG.rename({"basket": "Name"})), "data.columns.basket=Name")
    assert edges_of(dataset) == edges
    assert dataset.products.table["name"].count() == 0


@pytest.mark.parametrize("setting", ["item=basket", "context=item", "quantity=item", "context=basket"])
def test_one_column_in_two_roles_is_refused(setting):
    assert "A column has one role" in refusal(saved(LOG), f"data.columns.{setting}")


@pytest.mark.parametrize(
    "fields", [["context", "time"], ["context"], ["time"], ["basket", "context", "time"]]
)
def test_order_fields_that_stand_on_the_first_line_hold_for_all(edges, fields):
    dataset = dataset_of(saved(LOG.with_columns(pl.when(IS_FIRST_LINE).then(pl.col(fields)))))
    assert edges_of(dataset) == edges
    assert f"Filled in {len(LOG) - len(ORDERS)} rows from another line of the same basket." in dataset.notes


def test_order_fields_are_found_after_sorting_and_where_markets_share_numbers(edges):
    sparse = pl.when(IS_FIRST_LINE).then(pl.col("context", "time"))
    assert edges_of(dataset_of(saved(LOG.with_columns(sparse).sort("item")))) == edges
    renumbered = LOG.with_columns(sparse, basket=pl.col("basket").str.extract(r"(\d+)"))
    assert edges_of(dataset_of(saved(renumbered))) == edges


def test_a_stray_row_does_not_join_the_basket_above_it(edges):
    assert (
        edges_of(dataset_of(saved(pl.concat([LOG, pl.DataFrame({"item": ["Total"]})], how="diagonal"))))
        == edges
    )


@pytest.mark.parametrize("word", ["NULL", "\\N", "nan", "None", "NA", "#N/A"])
def test_a_word_for_missing_is_no_basket(edges, word):
    dataset = dataset_of(saved(pl.concat([LOG, LOG.head(30).with_columns(basket=pl.lit(word))])))
    assert edges_of(dataset) == edges
    assert "Dropped 30 rows: no basket." in dataset.notes


@pytest.mark.parametrize(
    ("role", "rounded"), [("item", "5.01234E+12"), ("basket", "7,1E+11"), ("item", "5E+12")]
)
def test_an_id_that_a_spreadsheet_rounded_is_refused(role, rounded):
    table = LOG.with_columns(
        pl.when(pl.int_range(pl.len()) == 5).then(pl.lit(rounded)).otherwise(role).alias(role)
    )
    assert f'line 7 has the {role} "{rounded}", which a spreadsheet has rounded' in refusal(saved(table))


def test_long_ids_are_refused_as_numbers_in_a_workbook_and_read_as_text(edges):
    table = LOG.with_columns(basket=pl.col("basket").rank("dense").cast(pl.Int64) + 1234567890123456000)
    for name, ids in {"numbers.xlsx": table["basket"], "text.xlsx": table["basket"].cast(pl.String)}.items():
        with xlsxwriter.Workbook(name) as book:
            table.with_columns(ids).write_excel(book)
    assert re.search(r"row 2 has the basket .* a spreadsheet has rounded", refusal("numbers.xlsx"))
    assert edges_of(dataset_of("text.xlsx")) == edges_of(dataset_of(saved(table))) == edges
    assert "has rounded" in refusal(
        saved(table.with_columns((pl.col("basket") - 10**18) * 10**2 // 100 % 10**15 * 1000))
    )


@pytest.mark.parametrize(
    ("encoding", "markets"),
    [("cp1250", "Wrocław Łomża Poznań"), ("cp1251", "Казань Москва Пермь"), ("gbk", "上海 深圳 成都")],
)
def test_markets_keep_their_names_in_a_legacy_encoding(encoding, markets):
    table = LOG.with_columns(pl.col("context").replace(["east", "north", "west"], markets.split()))
    Path("log.csv").write_bytes(table.write_csv().encode(encoding))
    dataset = dataset_of("log.csv")
    assert dataset.metadata.contexts == sorted(markets.split())
    assert any(market in dataset.notes[0] for market in markets.split())


def test_files_with_days_first_and_months_first_make_one_log(edges):
    Path("log").mkdir()
    for (context,), rows in LOG.group_by("context"):
        rows.write_csv(f"log/{context}.csv", datetime_format="%m/%d/%Y" if context == "west" else "%d/%m/%Y")
    assert edges_of(dataset_of("log")) == edges


@pytest.mark.parametrize(("path", "column"), [("log/{}.csv", "file"), ("log/shop={}/part-0.csv", "shop")])
def test_the_market_may_be_in_the_path_and_a_new_path_is_a_new_dataset(edges, path, column):
    for (context,), rows in LOG.group_by("context"):
        saved(rows.drop("context"), path.format(context))
    assert edges_of(dataset_of("log", f"data.columns.context={column}")) == edges
    Path(path.format("south")).parent.mkdir(exist_ok=True)
    Path(path.format("west")).rename(path.format("south"))
    assert dataset_of("log", f"data.columns.context={column}").metadata.contexts == ["east", "north", "south"]


def test_orders_are_joined_to_their_lines(edges):
    lines = saved(pl.concat([LOG, LOG.head(2).with_columns(basket=pl.lit("lost"))]).select("item", "basket"))
    assert "data.orders" in refusal(lines)
    dataset = dataset_of(
        lines, f"data.orders={saved(pl.concat([ORDERS, ORDERS]), 'orders.csv', separator=';')}"
    )
    assert edges_of(dataset) == edges
    assert "Dropped 2 rows: a basket that is not in data.orders." in dataset.notes


def test_orders_whose_numbers_repeat_are_joined_by_their_market_too(edges):
    number = pl.col("basket").str.extract(r"(\d+)")
    orders = f"data.orders={saved(ORDERS.with_columns(number.cast(pl.Float64)), 'orders.csv')}"
    assert edges_of(dataset_of(saved(LOG.select(number, "item", "context")), orders)) == edges
    assert 'orders.csv, line 2 has the basket "0", and so has' in refusal(
        saved(LOG.select(number, "item")), orders
    )


def test_a_bad_value_is_placed_in_the_table_that_has_it():
    lines = write("lines.csv", "basket,item,quantity\n1,a,1\n1,b,1\n2,a,1")
    orders = write("orders.csv", "basket,time\n2,never\n1,2024-01-05")
    assert 'orders.csv, line 2 has the time "never"' in refusal(lines, f"data.orders={orders}")
    write("lines.csv", "basket,item,quantity\n1,a,1\n1,b,two")
    assert 'lines.csv, line 3 has the quantity "two"' in refusal(lines, f"data.orders={orders}")


def test_a_basket_may_be_a_customer_on_a_day(edges):
    source = saved(LOG.with_columns(customer=pl.col("context") + "er").drop("basket"))
    assert "data.columns.basket=[customer, time]" in refusal(source)
    assert edges_of(dataset_of(source, "data.columns.basket=[customer, time]")) == edges


def test_json_lines_lists_and_spaces_give_the_same_dataset(edges):
    BASKETS.write_parquet("lists.parquet")
    BASKETS.with_columns(quantity=pl.col("item").list.eval(pl.element().str.len_chars())).write_ndjson(
        "lists.jsonl"
    )
    Path("log.jsonl").write_text("\n".join(json.dumps(row, default=str) for row in LOG.to_dicts()))
    LOG.write_csv("log.txt", separator=" ", datetime_format="%FT%T")
    for source in ("lists.parquet", "lists.jsonl", "log.jsonl", "log.txt"):
        assert edges_of(dataset_of(source)) == edges


def test_an_sql_clients_output_gives_the_same_dataset(edges):
    header, *rows = LOG.write_csv(separator="|").splitlines()
    write("log.txt", "\n".join([header, "------+----+-------+----", *rows, "", f"({len(rows)} rows)"]))
    assert edges_of(dataset_of("log.txt")) == edges


def test_unix_milliseconds_give_the_same_dataset(edges):
    assert edges_of(dataset_of(saved(LOG.with_columns(pl.col("time").dt.epoch("ms"))))) == edges


@pytest.mark.parametrize("name", ["log.csv", "log.xlsx", "log.parquet"])
def test_a_date_and_a_clock_in_two_columns_make_one_time(name):
    table = LOG.with_columns(pl.col("time").dt.time(), OrderDate=pl.col("time").dt.date())
    {"csv": table.write_csv, "xlsx": table.write_excel, "parquet": table.write_parquet}[name[4:]](name)
    expected = dataset_of(saved(LOG, "clean.csv")).table("baskets").collect()
    for overrides in ([], ["data.columns.time=[OrderDate, time]"]):
        assert dataset_of(name, *overrides).table("baskets").collect().equals(expected)


def test_a_clock_with_no_date_is_refused():
    assert "has no day" in refusal(saved(LOG.with_columns(pl.col("time").dt.time())))


def test_a_column_that_looks_like_the_quantity_is_named_with_its_setting():
    source = saved(LOG.with_columns(pl.lit(1).alias("Lineitem Qty")))
    setting = shlex.split(dataset_of(source).advice[0].rpartition(" set ")[2])
    assert setting == ["data.columns.quantity=Lineitem Qty"]
    assert not any("quantity" in note for note in dataset_of(source, *setting).notes)


@pytest.mark.parametrize("separator", [", ", ";", "|"])
def test_items_in_one_cell_are_refused_as_that(separator):
    message = refusal(saved(BASKETS.with_columns(pl.col("item").list.join(separator))))
    assert re.search("line 2 .* several items in one cell.* a row for each item", message)


def test_a_basket_on_each_line_is_refused_as_that():
    message = refusal(write("log.csv", "\n".join(BASKETS["item"].list.join(","))))
    assert re.search("one basket per line.* a row for each item", message)


def test_a_log_that_loses_most_rows_is_refused_with_the_reason():
    table = LOG.with_columns(pl.when(pl.col("context") == "east").then("item"))
    assert re.match(r"Most rows of .* cannot be used\. .*Dropped \d+ rows: no item", refusal(saved(table)))
    assert dataset_of(saved(LOG), "data.exclude=p.*").nodes == 6  # what the user leaves out is no fault


def test_a_log_with_no_edge_is_refused_with_the_reason():
    assert "there is no edge" in refusal(saved(LOG.filter(IS_FIRST_LINE).head(30)))
    source = write("log.csv", "basket,item,time\n1,a,2024-01-05\n1,,2024-01-05")
    assert re.search("there is no edge.* Dropped 1 row: no item", refusal(source))


def test_a_stray_date_is_refused_with_its_line():
    table = pl.concat(
        [LOG, LOG.head(1).with_columns(pl.col("time").dt.offset_by("9y"), basket=pl.lit("late"))]
    )
    assert f"log.csv, line {len(table) + 1}, the row" in refusal(saved(table))


@pytest.mark.parametrize("other_spelling", ["00123.0", "\uff10\uff10\uff11\uff12\uff13"])
def test_another_spelling_in_one_cell_is_the_same_product(edges, other_spelling):
    is_first = (pl.col("item") == "00123") & pl.col("item").is_first_distinct()
    table = LOG.with_columns(item=pl.when(is_first).then(pl.lit(other_spelling)).otherwise("item"))
    assert edges_of(dataset_of(saved(table))) == edges


def test_a_catalogue_may_spell_ids_as_floats_and_have_null_for_no_parent():
    source = write("log.csv", "basket,item,time\n1,7,2024-01-05\n1,8,2024-01-05")
    write("catalog.csv", "item,name,parent\n7.0,Tea,NULL\n8.0,Jam,NULL")
    products = dataset_of(source, "data.catalog=catalog.csv").products
    assert products.table.select("item", "name").rows() == [("7", "Tea"), ("8", "Jam")]

    write("catalog.csv", "item,parent\n7,\n8,7.0")
    assert dataset_of(source, "data.catalog=catalog.csv").products.table["item"].to_list() == ["7"]


def test_the_settings_that_are_offered_for_shopifys_orders_read_them(edges):
    orders = LOG.select(
        pl.col("basket").alias("Name"),
        pl.when(IS_FIRST_LINE).then("context").alias("Billing Country"),
        pl.col("time").alias("Created at"),
        pl.lit(1).alias("Lineitem quantity"),
        ("A " + pl.col("item")).alias("Lineitem name"),
        pl.col("item").alias("Lineitem sku"),
        pl.lit(None).alias("Receipt Number"),
        pl.lit(None).alias("Location"),
    )
    settings = shlex.split(refusal(saved(orders)).partition("orders, set ")[2].removesuffix("."))
    market = "data.columns.context=Billing Country"
    assert any(market in note for note in dataset_of("log.csv", *settings).notes)
    assert edges_of(dataset_of("log.csv", *settings, market)) == edges


def test_records_in_json_give_a_column_for_each_field(edges):
    orders = LOG.group_by("basket", "context", "time", maintain_order=True).agg(
        lines=pl.struct(sku="item", price=pl.int_range(pl.len()))
    )
    orders.with_columns(address=pl.struct(country="context")).drop("context").write_ndjson("log.jsonl")
    assert "data.columns.item=lines.sku" in refusal("log.jsonl", "data.columns.item=lines")
    dataset = dataset_of("log.jsonl", "data.columns.item=lines.sku", "data.columns.context=address.country")
    assert edges_of(dataset) == edges


def test_a_folder_for_each_market_is_pointed_out_and_read(edges):
    for (market,), rows in LOG.group_by("context"):
        saved(rows.drop("context"), f"shops/{market}/sales.csv")
    assert "context=folder" in dataset_of("shops", "data.columns.context=file").advice[0]
    assert edges_of(dataset_of("shops", "data.columns.context=folder")) == edges


@pytest.mark.parametrize("word", ["NULL", "\\N", "__HIVE_DEFAULT_PARTITION__"])
def test_a_databases_null_is_no_market(edges, word):
    log = LOG.with_columns(context=pl.when(IS_FIRST_LINE).then("context").otherwise(pl.lit(word)))
    assert edges_of(dataset_of(saved(log))) == edges


def test_a_clock_before_its_day_is_read_with_its_format(edges):
    log = saved(LOG.with_columns(pl.col("time").dt.strftime("%H:%M %d/%m/%Y")))
    assert "data.time_format" in refusal(log)
    assert edges_of(dataset_of(log, "data.time_format=%H:%M %d/%m/%Y")) == edges


def test_rows_that_were_dropped_are_named_if_no_basket_has_two():
    message = refusal(saved(LOG.with_columns(pl.when(IS_FIRST_LINE).then("basket"))))
    assert f"Dropped {len(LOG) - len(ORDERS)} rows: no basket." in message

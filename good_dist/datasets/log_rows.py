"""Brings a log, in whatever form a till or a web shop exports it, to one row for each line of a basket."""

from dataclasses import replace

import polars as pl

from good_dist.config.schema import DataConfig
from good_dist.datasets.cleaning import CleaningReport, count
from good_dist.datasets.ids import DATABASE_NULLS, MISSING_WORDS, blank_missing_words, refuse_rounded_ids
from good_dist.datasets.source_columns import (
    MARKET_IN_PATH,
    advise_on_unread,
    column_names,
    likely_column,
    parts_of,
    setting_for,
    source_columns,
)
from good_dist.io.columns import FILE, LINE, ColumnSpec, plain_name
from good_dist.io.tables import read_table
from good_dist.io.times import CLOCK
from good_dist.io.values import parse_numbers, place
from good_sharding.errors import UserError
from good_sharding.spelling import join_spellings, spelled_as

ONE_SHOP = "shop"  # the market of a log that has no context column
# Of the rows: if more than this have an item and no basket or time, they continue the order above them.
CONTINUED_FRACTION = 0.2
LIST_FRACTION = 0.3  # of the distinct items: if more hold a separator, they may be lists of items
_BARE_CLOCK = r"^(?:1899-12-3[01] )?\d\d?:\d\d\S*\D*$"  # a workbook puts a time of day on its first day


def read_log(data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """`basket[,basket.1],item,context,time[,quantity][,name]` as written, with each row's place."""
    notes = len(report.notes)
    rows = _read_lines(data, report)
    if both := _find_date_beside_clock(rows, data, report):
        del report.notes[notes:]
        report.notes.append(f'"{both[1]}" holds no days, so those are read from "{both[0]}".')
        rows = _read_lines(
            data.model_copy(update={"columns": data.columns.model_copy(update={"time": both})}), report
        )
    rows = report.drop(rows, pl.all_horizontal(pl.exclude(FILE, LINE).is_null()), "no basket")
    if "context" not in rows:
        rows = _as_one_shop(rows, data, report)
    elif (
        plain_name(data.columns.context) == "file" and rows["context"].n_unique() == 1 < rows[FILE].n_unique()
    ):
        report.advice.append(
            "All files have one name, so they are one market. If each folder is a market, set "
            "data.columns.context=folder"
        )
    if "quantity" not in rows:
        advise_on_unread(["quantity"], data, report)
    rows = _fill_order_fields(rows, parts_of("basket", data), report)
    _refuse_lists_of_items(rows, parts_of("basket", data))
    return rows


def _read_lines(data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """The source's rows with any orders' columns, and one `time` for its date and its clock."""
    required = [*parts_of("basket", data), "item", *parts_of("time", data)]
    optional = ["quantity", "name"]
    (required if data.contexts else optional).append("context")
    categorical = [*parts_of("basket", data), "item", "context", "quantity", "name"]
    spec = replace(source_columns(data, required, optional, report), categorical=categorical)
    rows = _read_lines_and_orders(spec, data, report) if data.orders else _read(data.source, spec, data)
    _, *clock_parts = parts_of("time", data)
    if not clock_parts:
        return rows
    # A workbook or Parquet may give a day a clock of 00:00, and a clock a day.
    day = pl.col("time").cast(pl.String).str.replace(CLOCK, "")
    clock = pl.col(clock_parts).cast(pl.String).str.replace(r"^\d{4}-\d\d-\d\d ", "")
    time = pl.concat_str(day, clock, separator=" ", ignore_nulls=True)
    return rows.with_columns(time=pl.when(day.is_not_null()).then(time)).drop(clock_parts)


def _read(location: str, spec: ColumnSpec, data: DataConfig) -> pl.DataFrame:
    """A table with each id in one spelling, and with null for the words that stand for it."""
    rows = read_table(location, spec)
    names = {role: plain_name(name) for role, name in column_names(data).items()}
    for role in [*parts_of("basket", data), "item", "context", "time", "quantity"]:
        if role in rows and role != "item":
            words = DATABASE_NULLS if names[role] == names["context"] else MISSING_WORDS
            rows = rows.with_columns(blank_missing_words(rows[role], words))
        if role in rows and role != "quantity" and names[role] != names["time"]:
            refuse_rounded_ids(rows[role], rows)
            baskets = rows["basket"] if role == "item" else None
            rows = rows.with_columns(join_spellings(rows[role], baskets))
    return rows


def _read_lines_and_orders(spec: ColumnSpec, data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """The lines of `data.source`, each with the columns of its order in `data.orders`."""
    assert data.orders is not None
    roles = [*spec.required, *spec.optional]
    line_roles = ["item", "quantity", "name"]
    order_roles = [role for role in roles if role not in line_roles]
    of_lines = [role for role in spec.required if role in ("basket", *line_roles)]
    lines = _read(data.source, replace(spec, required=of_lines, optional=_without(roles, of_lines)), data)
    if "quantity" in lines:
        parse_numbers(lines["quantity"], lines, needs_size=False)  # to refuse one while its place is known
    of_orders = [role for role in spec.required if role == "basket" or role not in lines]
    order_spec = replace(spec, required=of_orders, optional=_without(order_roles, of_orders), header=())
    orders = _read(data.orders, order_spec, data).drop_nulls("basket")

    keys = [role for role in (*parts_of("basket", data), "context") if role in lines and role in orders]
    orders = orders.with_columns(
        spelled_as(orders[key].cast(pl.String), lines[key].unique().cast(pl.String)).cast(lines[key].dtype)
        for key in keys
    )
    lines = lines.drop(_without([role for role in order_roles if role in orders], keys), strict=False)
    orders = orders.unique(_without(orders.columns, [FILE, LINE]), keep="first", maintain_order=True)
    repeated = orders.filter(pl.struct(keys).is_duplicated())
    if len(repeated):
        raise UserError(
            f'{place(repeated)} has the basket "{repeated["basket"][0]}", and so has a different row. List '
            "the columns that tell orders apart in data.columns.basket, and have them in both tables."
        )
    rows = lines.join(orders, keys, how="left", suffix=" of order", maintain_order="left", nulls_equal=True)
    rows = report.drop(
        rows, pl.col(f"{LINE} of order").is_null(), "a basket that is not in data.orders", is_fault=True
    )
    # From here on, a place is that of the row's time.
    if "time" in orders:
        rows = rows.with_columns(pl.col(f"{column} of order").alias(column) for column in (FILE, LINE))
    return rows.drop(f"{FILE} of order", f"{LINE} of order")


def _without(roles: list[str], others: list[str]) -> list[str]:
    return [role for role in roles if role not in others]


def _find_date_beside_clock(rows: pl.DataFrame, data: DataConfig, report: CleaningReport) -> list[str] | None:
    """The names of the date's column and the clock's, if the `time` has no days."""
    first_rows = rows.head(100).drop_nulls("time")
    if first_rows.is_empty() or not first_rows["time"].cast(pl.String).str.contains(_BARE_CLOCK).all():
        return None
    clock = column_names(data)["time"]
    day = likely_column("date", list(report.header), data)
    if day is None:
        raise UserError(
            f'{place(first_rows)} has the time "{first_rows["time"][0]}", which has no day. List the columns '
            f"of the date and the clock, as in {setting_for('time', f'[DATE, {clock}]')}."
        )
    return [day, clock]


def _as_one_shop(rows: pl.DataFrame, data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """The rows in one market. A note says so, and names what may tell markets apart."""
    if column := likely_column("context", list(report.header), data):
        way_out = f'If "{column}" tells markets apart, set {setting_for("context", column)}.'
    elif rows[FILE].n_unique() > 1:
        way_out = MARKET_IN_PATH
    else:
        way_out = "If a column tells markets apart, name it in data.columns.context."
    report.notes.append(
        f'There is no context column, so the log is read as one shop, "{ONE_SHOP}". {way_out}'
    )
    return rows.with_columns(context=pl.lit(ONE_SHOP, pl.Categorical))


def _fill_order_fields(rows: pl.DataFrame, basket: list[str], report: CleaningReport) -> pl.DataFrame:
    """Give an order's market and time to all its lines, as web shops write them only on the first."""
    fields = [*basket, "context", "time"]
    is_incomplete = pl.any_horizontal(pl.col(fields).is_null())
    incomplete = rows.select(is_incomplete.sum()).item()
    if not incomplete:
        return rows

    # Where cells were merged, even the basket stands only on the first line.
    continues = (
        pl.col("item").is_not_null() & pl.col("time").is_null() & pl.any_horizontal(pl.col(basket).is_null())
    )
    if rows.select(continues.mean()).item() > CONTINUED_FRACTION:
        order = (~continues).cum_sum()
        rows = rows.with_columns(pl.col(basket).forward_fill().over(FILE, order))

    run = pl.struct(basket).rle_id()
    for field, identity in [("context", basket), ("time", [*basket, "context"])]:
        value = pl.col(field)
        from_above = value.forward_fill().over(run)
        sole_value = (
            pl.when(value.drop_nulls().n_unique() == 1).then(value.drop_nulls().first()).over(identity)
        )
        has_basket = pl.all_horizontal(pl.col(basket).is_not_null())
        if rows[field].has_nulls():
            rows = rows.with_columns(
                value.fill_null(pl.when(has_basket).then(pl.coalesce(from_above, sole_value)))
            )
    if filled := incomplete - rows.select(is_incomplete.sum()).item():
        report.notes.append(f"Filled in {count(filled, 'row')} from another line of the same basket.")
    return rows


def _refuse_lists_of_items(rows: pl.DataFrame, basket: list[str]) -> None:
    """Refuse a log with a row for each basket, whose items stand in one cell."""
    items = rows["item"].drop_nulls().unique(maintain_order=True).cast(pl.String)
    lists = items.filter(items.str.contains(r"[,;|\n]"))
    if len(lists) > LIST_FRACTION * len(items) and rows.n_unique([*basket, "context"]) > 0.9 * len(rows):
        raise UserError(
            f'{place(rows.filter(item=lists[0]))} has the item "{lists[0][:80]}". This log has one row for '
            "each basket, with several items in one cell. Split them, so that there is a row for each item, "
            "or store them as lists in Parquet or JSON Lines."
        )

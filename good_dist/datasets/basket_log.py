"""From a log's rows to clean baskets, by context and season."""

from datetime import date, timedelta
from typing import cast

import numpy as np
import polars as pl

from good_dist.config.schema import DataConfig
from good_dist.datasets import receipts
from good_dist.datasets.baskets import collect_baskets, number_groups
from good_dist.datasets.catalog import drop_excluded, find_catalogued, list_products, read_catalog
from good_dist.datasets.cleaning import FEW_ROWS, CleaningReport, count
from good_dist.datasets.context_groups import group_contexts, limit_snapshots
from good_dist.datasets.log_rows import read_log
from good_dist.datasets.log_times import parse_times
from good_dist.datasets.non_products import advise_on_non_products
from good_dist.datasets.seasons import Calendar, make_calendar
from good_dist.datasets.source_columns import parts_of
from good_dist.datasets.source_interface import Source
from good_dist.io.columns import FILE, LINE
from good_dist.io.values import by_value, parse_numbers
from good_sharding.errors import UserError
from good_sharding.products import Products
from good_sharding.snapshot_sets import SnapshotSet
from good_sharding.snapshots import Baskets, DatasetContents, Metadata


class BasketLog(Source):
    """A user's table of sales, with a row for each line of a basket."""

    has_dates = True

    def check_settings(self, data: DataConfig) -> None:
        for setting in ("directed", "bipartite", "validation", "test"):
            if getattr(data, setting):
                raise UserError(f"data.{setting} is for edge lists. Set data.kind=edges.")

    def read(self, data: DataConfig) -> DatasetContents:
        report = CleaningReport(data.source)
        catalog = read_catalog(data)
        # The table is passed on without a name, so that its memory is freed as soon as it has been cleaned.
        return from_baskets(read_log(data, report), catalog, data, report)


def from_baskets(
    rows: pl.DataFrame, catalog: pl.DataFrame | None, data: DataConfig, report: CleaningReport
) -> DatasetContents:
    """A dataset's contents, from rows of `basket,item,context,time[,quantity][,name]`, of any id type."""
    # Each step overwrites `rows`, so that a large log is not held several times over. From the second
    # statement on, they are the purchases.
    rows = receipts.number_receipts(_clean(rows, data, report), data)
    returns = rows.filter(pl.col("sign") < 0)
    rows = rows.filter(pl.col("sign") > 0)

    # Find the baskets, and the products in them.
    receipts.require_receipts(rows, report)
    rows = receipts.find_baskets(rows, data, report)
    rows = report.drop(rows, ~_is_in_date_range(pl.col("start"), data), _outside_date_range(data))
    report.require_rows(rows)
    products = list_products(rows.select(pl.col("^(item|name)$")), catalog, data, report)
    rows, returns = receipts.cancel_voids(rows, returns, data, report)
    if len(returns):
        report.notes.append(
            f"Set aside {count(len(returns), 'row')}: returns, which are kept apart from purchases."
        )
    report.require_rows(rows)

    # Cut time into seasons. All lines of a basket take the time of its first.
    rows = rows.select("receipt_id", "receipt", "raw_context", "context", "item", time="start")
    calendar = make_calendar(rows.unique(["receipt_id", "time"], keep="first"), data, report)
    last_day = cast(date, rows["time"].dt.date().max())
    rows = _add_seasons_and_node_ids(rows, calendar, products)
    returns = _add_seasons_and_node_ids(returns, calendar, products)
    returns = _drop_unmatched_returns(returns, calendar, data, report)

    # Bring the lines into the form in which they are stored and counted.
    contexts = rows["context"].unique().cast(pl.String).sort().to_list()
    rows = _limit_baskets(_number_baskets(rows), data.max_basket, report)
    report.require_most_rows(len(rows))
    returns = _number_baskets(returns.with_columns(pl.col("time").min().over("receipt_id", "season")))
    snapshots, baskets = collect_baskets(rows, contexts, len(products))
    limit_snapshots(len(snapshots), report.source_name)
    report.advice += advise_on_non_products(products.table["item"], rows, data)

    metadata = Metadata(
        contexts=contexts,
        seasons=calendar.labels,
        linked=_linked_snapshots(snapshots, baskets, report),
        stub=calendar.stub,
        last_day=last_day,
        forecast_dates=calendar.forecast,
        nodes=len(products),
    )
    return DatasetContents(
        metadata=metadata,
        products=products,
        snapshots=snapshots,
        graphs=baskets,
        notes=report.notes,
        tables={"returns": returns.cast({"context": pl.String})},
        catalogued=find_catalogued(products, catalog, data),
        advice=report.advice,
    )


def _clean(rows: pl.DataFrame, data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """The usable rows, with a parsed `time`, a non-zero `sign`, a grouped `context` and the `raw_context`."""
    rows = report.drop_blanks(rows, [*parts_of("basket", data), "item", "context", "time", "quantity"])
    report.require_rows(rows)
    rows = rows.with_columns(time=parse_times(rows, data, report))
    if LINE in rows:
        report.days = rows.select(FILE, LINE, day=pl.col("time").dt.date()).unique("day", keep="first")
    # Rows just outside the range stay for now, as their basket may lie across midnight.
    is_near = _is_in_date_range(pl.col("time"), data, margin=receipts.max_basket_span(data))
    rows = report.drop(rows, ~is_near, _outside_date_range(data))
    if "quantity" in rows.columns:
        quantities = parse_numbers(rows["quantity"], rows, needs_size=False)
        rows = rows.with_columns(sign=quantities.sign().cast(pl.Int8))
    else:
        rows = rows.with_columns(sign=pl.lit(1, pl.Int8))
        report.notes.append(
            "There is no quantity column (data.columns.quantity), so every row is a purchase."
        )
    rows = report.drop(rows, pl.col("sign") == 0, "a quantity of zero", is_fault=True)
    rows = drop_excluded(rows.drop(FILE, LINE, strict=False), ["item"], data, report)
    return group_contexts(rows.with_columns(raw_context="context"), data.contexts, report)


def _is_in_date_range(time: pl.Expr, data: DataConfig, margin: timedelta = timedelta()) -> pl.Expr:
    """Whether a time lies between `data.since` and `data.until`, or within the `margin` of them."""
    is_inside = time.is_not_null()
    if data.since:
        is_inside &= (time + margin).dt.date() >= data.since
    if data.until:
        is_inside &= (time - margin).dt.date() <= data.until
    return is_inside


def _outside_date_range(data: DataConfig) -> str:
    """The reason for dropping a row that `data.since` or `data.until` leaves out."""
    reasons = []
    if data.since:
        reasons.append(f"before data.since={data.since}")
    if data.until:
        reasons.append(f"after data.until={data.until}")
    return ", or ".join(reasons)


def _add_seasons_and_node_ids(rows: pl.DataFrame, calendar: Calendar, products: Products) -> pl.DataFrame:
    return rows.with_columns(
        season=calendar.season(rows["time"]), node_id=by_value(rows["item"], products.node_ids)
    )


def _drop_unmatched_returns(
    returns: pl.DataFrame, calendar: Calendar, data: DataConfig, report: CleaningReport
) -> pl.DataFrame:
    """The returns of known products that fall into a season."""
    is_in_season = pl.col("season").is_between(0, len(calendar.labels) - 1)
    is_matched = is_in_season & pl.col("node_id").is_not_null() & _is_in_date_range(pl.col("time"), data)
    return report.drop(returns, ~is_matched, "returns of products never sold, or outside the seasons")


def _number_baskets(rows: pl.DataFrame) -> pl.DataFrame:
    """Sorted `context,season,basket,node_id,time`. A basket's rows agree in receipt and in time."""
    identity = ["context", "season", "receipt_id", "time"]
    baskets, numbers = number_groups(rows, identity, pl.col("context").cast(pl.String), *identity[1:])
    # Sorting one integer for each line is several times faster than sorting the table.
    lines = np.sort(numbers.to_numpy().astype(np.int64) << 32 | rows["node_id"].to_numpy())
    basket = pl.Series("basket", lines >> 32, pl.UInt32)
    node_id = pl.Series("node_id", lines.astype(np.int32))
    return baskets.select("context", "season", "time")[basket].select(
        "context", "season", basket, node_id, "time"
    )


def _limit_baskets(lines: pl.DataFrame, max_basket: int, report: CleaningReport) -> pl.DataFrame:
    """Keep each product once per basket, and leave out wholesale orders, whose pairs grow as the square."""
    is_same_basket = pl.col("basket").eq_missing(pl.col("basket").shift())
    is_same_product = pl.col("node_id").eq_missing(pl.col("node_id").shift())
    lines = report.drop(lines, is_same_basket & is_same_product, "a product that is already in its basket")
    exceeds = np.bincount(lines["basket"].to_numpy()) > max_basket
    is_oversized = pl.lit(pl.Series(exceeds[lines["basket"].to_numpy()]))
    oversized = count(int(exceeds.sum()), "basket")
    lines = report.drop(
        lines, is_oversized, f"{oversized} of more than data.max_basket={max_basket} products", is_fault=True
    )
    report.require_rows(lines)
    return lines


def _linked_snapshots(snapshots: SnapshotSet, baskets: Baskets, report: CleaningReport) -> SnapshotSet:
    """The snapshots that will have an edge, because some basket in them has a second line."""
    has_pair = np.diff(baskets.incidence.indptr) > 1
    if not has_pair.any() and (report.faulty_rows or len(has_pair) >= FEW_ROWS):
        way_out = (
            "A log has a row for each item of a basket: check data.columns.basket and data.columns.item."
        )
        problem = f"No basket of {report.source_name} has two products, so there is no edge."
        raise UserError(" ".join([problem, *report.notes, way_out]))
    return snapshots.subset(np.bincount(baskets.snapshot_index, has_pair) > 0)

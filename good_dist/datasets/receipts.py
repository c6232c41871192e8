"""Decides which rows of a log make one basket, and which of its lines were voided.

A **receipt** is the rows that share their basket columns and their raw context. It is one basket if they lie
close together in time. If not, its number has been used again, or it is an order that stayed open, and the
log cannot say which.
"""

from datetime import timedelta

import numpy as np
import polars as pl

from good_dist.config.schema import DataConfig
from good_dist.datasets.baskets import number_groups
from good_dist.datasets.cleaning import CleaningReport, count
from good_dist.datasets.seasons import season_days, split_length
from good_dist.datasets.source_columns import column_names, parts_of
from good_dist.io.values import parse_numbers
from good_sharding.errors import UserError

USUAL_SPAN = timedelta(hours=1)  # longer than any checkout, and shorter than a till takes to repeat a number
COMMON_FRACTION = 0.05  # of the receipts. More than this are the log's way of numbering, not accidents
FEW_ROWS = 100  # under this, a log may be odd by chance
QUANTITY_DECIMALS = 9  # so that 0.1 + 0.2 - 0.3 leaves nothing
_SPAN_UNITS = {"min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def max_basket_span(data: DataConfig) -> timedelta:
    """The time within which the rows of a receipt are one basket."""
    if data.max_basket_span is None:
        return USUAL_SPAN
    number, unit = split_length(data.max_basket_span)
    return timedelta(**{_SPAN_UNITS[unit]: number})


def number_receipts(rows: pl.DataFrame, data: DataConfig) -> pl.DataFrame:
    """Add `receipt_id`, which numbers the receipts in order of raw context and basket columns.

    The first basket column stays as `receipt`, to be quoted in messages. The others are dropped.
    """
    other_columns = [role for role in parts_of("basket", data) if role != "basket" and role in rows]
    identity = ["raw_context", "basket", *other_columns]
    _, receipt_ids = number_groups(rows, identity, pl.col(identity).cast(pl.String))
    return rows.drop(other_columns).rename({"basket": "receipt"}).with_columns(receipt_id=receipt_ids)


def require_receipts(purchases: pl.DataFrame, report: CleaningReport) -> None:
    """Refuse a column of tills or of row numbers that was taken for that of receipts."""
    if len(purchases) < FEW_ROWS:
        return
    receipts = purchases["receipt_id"].n_unique()
    way_out = "Set data.columns.basket to the column of receipt numbers."
    if receipts == len(purchases):
        problem = f"No two rows of {report.source_name} share a basket."
        reshape = "If a row holds a whole basket, in one cell or in many columns, give each item a row."
        raise UserError(" ".join([problem, *report.notes, way_out, reshape]))
    if receipts > purchases["raw_context"].n_unique():
        return
    days = purchases["time"].dt.date().n_unique()
    if days > 2:  # one real basket can lie across midnight
        raise UserError(
            f"{report.source_name} has only {count(purchases['receipt'].n_unique(), 'basket')}, such as "
            f'"{purchases["receipt"][0]}", in {days:,} days. {way_out}'
        )


def find_baskets(purchases: pl.DataFrame, data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """Add `start`, the time of the first row of each row's basket. With `receipt_id`, it names the basket.

    A receipt is split wherever its rows lie more than `data.max_basket_span` apart.
    """
    time = pl.col("time")
    max_span = max_basket_span(data)
    # Receipts are numbered densely, so their first times need no hashing.
    receipt_ids = purchases["receipt_id"].to_numpy()
    times = purchases["time"].to_physical().to_numpy()
    starts = np.full(receipt_ids.max(initial=0) + 1, np.iinfo(np.int64).max)
    np.minimum.at(starts, receipt_ids, times)
    purchases = purchases.with_columns(start=pl.Series(starts[receipt_ids]).cast(purchases["time"].dtype))
    long_ids = purchases.filter(time - pl.col("start") > max_span)["receipt_id"].unique()
    if long_ids.is_empty():
        return purchases

    purchases = purchases.with_columns(is_long=pl.col("receipt_id").is_in(long_ids.implode()))
    long_rows = purchases.filter("is_long").sort("receipt_id", "time")
    long_rows = long_rows.with_columns(pause=pl.when(pl.col("receipt_id").diff() == 0).then(time.diff()))
    if data.max_basket_span is None:
        _refuse_common_reuse(long_rows, purchases["receipt_id"].n_unique(), data, report.source_name)
        has_only_dates = (purchases["time"] == purchases["time"].dt.truncate("1d")).all()
        if has_only_dates:
            max_span = timedelta(days=1)  # with no clock, a basket across midnight has rows a day apart

    follows_pause = pl.col("pause") > max_span
    starts_basket = follows_pause.fill_null(True)
    long_rows = long_rows.with_columns(start=pl.when(starts_basket).then(time).forward_fill())
    _note_split_receipts(long_rows.filter(follows_pause), data, report)
    return pl.concat([purchases.filter(~pl.col("is_long")), long_rows.drop("pause")]).drop("is_long")


def _note_split_receipts(splits: pl.DataFrame, data: DataConfig, report: CleaningReport) -> None:
    """Tell the user of receipts that were split. `splits` has the first row of each further basket."""
    if splits.is_empty():
        return
    receipts = splits["receipt_id"].n_unique()
    report.notes.append(
        f'Split {count(receipts, "basket id")}, such as "{splits["receipt"][0]}", into '
        f"{receipts + len(splits):,} baskets: their rows lie more than "
        f"data.max_basket_span={data.max_basket_span or '1h'} apart."
    )


def _refuse_common_reuse(long_rows: pl.DataFrame, receipts: int, data: DataConfig, source_name: str) -> None:
    """Refuse a log in which many of all `receipts` span too long, as only the user can say why they do.

    `long_rows` has their rows, in order, each with the `pause` before it. Numbers that come round again after
    half a season or more are plainly other baskets, and do not count.
    """
    starts_round = pl.col("pause") >= timedelta(days=season_days(data.season) / 2)
    round_number = starts_round.fill_null(False).cum_sum()
    rounds = long_rows.group_by("receipt_id", round_number, maintain_order=True).agg(
        pl.col("receipt", "raw_context").first(), first=pl.col("time").first(), last=pl.col("time").last()
    )
    ambiguous = rounds.filter(pl.col("last") - pl.col("first") > USUAL_SPAN)
    reused = ambiguous["receipt_id"].n_unique()
    if reused <= COMMON_FRACTION * receipts:
        return
    example = ambiguous.row(0, named=True)
    names = ", ".join(column_names(data)[part] for part in parts_of("basket", data))
    raise UserError(
        f"In {source_name}, {count(reused, 'basket id')} of {receipts:,} span more than an hour: "
        f'"{example["receipt"]}" in "{example["raw_context"]}" runs from {example["first"]} to '
        f"{example['last']}. "
        "If tills share receipt numbers, or the numbers restart, list the columns that tell receipts apart, "
        f"as in 'data.columns.basket=[till, {names}]'. If baskets really are that long, set "
        "data.max_basket_span to the longest, as in data.max_basket_span=3d. Once that is set, rows that lie "
        "further apart make separate baskets, so data.max_basket_span=1h splits numbers that restart daily."
    )


def cancel_voids(
    purchases: pl.DataFrame, refunds: pl.DataFrame, data: DataConfig, report: CleaningReport
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Net each basket's `refunds`, the rows of negative quantity, against its purchases of the same product.

    Return the purchases that stand, and the refunds that are returns. A refund of a later day is a return
    even if it quotes the receipt.
    """
    receipt_line = ["receipt_id", "item"]
    basket_line = ["receipt_id", "start", "item"]
    refunded = purchases.join(refunds.select(receipt_line), receipt_line, how="semi")
    if refunded.is_empty():
        return purchases, refunds
    quantities = pl.concat([purchases["quantity"].unique(), refunds["quantity"].unique()]).unique()
    amount = pl.col("quantity").replace_strict(
        quantities, parse_numbers(quantities, report.source_name).abs()
    )
    bought = refunded.group_by(basket_line).agg(bought=amount.sum(), end=pl.col("time").max())

    # A refund voids a line of the earliest basket that it is close to in time.
    span = max_basket_span(data)
    refunds = refunds.with_row_index("row")
    voids = refunds.join(bought, receipt_line)
    voids = voids.filter(pl.col("time").is_between(pl.col("start") - span, pl.col("end") + span))
    voids = voids.sort("start").unique("row", keep="first")
    net_amount = pl.col("bought") - amount.sum().over(basket_line)
    voids = voids.with_columns(net=net_amount.round(QUANTITY_DECIMALS))

    standing = purchases.join(voids.filter(pl.col("net") <= 0), basket_line, how="anti")
    returns = refunds.join(voids.filter(pl.col("net") >= 0), "row", how="anti").drop("row")
    dropped = len(purchases) - len(standing) + len(refunds) - len(returns)
    if dropped:
        report.notes.append(f"Dropped {count(dropped, 'row')}: lines voided on their own receipt.")
    return standing, returns

"""Reads the times of a log, each of whose files may write its dates in another way."""

import polars as pl

from good_dist.config.schema import DataConfig
from good_dist.datasets.cleaning import CleaningReport
from good_dist.io.columns import FILE
from good_dist.io.times import COUNTED, read_times
from good_dist.io.values import place, refuse_any
from good_sharding.errors import UserError, listing


def parse_times(rows: pl.DataFrame, data: DataConfig, report: CleaningReport) -> pl.Series:
    """The `time` of rows that have a `context` and their places, on the wall clock.

    Each file is read in the order of day and month that fits all its dates. If several orders do, it takes
    `data.date_order`, or else the order of the other files of its markets, as a day's export must.
    """
    column = rows["time"]
    if isinstance(column.dtype, pl.Datetime):
        return column.dt.cast_time_unit("us")
    written = column.unique(maintain_order=True)
    readings = pl.DataFrame(read_times(written, data.time_format))
    if readings.width == 1 and not readings.to_series().has_nulls():
        return column.replace_strict(written, readings.to_series())

    orders = readings.columns
    dates = rows.select(FILE, "time").unique(maintain_order=True)
    dates = dates.join(readings.with_columns(written), "time", maintain_order="left")
    files = {file: table for (file,), table in dates.partition_by(FILE, as_dict=True).items()}
    order_of = _settle_orders(files, orders, rows, data, report)
    _note_counted_times(dates, order_of, report)

    order = pl.col(FILE).replace_strict(order_of, return_dtype=pl.String)
    parsed = pl.coalesce(pl.when(order == name).then(name) for name in orders)
    times = rows.select(FILE, "time").join(
        dates.select(FILE, "time", parsed=parsed), [FILE, "time"], maintain_order="left"
    )
    return times["parsed"].alias("time")


def _settle_orders(
    files: dict[str, pl.DataFrame],
    orders: list[str],
    rows: pl.DataFrame,
    data: DataConfig,
    report: CleaningReport,
) -> dict[str, str]:
    """The order of each file, from its distinct `time` and their readings, in a column for each order."""
    order_of: dict[str, str] = {}
    proven: dict[str, str] = {}  # the files that fit one order alone
    ambiguous: dict[str, list[str]] = {}
    for file, dates in files.items():
        fitting = [order for order in orders if not dates[order].has_nulls()]
        if not fitting:
            _refuse_unread(dates, orders, rows.filter(pl.col(FILE) == file), data)
        order_of[file] = data.date_order if data.date_order in fitting else fitting[0]
        if len(fitting) == 1:
            proven[file] = fitting[0]
        elif data.date_order not in fitting and not all(dates[o].equals(dates[fitting[0]]) for o in fitting):
            ambiguous[file] = fitting
    if data.date_order in orders and data.date_order not in order_of.values():
        file = next(iter(files))
        _refuse_unread(files[file], [data.date_order], rows.filter(pl.col(FILE) == file), data)
    if len({*proven.values()} & {"dmy", "mdy"}) > 1:
        month_first = [file for file, order in proven.items() if order == "mdy"]
        report.notes.append(
            f"The month comes first in {listing(month_first, 3)}, and the day in other files."
        )
    if not ambiguous:
        return order_of

    markets = rows.select(FILE, "context").unique().cast(pl.String)
    markets = markets.with_columns(
        order=pl.col(FILE).replace_strict(proven, default=None, return_dtype=pl.String)
    )
    market_orders = markets.select("context", "order").drop_nulls().unique()
    candidates = (
        markets.drop("order").join(market_orders, "context").group_by(FILE).agg(pl.col("order").unique())
    )
    orders_nearby = dict(candidates.iter_rows())
    for file, fitting in ambiguous.items():
        nearby = [order for order in fitting if order in orders_nearby.get(file, ())]
        if len(nearby) != 1:
            raise _ambiguity_error(files[file], fitting, rows.filter(pl.col(FILE) == file))
        order_of[file] = nearby[0]
    report.notes.append(
        f"The dates in {listing(ambiguous, 3)} can be read two ways. They take the order of the other files "
        "of their markets."
    )
    return order_of


def _refuse_unread(dates: pl.DataFrame, orders: list[str], rows: pl.DataFrame, data: DataConfig) -> None:
    """Refuse the first time in a file that the order which reads the most leaves unread."""
    closest = min(orders, key=lambda order: (dates[order].null_count(), order != data.date_order))
    fault = (
        "which is no date, or not in the order of the others. Write dates like 2024-03-31, or give their "
        "format in data.time_format, as in 'data.time_format=%d/%m/%Y %H.%M'"
    )
    if data.time_format:
        fault = f"which does not fit data.time_format={data.time_format}"
    elif orders == [data.date_order]:
        fault = f"which does not fit data.date_order={data.date_order}"
    refuse_any(dates.filter(pl.col(closest).is_null())["time"], rows["time"], rows, fault)


def _ambiguity_error(dates: pl.DataFrame, fitting: list[str], rows: pl.DataFrame) -> UserError:
    order = fitting[0]
    other = next(other for other in fitting if not dates[other].equals(dates[order]))
    example = dates.filter(pl.col(order) != pl.col(other)).row(0, named=True)
    return UserError(
        f"Every date in {example[FILE]} can be read two ways. In {place(rows.filter(time=example['time']))}, "
        f'"{example["time"]}" is {example[order]:%F} or {example[other]:%F}. '
        f"Set data.date_order={order} or data.date_order={other}."
    )


def _note_counted_times(dates: pl.DataFrame, order_of: dict[str, str], report: CleaningReport) -> None:
    """Say how numbers were taken for times, so that the user can check one."""
    files = [file for file, order in order_of.items() if order == COUNTED]
    if files:
        example = dates.filter(pl.col(FILE) == files[0]).row(0, named=True)
        report.notes.append(
            f"The times in {listing(files, 3)} are read as Unix times in UTC, or as a spreadsheet's day "
            f"numbers: {example['time']} is {example[COUNTED]}."
        )

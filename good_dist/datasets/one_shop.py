"""Reads a log that has no context column as the log of one market."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from good_dist.config.schema import ColumnsConfig, DataConfig
from good_dist.datasets.cleaning import CleaningReport
from good_dist.io.columns import ColumnSpec

ONE_SHOP = "shop"  # the name of that market
# Columns with these words in their names may hold markets. The likeliest come first.
_MARKET_WORDS = (
    "store",
    "shop",
    "market",
    "branch",
    "outlet",
    "location",
    "country",
    "region",
    "city",
    "channel",
)


def with_optional_context(spec: ColumnSpec, data: DataConfig, header: list[str]) -> ColumnSpec:
    """The same columns, but `context` only if it is there, unless the settings say that it should be.

    Reading a table with them adds the names of its columns to `header`.
    """
    if data.columns.context != ColumnsConfig().context or data.contexts:
        return spec
    required = [role for role in spec.required if role != "context"]
    return replace(spec, required=required, optional=[*spec.optional, "context"], on_header=header.extend)


def fill_context(rows: pl.DataFrame, header: Sequence[str], report: CleaningReport) -> pl.DataFrame:
    """The rows with a `context`. If they had none, a note says so, and names a column that may hold one."""
    if "context" in rows.columns:
        return rows
    if column := _likely_market_column(header):
        setting = shlex.quote(f"data.columns.context={column}")
        way_out = f'If "{column}" tells markets apart, set {setting}.'
    else:
        way_out = "If a column tells markets apart, name it in data.columns.context."
    report.notes.append(
        f'There is no context column, so the log is read as one shop, "{ONE_SHOP}". {way_out}'
    )
    return rows.with_columns(context=pl.lit(ONE_SHOP, pl.Categorical))


def _likely_market_column(header: Sequence[str]) -> str | None:
    """A name such as `Country`, `store_id` or `StoreNo`, but not `shopper` or `capacity`."""
    for word in _MARKET_WORDS:
        for name in header:
            if word in map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)):
                return name
    return None

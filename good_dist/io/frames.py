"""Takes tables and columns that are already in memory: those of pandas, Polars and Arrow."""

import sys
from collections.abc import Iterable
from typing import Any

import polars as pl

from good_dist.io.columns import ColumnSpec
from good_dist.io.tables import tidy_column


def is_frame(value: object) -> bool:
    """Whether the value is a pandas or Polars DataFrame, a LazyFrame, or an Arrow table or record batch."""
    return isinstance(value, pl.LazyFrame) or hasattr(value, "columns")


def to_polars(frame: Any) -> pl.DataFrame:
    """The table in Polars. The named levels of a pandas index become columns."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if not _is_pandas(frame):
        return pl.DataFrame(frame)
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame.columns])
    return pl.DataFrame([_from_pandas(column).alias(str(name)) for name, column in frame.items()])


def read_frame(frame: Any, spec: ColumnSpec) -> pl.DataFrame:
    """The columns of `spec` under their roles' names, as `read_table` reads them from a file."""
    table = to_polars(frame)
    positions = spec.positions(table.columns, "The table")
    return pl.DataFrame([as_text(table.to_series(index)).alias(role) for role, index in positions.items()])


def as_text(values: Any) -> pl.Series:
    """One id or several as a series of text, which is how ids are stored."""
    if _is_pandas(values):
        values = _from_pandas(values)
    elif type(values).__module__.startswith("pyarrow") and isinstance(values, Iterable):
        values = pl.Series(values)
    if isinstance(values, pl.Series):
        return tidy_column(values.alias("id"))
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def _is_pandas(value: object) -> bool:
    """It does not import pandas, which is slow."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series | pandas.Index)


def _from_pandas(column: Any) -> pl.Series:
    """A column of Python objects becomes text, as it may mix numbers and strings, which Arrow refuses."""
    is_mixed = column.dtype == object or column.dtype == "category"
    return pl.Series(column.astype("string") if is_mixed else column)

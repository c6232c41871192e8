"""Reads `data.markets`, the user's description of the markets."""

import warnings
from collections.abc import Sequence
from functools import lru_cache

import polars as pl

from good_dist.config.schema import DataConfig
from good_dist.datasets.ids import blank_missing_words, refuse_rounded_ids
from good_dist.io.columns import ColumnSpec
from good_dist.io.files import content_fingerprint
from good_dist.io.tables import read_table
from good_dist.io.values import parse_numbers
from good_sharding.errors import UserError, listing
from good_sharding.spelling import join_spellings, plain_spelling, spelled_as


def read_markets(data: DataConfig, contexts: Sequence[str] = ()) -> pl.DataFrame | None:
    """A row for each market: its `context`, and every other column as text. None if there is no table.

    A market among the dataset's `contexts` is spelled as it is there. `data.contexts` is not applied: a row
    describes a group if it has the group's name.
    """
    if data.markets is None:
        return None
    table = _read_once(
        data.markets, data.columns.context, data.encoding, data.delimiter, content_fingerprint(data.markets)
    )
    known = pl.Series(contexts, dtype=pl.String)
    if "context" not in table:
        table = table.rename({_id_column(table, known, data): "context"})
    table = table.drop_nulls("context")
    refuse_rounded_ids(table["context"], data.markets)
    ids = spelled_as(join_spellings(table["context"]), known)
    table = pl.DataFrame([ids, *map(_with_plain_numbers, table.drop("context"))]).unique(maintain_order=True)
    if len(known) and not ids.is_in(known.implode()).any():
        warnings.warn(
            f"{data.markets} describes none of the data's markets, such as {listing(known, 3)}, so nothing "
            "can be learned from it.",
            stacklevel=1,
        )
    _refuse_disagreeing_rows(table, data.markets)
    return table


@lru_cache(maxsize=1)
def _read_once(
    location: str, context_column: str, encoding: str | None, delimiter: str | None, fingerprint: str
) -> pl.DataFrame:
    """The table as it is written. The `fingerprint` of its content only keys the cache."""
    names = {"context": [context_column, "context"]}
    settings = DataConfig(encoding=encoding, delimiter=delimiter)
    return read_table(location, ColumnSpec([], ["context"], names, data=settings, keeps_other_columns=True))


def _id_column(table: pl.DataFrame, known: pl.Series, data: DataConfig) -> str:
    """The first column, if it can be nothing but the markets' ids: no other names more of those `known`."""
    rows = table.unique()
    matches = [spelled_as(column, known).is_in(known.implode()).sum() for column in rows]
    first = rows.to_series()
    is_key = not first.has_nulls() and first.is_unique().all()
    if is_key and (known.is_empty() or matches[0] == max(matches) > 0):
        return first.name
    raise UserError(
        f'{data.markets} has no column "{data.columns.context}", and its first, "{first.name}", does not '
        f"name each market once. Its columns are {listing(table.columns)}. "
        f'Call that of the markets\' ids "{data.columns.context}".'
    )


def _with_plain_numbers(column: pl.Series) -> pl.Series:
    """The column, but if it holds only numbers, with `1200.5` for `1.200,5`, and null for `n/a`."""
    cells = blank_missing_words(column)
    if cells.cast(pl.Float64, strict=False).count() == cells.count():
        return cells if cells.count() else column
    try:
        return plain_spelling(parse_numbers(cells, "").cast(pl.String))
    except UserError:
        return column


def _refuse_disagreeing_rows(table: pl.DataFrame, location: str) -> None:
    repeated = table.filter(pl.col("context").is_duplicated())
    if repeated.is_empty():
        return
    context = repeated["context"][0]
    column = next(column for column in repeated.filter(context=context) if column.n_unique() > 1)
    first, second, *_ = column.fill_null("").unique(maintain_order=True)
    raise UserError(
        f'{location} describes "{context}" twice, with the {column.name} "{first}" and "{second}". '
        "Keep one row for each market."
    )

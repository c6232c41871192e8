"""Reads tables that describe products, by a text or by a vector."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from good_dist.datasets.ids import refuse_rounded_ids
from good_dist.io.columns import ColumnSpec
from good_dist.io.tables import read_table
from good_sharding.errors import UserError
from good_sharding.feature_pieces import Skipped

# The columns that are looked for if the user names none. A table that has both is read for its vectors.
USUAL_COLUMNS = {"vector": ["vector", "embedding"], "text": ["text", "description", "name"]}
QUOTED_CHARACTERS = 40  # of a row that a message can identify only by its contents


def read_product_table(
    paths: Sequence[Path | str], item_column: str, text_column: str | None, vector_column: str | None
) -> tuple[pl.DataFrame, list[Skipped]]:
    """Read tables into one of `item` and either `text` or `vector`. Also return what is left out, and why."""
    spec = _column_spec(item_column, text_column, vector_column)
    rows = pl.concat((read_table(path, spec) for path in paths), how="diagonal_relaxed")
    role = next((role for role in USUAL_COLUMNS if role in rows.columns), None)
    if role is None:
        raise UserError(
            f'{paths[0]} has no column "text" or "vector". Name one with --text-column or --vector-column.'
        )
    refuse_rounded_ids(rows["item"], rows)
    complete = rows.select("item", role).drop_nulls()
    if complete.is_empty():
        raise UserError(f"{paths[0]} has no row with both an item and a {role}.")

    items = rows.select("item").drop_nulls().unique()
    items_without_value = items.join(complete, on="item", how="anti")["item"].sort()
    values_without_item = rows.filter(pl.col("item").is_null())[role].drop_nulls()
    skipped = [Skipped(item, f"it has no {role}") for item in items_without_value]
    for value in values_without_item.to_list():
        excerpt = str(value)[:QUOTED_CHARACTERS]
        skipped.append(Skipped(f'a row with "{excerpt}"', "it has no item"))
    return complete, skipped


def parse_vectors(rows: pl.DataFrame, source: Path | str) -> NDArray[np.float32]:
    """Parse the column `vector` into [rows, width], from lists or text: `[0.5, 1]`, `0.5 1`, `0,5; 1`."""
    cells = rows["vector"]
    if cells.dtype == pl.String:
        cells = _split_numbers(cells)
    elif not isinstance(cells.dtype, pl.List | pl.Array) or cells.dtype.inner.is_nested():
        raise UserError(f"The vectors in {source} are of type {cells.dtype}. Give flat lists of numbers.")
    numbers = cells.cast(pl.List(pl.Float32), strict=False)

    widths = numbers.list.len().fill_null(0)
    width = widths[0]
    has_other_width = widths != width
    if has_other_width.any():
        row = has_other_width.arg_true()[0]
        raise UserError(
            f'In {source}, the vector of "{rows["item"][0]}" has {width} numbers, '
            f'and that of "{rows["item"][row]}" has {widths[row]}.'
        )
    if not width:
        raise UserError(f"The vectors in {source} hold no numbers.")

    vectors = np.ascontiguousarray(numbers.list.to_array(width).to_numpy())
    fits_float16 = (np.abs(vectors) <= np.finfo(np.float16).max).all(axis=1)
    if not fits_float16.all():
        row = int(fits_float16.argmin())
        raise UserError(
            f'In {source}, the vector of "{rows["item"][row]}" holds something other than '
            "numbers up to 65,504, the largest in float16."
        )
    return vectors


def _column_spec(item_column: str, text_column: str | None, vector_column: str | None) -> ColumnSpec:
    """Require the columns that the user has named, or else look for the usual ones."""
    required = {"item": [item_column]}
    if text_column:
        required["text"] = [text_column]
    if vector_column:
        required["vector"] = [vector_column]
    optional = {} if text_column or vector_column else USUAL_COLUMNS
    return ColumnSpec(
        list(required),
        list(optional),
        required | optional,
        keeps_places=True,
        way_out=lambda role, header: f"Name it with --{role}-column.",
    )


def _split_numbers(cells: pl.Series) -> pl.Series:
    """Split each text into the list of its numbers, which are still text."""
    cells = cells.str.strip_chars("[](){} ")
    has_other_separator = cells.str.contains(r"\d[\s;]+[-+\d]").any()
    if has_other_separator:  # then a comma between digits is a decimal one
        for _ in range(2):  # as the matches in `1,2,3` overlap
            cells = cells.str.replace_all(r"(\d),(\d)", "$1.$2")
    return cells.str.extract_all(r"[^\s,;]+")

"""Reads spreadsheets, in which one table often takes several sheets."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import polars as pl

from good_dist.io.columns import FILE, LINE, TITLE_LINES, ColumnSpec, Header, filled_cells
from good_dist.io.files import File


def read_workbook(stream: BinaryIO, file: File, spec: ColumnSpec) -> Iterator[pl.DataFrame]:
    """The columns of `spec` as text, with `FILE` and `LINE`, from each sheet that belongs to the table."""
    import fastexcel

    workbook = fastexcel.read_excel(stream.read())
    sheets = {name: _load_cells(workbook, name) for name in workbook.sheet_names}
    top_rows = {name: cells.head(TITLE_LINES).rows() or [()] for name, cells in sheets.items()}
    headers = {name: max(rows, key=spec.fit) for name, rows in top_rows.items()}
    best_header = max(headers.values(), key=spec.fit)
    for name, header in headers.items():
        sheet_name = f'The sheet "{name}" of {file}'
        if _belongs_to_table(header, best_header, spec):
            columns = {role: pl.nth(index) for role, index in spec.positions(header, sheet_name).items()}
            rows = sheets[name].select(pl.lit(sheet_name).alias(FILE), **columns).with_row_index(LINE, 1)
            yield rows.slice(top_rows[name].index(header) + 1)
        elif header:
            warnings.warn(f"{sheet_name} has other columns, and is not read.", stacklevel=1)


def _load_cells(workbook: Any, name: str) -> pl.DataFrame:
    """A sheet as text. A number of more digits than a cell holds is written as rounded: 1.2345e+18."""
    load = partial(workbook.load_sheet, name, header_row=None, skip_rows=0)
    cells: pl.DataFrame = load(dtypes="string").to_polars()
    for column in cells.get_columns():
        is_long = column.str.contains(r"^\d{17,}$")
        if is_long.any():
            is_number = load(dtypes="boolean").to_polars()[column.name].is_not_null()  # text is no boolean
            rounded = column.cast(pl.Float64, strict=False).cast(pl.String)
            cells = cells.with_columns(rounded.zip_with(is_long & is_number, column))
    return cells


def _belongs_to_table(header: Header, best_header: Header, spec: ColumnSpec) -> bool:
    """Whether a sheet must be read. If it then lacks a column, that is an error, and no rows go missing."""
    found, width = spec.fit(header)
    if (found, width) == spec.fit(best_header) or (header and spec.forbids_other_columns):
        return True
    # A sheet that is as wide, or lacks one column of many, is likely more of the same rows.
    return 2 < width == len(filled_cells(best_header)) or found >= max(len(spec.required) - 1, 2)

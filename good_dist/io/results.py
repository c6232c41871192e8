"""Writes the tables that users take away: Parquet, xlsx or delimited text."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
from fsspec.compression import compr
from fsspec.utils import infer_compression

from good_dist.io.columns import ColumnSpec
from good_dist.io.delimited import FORMULA
from good_dist.io.files import COMPRESSED, PARQUET, WORKBOOKS
from good_dist.io.tables import read_table
from good_sharding.errors import UserError
from good_sharding.publish import publish_file
from good_sharding.replacing import read_one_version

# Excel's limits: the rows under a header, and the characters in a cell.
XLSX_ROWS = 1_048_575
XLSX_CHARACTERS = 32_767
READ_ONLY_SUFFIXES = {*WORKBOOKS, ".zip"} - {".xlsx"}
RESULT_COLUMNS = ColumnSpec(
    required=["dst", "score"],
    optional=[
        *("src", "basket", "rank", "src_name", "dst_name", "reasons", "context"),
        *("baskets", "confidence", "lift", "affinity", "basis"),
    ],
    forbids_other_columns=True,
    say=lambda remark: None,
)


def check_replaceable(path: Path, columns: ColumnSpec = RESULT_COLUMNS) -> None:
    """Refuse an output path of a format that is not written, or that holds anything but earlier results."""
    if path.suffix.lower() in READ_ONLY_SUFFIXES:
        raise UserError(f"{path.suffix} files are not written. Write to .xlsx, .csv or .parquet.")
    if path.is_file() and path.stat().st_size:
        try:
            read_one_version(path, lambda file: read_table(file, replace(columns, only_checks_header=True)))
        except UserError:
            raise UserError(
                f"{path} holds something other than earlier results. Give another file."
            ) from None


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write a table in the format that the path's extension names. No cell will run as a formula."""
    write_batches([table], path)


def write_batches(batches: Iterable[pl.DataFrame], path: Path) -> None:
    """Write one table, as `write_table` does, from one or more parts that need not fit in memory together."""
    suffix = path.suffix.lower()
    with publish_file(path) as draft, draft.open("wb") as stream:
        if suffix in COMPRESSED:
            with compr[infer_compression(path.name)](stream, mode="wb") as compressing:
                _write(iter(batches), compressing, path.with_suffix("").suffix.lower())
        else:
            _write(iter(batches), stream, suffix)


def _write(batches: Iterator[pl.DataFrame], stream: BinaryIO, suffix: str) -> None:
    if suffix in PARQUET:
        _write_parquet(batches, stream)
    elif suffix == ".xlsx":
        _write_xlsx(batches, stream)
    else:
        separator = "\t" if suffix == ".tsv" else ","
        for number, batch in enumerate(batches):
            escaped = batch.with_columns(pl.col(pl.String).str.replace(f"^({FORMULA})", "'$1"))
            stream.write(escaped.write_csv(separator=separator, include_header=number == 0).encode())


def _write_parquet(batches: Iterator[pl.DataFrame], stream: BinaryIO) -> None:
    import pyarrow.parquet

    first = next(batches).to_arrow()
    with pyarrow.parquet.ParquetWriter(stream, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch.to_arrow())


def _write_xlsx(batches: Iterator[pl.DataFrame], stream: BinaryIO) -> None:
    import xlsxwriter

    table = next(batches)
    while len(table) <= XLSX_ROWS and (batch := next(batches, None)) is not None:
        table = table.vstack(batch)
    text_columns = [column for column in table if column.dtype == pl.String]
    has_long_cell = any((column.str.len_chars() > XLSX_CHARACTERS).any() for column in text_columns)
    if len(table) > XLSX_ROWS or has_long_cell:
        raise UserError(
            f"A spreadsheet holds {XLSX_ROWS:,} rows, and {XLSX_CHARACTERS:,} characters in a cell. These "
            "results do not fit. Write to .csv or .parquet."
        )
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, _write_text_cell)
        table.write_excel(workbook, sheet, float_precision=6)
    stream.write(content.getvalue())


def _write_text_cell(sheet: Any, *cell: Any) -> int:
    """Write a string as it is. Whatever its options, XlsxWriter would take `{=...}` for a formula."""
    return int(sheet.write_string(*cell))

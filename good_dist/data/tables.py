"""The one reader of every table that users bring: Parquet, a workbook or delimited text."""

import csv
import io
import itertools
import lzma
import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import polars as pl

from good_dist.data.columns import Wanted
from good_dist.data.sources import PARQUET, WORKBOOKS, File, source_files
from good_dist.data.values import by_value
from good_sharding.errors import UserError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
DELIMITERS = ",;\t|"
TITLE_LINES = 50  # how far down a header is looked for
FORMULA = r"'*[=+\-@\t\r]"  # what a spreadsheet would run, behind any number of our escapes


def read_table(source: str | Path, wanted: Wanted) -> pl.DataFrame:
    """The wanted columns under their roles' names, as trimmed text or as dates, with null for blanks."""
    frames = {path: _read_file(path, wanted) for path in source_files(source)}
    for role in wanted.optional:
        lacking = [path for path, frame in frames.items() if role not in frame.columns]
        if 0 < len(lacking) < len(frames):
            raise UserError(f"{lacking[0]} has no {role} column, but other files of {source} have one.")
    return pl.concat(frames.values(), how="diagonal_relaxed")


def _read_file(file: File, wanted: Wanted) -> pl.DataFrame:
    import fastexcel

    reader = (
        _read_parquet
        if file.suffix in PARQUET
        else _read_workbook
        if file.suffix in WORKBOOKS
        else _read_text
    )
    faults = (ValueError, EOFError, OSError, csv.Error, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
    try:
        with file.open() as stream:
            return pl.concat(
                (_tidy(each, wanted) for each in reader(stream, file, wanted)), how="diagonal_relaxed"
            )
    except (*faults, pl.exceptions.PolarsError, fastexcel.FastExcelError) as error:
        raise UserError(f"{file} cannot be read: {str(error).strip().splitlines()[0]}") from error


def _read_parquet(stream: BinaryIO, path: File, wanted: Wanted) -> Iterator[pl.DataFrame]:
    scan = pl.scan_parquet(stream)
    yield scan.select(_picks(wanted.positions(scan.collect_schema().names(), path))).collect()


def _read_workbook(stream: BinaryIO, path: File, wanted: Wanted) -> Iterator[pl.DataFrame]:
    """Every sheet that has the columns: a year's sales often take several."""
    import fastexcel

    book = fastexcel.read_excel(stream.read())
    sheets = []
    for name in book.sheet_names:
        cells = book.load_sheet(name, header_row=None, dtypes="string").to_polars()
        top = cells.head(TITLE_LINES).rows() or [()]
        header = max(top, key=wanted.fit)
        sheets.append((header, cells.slice(top.index(header) + 1)))
    best = max(wanted.fit(header) for header, _ in sheets)
    for header, body in sheets:
        if wanted.fit(header) == best:
            yield body.select(_picks(wanted.positions(header, path)))


def _read_text(stream: BinaryIO, path: File, wanted: Wanted) -> Iterator[pl.DataFrame]:
    import charset_normalizer
    import pandas as pd
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    with compr[infer_compression(path.name)](stream, mode="r") as file:
        readings = charset_normalizer.from_bytes(file.read(), cp_isolation=ENCODINGS, threshold=math.inf)
    # Not the likeliest, as it takes a few ids in Chinese for Windows-1252.
    text = min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default=None)
    if text is None:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    lines = io.TextIOWrapper(io.BytesIO(text.raw), text.encoding)
    del text
    title, delimiter, header = _find_header(
        itertools.islice(lines, 1 if wanted.header else TITLE_LINES), wanted
    )
    if wanted.header and len(header) != len(wanted.header):
        raise UserError(f"data.header names {len(wanted.header)} columns, and {path} has {len(header)}.")
    positions = wanted.positions(wanted.header or header, path)
    lines.seek(0)
    # Of the parsers at hand, pandas' takes stray quotes and mixed line ends, and never skips a bad row.
    options = {
        "sep": delimiter,
        "dtype": object,
        "na_filter": False,
        "skipinitialspace": True,
        "header": None,
    }
    for number, chunk in enumerate(pd.read_csv(lines, skiprows=title, chunksize=250_000, **options)):
        cells = pl.DataFrame({role: chunk[position].to_numpy() for role, position in positions.items()})
        yield cells.slice(0 if number or wanted.header else 1).with_columns(
            pl.col(each.name).str.replace(f"^'({FORMULA})", "$1")
            for each in cells
            if each.str.starts_with("'").any()
        )


def _find_header(lines: Iterable[str], wanted: Wanted) -> tuple[int, str, list[str]]:
    """The first line that names the most of our columns, as (lines above it, its delimiter, its cells)."""
    readings = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for number, line in enumerate(lines)
        for delimiter in DELIMITERS
    ]
    return max(readings, key=lambda reading: wanted.fit(reading[2]), default=(0, ",", []))


def _picks(positions: Mapping[str, int]) -> list[pl.Expr]:
    return [pl.nth(position).alias(role) for role, position in positions.items()]


def _tidy(frame: pl.DataFrame, wanted: Wanted) -> pl.DataFrame:
    """Ids are text, so that 123 in one file joins "123" in another."""

    def tidy(cells: pl.Series) -> pl.Series:
        if cells.name == "time" and isinstance(cells.dtype, pl.Datetime):
            return cells.dt.replace_time_zone(None)
        if cells.name == "vector" and cells.dtype.is_nested():
            return cells
        if cells.dtype.is_float():  # a column of whole numbers turns float as soon as it has a blank
            return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        text = cells.cast(pl.String).str.strip_chars().replace("", None)
        is_ascii = text.str.len_bytes().equals(text.str.len_chars())
        return text if is_ascii else by_value(text, lambda values: values.str.normalize("NFC"))

    frame = frame.select(map(tidy, frame)).with_columns(
        pl.col(role).cast(pl.Categorical) for role in wanted.coded if role in frame
    )
    return frame if wanted.keeps_blank_rows else frame.filter(pl.any_horizontal(pl.all().is_not_null()))

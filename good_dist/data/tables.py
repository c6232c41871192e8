"""Reads and writes every table that users bring or take away: Parquet, xlsx or delimited text."""

import csv
import glob
import io
import itertools
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from good_dist.data.values import by_value
from good_sharding.errors import UserError, listing, suggestion
from good_sharding.publish import publish_file

PARQUET = (".parquet", ".pq")
TABLES = {*PARQUET, ".xlsx", ".csv", ".tsv", ".txt"}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
DELIMITERS = ",;\t|"
TITLE_LINES = 50  # how far down a header is looked for
XLSX_ROWS = 1_048_575
_FORMULA = r"'*[=+\-@\t\r]"  # what a spreadsheet would run, behind any number of our escapes


@dataclass(frozen=True)
class Wanted:
    """The columns to read, by role. Letter case, spaces and underscores in a header do not matter."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # for roles that users may rename
    header: Sequence[str] = ()  # stands in for the header of a text file that has none
    coded: Sequence[str] = ()  # roles to return as Categorical, which takes a fraction of the memory
    way_out: str = "Set data.columns.{role}."  # how they rename one

    def locate(self, header: Sequence[str | None]) -> dict[str, list[int]]:
        """The positions in `header` of each role that it has."""
        cells = [_plain(cell or "") for cell in header]
        found: dict[str, list[int]] = {}
        for role in (*self.required, *self.optional):
            for name in self.names.get(role, [role]):
                if _plain(name) in cells:
                    found.setdefault(role, [i for i, cell in enumerate(cells) if cell == _plain(name)])
        return found

    def fit(self, header: Sequence[str | None]) -> tuple[int, int]:
        """Ranks candidate headers: by the required columns that they have, then by their width."""
        found = sum(role in self.required for role in self.locate(header))
        return found, sum(map(bool, header)) if found < len(self.required) else 0

    def positions(self, header: Sequence[str | None], path: Path) -> dict[str, int]:
        found = self.locate(header)
        present = [cell for cell in header if cell]
        for role in (*self.required, *self.optional):
            name = self.names.get(role, [role])[0]
            if role in self.required and role not in found:
                columns = f"Its columns are {listing(present)}." if present else "It is empty."
                way_out = f" {self.way_out.format(role=role)}" if role in self.names else ""
                if role == "basket" and "src" in map(_plain, present):
                    way_out = " For an edge list, set data.kind=edges."
                raise UserError(
                    f'{path} has no column "{name}". {columns}{suggestion(name, present)}{way_out}'
                )
            if len(found.get(role, ())) > 1:
                raise UserError(f'{path} has several columns named "{name}". Keep one.')
        return {role: positions[0] for role, positions in found.items()}


def source_files(source: str | Path) -> list[Path]:
    """The file, the tables in the folder, or the files that match the glob."""
    path = Path(source)
    if path.is_dir():
        files = [
            file
            for file in path.rglob("*")
            if TABLES & set(map(str.lower, file.suffixes[-2:]))
            and not any(part.startswith((".", "~$", "_")) for part in file.relative_to(path).parts)
        ]
    else:
        files = [path] if path.exists() else list(map(Path, glob.glob(str(source), recursive=True)))  # noqa: PTH207
    if not (files := sorted(file for file in files if not file.is_dir())):
        raise UserError(f"There is no table at {source}.")
    return files


def read_table(source: str | Path, wanted: Wanted) -> pl.DataFrame:
    """The wanted columns under their roles' names, as trimmed text or as dates, with null for blanks."""
    frames = {path: _read_file(path, wanted) for path in source_files(source)}
    for role in wanted.optional:
        lacking = [path for path, frame in frames.items() if role not in frame.columns]
        if 0 < len(lacking) < len(frames):
            raise UserError(f"{lacking[0]} has no {role} column, but other files of {source} have one.")
    return pl.concat(frames.values(), how="diagonal_relaxed")


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write in the format that the extension names. No cell of it runs as a formula in a spreadsheet."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx" and len(table) > XLSX_ROWS:
        raise UserError(f"{len(table):,} rows do not fit a spreadsheet. Write to .csv or .parquet.")
    with publish_file(path) as draft, draft.open("wb") as file:
        if suffix in PARQUET:
            table.write_parquet(file)
        elif suffix == ".xlsx":
            import xlsxwriter

            with xlsxwriter.Workbook(file, {"strings_to_formulas": False, "strings_to_urls": False}) as book:
                table.write_excel(book, float_precision=6)
        else:
            escaped = table.with_columns(pl.col(pl.String).str.replace(f"^({_FORMULA})", "'$1"))
            text = escaped.write_csv(separator="\t" if ".tsv" in path.suffixes else ",").encode()
            file.write(zlib.compress(text, wbits=31) if suffix == ".gz" else text)


def _plain(name: str) -> str:
    return re.sub(r"[\s_\ufeff]", "", name).casefold()


def _read_file(path: Path, wanted: Wanted) -> pl.DataFrame:
    import fastexcel

    suffix = path.suffix.lower()
    reader = _read_parquet if suffix in PARQUET else _read_xlsx if suffix == ".xlsx" else _read_text
    faults = (ValueError, EOFError, OSError, csv.Error, zlib.error, zipfile.BadZipFile)
    try:
        return pl.concat((_tidy(each, wanted.coded) for each in reader(path, wanted)), how="diagonal_relaxed")
    except (*faults, pl.exceptions.PolarsError, fastexcel.FastExcelError) as error:
        raise UserError(f"{path} cannot be read: {str(error).strip().splitlines()[0]}") from error


def _read_parquet(path: Path, wanted: Wanted) -> Iterator[pl.DataFrame]:
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    yield scan.select(_picks(wanted.positions(scan.collect_schema().names(), path))).collect()


def _read_xlsx(path: Path, wanted: Wanted) -> Iterator[pl.DataFrame]:
    """Every sheet that has the columns: a year's sales often take several."""
    import fastexcel

    book = fastexcel.read_excel(path)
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


def _read_text(path: Path, wanted: Wanted) -> Iterator[pl.DataFrame]:
    import charset_normalizer
    import fsspec
    import pandas as pd

    with fsspec.open(path, compression="infer", expand=False) as file:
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
            pl.col(each.name).str.replace(f"^'({_FORMULA})", "$1")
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


def _tidy(frame: pl.DataFrame, coded: Sequence[str]) -> pl.DataFrame:
    """Ids are text, so that 123 in one file joins "123" in another. Rows with nothing in them go."""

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
        pl.col(role).cast(pl.Categorical) for role in coded if role in frame
    )
    return frame.filter(pl.any_horizontal(pl.all().is_not_null()))

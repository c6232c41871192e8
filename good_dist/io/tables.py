"""The one reader of every table that users bring: Parquet, a workbook, JSON or delimited text."""

import csv
import lzma
import warnings
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from good_dist.io.columns import FILE, LINE, ColumnSpec
from good_dist.io.delimited import Choices, StrayQuoteError, decode, read_delimited
from good_dist.io.files import JSON_LINES, PARQUET, WORKBOOKS, File, source_files
from good_dist.io.values import by_value
from good_dist.io.workbooks import read_workbook
from good_sharding.errors import UserError, listing
from good_sharding.spelling import plain_spelling

# What the decompressors and the parsers raise on a file that is damaged, or is not what its name says.
_DAMAGE = (ValueError, EOFError, OSError, csv.Error, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def read_table(source: str | Path, spec: ColumnSpec) -> pl.DataFrame:
    """The rows of a file, a folder or a glob, with the columns of `spec` under their roles' names.

    Cells are trimmed text, or null if blank. Only a `time` of dates and a `vector` of lists keep their types.
    """
    import fastexcel

    tables: dict[str, pl.DataFrame] = {}
    empty_files = []
    files_by_choices: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for file in source_files(source):
        try:
            for member in file.members():
                choices: Choices = {}
                with member.open() as stream:
                    if not stream.read(1):
                        empty_files.append(member)
                        continue
                    stream.seek(0)
                    tables[member.name] = _read_file(stream, member, spec, choices)
                files_by_choices[tuple(choices)][member.name] = "".join(choices.values())
        except UnicodeDecodeError as error:
            excerpt = error.object[max(error.start - 20, 0) : error.end + 20]
            raise UserError(
                f"{file} cannot be read as {error.encoding} text, at {excerpt!r}. Save it as Parquet, or as "
                "CSV in UTF-8. If all of it is text in another encoding, set data.encoding."
            ) from error
        except (*_DAMAGE, pl.exceptions.PolarsError, fastexcel.FastExcelError) as error:
            raise UserError(f"{file} cannot be read: {str(error).strip().splitlines()[0]}.") from error
    if not tables:
        raise UserError(f"{source} has no columns. It is empty.")
    for file in empty_files:
        warnings.warn(f"{file} is empty.", stacklevel=1)
    for chosen, checks in files_by_choices.items():
        if chosen:
            spec.say(f"Read {listing(checks, 3)} {', '.join(chosen)}.{next(iter(checks.values()))}")
    for role in spec.optional:
        lacking = [name for name, table in tables.items() if role not in table.columns]
        if 0 < len(lacking) < len(tables):
            raise UserError(f"{lacking[0]} has no {role} column, but other files of {source} have one.")
    return pl.concat(_without_copies(tables), how="diagonal_relaxed")


def _without_copies(tables: Mapping[str, pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Each table once. A copy, in whatever format or order, would double the weights of its edges."""
    tables_of_length = Counter(len(table) for table in tables.values())
    name_by_checksum: dict[tuple[int, float], str] = {}
    for name, table in tables.items():
        original = name
        if len(table) > 0 and tables_of_length[len(table)] > 1:
            row_hashes = table.select(sorted(set(table.columns) - {FILE, LINE})).hash_rows()
            original = name_by_checksum.setdefault((len(table), int(row_hashes.sum())), name)
        if original == name:
            yield table
        else:
            warnings.warn(f"{name} has the same rows as {original}, and is not read.", stacklevel=1)


def _read_file(stream: BinaryIO, file: File, spec: ColumnSpec, choices: Choices) -> pl.DataFrame:
    """The rows of one file. A column that it lacks may come from its path."""
    in_path = {role: [*file.columns.values()][at[0]] for role, at in spec.matches([*file.columns]).items()}
    required = [role for role in spec.required if role not in in_path]
    spec = replace(spec, required=required, optional=list(dict.fromkeys([*in_path, *spec.optional])))
    constants = in_path | {FILE: file.name}

    is_parquet = stream.read(4) == b"PAR1"  # Hive and Athena give their files no extension
    stream.seek(0)
    if file.suffix in WORKBOOKS:
        return _tidy(read_workbook(stream, file, spec), constants, spec)
    if is_parquet or file.suffix in PARQUET:
        if spec.only_checks_header:
            scan = pl.LazyFrame(schema=pl.read_parquet_schema(stream))
        else:
            scan = pl.scan_parquet(stream.read())
        return _tidy(_select(scan, file, spec), constants, spec)
    with decode(stream, spec, choices) as text:
        if file.suffix in (*JSON_LINES, ".json"):
            content = text.read().lstrip().encode()
            read_json = pl.read_json if content.startswith(b"[") else pl.read_ndjson
            records = read_json(content, infer_schema_length=None)
            return _tidy(_select(records.lazy(), file, spec), constants, spec)
        try:
            return _tidy(read_delimited(text, file, spec, choices), constants, spec)
        except StrayQuoteError:
            if "with tabs between cells" not in choices:  # only such text often knows no quoting at all
                raise
            choices["with quotes as part of the text"] = ""
            return _tidy(read_delimited(text, file, spec, choices, has_quotes=False), constants, spec)


def _select(table: pl.LazyFrame, file: File, spec: ColumnSpec) -> Iterator[pl.DataFrame]:
    """The columns of `spec`, with `LINE`. A list of items makes a row for each, as do the lists beside it."""
    table = table.select(chain.from_iterable(starmap(_fields, table.collect_schema().items())))
    schema = table.collect_schema()
    # Other columns are kept as text, so one of lists or bytes is left out.
    is_text = [not (dtype.is_nested() or dtype == pl.Binary) for dtype in schema.dtypes()]
    roles = {*spec.required, *spec.optional}
    positions = spec.positions(schema.names(), file)
    positions = {role: index for role, index in positions.items() if role in roles or is_text[index]}
    table = table.select(**{role: pl.nth(index) for role, index in positions.items()}).with_row_index(LINE, 1)
    lists = [role for role, dtype in table.collect_schema().items() if dtype.is_nested()]
    rows = (table.explode(lists) if {"item", "dst"} & {*lists} else table).collect()
    yield from rows.iter_slices(10**6) if len(rows) else [rows]


def _fields(name: str, dtype: Any) -> list[pl.Expr]:
    """The column, or else each field of its records as a column such as `line_items.sku`."""
    column = pl.selectors.by_name(name).as_expr()
    if dtype == pl.Struct:
        return [column.struct.unnest().name.prefix(f"{name}.")]
    if dtype == pl.List and dtype.inner == pl.Struct:
        fields = [field.name for field in dtype.inner.fields]
        return [column.list.eval(pl.element().struct[field]).alias(f"{name}.{field}") for field in fields]
    return [column]


def _tidy(chunks: Iterable[pl.DataFrame], constants: Mapping[str, str], spec: ColumnSpec) -> pl.DataFrame:
    """The chunks in the form that `read_table` returns, with the `constants` for columns that they lack."""
    tidy = []
    for chunk in islice(chunks, 1 if spec.only_checks_header else None):
        chunk = chunk.with_columns(tidy_column(column) for column in chunk.drop(FILE, LINE, strict=False))
        if not spec.keeps_blank_rows:
            chunk = chunk.filter(pl.any_horizontal(pl.exclude(FILE, LINE).is_not_null()))
        chunk = chunk.with_columns(
            **{role: pl.lit(text) for role, text in constants.items() if role not in chunk}
        )
        chunk = chunk.cast({role: pl.Categorical for role in (*spec.categorical, FILE) if role in chunk})
        tidy.append(chunk if spec.keeps_places else chunk.drop(FILE, LINE))
    return pl.concat(tidy, how="diagonal_relaxed")


def tidy_column(column: pl.Series) -> pl.Series:
    """The column as trimmed, normalised text, so that 123 in one file joins "123" in another."""
    if column.name == "time" and isinstance(column.dtype, pl.Datetime):
        return column.dt.replace_time_zone(None)
    if column.name == "vector" and column.dtype.is_nested():
        return column
    if column.dtype.is_float() or column.dtype.is_decimal():  # as whole numbers become once one is blank
        return plain_spelling(column.cast(pl.String).replace("NaN", None))
    text = column.cast(pl.String).str.strip_chars_end("\0").str.strip_chars().replace("", None)
    is_ascii = text.str.len_bytes().equals(text.str.len_chars())
    return text if is_ascii else by_value(text, lambda values: values.str.normalize("NFC"))

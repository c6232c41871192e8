"""Reads delimited text: chardet names the encoding, and the `csv` module cuts the lines into cells.

The parsers of Polars and Arrow are faster, but refuse short rows, or the quote in `12" pizza`.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from typing import Any, BinaryIO, TextIO

import polars as pl

from good_dist.io.columns import LINE, TITLE_LINES, ColumnSpec
from good_dist.io.files import File
from good_sharding.errors import UserError

CODE_PAGES = [f"cp{number}" for number in (874, 932, 949, *range(1250, 1258))]
ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "big5", "euc-jp", *CODE_PAGES]
PRIORS = {"cp1252": 1.35, "cp1257": 0.5}  # or a few Western words are often taken for a neighbour's encoding
DELIMITERS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}  # by preference
FORMULA = r"'*[=+\-@\t\r]"  # what a spreadsheet would run, behind any number of our escapes
BATCH_ROWS = 2000  # so few are Python strings at a time that they stay in the processor's cache
CHUNK_BATCHES = 200  # which Polars then takes at once
_DECORATION = re.compile(r"```\w*|[-+=: ]{3,}|\(\d+ rows?( affected)?\)")  # of Markdown, or of an SQL client
_COMMENT = re.compile(r"[#%]+\s")  # but #1001 is an order's number
_END = "\0"  # a line put after the last, which only an open quote would swallow

Choices = dict[str, str]  # how a file was read, such as `as cp1250`, each with a way to check it
Row = tuple[str, ...]

csv.field_size_limit(2**31 - 1)


class WidthError(UserError):
    """The rows have more cells, or fewer, than `data.header` names."""


class StrayQuoteError(UserError):
    """A quote would make one cell of several rows."""


def decode(stream: BinaryIO, spec: ColumnSpec, choices: Choices) -> TextIO:
    """The text of a stream. `data.encoding` counts unless that is plainly Unicode."""
    import chardet

    # Ids, dates and repeats tell nothing of the encoding, and would drown the words that do.
    start = stream.readline()
    lines = islice((line for line in chain([start], stream) if not line.isascii()), 10 * BATCH_ROWS)
    words = dict.fromkeys(word for word in re.split(rb'[\s,;"]', b"".join(lines)) if not word.isascii())
    sample = start if b"\0" in start else b" ".join(words)
    guesses = chardet.detect_all(sample, True, include_encodings=ENCODINGS, compat_names=False)
    best = max(guesses, key=lambda guess: guess["confidence"] * PRIORS.get(str(guess["encoding"]), 1))
    encoding = best["encoding"] or "utf-8"
    if spec.data and spec.data.encoding and not (sample and encoding.startswith("utf")):
        encoding = spec.data.encoding
    if encoding != "utf-8":
        word = max(re.split(r"[\s,;|]", sample.decode(encoding, "ignore"))[:20], key=len)
        way_out = "set data.encoding" if spec.data else "save it as UTF-8"
        choices[f"as {encoding}"] = f' If "{word[:40]}" is garbled, {way_out}.'
    stream.seek(0)
    return io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)


def read_delimited(
    text: TextIO, file: File, spec: ColumnSpec, choices: Choices, has_quotes: bool = True
) -> Iterator[pl.DataFrame]:
    """The columns of `spec` under their roles' names, as text, and `LINE`, in chunks of rows."""
    text.seek(0)
    delimiter, header, skipped = _find_layout(list(islice(text, TITLE_LINES)), file, spec)
    if delimiter != "," and len(header) > 1:
        choices[f"with {DELIMITERS.get(delimiter, delimiter)} between cells"] = ""
    if spec.header and skipped:
        choices[f"from line {skipped + 1} on"] = ""
    positions = spec.positions(header, file)

    text.seek(0)
    lines = chain(islice(text, skipped, None), [_END])
    quoting: Any = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    batches = _read_batches(reader, skipped + 1, len(header), positions, file)
    while some_batches := list(islice(batches, CHUNK_BATCHES)):
        chunk = pl.concat(some_batches, rechunk=True)
        # Files that were joined end to end repeat their header. In a single column, its text may be an id.
        names = {role: header[index] for role, index in positions.items()}
        if len(names) > 1 and any(name in chunk[role] for role, name in names.items()):
            chunk = chunk.remove(pl.col(role).str.strip_chars('\ufeff"') == names[role] for role in names)
        # An apostrophe is what `write_table` puts before text that a spreadsheet would run.
        escaped = [role for role in names if chunk[role].str.starts_with("'").any()]
        yield chunk.with_columns(pl.col(role).str.replace(f"^'({FORMULA})", "$1") for role in escaped)


def _read_batches(
    reader: Any, first_line: int, width: int, positions: dict[str, int], file: File
) -> Iterator[pl.DataFrame]:
    """The cells at these `positions` in the rows of a `csv.reader`, with `LINE`."""
    line = first_line
    while rows := list(map(tuple, islice(reader, BATCH_ROWS))):
        numbers: Sequence[int] = range(line, first_line + reader.line_num)
        is_regular = line > first_line and len(numbers) == len(rows) and set(map(len, rows)) == {width}
        if not is_regular or width == 1:
            rows, numbers = _regular_rows(rows, line, width, reader.dialect.delimiter, file)
        line = first_line + reader.line_num
        cells = [
            pl.Series(role, list(map(itemgetter(at), rows)), pl.String) for role, at in positions.items()
        ]
        yield pl.DataFrame([*cells, pl.Series(LINE, list(numbers), pl.UInt32)])


def _find_layout(lines: list[str], file: File, spec: ColumnSpec) -> tuple[str, Sequence[str], int]:
    """The delimiter, the names of the columns, and the number of lines above the first row."""
    given = spec.data and spec.data.delimiter
    delimiters = [given] if given and given in "".join(lines) else list(DELIMITERS)
    parse = partial(csv.reader, skipinitialspace=True)
    rows = {mark: [next(parse([line.strip(" \n")], delimiter=mark)) for line in lines] for mark in delimiters}
    if not spec.header:
        candidates = [(mark, rows[mark][at], at + 1) for at in range(len(lines)) for mark in delimiters]
        return max(candidates, key=lambda layout: spec.fit(layout[1], layout[0] == " "), default=(",", [], 0))

    width = len(spec.header)
    data_lines = [at for at, line in enumerate(lines) if not _COMMENT.match(line)]
    fitting = {mark: [at for at in data_lines if len(rows[mark][at]) == width] for mark in delimiters}
    delimiter = max(delimiters, key=lambda mark: len(fitting[mark]))
    if len(fitting[delimiter]) * 2 < sum(bool(lines[at].strip()) for at in data_lines):
        last = lines[data_lines[-1]].strip()[:80]
        raise WidthError(f'data.header names {width} columns, and {file} has rows such as "{last}".')
    return delimiter, spec.header, min(fitting[delimiter], default=len(lines))


def _regular_rows(
    rows: list[Row], line: int, width: int, delimiter: str, file: File
) -> tuple[list[Row], list[int]]:
    """The rows that hold data, each with a cell for every column, and their lines. The first is at `line`."""
    regular, numbers = [], []
    for row in rows:
        text = delimiter.join(row)
        lines = text.count("\n") + 1
        # Between two stray quotes lie whole rows. But one delimiter a line is common in real text.
        has_whole_rows = text.count(delimiter) == lines * (width - 1) and width > 2
        if lines > 1 and (has_whole_rows or len(row) != width or text.endswith(_END)):
            opening = next(cell for cell in row if "\n" in cell).partition("\n")[0][:80]
            raise StrayQuoteError(f'{file}, line {line} has a stray quote before "{opening}". Remove it.')
        is_comment = _COMMENT.match(text) and (len(row) < width or delimiter == " ")
        if text != _END and not is_comment and not all(map(_DECORATION.fullmatch, filter(None, row))):
            if any(cell.strip() for cell in row[width:]):
                raise UserError(
                    f"{file}, line {line} has {len(row)} cells, more than its header: {text[:200].strip()}. "
                    "Quote the cells that hold the delimiter, or export the table with tabs between cells."
                )
            regular.append(row + ("",) * (width - len(row)))
            numbers.append(line)
        line += lines
    return regular, numbers

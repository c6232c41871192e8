"""Prints lists of recommendations: each product or basket on a line, and its partners in columns below."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import polars as pl
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from good_sharding.errors import plain
from good_sharding.periods import Period

MAX_WIDTH = 100  # in a wider line the eye loses its way from a name to its numbers
MIN_NAME_WIDTH = 20  # a narrower terminal has to wrap the lines itself
GAP = "  "
LEGEND = (
    "score: the chance of a basket with both. baskets: how many to expect. confidence: their share of the "
    "product's baskets. lift: times chance. affinity: the excess over chance, in units of noise."
)
# What follows the name of a product or a basket, by the `basis` of its list.
BASIS_MARKS = {
    "content": "no history: by content",
    "category": "no history: by category",
    "best sellers": "no history: best sellers",
}


def list_title(context: str, period: Period | None) -> str:
    """The title of a table of recommendations, such as `Bought together in north, 2024-01-01 to ...`."""
    return f"Bought together in {context}, {period}" if period else f"Best partners in {context}"


def print_recommendations(console: Console, title: str, lists: pl.DataFrame) -> None:
    """Print a result of `Forecast.recommend` or `Forecast.complete`. Long names are wrapped, never cut."""
    width = min(console.width, MAX_WIDTH)
    rows = lists.to_dicts()
    numbers = [_number_column(lists[name]) for name in _FORMATS if name in lists]
    header, *number_lines = (GAP + GAP.join(cells) for cells in zip(*numbers, strict=True))
    rank_width = len(str(lists["rank"].max() or 0)) + len(GAP)
    indent = " " * rank_width + GAP
    longest_name = max((cell_len(_label(row, "dst")) for row in rows), default=0)
    name_width = max(min(longest_name, width - len(indent) - len(header)), MIN_NAME_WIDTH)
    subject = "basket" if "basket" in lists else "product"

    text = Text("\n")
    for line in _wrap(console, title, width):
        text.append(f"{line}\n", "bold")
    header = f"{subject}, and partners".ljust(len(indent) + name_width) + header
    text.append(f"{header}\n{'─' * len(header)}\n")
    for row, number_line in zip(rows, number_lines, strict=True):
        if row["rank"] == 1:
            for line in _wrap(console, _heading(row), width):
                text.append(f"{line}\n", "bold")
        first, *rest = _wrap(console, _label(row, "dst"), name_width)
        text.append(f"{row['rank']:>{rank_width}}{GAP}{set_cell_size(first, name_width)}{number_line}\n")
        for line in rest:
            text.append(f"{indent}{line}\n")
        if row.get("reasons"):
            for line in _wrap(console, f"bought together in: {row['reasons']}", width - len(indent)):
                text.append(f"{indent}{line}\n", "dim")
    if "affinity" in lists:
        text.append("\n" + "\n".join(_wrap(console, LEGEND, width)), "dim")
    text.rstrip()
    console.print(text)


def format_score(score: float) -> str:
    """Three decimals or, where those would all be zero, the power of ten."""
    return f"{score:.3f}" if score >= 0.001 else f"{score:.0e}"


def format_amount(amount: float) -> str:
    """A count or a ratio with the digits that matter at its size, such as 1,909, 12.4, 0.37 or 4e-04."""
    size = abs(amount)
    if size >= 100:
        return f"{amount:,.0f}"
    if size >= 1:
        return f"{amount:.1f}"
    return f"{amount:.2f}" if size >= 0.01 else f"{amount:.0e}"


def format_share(share: float) -> str:
    """A percentage, with a decimal if it is small."""
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"


_FORMATS: dict[str, Callable[[float], str]] = {
    "score": format_score,
    "baskets": format_amount,
    "confidence": format_share,
    "lift": format_amount,
    "affinity": format_amount,
}


def _number_column(values: pl.Series) -> list[str]:
    """A column's name and then its values, right-aligned to one width."""
    cells = [values.name, *("" if value is None else _FORMATS[values.name](value) for value in values)]
    width = max(map(len, cells))
    return [cell.rjust(width) for cell in cells]


def _heading(row: Mapping[str, Any]) -> str:
    """The product or the basket that a list is for, with a mark if the list does not rest on its history."""
    heading = row["basket"] if "basket" in row else _label(row, "src")
    mark = BASIS_MARKS.get(row.get("basis", ""))
    return f"{heading} ({mark})" if mark else heading


def _label(row: Mapping[str, Any], side: str) -> str:
    """The id and the name of the row's `src` or `dst`."""
    return _one_line(f"{row[side]} {row[f'{side}_name'] or ''}".rstrip())


def _wrap(console: Console, text: str, width: int) -> Iterator[str]:
    """Break a text into lines of at most `width` cells, between words where it can."""
    text = _one_line(text)
    if cell_len(text) <= width:
        yield text
        return
    for line in Text(text).wrap(console, width, overflow="fold"):
        yield line.plain.rstrip()


def _one_line(text: str) -> str:
    return plain(text).replace("\n", " ").replace("\t", " ")

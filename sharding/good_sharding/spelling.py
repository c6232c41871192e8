"""The one rule for an id that programs write in several ways.

A spreadsheet turns `123` into `123.0`, and an East Asian keyboard into full-width digits. Those stand for
`123` wherever `123` is known too: in the same column, or in the table that they are looked up in.
"""

import re

import polars as pl

_ZERO_DECIMALS = r"^(-?\d+)\.0+$"
_NARROW = {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)} | {"\u3000": " ", "\u00a0": " "}


def plain_spelling(ids: pl.Series) -> pl.Series:
    """The ids with no zero decimals, full-width characters or no-break spaces."""
    return ids.str.replace_many(_NARROW).str.replace(_ZERO_DECIMALS, "$1")


def plain_id(text: str) -> str:
    """`plain_spelling` of a single id."""
    narrow = text if text.isascii() else text.translate(str.maketrans(_NARROW))
    return re.sub(_ZERO_DECIMALS, r"\1", narrow)


def spelled_as(ids: pl.Series, known: pl.Series) -> pl.Series:
    """The ids, each spelled as in `known` if only another spelling of it is there."""
    known = known.drop_nulls().sort()
    plain = plain_spelling(known)
    is_first = plain.is_first_distinct()
    respelled = plain_spelling(ids).replace_strict(
        plain.filter(is_first), known.filter(is_first), default=None, return_dtype=pl.String
    )
    return ids.zip_with(ids.is_in(known.implode()).fill_null(True) | respelled.is_null(), respelled)


def join_spellings(ids: pl.Series, groups: pl.Series | None = None) -> pl.Series:
    """The ids in their plain spelling if any is written in two ways, as in files from two programs.

    They stay as they are if one of the `groups`, such as a basket, holds both spellings: then they differ.
    """
    if ids.dtype.is_numeric():
        return ids
    written = ids.drop_nulls().unique()
    plain = plain_spelling(written.cast(pl.String))
    if plain.is_unique().all():
        return ids
    joined = ids.replace_strict(written, plain.cast(ids.dtype), default=None)
    if groups is not None:
        mentions = pl.DataFrame({"group": groups, "written": ids, "plain": joined}).drop_nulls().unique()
        if mentions.drop("written").is_duplicated().any():
            return ids
    return joined

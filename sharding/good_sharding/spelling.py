"""The one rule for ids that a spreadsheet has turned into floats: `123.0` and `123` are the same id."""

import polars as pl


def without_zero_decimals(ids: pl.Series) -> pl.Series:
    """The ids, with `123.0` and `123.00` written as `123`."""
    return ids.str.replace(r"^(-?\d+)\.0+$", "$1")


def spelled_as(ids: pl.Series, known: pl.Series) -> pl.Series:
    """The ids, each spelled as in `known` if it is there only with, or only without, zero decimals."""
    known = known.drop_nulls().sort()
    plain = without_zero_decimals(known)
    is_first = plain.is_first_distinct()
    respelled = without_zero_decimals(ids).replace_strict(
        plain.filter(is_first), known.filter(is_first), default=None, return_dtype=pl.String
    )
    return ids.zip_with(ids.is_in(known.implode()).fill_null(True) | respelled.is_null(), respelled)

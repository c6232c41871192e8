"""Finds what programs leave in a column of ids: their words for a missing value, and rounded numbers."""

import polars as pl

from good_dist.io.values import Origin, refuse_any

# What databases, spreadsheets, R and pandas write for a missing value, in capitals.
MISSING_WORDS = {"(NULL)", "NA", "N/A", "<NA>", "NAN", "NAT", "NONE", "NIL", "UNDEFINED", "-"}
MISSING_WORDS |= {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "0000-00-00", "0000-00-00 00:00:00"}
DATABASE_NULLS = {"NULL", "\\N", "__HIVE_DEFAULT_PARTITION__"}  # not even a market has such a name
MISSING_WORDS |= DATABASE_NULLS
_EXPONENT_FORM = r"^\d(?:[.,]\d+[eE]\+?|[eE]\+)\d\d$"  # 4.00123E+12, but not the article number 1e5
_KEPT_DIGITS = 15  # by a spreadsheet, which writes zeros for the rest
_FEW_IDS = 5  # may all end in zeros by chance


def blank_missing_words(column: pl.Series, words: set[str] = MISSING_WORDS) -> pl.Series:
    """The column with null in place of these words. The default is not for names: `NA` is one."""
    if column.dtype not in (pl.String, pl.Categorical):
        return column
    values = column.unique()
    is_word = values.cast(pl.String).str.to_uppercase().is_in(words)
    if not is_word.any():
        return column
    return column.set(column.is_in(values.filter(is_word).implode()).fill_null(False), None)


def refuse_rounded_ids(column: pl.Series, origin: Origin) -> None:
    """Refuse ids that have lost digits, as different ones would be taken for the same."""
    ids = column.drop_nulls().unique(maintain_order=True).cast(pl.String)
    rounded = ids.filter(ids.str.contains(_EXPONENT_FORM))
    long_ids = ids.filter(ids.str.len_bytes() > _KEPT_DIGITS)
    if len(long_ids) > _FEW_IDS and long_ids.str.contains(rf"^[1-9]\d{{{_KEPT_DIGITS - 1}}}0+$").all():
        rounded = long_ids
    fault = (
        "which a spreadsheet has rounded, so that different ids became one. Export the table again, "
        "with that column as text"
    )
    refuse_any(rounded, column, origin, fault)

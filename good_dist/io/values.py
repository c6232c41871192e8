"""Turns columns of text into numbers, and says where a value stands that cannot be read."""

from collections.abc import Callable

import polars as pl

from good_dist.io.columns import FILE, LINE
from good_dist.io.files import PARQUET, WORKBOOKS
from good_sharding.errors import UserError

Origin = str | pl.DataFrame  # where a column is from: the name of a table, or its rows with their places


def by_value(column: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Convert a column, each distinct value once and as text. A log has far fewer values than rows."""
    values = column.drop_nulls().unique(maintain_order=True)
    converted = convert(values.cast(pl.String))
    return column.replace_strict(values, converted, default=None, return_dtype=converted.dtype)


def place(rows: pl.DataFrame) -> str:
    """Where the first of these rows stands, such as `log.csv, line 12`."""
    has_rows = any(suffix in rows[FILE][0].lower() for suffix in (*PARQUET, *WORKBOOKS))
    return f"{rows[FILE][0]}, {'row' if has_rows else 'line'} {rows[LINE][0]}"


def refuse_any(values: pl.Series, column: pl.Series, origin: Origin, fault: str) -> None:
    """Refuse the first of these `values` of a column: `log.csv, line 3 has the weight "x", which ...`"""
    if len(values):
        where = origin if isinstance(origin, str) else place(origin.filter(column == values[0]))
        raise UserError(f'{where} has the {column.name} "{values[0]}", {fault}.')


def parse_numbers(column: pl.Series, origin: Origin, needs_size: bool = True) -> pl.Series:
    """Numbers with a decimal point or a decimal comma, and the other mark between thousands.

    1,234 is refused if no other number tells which is which, unless the caller needs only the signs.
    """

    def convert(text: pl.Series) -> pl.Series:
        bare = text.str.normalize("NFKC").str.replace_all(r"[\s'\u2019]", "")
        signed = bare.str.replace(r"^[\u2212\u2013](.*)|^\((.*)\)$|(.*)-$", "-$1$2$3")  # (4) and 4- are -4
        with_point, with_comma = _read_numbers(signed, ",", "."), _read_numbers(signed, ".", ",")
        if not needs_size:
            with_point = with_point.fill_null(with_comma)
        elif not with_point.has_nulls() and not with_comma.has_nulls():
            fault = "whose comma may mark decimals or thousands. Write it without one"
            refuse_any(text.filter(text.str.contains(",")), column, origin, fault)
        numbers = min(with_point, with_comma, key=pl.Series.null_count)
        is_number = numbers.cast(pl.Float32).is_finite().fill_null(False)
        refuse_any(text.filter(~is_number), column, origin, "which is not a number")
        return numbers

    return by_value(column, convert)


def _read_numbers(text: pl.Series, thousands: str, decimal: str) -> pl.Series:
    """The numbers under these two marks, or null where `thousands` does not group digits in threes."""
    is_well_grouped = text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?$")
    is_misgrouped = text.str.contains(thousands, literal=True) & ~is_well_grouped
    plain = text.str.replace_all(thousands, "", literal=True).str.replace(decimal, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(is_misgrouped, None)

"""Turns text into times on the wall clock, by tables of formats. A time zone is ignored."""

import re
from contextlib import suppress
from datetime import datetime
from functools import partial

import polars as pl

from good_dist.io.values import by_value

# The formats of a day, with single dashes for its separators: those that can be read only one way, and those
# that `data.date_order`, or a day past the 12th, must settle.
_CLEAR_DAYS = ["%Y-%m-%d", "%Y%m%d", "%Y-%B-%d", "%d-%B-%y", "%d-%B-%Y", "%B-%d-%y", "%B-%d-%Y", "%Y-%m"]
_DAYS_BY_ORDER = {"dmy": ["%d-%m-%y", "%d-%m-%Y"], "mdy": ["%m-%d-%y", "%m-%d-%Y"], "ymd": ["%y-%m-%d"]}
_CLOCKS = ["%I:%M:%S%p", "%I:%M%p", "%H:%M:%S", "%H:%M"]
CLOCK = r"(?i)(?:^|[T,\s]+)(\d\d?:\d\d(?::\d\d)?)(?:[.,]\d+)?\s*(?:([ap])\.?m\b)?.*$"  # and any zone after it
_WEEKDAY = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
COUNTED = "counted"  # the reading of numbers as times


def read_times(text: pl.Series, time_format: str | None) -> dict[str, pl.Series]:
    """The times under each reading, such as `dmy`, or null where that does not fit. Often there is one."""
    # Parquet and workbooks have them so, and most programs.
    plain = text.str.to_datetime("%F %T%.f", time_unit="us", strict=False)
    plain = plain.set(plain.dt.year() < 1000, None)
    if not plain.has_nulls():
        return {"plain": plain}
    if time_format and "%" in time_format:
        parsed = pl.Series([_strptime(cell, time_format) for cell in text], dtype=plain.dtype)
        return {time_format: parsed.fill_null(plain)}
    text = text.str.normalize("NFKC")
    counted = {COUNTED: _counted_times(text, time_format).fill_null(plain)}
    if time_format:
        return counted
    text = text.str.replace(r"^((?:19|20)\d{6})[T _]?(\d\d)(\d\d)(\d\d)?Z?$", "$1 $2:$3:$4")
    clock = text.str.extract(CLOCK, 1) + (text.str.extract(CLOCK, 2) + "m").fill_null("")
    since_midnight = by_value(clock.fill_null("0:00"), _read_clocks)
    day = text.str.replace(CLOCK, "")
    times = {
        order: by_value(day, partial(_read_days, order=order)) + since_midnight for order in _DAYS_BY_ORDER
    }
    is_clear = not times["dmy"].has_nulls() and all(map(times["dmy"].equals, times.values()))
    return {"clear": times["dmy"]} if is_clear else times | counted


def _strptime(text: str, time_format: str) -> datetime | None:
    with suppress(ValueError, re.error):
        return datetime.strptime(text, time_format).replace(tzinfo=None)
    return None


def _counted_times(text: pl.Series, time_format: str | None) -> pl.Series:
    """Unix times in UTC, and a spreadsheet's day numbers. With no `time_format`, only those since 1990."""
    number = pl.lit(text.str.replace(",", ".").cast(pl.Float64, strict=False))
    from_unix = number / 1000 ** ((number.log10() - 8) // 3).clip(0)  # in seconds, or down to nanoseconds
    from_excel = (number - 25569) * 86400
    seconds = {"unix": from_unix, "excel": from_excel}.get(time_format or "")
    if seconds is None:
        seconds = pl.coalesce(
            pl.when(guess.is_between(6.3e8, 2e9)).then(guess) for guess in (from_unix, from_excel)
        )
    return pl.select((seconds.round() * 1e6).cast(pl.Datetime("us"), strict=False)).to_series()


def _read_clocks(text: pl.Series) -> pl.Series:
    clocks = pl.coalesce(text.str.to_time(clock_format, strict=False) for clock_format in _CLOCKS)
    return pl.select(clocks.cast(pl.Duration("us"))).to_series()


def _read_days(text: pl.Series, order: str) -> pl.Series:
    """Each date in the first of the clear formats and this order's that fits it, or else null."""
    words = text.str.replace(_WEEKDAY, "").str.replace(r"(\d)(st|nd|rd|th)\b", "$1")
    dashed = words.str.replace_all(r"[\s/.,年月日년월일-]+", "-").str.strip_chars("-")
    attempts = []
    for day_format in [*_CLEAR_DAYS, *_DAYS_BY_ORDER[order]]:
        days = dashed.str.to_datetime(day_format, time_unit="us", strict=False)
        # The parser lets %Y take two digits, and would read 01-02-03 as a day of the year 1.
        starts_with_year = dashed.str.contains(r"^\d{4}(-|\d{4}$)")
        attempts.append(
            days.set((days.dt.year() < 1000) | (starts_with_year != (day_format[1] == "Y")), None)
        )
    return pl.select(pl.coalesce(attempts)).to_series()

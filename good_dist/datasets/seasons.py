"""Cuts a log's time into seasons, and puts an edge list's season labels in order."""

import math
import re
from bisect import bisect_right
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

import polars as pl

from good_dist.config.schema import DataConfig
from good_dist.datasets.cleaning import CleaningReport, count
from good_dist.datasets.stray_dates import TradingSpan, find_trading_span
from good_dist.io.values import place
from good_sharding.errors import UserError
from good_sharding.periods import Period

MAX_SEASONS = 1000  # more usually mean a mistyped year
MEAN_DAYS = {"d": 1, "w": 7, "mo": 30.436875}
NEGLIGIBLE_FRACTION = 0.1  # of a season: so few days without rows, at its end, are a weekend or a holiday
SPARE_STARTS = 6  # seasons worked out beyond an estimate from mean lengths, to be sure to cover the log
ONE_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Calendar:
    """Seasons of equal length that cover a log."""

    starts: list[date]  # each season's first day
    end: date  # the day after the last season
    next_end: date  # the day after the season that follows the last
    stub: bool  # whether the last season's rows span less than half of it. Only with `data.season_start`

    @property
    def labels(self) -> list[str]:
        """The name of each season, which is its first day."""
        return [start.isoformat() for start in self.starts]

    @property
    def forecast(self) -> Period | None:
        """The season after the last whole one, or None if no season is whole."""
        if not self.stub:
            return Period(self.labels[-1], self.end, self.next_end - ONE_DAY)
        if len(self.starts) == 1:
            return None
        return Period(self.labels[-2], self.starts[-1], self.end - ONE_DAY)

    def season(self, times: pl.Series) -> pl.Series:
        """The season of each time, from 0. Times outside the calendar get -1 or the number of seasons."""
        bounds = pl.Series([*self.starts, self.end])
        return bounds.search_sorted(times.dt.date(), side="right").cast(pl.Int32) - 1


def split_length(length: str) -> tuple[int, str]:
    """The number and the unit of a length of time, such as `2mo`."""
    unit = length.lstrip("0123456789")
    return int(length.removesuffix(unit)), unit


def season_days(length: str) -> float:
    """The mean number of days in a season of this length."""
    number, unit = split_length(length)
    return number * MEAN_DAYS[unit]


def make_calendar(baskets: pl.DataFrame, data: DataConfig, report: CleaningReport) -> Calendar:
    """Seasons counted back from the log's last day or `data.until`, or else from `data.season_start`.

    `baskets` has a row `receipt,raw_context,item,time` for each basket. A stray date that would change the
    seasons is refused, unless `data.since` or `data.until` names that very day.
    """
    days = baskets["time"].dt.date().unique().sort()
    detected = find_trading_span(baskets["time"])
    trading = TradingSpan(
        first=days[0] if days[0] == data.since else detected.first,
        last=days[-1] if days[-1] == data.until else detected.last,
    )
    calendar = _cut(days.filter(days.is_between(trading.first, trading.last)), data)

    if days[0] < trading.first:
        is_outside = days[0] < calendar.starts[0]
        if is_outside or _cut(days.filter(days <= trading.last), data) != calendar:
            raise _stray_date_error(baskets, "since", trading.first, report)
    if days[-1] > trading.last:
        is_outside = days[-1] >= calendar.end
        if is_outside or _cut(days, data) != calendar:
            raise _stray_date_error(baskets, "until", trading.last, report)
    _report_partial_seasons(calendar, trading, data, report)
    return calendar


def _cut(days: pl.Series, data: DataConfig) -> Calendar:
    """The calendar of a log that trades on these ascending days."""
    first_day = days[0]
    last_day = days[-1]
    if data.season_start == "first":
        _, unit = split_length(data.season)
        anchor = days.dt.truncate(f"1{unit}")[0]
    elif data.season_start:
        anchor = data.season_start
    else:
        _require_rows_until(last_day, data)
        last_day = data.until or last_day
        anchor = last_day + ONE_DAY

    *starts, end, next_end = _season_bounds(anchor, first_day, last_day, data.season)
    if not data.season_start:
        return Calendar(starts, end, next_end, stub=False)
    traded = last_day - days.filter(days >= starts[-1])[0] + ONE_DAY
    return Calendar(starts, end, next_end, stub=2 * traded < end - starts[-1])


def _season_bounds(anchor: date, first_day: date, last_day: date, length: str) -> list[date]:
    """The first days of the seasons that cover these days, and of the next two. One starts on `anchor`."""
    mean_days = season_days(length)
    seasons = math.ceil((last_day - first_day).days / mean_days)
    if seasons > MAX_SEASONS:
        raise UserError(
            f"The rows run from {first_day} to {last_day}, which makes {seasons:,} seasons of {length}; "
            f"the limit is {MAX_SEASONS:,}. Correct a mistyped date, or change data.until or data.season."
        )
    # Each start is counted from the anchor itself, so that February does not turn every 31st into a 28th.
    number, unit = split_length(length)
    earliest = math.floor((first_day - anchor).days / mean_days) - 1
    steps = range(earliest, earliest + seasons + SPARE_STARTS)
    offsets = pl.Series([f"{step * number}{unit}" for step in steps])
    starts: list[date] = pl.select(pl.lit(anchor).dt.offset_by(pl.lit(offsets))).to_series().to_list()
    return starts[bisect_right(starts, first_day) - 1 : bisect_right(starts, last_day) + 2]


def _require_rows_until(last_day: date, data: DataConfig) -> None:
    """Refuse a `data.until` so far past the log's end that the last season would be mostly empty."""
    if data.until and (data.until - last_day).days > season_days(data.season) / 2:
        raise UserError(
            f"Seasons are counted back from data.until={data.until}, but the trading before it ends on "
            f"{last_day}, which leaves most of the last season empty. Set data.until={last_day}, "
            "or leave it out."
        )


def _stray_date_error(
    baskets: pl.DataFrame, setting: Literal["since", "until"], trading_day: date, report: CleaningReport
) -> UserError:
    """The error that quotes the basket which lies farthest out, on the side that `setting` would cut off."""
    stray = baskets.sort("time", descending=setting == "until").row(0, named=True)
    day = stray["time"].date()
    earlier, later = sorted([day, trading_day])
    others = int(baskets["time"].dt.date().is_between(earlier, later, closed="none").sum())
    rows_lie = f"That row, and {count(others, 'other basket')} between, lie" if others else "That row lies"
    verb = "starts" if setting == "since" else "ends"
    where = report.source_name if report.days is None else place(report.days.filter(day=day))
    return UserError(
        f'In {where}, the row of basket "{stray["receipt"]}" with item "{stray["item"]}" in '
        f'"{stray["raw_context"]}" is dated {day}. {rows_lie} far from the trading, which {verb} on '
        f"{trading_day}. Correct the date if it is mistyped, or leave such rows out with "
        f"data.{setting}={trading_day}. If it is right, set data.{setting}={day}."
    )


def _report_partial_seasons(
    calendar: Calendar, trading: TradingSpan, data: DataConfig, report: CleaningReport
) -> None:
    """Tell the user if the log does not fill its first or its last season."""
    starts = calendar.starts
    if len(starts) > 1 and trading.first - starts[0] > NEGLIGIBLE_FRACTION * (starts[1] - starts[0]):
        report.notes.append(
            f"The first season is short, as the rows start on {trading.first}. It is only history."
        )
    setting = "data.season_start" if data.season_start else "data.until"
    way_out = f"Without {setting}, seasons end where the log does."
    final_day = calendar.end - ONE_DAY
    if calendar.stub:
        report.advice.append(
            f"The season from {starts[-1]} is a stub: its rows span less than half of it. They are not read, "
            f"and it is the season that gets forecast. {way_out}"
        )
    elif final_day - trading.last > NEGLIGIBLE_FRACTION * (calendar.end - starts[-1]):
        report.advice.append(
            f"The last season runs to {final_day}, and counts as whole, though its rows end on "
            f"{trading.last}. {way_out}"
        )


def order_seasons(labels: list[str], source_name: str) -> list[str]:
    """Sort an edge list's season labels by their numbers, provided that this is their order in time."""
    numbers = {label: _numbers_in(label) for label in labels}
    patterns = {re.sub(r"^-?\d+|\d+", "#", label) for label in labels}
    is_year_first = all(len(found) <= 1 or found[0] >= 1000 for found in numbers.values())
    are_distinct = len(set(numbers.values())) == len(labels)
    if len(patterns) > 1 or not is_year_first or not are_distinct:
        raise UserError(
            f'The order of the seasons in {source_name}, such as "{labels[0]}" and "{labels[-1]}", is not '
            "clear. Number them, or put the year first, as in 2024-Q1."
        )
    if len(labels) > MAX_SEASONS:
        raise UserError(f"{source_name} has {len(labels):,} seasons; the limit is {MAX_SEASONS:,}.")
    return sorted(labels, key=numbers.__getitem__)


def _numbers_in(label: str) -> tuple[int, ...]:
    """The numbers in a label. A dash is a minus sign only in a label that starts with one."""
    pattern = r"-?\d+" if label.startswith("-") else r"\d+"
    return tuple(int(number) for number in re.findall(pattern, label))

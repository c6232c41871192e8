"""The times of a log, in the ways in which people and programs write them."""

from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from good_dist.config.schema import DataConfig
from good_dist.datasets.cleaning import CleaningReport
from good_dist.datasets.log_times import parse_times
from good_dist.io.columns import FILE, LINE
from good_sharding.errors import UserError

TIMES = [datetime(2024, 2, 1, 0, 5), datetime(2024, 3, 31, 13, 30)]
SECONDS = [int(time.replace(tzinfo=UTC).timestamp()) for time in TIMES]


def read(files, report=None, **settings):
    """The times of `{file: texts}`, or of one file's texts. A file's market is its name up to any dash."""
    files = files if isinstance(files, dict) else {"log.csv": files}
    rows = [
        (file, line, Path(file).stem.partition("-")[0], str(text))
        for file, texts in files.items()
        for line, text in enumerate(texts, start=2)
    ]
    table = pl.DataFrame(rows, [FILE, LINE, "context", "time"], orient="row").cast({FILE: pl.Categorical})
    return parse_times(table, DataConfig(**settings), report or CleaningReport("log")).to_list()


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%f+01:00",
        "%Y-%m-%dT%H:%M+01:00[Europe/Oslo]",
        "%Y-%m-%d %H:%M:%S -0500",
        "%Y/%-m/%-d %-H:%M",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%Y, %I:%M:%S\u202f%p EST",
        "%d.%m.%Y %H:%M",
        "%d %b %y %H:%M",
        "%B %d, %Y %H:%M",
        "%Y%m%d %H:%M",
        "%Y%m%d%H%M%S",
        "%Y%m%d%H%M",
        "%Y%m%dT%H%M%SZ",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%A, %B %dth, %Y %H:%M",
        "%Y年%-m月%-d日 %H:%M",
    ],
)
def test_times_are_read_in_any_usual_format(spelling):
    assert read([time.strftime(spelling) for time in TIMES]) == TIMES


def test_a_month_is_its_first_day():
    assert read(["2024-01", "2024-12"]) == [datetime(2024, 1, 1), datetime(2024, 12, 1)]


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_unix_times_are_read_in_any_unit_and_one_is_shown(per_second):
    report = CleaningReport("log")
    assert read([seconds * per_second for seconds in SECONDS], report) == TIMES
    assert f"{SECONDS[0] * per_second} is 2024-02-01 00:05:00" in report.notes[0]


def test_a_spreadsheets_day_numbers_are_read():
    assert read(["45323.00347222", "45382,5625"]) == TIMES
    assert read(["45323"]) == [datetime(2024, 2, 1)]


def test_small_numbers_are_times_only_if_the_format_says_so():
    with pytest.raises(UserError, match=r'line 2 has the time "86400".*data\.time_format'):
        read(["86400"])
    assert read(["86400"], time_format="unix") == [datetime(1970, 1, 2)]
    assert read(["367"], time_format="excel") == [datetime(1901, 1, 1)]


def test_any_other_format_can_be_given():
    spelling = "%a %b %d %Hh%M %z %Y"
    texts = [time.strftime(spelling.replace("%z", "+0900")) for time in TIMES]
    assert read(texts, time_format=spelling) == TIMES
    with pytest.raises(UserError, match=r'line 4 has the time "soon", which does not fit data\.time_format'):
        read([*texts, "soon"], time_format=spelling)


def test_dates_that_read_two_ways_need_the_order():
    texts = ["01/02/2024", "03/03/2024"]
    with pytest.raises(UserError, match=r"data\.date_order=dmy or data\.date_order=mdy"):
        read(texts)
    assert read(texts, date_order="dmy")[0] == datetime(2024, 2, 1)
    assert read(texts, date_order="mdy")[0] == datetime(2024, 1, 2)
    with pytest.raises(UserError, match=r'"02/13/2024", which does not fit data\.date_order=dmy'):
        read([*texts, "02/13/2024"], date_order="dmy")


@pytest.mark.parametrize("bad", ["soon", "02/13/2024", "45123", "10:30", "14/02/2024 25:00"])
def test_a_time_that_is_no_date_is_quoted_with_its_place(bad):
    with pytest.raises(UserError, match=f'log.csv, line 4 has the time "{bad}"'):
        read(["13/02/2024", "14/02/2024", bad])


def test_each_file_settles_its_own_order():
    files = {
        "uk.csv": ["03/04/2024", "30/04/2024"],
        "us.csv": ["03/04/2024", "04/30/2024"],
        "web.csv": SECONDS,
    }
    assert [time.month for time in read(files)] == [4, 4, 3, 4, 2, 3]


def test_a_file_that_cannot_tell_follows_its_own_market_and_no_other():
    files = {"uk-1.csv": ["30/04/2024"], "uk-2.csv": ["01/05/2024"]}
    report = CleaningReport("log")
    assert read(files, report)[1] == datetime(2024, 5, 1)
    assert "uk-2.csv can be read two ways" in report.notes[0]

    files["us.csv"] = ["01/05/2024"]
    with pytest.raises(UserError, match=r"Every date in us\.csv can be read two ways"):
        read(files)
    assert read({name: files[name] for name in ("uk-1.csv", "us.csv")}, date_order="mdy")[1] == datetime(
        2024, 1, 5
    )

"""The forecast of a market's volume."""

from datetime import date, timedelta

import polars as pl
import pytest

from good_dist.families.pairs.volume import VolumeForecaster
from helpers import edge_list, job_of


def write_log(baskets_by_market):
    """Baskets of three products, so many in each month from January 2022."""
    rows = []
    for market, monthly_baskets in baskets_by_market.items():
        for month, baskets in enumerate(monthly_baskets):
            start = date(2022 + month // 12, month % 12 + 1, 1)
            end = (start + timedelta(days=31)).replace(day=1) - timedelta(days=1)
            for number in range(baskets):
                day = start + (end - start) * (number / (baskets - 1))
                rows += [
                    (f"{market}{month}-{number}", f"p{(number + step) % 9}", market, day) for step in range(3)
                ]
    pl.DataFrame(rows, ["basket", "item", "context", "time"], orient="row").write_csv("log.csv")
    return ["data.source=log.csv", "data.season=1mo"]


def forecast_of(*settings):
    job = job_of(*settings)
    (window,) = job.task.per_context(job.task.forecast)
    return VolumeForecaster(job, window).forecast(window.labels[0].context)


def test_a_markets_volume_is_its_recent_level():
    log = write_log({"old": [50] * 5, "shop": [90, 90, 14, 28, 42]})
    volume, is_assumed = forecast_of(*log, "task.targets=shop")
    baskets = (14 / 4 + 28 / 2 + 42) / 1.75
    assert volume == pytest.approx((baskets, 3 * baskets, 6 * baskets, 6 * baskets))
    assert not is_assumed


def test_last_years_peak_is_expected_again_even_of_a_market_that_opened_since():
    log = write_log({"old": [20] * 11 + [40] + [20] * 11, "shop": [0] * 18 + [10] * 5})
    assert forecast_of(*log, "task.targets=shop").volume.baskets == pytest.approx(20)


def test_a_new_market_is_assumed_to_be_like_the_median_one():
    log = write_log({"a": [10] * 4, "b": [200] * 4, "c": [30] * 4})
    volume, is_assumed = forecast_of(*log, "task.targets=opening")
    assert volume.baskets == pytest.approx(30)
    assert is_assumed


def test_an_edge_lists_volume_is_its_total_weight():
    rows = [
        (node, node + 1, context, season, 2.5) for node in range(8) for context in "xt" for season in range(4)
    ]
    source = edge_list(rows, "src,dst,context,season,weight")
    volume, _ = forecast_of(f"data.source={source}", "data.kind=edges", "task.targets=t")
    assert volume.baskets == pytest.approx(20)
    assert volume.weight_of_occurrence == pytest.approx(2.5)


def test_seasons_with_no_trade_lower_a_markets_volume():
    log = write_log({"old": [50] * 6, "shop": [35, 35, 35, 0, 35, 0]})
    assert forecast_of(*log, "task.targets=shop").volume.baskets == pytest.approx(35 / 2 / 1.75)


def test_a_market_that_has_long_been_closed_is_assumed_to_be_like_the_median_one():
    log = write_log({"old": [50] * 8, "shop": [9, 9, 9, 9, 0, 0, 0, 0]})
    volume, is_assumed = forecast_of(*log, "task.targets=shop")
    assert volume.baskets == pytest.approx(50)
    assert is_assumed


def test_a_new_market_has_the_mean_volume_of_those_that_it_is_like():
    log = write_log({"a": [10] * 4, "b": [200] * 4, "c": [30] * 4})
    volume, is_assumed = forecast_of(*log, "task.targets=opening", "task.like.opening=[b, c]")
    assert volume.baskets == pytest.approx(115)
    assert is_assumed


def test_a_new_market_starts_as_earlier_openings_did():
    established = {f"old{number}": [100] * 5 for number in range(9)}
    openings = {f"young{number}": [0, 0, 5 + number, 60, 60] for number in range(7)}
    volume, _ = forecast_of(*write_log(established | openings), "task.targets=opening")
    assert volume.baskets == pytest.approx(8)

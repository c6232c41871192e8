"""How many contexts a dataset may have, and how many the paper's models take."""

from datetime import datetime, timedelta

import polars as pl
import pytest

from good_dist.datasets import context_groups
from good_dist.datasets.cache import cache_folder
from good_sharding.errors import UserError
from helpers import dataset_of, job_of, shop_log


def many_stores(stores, seasons=1):
    """Write a log in which each store sells one basket of two products every ten days."""
    basket = pl.int_range(2 * stores * seasons) // 2
    pl.select(
        basket=basket,
        item=pl.int_range(2 * stores * seasons) % 7,
        context=pl.format("s{}", basket % stores),
        time=pl.lit(datetime(2024, 1, 1)) + basket // stores * timedelta(days=10),
    ).write_csv("log.csv")
    return "log.csv"


def test_ten_thousand_contexts_share_a_few_files():
    dataset = dataset_of(many_stores(10_000, seasons=3), "data.season=10d")
    assert (len(dataset.metadata.contexts), len(dataset.metadata.linked)) == (10_000, 30_000)
    assert dataset.total_sales(dataset.stats).sum() == 60_000
    files = [path for path in dataset.path.rglob("*") if path.is_file()]
    assert len(files) < 12
    assert sum(path.stat().st_size for path in files) < 40 * 60_000


def test_too_many_contexts_or_snapshots_are_refused(monkeypatch):
    with pytest.raises(UserError, match=r"20,001 contexts; the limit is 20,000.*data\.contexts"):
        dataset_of(many_stores(20_001))
    monkeypatch.setattr(context_groups, "MAX_SNAPSHOTS", 11)
    with pytest.raises(UserError, match=r"12 snapshots.*the limit is 11"):
        dataset_of(many_stores(4, seasons=3), "data.season=10d")


@pytest.mark.parametrize("model", ["good", "rgcn"])
def test_too_many_towers_are_refused_before_the_dataset_is_stored(model):
    job = [f"data.source={many_stores(1002, seasons=6)}", "data.season=10d", "task.targets=s0"]
    stored = set(cache_folder().glob("datasets/*/manifest.json"))
    with pytest.raises(UserError, match=r"there are 1,001.*the limit is 1,000.*good-pairs.*data\.contexts"):
        job_of(*job, f"model.name={model}")
    assert set(cache_folder().glob("datasets/*/manifest.json")) == stored


def test_one_market_is_for_siso_or_the_default_model():
    shop_log().filter(context="north").write_csv("log.csv")
    with pytest.raises(UserError, match=r'only "north".*good-pairs.*siso'):
        job_of("data.source=log.csv", "model.name=good")
    assert job_of("data.source=log.csv", "model.name=siso").task.targets == ["north"]

"""The built-in sources, and the table that they are rows of."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from good_dist.datasets.basket_log import from_baskets
from good_dist.datasets.cache import dataset_fingerprint
from good_dist.datasets.cleaning import CleaningReport
from good_dist.datasets.source_interface import Source
from good_dist.datasets.sources import SOURCES
from good_dist.jobs.settings import load_config
from good_sharding.errors import UserError
from good_sharding.snapshots import Snapshot
from helpers import dataset_of, dense, job_of, shop_log


def test_the_default_data_is_a_year_of_real_baskets_in_24_snapshots():
    job = job_of()
    metadata = job.dataset.metadata
    assert (len(metadata.contexts), metadata.whole_seasons) == (4, 6)
    assert sum(stats.edges for stats in job.dataset.stats.values()) > 5_000_000
    assert (job.task.targets, job.task.inputs) == (["small"], ["flagship", "large", "medium"])
    assert job.dataset.products.table["name"].str.contains("BANANAS").any()


def test_the_synthetic_graph_has_the_size_asked_for_and_heavy_tails():
    dataset = dataset_of("synthetic", "data.synthetic={nodes: 3000, edges: 120001, contexts: 3, seasons: 2}")
    assert (dataset.nodes, len(dataset.stats)) == (3000, 6)
    assert sum(stats.edges for stats in dataset.stats.values()) == 120001
    degrees = dataset.degrees([Snapshot("c1", 0)])
    assert degrees.max() > 20 * np.median(degrees)


def test_synthetic_contexts_share_their_communities():
    dataset = dataset_of("synthetic", "data.synthetic={nodes: 500, edges: 24000, community_size: 50}")
    community = dataset.products.table["name"].to_numpy()
    for context in dataset.metadata.contexts:
        src, dst = dense(dataset, Snapshot(context, 0)).nonzero()
        assert (community[src] == community[dst]).mean() > 0.6  # by chance, 0.1


def test_a_setting_that_the_synthetic_graph_would_ignore_is_refused():
    with pytest.raises(UserError, match=r"data\.exclude does nothing for a synthetic graph"):
        load_config(None, ["data.source=synthetic", "data.exclude=p1"])


class CornerShop(Source):
    is_built_in = True
    has_dates = True

    def default_targets(self, data):
        return ["north"]

    def fingerprint_values(self, data):
        return ["corner-shop", data.season]

    def read(self, data):
        rows = shop_log().with_columns(pl.col("time").str.to_datetime())
        return from_baskets(rows, None, data, CleaningReport("The corner shop"))


def test_a_new_built_in_source_is_one_class_and_one_row(monkeypatch):
    monkeypatch.setitem(SOURCES, "corner-shop", CornerShop())
    job = job_of("data.source=corner-shop")
    assert job.config.data.source == "corner-shop"
    assert (job.task.targets, job.task.inputs) == (["north"], ["east", "west"])


def test_a_folder_named_like_a_kind_of_data_is_read_as_a_path():
    assert load_config(None, ["data.source=edges"]).data.source == str(Path("edges").absolute())


@pytest.mark.parametrize(
    ("overrides", "fingerprint"),
    [
        ([], "eada5bd3a162afee"),
        (["data.source=synthetic", "data.synthetic.nodes=100"], "769f9c35d8a04a3a"),
        (["data.source=rows.csv", "data.season=1w", "data.catalog=rows.csv"], "c664c96cb4d5f51a"),
        (["data.source=rows.csv", "data.kind=edges", "data.test=rows.csv"], "6235de31f00b79c3"),
    ],
    ids=["journey", "synthetic", "baskets", "edges"],
)
def test_the_fingerprints_that_stored_runs_hold_do_not_change(overrides, fingerprint):
    Path("rows.csv").write_bytes(b"item\n1\n")
    data = load_config(None, [*overrides, "data.max_basket=200"]).data  # whose default goes by the model
    assert dataset_fingerprint(data, version=2) == fingerprint

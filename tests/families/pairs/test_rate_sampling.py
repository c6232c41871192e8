"""The samples of the rate objective stand for the whole catalogue without bias."""

import numpy as np
import polars as pl
import pytest
import torch

from good_dist.families.pairs.count_tables import KnownProducts
from good_dist.families.pairs.rate_sampling import Queries, RateSampler
from good_sharding.features import write_features
from good_sharding.snapshots import Snapshot
from helpers import SHOP, dense, model_of, shop_log

DRAWS = 3000
NORTH = torch.tensor([1])  # a batch with one slot, for the second of the labels


class Example:
    """A log in which `late` is first sold in the season of the labels, and `p5` is not sold in it."""

    def __init__(self):
        log = shop_log()
        is_last_season = pl.col("time") >= "2023-11"
        item = pl.when(is_last_season & (pl.col("item") == "p5")).then(pl.lit("late")).otherwise("item")
        log.with_columns(item=item).write_csv("log.csv")
        model = model_of(*SHOP)
        self.dataset = model.job.dataset
        window = next(window for window in model.job.task.refit if window.labels[0] == ("north", 5))
        known = KnownProducts(torch.from_numpy(self.dataset.known_products(4)))
        labels = [Snapshot("east", 5), window.labels[0]]
        self.sampler = RateSampler(self.dataset, model.feature_builder.archive.log, labels, known)
        self.graph = model.feature_builder.neighbours(window)
        self.counts = dense(self.dataset, window.labels[0])
        self.is_known = np.arange(self.dataset.nodes) != self.node_id("late")

    def node_id(self, item):
        return self.dataset.products.node_ids(pl.Series([item]))[0]

    def totals(self, node_ids, importance):
        """How many nodes the draws of each node represent together."""
        return np.bincount(node_ids.flatten(), importance.flatten(), minlength=self.dataset.nodes)


@pytest.mark.parametrize("item", ["p2", "p5"])
def test_a_querys_partners_represent_each_other_known_product_once_and_carry_its_count(item):
    example = Example()
    query = example.node_id(item)
    rows = torch.full((DRAWS,), query)
    queries = Queries(torch.arange(DRAWS), rows, slots=0 * rows, importance=torch.ones(DRAWS), linked=DRAWS)
    partners = example.sampler.partners(queries, NORTH, example.graph, key=1)

    expected = example.is_known & (np.arange(len(example.is_known)) != query)
    np.testing.assert_allclose(
        example.totals(partners.node_ids, partners.importance) / DRAWS, expected, atol=0.1
    )
    is_counted = partners.importance > 0
    np.testing.assert_array_equal(
        partners.counts[is_counted], example.counts[query, partners.node_ids[is_counted]]
    )


def test_sampled_nodes_represent_each_known_product_once_and_carry_its_share():
    example = Example()
    nodes = example.sampler.nodes(NORTH, 10 * DRAWS, key=1)
    np.testing.assert_allclose(example.totals(nodes.node_ids, nodes.importance), example.is_known, atol=0.02)
    shares = example.counts[:, example.is_known].sum(1) / example.counts.sum()
    np.testing.assert_allclose(nodes.degree_shares[:, 0], shares[nodes.node_ids], rtol=1e-5)


def test_a_cart_and_its_additions_make_up_a_real_basket():
    example = Example()
    carts, _, additions = example.sampler.carts(NORTH, DRAWS, example.graph, key=1)
    lines = example.dataset.table("baskets").filter(context="north", season=5).collect()
    late = example.node_id("late")
    baskets = {
        frozenset(nodes) - {late} for nodes in lines.group_by("basket").agg("node_id")["node_id"].to_list()
    }

    for cart in range(200):
        shown = set(carts.node_ids[carts.cart_index == cart].tolist())
        added = set(additions.node_ids[cart][additions.counts[cart] > 0].tolist())
        assert shown
        assert added
        assert shown.isdisjoint(added)
        assert shown | added in baskets
    others = example.is_known.sum() - carts.sizes
    assert (additions.importance.sum(1) / others).mean() == pytest.approx(1, abs=0.01)


def test_under_cold_start_dropout_the_warm_partners_stand_for_the_whole_catalogue():
    shop_log().write_csv("log.csv")
    write_features("features.zarr", ["p1", "p2"], [np.eye(2)], width=2)
    model = model_of(*SHOP, "data.features=features.zarr")
    batches = model.batches(model.job.task.training, model.graph)
    importance = torch.cat([batches.batch(number).labels.importance for number in range(1, 41)])
    assert (importance == 0).float().mean() > 0.08
    assert importance.sum(1).mean().item() == pytest.approx(model.job.dataset.nodes - 1, rel=0.03)

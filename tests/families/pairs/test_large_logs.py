"""What bounds the cost of a large log: sampled baskets, and a core of embedded products."""

import numpy as np
import polars as pl
import pytest
import torch

from good_dist.families.pairs import scorer as pair_scorer
from good_dist.families.pairs import thinning
from good_dist.families.pairs.archive import Past
from good_dist.retrieval import interface as retrieval
from helpers import SHOP, SMALL_GRAPH, model_of, shop_log


def test_a_best_sellers_sampled_baskets_give_unbiased_counts_and_a_rare_product_keeps_all():
    log = shop_log(baskets=1500, contexts=["north"], seasons=4)
    rare = pl.when(pl.col("item") == "p1", pl.int_range(pl.len()) % 20 == 0).then(pl.lit("rare"))
    log.with_columns(item=rare.otherwise("item")).write_csv("log.csv")
    model = model_of(*SHOP)
    archive = model.feature_builder.archive
    ages = archive.ages(Past.of(model.job.task.forecast))
    pools = torch.zeros_like(archive.log.facts.market)
    basket_nodes = archive.log.basket_nodes.to_scipy()
    whole = thinning.sample_baskets(archive.log, ages, pools, max_paths=2**30).to_scipy()
    sample = thinning.sample_baskets(archive.log, ages, pools, max_paths=25_000).to_scipy()

    assert (whole @ basket_nodes).sum() > 50_000
    assert 20_000 < (sample.sign() @ basket_nodes).sum() < 26_000
    counts, estimates = ((matrix @ basket_nodes).toarray() for matrix in (whole, sample))
    assert estimates.sum() == pytest.approx(counts.sum(), rel=0.04)
    np.testing.assert_allclose(estimates.diagonal(), counts.diagonal(), rtol=0.2)
    rare_id = model.job.dataset.products.node_ids(pl.Series(["rare"]))[0]
    np.testing.assert_array_equal(estimates[rare_id], counts[rare_id])


def test_only_the_best_sellers_get_embeddings_and_neighbours_and_every_product_is_scored():
    shop_log().write_csv("log.csv")
    model = model_of(*SHOP, "model.embedded_products=25")
    window = model.job.task.forecast
    (scorer,) = model.predict(window)
    node_ids = torch.arange(40)
    sales = torch.from_numpy(model.job.dataset.total_sales(window.past))
    is_embedded = scorer.table.similarity_of(node_ids).spectral.any(1)
    assert is_embedded.sum() == 25
    assert sales[is_embedded].min() >= sales[~is_embedded].max()
    edges = scorer.rates.neighbours.edges
    assert (edges.offsets.diff() > 0).equal(is_embedded)
    assert is_embedded[edges.columns].all()
    scores = scorer.score_pairs(*torch.cartesian_prod(node_ids, node_ids).T).view(40, 40)
    torch.testing.assert_close(scorer.score_all(node_ids), scores, atol=1e-4, rtol=1e-4)


def test_a_product_beyond_the_approximation_is_a_candidate_if_it_met_the_query(monkeypatch):
    monkeypatch.setattr(retrieval, "EXACT_NODES", 0)
    monkeypatch.setattr(retrieval, "MIN_CANDIDATES", 70)
    monkeypatch.setattr(retrieval, "CANDIDATES_PER_RANK", 1)
    monkeypatch.setattr(retrieval, "CANDIDATES_PER_ROOT", 1)
    monkeypatch.setattr(pair_scorer, "MAX_WHOLE_NODES", 100)
    monkeypatch.setattr(pair_scorer, "APPROXIMATED_NODES", 100)
    model = model_of(*SMALL_GRAPH, "data.synthetic.edges=4000")
    window = model.job.task.forecast
    (scorer,) = model.predict(window)
    node_ids = torch.arange(300)
    is_candidate = scorer.score_top_k(node_ids, lambda scores: scores, top=5) > retrieval.UNRANKED
    has_met = torch.from_numpy(model.job.dataset.rows(window.past, node_ids.numpy()).toarray() > 0)
    assert is_candidate[has_met].float().mean() > 0.95

from dataclasses import replace

import numpy as np
import pytest
import torch

from good_dist.families.pairs import best_sellers
from good_dist.retrieval import interface as retrieval
from helpers import SHOP, SMALL_GRAPH, edge_list, model_of, shop_log


def shop_model():
    shop_log().write_csv("log.csv")
    return model_of(*SHOP)


def directed_model():
    rows = np.random.default_rng(0).integers(0, [30, 30, 3, 4], (1500, 4))
    return model_of(
        f"data.source={edge_list(rows)}", "data.kind=edges", "data.directed=true", "task.targets=2"
    )


def link_model():
    shop_log().write_csv("log.csv")
    return model_of(*SHOP, "model.objective=links")


def perturbed_scorer(model):
    """The forecast's scorer, after noise has made the weights that start at zero matter too."""
    with torch.no_grad():
        for weight in model.network.parameters():
            weight.add_(0.1 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)))
    task = model.job.task
    return model.predict(task.per_context(task.forecast)[0])[0]


def assert_same_scores(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("build_model", "is_symmetric"), [(shop_model, True), (link_model, True), (directed_model, False)]
)
def test_score_all_equals_score_pairs_and_is_symmetric_unless_directed(build_model, is_symmetric):
    scorer = perturbed_scorer(build_model())
    node_ids = torch.arange(scorer.nodes)
    src, dst = torch.cartesian_prod(node_ids, node_ids).T
    scores = scorer.score_pairs(src, dst).view(scorer.nodes, scorer.nodes)
    assert_same_scores(scorer.score_all(node_ids), scores)
    assert_same_scores(scorer.score_all(node_ids, incoming=True), scores.T)
    assert torch.allclose(scores, scores.T, atol=1e-4) == is_symmetric


def test_generated_candidates_are_allowed_nodes_with_their_exact_scores(monkeypatch):
    monkeypatch.setattr(retrieval, "EXACT_NODES", 0)
    monkeypatch.setattr(retrieval, "MIN_CANDIDATES", 60)
    monkeypatch.setattr(retrieval, "CANDIDATES_PER_RANK", 1)
    monkeypatch.setattr(retrieval, "CANDIDATES_PER_ROOT", 1)
    scorer = perturbed_scorer(model_of(*SMALL_GRAPH))
    node_ids = torch.arange(300)

    def forbid_even_nodes(scores):
        return scores.index_fill_(1, node_ids[::2], -torch.inf)

    scores = scorer.score_top_k(node_ids, forbid_even_nodes, top=5)
    is_candidate = scores > retrieval.UNRANKED
    assert (is_candidate.sum(1) == 60).all()
    assert scores[:, ::2].isneginf().all()
    assert_same_scores(scores[is_candidate], scorer.score_all(node_ids)[is_candidate])


def test_a_rank_scores_the_pairs_of_its_local_nodes_and_refuses_the_rest():
    model = shop_model()
    window = model.job.task.forecast
    (full,) = model.predict(window)
    local_ids = torch.arange(1, 30, 3)
    baskets = replace(full.baskets, node_baskets=full.baskets.node_baskets.select_rows(local_ids))
    local = replace(full, baskets=baskets, local_ids=local_ids)

    partners = local_ids + 1
    torch.testing.assert_close(local.score_pairs(local_ids, partners), full.score_pairs(local_ids, partners))
    torch.testing.assert_close(local.score_all(local_ids), full.score_all(local_ids))
    for remote_id in (0, 5, 39):
        queries = torch.tensor([4, remote_id])
        with pytest.raises(ValueError, match=f"does not own node {remote_id}"):
            local.score_pairs(queries, local_ids[:2])
        with pytest.raises(ValueError, match=f"does not own node {remote_id}"):
            local.score_all(queries, incoming=True)


@pytest.mark.parametrize("directed", [False, True])
def test_a_best_sellers_rates_add_up_to_what_chance_gives_it(directed, monkeypatch):
    monkeypatch.setattr(best_sellers, "BEST_SELLERS", 1)
    scorer = perturbed_scorer(directed_model() if directed else shop_model())
    node_ids = torch.arange(scorer.nodes)
    rates = scorer.score_all(node_ids).exp()
    chance = scorer.demand.chance(node_ids[:, None], node_ids)
    if not directed:
        rates.fill_diagonal_(0)
        chance.fill_diagonal_(0)
    best_seller = scorer.table.encoding("src").log_degree_share.argmax()
    assert rates[best_seller].sum().item() == pytest.approx(chance[best_seller].sum().item(), rel=0.02)


def test_the_affinities_of_a_few_candidates_are_those_that_they_have_among_all():
    scorer = perturbed_scorer(shop_model())
    queries = torch.tensor([3, 17])
    scores = scorer.score_all(queries)
    is_candidate = (torch.arange(scorer.nodes) % 8 == 0).expand_as(scores)
    of_candidates = scorer.demand.affinities(scores.where(is_candidate, retrieval.UNRANKED), queries)
    of_all = scorer.demand.affinities(scores, queries)
    torch.testing.assert_close(of_candidates, of_all.where(is_candidate, retrieval.UNRANKED))


def test_no_pair_is_expected_in_more_baskets_than_either_of_its_products():
    model = shop_model()
    with torch.no_grad():
        model.network.rates.hidden_to_shares.bias[-1] = -3  # so that sales are forecast far too low
    scorer = perturbed_scorer(model)
    rates = scorer.score_all(torch.arange(scorer.nodes)).exp()
    caps = torch.minimum(scorer.demand.sales[:, None], scorer.demand.sales)
    assert 0.9 < (rates / caps).max() <= 1.0001

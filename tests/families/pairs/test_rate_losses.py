"""The losses of the rate objective, and the decoder of carts, against their formulas in float64."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from good_dist.families.pairs.cart_decoder import CartWeights, cart_terms, pool_cart_terms
from good_dist.families.pairs.decoder import DecodedPairs
from good_dist.families.pairs.encodings import Endpoint, NodeEncoding
from good_dist.families.pairs.inputs import CartLabels, NodeLabels, RateLabels
from good_dist.families.pairs.occurrence import Occurrence
from good_dist.families.pairs.rate_losses import cart_loss, node_loss, pair_loss, poisson_loss

OCCURRENCES = 300.0
SCALE = 0.8
SHAPE = 1.7
OCCURRENCE = Occurrence(*torch.tensor([SCALE, SHAPE], dtype=torch.float64).log())


@pytest.fixture
def random():
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.rand(shape, generator=generator, dtype=torch.float64)


def absence(rate):
    return stats.nbinom.pmf(0, SHAPE, SHAPE / (SHAPE + SCALE * rate))


def deviance(forecast, observed):
    return forecast - observed + (observed * math.log(observed / forecast) if observed else 0)


def test_the_chance_of_a_pair_is_that_of_a_negative_binomial_count_above_zero():
    rates = np.array([1e-6, 0.3, 5, 400])
    np.testing.assert_allclose(OCCURRENCE.probabilities(torch.tensor(rates).log()), 1 - absence(rates))


def test_a_link_models_sigmoid_is_the_occurrence_with_a_scale_and_a_shape_of_one():
    logits = torch.linspace(-20, 20, 9)
    torch.testing.assert_close(
        Occurrence(torch.tensor(0), torch.tensor(0)).probabilities(logits), logits.sigmoid()
    )


def test_the_loss_of_pairs_equals_its_formula(random):
    log_shares = -3 - 4 * random(5, 7)
    counts = (4 * random(5, 7) - 1).floor().clamp(min=0)
    counts[0] = 0  # a query with no links
    importance = 3 * random(5, 7)
    importance[1, 2] = 0
    query_importance = 9 * random(5)
    query_importance[2] = 0  # a query that cold-start dropout hit
    log_degree_shares = -3 * random(5)
    labels = RateLabels(
        counts,
        importance,
        query_importance,
        torch.tensor([OCCURRENCES], dtype=torch.float64),
        nodes=None,
        carts=None,
    )

    which = how_many = whether = links = 0
    for query in range(5):
        shares = log_shares[query].exp().numpy()
        weights = importance[query].numpy()
        total = float(counts[query].numpy() @ weights)
        represents = float(labels.query_importance[query])
        if represents:
            how_many += (math.log(shares @ weights) - log_degree_shares[query].item()) ** 2
        for share, weight, count in zip(shares, weights, counts[query].tolist(), strict=True):
            none = absence(share * OCCURRENCES)
            whether -= represents * weight * math.log(1 - none if count else none)
            if count:
                which -= weight * count / total * math.log(share / (shares @ weights))
                links += represents * weight
    expected = which / 4 + 0.5 * how_many / 4 + whether / links
    assert pair_loss(
        log_shares, log_degree_shares, labels, OCCURRENCE, lambda sums: sums
    ).item() == pytest.approx(expected)


def test_the_loss_of_nodes_equals_its_formula(random):
    forecasts = random(6, 3) / 10
    observed = (random(6, 3) / 10).where(random(6, 3) > 0.3, 0)
    nodes = NodeLabels(None, observed[:, :2], observed[:, 2], importance=random(6))
    labels = RateLabels(None, None, None, torch.tensor([OCCURRENCES], dtype=torch.float64), nodes, None)
    deviances = np.vectorize(deviance)(forecasts.numpy(), observed.numpy())
    expected = nodes.importance.numpy() @ deviances @ [0.5, 0.5, 1]
    assert node_loss(forecasts[:, :2].log(), forecasts[:, 2].log(), labels).item() == pytest.approx(expected)


def test_a_wild_forecast_has_a_finite_poisson_loss_that_still_pulls_it_down():
    log_forecast = torch.tensor([500.0], requires_grad=True)
    loss = poisson_loss(log_forecast, torch.tensor([0.1]))
    loss.backward()
    assert loss.isfinite()
    assert log_forecast.grad.item() == pytest.approx(0.9, abs=1e-4)


def test_the_ranks_terms_of_the_loss_of_carts_add_up_to_its_formula(random):
    scores = 3 * random(3, 6)
    is_added = (random(3, 6) > 0.5).double()
    importance = 2 * random(3, 6)
    sizes = torch.tensor([1, 3, 2])

    log_softmax = scores - (scores.exp() * importance).sum(1, keepdim=True).log()
    expected = np.mean(
        [np.average(-log_softmax[cart], weights=(is_added * importance)[cart]) for cart in range(3)]
    )
    lines_by_rank = [[0, 1], [1, 1, 2, 2], []]
    terms = [
        cart_loss(
            scores, CartLabels(None, torch.tensor(lines, dtype=torch.long), sizes, is_added, importance)
        )
        for lines in lines_by_rank
    ]
    assert sum(terms).item() == pytest.approx(expected)


def test_a_carts_scores_equal_their_formula(random):
    src_shares = -5 - 4 * random(3)
    dst_shares = -5 - 4 * random(4)
    logits = src_shares[:, None] + dst_shares + random(3, 4)
    evidence = random(2, 3, 4)
    weights = CartWeights(*(random(*shape) - 0.5 for shape in [(6, 5), (6,), (2, 6), (2, 5), (2,)]))

    def endpoint(shares):
        return Endpoint(NodeEncoding(None, None, None, shares[None], None, None, None, None, None), None)

    pairs = DecodedPairs(endpoint(src_shares[:, None]), endpoint(dst_shares[None]), evidence, logits)
    scores = pool_cart_terms(cart_terms(pairs, weights).sum(1, keepdim=True), torch.tensor([[3.0]]), weights)

    for v in range(4):
        calls = votes = 0
        for u in range(3):
            lift = logits[u, v] - src_shares[u] - dst_shares[v]
            x = torch.stack([lift, src_shares[u] / 2 + 4, dst_shares[v] / 2 + 4, *evidence[:, u, v]])
            g = weights.output @ (weights.hidden @ x + weights.hidden_bias).relu() + weights.linear @ x
            calls += math.exp(logits[u, v] - src_shares[u] + g[0])
            votes += g[1]
        expected = (1 + weights.exponents[0]) * math.log(calls) + votes / 3 ** (0.5 + weights.exponents[1])
        assert scores[0, v].item() == pytest.approx(expected.item())

"""Each baseline equals its dense formula, on only the baskets that its window may read."""

import itertools

import numpy as np
import pytest
import torch
from scipy.stats import chi2_contingency

from good_dist.distributed.world import World
from good_dist.evaluation import ease
from good_dist.evaluation.baselines import BaselineScorers
from good_dist.retrieval.carts import Carts, score_carts
from good_dist.retrieval.type_constraints import TypeConstraints
from helpers import SHOP, job_of, shop_log

CPU = torch.device("cpu")
NODE_IDS = torch.arange(40)
OTHERS = ~np.eye(40, dtype=bool)
CART = [3, 17, 20]


@pytest.fixture
def job():
    shop_log().write_csv("log.csv")
    return job_of(*SHOP)


def scorers_of(job):
    (window,) = job.task.per_context(job.task.test)
    return BaselineScorers(job, World(CPU)).for_window(window)


def baskets_before_the_test(job, seasons):
    """The 0/1 matrix [baskets, N] of all markets' last `seasons` before the test season."""
    lines = job.dataset.table("baskets").collect()
    lines = lines.filter(lines["season"].is_between(job.task.test.season - seasons, job.task.test.season - 1))
    _, rows = np.unique(lines["basket"], return_inverse=True)
    baskets = np.zeros((rows.max() + 1, job.dataset.nodes))
    baskets[rows, lines["node_id"]] = 1
    return baskets


def dense_ease(baskets, columns):
    gram = baskets.T @ (baskets / np.sqrt(baskets.sum(1, keepdims=True)))
    ridge = 100 + 5 * gram.diagonal().mean()
    inverse = np.linalg.inv(gram[np.ix_(columns, columns)] + ridge * np.eye(len(columns)))
    return np.eye(len(columns)) - inverse / inverse.diagonal()


def assert_scores(scorer, expected):
    src, dst = torch.from_numpy(OTHERS).nonzero().T
    assert scorer.score_all(NODE_IDS).numpy()[OTHERS] == pytest.approx(expected[OTHERS], rel=1e-4, abs=1e-7)
    assert scorer.score_pairs(src, dst).numpy() == pytest.approx(expected[OTHERS], rel=1e-4, abs=1e-7)


def assert_completes_by_the_sum_of(scorer, terms):
    carts = Carts(torch.zeros(len(CART), dtype=torch.int64), torch.tensor(CART), 1)
    one_type = TypeConstraints(torch.zeros_like(NODE_IDS), torch.ones(1, 1, dtype=torch.bool))
    expected = terms[CART].mean(0)
    expected[CART] = -np.inf
    assert score_carts(scorer, carts, one_type)[0].numpy() == pytest.approx(expected, rel=1e-4, abs=1e-7)


def test_the_log_likelihood_ratio_is_half_the_signed_g_statistic(job):
    baskets = baskets_before_the_test(job, seasons=3)
    expected = np.zeros((40, 40))
    for src, dst in itertools.combinations(range(40), 2):
        table = np.histogram2d(baskets[:, src], baskets[:, dst], bins=2)[0]
        test = chi2_contingency(table, correction=False, lambda_="log-likelihood")
        expected[src, dst] = np.sign(table[1, 1] - test.expected_freq[1, 1]) * test.statistic / 2
    assert expected.min() < 0
    assert_scores(scorers_of(job)["log_likelihood_ratio"], expected + expected.T)


def test_ease_equals_the_dense_inverse(job):
    weights = dense_ease(baskets_before_the_test(job, seasons=3), range(40))
    scorer = scorers_of(job)["ease"]
    assert_scores(scorer, weights + weights.T)
    assert_completes_by_the_sum_of(scorer, weights)


def test_ease_orders_pairs_beyond_the_best_sellers_by_their_counts(job, monkeypatch):
    monkeypatch.setattr(ease, "MAX_PRODUCTS", 25)
    baskets = baskets_before_the_test(job, seasons=3)
    best_sellers = np.argsort(-baskets.sum(0), kind="stable")[:25]
    weights = dense_ease(baskets, best_sellers)
    expected = ease.WEIGHT_PER_COUNT * baskets.T @ baskets
    expected[np.ix_(best_sellers, best_sellers)] = weights + weights.T
    assert_scores(scorers_of(job)["ease"], expected)


def test_counts_complete_a_cart_by_confidence_and_popularity_ignores_the_cart(job):
    baskets = baskets_before_the_test(job, seasons=5)
    scorers = scorers_of(job)
    assert_completes_by_the_sum_of(
        scorers["co_purchase_count"], baskets.T @ baskets / baskets.sum(0)[:, None]
    )
    shares = baskets_before_the_test(job, seasons=1).sum(0) / 60
    assert_completes_by_the_sum_of(scorers["popularity"], np.tile(shares, (40, 1)))


@pytest.mark.parametrize(
    ("targets", "own_history", "fits"), [("ab", "true", 2), ("ab", "false", 1), ("abcde", "true", 1)]
)
def test_targets_share_one_ease_if_they_read_the_same_baskets_or_are_many(targets, own_history, fits):
    shop_log(contexts=["east", *targets]).write_csv("log.csv")
    job = job_of(*SHOP, f"task.targets={list(targets)}", f"task.own_history={own_history}")
    baselines = BaselineScorers(job, World(CPU))
    windows = job.task.per_context(job.task.test)
    assert len({baselines.for_window(window)["ease"] for window in 2 * windows}) == fits

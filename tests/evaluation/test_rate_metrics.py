"""The metrics on counts, carts and probabilities equal plain loops, and are the same on two ranks."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from good_dist.evaluation.context_results import evaluate_scorer
from good_dist.evaluation.evaluation_set import EvaluationSet
from good_dist.evaluation.gains import HeldOutGains, ListGains
from good_dist.evaluation.held_out_season import HeldOutSeason
from good_dist.retrieval.carts import MAX_SHOWN
from good_dist.retrieval.demand import Demand
from good_dist.retrieval.exportable import ExportableScorer
from helpers import SHOP, assert_same_run, cli, dense, model_of, on_ranks, shop_log, summary

NODES = 40


class TableScorer(ExportableScorer):
    """Looks symmetric log rates up in a table, in which no two pairs tie."""

    device = torch.device("cpu")

    def __init__(self, counts, has_demand):
        noise = np.random.default_rng(0).random(counts.shape)
        self.rates = (0.3 * counts + 0.1) * (noise + noise.T)
        self.log_rates = torch.from_numpy(np.log(self.rates)).float()
        self.has_demand = has_demand

    @property
    def demand(self):
        degrees = torch.from_numpy(self.rates.sum(1)).float()
        return Demand(60, False, degrees, degrees, degrees, self.rates.sum()) if self.has_demand else None

    def score_pairs(self, src, dst):
        return self.log_rates[src, dst]

    def score_all(self, queries, incoming=False):
        return self.log_rates[queries]

    def probabilities(self, scores):
        return 1 - (-scores.double().exp()).exp()

    def head(self):
        return {}

    @classmethod
    def load(cls, folder, manifest, heads, device):
        return []


@pytest.fixture
def held_out():
    shop_log().write_csv("log.csv")
    model = model_of(*SHOP)
    window = model.job.task.test
    return EvaluationSet(HeldOutSeason(model.job, model.book, window.season), window.labels[0])


def counts_of(held_out):
    return dense(held_out.job.dataset, held_out.labels).astype(float)


def chance_of(counts):
    return np.outer(counts.sum(1), counts.sum(1)) / counts.sum()


def excess(counts):
    return (counts - chance_of(counts)) / np.sqrt(chance_of(counts) + 1)


def shrunk_excess(rates):
    squared = (rates - chance_of(rates)) ** 2
    return excess(rates) * squared / (squared + (chance_of(rates) / 4) ** 2)


def top_ten(scores, excluded):
    return [node for node in np.argsort(-scores) if node not in excluded][:10]


def dcg(gains):
    return sum(gain / np.log2(rank + 2) for rank, gain in enumerate(gains))


def share_of_best(scores, gains, queries):
    got = sum(dcg(gains[query, top_ten(scores[query], [query])]) for query in queries)
    best = sum(dcg(gains[query, top_ten(gains[query], [query])]) for query in queries)
    return got / best


@pytest.mark.parametrize("has_demand", [True, False])
def test_metrics_of_lists_equal_a_plain_loop(held_out, has_demand):
    counts = counts_of(held_out)
    scorer = TableScorer(counts, has_demand)
    result = evaluate_scorer(held_out, scorer, threshold=0)
    queries = np.flatnonzero(counts.sum(1))
    default_order = shrunk_excess(scorer.rates) if has_demand else scorer.rates
    assert result.metrics["baskets@10"] == pytest.approx(share_of_best(scorer.rates, counts, queries))
    assert result.metrics["affinity@10"] == pytest.approx(
        share_of_best(default_order, excess(counts), queries)
    )
    assert ("calibration" in result.metrics) == has_demand

    listings = Counter(node for query in queries for node in top_ten(default_order[query], [query]))
    assert result.metrics["commonest_partner@10"] == max(listings.values()) / len(queries)
    assert listings[result.commonest_partner.node_id] == max(listings.values())


@pytest.mark.parametrize("scores", [[0, 0, 0, 0, 0], [1, 0, 1, 0, 2], [1, 1, -np.inf, 0, 0]])
def test_gains_average_over_every_way_to_break_the_ties(scores, monkeypatch):
    monkeypatch.setattr("good_dist.evaluation.gains.LIST_LENGTH", 3)
    counts = np.array([5.0, 0, 9, 1, 2])
    orders = [sorted(nodes, key=lambda node: -scores[node]) for nodes in itertools.permutations(range(5))]
    row = torch.tensor([scores]).float()
    gains = ListGains.from_scores(
        row, row, HeldOutGains.of(torch.from_numpy(counts)[None], torch.zeros(1, 5), row.isneginf())
    )
    assert gains.by_baskets.item() == pytest.approx(np.mean([dcg(counts[order[:3]]) for order in orders]))


def test_carts_are_real_baskets_and_their_metric_equals_a_plain_loop(held_out):
    scorer = TableScorer(counts_of(held_out), has_demand=False)
    lines = (
        held_out.job.dataset.table("baskets").filter(context="north", season=held_out.labels.season).collect()
    )
    carts = held_out.carts
    assert set(carts.shown.sum(1)) <= set(range(1, MAX_SHOWN + 1))
    assert len(carts.ids) == held_out.job.dataset.stats[held_out.labels].baskets
    values = []
    for index, basket in enumerate(lines["basket"].unique(maintain_order=True)):
        shown = carts.shown[[index]].indices.tolist()
        hidden = carts.hidden[[index]].indices.tolist()
        assert sorted(shown + hidden) == lines.filter(basket=basket)["node_id"].to_list()
        guesses = top_ten(np.log(scorer.rates[shown]).mean(0), shown)
        values.append(dcg(node in hidden for node in guesses) / dcg([1] * len(hidden)))
    assert evaluate_scorer(held_out, scorer, threshold=0).metrics["cart@10"] == pytest.approx(np.mean(values))


def test_calibration_and_the_reliability_curve_estimate_sums_over_all_pairs(held_out):
    counts = counts_of(held_out)
    scorer = TableScorer(counts, has_demand=True)
    result = evaluate_scorer(held_out, scorer, threshold=0)
    pairs = np.triu_indices(NODES, 1)
    probabilities = 1 - np.exp(-scorer.rates[pairs])
    is_link = counts[pairs] > 0
    assert result.metrics["calibration"] == pytest.approx(probabilities.sum() / is_link.sum(), rel=0.02)

    in_bin = (probabilities > 0.1) & (probabilities <= 0.2)
    curve = result.reliability_curve
    (point,) = (point for point in zip(*curve, strict=True) if 0.1 < point[0] <= 0.2)
    assert point == pytest.approx((probabilities[in_bin].mean(), is_link[in_bin].mean()), rel=0.1)


def test_accuracy_predicts_a_link_above_the_mean_rate(held_out):
    scorer = TableScorer(counts_of(held_out), has_demand=True)
    pairs = held_out.pairs
    is_predicted = scorer.rates[pairs.src, pairs.dst] > scorer.rates.mean()
    expected = np.mean(is_predicted == pairs.is_link.numpy())
    assert evaluate_scorer(held_out, scorer, threshold=0).metrics["accuracy"] == pytest.approx(expected)


def test_two_ranks_measure_the_same_as_one_in_tables_of_100_columns():
    shop_log().write_csv("log.csv")
    job = [*SHOP, "train.max_steps=3"]
    on_ranks(2, *job, "run.dir=two")
    output = cli("train", *job, "run.dir=one")
    assert_same_run("two", "one")
    assert {"baskets@10", "affinity@10", "cart@10", "ndcg@20", "roc_auc"} == set(
        summary("one")["leads"]["test"]["north"]
    )
    assert max(len(line) for line in output.splitlines() if line.startswith("log-likelihood")) <= 100

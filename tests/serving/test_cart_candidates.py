"""Carts that are completed from candidates get the lists of scoring every product."""

import pytest
import torch

from good_dist.retrieval import cart_candidates
from good_dist.retrieval.carts import Carts
from good_dist.retrieval.demand import Demand
from good_dist.retrieval.exportable import ExportableScorer
from good_dist.retrieval.type_constraints import TypeConstraints
from good_dist.serving.rules import AtMost, Exclude, Pin, Rules
from good_dist.serving.target_model import TargetModel

NODES = 20_000
TOP = 10
NODE_IDS = torch.arange(NODES)
RULES = {
    "none": [],
    "stock": [Exclude(NODE_IDS % 3 > 0)],
    "less stock than a list": [Exclude(NODE_IDS >= 6)],
    "pin": [Pin(torch.tensor([NODES - 2]), {})],
    "a quota that the candidates cannot fill": [AtMost((NODE_IDS - (NODES - 20)).clamp(min=0), 1)],
}


class LowRank(ExportableScorer):
    """A pair's log rate is a dot product plus the partner's log sales. The approximation is noisy."""

    device = torch.device("cpu")

    def __init__(self):
        random = torch.Generator().manual_seed(0)
        self.vectors = torch.randn(NODES, 8, generator=random) * 0.3
        self.noise = torch.randn(NODES, generator=random) * 0.2
        self.sales = 1000 / (NODE_IDS + 10.0)
        self.scanned = 0

    @property
    def demand(self):
        return Demand(1000.0, False, self.sales, self.sales, self.sales, float(self.sales.sum()))

    def score_pairs(self, src, dst):
        return (self.vectors[src] * self.vectors[dst]).sum(-1) + self.sales[dst].log()

    def score_all(self, queries, incoming=False):
        self.scanned += len(queries)
        return self.score_pairs(queries[:, None], NODE_IDS)

    def approximate_scores(self, queries):
        return self.score_pairs(queries[:, None], NODE_IDS) + self.noise + queries[:, None] % 7

    def candidate_cart_terms(self, queries, candidates):
        return self.score_pairs(queries[:, None], candidates)[None]

    def cart_probabilities(self, scores):
        return scores.double().softmax(1)

    def head(self):
        return {}

    @classmethod
    def load(cls, folder, manifest, heads, device):
        return [cls()]


@pytest.mark.parametrize("types", [1, 2])
@pytest.mark.parametrize("name", RULES)
def test_two_stages_equal_one(monkeypatch, name, types):
    linked_types = ~torch.eye(2, dtype=torch.bool) if types == 2 else torch.ones(1, 1, dtype=torch.bool)
    target = TargetModel(LowRank(), TypeConstraints(NODE_IDS % types, linked_types), NODE_IDS)
    carts = Carts(torch.tensor([0, 1, 1, 2, 2, 2]), torch.tensor([0, 3, 501, 7, 8, 9000]), 3)
    best = target.top_additions(carts, TOP, Rules(RULES[name]))
    assert (target.scorer.scanned == 0) == (name in ("none", "stock", "pin"))

    monkeypatch.setattr(cart_candidates, "EXACT_NODES", NODES)
    exact = target.top_additions(carts, TOP, Rules(RULES[name]))
    is_filled = exact.scores.isfinite()
    assert best.node_ids[is_filled].equal(exact.node_ids[is_filled])
    torch.testing.assert_close(best.scores, exact.scores)
    torch.testing.assert_close(
        best.probabilities[is_filled], exact.probabilities[is_filled], rtol=0.1, atol=0
    )

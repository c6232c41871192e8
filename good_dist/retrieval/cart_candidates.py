"""Completes carts in a large catalogue in two stages, as `TwoStageScorer` does for a single product."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from good_dist.retrieval.carts import Carts
from good_dist.retrieval.demand import Demand
from good_dist.retrieval.interface import CANDIDATES_PER_RANK, EXACT_NODES, Restriction, query_batches
from good_dist.retrieval.type_constraints import TypeConstraints

MIN_CANDIDATES = 512
SAMPLES = 512  # of the other nodes, which stand for them all in the sum that a softmax divides by


@runtime_checkable
class TwoStageCartScorer(Protocol):
    """An `ExportableScorer` that can propose candidates, and compute its `cart_terms` for those alone."""

    @property
    def cart_channels(self) -> int:
        """As in `Scorer`."""

    def approximate_scores(self, queries: Tensor) -> Tensor:
        """Return cheap scores [Q, N], which may be off by a constant for each query."""

    def candidate_cart_terms(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return the `cart_terms` [T, Q, M] of each query with its own candidates [Q, M]."""

    def pool_cart_terms(self, sums: Tensor, sizes: Tensor) -> Tensor:
        """As in `Scorer`."""

    def cart_probabilities(self, scores: Tensor) -> Tensor:
        """As in `ExportableScorer`."""


class ScoredCandidates(NamedTuple):
    """M candidates for each of C carts."""

    node_ids: Tensor  # [C, M]
    scores: Tensor  # [C, M]: those of `score_carts`, or -inf for a forbidden node
    probabilities: Tensor  # [C, M], whose common divisor is an estimate


def candidate_count(nodes: int, top: int) -> int | None:
    """The number of candidates for a cart, or None if they would not spare most of the exact scores."""
    count = max(MIN_CANDIDATES, CANDIDATES_PER_RANK * top)
    return count if nodes > max(EXACT_NODES, 4 * count) else None


def score_cart_candidates(
    scorer: TwoStageCartScorer,
    demand: Demand,
    carts: Carts,
    constraints: TypeConstraints,
    restrict: Restriction,
    count: int,
) -> ScoredCandidates:
    """Score exactly each cart's `count` best nodes by its approximate scores [C, N], once restricted."""
    samples, weights = _sample_by_sales(demand.sales)
    approximate = restrict(_approximate(scorer, carts, constraints, samples))
    keys, candidates = approximate.topk(count, sorted=False)
    node_ids = torch.cat([candidates, samples.expand(carts.cart_count, -1)], dim=1)
    scores = _score_exactly(scorer, carts, constraints, node_ids)
    candidate_scores = scores[:, :count].where(keys > -torch.inf, -torch.inf)

    # The samples estimate Σ exp(score) over the nodes that are neither scored as candidates nor in the cart.
    is_counted = torch.zeros_like(approximate, dtype=torch.bool).scatter_(1, candidates, keys > -torch.inf)
    is_counted[carts.cart_index, carts.node_ids] = True
    sample_scores = (scores[:, count:] + weights.log()).masked_fill_(is_counted[:, samples], -torch.inf)
    probabilities = scorer.cart_probabilities(torch.cat([candidate_scores, sample_scores], dim=1))
    return ScoredCandidates(candidates, candidate_scores, probabilities[:, :count])


def _approximate(
    scorer: TwoStageCartScorer, carts: Carts, constraints: TypeConstraints, samples: Tensor
) -> Tensor:
    """[C, N]: the best approximate score with a product of the cart, less its median with the samples."""
    nodes = len(constraints.types)
    best = torch.full((carts.cart_count, nodes), -torch.inf, device=carts.node_ids.device)
    for cart_index, queries in _line_batches(carts, nodes):
        scores = scorer.approximate_scores(queries)
        scores -= scores[:, samples].median(1, keepdim=True).values
        constraints.restrict(scores, queries)
        for cart, row in zip(cart_index.tolist(), scores, strict=True):
            best[cart].clamp_(min=row)
    best[carts.cart_index, carts.node_ids] = -torch.inf
    return best


def _line_batches(carts: Carts, nodes: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The `cart_index` and the `node_ids` of a few lines at a time."""
    return zip(query_batches(carts.cart_index, nodes), query_batches(carts.node_ids, nodes), strict=True)


def _sample_by_sales(sales: Tensor) -> tuple[Tensor, Tensor]:
    """A systematic sample [S] of the nodes, the same on every call, and each draw's importance weight."""
    cumulative = sales.cumsum(0)
    step = cumulative[-1] / SAMPLES
    samples = torch.searchsorted(cumulative, (torch.arange(SAMPLES, device=sales.device) + 0.5) * step)
    return samples, step / sales[samples]


def _score_exactly(
    scorer: TwoStageCartScorer, carts: Carts, constraints: TypeConstraints, node_ids: Tensor
) -> Tensor:
    """The scores [C, M] of adding its own `node_ids` [C, M] to each cart."""
    sums = torch.zeros(scorer.cart_channels, *node_ids.shape, device=node_ids.device)
    linkable = torch.zeros(node_ids.shape, device=node_ids.device)
    for cart_index, queries in _line_batches(carts, len(constraints.types)):
        partners = node_ids[cart_index]
        may_link = constraints.linked_types[constraints.types[queries, None], constraints.types[partners]]
        terms = scorer.candidate_cart_terms(queries, partners).float().where(may_link, 0)
        sums.index_add_(1, cart_index, terms)
        linkable.index_add_(0, cart_index, may_link.float())
    return scorer.pool_cart_terms(sums, linkable.clamp(min=1)).masked_fill_(linkable == 0, -torch.inf)

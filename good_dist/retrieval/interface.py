"""The interface of every model and baseline at inference: scores of pairs, and of all nodes for a query."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from good_dist.retrieval.demand import UNRANKED, Demand

RANKED_AT_ONCE = 2**23  # scores in one [Q, N] matrix, which is 32 MiB in fp32
EXACT_NODES = 16_384  # up to this many nodes, scoring them all is about as fast as generating candidates

# A query gets the largest of three numbers of candidates.
MIN_CANDIDATES = 2048  # whatever is asked
CANDIDATES_PER_RANK = 20  # times k, so that a long list still finds its tail
CANDIDATES_PER_ROOT = 8  # times √N, as the approximate scores get coarser in a larger catalogue

Restriction = Callable[[Tensor], Tensor]  # sets the scores [Q, N] of forbidden partners to -inf


class Scorer(ABC):
    """Scores pairs of nodes for one target. A higher score is a likelier link."""

    @property
    def demand(self) -> Demand | None:
        """The market's expected trade, if scores are log rates: logarithms of a pair's expected baskets."""
        return None

    @abstractmethod
    def score_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        """Return the scores [P] of the pairs of node ids src [P] and dst [P]."""

    @abstractmethod
    def score_all(self, queries: Tensor, incoming: bool = False) -> Tensor:
        """Return the scores [Q, N] of the links from each query to every node, or with `incoming` into it.

        The caller may change the result in place.
        """

    def score_top_k(self, queries: Tensor, restrict: Restriction, top: int) -> Tensor:
        """Return restricted scores [Q, N] that are exact for each query's `top` best, and low elsewhere.

        If the scorer has a `demand`, that holds for the best by affinity too.
        """
        return restrict(self.score_all(queries))

    @property
    def cart_channels(self) -> int:
        """The number of `cart_terms` of a pair, T."""
        return 1

    def cart_terms(self, queries: Tensor) -> Tensor:
        """Return what each query in a cart says for adding each node, [T, Q, N]. By default, their score."""
        return self.score_all(queries)[None]

    def pool_cart_terms(self, sums: Tensor, sizes: Tensor) -> Tensor:
        """Turn sums [T, C, N] over `sizes` products of each cart into scores [C, N]. By default, the mean."""
        return sums[0] / sizes


class TwoStageScorer(Scorer):
    """A scorer that, in a large catalogue, generates candidates cheaply and scores only those exactly."""

    @property
    @abstractmethod
    def nodes(self) -> int:
        """The number of nodes in the catalogue, N."""

    def score_top_k(self, queries: Tensor, restrict: Restriction, top: int) -> Tensor:
        """Return restricted scores [Q, N] that are exact for the candidates, and `UNRANKED` for the rest."""
        count = self._candidate_count(top)
        if count is None:
            return super().score_top_k(queries, restrict, top)
        approximate = restrict(self.approximate_scores(queries))
        candidates = self._choose_candidates(approximate, count)
        is_allowed = approximate.gather(1, candidates).isfinite()
        exact = self._score_candidates(queries, candidates).where(is_allowed, -torch.inf)
        return approximate.clamp_(max=UNRANKED).scatter_(1, candidates, exact)

    def _candidate_count(self, top: int) -> int | None:
        """How many candidates a query gets, or None if they would spare too few of the exact scores."""
        count = max(MIN_CANDIDATES, CANDIDATES_PER_RANK * top, CANDIDATES_PER_ROOT * math.isqrt(self.nodes))
        return count if self.nodes > max(EXACT_NODES, 4 * count) else None

    def _choose_candidates(self, approximate: Tensor, count: int) -> Tensor:
        """Return each query's candidates [Q, count]. With a demand, they must serve both orders."""
        if self.demand:
            # The order by rate goes by λ, and that by affinity at most by λ / √e. This lies halfway.
            approximate = approximate - self.demand.dst_degrees.log() / 4
        return approximate.topk(count, sorted=False).indices

    @abstractmethod
    def approximate_scores(self, queries: Tensor) -> Tensor:
        """Return cheap scores [Q, N], whose highest are each query's candidates."""

    @abstractmethod
    def _score_candidates(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return the exact scores [Q, M] of each query with its candidates [Q, M]."""


def query_batches(queries: Tensor, nodes: int) -> tuple[Tensor, ...]:
    """Split queries into batches so small that their scores against all nodes fit in memory."""
    return torch.split(queries, max(RANKED_AT_ONCE // nodes, 1))

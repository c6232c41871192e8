"""Answers requests about one target, in node ids."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import torch
from torch import Tensor

from good_dist.retrieval.cart_candidates import TwoStageCartScorer, candidate_count, score_cart_candidates
from good_dist.retrieval.carts import Carts, score_carts
from good_dist.retrieval.demand import UNRANKED
from good_dist.retrieval.exportable import ExportableScorer
from good_dist.retrieval.interface import query_batches
from good_dist.retrieval.type_constraints import TypeConstraints
from good_dist.serving.cold_start import Basis, ColdStart, needs_cold_start
from good_dist.serving.rules import Rules
from good_dist.serving.top_k import TopK

# The scores in one [C, N] matrix, 64 MiB in fp32. A product is scored once a batch, so large ones are faster.
CART_SCORES_AT_ONCE = 2**24


@dataclass(frozen=True)
class TargetModel:
    """One target's scorer, with the type constraints on the partners that it may recommend."""

    scorer: ExportableScorer
    constraints: TypeConstraints
    categories: Tensor  # [N]: each node's category, or -1

    @cached_property
    def cold_start(self) -> ColdStart | None:
        """The fallbacks for products with no history. None if there is none, or the scorer does not tell."""
        if not needs_cold_start(self.scorer):
            return None
        return ColdStart(self.scorer, self.constraints, self.categories)

    def top_partners(self, queries: Tensor, top: int, rules: Rules, by_affinity: bool) -> TopK:
        """Return each query's `top` best partners by score or affinity, as far as the rules allow."""
        node_ids = queries.new_zeros(len(queries), top)
        scores = torch.zeros(node_ids.shape, device=queries.device)
        basis = self._basis(queries)
        is_fallback = basis >= Basis.CATEGORY

        own_rows = (~is_fallback).nonzero()[:, 0]
        for rows in query_batches(own_rows, self._nodes) if len(own_rows) else ():
            node_ids[rows], scores[rows] = self._own_partners(queries[rows], top, rules, by_affinity)
        if self.cold_start:
            pools = self.cold_start.pools[queries]
            for pool in pools[is_fallback].unique().tolist():
                rows = (is_fallback & (pools == pool)).nonzero()[:, 0]
                keys = self.cold_start.pool_keys(pool, by_affinity, top)
                node_ids[rows], is_filled = self._pool_partners(queries[rows], top, rules, keys)
                scores[rows] = torch.where(is_filled, UNRANKED, -torch.inf)

        # The pairs that were listed by something other than their score get it now.
        rows, ranks = (scores == UNRANKED).nonzero(as_tuple=True)
        if len(rows):
            scores[rows, ranks] = self.scorer.score_pairs(queries[rows], node_ids[rows, ranks]).float()
        return TopK(node_ids, scores, self.scorer.probabilities(scores), basis)

    def top_additions(self, carts: Carts, top: int, rules: Rules) -> TopK:
        """Return the `top` best nodes to add to each cart, as far as the rules allow. No cart is empty."""
        chunks = []
        batch_size = max(CART_SCORES_AT_ONCE // self._nodes, 1)
        for first in range(0, carts.cart_count, batch_size):
            count = min(batch_size, carts.cart_count - first)
            lines = (carts.cart_index >= first) & (carts.cart_index < first + count)
            batch = Carts(carts.cart_index[lines] - first, carts.node_ids[lines], count)
            chunks.append(self._complete(batch, top, rules))
        return TopK.concat(chunks, top, self.scorer.device)

    def best_sellers(self, top: int, rules: Rules) -> TopK:
        """Return the list of the market's best sellers. It is for no product, so it has no scores."""
        assert self.scorer.demand is not None
        sales = self.scorer.demand.sales[None].clone()
        nothing = sales.new_zeros(0, dtype=torch.int64)
        subjects = Carts(nothing, nothing, cart_count=1)
        node_ids, is_filled = rules.top_k(self._demote(rules.forbid(sales, subjects)), subjects, top, False)
        scores = torch.where(is_filled, torch.nan, -torch.inf)
        return TopK(node_ids, scores, scores.double(), node_ids.new_tensor([Basis.BEST_SELLERS]))

    @property
    def _nodes(self) -> int:
        return len(self.constraints.types)

    def _basis(self, node_ids: Tensor) -> Tensor:
        if self.cold_start is None:
            return torch.full_like(node_ids, Basis.HISTORY)
        return self.cold_start.basis[node_ids]

    def _demote(self, scores: Tensor) -> Tensor:
        return self.cold_start.demote(scores) if self.cold_start else scores

    def _restrict(self, queries: Carts, rules: Rules, scores: Tensor) -> Tensor:
        return self._demote(rules.forbid(self.constraints.restrict(scores, queries.node_ids), queries))

    def _own_partners(
        self, queries: Tensor, top: int, rules: Rules, by_affinity: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the node ids and the scores [Q, top] of the model's own lists."""
        subjects = Carts.of_one_each(queries)
        scores = self.scorer.score_top_k(queries, partial(self._restrict, subjects, rules), top).float()
        self._demote(scores)  # again, as a candidate gets its exact score back
        demand = self.scorer.demand
        keys = demand.affinities(scores, queries) if demand and by_affinity else scores
        node_ids, is_filled = rules.top_k(keys, subjects, top, are_logs=not by_affinity)
        return node_ids, scores.gather(1, node_ids).where(is_filled, -torch.inf)

    def _pool_partners(self, queries: Tensor, top: int, rules: Rules, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Return the best nodes [Q, top] by a pool's `keys` [N], and which of those ranks are filled."""
        if not rules:  # then the lists differ only in that none holds its own query
            keys = self.constraints.restrict(keys[None], queries[:1], with_self=True)[0]
            shortlist = keys.topk(top + 1)
            best = shortlist.values.where(shortlist.indices != queries[:, None], -torch.inf).topk(top)
            return shortlist.indices[best.indices], best.values > -torch.inf
        lists = []
        for batch in query_batches(queries, self._nodes):
            subjects = Carts.of_one_each(batch)
            allowed_keys = self._restrict(subjects, rules, keys.repeat(len(batch), 1))
            lists.append(rules.top_k(allowed_keys, subjects, top, are_logs=False))
        node_ids, is_filled = map(torch.cat, zip(*lists, strict=True))
        return node_ids, is_filled

    def _complete(self, carts: Carts, top: int, rules: Rules) -> TopK:
        """Complete a batch of carts, from candidates where those can fill the list."""
        count = candidate_count(self._nodes, top)
        if not (count and self.scorer.demand and self._scores_cart_candidates):
            return self._complete_exactly(carts, top, rules)
        best = self._complete_from_candidates(carts, top, rules, count)
        is_unserved = (best.basis >= Basis.CATEGORY) | best.scores[:, -1].isneginf()
        if is_unserved.any():
            exact = self._complete_exactly(carts.select(is_unserved), top, rules)
            for values, exact_values in zip(best, exact, strict=True):
                values[is_unserved] = exact_values
        return best

    @cached_property
    def _scores_cart_candidates(self) -> bool:
        return isinstance(self.scorer, TwoStageCartScorer)

    def _strongest_lines(self, carts: Carts) -> tuple[Carts, Tensor]:
        """The carts with only those products that have their strongest basis, and that basis [C]."""
        line_basis = self._basis(carts.node_ids)
        basis = line_basis.new_full((carts.cart_count,), max(Basis))
        basis.scatter_reduce_(0, carts.cart_index, line_basis, "amin")
        is_read = line_basis == basis[carts.cart_index]
        return Carts(carts.cart_index[is_read], carts.node_ids[is_read], carts.cart_count), basis

    def _complete_from_candidates(self, carts: Carts, top: int, rules: Rules, count: int) -> TopK:
        scorer = cast(TwoStageCartScorer, self.scorer)
        assert self.scorer.demand is not None

        def restrict(scores: Tensor) -> Tensor:
            scores[carts.cart_index, carts.node_ids] = -torch.inf
            return rules.reorder(self._demote(rules.forbid(scores, carts)), carts, are_logs=True)

        read, basis = self._strongest_lines(carts)
        candidates = score_cart_candidates(
            scorer, self.scorer.demand, read, self.constraints, restrict, count
        )
        keys = candidates.scores.new_full((carts.cart_count, self._nodes), -torch.inf)
        keys.scatter_(1, candidates.node_ids, candidates.scores)
        node_ids, is_filled = rules.top_k(self._demote(keys), carts, top, are_logs=True)
        sorted_ids, positions = candidates.node_ids.sort()
        positions = positions.gather(1, torch.searchsorted(sorted_ids, node_ids).clamp(max=count - 1))
        scores = candidates.scores.gather(1, positions).where(is_filled, -torch.inf)
        return TopK(node_ids, scores, candidates.probabilities.gather(1, positions), basis)

    def _complete_exactly(self, carts: Carts, top: int, rules: Rules) -> TopK:
        read, basis = self._strongest_lines(carts)
        scores = score_carts(self.scorer, read, self.constraints)
        scores[carts.cart_index, carts.node_ids] = -torch.inf
        # These come before the rules, so that a product's score does not depend on the stock.
        probabilities = self.scorer.cart_probabilities(scores)
        keys = self._cart_keys(rules.forbid(scores, carts), read, basis, top)
        node_ids, is_filled = rules.top_k(keys, carts, top, are_logs=True)
        listed_scores = scores.gather(1, node_ids).where(is_filled, -torch.inf)
        return TopK(node_ids, listed_scores, probabilities.gather(1, node_ids), basis)

    def _cart_keys(self, scores: Tensor, carts: Carts, basis: Tensor, top: int) -> Tensor:
        """Return what orders additions [C, N]: the scores, or a fallback's log confidences."""
        if self.cold_start is None:
            return scores
        is_fallback = basis >= Basis.CATEGORY
        keys = scores.masked_fill(is_fallback[:, None], 0)
        lines = is_fallback[carts.cart_index]
        pools = self.cold_start.pools[carts.node_ids[lines]]
        cart_index = carts.cart_index[lines]
        for pool in pools.unique().tolist():
            keys[cart_index[pools == pool].unique()] += self.cold_start.pool_confidences(pool, top)
        keys[is_fallback] = keys[is_fallback].log().clamp(min=UNRANKED / 2)
        return self._demote(keys.masked_fill_(scores.isneginf(), -torch.inf))

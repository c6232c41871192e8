"""Finds partners for products that have no history, and keeps those products from crowding other lists."""

from enum import IntEnum

import torch
from torch import Tensor

from good_dist.retrieval.demand import UNRANKED, Demand
from good_dist.retrieval.exportable import ExportableScorer
from good_dist.retrieval.interface import query_batches
from good_dist.retrieval.type_constraints import TypeConstraints

POOLED_MEMBERS = 10  # a category's list pools this many of its best sellers, which hold most of its evidence


class Basis(IntEnum):
    """What a list rests on, from the strongest evidence to the weakest. The last two are fallbacks."""

    HISTORY = 0
    CONTENT = 1
    CATEGORY = 2
    BEST_SELLERS = 3

    @property
    def label(self) -> str:
        """Its value in the column `basis`."""
        return self.name.lower().replace("_", " ")


def needs_cold_start(scorer: ExportableScorer) -> bool:
    """Whether the scorer forecasts rates, and tells of products that have no history."""
    return scorer.demand is not None and scorer.has_history is not None and not scorer.has_history.all()


class ColdStart:
    """One target's fallbacks. A product with neither history nor content takes the list of its **pool**.

    A pool is the products of one category and one type, which may all link with the same partners. Those of
    a type that have no category, or one with no history, are a pool too, whose list is the best sellers.
    """

    def __init__(self, scorer: ExportableScorer, constraints: TypeConstraints, categories: Tensor) -> None:
        """`categories` [N] is -1 for a node that has none. The scorer must have a demand and tell history."""
        assert scorer.demand is not None
        assert scorer.has_history is not None
        self._scorer = scorer
        self._demand: Demand = scorer.demand
        self._has_history: Tensor = scorer.has_history
        self._constraints = constraints

        pools = (categories + 1) * len(constraints.linked_types) + constraints.types
        has_category = (categories >= 0) & torch.isin(pools, pools[self._has_history])
        self.pools = pools.where(has_category, constraints.types)  # [N]
        self.basis = torch.where(has_category, Basis.CATEGORY, Basis.BEST_SELLERS)  # [N]
        if scorer.has_content is not None:
            self.basis[scorer.has_content] = Basis.CONTENT
        self.basis[self._has_history] = Basis.HISTORY
        self._unplaced_ids = (self.basis >= Basis.CATEGORY).nonzero()[:, 0]

    def demote(self, scores: Tensor) -> Tensor:
        """Rank last, in place, the nodes of scores [Q, N] that have neither history nor content.

        The model scores them all alike. And their affinity is near 0, which would beat every negative one.
        """
        scores[:, self._unplaced_ids] = scores[:, self._unplaced_ids].clamp(max=UNRANKED)
        return scores

    def pool_keys(self, pool: int, by_affinity: bool, top: int) -> Tensor:
        """Return the values [N] that order a pool's partners, at least as far as the `top` best."""
        if self._is_best_sellers(pool):
            return self._demand.sales.where(self._has_history, UNRANKED)
        rates, chance = self._pooled_rates(self._members(pool), top)
        keys = (
            self._demand.affinity(rates, chance) - self._demand.dormancy_penalties if by_affinity else rates
        )
        return keys.where(chance > 0, UNRANKED)

    def pool_confidences(self, pool: int, top: int) -> Tensor:
        """Return the share [N] of a pool's baskets that hold each node, or 0 for one that ranks last."""
        if self._is_best_sellers(pool):
            return self._demand.sales.where(self._has_history, 0) / self._demand.baskets
        members = self._members(pool)
        rates, _ = self._pooled_rates(members, top)
        return rates / self._demand.sales[members].sum()

    def _is_best_sellers(self, pool: int) -> bool:
        return pool < len(self._constraints.linked_types)

    def _members(self, pool: int) -> Tensor:
        """The pool's best sellers, among its products that have history."""
        node_ids = ((self.pools == pool) & self._has_history).nonzero()[:, 0]
        return node_ids[self._demand.sales[node_ids].topk(min(POOLED_MEMBERS, len(node_ids))).indices]

    def _pooled_rates(self, members: Tensor, top: int) -> tuple[Tensor, Tensor]:
        """Return each node's rate [N] with all `members` together, and what chance would give those pairs."""
        rates = torch.zeros_like(self._demand.sales)
        chance = torch.zeros_like(rates)
        all_ids = torch.arange(len(rates), device=rates.device)
        for batch in query_batches(members, len(rates)):

            def restrict(scores: Tensor, batch: Tensor = batch) -> Tensor:
                return self.demote(self._constraints.restrict(scores, batch))

            log_rates = self._scorer.score_top_k(batch, restrict, top)
            rates += log_rates.exp().sum(0)
            chance += self._demand.chance(batch[:, None], all_ids).where(log_rates > UNRANKED, 0).sum(0)
        return rates, chance

"""What a forecast of rates says beyond a pair's score: expected baskets, confidence, lift and affinity."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

UNRANKED = -1e9  # the score of a node that is no candidate: below all others, but above a forbidden -inf
# A forecast of the baskets that two products share by chance is off by about this share of them.
CHANCE_ERROR = 0.25
DORMANT_SHARE = 0.01  # of a market's sales, which its dormant products have at most, all together
DORMANT_PENALTY = 1000.0  # more than any affinity of such a product, which ranks it after the others


class PairDetails(NamedTuple):
    """What follows from a pair's rate λ, and from the rate e that its two products would have by chance."""

    baskets: Tensor  # λ: the baskets that are expected to hold both products
    confidence: Tensor  # the share of src's baskets that also hold dst
    lift: Tensor  # λ / e
    affinity: Tensor  # about (λ - e) / √(e + 1). See `Demand.affinity`


def affinity(baskets: Tensor, chance: Tensor) -> Tensor:
    """(n - e) / √(e + 1): how far n baskets exceed the e that chance would give, in units of their noise.

    Lift is largest for pairs that hardly ever sell, and the count for best sellers. This lies between them.
    """
    return (baskets - chance) * (chance + 1).rsqrt()


@dataclass(frozen=True)
class Demand:
    """One market's expected trade in the season that is forecast, product by product.

    A product's degree is the number of other products in all its baskets together. So one that is bought in
    large baskets meets more partners by chance. In an edge list, degrees and sales are sums of weights.
    """

    baskets: float  # in the whole market
    is_assumed: bool  # the market has no history and the user gave no volume, so `baskets` is a guess
    sales: Tensor  # [N]: the baskets that hold each product
    src_degrees: Tensor  # [N]
    dst_degrees: Tensor  # [N]: the same, unless the graph is directed
    total_degree: float  # of all products that one can meet
    chance_error: float = CHANCE_ERROR

    @property
    def mean_log_rate(self) -> float:
        """The log of the mean rate of all pairs. A score above it is commoner among links than others."""
        return math.log(self.total_degree / len(self.sales) ** 2)

    @cached_property
    def dormancy_penalties(self) -> Tensor:
        """[N]: what a product loses in the order by affinity for being dormant, as a discontinued one is.

        Those are the slowest sellers that are expected in less than one basket. Without the penalty they fill
        each other's lists, as they share their past, and chance gives them next to nothing.
        """
        ascending = self.sales.sort().values
        cumulative = ascending.cumsum(0)
        slowest_active = ascending[torch.searchsorted(cumulative, DORMANT_SHARE * cumulative[-1])]
        return DORMANT_PENALTY * (self.sales < slowest_active.clamp(max=1))

    def chance(self, src: Tensor, dst: Tensor) -> Tensor:
        """The rate e = degree(src) degree(dst) / total degree, for node ids that broadcast together."""
        return self.src_degrees[src] / self.total_degree * self.dst_degrees[dst]

    def affinity(self, rates: Tensor, chance: Tensor) -> Tensor:
        """The `affinity` of forecast rates, shrunk by x² / (x² + (δ e)²) for the excess x = λ - e.

        A best seller shares so many baskets by chance that a small error δ in e would pass for an affinity
        with every product. The shrinkage halves the affinity at a lift of 1 + δ.
        """
        squared_excess = (rates / chance - 1).square()
        return affinity(rates, chance) / (1 + self.chance_error**2 / squared_excess)

    def details(self, log_rates: Tensor, src: Tensor, dst: Tensor) -> PairDetails:
        """The details of the pairs of node ids src and dst, whose scores are `log_rates`."""
        baskets = log_rates.double().exp()
        chance = self.chance(src, dst).double()
        return PairDetails(
            baskets=baskets,
            confidence=(baskets / self.sales[src]).clamp(max=1),
            lift=baskets / chance,
            affinity=self.affinity(baskets, chance),
        )

    def affinities(self, log_rates: Tensor, queries: Tensor) -> Tensor:
        """The keys [Q, N] of the order by affinity, with dormant products last. Unranked scores are kept."""
        is_ranked = log_rates > UNRANKED
        if is_ranked.count_nonzero() > is_ranked.numel() // 4:
            chance = torch.outer(self.src_degrees[queries] / self.total_degree, self.dst_degrees)
            keys = self.affinity(log_rates.exp(), chance).sub_(self.dormancy_penalties)
            return keys.where(is_ranked, log_rates)
        # A large catalogue has only a few candidates ranked, and it pays to compute those alone.
        rows, partners = is_ranked.nonzero(as_tuple=True)
        ranked = self.affinity(log_rates[rows, partners].exp(), self.chance(queries[rows], partners))
        ranked -= self.dormancy_penalties[partners]
        return log_rates.index_put((rows, partners), ranked.to(log_rates.dtype))

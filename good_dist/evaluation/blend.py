"""The baseline that a chain would try first: a market's own recent counts, blended with those of all."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from good_dist.evaluation.counts import load_counts, snapshot_sizes
from good_dist.retrieval.demand import Demand
from good_dist.retrieval.interface import Scorer
from good_sharding.snapshots import Dataset, Snapshot

# What is left of a season's weight after one more season. All markets together have data enough to forget.
POOLED_DECAY = 0.5
OWN_DECAY = 0.75

# The own counts weigh MAX_TRUST · n / (n + HALF_TRUST_BASKETS), where n is the number of their baskets.
MAX_TRUST = 0.6
HALF_TRUST_BASKETS = 10

CHANCE_SHARE = 0.6  # of a rate, which is what the two products' degrees alone would give
MIN_DEGREE = 1e-3  # of a product that never sold, as a share of the mean, so that all scores are finite


class _FadedCounts:
    """Counts in which a season weighs `decay` times as much as the next."""

    def __init__(self, dataset: Dataset, snapshots: Sequence[Snapshot], decay: float) -> None:
        snapshots = [snapshot for snapshot in snapshots if snapshot in dataset.metadata.linked]
        seasons = np.array([snapshot.season for snapshot in snapshots], np.float64)
        weights = decay ** (seasons.max(initial=0) - seasons)
        self.counts = load_counts(dataset, snapshots, weights)
        self.total = float(self.counts.degrees.sum()) or 1.0
        self.snapshots = float(weights.sum()) or 1.0
        self.baskets = float(weights @ snapshot_sizes(dataset, snapshots))


class Blend(Scorer):
    """score(u, v) = log V ((1 - c) p(u, v) + c d(u) d(v)): the pair's expected baskets in one market.

    p is the pair's share of all counts: a weighted mean of its shares in the market's own past and in that
    of all markets. d(u) = Σ p(u, ·), c is `CHANCE_SHARE`, and V is the sum of a season's counts there.
    A cart is completed by the sum of its products' rates, each divided by that product's d.

    As built, it is for a market with no past. `with_history` shares the pooled part with that of any other.
    """

    def __init__(self, dataset: Dataset, snapshots: Sequence[Snapshot], device: torch.device) -> None:
        self._dataset = dataset
        self._device = device
        self._parts = [(1.0, _FadedCounts(dataset, snapshots, POOLED_DECAY))]  # with their shares, own last

    def with_history(self, history: Sequence[Snapshot]) -> "Blend":
        """The blend for the market whose own earlier snapshots these are."""
        own = _FadedCounts(self._dataset, history, OWN_DECAY)
        if not own.baskets:
            return self
        trust = MAX_TRUST * own.baskets / (own.baskets + HALF_TRUST_BASKETS)
        blend = copy(self)
        vars(blend).pop("demand", None)
        blend._parts = [(1 - trust, self._parts[0][1]), (trust, own)]
        return blend

    @cached_property
    def demand(self) -> Demand:
        _, nearest = self._parts[-1]
        volume = nearest.total / nearest.snapshots
        shares = np.full(self._dataset.nodes, MIN_DEGREE / self._dataset.nodes)
        for share, part in self._parts:
            shares += share / part.total * part.counts.degrees
        degrees = torch.from_numpy(volume * shares).to(self._device, torch.float32)
        return Demand(
            baskets=nearest.baskets / nearest.snapshots,
            is_assumed=False,
            sales=torch.from_numpy(nearest.counts.sales / nearest.snapshots).to(degrees),
            src_degrees=degrees,
            dst_degrees=degrees,
            total_degree=volume,
        )

    def score_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        pairs = src.cpu().numpy(), dst.cpu().numpy()
        counts = [part.counts.weights(*pairs) for _, part in self._parts]
        return self._rates(counts, self.demand.chance(src, dst)).log_()

    def score_all(self, queries: Tensor, incoming: bool = False) -> Tensor:
        return self._rates_with_all(queries).log_()

    def cart_terms(self, queries: Tensor) -> Tensor:
        return self._rates_with_all(queries).div_(self.demand.src_degrees[queries, None])[None]

    def _rates_with_all(self, queries: Tensor) -> Tensor:
        demand = self.demand
        counts = [part.counts.rows(queries.cpu().numpy()).toarray() for _, part in self._parts]
        chance = torch.outer(demand.src_degrees[queries] / demand.total_degree, demand.dst_degrees)
        return self._rates(counts, chance)

    def _rates(self, counts: Sequence[np.ndarray], chance: Tensor) -> Tensor:
        """The expected baskets of pairs, from their counts in each part. It overwrites `chance`."""
        rates = chance.mul_(CHANCE_SHARE)
        for (share, part), part_counts in zip(self._parts, counts, strict=True):
            scale = (1 - CHANCE_SHARE) * share * self.demand.total_degree / part.total
            rates.add_(torch.from_numpy(part_counts).to(rates), alpha=scale)
        return rates

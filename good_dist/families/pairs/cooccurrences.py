"""Counts a pair's co-occurrences, which are its paths from a node through a basket to a node."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.families.pairs.paths import Paths, TwoHops
from good_dist.nn.sparse import CsrMatrix


class Cooccurrences(NamedTuple):
    """The baskets that hold some pairs: a path for each basket and each distinct pair in it."""

    paths: Paths
    basket: Tensor  # [paths]
    group: Tensor  # [paths]: the basket's group
    amount: Tensor  # [paths]: what the path adds to a count. It is [1] if every path counts as 1

    def counts(self, group_weights: Tensor) -> Tensor:
        """The co-occurrences [K, P] of the pairs that were asked for, under `group_weights` [K, G]."""
        return self.paths.sum_by_pair(group_weights.index_select(1, self.group) * self.amount)


@dataclass(frozen=True)
class BasketIndex:
    """The incidence matrices of nodes and baskets, as in `BasketLog`, whose product counts co-occurrences."""

    node_baskets: CsrMatrix  # [rows, B], for the nodes that may be a pair's first
    basket_nodes: CsrMatrix  # [B, N]
    basket_group: Tensor  # [B]

    @cached_property
    def hops(self) -> TwoHops:
        """The hop from a node to its baskets, and the one from a basket to its nodes."""
        return TwoHops(self.node_baskets, self.basket_nodes)

    def cooccurrences(self, paths: Paths) -> Cooccurrences:
        """Describe the baskets that lie on some paths of `hops`."""
        basket = self.node_baskets.columns.index_select(0, paths.first_hop)
        amount = torch.ones(1, device=basket.device)
        if self.node_baskets.values is not None:
            amount = self.node_baskets.values.index_select(0, paths.first_hop)
        if self.basket_nodes.values is not None:
            amount = amount * self.basket_nodes.values.index_select(0, paths.second_hop)
        return Cooccurrences(paths, basket, self.basket_group.index_select(0, basket), amount)

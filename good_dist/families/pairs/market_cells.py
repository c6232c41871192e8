"""Finds the baskets that one product had in one market, however many other markets there are."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from good_dist.nn.sparse import CsrMatrix


@dataclass(frozen=True)
class MarketCells:
    """A node's row of baskets, cut into a **cell** for each market in which it has some.

    Baskets are numbered in order of market, so the cells share their entries with the rows.
    """

    keys: Tensor  # [cells]: row · markets + market, ascending
    baskets: CsrMatrix  # [cells + 1, B]. The last row is empty, and stands for every cell that is missing
    markets: int

    @classmethod
    def split(cls, node_baskets: CsrMatrix, basket_market: Tensor, markets: int) -> "MarketCells":
        """Cut up `node_baskets` [rows, B], whose columns ascend."""
        entry_keys = node_baskets.entry_rows().long() * markets
        entry_keys += basket_market.index_select(0, node_baskets.columns)
        keys, lengths = entry_keys.unique_consecutive(return_counts=True)
        offsets = F.pad(F.pad(lengths, (0, 1)).cumsum(0, dtype=torch.int32), (1, 0))
        return cls(keys, CsrMatrix(offsets, node_baskets.columns, None, node_baskets.width), markets)

    @property
    def rows(self) -> Tensor:
        """Each cell's row [cells]."""
        return self.keys // self.markets

    @property
    def market(self) -> Tensor:
        """Each cell's market [cells]."""
        return self.keys % self.markets

    def select(self, rows: Tensor, markets: Tensor) -> CsrMatrix:
        """The baskets [Q, B] that each of `rows` [Q] has in its own of `markets` [Q]."""
        wanted = rows * self.markets + markets
        cells = torch.searchsorted(self.keys, wanted)
        if len(self.keys):
            is_missing = self.keys[cells.clamp(max=len(self.keys) - 1)] != wanted
            cells.masked_fill_(is_missing, len(self.keys))
        return self.baskets.select_rows(cells)

    def sums(self, values: Tensor) -> Tensor:
        """Add up `values` [B, D] over the baskets of each cell, into [cells, D]."""
        return self.baskets.times(values)[:-1]

"""The core of a large catalogue: the best sellers, which alone get spectral embeddings and neighbours.

Both take hundreds of bytes a product in every season, and say little of one that has sold a few times.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from good_dist.distributed.partition_book import PartitionBook
from good_dist.families.pairs.cooccurrences import BasketIndex
from good_dist.families.pairs.history import History
from good_dist.nn.sparse import CsrMatrix


@dataclass(frozen=True)
class Core:
    """C of the N nodes, as a graph of their own."""

    node_ids: Tensor  # [C], ascending
    book: PartitionBook  # of the C nodes
    rows: Tensor  # the local rows of those that this rank owns
    index: Tensor | None  # [N]: each node's index in the core, or C if it is outside. None if all are inside

    @classmethod
    def choose(cls, history: History, book: PartitionBook, limit: int) -> "Core":
        """The `limit` nodes with the most sales, or all if there are no more. Every rank calls it."""
        device = book.world.device
        if book.nodes <= limit:
            return cls(torch.arange(book.nodes, device=device), book, book.rows, index=None)
        sales = book.all_gather(history.sales.times(torch.ones(history.sales.width, 1, device=device)))[:, 0]
        node_ids = sales.argsort(descending=True, stable=True)[:limit].sort().values
        index = torch.full((book.nodes,), limit, dtype=torch.int32, device=device)
        index[node_ids] = torch.arange(limit, dtype=torch.int32, device=device)
        return cls(node_ids, book.subset(node_ids), book.find_local(node_ids)[1], index)

    def restrict(
        self, node_baskets: CsrMatrix, basket_nodes: CsrMatrix, weights: Tensor
    ) -> tuple[BasketIndex, Tensor]:
        """The incidence of the core's nodes and of their baskets that have a weight, and those `weights`."""
        node_baskets = node_baskets.select_rows(self.rows)
        node_baskets = node_baskets.select_entries((weights > 0)[node_baskets.columns])
        is_needed = torch.zeros_like(weights, dtype=torch.bool).index_fill_(
            0, node_baskets.columns.long(), True
        )
        baskets = is_needed.nonzero()[:, 0]
        renumbered = is_needed.cumsum(0, dtype=torch.int32)[node_baskets.columns] - 1
        basket_nodes = basket_nodes.select_rows(baskets)
        if self.index is not None:
            size = len(self.node_ids)
            basket_nodes = basket_nodes.with_columns(self.index[basket_nodes.columns], size)
            basket_nodes = basket_nodes.select_entries(basket_nodes.columns < size)
        index = BasketIndex(
            node_baskets.with_columns(renumbered, len(baskets)), basket_nodes, basket_group=baskets
        )
        return index, weights[baskets]

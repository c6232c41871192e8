"""Completes carts: scores every product as the next one for a basket that already holds a few."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.nn.sparse import CsrMatrix
from good_dist.retrieval.interface import Scorer, query_batches
from good_dist.retrieval.type_constraints import TypeConstraints

# A real basket becomes a cart, in training and in evaluation, by showing from one to this many products.
MAX_SHOWN = 5


class Carts(NamedTuple):
    """C carts, as L lines that each put one product into one cart. No line is there twice."""

    cart_index: Tensor  # [L], ascending
    node_ids: Tensor  # [L]
    cart_count: int

    @classmethod
    def of_one_each(cls, node_ids: Tensor) -> "Carts":
        """A cart for each of these products."""
        return cls(torch.arange(len(node_ids), device=node_ids.device), node_ids, len(node_ids))

    @property
    def sizes(self) -> Tensor:
        """The number of products [C] in each cart."""
        return self.cart_index.bincount(minlength=self.cart_count)

    def select(self, is_kept: Tensor) -> "Carts":
        """The carts for which the mask [C] is true, numbered anew."""
        lines = is_kept[self.cart_index]
        numbers = is_kept.cumsum(0) - 1
        return Carts(numbers[self.cart_index[lines]], self.node_ids[lines], int(is_kept.sum()))


def score_carts(
    scorer: Scorer,
    carts: Carts,
    constraints: TypeConstraints,
    local_lines: Tensor | None = None,
    all_reduce: Callable[[Tensor], Tensor] = lambda sums: sums,
) -> Tensor:
    """Return the scores [C, N] of adding each node to each cart. `query_batches` bounds C for its memory.

    A cart's own products get -inf, and so do those that none of its products may link with. Across ranks,
    each scores the `local_lines` whose products it owns, and `all_reduce` adds up what they found.
    """
    nodes = len(constraints.types)
    lines = slice(None) if local_lines is None else local_lines
    products, product_of_line = carts.node_ids[lines].unique(return_inverse=True)
    cart_of_line = carts.cart_index[lines]

    # A product is scored once, however many carts hold it.
    sums = torch.zeros(scorer.cart_channels, carts.cart_count, nodes, device=products.device)
    first = 0
    for queries in query_batches(products, nodes * scorer.cart_channels) if len(products) else ():
        is_in_batch = (product_of_line >= first) & (product_of_line < first + len(queries))
        incidence = _incidence(
            cart_of_line[is_in_batch], product_of_line[is_in_batch] - first, carts.cart_count, len(queries)
        )
        is_forbidden = constraints.restrict(sums.new_zeros(len(queries), nodes), queries).isinf()
        for channel, terms in zip(sums, scorer.cart_terms(queries), strict=True):
            channel += incidence.times(terms.float().masked_fill_(is_forbidden, 0))
        first += len(queries)

    linkable = _count_linkable(carts, constraints)
    scores = scorer.pool_cart_terms(all_reduce(sums), linkable.clamp(min=1))
    scores[carts.cart_index, carts.node_ids] = -torch.inf
    return scores.masked_fill_(linkable == 0, -torch.inf)


def _incidence(cart_index: Tensor, columns: Tensor, cart_count: int, width: int) -> CsrMatrix:
    """The 0/1 matrix [C, width] of carts and their products. `cart_index` is ascending."""
    every_cart = torch.arange(cart_count + 1, device=cart_index.device)
    return CsrMatrix(torch.searchsorted(cart_index, every_cart, out_int32=True), columns.int(), None, width)


def _count_linkable(carts: Carts, constraints: TypeConstraints) -> Tensor:
    """How many products of each cart may link with each node: [C, N], or [C, 1] if nodes have one type."""
    if len(constraints.linked_types) == 1:
        return carts.sizes[:, None].float()
    linked_types = constraints.linked_types[constraints.types[carts.node_ids]].float()
    by_type = linked_types.new_zeros(carts.cart_count, linked_types.shape[1])
    return by_type.index_add_(0, carts.cart_index, linked_types)[:, constraints.types]

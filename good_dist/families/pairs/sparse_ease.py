"""Finds each product's nearest neighbours, and its EASE weights on them, in time that follows the paths.

EASE (Steck, 2019) regresses each product on all others, B = (G + λI)⁻¹ G for the co-occurrences G. A partner
gets no weight for what a third product already explains. The dense inverse costs N³, so here each product is
regressed on its nearest neighbours alone, which is a small system for each.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.distributed.partition_book import PartitionBook
from good_dist.families.pairs.cooccurrences import BasketIndex
from good_dist.families.pairs.paths import split_by_cost

NEIGHBOURS = 24
# The systems need the co-occurrences among a product's neighbours. Each product keeps this many of its own,
# and any other pair is taken to co-occur as often as chance would have it.
KEPT_PAIRS = 3 * NEIGHBOURS
# In a cosine, this share of the mean sales is added to a product's, so that one shared basket proves little.
COSINE_PRIOR = 0.3
# The ridge λ is this many times the mean sales, plus a constant that matters in a small log.
RIDGE_PER_SALE = 5.0
MIN_RIDGE = 30.0
SOLVED_AT_ONCE = 1024  # products
PATHS_PER_CELL = 6  # a padded cell of a block of G takes as much memory as this many paths of a walk


class Neighbours(NamedTuple):
    """Each node's nearest neighbours, nearest first. One that has fewer is padded with itself and zeros."""

    node_ids: Tensor  # [N, NEIGHBOURS]
    cosines: Tensor  # [N, NEIGHBOURS]: of the co-occurrences beyond chance, and so positive
    ease: Tensor  # [N, NEIGHBOURS]: the regression's weights, for products that are scaled to a like variance


class _Totals(NamedTuple):
    """The weighted totals of all N nodes."""

    sales: Tensor  # the diagonal of G
    chance: Tensor  # degree / √(total degree): two nodes co-occur by chance as often as their product
    mean_sales: Tensor  # of the nodes that have any


class _TopPairs(NamedTuple):
    """The partners of some nodes, by descending cosine. Every field is [nodes, KEPT_PAIRS]."""

    node_ids: Tensor
    counts: Tensor
    cosines: Tensor


def find_neighbours(
    index: BasketIndex, basket_weights: Tensor, has_self_loops: bool, book: PartitionBook
) -> Neighbours:
    """The neighbours of all nodes, where baskets count by `basket_weights` [B]. Every rank calls it.

    Each rank counts and solves for the nodes that it owns. `has_self_loops` says that a node is in its own
    baskets, which is not so in an edge list.
    """
    totals = _totals(index, basket_weights, has_self_loops, book)
    local = _top_pairs(index, basket_weights, totals, book.node_ids)
    top = _TopPairs(*map(book.all_gather, local))
    ease = book.node_ids.new_zeros(len(book.node_ids), NEIGHBOURS, dtype=torch.float32)
    for rows in local.cosines[:, 0].nonzero()[:, 0].split(SOLVED_AT_ONCE):
        ease[rows] = _solve(book.node_ids[rows], top, totals)
    return Neighbours(top.node_ids[:, :NEIGHBOURS], top.cosines[:, :NEIGHBOURS], book.all_gather(ease))


def _totals(index: BasketIndex, basket_weights: Tensor, has_self_loops: bool, book: PartitionBook) -> _Totals:
    weights = basket_weights[:, None]
    basket_sizes = index.basket_nodes.times(weights.new_ones(book.nodes, 1))
    if has_self_loops:
        sales = book.all_gather(index.node_baskets.times(weights))[:, 0]
        degrees = book.all_gather(index.node_baskets.times(weights * (basket_sizes - 1)))[:, 0]
    else:
        degrees = book.all_gather(index.node_baskets.times(weights * basket_sizes))[:, 0]
        sales = degrees
    chance = degrees * degrees.sum().clamp(min=1e-12).rsqrt()
    return _Totals(sales, chance, mean_sales=sales.sum() / sales.count_nonzero().clamp(min=1))


def _top_pairs(index: BasketIndex, basket_weights: Tensor, totals: _Totals, node_ids: Tensor) -> _TopPairs:
    """Count the rows of G of the local `node_ids` a block at a time, and keep the best of each."""
    device = node_ids.device
    node_baskets = index.node_baskets.to_scipy()
    node_baskets.data *= basket_weights.cpu().numpy()[node_baskets.indices]
    node_baskets.eliminate_zeros()
    basket_nodes = index.basket_nodes.to_scipy()
    top = _TopPairs(
        node_ids=node_ids[:, None].repeat(1, KEPT_PAIRS),
        counts=torch.zeros(len(node_ids), KEPT_PAIRS, device=device),
        cosines=torch.zeros(len(node_ids), KEPT_PAIRS, device=device),
    )
    scale = (totals.sales + COSINE_PRIOR * totals.mean_sales + 1e-12).rsqrt()

    for rows in _blocks_of_like_length(index.hops.path_counts.clamp(max=index.hops.nodes) + KEPT_PAIRS):
        block = node_baskets[rows.cpu().numpy()] @ basket_nodes
        if not block.nnz:
            continue
        lengths = torch.from_numpy(block.indptr).to(device).diff()
        is_entry = torch.arange(max(int(lengths.max()), KEPT_PAIRS), device=device) < lengths[:, None]
        queries = node_ids[rows, None]
        partners = queries.expand_as(is_entry).masked_scatter(
            is_entry, torch.from_numpy(block.indices).to(device).long()
        )
        counts = scale.new_zeros(is_entry.shape).masked_scatter_(
            is_entry, torch.from_numpy(block.data).to(device)
        )
        excess = counts - totals.chance[queries] * totals.chance[partners]
        cosines = (excess * scale[queries] * scale[partners]).masked_fill_(partners == queries, 0).relu_()

        best = _sort_keys(cosines, partners).topk(KEPT_PAIRS).indices
        top.cosines[rows] = cosines.gather(1, best)
        is_kept = top.cosines[rows] > 0
        top.node_ids[rows] = partners.gather(1, best).where(is_kept, queries)
        top.counts[rows] = counts.gather(1, best) * is_kept
    return top


def _blocks_of_like_length(lengths: Tensor) -> Iterator[Tensor]:
    """All rows in blocks that fit in memory. One is padded to its longest row, which is under twice any."""
    lengths, order = lengths.sort()
    _, octave_sizes = lengths.float().log2().long().unique_consecutive(return_counts=True)
    for rows, costs in zip(
        order.split(octave_sizes.tolist()), lengths.split(octave_sizes.tolist()), strict=True
    ):
        yield from split_by_cost(rows, PATHS_PER_CELL * costs)


def _sort_keys(cosines: Tensor, node_ids: Tensor) -> Tensor:
    """Integers that sort by cosine and then by node id, so that ties fall alike on any number of ranks.

    A float that is not negative sorts as its bits do.
    """
    return cosines.view(torch.int32).long() << 32 | node_ids


def _solve(queries: Tensor, top: _TopPairs, totals: _Totals) -> Tensor:
    """The weights [Q, NEIGHBOURS] that solve Â[n, n] β = Â[n, u] for each query u and its neighbours n.

    Â is G + λI, scaled to a diagonal of ones.
    """
    neighbours = top.node_ids[queries, :NEIGHBOURS]
    is_neighbour = top.cosines[queries, :NEIGHBOURS] > 0
    ridge = RIDGE_PER_SALE * totals.mean_sales + MIN_RIDGE
    scale = (totals.sales[neighbours] + ridge).rsqrt() * is_neighbour

    gram = _counts_among(neighbours, top)
    chance = totals.chance[neighbours]
    gram = gram.where(gram > 0, chance[:, :, None] * chance[:, None, :])
    gram *= scale[:, :, None] * scale[:, None, :]
    gram.diagonal(dim1=1, dim2=2).fill_(1)
    with_query = top.counts[queries, :NEIGHBOURS] * scale * (totals.sales[queries, None] + ridge).rsqrt()
    # With some of its cells guessed, a system may be close to singular. True weights lie within ±1.
    weights: Tensor = torch.linalg.solve_ex(gram, with_query).result
    return weights.nan_to_num().clamp(-1, 1)


def _counts_among(neighbours: Tensor, top: _TopPairs) -> Tensor:
    """The co-occurrences [Q, K, K] within each row of `neighbours` [Q, K], or 0 where none was kept."""
    sorted_ids, order = neighbours.sort()
    their_partners = top.node_ids[neighbours].flatten(1)
    position = torch.searchsorted(sorted_ids, their_partners).clamp_(max=NEIGHBOURS - 1)
    is_neighbour = sorted_ids.gather(1, position) == their_partners
    # A partner that is no neighbour lands in a spare column.
    column = order.gather(1, position).masked_fill_(~is_neighbour, NEIGHBOURS)
    counts = top.counts.new_zeros(*neighbours.shape, NEIGHBOURS + 1)
    counts.scatter_(2, column.unflatten(1, (NEIGHBOURS, -1)), top.counts[neighbours])
    counts = counts[..., :NEIGHBOURS]
    return torch.maximum(counts, counts.mT)

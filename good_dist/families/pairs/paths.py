"""Finds the paths of two hops between pairs of nodes on demand, by walking from each pair's first node.

No matrix of pairs is kept, so memory follows the entries of the two hops and not the pairs that they join.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.nn.sparse import CsrMatrix

WALKED_AT_ONCE = 2**22  # paths, which bounds the memory of a walk


class Paths(NamedTuple):
    """The paths u → w → v of some pairs (u, v). A pair that was asked for twice has its paths once."""

    pair: Tensor  # [paths]: the index among the distinct pairs
    first_hop: Tensor  # [paths]: the entry of u → w in `TwoHops.first`
    second_hop: Tensor  # [paths]: the entry of w → v in `TwoHops.second`
    distinct_pairs: int
    inverse: Tensor | None  # [P]: the distinct pair of each that was asked for. None is the identity
    cells: Tensor | None = None  # query · N + partner for each distinct pair. None is the identity

    def queries(self, nodes: int) -> Tensor:
        """The index [paths] of each path's query, in a graph of this many nodes."""
        return (self.pair if self.cells is None else self.cells.index_select(0, self.pair)) // nodes

    def sum_by_pair(self, values: Tensor) -> Tensor:
        """Add up `values` [K, paths] into [K, P], for the pairs that were asked for."""
        sums = values.new_zeros(len(values), self.distinct_pairs).index_add_(1, self.pair, values)
        return sums if self.inverse is None else sums.index_select(1, self.inverse)


class _Walk(NamedTuple):
    """All paths that start at some queries."""

    cell: Tensor  # [paths]: query · N + the node at the end
    branch: Tensor  # [paths]: the index into `first_hops`
    first_hops: Tensor  # the entries of the queries' rows
    second_hop: Tensor  # [paths]


@dataclass(frozen=True)
class TwoHops:
    """Two sparse matrices, of whose product only the cells that are asked for are ever computed."""

    first: CsrMatrix  # [rows, W], for the nodes that may be a pair's first
    second: CsrMatrix  # [W, N]

    @property
    def nodes(self) -> int:
        """The number of nodes in the graph, N."""
        return self.second.width

    @cached_property
    def path_counts(self) -> Tensor:
        """The number of paths [rows] that start at each row."""
        pattern = CsrMatrix(self.first.offsets, self.first.columns, None, self.first.width)
        return pattern.times(self.second.offsets.diff()[:, None].float())[:, 0].long()

    def paths(self, rows: Tensor, query_index: Tensor, partners: Tensor) -> Paths:
        """The paths of P pairs: from the node of `rows[query_index[i]]` to `partners[i]`."""
        cells, inverse = (query_index * self.nodes + partners).unique(return_inverse=True)
        pairs = []
        first_hops = []
        second_hops = []
        for first_query, chunk in self._chunks(rows):
            first_cell = first_query * self.nodes
            cell_count = len(chunk) * self.nodes
            bounds = cells.new_tensor([first_cell, first_cell + cell_count])
            start, stop = torch.searchsorted(cells, bounds).tolist()
            wanted = cells[start:stop] - first_cell
            is_wanted = wanted.new_zeros(cell_count, dtype=torch.bool).index_fill_(0, wanted, True)
            # Only the wanted cells of this table are ever read, so the others need no value.
            pair_of_cell = wanted.new_empty(cell_count, dtype=torch.int32)
            pair_of_cell[wanted] = torch.arange(start, stop, dtype=torch.int32, device=wanted.device)

            walk = self._walk(chunk)
            hits = is_wanted.index_select(0, walk.cell).nonzero()[:, 0]
            pairs.append(pair_of_cell.index_select(0, walk.cell.index_select(0, hits)))
            first_hops.append(walk.first_hops.index_select(0, walk.branch.index_select(0, hits)))
            second_hops.append(walk.second_hop.index_select(0, hits))
        return Paths(
            torch.cat(pairs).long(), torch.cat(first_hops), torch.cat(second_hops), len(cells), inverse, cells
        )

    def paths_to_lists(self, rows: Tensor, partners: Tensor) -> Paths:
        """The paths of Q M pairs: from the node of each of `rows` [Q] to its own `partners` [Q, M]."""
        query_index = torch.arange(len(rows), device=rows.device).repeat_interleave(partners.shape[1])
        return self.paths(rows, query_index, partners.flatten())

    def paths_to_all(self, rows: Tensor) -> Paths:
        """The paths of Q N pairs: from the node of each of `rows` [Q] to every node."""
        walk = self._walk(rows)
        first_hop = walk.first_hops.index_select(0, walk.branch)
        return Paths(walk.cell.long(), first_hop, walk.second_hop, len(rows) * self.nodes, inverse=None)

    def _walk(self, rows: Tensor) -> _Walk:
        query_of_branch, first_hops = self.first.entries(rows)
        branch, second_hop = self.second.entries(self.first.columns.index_select(0, first_hops))
        cell = (query_of_branch * self.nodes).index_select(0, branch)
        cell += self.second.columns.index_select(0, second_hop)
        return _Walk(cell, branch, first_hops, second_hop)

    def _chunks(self, rows: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Runs of `rows` that are short enough to walk at once, each after the index of its first row."""
        table_cost = self.nodes // 4 + 1  # a query's N cells in the tables of wanted pairs, counted as paths
        first = 0
        for chunk in split_by_cost(rows, self.path_counts.index_select(0, rows) + table_cost):
            yield first, chunk
            first += len(chunk)


FindPaths = Callable[[TwoHops, Tensor], Paths]  # a walk over some hops, from the queries' rows in them


def split_by_cost(rows: Tensor, costs: Tensor) -> tuple[Tensor, ...]:
    """Split `rows` into at least one run, each of whose `costs` add up to about `WALKED_AT_ONCE`."""
    _, lengths = (costs.cumsum(0) // WALKED_AT_ONCE).unique_consecutive(return_counts=True)
    return torch.split(rows, lengths.tolist() or [0])

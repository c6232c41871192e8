"""Finds the paths of two hops between pairs of nodes on demand, by walking from each pair's first node.

No matrix of pairs is kept, so memory follows the entries of the two hops and not the pairs that they join.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from good_dist.nn.sparse import CsrMatrix

WALKED_AT_ONCE = 2**22  # paths, which bounds the memory of a walk
CELLS_PER_PATH = 200  # clearing this many cells of a table takes as long as one binary search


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
        # A table of all cells finds the wanted ones fastest, unless the paths are few beside its size.
        path_counts = self.path_counts.index_select(0, rows)
        uses_table = len(rows) * self.nodes <= CELLS_PER_PATH * int(path_counts.sum())
        table_cost = self.nodes // 4 + 1 if uses_table else 0  # a query's N cells, counted as paths
        pairs = []
        first_hops = []
        second_hops = []
        first_cell = 0
        for chunk in split_by_cost(rows, path_counts + table_cost):
            cell_count = len(chunk) * self.nodes
            start, stop = torch.searchsorted(
                cells, cells.new_tensor([first_cell, first_cell + cell_count])
            ).tolist()
            wanted = cells[start:stop] - first_cell
            first_cell += cell_count

            walk = self._walk(chunk)
            hits, found = (
                _look_up(walk.cell, wanted, cell_count) if uses_table else _search(walk.cell, wanted)
            )
            pairs.append(found.long() + start)
            first_hops.append(walk.first_hops.index_select(0, walk.branch.index_select(0, hits)))
            second_hops.append(walk.second_hop.index_select(0, hits))
        return Paths(
            torch.cat(pairs), torch.cat(first_hops), torch.cat(second_hops), len(cells), inverse, cells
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
        if len(rows) * self.nodes > torch.iinfo(torch.int32).max:
            query_of_branch = query_of_branch.long()
        cell = (query_of_branch * self.nodes).index_select(0, branch)
        cell += self.second.columns.index_select(0, second_hop)
        return _Walk(cell, branch, first_hops, second_hop)


def _look_up(cells: Tensor, wanted: Tensor, cell_count: int) -> tuple[Tensor, Tensor]:
    """The indices of those `cells` that are `wanted`, and of each among the wanted, by a table of all."""
    is_wanted = wanted.new_zeros(cell_count, dtype=torch.bool).index_fill_(0, wanted, True)
    # Only the wanted cells of this table are ever read, so the others need no value.
    index_of_cell = wanted.new_empty(cell_count, dtype=torch.int32)
    index_of_cell[wanted] = torch.arange(len(wanted), dtype=torch.int32, device=wanted.device)
    hits = is_wanted.index_select(0, cells).nonzero()[:, 0]
    return hits, index_of_cell.index_select(0, cells.index_select(0, hits))


def _search(cells: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The same as `_look_up`, by binary search in the ascending `wanted`."""
    indices = torch.searchsorted(wanted, cells.long())
    hits = (F.pad(wanted, (0, 1), value=-1).index_select(0, indices) == cells).nonzero()[:, 0]
    return hits, indices.index_select(0, hits)


FindPaths = Callable[[TwoHops, Tensor], Paths]  # a walk over some hops, from the queries' rows in them


def split_by_cost(rows: Tensor, costs: Tensor) -> tuple[Tensor, ...]:
    """Split `rows` into at least one run, each of whose `costs` add up to about `WALKED_AT_ONCE`."""
    _, lengths = (costs.cumsum(0) // WALKED_AT_ONCE).unique_consecutive(return_counts=True)
    return torch.split(rows, lengths.tolist() or [0])

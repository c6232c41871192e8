"""A rank's rows of a normalised adjacency matrix, and neighbour sampling from them."""

import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from good_dist.distributed.partition_book import PartitionBook
from good_dist.nn.sparse import CsrMatrix
from good_dist.nn.towers import Tower, View
from good_sharding.snapshots import Dataset

DROPOUT_BITS = 20  # the low bits of a row's noise are left to dropout, so that it is independent of sampling


class TowerDegrees:
    """Looks up nodes' degrees in the whole graphs that towers read. It keeps those of `node_ids` alone."""

    def __init__(
        self, dataset: Dataset, weighted: bool, node_ids: NDArray[Any], device: torch.device
    ) -> None:
        self._dataset = dataset
        self._weighted = weighted
        self._node_ids = node_ids
        self._device = device
        self._degrees = cache(self._load_degrees)

    def __call__(self, towers: Sequence[Tower], rows: Tensor) -> Tensor:
        """The degrees [rows, T] of the nodes `node_ids[rows]`. With no towers, it is one column of ones."""
        if not towers:
            return torch.ones(len(rows), 1, dtype=torch.float32, device=rows.device)
        return torch.stack([self._degrees(View(tower.snapshots))[rows] for tower in towers], dim=1)

    def of_all_nodes(self) -> "TowerDegrees":
        """The same look-up for every node, so that rows are node ids."""
        return TowerDegrees(self._dataset, self._weighted, np.arange(self._dataset.nodes), self._device)

    def _load_degrees(self, view: View) -> Tensor:
        degrees = self._dataset.degrees(view.snapshots, weighted=self._weighted)
        return torch.from_numpy(degrees[self._node_ids]).float().to(self._device)


def load_adjacency(dataset: Dataset, view: View, book: PartitionBook, weighted: bool) -> CsrMatrix:
    """The local rows [local nodes, N] of Â = D^-½ (A + I) D^-½, or of the mean D⁻¹ A. Every rank calls it.

    A row starts with its self-loop, which weighs 0 in a mean, and goes on in order of node id. So it is the
    same under any partition. The degrees are the whole graph's: a sampled block's would make an embedding
    depend on its batch. With `view.max_neighbours`, A is the pruned matrix, and D has its row sums.
    """
    local_ids = book.local_ids
    device = book.world.device
    edges = dataset.rows(view.snapshots, local_ids, view.direction, view.max_neighbours)
    if not weighted:
        edges.data[:] = 1

    loop_weight = 0 if view.mean else 1
    row_starts = edges.indptr[:-1]
    offsets = torch.from_numpy((edges.indptr + np.arange(len(local_ids) + 1)).astype(np.int32)).to(device)
    columns = torch.from_numpy(np.insert(edges.indices, row_starts, local_ids)).to(device)
    weights = torch.from_numpy(np.insert(edges.data, row_starts, loop_weight)).to(device)

    row_sums = edges.sum(axis=1, dtype=np.float64) + loop_weight
    degrees = torch.from_numpy(row_sums.astype(np.float32)).to(device)
    row_degrees = degrees.repeat_interleave(offsets.diff())
    if view.mean:
        weights /= row_degrees.where(row_degrees > 0, 1)
    else:
        weights /= (row_degrees * book.all_gather(degrees).index_select(0, columns)).sqrt()
    return CsrMatrix(offsets, columns.int(), weights, dataset.nodes)


def sample_neighbours(
    adjacencies: Sequence[CsrMatrix], local_rows: Sequence[Tensor], fanout: int, noise: Tensor
) -> CsrMatrix:
    """Sample the self-loop and up to `fanout` neighbours of the rows `local_rows[t]` of each tower t's Â.

    The result [rows, T · N] has copy ids as its columns. It is rescaled, so that its product with h estimates
    Â h without bias. A negative `fanout` takes all neighbours. A row's sample depends on its `noise` alone.

    Sampling is systematic: evenly spaced along the row, from a random start. That takes one random number per
    row, never repeats a neighbour, and includes each with probability exactly fanout / degree.
    """
    nodes = adjacencies[0].width
    by_tower = list(zip(adjacencies, local_rows, strict=True))
    starts = torch.cat([adjacency.offsets.index_select(0, rows) for adjacency, rows in by_tower])
    stops = torch.cat([adjacency.offsets[1:].index_select(0, rows) for adjacency, rows in by_tower])
    degrees = stops - starts - 1
    taken = degrees if fanout < 0 else degrees.clamp(max=min(fanout, nodes))

    offsets = F.pad((taken + 1).cumsum(0, dtype=torch.int32), (1, 0))
    tower_bounds = list(itertools.accumulate(map(len, local_rows), initial=0))
    entries_per_tower = offsets[tower_bounds].diff().tolist()
    row_of_entry = torch.repeat_interleave(taken + 1, output_size=sum(entries_per_tower))
    self_loops = offsets[:-1].long()

    # Entry i of the sample is entry ⌊origin + i · stride⌋ of Â, with the origin and the stride of its row.
    degrees = degrees.clamp(min=1)
    taken = taken.clamp(min=1)
    strides = degrees.double() / taken
    # The random start lies within the first stride. Adding 0.5 keeps rounding away from whole numbers.
    random_starts = ((noise >> DROPOUT_BITS) % degrees + 0.5).double() / taken
    origins = starts + 1 + random_starts - (self_loops + 1) * strides
    entry_numbers = torch.arange(len(row_of_entry), dtype=torch.float64, device=row_of_entry.device)
    entry_strides = strides.index_select(0, row_of_entry)
    chosen = origins.index_select(0, row_of_entry).addcmul_(entry_numbers, entry_strides).int()
    chosen.scatter_(0, self_loops, starts)

    columns = []
    values = []
    for tower, entries in enumerate(chosen.split(entries_per_tower)):
        adjacency = adjacencies[tower]
        assert adjacency.values is not None
        columns.append(adjacency.columns.index_select(0, entries).add_(tower * nodes))
        values.append(adjacency.values.index_select(0, entries))
    # A neighbour is included with probability 1 / stride, and a self-loop always.
    rescaled = torch.cat(values).mul_(entry_strides.float().scatter_(0, self_loops, 1))
    return CsrMatrix(offsets, torch.cat(columns), rescaled, len(adjacencies) * nodes)

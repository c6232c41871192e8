"""A rank's rows of one normalised graph, and neighbour sampling from them."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from good_dist.model.sparse import Sparse
from good_dist.model.towers import Tower, View
from good_dist.parallel.routing import Ownership
from good_sharding.snapshots import SnapshotStore


class TowerDegrees:
    def __init__(self, store: SnapshotStore, weighted: bool, device: torch.device) -> None:
        self._all = cache(
            lambda read: torch.from_numpy(store.degrees(read, weighted=weighted)).float().to(device)
        )

    def __call__(self, towers: Sequence[Tower], node_ids: Tensor) -> Tensor:
        """[nodes, towers]: the degrees in what each tower reads. With no towers, one column of ones."""
        degrees = [self._all(tower.snapshots)[node_ids] for tower in towers]
        return torch.stack(degrees or [torch.ones_like(node_ids).float()], dim=1)


def load_adjacency(store: SnapshotStore, view: View, ownership: Ownership, weighted: bool) -> Sparse:
    """The own rows of Â = D^-½ (A + I) D^-½, or of the mean D⁻¹ A, with slots as columns.

    A row starts with its self-loop, and goes on in order of node id, so it is the same under any partition.
    The degrees are the whole graph's: a sampled block's would make an embedding depend on its batch.
    """
    own, device = ownership.own, ownership.world.device
    edges = store.rows(view.snapshots, own, view.direction)
    if not weighted:
        edges.data[:] = 1
    starts, loop = edges.indptr[:-1], 0 if view.mean else 1
    offsets, node_ids, weights, degrees = (
        torch.from_numpy(array).to(device)
        for array in (
            (edges.indptr + np.arange(len(own) + 1)).astype(np.int32),
            np.insert(edges.indices, starts, own),
            np.insert(edges.data, starts, loop),
            (edges.sum(axis=1, dtype=np.float64) + loop).astype(np.float32),
        )
    )
    row_degrees = degrees.repeat_interleave(offsets.diff())
    if view.mean:
        weights /= row_degrees.where(row_degrees > 0, 1)
    else:
        weights /= (row_degrees * ownership.assemble(degrees).index_select(0, node_ids)).sqrt()
    return Sparse(offsets, ownership.slots.index_select(0, node_ids), weights, store.nodes)


def sample_rows(adjacency: Sparse, rows: Tensor, fanout: int, noise: Tensor) -> Sparse:
    """Each of `rows` with its self-loop and up to `fanout` neighbours, rescaled to estimate the full sum.

    The sample is systematic: evenly spaced along the row from a random start. That takes one random number
    per row, never repeats a neighbour, and includes each with probability exactly fanout / degree.
    """
    assert adjacency.values is not None
    start = adjacency.offsets.index_select(0, rows)
    degree = adjacency.offsets.index_select(0, rows + 1) - start - 1
    taken = degree if fanout < 0 else degree.clamp(max=min(fanout, adjacency.width))
    offsets = torch.nn.functional.pad((taken + 1).cumsum(0, dtype=torch.int32), (1, 0))
    row = torch.repeat_interleave(taken + 1)

    def spread(per_row: Tensor) -> Tensor:
        return per_row.index_select(0, row)

    degree, taken = degree.clamp(min=1), taken.clamp(min=1)
    stride = spread(degree.double() / taken)
    # Half a step keeps rounding off the boundaries. The high bits choose, as dropout uses the low ones.
    phase = ((noise >> 20) % degree + 0.5).double() / taken
    draw = torch.arange(len(row), dtype=torch.int32, device=row.device) - spread(offsets[:-1] + 1)
    is_loop = draw < 0
    entry = spread(start) + (torch.addcmul(spread(phase), draw, stride).int() + 1).masked_fill_(is_loop, 0)
    values = adjacency.values.index_select(0, entry) * stride.float().masked_fill_(is_loop, 1)
    return Sparse(offsets, adjacency.columns.index_select(0, entry), values, adjacency.width)

"""Negative sampling. A negative has the target and the node types of the positive that it is drawn for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from good_dist.sampling import keyed
from good_dist.sampling.pair_pools import (
    ComplementPool,
    Grid,
    ListedPool,
    LocalTriples,
    Pool,
    Triples,
    contains,
)
from good_dist.tasks.job import Job
from good_dist.tasks.listed_negatives import given_non_links, returned_together
from good_sharding.snapshots import Direction, Snapshot

MAX_FILE_WEIGHT = 2**20  # a pool's weights are integers, so those of a file are scaled up to this and rounded


@dataclass(frozen=True)
class NegativeRequest:
    """The negatives that a batch wants from one strategy. It is the same on every rank."""

    batch_positives: Triples  # all links of the batch
    link_index: Tensor  # for each negative wanted, the index of its link in the batch
    slots: Tensor  # for each negative wanted, its index among all negatives of the batch
    key: int

    @cached_property
    def positives(self) -> Triples:
        """For each negative wanted, the link that it is drawn for."""
        return self.batch_positives.select(self.link_index)

    def noise(self, purpose: str) -> Tensor:
        """A random int64 for each negative wanted. Those for different purposes are independent."""
        return keyed.noise(keyed.key(self.key, purpose), self.slots)


class NegativeSampler:
    """Draws pairs that `snapshots`, one for each target, do not link, among products that are `is_known` [N].

    Linked products are known, so the strategies that draw only those need no mask. A pool is built when it is
    first drawn from.
    """

    def __init__(
        self,
        job: Job,
        grid: Grid,
        snapshots: Sequence[Snapshot],
        is_known: Tensor,
        labels: Sequence[Snapshot],
    ) -> None:
        self._job = job
        self._grid = grid
        self._snapshots = snapshots
        self._labels = labels  # the same, or the splits of them whose given non-links may be drawn
        self._is_known = is_known
        self._local_ids = grid.book.local_ids
        self._directed = job.dataset.metadata.directed
        self._excluded_cells = cache(self._find_excluded_cells)
        self._uniform_pool = cache(self._build_uniform_pool)
        self._returns_pool = cache(self._build_returns_pool)
        self._strategies: dict[str, Callable[[NegativeRequest], LocalTriples]] = {
            "uniform": lambda request: _draw(self._uniform_pool("out"), request),
            "popularity": lambda request: _draw(self._popularity_pool, request),
            "corrupted": self._corrupt,
            "in-batch": self._draw_in_batch,
            "returns": lambda request: _draw(self._returns_pool(by_frequency=False), request),
            "returns-by-frequency": lambda request: _draw(self._returns_pool(by_frequency=True), request),
            "file": lambda request: _draw(self._file_pool, request),
            "given": lambda request: _draw(self._given_pool, request),
        }

    def sample(self, strategy: str, request: NegativeRequest) -> LocalTriples:
        """This rank's negatives by a strategy of `negatives.mix`, indexed by their order in the request.

        Every rank calls it. A negative that the strategy cannot find is left out.
        """
        return self._strategies[strategy](request)

    def _corrupt(self, request: NegativeRequest) -> LocalTriples:
        """Keep one endpoint of the link, either one, and draw the other uniformly."""
        noise = request.noise("dst")
        corrupts_src = request.noise("end") % 2 == 1

        index = (~corrupts_src).nonzero()[:, 0]
        outgoing = self._uniform_pool("out")
        new_dst = outgoing.draw_dst(request.positives.select(index), noise[index]).reindexed(index)

        # A new src is a new dst in the reversed graph.
        index = corrupts_src.nonzero()[:, 0]
        incoming = self._uniform_pool("in") if self._directed else outgoing
        new_src = incoming.draw_dst(request.positives.select(index).flipped(), noise[index]).reindexed(index)

        return LocalTriples(
            torch.cat([new_dst.index, new_src.index]),
            Triples.concatenate([new_dst.triples, new_src.triples.flipped()]),
        )

    def _draw_in_batch(self, request: NegativeRequest) -> LocalTriples:
        """Keep src, and take the dst of another of the batch's links, which is embedded anyway."""
        grid = self._grid
        batch = request.batch_positives
        # Links of one target and one type of dst form a group, within which they trade their dst.
        groups = batch.target * grid.type_count + grid.node_types[batch.dst]
        sorted_groups, order = groups.sort(stable=True)
        wanted_groups = groups[request.link_index]
        start = torch.searchsorted(sorted_groups, wanted_groups)
        stop = torch.searchsorted(sorted_groups, wanted_groups, right=True)
        other_links = order[start + request.noise("dst") % (stop - start)]
        drawn = request.positives._replace(dst=batch.dst[other_links])

        index, local_rows = grid.book.find_local(drawn.src)
        cells = grid.cell(local_rows, drawn.target[index], grid.column_of_node[drawn.dst[index]])
        index = index[~contains(self._excluded_cells("out"), cells)]
        return LocalTriples(index, drawn.select(index))

    def _find_excluded_cells(self, direction: Direction) -> Tensor:
        """The ascending cells that are no negatives: the links and, if undirected, the self-pairs."""
        dataset = self._job.dataset
        matrices = [dataset.rows([snapshot], self._local_ids, direction) for snapshot in self._snapshots]
        links, _ = self._grid.cells_of(matrices)
        if self._directed:
            return links
        return torch.cat([links, self._grid.diagonal]).sort().values

    def _build_uniform_pool(self, direction: Direction) -> Pool:
        """The pool in which all negatives between known products weigh the same."""
        grid = self._grid
        weights = self._is_known.to(grid.node_types)
        dst_weights = weights.expand(grid.targets, -1)
        src_weights = weights[grid.book.node_ids, None, None]
        return ComplementPool(grid, self._excluded_cells(direction), dst_weights, src_weights)

    @cached_property
    def _popularity_pool(self) -> Pool:
        """The pool in which a pair weighs the product of its nodes' degrees, as links roughly do."""
        src_weights = self._degrees("out").T[self._grid.book.node_ids, :, None]
        return ComplementPool(self._grid, self._excluded_cells("out"), self._degrees("in"), src_weights)

    def _degrees(self, direction: Direction) -> Tensor:
        """Every node's degree in each target's snapshot, [targets, N]."""
        degrees = [self._job.dataset.degrees([snapshot], direction) for snapshot in self._snapshots]
        return torch.from_numpy(np.stack(degrees)).to(self._grid.node_types)

    def _build_returns_pool(self, by_frequency: bool) -> Pool:
        """The pool of pairs that were returned together, weighted equally or by how often they were."""
        max_basket = self._job.config.data.max_basket
        weights = []
        for snapshot in self._snapshots:
            counts = returned_together(self._job.dataset, snapshot, self._local_ids, max_basket)
            weights.append(counts if by_frequency else counts.sign())
        return self._listed_pool(weights, scale=1)

    @cached_property
    def _file_pool(self) -> Pool:
        """The pool of the pairs in `negatives.file`, with the file's weights."""
        listed = self._job.listed_negatives
        assert listed is not None
        weights = [listed.rows(snapshot.context, self._local_ids) for snapshot in self._snapshots]
        return self._listed_pool(weights, scale=MAX_FILE_WEIGHT / listed.pairs["weight"].to_numpy().max())

    @cached_property
    def _given_pool(self) -> Pool:
        """The pool of the non-links that the edge list gives beside the labels."""
        matrices = [given_non_links(self._job.dataset, label)[self._local_ids] for label in self._labels]
        return self._listed_pool(matrices, scale=1)

    def _listed_pool(self, matrices: Sequence[csr_array], scale: float) -> Pool:
        """The pool of those entries of each target's matrix [local nodes, N] that can be negatives."""
        cells, weights = self._grid.cells_of(matrices)
        src, _, dst = self._grid.triples(cells)
        is_allowed = ~contains(self._excluded_cells("out"), cells) & self._is_known[src] & self._is_known[dst]
        return ListedPool(self._grid, cells[is_allowed], (weights[is_allowed] * scale).ceil().long())


def _draw(pool: Pool, request: NegativeRequest) -> LocalTriples:
    """Draw both endpoints of each negative from the pool."""
    return pool.draw(request.positives, request.noise("src"), request.noise("dst"))

"""Cooperative minibatches: a rank samples, and computes each layer for, only the nodes that it owns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Protocol

from torch import Tensor

from good_dist.config.schema import Config
from good_dist.distributed.partition_book import PartitionBook, indices_in
from good_dist.nn.sparse import CsrMatrix
from good_dist.nn.subgraph import Block, NodeInputs, Rows, StackPass, Subgraph
from good_dist.nn.towers import Tower, View, group_into_stacks, layer_views
from good_dist.sampling import keyed
from good_dist.sampling.adjacency import TowerDegrees, load_adjacency, sample_neighbours
from good_dist.sampling.blocks import EdgeBlock, PrecomputedBlock, copy_for_towers, count_by_tower
from good_sharding.snapshots import Dataset


class SampledSeeds(NamedTuple):
    """A subgraph, and the way from its seeds' embeddings h to those of the nodes that a rank asked for."""

    graph: Subgraph
    fetch: Callable[[Tensor], Tensor]  # from h to a row for each distinct node that was asked for
    fetched_index: Tensor  # the index among those rows of each node that was asked for


class Sampler(Protocol):
    """A neighbour sampler. Each value of `graph.store` has one."""

    def sample_seeds(
        self, inputs: NodeInputs, towers: Sequence[Tower], node_ids: Tensor, fanout: int, key: int
    ) -> SampledSeeds:
        """Sample up to `fanout` neighbours per node and layer, to embed `node_ids`. Every rank calls it.

        The nodes may repeat, and may belong to any rank. `inputs` are those of this rank's local nodes.
        """


class CooperativeSampler:
    """Samples one minibatch for all ranks together, so that no node is computed twice in a layer.

    Every rank must call each method, in the same order.
    """

    def __init__(self, dataset: Dataset, book: PartitionBook, config: Config) -> None:
        self.book = book
        is_weighted = config.model.degrees == "weighted"
        self.degrees = TowerDegrees(dataset, is_weighted, book.local_ids, book.world.device)
        self._exact_first_hop = config.graph.exact_first_hop
        self._adjacency = cache(lambda view: load_adjacency(dataset, view, book, config.model.edge_weights))
        self._book_of_copies = cache(book.copies)
        self._propagated: dict[View, Tensor] = {}

    def sample_seeds(
        self, inputs: NodeInputs, towers: Sequence[Tower], node_ids: Tensor, fanout: int, key: int
    ) -> SampledSeeds:
        """Have the owners of `node_ids` take them as seeds, and plan how to fetch their embeddings."""
        exchange, index = self.book.plan_exchange(node_ids)
        graph = self.sample_local(inputs, towers, exchange.rows, fanout, key)
        return SampledSeeds(graph, exchange.fetch, index)

    def sample_local(
        self, inputs: NodeInputs, towers: Sequence[Tower], seed_rows: Tensor, fanout: int, key: int
    ) -> Subgraph:
        """The sampled subgraph whose seeds on this rank are the ascending local rows `seed_rows`."""
        passes = []
        for stack_index, stack in enumerate(group_into_stacks(towers)):
            blocks = self._sample_blocks(inputs, stack, seed_rows, fanout, keyed.key(key, stack_index))
            passes.append(StackPass(stack_index, blocks))
        return self._subgraph(inputs, towers, passes, seed_rows, key)

    def full_graph(self, inputs: NodeInputs, towers: Sequence[Tower]) -> Subgraph:
        """The graph for inference, in which every local node is a seed and has all of its neighbours.

        To save memory, each tower has a pass of its own.
        """
        full_block = cache(self._full_block)
        passes = []
        for stack_index, stack in enumerate(group_into_stacks(towers)):
            for tower_index, tower in enumerate(stack):
                rows = replace(self._all_local_rows, first_tower=tower_index)
                blocks = [replace(full_block(views), dst_rows=rows, src_rows=rows) for views in tower.layers]
                passes.append(StackPass(stack_index, blocks))
        return self._subgraph(inputs, towers, passes, self.book.rows, key=0)

    def _subgraph(
        self,
        inputs: NodeInputs,
        towers: Sequence[Tower],
        passes: Sequence[StackPass],
        seed_rows: Tensor,
        key: int,
    ) -> Subgraph:
        """Wrap the passes in a subgraph whose input nodes are all local nodes."""
        all_reduce = self.book.world.all_reduce
        seed_ids = self.book.node_ids.index_select(0, seed_rows)
        return Subgraph(
            inputs=inputs,
            input_rows=Rows(keyed.noise(keyed.key(key, "sources"), self.book.node_ids), all_reduce),
            passes=passes,
            seed_rows=Rows(keyed.noise(key, seed_ids), all_reduce),
            dst_index=seed_rows,
            degrees=self.degrees(towers, seed_rows),
            gather_inputs=lambda h: h,
        )

    def _sample_blocks(
        self, inputs: NodeInputs, stack: Sequence[Tower], seed_rows: Tensor, fanout: int, key: int
    ) -> list[Block]:
        """A stack's blocks, sampled last to first: one's src nodes are the dst nodes of the one before."""
        towers = len(stack)
        last_layer = len(stack[0].layers) - 1
        local_nodes = len(self.book.local_ids)
        copies = self._book_of_copies(towers)

        def output_rows(layer: int, copy_rows: Tensor) -> Rows:
            noise = keyed.noise(keyed.key(key, layer), copies.node_ids.index_select(0, copy_rows))
            return Rows(noise, copies.world.all_reduce, count_by_tower(copy_rows, towers, local_nodes))

        def to_local_rows(copy_rows: Tensor) -> Tensor:
            return copy_rows % max(local_nodes, 1)

        blocks: list[Block] = []
        dst_copy_rows = copy_for_towers(seed_rows, towers, local_nodes)
        dst_rows = output_rows(last_layer, dst_copy_rows)
        for layer in range(last_layer, 0, -1):
            views = layer_views(stack, layer)
            edges = self._sample_edges(views, dst_rows, to_local_rows(dst_copy_rows), fanout)
            exchange, columns = copies.plan_exchange(edges.columns)
            edges = edges.with_columns(columns, sum(exchange.receive))
            src_copy_rows = exchange.rows  # the local copies that are a neighbour on any rank
            src_rows = output_rows(layer - 1, src_copy_rows)
            dst_index = indices_in(src_copy_rows, dst_copy_rows, towers * local_nodes)
            blocks.append(EdgeBlock(dst_rows, src_rows, dst_index, edges, exchange))
            dst_copy_rows = src_copy_rows
            dst_rows = src_rows

        blocks.append(self._first_block(inputs, stack, dst_rows, to_local_rows(dst_copy_rows), fanout))
        return blocks[::-1]

    def _first_block(
        self, inputs: NodeInputs, stack: Sequence[Tower], dst_rows: Rows, local_rows: Tensor, fanout: int
    ) -> Block:
        """The first layer's block. By then a batch holds nearly every node, so all are its src nodes."""
        views = layer_views(stack, 0)
        if self._exact_first_hop:
            propagated = [self._propagate_features(view, inputs) for relation in views for view in relation]
            return PrecomputedBlock(dst_rows, local_rows, propagated)
        edges = self._sample_edges(views, dst_rows, local_rows, fanout)
        edge_towers = edges.columns // self.book.nodes
        src_ids = edges.columns - self.book.nodes * edge_towers
        exchange, columns = self.book.plan_exchange(src_ids, compact=False)
        edges = edges.with_columns(columns, sum(exchange.receive))
        return EdgeBlock(dst_rows, None, local_rows, edges, exchange, edge_towers)

    def _sample_edges(
        self, views: Sequence[tuple[View, ...]], dst_rows: Rows, local_rows: Tensor, fanout: int
    ) -> CsrMatrix:
        """One layer's edges [R · dst, T · N] into the nodes `local_rows`, with copy ids as columns."""
        rows_by_tower = dst_rows.split_by_tower(local_rows)
        by_relation = []
        for relation in views:
            adjacencies = [self._adjacency(view) for view in relation]
            by_relation.append(sample_neighbours(adjacencies, rows_by_tower, fanout, dst_rows.noise))
        return CsrMatrix.vstack(by_relation)

    def _full_block(self, relations: tuple[View, ...]) -> EdgeBlock:
        """One tower's block with every edge into every local node."""
        edges = CsrMatrix.vstack([self._adjacency(view) for view in relations])
        exchange, columns = self.book.plan_exchange(edges.columns, compact=False)
        edges = edges.with_columns(columns, sum(exchange.receive))
        return EdgeBlock(self._all_local_rows, self._all_local_rows, self.book.rows, edges, exchange)

    def _propagate_features(self, view: View, inputs: NodeInputs) -> Tensor:
        """Â x [local nodes, D] for the fixed features x, which is computed once for each view."""
        if view not in self._propagated:
            self._propagated[view] = self._full_block((view,)).propagate(inputs.features[0].vectors)
        return self._propagated[view]

    @property
    def _all_local_rows(self) -> Rows:
        """A row for each local node, in one tower. Inference draws nothing, so the ids can be the noise."""
        return Rows(self.book.node_ids, self.book.world.all_reduce, [len(self.book.local_ids)])

"""DGL's DistGraph as a sampler: a rank samples its own minibatch from the servers, and computes it alone."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from good_dist.distributed.partition_book import ExchangePlan, PartitionBook, distinct
from good_dist.nn.sparse import CsrMatrix
from good_dist.nn.subgraph import Features, NodeInputs, Rows, StackPass, Subgraph
from good_dist.nn.towers import Tower, View, group_into_stacks, layer_views
from good_dist.sampling import keyed
from good_dist.sampling.adjacency import TowerDegrees
from good_dist.sampling.blocks import EdgeBlock, copy_for_towers, count_by_tower
from good_dist.sampling.cooperative import SampledSeeds
from good_sharding.graph_service import Edges, GraphClient


class DistGraphSampler:
    """The `Sampler` of `graph.store=distgraph`. The servers' edge type i is the graph `edge_types[i]`."""

    def __init__(
        self, client: GraphClient, edge_types: Sequence[View], book: PartitionBook, degrees: TowerDegrees
    ) -> None:
        self._client = client
        self._edge_types = {view: index for index, view in enumerate(edge_types)}
        self._book = book
        self._degrees = degrees.of_all_nodes()  # a rank's seeds may belong to any rank

    def sample_seeds(
        self, inputs: NodeInputs, towers: Sequence[Tower], node_ids: Tensor, fanout: int, key: int
    ) -> SampledSeeds:
        """Take `node_ids` as this rank's seeds, and fetch the inputs of their sampled neighbourhoods."""
        seed_ids, seed_index = distinct(node_ids, self._book.nodes)
        blocks_by_stack = [
            self._sample_blocks(stack, seed_ids, fanout, keyed.key(key, stack_index))
            for stack_index, stack in enumerate(group_into_stacks(towers))
        ]

        # One exchange fetches the inputs for the seeds and for every stack's first block.
        requests = [seed_ids, *(blocks[0].edges.columns for blocks in blocks_by_stack)]
        requested_ids = torch.cat(requests)
        exchange, fetched_index = self._book.plan_exchange(requested_ids)
        input_ids = seed_ids.new_empty(sum(exchange.receive)).index_put_((fetched_index,), requested_ids)
        dst_index, *columns_by_stack = fetched_index.split([len(request) for request in requests])

        passes = []
        for stack_index, (first_block, *later_blocks) in enumerate(blocks_by_stack):
            first_block = _renumber_src(first_block, columns_by_stack[stack_index], len(input_ids))
            passes.append(StackPass(stack_index, [first_block, *later_blocks]))
        graph = Subgraph(
            inputs=self._fetch_inputs(inputs, exchange, input_ids),
            input_rows=self._rows(input_ids, keyed.key(key, "sources")),
            passes=passes,
            seed_rows=self._rows(seed_ids, key),
            dst_index=dst_index.long(),
            degrees=self._degrees(towers, seed_ids),
            gather_inputs=partial(_fetch_rows, exchange),
        )
        return SampledSeeds(graph, lambda h: h, seed_index)

    def _sample_blocks(
        self, stack: Sequence[Tower], seed_ids: Tensor, fanout: int, key: int
    ) -> list[EdgeBlock]:
        """A stack's blocks, sampled last to first. The first one's columns are left for `_renumber_src`."""
        towers = len(stack)
        last_layer = len(stack[0].layers) - 1
        nodes = self._book.nodes

        def output_rows(layer: int, copy_ids: Tensor) -> Rows:
            rows = self._rows(copy_ids, keyed.key(key, layer))
            return replace(rows, tower_sizes=count_by_tower(copy_ids, towers, nodes))

        blocks = []
        copy_ids = copy_for_towers(seed_ids, towers, nodes)
        rows = output_rows(last_layer, copy_ids)
        for layer in range(last_layer, -1, -1):
            edges, edge_towers = self._sample_edges(layer_views(stack, layer), rows, copy_ids % nodes, fanout)
            block = EdgeBlock(rows, None, copy_ids, edges, edge_towers=edge_towers)
            if layer > 0:
                copy_ids, columns = distinct(edges.columns + nodes * edge_towers, towers * nodes)
                rows = output_rows(layer - 1, copy_ids)
                block = replace(_renumber_src(block, columns, len(copy_ids)), src_rows=rows, edge_towers=None)
            blocks.append(block)
        return blocks[::-1]

    def _sample_edges(
        self, views: Sequence[tuple[View, ...]], dst_rows: Rows, dst_ids: Tensor, fanout: int
    ) -> tuple[CsrMatrix, Tensor]:
        """One layer's edges [R · dst, N] into the nodes `dst_ids`, and the tower that each belongs to."""
        edge_types = [self._edge_types[view] for view in itertools.chain(*views)]
        sampled = self._client.sample(edge_types, dst_ids.unique().cpu().numpy(), fanout)
        ids_by_tower = dst_rows.split_by_tower(dst_ids)
        matrices = []
        edge_towers = []
        for index, (edges, edge_type) in enumerate(zip(sampled, edge_types, strict=True)):
            tower = index % len(ids_by_tower)
            matrix = self._to_adjacency(edges, edge_type, ids_by_tower[tower])
            matrices.append(matrix)
            edge_towers.append(torch.full_like(matrix.columns, tower))
        return CsrMatrix.vstack(matrices), torch.cat(edge_towers)

    def _to_adjacency(self, edges: Edges, edge_type: int, dst_ids: Tensor) -> CsrMatrix:
        """A row for each dst node, with its self-loop and then its sampled edges, rescaled to estimate Â h.

        The edges were sampled for the nodes of all towers, so those into other nodes are left out.
        """
        node_ids = dst_ids.cpu().numpy()
        every_row = np.arange(len(node_ids))
        row_of_node = np.full(self._book.nodes, -1)
        row_of_node[node_ids] = every_row
        is_wanted = row_of_node[edges.dst] >= 0
        src = edges.src[is_wanted]
        dst = edges.dst[is_wanted]

        row_of_edge = row_of_node[dst]
        taken = np.bincount(row_of_edge, minlength=len(node_ids))
        degrees = self._client.parts.array("choices", edge_type)
        weights = edges.weights[is_wanted] * degrees[dst] / taken[row_of_edge]
        loop_weights = self._client.parts.array("loops", edge_type)[node_ids]

        order = np.argsort(np.r_[every_row, row_of_edge], kind="stable")
        offsets = np.r_[0, np.cumsum(taken + 1)].astype(np.int32)
        columns = np.r_[node_ids, src][order].astype(np.int32)
        values = np.r_[loop_weights, weights][order].astype(np.float32)
        return CsrMatrix(
            torch.from_numpy(offsets).to(dst_ids.device),
            torch.from_numpy(columns).to(dst_ids.device),
            torch.from_numpy(values).to(dst_ids.device),
            self._book.nodes,
        )

    def _fetch_inputs(self, local: NodeInputs, exchange: ExchangePlan, input_ids: Tensor) -> NodeInputs:
        """The features and embeddings of the nodes `input_ids`, for which `exchange` was planned."""
        fetched = []
        for features in local.features:
            if features.rows is None:
                fetched.append(Features(None, _fetch_rows(exchange, features.vectors)))
            else:
                fetched.append(self._fetch_typed_features(features.rows, features.vectors, input_ids))
        embeddings = None if local.embeddings is None else _fetch_rows(exchange, local.embeddings)
        return NodeInputs(embeddings, fetched)

    def _fetch_typed_features(self, local_rows: Tensor, vectors: Tensor, input_ids: Tensor) -> Features:
        """One node type's features, for the input nodes that have them. This rank's are at `local_rows`."""
        book = self._book
        has_features = book.all_gather(torch.zeros_like(book.rows).index_fill_(0, local_rows, 1))
        input_index = has_features[input_ids].nonzero()[:, 0]
        exchange, _ = book.plan_exchange(input_ids[input_index])
        requested = vectors[torch.searchsorted(local_rows, exchange.rows)]
        return Features(input_index, exchange.fetch(requested))

    def _rows(self, ids: Tensor, key: int) -> Rows:
        return Rows(keyed.noise(key, ids), self._book.world.all_reduce)


def _renumber_src(block: EdgeBlock, columns: Tensor, src_nodes: int) -> EdgeBlock:
    """The block with `columns` that index its src nodes. The rows' self-loops give its `dst_index`."""
    self_loops = block.edges.offsets[: len(block.dst_index)]
    edges = block.edges.with_columns(columns, src_nodes)
    return replace(block, dst_index=columns[self_loops].long(), edges=edges)


def _fetch_rows(exchange: ExchangePlan, local: Tensor) -> Tensor:
    """From a row for each local node to the rows that this rank has asked all ranks for."""
    return exchange.fetch(local.index_select(0, exchange.rows))

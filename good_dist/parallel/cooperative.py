"""The cooperative graph store: a rank samples, and computes each layer for, only the nodes that it owns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from torch import Tensor

from good_dist.config.schema import Config
from good_dist.model.batch import Hop, NodeInputs, Pass, Rows, Subgraph
from good_dist.model.sparse import Sparse
from good_dist.model.towers import Tower, View, stack_views, stacks
from good_dist.parallel import keyed
from good_dist.parallel.adjacency import TowerDegrees, load_adjacency, sample_rows
from good_dist.parallel.hops import EdgeHop, SummedHop, copies_of, tower_sizes
from good_dist.parallel.routing import Ownership, places_in
from good_sharding.snapshots import SnapshotStore


class Ends(NamedTuple):
    """How a batch gets the embeddings of its pairs' ends."""

    graph: Subgraph
    fetch: Callable[[Tensor], Tensor]  # from the embeddings of `graph.rows`
    places: Tensor  # where each end is among the fetched rows


class CooperativeGraph:
    def __init__(self, store: SnapshotStore, ownership: Ownership, config: Config) -> None:
        self.ownership, self._copies, settings = ownership, cache(ownership.copies), config.model
        self._adjacency = cache(lambda view: load_adjacency(store, view, ownership, settings.edge_weights))
        self._sums: dict[View, Tensor] | None = {} if config.graph.exact_first_hop else None
        self.degrees = TowerDegrees(store, settings.degrees == "weighted", ownership.world.device)

    def sample_ends(
        self, inputs: NodeInputs, towers: Sequence[Tower], node_ids: Tensor, fanout: int, key: int
    ) -> Ends:
        route, places = self.ownership.route(node_ids)
        return Ends(self.sample(inputs, towers, route.rows, fanout, key), route.fetch, places)

    def sample(
        self, inputs: NodeInputs, towers: Sequence[Tower], rows: Tensor, fanout: int, key: int
    ) -> Subgraph:
        """What it takes to embed the own `rows`, given the inputs of all own nodes."""
        passes = [
            Pass(number, self._sample_hops(inputs, stack, rows, fanout, keyed.key(key, number)))
            for number, stack in enumerate(stacks(towers))
        ]
        return self._subgraph(inputs, towers, passes, rows, key)

    def whole(self, inputs: NodeInputs, towers: Sequence[Tower]) -> Subgraph:
        """Every own node with all of its neighbours. To save memory, each tower has a pass of its own."""
        whole_hop, passes = cache(self._whole_hop), []
        for number, stack in enumerate(stacks(towers)):
            for place, tower in enumerate(stack):
                rows = replace(self._every, first=place)
                hops = [replace(whole_hop(views), rows=rows, sources=rows) for views in tower.layers]
                passes.append(Pass(number, hops))
        return self._subgraph(inputs, towers, passes, self.ownership.rows, key=0)

    def _subgraph(
        self, inputs: NodeInputs, towers: Sequence[Tower], passes: Sequence[Pass], rows: Tensor, key: int
    ) -> Subgraph:
        node_ids, total = self.ownership.node_ids, self.ownership.world.total
        ends = node_ids.index_select(0, rows)
        sources = Rows(keyed.noise(keyed.key(key, "sources"), node_ids), total)
        destinations = Rows(keyed.noise(key, ends), total)
        return Subgraph(inputs, sources, passes, destinations, rows, self.degrees(towers, ends), lambda h: h)

    def _sample_hops(
        self, inputs: NodeInputs, stack: Sequence[Tower], ends: Tensor, fanout: int, key: int
    ) -> list[Hop]:
        """From the last layer to the first. Each hop's sources are the destinations of the one before."""
        towers, nodes, own = len(stack), self.ownership.nodes, len(self.ownership.own)
        copies, layers = self._copies(towers), stack_views(stack)

        def describe(copy_rows: Tensor, layer: int) -> Rows:
            noise = keyed.noise(keyed.key(key, layer), copies.node_ids.index_select(0, copy_rows))
            return Rows(noise, copies.world.total, tower_sizes(copy_rows, towers, own))

        def sample(layer: int, rows: Rows, own_rows: Tensor) -> Sparse:
            by_relation = (list(map(self._adjacency, views)) for views in layers[layer])
            return Sparse.stack(
                [sample_rows(each, rows.split(own_rows), fanout, rows.noise) for each in by_relation]
            )

        hops: list[Hop] = []
        copy_rows = copies_of(ends, towers, own)
        rows = describe(copy_rows, len(layers) - 1)
        for layer in range(len(layers) - 1, 0, -1):
            edges = sample(layer, rows, copy_rows % max(own, 1))
            route, columns = copies.route(edges.columns)
            sources, kept = describe(route.rows, layer - 1), places_in(route.rows, copy_rows, towers * own)
            hops.append(EdgeHop(rows, sources, kept, edges.reading(columns, sum(route.receive)), route))
            copy_rows, rows = route.rows, sources

        kept = copy_rows % max(own, 1)
        if self._sums is not None:
            views = (view for relation in layers[0] for view in relation)
            return [SummedHop(rows, kept, [self._sum(view, inputs) for view in views]), *reversed(hops)]
        # By the first layer a batch holds nearly every node, so all towers read the inputs where they lie.
        edges = sample(0, rows, kept)
        tower = edges.columns // nodes
        route, columns = self.ownership.route(edges.columns - nodes * tower, compact=False)
        return [
            EdgeHop(rows, None, kept, edges.reading(columns, sum(route.receive)), route, tower),
            *reversed(hops),
        ]

    def _whole_hop(self, views: tuple[View, ...]) -> EdgeHop:
        edges = Sparse.stack(list(map(self._adjacency, views)))
        route, columns = self.ownership.route(edges.columns, compact=False)
        return EdgeHop(
            self._every, self._every, self.ownership.rows, edges.reading(columns, sum(route.receive)), route
        )

    def _sum(self, view: View, inputs: NodeInputs) -> Tensor:
        """Â x, for the own nodes."""
        assert self._sums is not None
        if view not in self._sums:
            self._sums[view] = self._whole_hop((view,)).propagate(inputs.features[0].vectors)
        return self._sums[view]

    @property
    def _every(self) -> Rows:
        return Rows(self.ownership.node_ids, self.ownership.world.total, [len(self.ownership.own)])

"""The cooperative graph store: a rank samples, and computes each layer for, only the nodes that it owns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.config.schema import Model
from good_dist.model.batch import Hop, NodeInputs, Rows, Subgraph
from good_dist.model.sparse import Sparse
from good_dist.model.towers import Tower, View
from good_dist.parallel import keyed
from good_dist.parallel.adjacency import TowerDegrees, load_adjacency, sample_rows
from good_dist.parallel.routing import Ownership, Route
from good_sharding.snapshots import SnapshotStore

HALO_ELEMENTS = 2**25  # the most activations that a rank fetches in one exchange


@dataclass(frozen=True)
class CooperativeHop:
    rows: Rows
    route: Route  # brings the sources' rows from their owners
    edges: Sparse  # [relations · destinations, fetched rows]
    kept: Tensor  # where the destinations are among this rank's own sources
    band: int | None  # columns per exchange

    def propagate(self, h: Tensor) -> Tensor:
        if self.band is None or h.shape[1] <= self.band:
            return self.edges @ self.route.fetch(h)
        # A rank's neighbours are most of the graph, so wide rows would put most of the features on each.
        return torch.cat([self.edges @ self.route.fetch(band) for band in h.split(self.band, dim=1)], dim=1)


class Ends(NamedTuple):
    """How a batch gets the embeddings of its pairs' ends."""

    graph: Subgraph
    fetch: Callable[[Tensor], Tensor]  # from the embeddings of `graph.rows`
    places: Tensor  # where each end is among the fetched rows


class _Layer(NamedTuple):
    edges: Sparse  # with slots as columns
    rows: Tensor
    destinations: Rows
    compact: bool


class CooperativeGraph:
    def __init__(self, store: SnapshotStore, ownership: Ownership, settings: Model) -> None:
        self.ownership = ownership
        self._band = max(HALO_ELEMENTS // store.nodes, 32) if ownership.world.size > 1 else None
        self._adjacency = cache(lambda view: load_adjacency(store, view, ownership, settings.edge_weights))
        self.degrees = TowerDegrees(store, settings.degrees == "weighted", ownership.world.device)

    def sample_ends(
        self, inputs: NodeInputs, towers: Sequence[Tower], node_ids: Tensor, fanout: int, key: int
    ) -> Ends:
        route, places = self.ownership.route(self.ownership.slots[node_ids])
        return Ends(self.sample(inputs, towers, route.rows, fanout, key), route.fetch, places)

    def sample(
        self, inputs: NodeInputs, towers: Sequence[Tower], rows: Tensor, fanout: int, key: int
    ) -> Subgraph:
        """What it takes to embed the own `rows`, given the inputs of all own nodes."""
        return self._subgraph(inputs, towers, self._sample_hops(towers, rows, fanout, key), rows, key)

    def whole(self, inputs: NodeInputs, towers: Sequence[Tower]) -> Subgraph:
        """Every own node with all of its neighbours."""
        rows = self.ownership.rows
        every = self._rows(rows, key=0)

        @cache
        def hop(views: tuple[View, ...]) -> CooperativeHop:
            edges = Sparse.stack(list(map(self._adjacency, views)))
            return self._hops([_Layer(edges, rows, every, compact=False)])[0]

        return self._subgraph(inputs, towers, [list(map(hop, tower.layers)) for tower in towers], rows, key=0)

    def _subgraph(
        self,
        inputs: NodeInputs,
        towers: Sequence[Tower],
        hops: Sequence[Sequence[Hop]],
        rows: Tensor,
        key: int,
    ) -> Subgraph:
        degrees = self.degrees(towers, self.ownership.node_ids[rows])
        sources = self._rows(self.ownership.rows, keyed.key(key, "sources"))
        return Subgraph(inputs, sources, hops, self._rows(rows, key), rows, degrees, lambda h: h)

    def _sample_hops(
        self, towers: Sequence[Tower], rows: Tensor, fanout: int, key: int
    ) -> list[list[CooperativeHop]]:
        """Sample all towers together, from the last layer to the first.

        Each hop's sources are the next one's destinations.
        """
        hops: list[list[CooperativeHop]] = [[] for _ in towers]
        while going := [
            number for number, tower in enumerate(towers) if len(hops[number]) < len(tower.layers)
        ]:
            layers = []
            for number in going:
                own = hops[number][0].route.rows if hops[number] else rows
                layer = len(towers[number].layers) - len(hops[number]) - 1
                destinations = self._rows(own, keyed.key(keyed.key(key, number), layer))
                graphs = map(self._adjacency, towers[number].layers[layer])
                edges = Sparse.stack([sample_rows(each, own, fanout, destinations.noise) for each in graphs])
                # By the first layer a batch holds nearly every node, so it reads the inputs where they lie.
                layers.append(_Layer(edges, own, destinations, compact=layer > 0))
            for number, hop in zip(going, self._hops(layers), strict=True):
                hops[number].insert(0, hop)
        return hops

    def _hops(self, layers: Sequence[_Layer]) -> list[CooperativeHop]:
        routes, hops = self.ownership.routes([(layer.edges.columns, layer.compact) for layer in layers]), []
        for layer, (route, columns) in zip(layers, routes, strict=True):
            edges = replace(layer.edges, columns=columns, width=sum(route.receive))
            kept = torch.searchsorted(route.rows, layer.rows) if layer.compact else layer.rows
            hops.append(CooperativeHop(layer.destinations, route, edges, kept, self._band))
        return hops

    def _rows(self, rows: Tensor, key: int) -> Rows:
        return Rows(keyed.noise(key, self.ownership.node_ids[rows]), self.ownership.world.total)

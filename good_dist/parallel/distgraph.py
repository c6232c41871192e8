"""The DistGraph store: a rank samples its own minibatch from DGL's servers, and computes every layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from good_dist.model.batch import Features, NodeInputs, Rows, Subgraph
from good_dist.model.sparse import Sparse
from good_dist.model.towers import Tower, View
from good_dist.parallel import keyed
from good_dist.parallel.adjacency import TowerDegrees
from good_dist.parallel.cooperative import Ends
from good_dist.parallel.routing import Ownership, Route, distinct
from good_sharding.graph_service import GraphClient


@dataclass(frozen=True)
class LocalHop:
    rows: Rows
    edges: Sparse  # [relations · destinations, sources]; a row starts with its self-loop

    @property
    def kept(self) -> Tensor:
        return self.edges.columns[self.edges.offsets[: len(self.rows.noise)]].long()

    def propagate(self, h: Tensor) -> Tensor:
        return self.edges @ h

    def reading(self, columns: Tensor, sources: int) -> "LocalHop":
        return replace(self, edges=replace(self.edges, columns=columns, width=sources))


class DistGraphSampler:
    def __init__(
        self, client: GraphClient, views: Sequence[View], ownership: Ownership, degrees: TowerDegrees
    ) -> None:
        self._client, self._views, self._ownership, self._degrees = client, views, ownership, degrees

    def sample_ends(
        self, inputs: NodeInputs, towers: Sequence[Tower], node_ids: Tensor, fanout: int, key: int
    ) -> Ends:
        ownership = self._ownership
        ends, places = distinct(node_ids, ownership.nodes)
        hops = [
            self._hops(tower, ends, fanout, keyed.key(key, number)) for number, tower in enumerate(towers)
        ]

        # The towers' first layers share one fetch of the inputs from their owners.
        wanted = [ends, *(tower[0].edges.columns for tower in hops)]
        route, columns = ownership.route(ownership.slots[torch.cat(wanted)])
        sources = ends.new_empty(sum(route.receive)).index_put_((columns,), torch.cat(wanted))
        kept, *first_columns = columns.split([len(each) for each in wanted])
        for tower, own in zip(hops, first_columns, strict=True):
            tower[0] = tower[0].reading(own, len(sources))

        rows, degrees = self._rows(ends, key), self._degrees(towers, ends)
        fetched, source_rows = (
            self._fetch(inputs, route, sources),
            self._rows(sources, keyed.key(key, "sources")),
        )
        graph = Subgraph(fetched, source_rows, hops, rows, kept.long(), degrees, partial(_fetch_rows, route))
        return Ends(graph, lambda h: h, places)

    def _hops(self, tower: Tower, node_ids: Tensor, fanout: int, key: int) -> list[LocalHop]:
        """Sample from the last layer to the first, whose columns are left as node ids."""
        hops: list[LocalHop] = []
        for layer, views in reversed(list(enumerate(tower.layers))):
            edges = Sparse.stack([self._sample(view, node_ids, fanout) for view in views])
            hop = LocalHop(self._rows(node_ids, keyed.key(key, layer)), edges)
            if layer:
                node_ids, columns = distinct(edges.columns, self._ownership.nodes)
                hop = hop.reading(columns, len(node_ids))
            hops.insert(0, hop)
        return hops

    def _sample(self, view: View, node_ids: Tensor, fanout: int) -> Sparse:
        """Each node with its self-loop and up to `fanout` neighbours, rescaled to estimate the full sum."""
        relation, parts, nodes = self._views.index(view), self._client.parts, node_ids.cpu().numpy()
        src, dst, weights = self._client.sample(relation, nodes, fanout)
        row = np.searchsorted(nodes, dst)
        taken = np.bincount(row, minlength=len(nodes))
        weights = weights * parts.array("choices", relation)[dst] / taken[row]
        order = np.argsort(np.r_[np.arange(len(nodes)), row], kind="stable")
        offsets, columns, values = (
            torch.from_numpy(array.astype(dtype)).to(node_ids.device)
            for array, dtype in (
                (np.r_[0, np.cumsum(taken + 1)], np.int32),
                (np.r_[nodes, src][order], np.int32),
                (np.r_[parts.array("loops", relation)[nodes], weights][order], np.float32),
            )
        )
        return Sparse(offsets, columns, values, self._ownership.nodes)

    def _fetch(self, inputs: NodeInputs, route: Route, sources: Tensor) -> NodeInputs:
        fetch = partial(_fetch_rows, route)
        features = [
            Features(None, fetch(each.vectors))
            if each.rows is None
            else self._fetch_typed(each, each.rows, sources)
            for each in inputs.features
        ]
        return NodeInputs(None if inputs.embeddings is None else fetch(inputs.embeddings), features)

    def _fetch_typed(self, features: Features, own_rows: Tensor, sources: Tensor) -> Features:
        ownership = self._ownership
        featured = ownership.assemble(torch.zeros_like(ownership.rows).index_fill_(0, own_rows, 1))
        rows = featured[sources].nonzero()[:, 0]
        route, _ = ownership.route(ownership.slots[sources[rows]])
        return Features(rows, route.fetch(features.vectors[torch.searchsorted(own_rows, route.rows)]))

    def _rows(self, node_ids: Tensor, key: int) -> Rows:
        return Rows(keyed.noise(key, node_ids), self._ownership.world.total)


def _fetch_rows(route: Route, own: Tensor) -> Tensor:
    return route.fetch(own.index_select(0, route.rows))

"""Message passing that starts at the query, as in NBFNet, over the graph of nearest neighbours.

A node-level GNN gives a product one vector for all of its partners. Here the query u sends a message to each
of its neighbours w, which passes it on to every v that has w as a neighbour:

    h(u, v) = Σ_w m(u, w) ⊙ m(v, w),    m(u, w) = W x(u, w)

x is an edge's features and W is learned. Each node is its own neighbour, so h also has the pair's own edges.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from good_dist.families.pairs.paths import Paths, TwoHops
from good_dist.nn.sparse import CsrMatrix


class EdgeFeatures(NamedTuple):
    """The features x of an edge from a node to a neighbour, or a channel's initial weight of each."""

    is_loop: Tensor | float = 0.0
    ease: Tensor | float = 0.0
    cosine: Tensor | float = 0.0
    # These two are of unit length over a node's edges, so they tell its best partners however little it sold.
    relative_ease: Tensor | float = 0.0
    relative_cosine: Tensor | float = 0.0


# The weights bring each channel of h to about 1 for a close pair.
INITIAL_CHANNELS = (
    EdgeFeatures(is_loop=10.0, ease=5.0),  # mostly the pair's own EASE weights
    EdgeFeatures(is_loop=3.0, cosine=3.0),
    EdgeFeatures(relative_ease=3.0),  # the neighbours that the two have in common
    EdgeFeatures(relative_cosine=3.0),
)
MESSAGE_CHANNELS = len(INITIAL_CHANNELS)


class NeighbourPaths(NamedTuple):
    """The paths u → w ← v between some pairs, with the features [features, paths] of their two edges."""

    paths: Paths
    from_query: Tensor
    from_partner: Tensor

    def messages(self, weight: Tensor) -> Tensor:
        """h [channels, P] for the pairs that were asked for, under W [channels, features]."""
        return self.paths.sum_by_pair((weight @ self.from_query) * (weight @ self.from_partner))


@dataclass(frozen=True)
class NeighbourGraph:
    """An edge from each node of the core to itself and to its nearest neighbours. Every rank has it all."""

    edges: CsrMatrix  # [N, N], with ascending columns
    features: Tensor  # [features, edges]: the `EdgeFeatures`

    @classmethod
    def from_lists(cls, node_ids: Tensor, cosines: Tensor, ease: Tensor) -> "NeighbourGraph":
        """Make the graph from the fields [N, K] of `sparse_ease.Neighbours`."""
        nodes = len(node_ids)
        loops = torch.arange(nodes, device=node_ids.device)[:, None]
        columns, order = torch.cat([loops, node_ids], dim=1).sort(stable=True)
        cosines = F.pad(cosines, (1, 0)).gather(1, order)
        ease = F.pad(ease, (1, 0)).gather(1, order)
        is_loop = order == 0
        is_edge = is_loop | (cosines > 0)

        features = EdgeFeatures(
            is_loop=is_loop.float(),
            ease=ease,
            cosine=cosines,
            relative_ease=F.normalize(ease.relu()),
            relative_cosine=F.normalize(cosines.square()),
        )
        offsets = F.pad(is_edge.sum(1).cumsum(0, dtype=torch.int32), (1, 0))
        edges = CsrMatrix(offsets, columns[is_edge].int(), None, nodes)
        return cls(edges, torch.stack([torch.as_tensor(feature)[is_edge] for feature in features]))

    def among(self, node_ids: Tensor, nodes: int) -> "NeighbourGraph":
        """This graph as a part of one with more nodes, where its own are the ascending `node_ids`."""
        every_node = torch.arange(nodes + 1, device=node_ids.device)
        offsets = self.edges.offsets[torch.searchsorted(node_ids, every_node)]
        return NeighbourGraph(
            CsrMatrix(offsets, node_ids[self.edges.columns].int(), None, nodes), self.features
        )

    @cached_property
    def hops(self) -> TwoHops:
        """The hop from a node to its neighbours, and the one from there back along any edge."""
        return TwoHops(self.edges, self.edges.transposed)

    @cached_property
    def cells(self) -> Tensor:
        """node · N + neighbour for each edge, ascending."""
        return self.edges.entry_rows().long() * self.edges.width + self.edges.columns

    def describe(self, paths: Paths) -> NeighbourPaths:
        """Look up the edges on some paths of `hops`."""
        from_query = self.features.index_select(1, paths.first_hop)
        partner_edges = self._reverse_order.index_select(0, paths.second_hop)
        return NeighbourPaths(paths, from_query, self.features.index_select(1, partner_edges))

    @cached_property
    def _reverse_order(self) -> Tensor:
        """The index among the edges of each transposed edge."""
        return self.edges.columns.argsort(stable=True).int()


class MessageWeights(nn.Module):
    """Holds W. It is learned as an offset, so that weight decay pulls it towards its initial value."""

    initial: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("initial", torch.tensor(INITIAL_CHANNELS))
        self.offsets = nn.Parameter(torch.zeros_like(self.initial))

    def forward(self) -> Tensor:
        """W [channels, features]."""
        return self.initial + self.offsets

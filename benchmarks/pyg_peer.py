"""GOOD on PyTorch Geometric, over the full graph, which is normalised once."""

import warnings

import torch
from torch_geometric import EdgeIndex
from torch_geometric.nn.conv.gcn_conv import GCNConv, gcn_norm

from peer import Peer

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


class Conv(GCNConv):
    """An EdgeIndex keeps its transpose, which makes a step over twice as fast as a sparse tensor does."""

    def __init__(self, width_in, width_out):
        super().__init__(width_in, width_out, normalize=False)

    def forward(self, h, graph):
        edges, weights = graph
        return edges.matmul(self.lin(h), weights) + self.bias


def normalised(edges, x):
    edges, weights = gcn_norm(edges.to(x.device), num_nodes=len(x))
    index, order = EdgeIndex(edges, sparse_size=(len(x), len(x)), is_undirected=True).sort_by("row")
    return index.fill_cache_(), weights[order].to(x.dtype)


class PygPeer(Peer):
    conv = Conv

    def __init__(self, config, window, nodes, x=None, device="cpu", dtype=torch.float32):
        super().__init__(config, window, nodes, x)
        self.to(device, dtype)
        self.graphs = [
            self.by_layer([normalised(edges, self.x) for edges in seasons]) for seasons in window.inputs
        ]
        self.links = window.labels.to(device)
        self.cells = (self.links[0] * nodes + self.links[1]).sort().values

    def draw_pairs(self, links):
        """PyG's `negative_sampling` goes through all links on every call. A binary search is far faster."""
        device = self.cells.device
        tried = torch.randint(self.nodes**2, (2 * links,), device=device)
        is_free = torch.searchsorted(self.cells, tried) == torch.searchsorted(self.cells, tried, right=True)
        free = tried[is_free][:links]
        positive = self.links[:, torch.randint(len(self.cells), (links,), device=device)]
        return positive, torch.stack([free // self.nodes, free % self.nodes])

    def embed(self, node_ids, q):
        towers = zip(q, self.encoders, self.graphs, strict=True)
        return sum(weight * encoder(graphs, self.x) for weight, encoder, graphs in towers).index_select(
            0, node_ids
        )

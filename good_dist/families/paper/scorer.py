"""The scorers of the paper's models: their decoders at inference, as plain tensors for one target."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from good_dist.families.paper.shallow import SCORE_FUNCTIONS
from good_dist.nn.tiles import tile_size
from good_dist.retrieval.clusters import Clusters, k_means
from good_dist.retrieval.exportable import ExportableScorer
from good_dist.retrieval.interface import TwoStageScorer

TILE = 2**20  # hidden activations computed at once on a CPU, so that they stay in its cache
TYPICAL_WIDTH = 256  # of a pair's activations, by which a tile is turned into a number of pairs
QUERIES_PER_TILE = 8  # whose weights are stacked, to make one large matrix product of several small ones
EMBEDDINGS_FILE = "embeddings.safetensors"  # in an export


@dataclass(frozen=True)
class LinkScorer(TwoStageScorer, ExportableScorer):
    """Scores pairs from a table of node embeddings and one target's decoder. `link_scorer` builds one."""

    embeddings: Tensor  # [N, D], the same for all targets
    decoder: str  # the value of `model.decoder`
    weights: Mapping[str, Tensor]  # from `Decoder.scorer_weights`
    directed: bool
    distance_order: int
    is_exact: bool = False  # a top-k scores every node, and generates no candidates

    @property
    def device(self) -> torch.device:
        return self.embeddings.device

    @property
    def nodes(self) -> int:
        return len(self.embeddings)

    def head(self) -> dict[str, Tensor]:
        return dict(self.weights)

    def save_shared(self, folder: Path) -> dict[str, Any]:
        save_file({"embeddings": self.embeddings}, folder / EMBEDDINGS_FILE)
        return {"decoder": self.decoder, "directed": self.directed, "distance_order": self.distance_order}

    @classmethod
    def load(
        cls,
        folder: Path,
        manifest: Mapping[str, Any],
        heads: Sequence[dict[str, Tensor]],
        device: torch.device,
    ) -> list["LinkScorer"]:
        embeddings = load_file(folder / EMBEDDINGS_FILE, str(device))["embeddings"]
        decoder = manifest["decoder"]
        directed = manifest["directed"]
        distance_order = manifest["distance_order"]
        return [link_scorer(embeddings, decoder, head, directed, distance_order) for head in heads]

    def score_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        size = self._tile_size // TYPICAL_WIDTH
        scores = []
        for tile_src, tile_dst in zip(src.split(size), dst.split(size), strict=True):
            h_src = self.embeddings.index_select(0, tile_src)
            h_dst = self.embeddings.index_select(0, tile_dst)
            scores.append(self._decode_pairs(h_src, h_dst))
        return torch.cat(scores)

    def score_all(self, queries: Tensor, incoming: bool = False) -> Tensor:
        return self._decode_all(self.embeddings[queries], self.embeddings, incoming)

    def score_top_k(self, queries: Tensor, restrict: Callable[[Tensor], Tensor], top: int) -> Tensor:
        """Generate candidates only for a costly decoder, as no approximation beats a dot product."""
        is_costly = self.decoder == "mlp" or SCORE_FUNCTIONS[self.decoder].is_distance
        if self.is_exact or not is_costly:
            return restrict(self.score_all(queries))
        return super().score_top_k(queries, restrict, top)

    def approximate_scores(self, queries: Tensor) -> Tensor:
        """Scores [Q, N] in which each node gets the score of the centre of its k-means cluster."""
        centres, cluster_of_node = self._clusters
        centre_scores = self._decode_all(self.embeddings[queries], centres, incoming=False)
        return centre_scores.index_select(1, cluster_of_node)

    def _score_candidates(self, queries: Tensor, partners: Tensor) -> Tensor:
        src = queries.repeat_interleave(partners.shape[1])
        return self.score_pairs(src, partners.flatten()).view(partners.shape)

    @abstractmethod
    def _decode_pairs(self, h_src: Tensor, h_dst: Tensor) -> Tensor:
        """The scores [P] of the pairs that have the embeddings h_src [P, D] and h_dst [P, D]."""

    @abstractmethod
    def _decode_all(self, h_queries: Tensor, h_nodes: Tensor, incoming: bool) -> Tensor:
        """The scores [Q, N] of the links from h_queries [Q, D] to h_nodes [N, D], or the reverse."""

    @cached_property
    def _clusters(self) -> Clusters:
        return k_means(self.embeddings)

    @property
    def _tile_size(self) -> int:
        return tile_size(TILE, self.device)


class MlpScorer(LinkScorer):
    """Eq. 6 with its BatchNorm folded in: score(u, v) = w₂ · ReLU(W₁ (h_u ⊙ h_v) + b₁) + offset."""

    def _decode_pairs(self, h_src: Tensor, h_dst: Tensor) -> Tensor:
        weights = self.weights
        hidden = torch.addmm(weights["b1"], h_src * h_dst, weights["w1"].T).relu_()
        return hidden @ weights["w2"] + weights["offset"]

    def _decode_all(self, h_queries: Tensor, h_nodes: Tensor, incoming: bool) -> Tensor:
        """The scores [Q, N], which are the same in both directions."""
        scores = h_queries.new_empty(len(h_queries), len(h_nodes))
        tiles = zip(h_queries.split(QUERIES_PER_TILE), scores.split(QUERIES_PER_TILE), strict=True)
        for tile_queries, tile_scores in tiles:
            self._decode_tile(tile_queries, h_nodes, out=tile_scores)
        return scores.add_(self.weights["offset"])

    def _decode_tile(self, h_queries: Tensor, h_nodes: Tensor, out: Tensor) -> None:
        """Write a few queries' scores, without the offset, into out [Q, N].

        W₁ (h_u ⊙ h_v) is (W₁ ⊙ h_u) h_v, so a query costs one matrix product and no [N, D] temporary.
        """
        queries = len(h_queries)
        hidden_width = len(self.weights["b1"])
        weight = (self.weights["w1"] * h_queries[:, None]).flatten(0, 1)  # [Q · hidden width, D]
        bias = self.weights["b1"].repeat(queries)[:, None]
        size = max(self._tile_size // max(len(weight), 1), 1)
        for tile_nodes, tile_out in zip(h_nodes.split(size), out.split(size, dim=1), strict=True):
            hidden = torch.addmm(bias, weight, tile_nodes.T).relu_()
            tile_out.copy_(self.weights["w2"] @ hidden.view(queries, hidden_width, len(tile_nodes)))
            del hidden  # so that the next tile reuses its memory, which is in the cache


class ShallowScorer(LinkScorer):
    """One of `SCORE_FUNCTIONS`, with one target's vectors and matrices."""

    def _decode_pairs(self, h_src: Tensor, h_dst: Tensor) -> Tensor:
        function = SCORE_FUNCTIONS[self.decoder]
        return function.score(h_src, h_dst, self.weights, self.directed, self.distance_order)

    def _decode_all(self, h_queries: Tensor, h_nodes: Tensor, incoming: bool) -> Tensor:
        scores = self._decode_one_way(h_queries, h_nodes, incoming)
        if not (self.directed or SCORE_FUNCTIONS[self.decoder].is_symmetric):
            scores = (scores + self._decode_one_way(h_queries, h_nodes, not incoming)) / 2
        return scores + self.weights["offset"]

    def _decode_one_way(self, h_queries: Tensor, h_nodes: Tensor, incoming: bool) -> Tensor:
        """The scores [Q, N] without the offset, with each query as the dst if `incoming` and else the src."""
        function = SCORE_FUNCTIONS[self.decoder]
        if incoming:
            h_queries = function.transform_dst(h_queries, self.weights)
            h_nodes = function.transform_src(h_nodes, self.weights)
        else:
            h_queries = function.transform_src(h_queries, self.weights)
            h_nodes = function.transform_dst(h_nodes, self.weights)
        return function.compare_all(h_queries, h_nodes, self.distance_order)


def link_scorer(
    embeddings: Tensor, decoder: str, weights: Mapping[str, Tensor], directed: bool, distance_order: int
) -> LinkScorer:
    """The scorer for a value of `model.decoder`, from all nodes' embeddings [N, D] and a target's weights."""
    scorer_class = MlpScorer if decoder == "mlp" else ShallowScorer
    return scorer_class(embeddings, decoder, weights, directed, distance_order)

"""Decoders at inference: plain tensors for one target, which score pairs and whole catalogues."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from good_dist.model.shallow import FORMULAS
from good_dist.model.tiles import tile_size

TILE = 2**20  # activations computed at once, so that they stay in the cache
RANKED_AT_ONCE = 2**23  # scores


class Scorer:
    @property
    def device(self) -> torch.device:
        raise NotImplementedError

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        """Scores [P] for node ids src [P] and dst [P]."""
        raise NotImplementedError

    def catalogue(self, queries: Tensor, incoming: bool = False) -> Tensor:
        """Scores [Q, N] of the links from each query to every node, or into it."""
        raise NotImplementedError

    def leaders(self, queries: Tensor, restrict: Callable[[Tensor], Tensor], top: int) -> Tensor:
        """`restrict` of the catalogue, in which scores far below the `top` need only be low."""
        return restrict(self.catalogue(queries))


@dataclass(frozen=True)
class LinkScorer(Scorer):
    embeddings: Tensor  # [N, D]
    decoder: str
    weights: Mapping[str, Tensor]
    directed: bool
    distance_order: int

    @property
    def device(self) -> torch.device:
        return self.embeddings.device

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        h, size = self.embeddings, self._tile // 64
        tiles = zip(src.split(size), dst.split(size), strict=True)
        return torch.cat([self._pairs(h.index_select(0, u), h.index_select(0, v)) for u, v in tiles])

    def _pairs(self, u: Tensor, v: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def _tile(self) -> int:
        return tile_size(TILE, self.device)


class MlpScorer(LinkScorer):
    """A link head with its BatchNorm folded in: w₂ · ReLU(W₁ (h_u ⊙ h_v) + b₁) + offset."""

    def _pairs(self, u: Tensor, v: Tensor) -> Tensor:
        w = self.weights
        return torch.addmm(w["b1"], u * v, w["w1"].T).relu_() @ w["w2"] + w["offset"]

    def catalogue(self, queries: Tensor, incoming: bool = False) -> Tensor:
        """W₁ (h_u ⊙ h_v) is (W₁ ⊙ h_u) h_v, so a query costs one matrix product and no [N, D] temporary."""
        w1, b1, w2, offset = (self.weights[name] for name in ("w1", "b1", "w2", "offset"))
        logits = self.embeddings.new_empty(len(queries), len(self.embeddings))
        for u, rows in zip(queries.split(8), logits.split(8), strict=True):
            weights = (w1 * self.embeddings[u, None]).flatten(0, 1)
            bias, nodes = b1.repeat(len(u)), max(self._tile // max(len(weights), 1), 1)
            for h, out in zip(self.embeddings.split(nodes), rows.split(nodes, dim=1), strict=True):
                out.copy_((torch.addmm(bias, h, weights.T).relu_().view(len(h), len(u), len(b1)) @ w2).T)
        return logits + offset


class ShallowScorer(LinkScorer):
    def _pairs(self, u: Tensor, v: Tensor) -> Tensor:
        return FORMULAS[self.decoder].score(u, v, self.weights, self.directed, self.distance_order)

    def catalogue(self, queries: Tensor, incoming: bool = False) -> Tensor:
        formula, h = FORMULAS[self.decoder], self.embeddings
        sides = (formula.head, formula.tail) if not incoming else (formula.tail, formula.head)
        both_ways = [sides] if self.directed or formula.symmetric else [sides, sides[::-1]]
        scores = [
            formula.compare_all(near(h[queries], self.weights), far(h, self.weights), self.distance_order)
            for near, far in both_ways
        ]
        return torch.stack(scores).mean(0) + self.weights["offset"]


def query_batches(queries: Tensor, nodes: int) -> tuple[Tensor, ...]:
    """Few enough at a time that their scores against all nodes fit in memory."""
    return torch.split(queries, max(RANKED_AT_ONCE // nodes, 1))


def link_scorer(
    embeddings: Tensor, decoder: str, weights: Mapping[str, Tensor], directed: bool, distance_order: int
) -> LinkScorer:
    return (MlpScorer if decoder == "mlp" else ShallowScorer)(
        embeddings, decoder, weights, directed, distance_order
    )

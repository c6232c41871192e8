"""Decoders at inference: plain tensors for one target, which score pairs and whole catalogues."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from good_dist.model.clusters import Clusters, k_means
from good_dist.model.shallow import FORMULAS
from good_dist.model.tiles import tile_size

TILE = 2**20  # activations computed at once, so that they stay in the cache
RANKED_AT_ONCE = 2**23  # scores
EXACT_NODES = 16_384  # up to this many, every node is scored for every query
SHORTLIST, SHORTLIST_PER_PLACE, SHORTLIST_PER_ROOT = (
    2048,
    20,
    8,
)  # the least length: in all, by top, and by √N
UNRANKED = -1e9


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


class ShortlistScorer(Scorer):
    """On a large catalogue, a cheap guess draws up a shortlist, and only that is scored."""

    @property
    def nodes(self) -> int:
        raise NotImplementedError

    def leaders(self, queries: Tensor, restrict: Callable[[Tensor], Tensor], top: int) -> Tensor:
        length = max(SHORTLIST, SHORTLIST_PER_PLACE * top, SHORTLIST_PER_ROOT * math.isqrt(self.nodes))
        if self.nodes <= max(EXACT_NODES, 4 * length):
            return super().leaders(queries, restrict, top)
        guesses = restrict(self._guess(queries))
        best, shortlist = guesses.topk(length, sorted=False)
        logits = self._listed(queries, shortlist).where(best.isfinite(), -torch.inf)
        return guesses.clamp_(max=UNRANKED).scatter_(1, shortlist, logits)

    def _guess(self, queries: Tensor) -> Tensor:
        """[Q, N]."""
        raise NotImplementedError

    def _listed(self, queries: Tensor, partners: Tensor) -> Tensor:
        """The scores [Q, M] of each query's own `partners` [Q, M]."""
        raise NotImplementedError


@dataclass(frozen=True)
class LinkScorer(ShortlistScorer):
    embeddings: Tensor  # [N, D]
    decoder: str
    weights: Mapping[str, Tensor]
    directed: bool
    distance_order: int

    @property
    def device(self) -> torch.device:
        return self.embeddings.device

    @property
    def nodes(self) -> int:
        return len(self.embeddings)

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        h, size = self.embeddings, self._tile // 256
        tiles = zip(src.split(size), dst.split(size), strict=True)
        return torch.cat([self._pairs(h.index_select(0, u), h.index_select(0, v)) for u, v in tiles])

    def catalogue(self, queries: Tensor, incoming: bool = False) -> Tensor:
        return self._against(self.embeddings[queries], self.embeddings, incoming)

    def _guess(self, queries: Tensor) -> Tensor:
        """A node scores as the centre of its cluster does."""
        centres, of_node = self._clusters
        return self._against(self.embeddings[queries], centres, incoming=False).index_select(1, of_node)

    def _listed(self, queries: Tensor, partners: Tensor) -> Tensor:
        src = queries.repeat_interleave(partners.shape[1])
        return self.pairs(src, partners.flatten()).view(partners.shape)

    def _pairs(self, u: Tensor, v: Tensor) -> Tensor:
        """[P, D] twice -> [P]."""
        raise NotImplementedError

    def _against(self, u: Tensor, v: Tensor, incoming: bool) -> Tensor:
        """[Q, D] and [M, D] -> [Q, M]."""
        raise NotImplementedError

    @cached_property
    def _clusters(self) -> Clusters:
        return k_means(self.embeddings)

    @property
    def _tile(self) -> int:
        return tile_size(TILE, self.device)


class MlpScorer(LinkScorer):
    """A link head with its BatchNorm folded in: w₂ · ReLU(W₁ (h_u ⊙ h_v) + b₁) + offset."""

    def _pairs(self, u: Tensor, v: Tensor) -> Tensor:
        w = self.weights
        return torch.addmm(w["b1"], u * v, w["w1"].T).relu_() @ w["w2"] + w["offset"]

    def _against(self, u: Tensor, v: Tensor, incoming: bool) -> Tensor:
        """W₁ (h_u ⊙ h_v) is (W₁ ⊙ h_u) h_v, so a query costs one matrix product and no [M, D] temporary."""
        w1, b1, w2, offset = (self.weights[name] for name in ("w1", "b1", "w2", "offset"))
        logits = u.new_empty(len(u), len(v))
        for some, rows in zip(u.split(8), logits.split(8), strict=True):
            weights = (w1 * some[:, None]).flatten(0, 1)
            bias, nodes = b1.repeat(len(some))[:, None], max(self._tile // max(len(weights), 1), 1)
            for h, out in zip(v.split(nodes), rows.split(nodes, dim=1), strict=True):
                out.copy_(w2 @ torch.addmm(bias, weights, h.T).relu_().view(len(some), len(b1), len(h)))
        return logits.add_(offset)


class ShallowScorer(LinkScorer):
    def leaders(self, queries: Tensor, restrict: Callable[[Tensor], Tensor], top: int) -> Tensor:
        """A dot product is as cheap as any guess."""
        if FORMULAS[self.decoder].distance:
            return super().leaders(queries, restrict, top)
        return restrict(self.catalogue(queries))

    def _pairs(self, u: Tensor, v: Tensor) -> Tensor:
        return FORMULAS[self.decoder].score(u, v, self.weights, self.directed, self.distance_order)

    def _against(self, u: Tensor, v: Tensor, incoming: bool) -> Tensor:
        formula = FORMULAS[self.decoder]
        sides = (formula.head, formula.tail) if not incoming else (formula.tail, formula.head)
        both_ways = [sides] if self.directed or formula.symmetric else [sides, sides[::-1]]
        scores = [
            formula.compare_all(near(u, self.weights), far(v, self.weights), self.distance_order)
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

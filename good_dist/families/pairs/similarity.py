"""The fixed vectors whose dot products say how alike two nodes are, even if they never shared a basket."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

# Spectral embeddings are compared on this many of their leading dimensions, from coarse to fine.
RESOLUTIONS = (8, 24, 64)
SPECTRAL_DIMENSIONS = RESOLUTIONS[-1]
# Added to a norm, whose mean is 1. The direction of a shorter embedding is mostly noise.
NORM_FLOOR = 0.02
NORMS_AT_ONCE = 2**15  # nodes


@dataclass(frozen=True)
class SimilarityVectors:
    """Each node's spectral embedding and its content direction.

    They lie side by side in one tensor, so that one gather or exchange moves both. Only this class knows
    which columns are which.
    """

    packed: Tensor  # [..., S + F]

    @classmethod
    def pack(cls, spectral: Tensor, content: Tensor) -> "SimilarityVectors":
        """Join spectral embeddings [N, S] and content directions [N, F]."""
        return cls(torch.cat([spectral, content], dim=-1))

    @property
    def spectral(self) -> Tensor:
        """A view [..., S] of the spectral embeddings, which are close for nodes with the same partners."""
        return self.packed[..., :SPECTRAL_DIMENSIONS]

    @property
    def content(self) -> Tensor:
        """A view [..., F] of the content features at unit length. A node that has none has zeros."""
        return self.packed[..., SPECTRAL_DIMENSIONS:]

    def spectral_norms(self) -> Tensor:
        """The norms [..., resolutions] of the leading spectral dimensions, each plus `NORM_FLOOR`."""
        norms = [self.spectral[..., :dimensions].norm(dim=-1) for dimensions in RESOLUTIONS]
        return torch.stack(norms, dim=-1) + NORM_FLOOR


@dataclass(frozen=True)
class SimilarityTable:
    """Gives the `SimilarityVectors` of any nodes. Every rank has all of it."""

    spectral: Tensor  # [C + 1, S], of the core's nodes. The last row is 0, and serves all others
    rows: Tensor | None  # [N]: each node's row in `spectral`. None is its id
    content_to_spectral: Tensor  # [F, S]: what its content adds to a node's embedding

    def vectors(self, node_ids: Tensor, content: Tensor, is_warm: Tensor) -> SimilarityVectors:
        """Those of nodes with this `content` [nodes, F]. One that is not warm [nodes, 1] looks never sold."""
        rows = node_ids if self.rows is None else self.rows.index_select(0, node_ids)
        spectral = self.spectral.index_select(0, rows).float().mul_(is_warm)
        if not content.shape[1]:
            return SimilarityVectors(spectral)
        return SimilarityVectors.pack(
            spectral.addmm_(content, self.content_to_spectral), F.normalize(content)
        )

    def norms(self, node_ids: Tensor, content: Tensor, is_warm: Tensor) -> Tensor:
        """The `spectral_norms` of those `vectors`, which are never all in memory."""
        chunks = zip(*(column.split(NORMS_AT_ONCE) for column in (node_ids, content, is_warm)), strict=True)
        return torch.cat([self.vectors(*chunk).spectral_norms() for chunk in chunks])

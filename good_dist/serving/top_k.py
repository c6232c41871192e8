"""The record in which a target returns its lists."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class TopK(NamedTuple):
    """The best partners of each query or cart, best first. A rank that no product may take scores -inf."""

    node_ids: Tensor  # [Q, K]
    scores: Tensor  # [Q, K]: the scorer's own, which need not be what the partners are ordered by
    probabilities: Tensor  # [Q, K], in fp64: what users get as the score. Both are NaN if it is no pair
    basis: Tensor  # [Q]: each list's `Basis`

    def select(self, rows: Tensor, top: int) -> "TopK":
        """The first `top` ranks of some of the lists."""
        return TopK(
            self.node_ids[rows, :top],
            self.scores[rows, :top],
            self.probabilities[rows, :top],
            self.basis[rows],
        )

    def filled_with(self, other: "TopK", is_own: Tensor) -> "TopK":
        """One list for each entry of a mask: these in turn where it is true, and elsewhere `other`'s one."""
        index = (is_own.cumsum(0) - 1).where(is_own, -1)
        return TopK(*(torch.cat(fields)[index] for fields in zip(self, other, strict=True)))

    @classmethod
    def concat(cls, chunks: Sequence["TopK"], top: int, device: torch.device) -> "TopK":
        """Join the results of several batches, or of none."""
        scores = torch.zeros(0, top, device=device)
        empty = cls(scores.long(), scores, scores.double(), basis=scores[:, 0].long())
        return cls(*map(torch.cat, zip(empty, *chunks, strict=True)))

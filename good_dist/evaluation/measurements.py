"""What computing a metric gives: its value and, for some, the means to bootstrap a difference."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from good_dist.evaluation.bootstrap import Replicates, resampled_means


@dataclass(frozen=True)
class Measurement:
    """The value of one metric for one scorer in one context. It is the same on every rank."""

    value: float


class Resamplable(Measurement, ABC):
    """A measurement that keeps what its value was computed from, so that a gain can have an interval."""

    @property
    @abstractmethod
    def sample_size(self) -> int:
        """The number of queries, carts or pairs that the value rests on."""

    @abstractmethod
    def resample_gain(self, baseline: Self) -> Replicates:
        """Bootstrap replicates of this value minus that of a baseline on the same evaluation set."""


@dataclass(frozen=True)
class Mean(Resamplable):
    """The mean of `terms`, each of which belongs to a node `src`, or to a pair (src, dst)."""

    terms: Tensor
    src: Tensor
    dst: Tensor | None

    @classmethod
    def of(cls, terms: Tensor, src: Tensor, dst: Tensor | None = None) -> Self:
        """The mean of `terms`. All three tensors have one length."""
        return cls(terms.mean().item(), terms, src, dst)

    @property
    def sample_size(self) -> int:
        return len(self.src)

    def resample_gain(self, baseline: Self) -> Replicates:
        return resample_mean(self.terms - baseline.terms, self.src, self.dst)


@dataclass(frozen=True)
class RatioOfSums(Resamplable):
    """Σ numerators / Σ denominators over the nodes `src`. All scorers have the same denominators."""

    numerators: Tensor
    denominators: Tensor
    src: Tensor

    @classmethod
    def of(cls, numerators: Tensor, denominators: Tensor, src: Tensor) -> Self:
        """The ratio, which is 0 if there was nothing to gain. All three tensors have one length."""
        total = denominators.sum().item()
        return cls(numerators.sum().item() / total if total > 0 else 0.0, numerators, denominators, src)

    @property
    def sample_size(self) -> int:
        return len(self.src)

    def resample_gain(self, baseline: Self) -> Replicates:
        """A node has the same weights in both means, so their ratio is that of the weighted sums."""
        gains = resample_mean(self.numerators - baseline.numerators, self.src, None)
        totals = resample_mean(self.denominators, self.src, None)
        return gains / np.where(totals > 0, totals, np.inf)


def resample_mean(terms: Tensor, src: Tensor, dst: Tensor | None) -> Replicates:
    """Bootstrap replicates of the mean of `terms`, which belong to the nodes `src` or to pairs (src, dst)."""
    return resampled_means(terms.cpu().numpy(), src.cpu().numpy(), None if dst is None else dst.cpu().numpy())

"""Classification metrics, over one pool of scored links and negatives."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from good_dist.evaluation.bootstrap import Replicates
from good_dist.evaluation.insights import RocCurve
from good_dist.evaluation.measurements import Measurement, Resamplable, resample_mean

CURVE_POINTS = 101  # smooth at the size of a chart, and small in insights.json


@dataclass(frozen=True)
class ScoredPairs:
    """The pairs of all ranks, with their labels and one scorer's scores. Each tensor is [P]."""

    src: Tensor
    dst: Tensor
    is_link: Tensor
    scores: Tensor

    def subset(self, mask: Tensor) -> "ScoredPairs":
        """The pairs for which `mask` [P] is true."""
        return ScoredPairs(self.src[mask], self.dst[mask], self.is_link[mask], self.scores[mask])

    def accuracy(self, threshold: float | None) -> Measurement:
        """The share of right answers, if a score above `threshold`, or else the median, predicts a link."""
        if threshold is None:
            threshold = self.scores.median().item()
        is_correct = (self.scores > threshold) == self.is_link
        return Measurement(is_correct.double().mean().item())

    def roc_auc(self) -> "RocAuc | None":
        """The chance that a link outscores a negative, or None if the pool lacks either kind."""
        if self.is_link.all() or not self.is_link.any():
            return None
        return RocAuc(roc_auc(self.scores, self.is_link), self)

    def average_precision(self) -> Measurement:
        """Σ (Rᵢ - Rᵢ₋₁) Pᵢ, with the recall R and the precision P at each distinct score, highest first."""
        true_positives, false_positives = _positives_by_threshold(self.scores, self.is_link)
        recall = true_positives / true_positives[-1]
        predicted = true_positives + false_positives
        return Measurement((recall.diff() * true_positives[1:] / predicted[1:]).sum().item())

    def roc_curve(self) -> RocCurve:
        """The ROC curve, as `CURVE_POINTS` points at even steps of the sum of its two rates."""
        true_positives, false_positives = _positives_by_threshold(self.scores, self.is_link)
        true_rate = (true_positives / true_positives[-1]).cpu().numpy()
        false_rate = (false_positives / false_positives[-1]).cpu().numpy()
        distance = true_rate + false_rate
        steps = np.linspace(0, 2, CURVE_POINTS)
        return RocCurve(
            false_positive_rate=np.interp(steps, distance, false_rate).round(4).tolist(),
            true_positive_rate=np.interp(steps, distance, true_rate).round(4).tolist(),
        )

    def placements(self) -> Tensor:
        """DeLong's placements [P]: the share of negatives below each link, and of links above each negative.

        A tie counts half. The mean over the links is the ROC-AUC, and so is the mean over the negatives.
        """
        links = self.scores[self.is_link]
        negatives = self.scores[~self.is_link]
        placements = torch.empty_like(self.scores, dtype=torch.float64)
        placements[self.is_link] = _share_below(links, negatives)
        placements[~self.is_link] = _share_below(-negatives, -links)
        return placements


@dataclass(frozen=True)
class RocAuc(Resamplable):
    """The area under the ROC curve of `pairs`."""

    pairs: ScoredPairs

    @property
    def sample_size(self) -> int:
        return len(self.pairs.src)

    def resample_gain(self, baseline: Self) -> Replicates:
        """To first order, the changes from resampling the links and from resampling the negatives add up."""
        pairs = self.pairs
        is_link = pairs.is_link
        gains = pairs.placements() - baseline.pairs.placements()
        over_links = resample_mean(gains[is_link], pairs.src[is_link], pairs.dst[is_link])
        over_negatives = resample_mean(gains[~is_link], pairs.src[~is_link], pairs.dst[~is_link])
        return over_negatives + over_links - gains[is_link].mean().item()


def roc_auc(scores: Tensor, is_link: Tensor) -> float:
    """The area under the ROC curve of `scores` [P]. The boolean `is_link` [P] must have both values."""
    true_positives, false_positives = _positives_by_threshold(scores, is_link)
    return torch.trapezoid(true_positives / true_positives[-1], false_positives / false_positives[-1]).item()


def _positives_by_threshold(scores: Tensor, is_link: Tensor) -> tuple[Tensor, Tensor]:
    """The true and the false positives of a threshold above all scores, and then at each distinct score."""
    ordered, order = scores.sort(descending=True)
    _, tie_sizes = torch.unique_consecutive(ordered, return_counts=True)
    predicted = tie_sizes.cumsum(0)
    true_positives = is_link[order].cumsum(0)[predicted - 1].double()
    return F.pad(true_positives, (1, 0)), F.pad(predicted - true_positives, (1, 0))


def _share_below(scores: Tensor, others: Tensor) -> Tensor:
    """For each of `scores`, the share of `others` that is lower. An equal one counts half."""
    others = others.sort().values
    below = torch.searchsorted(others, scores)
    not_above = torch.searchsorted(others, scores, right=True)
    return (below + not_above).double() / (2 * len(others))

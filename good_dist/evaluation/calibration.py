"""Whether a forecast's probabilities come true, over all pairs of known products.

There are too many pairs to score. So links and negatives are sampled apart, and each carries an importance
weight: the number of pairs that it represents. Weighted sums are then unbiased estimates of sums over all.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from good_dist.evaluation.insights import ReliabilityCurve
from good_dist.evaluation.measurements import Measurement
from good_dist.sampling import keyed
from good_sharding.snapshots import Dataset, Snapshot

# Negatives are drawn in proportion to the links, within bounds. The error of the sum is then a few percent.
DRAWS_PER_LINK = 4
MIN_DRAWS = 2**13
MAX_DRAWS = 2**16

BIN_EDGES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # most pairs are unlikely
MIN_BIN_SIZE = 30  # a point of the curve that rests on fewer sampled pairs is noise
SIGNIFICANT_DIGITS = 4


class WeightedPairs(NamedTuple):
    """A sample of pairs, which is the same on every rank. Each tensor is [P]."""

    src: Tensor
    dst: Tensor
    weights: Tensor


@dataclass(frozen=True)
class ForecastPairs:
    """Sampled links and negatives, with their probabilities and importance weights. Each tensor is [P]."""

    probabilities: Tensor
    is_link: Tensor
    weights: Tensor

    def calibration(self) -> Measurement:
        """The links that the probabilities promise, over those that came. It should be near 1."""
        promised = self.weights @ self.probabilities
        return Measurement((promised / self.weights[self.is_link].sum()).item())

    def reliability_curve(self) -> ReliabilityCurve:
        """For each range of probabilities that has enough pairs, their mean and the share of links."""
        bins = torch.bucketize(self.probabilities, self.probabilities.new_tensor(BIN_EDGES))
        is_shown = bins.bincount() >= MIN_BIN_SIZE

        def means(values: Tensor) -> list[float]:
            by_bin = bins.cpu().bincount((self.weights * values).cpu()) / bins.cpu().bincount(
                self.weights.cpu()
            )
            return [float(f"{mean:.{SIGNIFICANT_DIGITS}g}") for mean in by_bin[is_shown.cpu()].tolist()]

        return ReliabilityCurve(promised=means(self.probabilities), observed=means(self.is_link))


def sample_negatives(
    dataset: Dataset,
    labels: Snapshot,
    is_known: NDArray[np.bool_],
    earlier_sales: NDArray[np.float64],
    link_count: int,
) -> WeightedPairs:
    """A fixed importance sample of the pairs of known products that `labels` does not link, on the CPU.

    Most of what a forecast promises lies with products that sell, so two thirds of the endpoints are drawn
    by their sales, before and in the held-out season. The rest are uniform, which bounds the weights.
    There are a few draws for each of `link_count` links.
    """
    proposal = np.zeros(dataset.nodes)
    for mass in (is_known, is_known * np.sqrt(earlier_sales), is_known * np.sqrt(dataset.sales(labels))):
        proposal += mass / (mass.sum() or 1)
    proposal /= proposal.sum()
    draws = min(max(DRAWS_PER_LINK * link_count, MIN_DRAWS), MAX_DRAWS)
    src, dst = np.random.default_rng(keyed.key("calibration")).choice(dataset.nodes, (2, draws), p=proposal)

    queries, rows = np.unique(src, return_inverse=True)
    is_negative = (dataset.rows([labels], queries, "out")[rows, dst] == 0) & (src != dst)
    orders = 1 if dataset.metadata.directed else 2  # in which one pair can be drawn
    weights = 1 / (orders * draws * proposal[src] * proposal[dst])
    return WeightedPairs(*(torch.from_numpy(values[is_negative]) for values in (src, dst, weights)))

"""Scorers that count, and learn nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from good_dist.evaluation.counts import FEW_SNAPSHOTS, open_counts, snapshot_sizes, weighted_sales
from good_dist.nn.tiles import tile_size
from good_dist.retrieval.interface import Scorer
from good_sharding.snapshots import Dataset, Snapshot

CELLS_PER_TILE = 2**16  # of log-likelihood ratios, whose many temporaries then stay in the cache
TINY_COUNT = 1e-30


class Popularity(Scorer):
    """score(u, v) = p(u) p(v), where p sums a product's share of the baskets over some snapshots.

    An edge list has no baskets, so p is weighted degree over edges. Any cart is completed by p alone.
    """

    def __init__(self, dataset: Dataset, snapshots: Sequence[Snapshot], device: torch.device) -> None:
        sizes = snapshot_sizes(dataset, snapshots).clip(min=1)
        if len(snapshots) > FEW_SNAPSHOTS:
            popularity = weighted_sales(dataset, snapshots, 1 / sizes)
        else:
            shares = (dataset.sales(snapshot) / size for snapshot, size in zip(snapshots, sizes, strict=True))
            popularity = sum(shares, np.zeros(dataset.nodes))
        self._popularity = torch.from_numpy(popularity).to(device)

    def score_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return self._popularity[src] * self._popularity[dst]

    def score_all(self, queries: Tensor, incoming: bool = False) -> Tensor:
        return torch.outer(self._popularity[queries], self._popularity)

    def cart_terms(self, queries: Tensor) -> Tensor:
        return self._popularity.float().repeat(1, len(queries), 1)


class PairCounts(Scorer):
    """score(u, v) = the pair's weight, summed over some snapshots: how often it was bought together.

    A cart is completed by the sum of its products' confidences, so that no best seller drowns the rest.
    """

    def __init__(self, dataset: Dataset, snapshots: Sequence[Snapshot]) -> None:
        self._counts = open_counts(dataset, snapshots)

    @property
    def sales(self) -> NDArray[np.float64]:
        """[N]: the baskets that hold each product, in all the snapshots."""
        return self._counts.sales

    def score_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return torch.from_numpy(self._counts.weights(src.cpu().numpy(), dst.cpu().numpy())).to(src.device)

    def score_all(self, queries: Tensor, incoming: bool = False) -> Tensor:
        return torch.from_numpy(self._counts.rows(queries.cpu().numpy()).toarray()).to(queries.device)

    def cart_terms(self, queries: Tensor) -> Tensor:
        counts = self.score_all(queries).float()
        sales = torch.from_numpy(self.sales[queries.cpu().numpy()]).to(counts)
        return counts.div_(sales.clamp(min=1)[:, None])[None]


class LogLikelihoodRatio(Scorer):
    """Dunning's test of whether two products are in the same baskets by chance. It is negative if in fewer.

    score(u, v) = ± Σ O log(O / E), over the baskets that hold both products, only u, only v, and neither.
    O is their number, and E the number if the products were independent.
    """

    def __init__(self, dataset: Dataset, snapshots: Sequence[Snapshot], device: torch.device) -> None:
        self._counts = PairCounts(dataset, snapshots)
        self._baskets = count_baskets(dataset, snapshots)
        self._sales = torch.from_numpy(self._counts.sales).to(device)

    def score_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return self._signed_ratio(self._counts.score_pairs(src, dst), self._sales[src], self._sales[dst])

    def score_all(self, queries: Tensor, incoming: bool = False) -> Tensor:
        scores = self._counts.score_all(queries).float()
        size = max(tile_size(CELLS_PER_TILE, queries.device) // len(self._sales), 1)
        for tile, tile_queries in zip(scores.split(size), queries.split(size), strict=True):
            tile.copy_(self._signed_ratio(tile, self._sales[tile_queries, None], self._sales))
        return scores

    def _signed_ratio(self, counts: Tensor, src_sales: Tensor, dst_sales: Tensor) -> Tensor:
        """The scores of pairs, from tensors that broadcast together. Large terms cancel, so it is fp64."""
        both = counts.double()
        total = both.new_tensor(self._baskets)
        cells = (both, src_sales - both, dst_sales - both, total - src_sales - dst_sales + both)
        ratio = (
            _x_log_x(total) - _x_log_x(src_sales, total - src_sales) - _x_log_x(dst_sales, total - dst_sales)
        )
        ratio += _x_log_x(*cells)
        return (ratio * (both * total - src_sales * dst_sales).sign()).float()


def count_baskets(dataset: Dataset, snapshots: Sequence[Snapshot]) -> int:
    """The number of baskets in all these snapshots."""
    return int(dataset.stats_column("baskets", snapshots).sum())


def _x_log_x(*counts: Tensor) -> Tensor:
    """Σ x log x over some tensors of counts, which may be fractional, with 0 log 0 = 0."""
    first, *others = (count.clamp(min=TINY_COUNT).log_().mul_(count) for count in counts)
    return sum(others, start=first)

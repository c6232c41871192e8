"""EASE (Steck, 2019): a ridge regression of each product's presence in a basket on that of all the others."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from good_dist.distributed.world import World
from good_dist.evaluation.counting import PairCounts, count_baskets
from good_dist.retrieval.interface import Scorer
from good_sharding.snapshots import Dataset, Snapshot

MAX_PRODUCTS = 4000  # the dense inverse of this many takes about a second, and 64 MB
MAX_BASKETS = 500_000  # a larger log is thinned evenly, which bounds the time to count its pairs

# The ridge is the first, plus the second times the mean of the Gram matrix's diagonal.
MIN_RIDGE = 100
RIDGE_PER_SALE = 5

WEIGHT_PER_COUNT = 1e-6  # so that a pair with no weight follows those whose weight is clearly positive


class Ease(Scorer):
    """score(u, v) = W[u, v] + W[v, u], where W = I - P / diag(P) and P = (BᵀDB + ridge I)⁻¹.

    B is the 0/1 basket-by-product matrix, and D weighs a basket by 1 / √size. A cart is completed by the sum
    of its products' rows of W. Only the `MAX_PRODUCTS` best sellers have weights. Other pairs go by count.
    """

    def __init__(self, dataset: Dataset, snapshots: Sequence[Snapshot], world: World) -> None:
        """Every rank builds it. The main one fits the weights, and sends them to the others."""
        device = world.device
        self._counts = PairCounts(dataset, snapshots)
        sales = self._counts.sales
        sold = int(np.count_nonzero(sales))
        best_sellers = np.sort(np.argsort(-sales, kind="stable")[: min(sold, MAX_PRODUCTS)])
        self._has_tail = sold > MAX_PRODUCTS

        # A last row and column of zeros serve all other products.
        weights = torch.empty(0, len(best_sellers) + 1)
        if world.is_main:
            fitted = _fit_weights(_read_baskets(dataset, snapshots), best_sellers, sold)
            weights = torch.nn.functional.pad(fitted, (0, 1, 0, 1))
        self._weights = world.all_gather(weights.to(device))
        indices = np.full(dataset.nodes, len(best_sellers))
        indices[best_sellers] = np.arange(len(best_sellers))
        self._indices = torch.from_numpy(indices).to(device)  # [N], into the weights
        self._is_fitted = self._indices < len(best_sellers)

    def score_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        rows = self._indices[src]
        columns = self._indices[dst]
        scores = self._weights[rows, columns] + self._weights[columns, rows]
        if self._has_tail:
            in_tail = ~(self._is_fitted[src] & self._is_fitted[dst])
            scores[in_tail] = WEIGHT_PER_COUNT * self._counts.score_pairs(src[in_tail], dst[in_tail])
        return scores

    def score_all(self, queries: Tensor, incoming: bool = False) -> Tensor:
        rows = self._indices[queries]
        return self._to_catalogue(self._weights[rows] + self._weights.index_select(1, rows).T, queries)

    def cart_terms(self, queries: Tensor) -> Tensor:
        return self._to_catalogue(self._weights[self._indices[queries]], queries)[None]

    def _to_catalogue(self, weights: Tensor, queries: Tensor) -> Tensor:
        """The scores [Q, N] of the queries, from their rows of weights over the best sellers."""
        scores = weights.index_select(1, self._indices)
        if not self._has_tail:
            return scores
        is_fitted = self._is_fitted[queries, None] & self._is_fitted
        return scores.where(is_fitted, WEIGHT_PER_COUNT * self._counts.score_all(queries))


def _read_baskets(dataset: Dataset, snapshots: Sequence[Snapshot]) -> csr_array:
    """The 0/1 matrix [baskets, N] of the snapshots' baskets, or of about `MAX_BASKETS` of them."""
    stride = max(math.ceil(count_baskets(dataset, snapshots) / MAX_BASKETS), 1)
    incidence = dataset.baskets(snapshots).incidence
    return incidence[::stride] if stride > 1 else incidence


def _fit_weights(baskets: csr_array, node_ids: np.ndarray, sold: int) -> Tensor:
    """The weights [M, M] among the products `node_ids` [M], of the `sold` that are in any basket."""
    sizes = np.diff(baskets.indptr)
    ridge = MIN_RIDGE + RIDGE_PER_SALE * np.sqrt(sizes).sum() / max(sold, 1)
    columns = baskets[:, node_ids]
    weighted = diags_array(1 / np.sqrt(sizes, dtype=np.float32)) @ columns
    gram = torch.from_numpy((weighted.T.tocsr() @ columns).toarray())
    gram.diagonal().add_(ridge)
    # The matrices are symmetric, so transposing them only spares copies into and out of LAPACK's order.
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram.T)).T
    return inverse.div_(-inverse.diagonal()).fill_diagonal_(0)

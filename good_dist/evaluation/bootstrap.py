"""A Bayesian bootstrap over nodes: how a mean would vary with another sample of products.

Pairs that share a node are not independent, so it is nodes that are resampled. In each replicate a node gets
an exponential weight, and a pair weighs the product of its endpoints' weights. A node has the same weights in
every call, so the replicates of markets that share products can be averaged.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

CONFIDENCE_LEVEL = 0.95
REPLICATES = 200
REPLICATES_PER_BATCH = 25  # bounds the memory of the weights
HASH_BASE = 2048  # near the root of a large catalogue's size, which keeps both hash tables small

Replicates = NDArray[np.float64]  # [REPLICATES]


def resampled_means(values: NDArray[Any], src: NDArray[Any], dst: NDArray[Any] | None = None) -> Replicates:
    """Replicates of the mean of `values` [P], which belong to the pairs (src, dst), or to the nodes `src`.

    With the values in a sparse matrix V, and ones in their place in C, a replicate with the node weights w is
    wᵀVw / wᵀCw. For nodes, V and C are diagonal, and it is 1ᵀVw / 1ᵀCw.
    """
    endpoints = np.concatenate([src, src if dst is None else dst])
    node_ids, indices = np.unique(endpoints, return_inverse=True)
    rows, columns = np.split(indices, 2)
    shape = (len(node_ids), len(node_ids))
    value_matrix = csr_array((values, (rows, columns)), shape)
    count_matrix = csr_array((np.ones(len(values)), (rows, columns)), shape)

    means = []
    for batch in range(REPLICATES // REPLICATES_PER_BATCH):
        weights = _node_weights(node_ids, batch)
        row_weights = 1 if dst is None else weights
        sums = (row_weights * (value_matrix @ weights)).sum(0)
        counts = (row_weights * (count_matrix @ weights)).sum(0)
        means.append(sums / counts)
    return np.concatenate(means)


def resampled_market_means(values: NDArray[Any], weights: NDArray[Any]) -> Replicates:
    """Replicates of the weighted mean of `values` [M], one for each market, with the markets resampled.

    A Bayesian bootstrap has (M - 1) / (M + 1) of the variance of a mean, which matters for a dozen markets.
    """
    count = len(values)
    resampled = weights * np.random.default_rng(0).exponential(size=(REPLICATES, count))
    mean = np.average(values, weights=weights)
    deviations = resampled @ values / resampled.sum(1) - mean
    return np.asarray(mean + deviations * np.sqrt((count + 1) / (count - 1)))


def percentile_interval(replicates: Replicates) -> tuple[float, float]:
    """The bounds of the central `CONFIDENCE_LEVEL` of the replicates."""
    low, high = np.quantile(replicates, [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2])
    return float(low), float(high)


def _node_weights(node_ids: NDArray[Any], batch: int) -> NDArray[Any]:
    """[nodes, REPLICATES_PER_BATCH]: exponential weights that depend only on the node's id and the batch.

    Tabulation hashing, over an id's two digits in `HASH_BASE`, saves a draw for every node of the catalogue.
    """
    high, low = np.divmod(node_ids, HASH_BASE)
    table = _hash_table(batch, HASH_BASE + int(high.max()) + 1)
    uniform = (table[low] + table[HASH_BASE + high]) % 1
    return np.asarray(-np.log1p(-uniform))


@lru_cache(2 * REPLICATES // REPLICATES_PER_BATCH)
def _hash_table(batch: int, rows: int) -> NDArray[np.float64]:
    return np.random.default_rng(batch).random((rows, REPLICATES_PER_BATCH))

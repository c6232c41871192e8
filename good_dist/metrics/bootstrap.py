"""How a mean would vary with other products.

Pairs that share a product are not independent, so it is products that are resampled: each gets a random
weight, and a pair weighs the product of its ends'.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

REPLICATES, AT_ONCE = 200, 25
LEVEL = 0.95


def resampled_means(
    values: NDArray[Any], kinds: NDArray[Any], src: NDArray[Any], dst: NDArray[Any] | None = None
) -> NDArray[Any]:
    """[REPLICATES, kinds]: the mean of each kind of `values`, which belong to nodes or to pairs."""
    nodes, ends = np.unique(np.r_[src, src if dst is None else dst], return_inverse=True)
    u, v = np.split(ends, 2)
    random, shape = np.random.default_rng(0), (len(nodes),) * 2
    matrices = [
        [
            csr_array((entries[kinds == kind], (u[kinds == kind], v[kinds == kind])), shape)
            for entries in (values, np.ones(len(values)))
        ]
        for kind in np.unique(kinds)
    ]
    means = []
    for _ in range(REPLICATES // AT_ONCE):
        weights = random.exponential(size=(len(nodes), AT_ONCE))
        sums = np.array(
            [
                [((1 if dst is None else weights) * (each @ weights)).sum(0) for each in both]
                for both in matrices
            ]
        )
        means.append((sums[:, 0] / sums[:, 1]).T)
    return np.concatenate(means)


def interval(replicates: NDArray[Any]) -> list[float]:
    return list(np.quantile(replicates, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist())

"""The pair counts and the sales of some snapshots together, which the baselines are made of."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_sharding.pair_counts import PairCounts
from good_sharding.snapshots import Dataset, Snapshot
from good_sharding.sparse_rows import look_up, sort_columns, stack_rows

FEW_SNAPSHOTS = 100  # up to this many are left to the dataset, which looks each one up at every call
MAX_KEPT_ENTRIES = 2**25  # of a whole matrix of counts: 256 MiB at most, and as a rule under half of that


class Counts(ABC):
    """How often products were sold and bought together."""

    @property
    @abstractmethod
    def sales(self) -> NDArray[np.float64]:
        """[N]: the baskets that hold each product. In an edge list, its weighted degree."""

    @abstractmethod
    def rows(self, node_ids: NDArray[Any]) -> csr_array:
        """The counts [len(node_ids), N] of these products with every product."""

    @abstractmethod
    def weights(self, src: NDArray[Any], dst: NDArray[Any]) -> NDArray[np.float32]:
        """The count [P] of each pair."""


def open_counts(dataset: Dataset, snapshots: Sequence[Snapshot]) -> Counts:
    """The counts of these snapshots, in the form that suits their number."""
    if len(snapshots) <= FEW_SNAPSHOTS:
        return StoredCounts(dataset, snapshots)
    return load_counts(dataset, snapshots, np.ones(len(snapshots)))


class StoredCounts(Counts):
    """Counts that stay in the dataset."""

    def __init__(self, dataset: Dataset, snapshots: Sequence[Snapshot]) -> None:
        self._dataset = dataset
        self._snapshots = snapshots

    @cached_property
    def sales(self) -> NDArray[np.float64]:
        return self._dataset.total_sales(self._snapshots)

    def rows(self, node_ids: NDArray[Any]) -> csr_array:
        return self._dataset.rows(self._snapshots, node_ids)

    def weights(self, src: NDArray[Any], dst: NDArray[Any]) -> NDArray[np.float32]:
        return self._dataset.weights(self._snapshots, src, dst)


class LoadedCounts(Counts):
    """Counts in memory, in which each snapshot has a weight. A call costs the same for any number of them."""

    degrees: NDArray[np.float64]  # [N]: the sum of a product's counts with all others


def load_counts(
    dataset: Dataset, snapshots: Sequence[Snapshot], weights: NDArray[np.float64]
) -> LoadedCounts:
    """The sum of the counts of these snapshots, each times its weight.

    Those of many snapshots serve many markets, so all their rows are computed at once, if they fit.
    """
    if not dataset.stats_column("baskets", snapshots).any():
        return _load_edges(dataset, snapshots, weights)
    counts = _BasketCounts(dataset, snapshots, weights)
    if len(snapshots) <= FEW_SNAPSHOTS or counts.pairs.max_entries > MAX_KEPT_ENTRIES:
        return counts
    matrix = stack_rows(map(sort_columns, counts.pairs.row_blocks(np.arange(dataset.nodes))))
    return _MatrixCounts(matrix, counts.sales, counts.degrees)


def weighted_sales(
    dataset: Dataset, snapshots: Sequence[Snapshot], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """[N]: the sum of the sales of many snapshots, each times its weight."""
    if not dataset.has_baskets:
        return _load_edges(dataset, snapshots, weights).sales
    baskets = dataset.baskets(snapshots)
    return np.asarray(weights[baskets.snapshot_index] @ baskets.incidence)


class _BasketCounts(LoadedCounts):
    """Holds baskets, and derives the rows that are asked for."""

    def __init__(self, dataset: Dataset, snapshots: Sequence[Snapshot], weights: NDArray[np.float64]) -> None:
        baskets = dataset.baskets(snapshots)
        basket_weights = weights[baskets.snapshot_index]
        partners = baskets.pair_weights * (np.diff(baskets.incidence.indptr) - 1)
        self._sales, self.degrees = np.stack([basket_weights, basket_weights * partners]) @ baskets.incidence
        max_entries = 2 * int(dataset.stats_column("edges", snapshots).sum())
        self.pairs = PairCounts(baskets.incidence, max_entries, basket_weights)

    @property
    def sales(self) -> NDArray[np.float64]:
        return np.asarray(self._sales)

    def rows(self, node_ids: NDArray[Any]) -> csr_array:
        return stack_rows(self.pairs.row_blocks(node_ids))

    def weights(self, src: NDArray[Any], dst: NDArray[Any]) -> NDArray[np.float32]:
        order = np.argsort(src)
        weights = np.zeros(len(src), np.float32)
        weights[order] = self.pairs.weights(src[order], dst[order])
        return weights


class _MatrixCounts(LoadedCounts):
    """Holds the whole matrix [N, N], with ascending columns."""

    def __init__(self, matrix: csr_array, sales: NDArray[np.float64], degrees: NDArray[np.float64]) -> None:
        self._matrix = matrix
        self._sales = sales
        self.degrees = degrees

    @property
    def sales(self) -> NDArray[np.float64]:
        return self._sales

    def rows(self, node_ids: NDArray[Any]) -> csr_array:
        return self._matrix[node_ids]

    def weights(self, src: NDArray[Any], dst: NDArray[Any]) -> NDArray[np.float32]:
        return look_up(self._matrix, src, dst)


def _load_edges(
    dataset: Dataset, snapshots: Sequence[Snapshot], weights: NDArray[np.float64]
) -> _MatrixCounts:
    edges = dataset.edges(snapshots)
    values = edges.weights * weights.astype(np.float32)[edges.snapshot_index]
    matrix = csr_array((values, (edges.src, edges.dst)), (dataset.nodes, dataset.nodes))
    if dataset.metadata.directed:
        matrix = matrix + matrix.T
    degrees = matrix.sum(1, dtype=np.float64)
    return _MatrixCounts(sort_columns(matrix), degrees, degrees)


def snapshot_sizes(dataset: Dataset, snapshots: Sequence[Snapshot]) -> NDArray[np.float64]:
    """The baskets of each snapshot, or in an edge list its edges. One that was never written has 0."""
    return dataset.stats_column("baskets" if dataset.has_baskets else "edges", snapshots).astype(np.float64)

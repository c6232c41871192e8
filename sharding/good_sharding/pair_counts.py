"""Derives how often products were bought together from the baskets that hold them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_sharding.sparse_rows import (
    concatenate_ranges,
    drop_diagonal,
    look_up,
    look_up_in_blocks,
    offsets_of,
    renumber,
    sort_columns,
    split_into_blocks,
    stack_rows,
)

FULL_WEIGHT_SIZE = 200  # products. The pairs of a larger basket are weighed down, as they grow as the square
MAX_KEPT_ENTRIES = 2**23  # of a whole pair matrix that is kept in memory


def pair_weights(sizes: NDArray[Any]) -> NDArray[np.float32]:
    """What each pair of a basket adds to its edge's weight, for baskets of these sizes."""
    return np.asarray(np.minimum(FULL_WEIGHT_SIZE / sizes, 1), np.float32)


class PairCounts:
    """The pair matrix BᵀWB of some baskets, without its diagonal, of which rows are computed on demand.

    B is the 0/1 incidence matrix [baskets, N], and W has the baskets' `pair_weights` on its diagonal. Only
    the P products that were sold have a column in between, so that nothing costs as much as N.

    Once the rows that were asked for have cost as much as all of them would, all are computed and kept,
    provided that `max_entries`, a bound on their number of entries, is small enough. Any `basket_weights`
    [baskets] multiply W.
    """

    def __init__(
        self, incidence: csr_array, max_entries: int, basket_weights: NDArray[Any] | None = None
    ) -> None:
        self._nodes = incidence.shape[1]
        products, columns = renumber(incidence.indices, self._nodes)
        self._products = products.astype(np.int32)  # [P] node ids
        sizes = np.diff(incidence.indptr)
        shape = (len(sizes), len(products))
        self._incidence = csr_array((incidence.data, columns, incidence.indptr), shape=shape)
        self._transposed = self._incidence.tocsc().T  # [P, baskets]
        self._row_sizes = np.minimum(self._transposed @ sizes, len(products)).astype(np.int64)  # upper bounds
        if basket_weights is not None:
            weights = (basket_weights * pair_weights(sizes)).astype(np.float32)
            self._transposed.data = weights[self._transposed.indices]
        elif sizes.max(initial=0) > FULL_WEIGHT_SIZE:
            self._transposed.data = pair_weights(sizes)[self._transposed.indices]

        self._whole: csr_array | None = None  # [P, N]
        self._whole_cost = int(self._row_sizes.sum())
        self.max_entries = min(max_entries, self._whole_cost)
        self._cost_so_far = 0

    @property
    def nbytes(self) -> int:
        """About how much memory it holds."""
        whole_entries = 0 if self._whole is None else self._whole.nnz
        return int(16 * self._incidence.nnz + 16 * len(self._products) + 8 * whole_entries)

    def row_blocks(self, node_ids: NDArray[Any]) -> Iterator[csr_array]:
        """The rows [len(node_ids), N] in consecutive blocks of bounded size, with columns in any order."""
        self._keep_whole_if_due()
        return self._blocks(node_ids)

    def weights(self, src: NDArray[Any], dst: NDArray[Any]) -> NDArray[np.float32]:
        """The cell [P] of each pair. `src` ascends."""
        self._keep_whole_if_due()
        if self._whole is None:
            node_ids, rows = renumber(src, self._nodes)
            return look_up_in_blocks(self._blocks(node_ids), rows, dst)
        rows, is_sold = self._find_rows(src)
        return np.asarray(look_up(self._whole, rows, dst) * is_sold)

    def _keep_whole_if_due(self) -> None:
        if (
            self._whole is None
            and self.max_entries <= MAX_KEPT_ENTRIES
            and self._cost_so_far > self._whole_cost
        ):
            self._whole = stack_rows(map(sort_columns, self._blocks(self._products)))

    def _find_rows(self, node_ids: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The index of each node among the P products, and whether it is one of them at all."""
        rows = np.searchsorted(self._products, node_ids.astype(np.int32)).clip(max=len(self._products) - 1)
        return rows, self._products[rows] == node_ids

    def _blocks(self, node_ids: NDArray[Any]) -> Iterator[csr_array]:
        rows, is_sold = self._find_rows(node_ids)
        sizes = self._row_sizes[rows] * is_sold
        self._cost_so_far += int(sizes.sum())
        for block in split_into_blocks(sizes):
            if self._whole is not None:
                yield _take_rows(self._whole, rows[block], is_sold[block])
                continue
            counts = _take_rows(self._transposed, rows[block], is_sold[block]) @ self._incidence
            shape = (counts.shape[0], self._nodes)
            counts = csr_array((counts.data, self._products[counts.indices], counts.indptr), shape=shape)
            yield drop_diagonal(counts, node_ids[block])


def count_partners(incidence: csr_array) -> NDArray[Any]:
    """For each column of an incidence matrix, how many others share a row with it. None may be empty."""
    sizes = np.diff(incidence.indptr)
    incidence = incidence.astype(bool)
    transposed = incidence.tocsc().T
    partners = transposed @ (sizes - 1)  # with repeats, of which a product that was sold once has none
    repeated = np.flatnonzero(np.diff(transposed.indptr) > 1)
    for block in split_into_blocks(partners[repeated].clip(max=incidence.shape[1]), 2**22):
        rows = repeated[block]
        partners[rows] = np.diff((transposed[rows] @ incidence).indptr) - 1
    return np.asarray(partners)


def _take_rows(matrix: csr_array, rows: NDArray[Any], is_taken: NDArray[np.bool_]) -> csr_array:
    """These rows of a matrix, with empty ones where `is_taken` is false."""
    starts = matrix.indptr[rows]
    stops = np.where(is_taken, matrix.indptr[rows + 1], starts)
    entries = concatenate_ranges(starts, stops)
    arrays = (matrix.data[entries], matrix.indices[entries], offsets_of(stops - starts))
    return csr_array(arrays, shape=(len(rows), matrix.shape[1]))

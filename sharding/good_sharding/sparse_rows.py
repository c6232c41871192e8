"""Vectorised operations on the rows of CSR matrices, and on other arrays that are cut into ranges."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

BLOCK_ENTRIES = 2**20  # that are worked on at a time, which bounds the memory of temporary arrays


def offsets_of(lengths: NDArray[Any]) -> NDArray[Any]:
    """Where each of R consecutive ranges of these lengths starts, and where the last ends, as [R + 1].

    They are 32-bit if they can be, as SciPy would otherwise widen a matrix's columns to match.
    """
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets.astype(np.int32) if offsets[-1] < 2**31 else offsets


def concatenate_ranges(starts: NDArray[Any], stops: NDArray[Any]) -> NDArray[np.int64]:
    """The integers of the ranges [starts[i], stops[i]), one range after another."""
    lengths = stops - starts
    indices = np.repeat(stops - np.cumsum(lengths, dtype=np.int64), lengths)
    indices += np.arange(len(indices))
    return indices


def split_into_blocks(sizes: NDArray[Any], limit: int = BLOCK_ENTRIES) -> list[slice]:
    """Cut a sequence into slices whose `sizes` add up to at most `limit`, plus that of their last item."""
    block_of_item = offsets_of(sizes)[:-1] // limit
    bounds = [0, *(np.flatnonzero(np.diff(block_of_item)) + 1).tolist(), len(sizes)]
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def renumber(ids: NDArray[Any], bound: int) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The sorted unique ids, and the index of each of `ids` among them. All are below `bound`."""
    if bound > 16 * len(ids):
        unique, inverse = np.unique(ids, return_inverse=True)
        return unique, inverse.astype(np.int32)
    is_present = np.zeros(bound, bool)
    is_present[ids] = True
    unique = np.flatnonzero(is_present)
    index_by_id = np.empty(bound, np.int32)
    index_by_id[unique] = np.arange(len(unique))
    return unique, index_by_id[ids]


def find_in_ranges(
    values: NDArray[Any], starts: NDArray[Any], stops: NDArray[Any], wanted: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Look for each wanted[i] in the ascending values[starts[i] : stops[i]], by one binary search for all.

    Return the indices i of those that are there, and the index of each in `values`.
    """
    cells = np.flatnonzero(stops > starts)
    wanted = wanted[cells].astype(values.dtype)
    entries = starts[cells]
    last_entries = stops[cells] - 1
    longest_jump = int((last_entries - entries).max(initial=0))
    for bit in reversed(range(longest_jump.bit_length())):
        ahead = np.minimum(entries + (1 << bit), last_entries)
        # Jump ahead wherever that does not overshoot the wanted value.
        entries += (ahead - entries) * (values.take(ahead) <= wanted)
    is_found = values[entries] == wanted
    return cells[is_found], entries[is_found]


def look_up(matrix: csr_array, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.float32]:
    """The cells (rows[i], columns[i]) of a matrix with sorted columns. SciPy would scan each whole row."""
    values = np.zeros(len(rows), np.float32)
    cells, entries = find_in_ranges(matrix.indices, matrix.indptr[rows], matrix.indptr[rows + 1], columns)
    values[cells] = matrix.data[entries]
    return values


def look_up_in_blocks(
    blocks: Iterable[csr_array], rows: NDArray[Any], columns: NDArray[Any]
) -> NDArray[np.float32]:
    """The same for a matrix in consecutive blocks of rows, with columns in any order. `rows` ascend."""
    values = np.zeros(len(rows), np.float32)
    first_row = 0
    for block in blocks:
        cells = slice(*np.searchsorted(rows, [first_row, first_row + block.shape[0]]))
        values[cells] = look_up(sort_columns(block), rows[cells] - first_row, columns[cells])
        first_row += block.shape[0]
    return values


def sort_columns(matrix: csr_array) -> csr_array:
    """The matrix with ascending columns in each row. Two transpositions beat a sort, unless it is wide."""
    if matrix.nnz > matrix.shape[1] and not matrix.has_sorted_indices:
        return matrix.tocsc().tocsr()
    matrix.sort_indices()
    return matrix


def stack_rows(blocks: Iterable[csr_array]) -> csr_array:
    """One or more matrices of the same width, one below the other."""
    first, *others = blocks
    return vstack([first, *others], format="csr") if others else first


def keep_entries(matrix: csr_array, is_kept: NDArray[np.bool_]) -> csr_array:
    """The matrix with only the stored entries that this mask [nnz] marks."""
    kept = np.flatnonzero(is_kept)
    indptr = np.searchsorted(kept, matrix.indptr).astype(matrix.indptr.dtype)
    return csr_array((matrix.data[kept], matrix.indices[kept], indptr), shape=matrix.shape)


def keep_heaviest(matrix: csr_array, count: int) -> csr_array:
    """Each row's `count` largest entries, with ascending columns. A tie goes to the lower column.

    The entries must be positive and float32, so that their bits are in the same order as they are.
    """
    lengths = np.diff(matrix.indptr)
    is_long = lengths > count
    if not is_long.any():
        return sort_columns(matrix)
    row_then_weight = np.repeat(np.arange(len(lengths)) << 32, lengths) | matrix.data.view(np.int32)
    row_then_weight.sort()
    thresholds = np.zeros(len(lengths), np.float32)  # the least weight that each row keeps
    thresholds[is_long] = (
        row_then_weight[matrix.indptr[1:][is_long] - count].astype(np.int32).view(np.float32)
    )
    matrix = sort_columns(keep_entries(matrix, matrix.data >= np.repeat(thresholds, lengths)))

    # A row that is still too long loses the last of the entries that tie with its threshold.
    lengths = np.diff(matrix.indptr)
    is_tied = matrix.data == np.repeat(thresholds, lengths)
    ties_before = offsets_of(is_tied)
    last_kept_tie = ties_before[matrix.indptr[1:]] - (lengths - count)
    return keep_entries(matrix, ~is_tied | (ties_before[1:] <= np.repeat(last_kept_tie, lengths)))


def drop_diagonal(rows: csr_array, node_ids: NDArray[Any]) -> csr_array:
    """Remove the self-loops from the adjacency rows of `node_ids` in place, and return the matrix."""
    rows.data[rows.indices == np.repeat(node_ids.astype(rows.indices.dtype), np.diff(rows.indptr))] = 0
    rows.eliminate_zeros()
    return rows

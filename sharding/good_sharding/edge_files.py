"""An edge list on disk: the edges of all snapshots, one after another, each sorted by row and column.

An undirected edge stands both ways in `out/`. A directed one stands there, and reversed in `in/`.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_sharding.array_files import ArrayFile, appending, node_id_dtype
from good_sharding.graph_files import Direction, Edges, GraphFiles, Positions, StatsColumns
from good_sharding.sparse_rows import (
    concatenate_ranges,
    find_in_ranges,
    offsets_of,
    renumber,
    split_into_blocks,
    stack_rows,
)

SEARCHED_ENTRIES = 2000  # in snapshots of fewer, on average, reading all is faster than a search in each


class _Matrices(NamedTuple):
    """The entries of all snapshots in one direction."""

    rows: ArrayFile
    columns: ArrayFile
    weights: ArrayFile


def write_edges(
    folder: Path, pieces: Iterable[Edges], snapshots: int, nodes: int, directed: bool
) -> tuple[StatsColumns, bool]:
    """Write the edges of all `snapshots`, which come in order, a few whole snapshots at a time.

    Return the snapshots' statistics, and whether any weight differs from 1.
    """
    entries = np.zeros(snapshots, np.int64)
    products = np.zeros(snapshots, np.int64)
    weight = np.zeros(snapshots)
    has_weights = False
    dtypes = {"rows": node_id_dtype(nodes), "columns": node_id_dtype(nodes), "weights": np.float32}
    with ExitStack() as files:
        appenders = []
        for direction in stored_directions(directed, "both"):
            (folder / direction).mkdir()
            for name, dtype in dtypes.items():
                appenders.append(files.enter_context(appending(folder / direction / f"{name}.npy", dtype)))
        for edges in pieces:
            arrays: list[NDArray[Any]] = [edges.src, edges.dst, edges.weights]
            offsets = edges.snapshot_index.astype(np.int64) * nodes
            linked = [_distinct(offsets + edges.src)]  # codes of a snapshot and a node
            if directed:
                dst_codes = offsets + edges.dst
                order = np.argsort(dst_codes, kind="stable")
                arrays += [edges.dst[order], edges.src[order], edges.weights[order]]
                linked.append(_distinct(dst_codes[order]))
            for append, array in zip(appenders, arrays, strict=True):
                append(array)
            entries += np.bincount(edges.snapshot_index, minlength=snapshots)
            products += np.bincount(_distinct(np.sort(np.concatenate(linked))) // nodes, minlength=snapshots)
            weight += np.bincount(edges.snapshot_index, edges.weights, snapshots)
            has_weights |= bool((edges.weights != 1).any())
    stats: StatsColumns = {
        "products": products,
        "edges": entries if directed else entries // 2,
        "sales": 2 * weight if directed else weight,
        "weight": weight,
    }
    return stats, has_weights


def stored_directions(directed: bool, direction: Direction) -> list[str]:
    """The names of the stored matrices whose sum holds a snapshot's edges in this direction."""
    if not directed:
        return ["out"]
    return ["out", "in"] if direction == "both" else [direction]


class EdgeFiles(GraphFiles):
    """Reads what `write_edges` wrote."""

    def __init__(self, folder: Path, nodes: int, stats: StatsColumns, directed: bool) -> None:
        self.nodes = nodes
        self._directed = directed
        self._offsets = offsets_of(stats["edges"] if directed else 2 * stats["edges"])  # [S + 1]
        self._matrices = {
            direction: _Matrices(
                *(ArrayFile(folder / direction / f"{name}.npy") for name in _Matrices._fields)
            )
            for direction in stored_directions(directed, "both")
        }

    def edges(self, positions: Positions) -> Edges:
        starts, stops = self._ranges(positions)
        src, dst, weights = (file.read(starts, stops) for file in self._matrices["out"])
        snapshot_index = np.repeat(np.arange(len(positions), dtype=np.int32), stops - starts)
        return Edges(
            snapshot_index, src.astype(np.int32, copy=False), dst.astype(np.int32, copy=False), weights
        )

    def row_blocks(
        self, positions: Positions, node_ids: NDArray[Any], direction: Direction
    ) -> Iterator[csr_array]:
        read = self._search_rows if self._suits_search(positions) else self._scan_rows
        first, *others = (read(matrices, positions, node_ids) for matrices in self._in_direction(direction))
        yield first + others[0] if others else first

    def weights(self, positions: Positions, src: NDArray[Any], dst: NDArray[Any]) -> NDArray[np.float32]:
        if not self._suits_search(positions):
            return super().weights(positions, src, dst)
        node_ids, rows = renumber(src, self.nodes)
        weights = np.zeros(len(src), np.float32)
        for matrices in self._in_direction("both"):
            for position in positions:
                starts, stops = self._find_rows(matrices, position, node_ids)
                pairs, entries = find_in_ranges(matrices.columns.map(), starts[rows], stops[rows], dst)
                weights[pairs] += matrices.weights.map()[entries]
        return weights

    def degrees(self, positions: Positions, direction: Direction, weighted: bool) -> NDArray[np.float64]:
        degrees = np.zeros(self.nodes)
        for matrices in self._in_direction(direction):
            for starts, stops in self._range_blocks(positions):
                values = matrices.weights.read(starts, stops).astype(float) if weighted else 1.0
                np.add.at(degrees, matrices.rows.read(starts, stops), values)
        return degrees

    def sales(self, positions: Positions) -> NDArray[np.float64]:
        return self.degrees(positions, "both", weighted=True)

    def _in_direction(self, direction: Direction) -> list[_Matrices]:
        return [self._matrices[name] for name in stored_directions(self._directed, direction)]

    def _ranges(self, positions: Positions) -> tuple[NDArray[Any], NDArray[Any]]:
        return self._offsets[positions], self._offsets[positions + 1]

    def _range_blocks(self, positions: Positions) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """The snapshots' ranges, in groups with a bounded number of entries."""
        starts, stops = self._ranges(positions)
        return [(starts[block], stops[block]) for block in split_into_blocks(stops - starts)]

    def _suits_search(self, positions: Positions) -> bool:
        starts, stops = self._ranges(positions)
        return len(positions) == 1 or bool((stops - starts).mean() >= SEARCHED_ENTRIES)

    def _find_rows(
        self, matrices: _Matrices, position: int, node_ids: NDArray[Any]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Where the entries of each of these rows of one snapshot start and stop."""
        start, stop = self._offsets[position : position + 2]
        rows = matrices.rows.map()[start:stop]
        wanted = node_ids.astype(rows.dtype)
        return start + rows.searchsorted(wanted, "left"), start + rows.searchsorted(wanted, "right")

    def _search_rows(self, matrices: _Matrices, positions: Positions, node_ids: NDArray[Any]) -> csr_array:
        """Read only the rows' own entries. They are added by halves, so that no sum is copied many times."""
        if len(positions) > 1:
            halves = (positions[::2], positions[1::2])
            first, second = (self._search_rows(matrices, half, node_ids) for half in halves)
            return first + second
        starts, stops = self._find_rows(matrices, positions[0], node_ids)

        def read(block: slice) -> csr_array:
            entries = concatenate_ranges(starts[block], stops[block])
            columns = matrices.columns.map()[entries].astype(np.int32, copy=False)
            indptr = offsets_of(stops[block] - starts[block])
            return csr_array(
                (matrices.weights.map()[entries], columns, indptr), (len(indptr) - 1, self.nodes)
            )

        return stack_rows(map(read, split_into_blocks(stops - starts)))

    def _scan_rows(self, matrices: _Matrices, positions: Positions, node_ids: NDArray[Any]) -> csr_array:
        """Read all entries of the snapshots, and keep those of the rows."""
        distinct_ids, inverse = renumber(node_ids, self.nodes)
        total = csr_array((len(distinct_ids), self.nodes), dtype=np.float32)
        for starts, stops in self._range_blocks(positions):
            rows, columns, weights = (file.read(starts, stops) for file in matrices)
            kept = np.flatnonzero(np.isin(rows, distinct_ids))
            cells = (
                np.searchsorted(distinct_ids, rows[kept]).astype(np.int32),
                columns[kept].astype(np.int32),
            )
            total = total + csr_array((weights[kept], cells), shape=total.shape)
        return total[inverse]


def _distinct(ascending: NDArray[Any]) -> NDArray[Any]:
    """The values of a sorted array of non-negative integers, without repeats."""
    return ascending[np.diff(ascending, prepend=-1) > 0]

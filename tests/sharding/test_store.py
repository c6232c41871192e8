"""What a dataset derives from its stored baskets and edges equals the dense formulas."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from good_sharding import basket_files, edge_files, pair_counts, sparse_rows
from good_sharding.snapshots import Snapshot
from helpers import dataset_of

NODES = 260
MISSING = [Snapshot("nowhere", 0), Snapshot("c0", 99), Snapshot("c0", -1), Snapshot("c0", "all")]


def small_blocks(sizes, limit=None):
    return sparse_rows.split_into_blocks(sizes, 300)


@pytest.fixture(params=["one block", "many blocks"], autouse=True)
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        for module in (basket_files, edge_files, pair_counts):
            monkeypatch.setattr(module, "split_into_blocks", small_blocks)
        monkeypatch.setattr(edge_files, "SEARCHED_ENTRIES", 1)


def random_log():
    """A stored log, and each of its snapshots' baskets as a dense matrix [baskets, N]."""
    random = np.random.default_rng(0)
    rows = []
    baskets = {}
    for number in range(90):
        day = number // 3
        snapshot = Snapshot(f"c{number % 3}", day // 10)
        size = {7: NODES, 50: 201, 51: 200}.get(number, random.integers(1, 12))
        node_ids = random.choice(NODES, size, replace=False)
        baskets.setdefault(snapshot, []).append(np.bincount(node_ids, minlength=NODES))
        time = datetime(2024, 1, 1) + timedelta(days=day)
        rows += [(f"{number:02d}", f"p{node_id:03d}", snapshot.context, time) for node_id in node_ids]
    pl.DataFrame(rows, ["basket", "item", "context", "time"], orient="row").write_csv("log.csv")
    dataset = dataset_of("log.csv", "data.season=10d", "data.max_basket=300")
    return dataset, {snapshot: np.array(lines) for snapshot, lines in baskets.items()}


def pair_matrix(baskets):
    weights = np.minimum(200 / baskets.sum(1, keepdims=True), 1)
    return (baskets.T @ (weights * baskets)) * (1 - np.eye(NODES))


def random_graphs(kind):
    """A stored dataset, and each of its snapshots' dense adjacency [N, N] and sales [N]."""
    if kind == "log":
        dataset, baskets = random_log()
        return dataset, {snapshot: (pair_matrix(lines), lines.sum(0)) for snapshot, lines in baskets.items()}
    random = np.random.default_rng(0)
    rows = []
    graphs = {}
    for snapshot in (Snapshot(f"c{context}", season) for context in range(3) for season in range(3)):
        matrix = random.integers(1, 4, (NODES, NODES)) * (random.random((NODES, NODES)) < 0.02)
        if kind == "undirected":
            matrix = np.triu(matrix, 1)
        rows += [
            (f"p{src:03d}", f"p{dst:03d}", *snapshot, matrix[src, dst]) for src, dst in np.argwhere(matrix)
        ]
        both_ways = matrix + matrix.T
        graphs[snapshot] = (both_ways if kind == "undirected" else matrix, both_ways.sum(1))
    pl.DataFrame(rows, ["src", "dst", "context", "season", "weight"], orient="row").write_csv("edges.csv")
    return dataset_of("edges.csv", "data.kind=edges", f"data.directed={kind == 'directed'}"), graphs


def in_direction(matrix, direction, directed):
    if not directed:
        return [matrix]
    return {"out": [matrix], "in": [matrix.T], "both": [matrix, matrix.T]}[direction]


@pytest.mark.parametrize("kind", ["log", "undirected", "directed"])
def test_rows_weights_degrees_and_sales_are_those_of_the_dense_matrices(kind):
    dataset, graphs = random_graphs(kind)
    random = np.random.default_rng(1)
    every = list(graphs)
    # A set of snapshots is asked for several times, as its matrix is then kept.
    for snapshots in ([], MISSING, every[:1], [*every[::-1], *MISSING, every[0]]):
        stored = [graphs[snapshot] for snapshot in snapshots if snapshot in graphs]
        for direction in ("out", "in", "both"):
            matrices = [
                part for matrix, _ in stored for part in in_direction(matrix, direction, kind == "directed")
            ]
            total = sum(matrices, np.zeros((NODES, NODES)))
            for node_ids in (np.arange(0), random.integers(NODES, size=9), random.permutation(NODES)):
                rows = dataset.rows(snapshots, node_ids, direction)
                assert rows.has_canonical_format
                assert rows.dtype == np.float32
                assert rows.data.all()
                np.testing.assert_allclose(rows.toarray(), total[node_ids], rtol=1e-6)

                heaviest = rows.toarray()
                np.put_along_axis(heaviest, np.argsort(-heaviest, 1, kind="stable")[:, 5:], 0, axis=1)
                pruned = dataset.rows(snapshots, node_ids, direction, max_neighbours=5)
                assert pruned.has_canonical_format
                np.testing.assert_array_equal(pruned.toarray(), heaviest)
            degrees = sum((np.count_nonzero(matrix, axis=1) for matrix in matrices), np.zeros(NODES))
            np.testing.assert_array_equal(dataset.degrees(snapshots, direction), degrees)
            np.testing.assert_allclose(dataset.degrees(snapshots, direction, True), total.sum(1), rtol=1e-6)
        src, dst = random.integers(NODES, size=(2, 3000))
        np.testing.assert_allclose(dataset.weights(snapshots, src, dst), total[src, dst], rtol=1e-6)
        expected_sales = sum((sales for _, sales in stored), np.zeros(NODES))
        np.testing.assert_array_equal(dataset.total_sales(snapshots), expected_sales)


@pytest.mark.parametrize("kind", ["log", "undirected", "directed"])
def test_the_edges_and_the_statistics_of_each_snapshot(kind):
    dataset, graphs = random_graphs(kind)
    assert set(dataset.stats) == dataset.metadata.linked == set(graphs)
    assert not any(snapshot in dataset.stats for snapshot in MISSING)
    asked = [MISSING[0], *list(graphs)[::-1]]
    edges = dataset.edges(asked)
    stacked = np.array([np.zeros((NODES, NODES)), *(graphs[snapshot][0] for snapshot in asked[1:])])
    np.testing.assert_array_equal(edges[:3], np.nonzero(stacked))
    np.testing.assert_allclose(edges.weights, stacked[stacked > 0], rtol=1e-6)
    np.testing.assert_allclose(dataset.stats_column("weight", asked), stacked.sum((1, 2)), rtol=1e-6)
    for snapshot, (matrix, sales) in graphs.items():
        stats = dataset.stats[snapshot]
        assert stats.edges == np.count_nonzero(matrix if kind == "directed" else np.triu(matrix))
        assert (stats.products, stats.sales) == (np.count_nonzero(sales), sales.sum())


def test_baskets_come_in_the_order_asked_for_and_large_ones_are_weighed_down():
    dataset, expected = random_log()
    asked = [Snapshot("c2", 1), MISSING[0], Snapshot("c1", 0)]
    baskets = dataset.baskets(asked)
    np.testing.assert_array_equal(baskets.incidence.toarray(), np.vstack([expected[s] for s in asked[::2]]))
    assert baskets.snapshot_index.tolist() == [0] * 10 + [2] * 10
    assert baskets.times.astype("M8[D]").astype(str)[[0, 10]].tolist() == ["2024-01-11", "2024-01-01"]
    assert sorted(baskets.pair_weights)[:3] == pytest.approx([200 / NODES, 200 / 201, 1])
    assert dataset.baskets(MISSING).incidence.shape == (0, NODES)

"""Partitions a dataset's nodes into one part for each rank, with METIS or at random.

One rank does this for all, and must not need more memory than they do. So METIS sees a graph of bounded size:
the best-connected nodes, called the **core**, and their heaviest edges in the latest snapshots. Every other
node then joins the part that it has most weight in.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_sharding.dgl_compat import load_dgl, silenced
from good_sharding.digests import fingerprint
from good_sharding.formats import PARTITION
from good_sharding.snapshots import Dataset, Snapshot
from good_sharding.sparse_rows import drop_diagonal, keep_heaviest, split_into_blocks, stack_rows

MAX_READ_ROWS = 2_000_000  # lines of baskets, or edges, in the snapshots that are read
MAX_CORE_NODES = 100_000
MAX_CORE_ENTRIES = 500_000  # before each edge is put both ways. METIS takes about 150 bytes for each
TAIL_GROUP = 20_000  # nodes of similar degree outside the core, which are shared evenly among the parts
CUT_SAMPLE = 2_000_000  # about how many edges the cut is measured on


class Partition:
    """A stored partition: the rank that owns each node, the sizes of the parts, and the edge cut."""

    def __init__(self, path: Path) -> None:
        manifest = PARTITION.read(path)
        self.path = path
        self.owners: NDArray[np.int32] = np.load(path / "owners.npy")  # [N]
        self.nodes: list[int] = manifest["nodes"]  # per part
        self.edges: list[int] = manifest["edges"]  # per part: its nodes' degrees, summed over the snapshots
        self.cut: float = manifest["cut"]  # the fraction of linked pairs that two ranks share, estimated


def partition(dataset: Dataset, snapshots: Sequence[Snapshot], parts: int, method: str) -> Partition:
    """Split the union of `snapshots` into `parts` by one of `METHODS`, and cache that beside the dataset."""
    cache_key = fingerprint([PARTITION.version, sorted(snapshots, key=str), parts, method])
    folder = dataset.path.with_name(f"{dataset.path.name}.parts") / cache_key

    def build() -> None:
        reader = Dataset(dataset.path)  # of its own, so that what it caches is freed with it
        degrees = reader.degrees(snapshots)
        latest = _latest_snapshots(reader, snapshots)
        suits_metis = 1 < parts < np.count_nonzero(degrees)
        assign_owners = METHODS[method if suits_metis else "random"]
        owners = assign_owners(reader, latest, degrees, parts).astype(np.int32)
        with PARTITION.publish(folder) as draft:
            np.save(draft.path / "owners.npy", owners)
            draft.facts.update(
                nodes=np.bincount(owners, minlength=parts).tolist(),
                edges=np.bincount(owners, degrees, minlength=parts).astype(int).tolist(),
                cut=_estimate_cut(reader, latest, degrees, owners) if parts > 1 else 0.0,
            )

    PARTITION.build_once(folder, build)
    return Partition(folder)


def _latest_snapshots(dataset: Dataset, snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """The static snapshots, and then the newest, until they have `MAX_READ_ROWS` rows."""
    newest_first = sorted(
        snapshots, key=lambda snapshot: -snapshot.season if isinstance(snapshot.season, int) else -np.inf
    )
    rows = dataset.stats_column("sales" if dataset.has_baskets else "edges", newest_first)
    return newest_first[split_into_blocks(rows.astype(np.int64), MAX_READ_ROWS)[0]]


def _estimate_cut(
    dataset: Dataset, snapshots: Sequence[Snapshot], degrees: NDArray[Any], owners: NDArray[Any]
) -> float:
    """The fraction of the linked pairs that cross parts, among all the edges of a random sample of nodes."""
    shuffled = np.random.default_rng(0).permutation(dataset.nodes)
    node_ids = shuffled[split_into_blocks(degrees[shuffled].astype(np.int64), CUT_SAMPLE)[0]]
    rows = drop_diagonal(dataset.rows(snapshots, node_ids), node_ids)
    is_cut = np.repeat(owners[node_ids], np.diff(rows.indptr)) != owners[rows.indices]
    return int(is_cut.sum()) / max(int(rows.nnz), 1)


def _metis(
    dataset: Dataset, snapshots: Sequence[Snapshot], degrees: NDArray[Any], parts: int
) -> NDArray[Any]:
    """Owners that cut few edges, and balance both nodes and edges."""
    by_degree = np.argsort(-degrees, kind="stable")
    core, tail = np.split(by_degree, [min(MAX_CORE_NODES, int(np.count_nonzero(degrees)))])
    core = np.sort(core)
    owners = np.full(dataset.nodes, -1, np.int32)
    owners[core] = run_metis(_core_graph(dataset, snapshots, core, degrees), degrees[core], parts)
    for start in range(0, len(tail), TAIL_GROUP):
        group = tail[start : start + TAIL_GROUP]
        preferred = np.concatenate(
            [_heaviest_part(rows, owners) for rows in dataset.row_blocks(snapshots, group)]
        )
        owners[group] = _share_evenly(preferred, parts)
    return owners


def _core_graph(
    dataset: Dataset, snapshots: Sequence[Snapshot], core: NDArray[Any], degrees: NDArray[Any]
) -> csr_array:
    """The symmetric adjacency [core, core] of each core node's heaviest edges to others."""
    neighbours = MAX_CORE_ENTRIES // len(core)
    pruned: list[csr_array] = []
    for block in split_into_blocks(degrees[core].astype(np.int64)):
        row_blocks = dataset.row_blocks(snapshots, core[block])
        pruned += [keep_heaviest(rows[:, core], neighbours) for rows in row_blocks]
    graph = drop_diagonal(stack_rows(pruned), np.arange(len(core)))  # METIS takes no self-loops
    return graph + graph.T


def run_metis(graph: csr_array, degrees: NDArray[Any], parts: int) -> NDArray[Any]:
    """Owners for the nodes of a symmetric graph, which balance their number and their `degrees`.

    DGL's public function would balance the degrees in the pruned graph, and not those that the ranks hold.
    """
    if not graph.nnz:
        return np.arange(len(degrees)) % parts
    dgl = load_dgl()
    dgl_graph = dgl.graph(("csr", (graph.indptr.astype(np.int64), graph.indices.astype(np.int64), [])))
    node_weights = np.column_stack([np.ones(len(degrees)), degrees]).astype(np.int64).ravel()
    with silenced():
        owners = dgl.partition._CAPI_DGLMetisPartition_Hetero(
            dgl_graph._graph, parts, dgl.ndarray.array(node_weights), "k-way", True
        )
    return np.asarray(owners.asnumpy())


def _heaviest_part(rows: csr_array, owners: NDArray[Any]) -> NDArray[Any]:
    """For each row, the part in which it has most weight, or -1 if none of its neighbours has an owner."""
    cells = rows.tocoo()
    has_owner = owners[cells.col] >= 0
    by_part = (cells.data[has_owner], (cells.row[has_owner], owners[cells.col[has_owner]]))
    heaviest = keep_heaviest(csr_array(by_part, shape=rows.shape), 1).tocoo()
    parts = np.full(rows.shape[0], -1)
    parts[heaviest.row] = heaviest.col
    return parts


def _share_evenly(preferred: NDArray[Any], parts: int) -> NDArray[Any]:
    """Owners that give each part as many nodes, and each node its `preferred` part while that has room."""
    room = np.bincount(np.arange(len(preferred)) % parts, minlength=parts)
    owners = np.full(len(preferred), -1)
    for part in range(parts):
        admitted = np.flatnonzero(preferred == part)[: room[part]]
        owners[admitted] = part
        room[part] -= len(admitted)
    owners[owners < 0] = np.repeat(np.arange(parts), room)
    return owners


def _random(
    dataset: Dataset, snapshots: Sequence[Snapshot], degrees: NDArray[Any], parts: int
) -> NDArray[Any]:
    """Owners that ignore the edges, balance the nodes, and are the same on every call."""
    return np.random.default_rng(0).permutation(np.arange(dataset.nodes) % parts)


# The values of `graph.partition`. Each gives the owners [N], from the snapshots whose edges it may read, the
# nodes' degrees [N] and a number of parts.
METHODS: dict[str, Callable[[Dataset, Sequence[Snapshot], NDArray[Any], int], NDArray[Any]]] = {
    "metis": _metis,
    "random": _random,
}

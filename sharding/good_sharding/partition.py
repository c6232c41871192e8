"""Partitions a dataset's nodes into one part for each rank, with METIS or at random."""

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
from good_sharding.sparse_rows import drop_diagonal


class Partition:
    """A stored partition: the rank that owns each node, the sizes of the parts, and the edge cut."""

    def __init__(self, path: Path) -> None:
        manifest = PARTITION.read(path)
        self.path = path
        self.owners: NDArray[np.int32] = np.load(path / "owners.npy")  # [N]
        self.nodes: list[int] = manifest["nodes"]  # per part
        self.edges: list[int] = manifest["edges"]  # per part: linked pairs, counted at both endpoints
        self.cut: float = manifest["cut"]  # the fraction of linked pairs that two ranks share


def partition(dataset: Dataset, snapshots: Sequence[Snapshot], parts: int, method: str) -> Partition:
    """Split the union of `snapshots` into `parts` by one of `METHODS`, and cache that beside the dataset."""
    cache_key = fingerprint([PARTITION.version, sorted(snapshots, key=str), parts, method])
    folder = dataset.path.with_name(f"{dataset.path.name}.parts") / cache_key

    def build() -> None:
        node_ids = np.arange(dataset.nodes)
        union = drop_diagonal(dataset.rows(snapshots, node_ids), node_ids)  # METIS takes no self-loops
        suits_metis = union.nnz > 0 and 1 < parts < dataset.nodes
        assign_owners = METHODS[method if suits_metis else "random"]
        owners = assign_owners(union, parts).astype(np.int32)

        degrees = np.diff(union.indptr)
        is_cut = np.repeat(owners, degrees) != owners[union.indices]
        with PARTITION.publish(folder) as draft:
            np.save(draft.path / "owners.npy", owners)
            draft.facts.update(
                nodes=np.bincount(owners, minlength=parts).tolist(),
                edges=np.bincount(owners, degrees, minlength=parts).astype(int).tolist(),
                cut=int(is_cut.sum()) / max(union.nnz, 1),
            )

    PARTITION.build_once(folder, build)
    return Partition(folder)


def _metis(adjacency: csr_array, parts: int) -> NDArray[Any]:
    """Owners that cut few edges, and balance both nodes and edges."""
    dgl = load_dgl()
    graph = dgl.graph(("csr", (adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64), [])))
    # DGL balances the nodes of each type, so one type for all balances the node counts.
    node_types = dgl.backend.zerocopy_from_numpy(np.zeros(adjacency.shape[0], np.int64))
    with silenced():
        owners = dgl.metis_partition_assignment(graph, parts, balance_ntypes=node_types, balance_edges=True)
    return np.asarray(owners)


def _random(adjacency: csr_array, parts: int) -> NDArray[Any]:
    """Owners that ignore the edges, balance the nodes, and are the same on every call."""
    return np.random.default_rng(0).permutation(np.arange(adjacency.shape[0]) % parts)


# The values of `graph.partition`. Each gives the owners [N] for an adjacency [N, N] and a number of parts.
METHODS: dict[str, Callable[[csr_array, int], NDArray[Any]]] = {"metis": _metis, "random": _random}

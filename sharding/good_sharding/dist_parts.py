"""A graph of several edge types in DistDGL's format, a part for each server.

Only the structure goes into DGL's files: with several servers on one host, it returns wrong edge data.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_sharding.dgl_compat import load_dgl, silenced
from good_sharding.errors import UserError
from good_sharding.formats import DIST_PARTS
from good_sharding.partition import Partition
from good_sharding.publish import Draft, fingerprint

GRAPH_NAME = "good_dist"

# An edge type's weights [N, N], from column to row, and the weight [N] that each node gives itself.
Relation = tuple[csr_array, NDArray[Any]]


def edge_type(number: int) -> tuple[str, str, str]:
    return "product", f"e{number}", "product"


class DistParts:
    def __init__(self, path: Path) -> None:
        DIST_PARTS.read(path)
        self.path, self.config = path, path / f"{GRAPH_NAME}.json"
        self.node_ids: NDArray[np.int64] = np.load(path / "node_ids.npy")  # by DGL's number for the node
        self.numbers = self.node_ids.argsort()

    def array(self, name: str, relation: int) -> NDArray[Any]:
        """`weights` by DGL's edge id; `loops`, and `choices` of neighbour, by node id."""
        return np.asarray(np.load(self.path / f"{name}-{relation}.npy", mmap_mode="r"))


def dist_parts(partition: Partition, key: object, relations: Callable[[], Iterable[Relation]]) -> DistParts:
    """Split the relations, which `key` names, as `partition` says. The result is kept beside it."""
    if not all(partition.nodes):
        raise UserError(
            f"graph.store=distgraph needs a product on each rank, and the parts have {partition.nodes}. "
            "Use fewer ranks, or graph.store=cooperative."
        )
    folder = partition.path.with_name(f"{partition.path.name}-{fingerprint([DIST_PARTS.version, key])}")

    def build() -> None:
        with DIST_PARTS.publish(folder) as draft:
            _write(draft, partition, relations())

    DIST_PARTS.build_once(folder, build)
    return DistParts(folder)


def _write(draft: Draft, partition: Partition, relations: Iterable[Relation]) -> None:
    dgl, nodes = load_dgl(), len(partition.owners)
    # DGL fails on a part that lacks an edge type, so one node of each gets a loop of weight 0 in all types.
    anchors = np.unique(partition.owners, return_index=True)[1]
    edges, weights = {}, []
    for number, (matrix, loops) in enumerate(relations):
        entries = matrix.tocoo()
        src, dst = (np.r_[end, anchors] for end in (entries.col, entries.row))
        edges[edge_type(number)] = tuple(map(dgl.backend.zerocopy_from_numpy, (src, dst)))
        weights.append(np.pad(entries.data, (0, len(anchors))))
        np.save(draft.path / f"loops-{number}.npy", loops)
        np.save(draft.path / f"choices-{number}.npy", np.bincount(dst, minlength=nodes).astype(np.int32))

    # DGL would run METIS again, and show it the held-out seasons. It has no argument for owners.
    owners = dgl.backend.zerocopy_from_numpy(partition.owners.astype(np.int64))
    graph, parts = dgl.heterograph(edges, {"product": nodes}), len(partition.nodes)
    with mock.patch("dgl.distributed.partition.metis_partition_assignment", return_value=owners), silenced():
        node_ids, edge_ids = dgl.distributed.partition_graph(
            graph, GRAPH_NAME, parts, str(draft.path), return_mapping=True, graph_formats=["csc"]
        )
    np.save(draft.path / "node_ids.npy", node_ids["product"].numpy())
    for number, each in enumerate(weights):
        np.save(draft.path / f"weights-{number}.npy", each[edge_ids[edge_type(number)].numpy()])

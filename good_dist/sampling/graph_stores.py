"""Partitions a job's graph, and opens the sampler that `graph.store` names."""

import ipaddress
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array

from good_dist.distributed.partition_book import PartitionBook
from good_dist.distributed.rendezvous import local_address, lost_contact
from good_dist.distributed.world import World
from good_dist.nn.towers import Tower, View
from good_dist.sampling.adjacency import load_adjacency
from good_dist.sampling.cooperative import CooperativeSampler, Sampler
from good_dist.sampling.distgraph import DistGraphSampler
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window
from good_sharding.dgl_compat import load_dgl
from good_sharding.dist_parts import DistParts, Relation, dist_parts
from good_sharding.errors import UserError
from good_sharding.graph_service import Address, graph_service
from good_sharding.partition import Partition, partition

FEW_SNAPSHOTS = 64  # DGL serves all of so few, so that jobs with different windows can share its files

TowersOfWindow = Callable[[Job, Window], list[Tower]]  # `Family.towers`: what a model reads in a window


@dataclass(frozen=True)
class PartitionedGraph:
    """Which rank owns each node and, for `graph.store=distgraph`, the files that DGL's servers load."""

    partition: Partition
    dgl_partitions: DistParts | None = None
    edge_types: Sequence[View] = ()  # the graphs in those files, in DGL's order


def partition_graph(job: Job, ranks: int, towers: TowersOfWindow) -> PartitionedGraph:
    """Partition the job's graph for this many ranks, or find it in the cache.

    The first rank to ask builds the files. The others wait on a lock, which does not time out.
    """
    uses_distgraph = job.config.graph.store == "distgraph" and _can_load_dgl(ranks)
    node_partition = partition(job.dataset, job.task.trained_on, ranks, job.config.graph.partition)
    if not uses_distgraph:
        return PartitionedGraph(node_partition)
    edge_types = _edge_types(job, towers)
    fingerprint = [[astuple(view) for view in edge_types], job.config.model.edge_weights]
    dgl_partitions = dist_parts(
        node_partition, fingerprint, lambda: (_load_relation(job, view) for view in edge_types)
    )
    return PartitionedGraph(node_partition, dgl_partitions, edge_types)


@contextmanager
def open_sampler(job: Job, cooperative: CooperativeSampler, graph: PartitionedGraph) -> Iterator[Sampler]:
    """The sampler of `graph.store`: `cooperative` itself, or a client of the DGL servers that this starts."""
    if graph.dgl_partitions is None:
        yield cooperative
        return
    world = cooperative.book.world
    gather = partial(_all_gather_addresses, world)
    timeout = job.config.run.timeout
    with graph_service(graph.dgl_partitions, world.rank, local_address(), gather, timeout, _abort) as client:
        yield DistGraphSampler(client, graph.edge_types, cooperative.book, cooperative.degrees)


def _can_load_dgl(ranks: int) -> bool:
    """Whether DGL loads. If it does not, a single rank warns and does without, and several ranks fail."""
    try:
        load_dgl()
    except UserError as error:
        if ranks > 1:
            raise
        warnings.warn(f"{error} This one goes on with the cooperative store.", stacklevel=1)
        return False
    return True


def _edge_types(job: Job, towers: TowersOfWindow) -> list[View]:
    """The graphs that DGL serves: those that the model trains on, and every snapshot if they are few."""
    windows = list(job.task.training)
    if job.refit_steps:
        windows += job.task.refit
    snapshots = job.dataset.snapshots
    views = [View((snapshot,)) for snapshot in snapshots] if len(snapshots) <= FEW_SNAPSHOTS else []
    for window in windows:
        for tower in towers(job, window):
            views += tower.views
    return list(dict.fromkeys(views)) or [View(())]  # DGL needs an edge type, even if the model has no towers


def _load_relation(job: Job, view: View) -> Relation:
    """A view's whole Â [N, N] without its self-loops, which are never sampled, and their weights [N]."""
    nodes = job.dataset.nodes
    book = PartitionBook.alone(nodes, World(torch.device("cpu")))
    adjacency = load_adjacency(job.dataset, view, book, job.config.model.edge_weights)
    assert adjacency.values is not None
    offsets = adjacency.offsets.numpy()
    values = adjacency.values.numpy()
    self_loops = offsets[:-1]
    data = np.delete(values, self_loops)
    indices = np.delete(adjacency.columns.numpy(), self_loops)
    indptr = offsets - np.arange(len(offsets))
    return csr_array((data, indices, indptr), shape=(nodes, nodes)), values[self_loops]


def _all_gather_addresses(world: World, address: Address) -> list[Address]:
    """The address of every rank's graph server, given that of this rank's."""
    host, port = address
    encoded = torch.tensor([[int(ipaddress.ip_address(host)), port]], device=world.device)
    return [(str(ipaddress.ip_address(ip)), port) for ip, port in world.all_gather(encoded).tolist()]


def _abort(cause: str) -> None:
    """Report a lost server and exit at once. It prints to stdout, as stderr is silenced in DGL's calls."""
    print(f"Error: {lost_contact('a graph server', cause)}", flush=True)
    os._exit(1)

"""Partitions a job's graph, and opens the store that its batches are sampled from."""

import ipaddress
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array

from good_dist.data.job import Job
from good_dist.model.recipes import PHASES
from good_dist.model.towers import View
from good_dist.parallel.adjacency import load_adjacency
from good_dist.parallel.batches import Sampler
from good_dist.parallel.distgraph import DistGraphSampler
from good_dist.parallel.joining import lost_contact, own_address
from good_dist.parallel.routing import Ownership
from good_dist.parallel.worker import Worker
from good_dist.parallel.world import World
from good_sharding.dgl_compat import load_dgl
from good_sharding.dist_parts import DistParts, Relation, dist_parts
from good_sharding.errors import UserError
from good_sharding.graph_service import Address, graph_service
from good_sharding.partition import Partition, partition


@dataclass(frozen=True)
class Parts:
    partition: Partition
    served: DistParts | None = None  # for `graph.store=distgraph`


def make_parts(job: Job, ranks: int) -> Parts:
    """Whoever asks first builds them. The others wait on a lock, which does not time out."""
    graph, weighted = job.config.graph, job.config.model.edge_weights
    if graph.store == "distgraph":
        try:
            load_dgl()
        except UserError as error:
            if ranks > 1:
                raise
            warnings.warn(f"{error} This one goes on with the cooperative store.", stacklevel=1)
            graph = graph.model_copy(update={"store": "cooperative"})
    owners = partition(job.store, job.task.trained_on, ranks, graph.partition)
    if graph.store == "cooperative":
        return Parts(owners)
    views = _edge_types(job)
    return Parts(
        owners, dist_parts(owners, [repr(views), weighted], lambda: map(partial(_relation, job), views))
    )


@contextmanager
def open_sampler(worker: Worker, parts: Parts) -> Iterator[Sampler]:
    if parts.served is None:
        yield worker.graph
        return
    job, world = worker.job, worker.world
    gather, timeout = partial(_gather_addresses, world), job.config.run.timeout
    with graph_service(parts.served, world.rank, own_address(), gather, timeout, _abort) as client:
        yield DistGraphSampler(client, _edge_types(job), worker.ownership, worker.graph.degrees)


def _edge_types(job: Job) -> list[View]:
    """Every snapshot, and whatever merged graphs the model trains on."""
    settings, directed = job.config.model, job.store.outline.directed
    towers = (
        tower
        for window in (*job.task.training, *(job.task.refit if job.refit_steps else ()))
        for tower in PHASES[settings.name][0].towers(window.inputs, settings.layout, directed)
    )
    read = (view for tower in towers for views in tower.blocks for view in views)
    return list(dict.fromkeys([*(View((snapshot,)) for snapshot in job.store.census), *read]))


def _relation(job: Job, view: View) -> Relation:
    everything = Ownership(np.zeros(job.store.nodes, np.int32), World(torch.device("cpu")))
    adjacency = load_adjacency(job.store, view, everything, job.config.model.edge_weights)
    assert adjacency.values is not None
    offsets, columns, values = adjacency.offsets.numpy(), adjacency.columns.numpy(), adjacency.values.numpy()
    loops = offsets[:-1]
    neighbours = np.delete(values, loops), np.delete(columns, loops), offsets - np.arange(len(offsets))
    return csr_array(neighbours, shape=(job.store.nodes,) * 2), values[loops]


def _gather_addresses(world: World, own: Address) -> list[Address]:
    numbers = torch.tensor([[int(ipaddress.ip_address(own[0])), own[1]]], device=world.device)
    return [(str(ipaddress.ip_address(ip)), port) for ip, port in world.gather(numbers).tolist()]


def _abort(cause: str) -> None:
    """To the standard output, as DGL's calls have the standard error silenced."""
    print(f"Error: {lost_contact('a graph server', cause)}", flush=True)
    os._exit(1)

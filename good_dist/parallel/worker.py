"""One rank's share of a job."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from good_dist.data.job import ALL_TYPES, Job
from good_dist.data.task import Window
from good_dist.model.batch import NodeInputs
from good_dist.model.network import Network
from good_dist.model.recipes import PHASES
from good_dist.model.towers import Tower
from good_dist.parallel.cooperative import CooperativeGraph
from good_dist.parallel.hardware import compute_dtype
from good_dist.parallel.inputs import new_embeddings, read_features
from good_dist.parallel.links import LinkTable
from good_dist.parallel.routing import Ownership
from good_dist.parallel.world import World
from good_sharding.partition import Partition
from good_sharding.snapshots import Snapshot


class Worker:
    """A replica of the model, and this rank's own rows of the graph, the labels and the node inputs."""

    def __init__(self, job: Job, world: World, parts: Partition | None = None) -> None:
        self.job, self.world, self.phases = job, world, PHASES[job.config.model.name]
        self.dtype = compute_dtype(job.config.train.precision, world.device)
        self.ownership = Ownership(parts.owners if parts else np.zeros(job.store.nodes, np.int32), world)
        self.types = torch.from_numpy(job.store.products.type_ids).to(world.device)
        self.graph = CooperativeGraph(job.store, self.ownership, job.config.model)
        self._tables = cache(lambda labels, known: LinkTable(job, self.ownership, self.types, labels, known))
        self._features = read_features(job, self.ownership, self.dtype)
        self.begin(phase=0)

    def begin(self, phase: int) -> None:
        """Take on the untrained model of one of the run's phases."""
        job, self.recipe = self.job, self.phases[phase]
        learnable = self.recipe.needs_ids or ALL_TYPES not in job.features
        self.inputs = NodeInputs(new_embeddings(job, self.ownership) if learnable else None, self._features)
        shape = self.inputs, self.towers(job.task.forecast), len(job.task.targets), job.store.outline.directed
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(job.config.train.seed)
            self.model = Network(self.recipe, job.config.model, *shape).to(self.world.device)

    def towers(self, window: Window) -> list[Tower]:
        return self.recipe.towers(
            window.inputs, self.job.config.model.layout, self.job.store.outline.directed
        )

    def shown(self, window: Window) -> Tensor | None:
        """Which input contexts have a say, as [C], unless all do."""
        shown = [place not in window.hidden for place in range(len(window.inputs))]
        return None if all(shown) else torch.tensor(shown, device=self.world.device)

    def links(self, labels: Sequence[Snapshot], known: Sequence[Snapshot] | None = None) -> LinkTable:
        return self._tables(tuple(labels), tuple(known or labels))

    @property
    def hardware(self) -> str:
        """Such as `8 ranks (cuda, bf16)`."""
        ranks = "1 rank" if self.world.size == 1 else f"{self.world.size} ranks"
        return f"{ranks} ({self.world.device.type}, {'bf16' if self.dtype == torch.bfloat16 else 'fp32'})"

"""Embeds every node from all of its neighbours, layer by layer, each rank its own."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from good_dist.data.task import Window
from good_dist.model.batch import Pairs
from good_dist.model.candidates import Candidates
from good_dist.model.scorers import LinkScorer
from good_dist.parallel.inputs import cast
from good_dist.parallel.worker import Worker
from good_sharding.snapshots import Snapshot

CALIBRATION_LINKS = 16384


@torch.no_grad()
def infer(worker: Worker, window: Window, q: Tensor | None = None) -> list[LinkScorer]:
    """One scorer per target for the season after the window's inputs, the same on every rank."""
    model = worker.model.eval()
    own = model.embed(
        worker.graph.whole(cast(worker.inputs, torch.float32), worker.towers(window)), q, worker.shown(window)
    )
    embeddings = worker.ownership.assemble(own)
    targets = range(len(window.labels))
    return [model.scorer(target, embeddings, partial(_training_sample, worker, target)) for target in targets]


def chosen_coefficients(worker: Worker) -> Tensor | None:
    """`model.coefficients`, normalised, if the user set them."""
    if not (chosen := worker.job.config.model.coefficients):
        return None
    q = torch.tensor(
        [chosen.get(context, 0.0) for context in worker.job.task.inputs], device=worker.world.device
    )
    return q / q.sum()


def candidates(worker: Worker, target: int) -> Candidates:
    """The pairs of node types that the target links in training."""
    types, own = worker.job.store.products.type_ids, worker.ownership.own
    linked = np.zeros((types.max() + 1,) * 2, np.int64)
    links = worker.job.store.rows(_training_labels(worker, target), own, "out").tocoo()
    linked[types[own][links.row], types[links.col]] = 1
    return Candidates(worker.types, worker.world.total(torch.from_numpy(linked).to(worker.world.device)) > 0)


def _training_sample(worker: Worker, target: int) -> Pairs:
    table = worker.links(_training_labels(worker, target)[-1:])
    return table.fixed_sample(CALIBRATION_LINKS, worker.job.config.negatives, "calibration")


def _training_labels(worker: Worker, target: int) -> list[Snapshot]:
    labels = dict.fromkeys(window.labels[target] for window in worker.job.task.training)
    return [label for label in labels if label in worker.job.store.outline.linked]

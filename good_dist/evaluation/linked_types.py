"""Finds the pairs of node types that a target links, which are the only ones that it ranks."""

from collections.abc import Sequence

import numpy as np
import torch

from good_dist.distributed.partition_book import PartitionBook
from good_dist.retrieval.type_constraints import TypeConstraints
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window


def find_type_constraints(
    job: Job, book: PartitionBook, context: str | None, windows: Sequence[Window]
) -> TypeConstraints:
    """The pairs of node types that the context, or a left-out input, links in the labels of `windows`.

    With no context, those that any links. Every rank calls it, and reads the links of its local nodes.
    """
    device = book.world.device
    type_ids = job.dataset.products.type_ids
    types = torch.from_numpy(type_ids).to(device)
    type_count = type_ids.max() + 1
    if type_count == 1:
        return TypeConstraints(types, torch.ones(1, 1, dtype=torch.bool, device=device))

    other_targets = set() if context is None else set(job.task.targets) - {context}
    all_labels = dict.fromkeys(labels for window in windows for labels in window.labels)
    snapshots = [labels for labels in all_labels if labels.context not in other_targets]
    links = job.dataset.rows(snapshots, book.local_ids, "out").tocoo()
    src_types = type_ids[book.local_ids][links.row]
    dst_types = type_ids[links.col]

    is_linked_locally = np.zeros((type_count, type_count), np.int64)
    is_linked_locally[src_types, dst_types] = 1
    is_linked = book.world.all_reduce(torch.from_numpy(is_linked_locally).to(device)) > 0
    return TypeConstraints(types, is_linked)

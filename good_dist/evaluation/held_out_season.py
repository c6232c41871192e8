"""What the evaluation sets of one season have in common, which is computed once however many they are."""

from functools import cached_property

import torch
from torch import Tensor

from good_dist.distributed.partition_book import PartitionBook
from good_dist.evaluation.counts import Counts, open_counts
from good_dist.evaluation.linked_types import find_type_constraints
from good_dist.retrieval.type_constraints import TypeConstraints
from good_dist.tasks.job import Job
from good_sharding.snapshots import TRAIN, WHOLE, Snapshot


class EarlierTrade:
    """The sales and the pair counts of some snapshots that precede the held-out ones."""

    def __init__(self, job: Job, snapshots: list[Snapshot], device: torch.device) -> None:
        self.sales: Tensor = torch.from_numpy(job.dataset.total_sales(snapshots)).to(device)  # [N]
        self.counts: Counts = open_counts(job.dataset, snapshots)


class HeldOutSeason:
    """The products that are known by the end of season `number`, and all that was seen of them before it."""

    def __init__(self, job: Job, book: PartitionBook, number: int) -> None:
        self.job = job
        self.book = book
        self.number = number
        self.is_known = torch.from_numpy(job.dataset.known_products(number)).to(book.world.device)  # [N]
        self.known_ids = self.is_known.nonzero()[:, 0]
        self.unknown_ids = (~self.is_known).nonzero()[:, 0]
        self._shares_types = bool(job.task.pools) or not job.dataset.products.type_ids.any()
        self._type_constraints: dict[str | None, TypeConstraints] = {}
        self._earlier_trade: dict[frozenset[str], EarlierTrade] = {}

    def type_constraints(self, context: str) -> TypeConstraints:
        """The pairs of node types that are ranked in a context. Every rank calls it."""
        key = None if self._shares_types else context
        if key not in self._type_constraints:
            self._type_constraints[key] = find_type_constraints(
                self.job, self.book, key, self.job.task.training
            )
        return self._type_constraints[key]

    def earlier_trade(self, context: str) -> EarlierTrade:
        """All that any context showed before the held-out links of this one.

        A static context showed its training split, or all of its links if the model reads them all. While
        such an input is itself evaluated, it is hidden from the model.
        """
        read_whole = self._inputs_read_whole - {context}
        earlier_seasons = {TRAIN, *range(self.number)}

        def was_shown(snapshot: Snapshot) -> bool:
            if snapshot.context in read_whole:
                return snapshot.season == WHOLE
            return snapshot.season in earlier_seasons

        if read_whole not in self._earlier_trade:
            snapshots = list(filter(was_shown, self.job.dataset.stats))
            self._earlier_trade[read_whole] = EarlierTrade(self.job, snapshots, self.book.world.device)
        return self._earlier_trade[read_whole]

    @cached_property
    def _inputs_read_whole(self) -> frozenset[str]:
        inputs = self.job.task.validation.input_snapshots
        return frozenset(snapshot.context for snapshot in inputs if snapshot.season == WHOLE)

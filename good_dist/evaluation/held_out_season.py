"""What the evaluation sets of one season have in common, which is computed once however many they are."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from good_dist.distributed.partition_book import PartitionBook
from good_dist.evaluation.counts import FEW_SNAPSHOTS
from good_dist.evaluation.linked_types import find_type_constraints
from good_dist.retrieval.type_constraints import TypeConstraints
from good_dist.tasks.job import Job
from good_sharding.snapshots import TRAIN, WHOLE, Snapshot

MAX_BITMAP_CELLS = 2**28  # local nodes times nodes, in 32 MiB


class EarlierTrade:
    """What some snapshots that precede the held-out ones sold and linked."""

    def __init__(self, job: Job, book: PartitionBook, snapshots: list[Snapshot]) -> None:
        self._dataset = job.dataset
        self._book = book
        self._snapshots = snapshots
        self.sales: Tensor = torch.from_numpy(job.dataset.total_sales(snapshots)).to(book.world.device)  # [N]

    def is_linked(self, src: Tensor, dst: Tensor) -> Tensor:
        """[P]: which pairs were linked. `src` are local nodes."""
        columns = dst.cpu().numpy()
        is_small = len(self._book.local_ids) * self._dataset.nodes <= MAX_BITMAP_CELLS
        if len(self._snapshots) > FEW_SNAPSHOTS and is_small and len(src):
            _, rows = self._book.find_local(src)
            weights = self._bitmap[rows.cpu().numpy(), columns // 8] >> columns % 8 & 1
        else:
            weights = self._dataset.weights(self._snapshots, src.cpu().numpy(), columns)
        return torch.from_numpy(weights != 0).to(src.device)

    @cached_property
    def _bitmap(self) -> NDArray[np.uint8]:
        """[local nodes, N / 8]: a bit for each pair. Each market would otherwise take a pass over the log."""
        blocks = self._dataset.row_blocks(self._snapshots, self._book.local_ids)
        bits = [np.packbits(block.astype(bool).toarray(), axis=1, bitorder="little") for block in blocks]
        return np.concatenate(bits)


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
            self._earlier_trade[read_whole] = EarlierTrade(self.job, self.book, snapshots)
        return self._earlier_trade[read_whole]

    @cached_property
    def _inputs_read_whole(self) -> frozenset[str]:
        inputs = self.job.task.validation.input_snapshots
        return frozenset(snapshot.context for snapshot in inputs if snapshot.season == WHOLE)

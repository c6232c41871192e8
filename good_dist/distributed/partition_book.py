"""Which rank owns each node, and how a rank fetches the rows of nodes that others own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from good_dist.distributed.world import World
from good_dist.nn.sparse import CsrMatrix


@dataclass(frozen=True)
class ExchangePlan:
    """A reusable all-to-all: each rank has requested some nodes, and their owners know which rows to send."""

    world: World
    nodes: int  # on all ranks together
    rows: Tensor  # the local rows that `fetch` takes, ascending
    selection: CsrMatrix | None  # from those to the rows that are sent, rank after rank; None with one rank
    send: list[int]  # the number of rows for each rank
    receive: list[int]  # the number of rows from each rank

    def fetch(self, h: Tensor) -> Tensor:
        """Exchange h [len(rows), ...] for the rows that this rank requested. Gradients flow back."""
        if self.selection is None:
            return h
        received = self.world.all_to_all(self.selection @ h.flatten(1), self.send, self.receive)
        return received.view(len(received), *h.shape[1:])


class PartitionBook:
    """One rank's view of a partition: its local nodes, and the slot of every node. `owners` is [N] ranks."""

    def __init__(self, owners: NDArray[Any], world: World) -> None:
        self.world = world
        self.nodes = len(owners)
        self.local_ids = np.flatnonzero(owners == world.rank)  # node ids by local row, to read the dataset by
        self.node_ids = torch.from_numpy(self.local_ids).to(world.device)  # the same, on the device
        self.rows = torch.arange(len(self.local_ids), device=world.device)  # every local row

        by_owner = torch.from_numpy(owners).to(world.device).sort(stable=True)
        self.slots = by_owner.indices.argsort().int()  # by node id
        self._owners = owners
        # Rank r owns the slots from `_slot_offsets[r]` up to `_slot_offsets[r + 1]`.
        ranks = torch.arange(world.size + 1, device=world.device)
        self._slot_offsets = torch.searchsorted(by_owner.values, ranks)
        self._first_slot = int(self._slot_offsets[world.rank])
        self._nodes_per_rank = self._slot_offsets.diff().tolist()

    @classmethod
    def alone(cls, nodes: int, world: World | None = None) -> "PartitionBook":
        """The book of a single rank, which owns every node."""
        return cls(np.zeros(nodes, np.int32), world or World.alone())

    def find_local(self, node_ids: Tensor) -> tuple[Tensor, Tensor]:
        """The indices into `node_ids` of the nodes that this rank owns, and their local rows."""
        rows = self.slots[node_ids].long() - self._first_slot
        is_local = (rows >= 0) & (rows < len(self.local_ids))
        indices = is_local.nonzero()[:, 0]
        return indices, rows[indices]

    def copies(self, count: int) -> "PartitionBook":
        """The book of `count` copies of the nodes, where `copy * N + node_id` has the owner of `node_id`."""
        if count == 1:
            return self
        return PartitionBook(np.tile(self._owners, count), self.world)

    def subset(self, node_ids: Tensor) -> "PartitionBook":
        """The book of these nodes alone, numbered in this order. They keep their owners."""
        return PartitionBook(self._owners[node_ids.cpu().numpy()], self.world)

    def plan_exchange(self, node_ids: Tensor, compact: bool = True) -> tuple[ExchangePlan, Tensor]:
        """Request each of `node_ids` once from its owner. Every rank calls it.

        Return the plan, and the index of each of `node_ids` among the rows that it fetches. A `compact` plan
        takes only the local rows that some rank has requested, and any other takes all local rows.
        """
        world = self.world
        local_nodes = len(self.local_ids)
        if world.size == 1:
            rows, indices = distinct(node_ids, local_nodes) if compact else (self.rows, node_ids)
            return ExchangePlan(world, self.nodes, rows, None, send=[len(rows)], receive=[len(rows)]), indices

        # A batch wants most nodes, so a request is a byte per slot, which also spares exchanging counts.
        is_wanted, indices = _mark(self.slots.index_select(0, node_ids), self.nodes)
        requests = world.all_to_all(is_wanted, self._nodes_per_rank, [local_nodes] * world.size)
        requests = requests.view(world.size, local_nodes)

        send_counts = requests.sum(1)
        receive_counts = F.pad(is_wanted.cumsum(0), (1, 0))[self._slot_offsets].diff()
        send, receive = torch.stack([send_counts, receive_counts]).tolist()  # one wait for the GPU, not two

        sent_rows = requests.nonzero()[:, 1]
        rows, selected = distinct(sent_rows, local_nodes) if compact else (self.rows, sent_rows.int())
        selection = CsrMatrix.selection(selected, len(rows))
        return ExchangePlan(world, self.nodes, rows, selection, send, receive), indices

    def all_gather(self, h: Tensor) -> Tensor:
        """Gather every rank's h [local nodes, ...] into [N, ...], by node id. Every rank calls it."""
        if self.world.size == 1:
            return h.clone()
        # One rank's rows at a time, so that the result is never held twice.
        gathered = h.new_empty(self.nodes, *h.shape[1:])
        for rank, node_ids in enumerate(self._ids_by_rank):
            gathered[node_ids] = self.world.broadcast_rows(h, len(node_ids), rank)
        return gathered

    @cached_property
    def _ids_by_rank(self) -> tuple[Tensor, ...]:
        """The node ids that each rank owns, ascending."""
        return torch.split(self.slots.argsort().int(), self._nodes_per_rank)


def distinct(ids: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """The sorted unique ids, and the index of each of `ids` among them. All are below `bound`.

    It equals `torch.unique` with its inverse, but a batch holds most ids, so a mask beats a sort.
    """
    is_present, inverse = _mark(ids, bound)
    return is_present.nonzero()[:, 0], inverse


def indices_in(ids: Tensor, wanted: Tensor, bound: int) -> Tensor:
    """The index in `ids` of each of `wanted`. The ids are unique, below `bound`, and include all wanted."""
    index_by_id = ids.new_empty(bound).scatter_(0, ids, torch.arange(len(ids), device=ids.device))
    return index_by_id.index_select(0, wanted)


def _mark(ids: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """A byte mask [bound] of the ids that occur, and the index of each of `ids` among the marked ones."""
    is_present = torch.zeros(bound, dtype=torch.uint8, device=ids.device).scatter_(0, ids.long(), 1)
    index_by_id = is_present.cumsum(0, dtype=torch.int32) - 1
    return is_present, index_by_id.index_select(0, ids)

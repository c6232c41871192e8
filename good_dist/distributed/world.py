"""The ranks of a job, and the collectives between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from good_dist.distributed.stopwatch import EXCHANGE, Stopwatch
from good_dist.nn.devices import choose_device


@dataclass
class World:
    """This rank's device and its collectives, which all ranks call in the same order.

    A job without torchrun is a world of size 1, so no caller needs a separate path for it.
    """

    device: torch.device
    rank: int = 0
    size: int = 1
    group: Any = None  # a process group apart from DDP's, whose collectives run while these do

    @classmethod
    def alone(cls) -> "World":
        """A world of one rank, on the device that this process should use."""
        return cls(choose_device())

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, which prints and writes for the whole job."""
        return self.rank == 0

    @cached_property
    def stopwatch(self) -> Stopwatch:
        """The stopwatch of this rank's training steps, to which the collectives report their time."""
        return Stopwatch(self.device)

    def all_reduce(self, values: Tensor) -> Tensor:
        """Sum a small tensor over the ranks. Its gradient is the sum of all ranks' gradients."""
        if self.size == 1:
            return values
        # Everyone sends to everyone, in one round. gloo's ring takes 2 (size - 1), however few the bytes.
        ones = [1] * self.size
        return self.all_to_all(values.expand(self.size, *values.shape), ones, ones).sum(0)

    def all_reduce_in_place(self, values: Tensor) -> None:
        """Sum a large tensor over the ranks in place, without gradients. It needs more than one rank."""
        dist.all_reduce(values, group=self.group)

    def all_to_all(self, rows: Tensor, send: Sequence[int], receive: Sequence[int]) -> Tensor:
        """Send the next `send[r]` rows to each rank r, and return `receive[r]` rows from each, in order.

        Gradients flow back to the senders.
        """
        if self.size == 1:
            return rows
        received: Tensor = _AllToAll.apply(rows, self, list(send), list(receive))
        return received

    def all_gather(self, rows: Tensor) -> Tensor:
        """Concatenate every rank's rows, in order of rank. Their numbers may differ, or be 0."""
        if self.size == 1:
            return rows
        ones = [1] * self.size
        counts = self.all_to_all(torch.full((self.size,), len(rows), device=self.device), ones, ones).tolist()
        gathered = rows.new_empty((sum(counts), *rows.shape[1:]))
        for rank, rows_of_rank in enumerate(gathered.split(counts)):
            if not len(rows_of_rank):
                continue
            if rank == self.rank:
                rows_of_rank.copy_(rows)
            dist.broadcast(rows_of_rank, rank, group=self.group)
        return gathered

    def broadcast_rows(self, rows: Tensor, count: int, sender: int) -> Tensor:
        """Return the `count` rows of the rank `sender`. The others' `rows` give only their width and type."""
        sent = rows.detach().contiguous() if self.rank == sender else rows.new_empty(count, *rows.shape[1:])
        if sent.numel():
            dist.broadcast(sent, sender, group=self.group)
        return sent

    def broadcast(self, number: int) -> int:
        """Return the main rank's `number` on every rank."""
        return int(self.all_reduce(torch.tensor(number if self.is_main else 0, device=self.device)))

    def barrier(self) -> None:
        """Wait until every rank has called this."""
        self.broadcast(0)


class _AllToAll(torch.autograd.Function):
    """An all-to-all whose backward pass is the same exchange with `send` and `receive` swapped."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, world: World, send: list[int], receive: list[int]) -> Tensor:
        ctx.reverse_arguments = world, receive, send
        received = rows.new_empty((sum(receive), *rows.shape[1:]))
        with world.stopwatch.timing(EXCHANGE):
            dist.all_to_all_single(received, rows.contiguous(), receive, send, group=world.group)
        return received

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        return _AllToAll.apply(grads[0], *ctx.reverse_arguments), None, None, None

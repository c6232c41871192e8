"""Who owns which node, and how a rank gets rows that others own."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from good_dist.model.sparse import Sparse
from good_dist.parallel.world import World


@dataclass(frozen=True)
class Route:
    """A standing order: each rank has asked for some nodes, and their owners know what to send."""

    world: World
    rows: Tensor  # the own rows that it is served from, ascending
    picks: Sparse  # from those to what is sent, rank after rank
    send: list[int]
    receive: list[int]

    def fetch(self, h: Tensor) -> Tensor:
        """From h [len(rows), D] to the rows that this rank asked for. Gradients travel back."""
        return h if self.world.size == 1 else self.world.swap(self.picks @ h, self.send, self.receive)


class Ownership:
    def __init__(self, owners: NDArray[Any], world: World) -> None:
        self.world = world
        self.nodes = len(owners)
        self.own = np.flatnonzero(owners == world.rank)  # node ids by row, for reading from the store
        self.node_ids = torch.from_numpy(self.own).to(world.device)
        self.rows = torch.arange(len(self.own), device=world.device)
        by_owner = torch.from_numpy(owners).to(world.device).sort(stable=True)
        self.slots = by_owner.indices.argsort().int()  # by node id
        ranks = torch.arange(world.size + 1, device=world.device)
        self._bounds = torch.searchsorted(by_owner.values, ranks)  # each rank's first slot
        self._first = int(self._bounds[world.rank])

    def rows_of(self, node_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Where in `node_ids` this rank's own nodes are, and their rows."""
        rows = self.slots[node_ids].long() - self._first
        places = ((rows >= 0) & (rows < len(self.own))).nonzero()[:, 0]
        return places, rows[places]

    def route(self, slots: Tensor, compact: bool = True) -> tuple[Route, Tensor]:
        """Ask for nodes, each once. Also return where each of `slots` will be among the fetched rows.

        Owners serve a `compact` route from just the rows asked for, and any other from all of their rows.
        """
        return self.routes([(slots, compact)])[0]

    def routes(self, orders: Sequence[tuple[Tensor, bool]]) -> list[tuple[Route, Tensor]]:
        """Several at once, for the two exchanges that one would take."""
        world, alone = self.world, self.world.size == 1
        wanted, places = zip(
            *(
                (self.node_ids, slots) if alone and not compact else distinct(slots, self.nodes)
                for slots, compact in orders
            ),
            strict=True,
        )
        receive = torch.stack([torch.searchsorted(each, self._bounds).diff() for each in wanted], dim=1)
        send = world.swap(receive, [1] * world.size, [1] * world.size)  # both are [ranks, orders]
        by_order = (each.split(counts) for each, counts in zip(wanted, receive.T.tolist(), strict=True))
        by_rank = torch.cat([*itertools.chain(*zip(*by_order, strict=True))])
        arrived = world.swap(by_rank, receive.sum(1).tolist(), send.sum(1).tolist()) - self._first
        pieces, routes = arrived.split(send.flatten().tolist()), []
        for number, (_, compact) in enumerate(orders):
            asked = torch.cat(pieces[number :: len(orders)])
            rows, picks = distinct(asked, len(self.own)) if compact else (self.rows, asked.int())
            counts = send[:, number].tolist(), receive[:, number].tolist()
            routes.append(Route(world, rows, Sparse.selection(picks, len(rows)), *counts))
        return list(zip(routes, places, strict=True))

    def assemble(self, h: Tensor) -> Tensor:
        """From each rank's own rows to the rows of all nodes, by node id."""
        return self.world.gather(h).index_select(0, self.slots)


def distinct(ids: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """`unique` with its inverse, for ids below `bound`. A batch holds most ids, so marking beats sorting."""
    seen = torch.zeros(bound, dtype=torch.bool, device=ids.device).index_fill_(0, ids.long(), True)
    return seen.nonzero()[:, 0], (seen.cumsum(0, dtype=torch.int32) - 1).index_select(0, ids)

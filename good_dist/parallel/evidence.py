"""A rank's share of the past, for good-pairs. Under either graph store, it comes from the snapshot store."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from good_dist.data.history import read_history
from good_dist.data.job import Job
from good_dist.data.windows import Window
from good_dist.model.batch import Features
from good_dist.model.pairs.bags import Bags
from good_dist.model.pairs.batch import BANDS, Groups, Sight
from good_dist.model.sparse import Sparse
from good_dist.parallel.routing import Ownership
from good_dist.parallel.spectral import positions
from good_sharding.snapshots import Snapshot

HALF_LIFE = 1.5  # seasons, of a bag's weight in the positions
OWN_WEIGHT = 3.0  # of a bag of the target's own, there
GUESS_WEIGHT = (
    0.2  # of the position that content suggests. It decides only for products that have hardly sold
)
RIDGE = 3.0  # in products


@dataclass(frozen=True)
class Past:
    bags: Bags
    sales: Sparse
    groups: pl.DataFrame  # as in `History`


def load_past(
    job: Job, past: Sequence[Snapshot], season: int, own: NDArray[Any], device: torch.device
) -> Past:
    history = read_history(job.store, past, season, own)
    holds, members, sales = (
        Sparse.of(each, device) for each in (history.holds, history.members, history.sales)
    )
    return Past(
        Bags(holds, members, torch.tensor(history.group.astype(np.int64), device=device)),
        sales,
        history.groups,
    )


def shown(window: Window, device: torch.device) -> Tensor | None:
    """Which input contexts have a say, as [C], unless all do."""
    places = range(len(window.inputs))
    return (
        torch.tensor([place not in window.hidden for place in places], device=device)
        if window.hidden
        else None
    )


class Evidence:
    """`maps` gives the model's content maps, which a checkpoint may replace before they are first needed."""

    def __init__(
        self,
        job: Job,
        ownership: Ownership,
        types: Tensor,
        features: Sequence[Features],
        maps: Callable[[], Iterable[Callable[[Tensor], Tensor]]],
    ) -> None:
        self._job, self._ownership, self._types, self._features, self._maps = (
            job,
            ownership,
            types,
            features,
            maps,
        )
        self._device = ownership.world.device
        self._past = cache(lambda past, season: load_past(job, past, season, ownership.own, self._device))
        self._seen = cache(self.look)

    def bags(self, window: Window) -> Bags:
        return self._past(window.past, window.season).bags

    def sight(self, window: Window, remembered: Tensor | None = None) -> Sight:
        """It is kept for the next time. Own nodes that are not `remembered` pose as never sold."""
        sight, guess = self._seen(window)
        if remembered is None:
            return sight
        posing, placed = (~remembered).nonzero()[:, 0], sight.positions.clone()
        placed[posing, : BANDS[-1]] = self._content[posing] @ guess
        return replace(sight, positions=placed, remembered=remembered)

    @torch.no_grad()
    def look(self, window: Window) -> tuple[Sight, Tensor]:
        """Also return the map from content to a guess at a position. All ranks take part."""
        job, past = self._job, self._past(window.past, window.season)
        groups, is_baskets = self._groups(window, past.groups), "baskets" in job.store.tables
        # Small baskets say more about a pair, and a small market should be heard.
        weights = (-groups.kind * is_baskets - groups.market / 4).exp() * 0.5 ** (groups.age / HALF_LIFE)
        weights *= groups.is_other + OWN_WEIGHT * groups.is_own
        placed = positions(past.bags, weights[past.bags.group], is_baskets, self._ownership)
        guess = GUESS_WEIGHT * self._regress(placed)
        placed = torch.cat([placed + self._content @ guess, F.normalize(self._content)], dim=1)

        context, task = window.labels[0].context, job.task
        has_labels = context in task.targets and context not in task.stand_ins
        return Sight(
            groups,
            past.sales,
            placed,
            self._traits,
            task.targets.index(context) if has_labels else None,
            shown(window, self._device),
        ), guess

    def _groups(self, window: Window, table: pl.DataFrame) -> Groups:
        store, inputs, others, own = (
            self._job.store,
            self._job.task.inputs,
            set(window.others),
            set(window.own),
        )
        facts = pl.DataFrame(
            [
                (
                    each.context,
                    inputs.index(each.context) if each in others else 0,
                    each in others,
                    each in own,
                )
                for each in window.past
            ],
            {"context": pl.String, "input": pl.Int64, "is_other": pl.Boolean, "is_own": pl.Boolean},
            orient="row",
        )
        sold = int(np.count_nonzero(sum(map(store.sales, others | own), np.zeros(1))))
        table = table.hstack(facts[table["snapshot"]]).select(
            pl.col("age", "kind", "count").cast(pl.Float32),
            "input",
            "is_other",
            "is_own",
            market=pl.col("count").sum().over("context").log().cast(pl.Float32),
            sales=(pl.col("sales") / max(sold, 1)).cast(pl.Float32),
        )
        return Groups(**{each.name: torch.tensor(each.to_numpy(), device=self._device) for each in table})

    def _regress(self, placed: Tensor) -> Tensor:
        """Ridge regression of the positions' directions on content, over the nodes that have a position."""
        content = (self._content * placed.any(1, keepdim=True)).double()
        if not content.shape[1]:
            return placed.new_zeros(0, placed.shape[1])
        sums = self._ownership.world.total(
            content.T @ torch.cat([content, F.normalize(placed).double()], dim=1)
        )
        gram, cross = sums.split([len(sums), placed.shape[1]], dim=1)
        solution: Tensor = torch.linalg.solve(
            gram + RIDGE / len(gram) ** 0.5 * torch.eye(len(gram)).to(gram), cross
        )
        return solution.float()

    @cached_property
    def _content(self) -> Tensor:
        """Each feature store has columns of its own."""
        blocks = [torch.zeros(len(self._ownership.own), 0, device=self._device)]
        for project, features in zip(self._maps(), self._features, strict=True):
            block = torch.cat([project(rows) for rows in features.vectors.split(8192)])
            rows = self._ownership.rows if features.rows is None else features.rows
            blocks.append(
                block.new_zeros(len(self._ownership.own), block.shape[1]).index_copy_(0, rows, block)
            )
        return torch.cat(blocks, dim=1)

    @cached_property
    def _traits(self) -> Tensor:
        types = int(self._types.max()) + 1
        one_hot = F.one_hot(self._types[self._ownership.node_ids], types)[:, : types if types > 1 else 0]
        return torch.cat([self._content, one_hot], dim=1)

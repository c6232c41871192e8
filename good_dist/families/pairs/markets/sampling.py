"""Draws the markets of a batch from a pooled window, some as they are and some with their past hidden."""

import math

import torch
from torch import Tensor

from good_dist.families.pairs.markets.peers import TASTE_SCALE
from good_dist.families.pairs.markets.profiles import LONG
from good_dist.families.pairs.markets.table import MarketTable, Slots
from good_dist.families.pairs.planner import FEW_LINKS
from good_dist.families.pairs.pooled_planner import MARKETS_PER_BATCH
from good_dist.sampling import keyed
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window

MAX_TARGET_BOOST = 20.0  # a target is drawn at most this many times as often as an input like it
# The share of the slots that have no past, from a task with no new target to one with only such.
MIN_NEW_SHARE = 0.1
MAX_NEW_SHARE = 0.8
# Real openings take at most this share of those, and half of that if the season has only so many.
MAX_OPENING_SHARE = 0.6
FEW_OPENINGS = 5
# A market's own past stays in what all markets share. One with more than this share of it cannot pose as new.
MAX_HIDDEN_SHARE = 0.2
# This share of those with a hidden past is told of one that it is like, also with no `task.like`, as a
# later export may set it.
LIKE_SHARE = 0.5
SPARE_LIKE_SHARE = 0.15
TWIN_SHARE = 0.3  # of the markets that are told of a like, these are told of themselves


class SlotSampler:
    """Draws labels of one window, and says what each market is shown of itself."""

    def __init__(self, job: Job, window: Window, table: MarketTable, label_markets: Tensor) -> None:
        """`label_markets` [L] is the market of each of the window's labels."""
        task = job.task
        self._table = table
        self._label_markets = label_markets
        self._like_share = LIKE_SHARE if job.config.task.like else SPARE_LIKE_SHARE

        targets = set(task.targets)
        links = table.age.new_tensor([job.dataset.stats[label].edges for label in window.labels]).double()
        is_target = label_markets.new_tensor([label.context in targets for label in window.labels]).bool()
        weights = _boost_targets(links / (links + FEW_LINKS), is_target, job.config.train.input_share)

        past_sales = table.sales[label_markets, LONG]
        first_seasons = job.dataset.metadata.first_seasons
        has_opened = [first_seasons.get(label.context) == window.season for label in window.labels]
        opening = _normalised(weights * weights.new_tensor(has_opened))
        can_hide = (past_sales > 0) & (past_sales <= MAX_HIDDEN_SHARE * table.sales[:, LONG].sum())
        openings = int(opening.count_nonzero())
        opening_share = MAX_OPENING_SHARE * openings / (openings + FEW_OPENINGS)
        new_share = _new_share(job) if window.own_seasons else 1.0
        as_they_are = (1 - new_share) * _normalised(weights) + new_share * opening_share * opening
        as_new = (
            new_share
            * (1 - opening_share)
            * _normalised(weights * can_hide if window.own_seasons else weights)
        )
        self._cumulative = _normalised(torch.cat([as_they_are, as_new])).cumsum(0)

    def sample(self, key: int) -> tuple[Tensor, Slots]:
        """The index [S] of each slot's label, and the slots. Every rank draws the same."""
        numbers = torch.arange(MARKETS_PER_BATCH, device=self._cumulative.device)
        quantiles = (numbers + keyed.uniform(keyed.key(key, "markets"), numbers).double()) / len(numbers)
        drawn = torch.searchsorted(self._cumulative[:-1], quantiles)
        labels = drawn % len(self._label_markets)
        is_hidden = drawn >= len(self._label_markets)

        slots = self._table.slots(self._label_markets[labels])
        slots = slots._replace(shows_past=slots.shows_past & ~is_hidden)
        is_given_like = is_hidden & (keyed.uniform(keyed.key(key, "has like"), numbers) < self._like_share)
        is_liked = self._draw_likes(slots.market, key) & is_given_like[:, None]
        return labels, slots._replace(is_liked=slots.is_liked | is_liked)

    def _draw_likes(self, markets: Tensor, key: int) -> Tensor:
        """[S, M]: for each market one that a user might name in `task.like`.

        That is one of a similar taste, or the market itself, since a user may know of a closer twin than
        sales can show.
        """
        table = self._table
        others = torch.arange(table.markets, device=markets.device)
        gumbel = -(
            -keyed.uniform(keyed.key(key, "likes"), markets[:, None] * table.markets + others).log()
        ).log()
        logits = TASTE_SCALE * table.taste[markets] @ table.taste.T + gumbel
        is_twin = keyed.uniform(keyed.key(key, "twins"), markets)[:, None] < TWIN_SHARE
        is_possible = table.is_source & (table.sales[:, LONG] > 0) & ((others == markets[:, None]) == is_twin)
        return is_possible & (others == logits.masked_fill(~is_possible, -torch.inf).argmax(1, keepdim=True))


def _new_share(job: Job) -> float:
    known = job.dataset.metadata.first_seasons
    new_targets = sum(target not in known for target in job.task.targets) / len(job.task.targets)
    return MIN_NEW_SHARE + (MAX_NEW_SHARE - MIN_NEW_SHARE) * math.sqrt(new_targets)


def _boost_targets(weights: Tensor, is_target: Tensor, input_share: float) -> Tensor:
    """Raise the targets' weights towards a share of 1 - `input_share`, if they have less."""
    of_targets = float(weights[is_target].sum())
    of_inputs = float(weights[~is_target].sum())
    boost = (1 - input_share) * of_inputs / max(input_share * of_targets, 1e-12)
    return weights.where(~is_target, weights * min(max(boost, 1.0), MAX_TARGET_BOOST))


def _normalised(weights: Tensor) -> Tensor:
    return weights / weights.sum().clamp(min=1e-300)

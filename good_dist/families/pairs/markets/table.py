"""What is known of each market as a whole at the start of a season, which is the same on every rank."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.families.pairs.markets.descriptions import term_overlaps
from good_dist.families.pairs.markets.profiles import LONG

RESEMBLANCES = 3  # by the taste that a description predicts, by its terms, and by `task.like`


class Slots(NamedTuple):
    """The S markets that are forecast together, and what they are shown."""

    market: Tensor  # [S]
    is_described: Tensor  # [S]: false where its description is hidden
    shows_past: Tensor  # [S]: false for a new market, and for one that rehearses being new
    is_opening: Tensor  # [S]: it is really new, and the log has enough openings to know what that means
    is_liked: Tensor  # [S, M]: the markets that it is said to resemble


class MarketTable(NamedTuple):
    """A row for each of M markets, new ones included."""

    baskets: Tensor  # [M, J]: its baskets in each span
    sales: Tensor  # [M, J]: the products in them
    counted: Tensor  # [M, J]: its sales or its degree, whichever the span counts
    taste: Tensor  # [M, D]: its dot product with another's is about the correlation of their sales
    described_taste: Tensor  # [M, D]: as its description predicts it, or 0
    log_basket_size: Tensor  # [M]: against the mean market's
    described_log_basket_size: Tensor  # [M]
    described_log_baskets: Tensor  # [M]
    term_indices: Tensor  # [M, K]: the terms of its description
    term_weights: Tensor  # [M, K]: their TF-IDF weights
    age: Tensor  # [M]: in seasons since it opened
    is_source: Tensor  # [M]: other markets may listen to it
    likes: Tensor  # [2, L]: markets, and those that `task.like` says they resemble
    is_opening: Tensor  # [M]: as in `Slots`

    @property
    def markets(self) -> int:
        """The number of rows, M."""
        return len(self.age)

    def slots(self, markets: Sequence[int] | Tensor, shows_past: bool = True) -> Slots:
        """These markets as they really are. Without `shows_past`, their own sales are hidden."""
        markets = torch.as_tensor(markets, device=self.age.device)
        has_past = self.baskets[markets, LONG] > 0
        is_liked = torch.zeros(len(markets), self.markets, dtype=torch.bool, device=markets.device)
        slot, like = (markets[:, None] == self.likes[0]).nonzero(as_tuple=True)
        is_liked[slot, self.likes[1, like]] = True
        return Slots(
            markets, torch.ones_like(has_past), has_past & shows_past, self.is_opening[markets], is_liked
        )

    def size_factors(self, market: int) -> tuple[float, float]:
        """How many baskets a market's description promises, and how large, against the typical market's."""
        return math.exp(self.described_log_baskets[market]), math.exp(self.described_log_basket_size[market])

    def resemblance(self, slots: Slots) -> Tensor:
        """[S, M, resemblances]: how like each slot each market is, by what the user says of them."""
        by_description = self.as_described(slots, self.described_taste) @ self.taste.T
        by_terms = (
            term_overlaps(self.term_indices, self.term_weights, slots.market) * slots.is_described[:, None]
        )
        # At a slope of 1, a liked market then weighs about as much as all the others together.
        by_like = slots.is_liked * math.log(self.markets + 1)
        return torch.stack([by_description, by_terms, by_like], dim=2)

    def as_described(self, slots: Slots, described: Tensor) -> Tensor:
        """The slots' rows of a column [M, D] that comes from descriptions, or 0 where theirs is hidden."""
        return described[slots.market] * slots.is_described[:, None]

    def as_shown(self, slots: Slots, own: Tensor, described: Tensor) -> Tensor:
        """A column [M, D] for the slots: their `own` value, or their likes' mean, or the `described` one."""
        like_counts = slots.is_liked.sum(1, keepdim=True)
        of_likes = slots.is_liked.float() @ own / like_counts.clamp(min=1)
        of_new = of_likes.where(like_counts > 0, self.as_described(slots, described))
        return own[slots.market].where(slots.shows_past[:, None], of_new)

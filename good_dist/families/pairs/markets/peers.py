"""A market's attention over all other markets, which follows from its sales and from its description."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from good_dist.families.pairs.attention import MASKED_LOGIT
from good_dist.families.pairs.markets.profiles import (
    BEFORE_YEAR_AGO,
    LATELY,
    OPENING,
    SEASON,
    YEAR_AGO,
)
from good_dist.families.pairs.markets.table import MarketTable, Slots

TASTE_SCALE = 8.0  # so that a slope of about 1 singles out a few dozen of a thousand markets


class PeerHead(NamedTuple):
    """A head of attention at the start of training: the span that it reads, and its slopes."""

    span: int
    taste: float
    description: float
    terms: float = 0.2
    like: float = 1.3
    basket_size: float = 0.5  # on minus the distance between the logs of the two markets' basket sizes
    age: float = 0.0  # on the log of the peer's age
    size: float = 0.5  # on the log of the peer's sales in the span


# Heads of one span stand together, in the order of `PEER_SPANS`.
PEER_HEADS = (
    PeerHead(SEASON, taste=1.3, description=0.6, terms=0.5),
    PeerHead(SEASON, taste=0.4, description=0.3, like=0.7),
    PeerHead(LATELY, taste=1.0, description=0.5),
    PeerHead(YEAR_AGO, taste=0.5, description=0.3),
    PeerHead(BEFORE_YEAR_AGO, taste=0.5, description=0.3),
    PeerHead(OPENING, taste=0.3, description=0.3, like=0.0, age=-1.0, size=0.3),
)
HEAD_SPANS = [head.span for head in PEER_HEADS]
CLOSE_PEERS = 0  # the head under which pairs are counted too, and which a market is said to lean on
BROAD_PEERS = 1
OPENINGS = len(PEER_HEADS) - 1


class Peers(NamedTuple):
    """Whom S slots listen to."""

    weights: Tensor  # [S, M, H], which add up to 1 over the markets, or to 0 if a head has none to read
    likeness: Tensor  # [S, 2]: how like the slot its close peers are, by taste and by description


class PeerAttention(nn.Module):
    """a_smh = softmax over m of θ_h · x_sm, where x says how like slot s market m is, how large and how old.

    A slot with no past has slopes of its own, as it must make more of its description.
    """

    initial_slopes: Tensor

    def __init__(self) -> None:
        super().__init__()
        slopes = torch.tensor([head[1:] for head in PEER_HEADS])
        self.register_buffer("initial_slopes", slopes)
        # θ is learned as an offset, so that weight decay pulls it towards its initial value.
        self.slope_offsets = nn.Parameter(torch.zeros(2, *slopes.shape))

    def forward(self, table: MarketTable, slots: Slots) -> Peers:
        """Each slot's attention over the other source markets, and over itself if it is its own like."""
        by_taste = table.as_shown(slots, table.taste, torch.zeros_like(table.taste)) @ table.taste.T
        by_description, by_terms, by_like = table.resemblance(slots).unbind(2)
        basket_size = table.as_shown(
            slots, table.log_basket_size[:, None], table.described_log_basket_size[:, None]
        )
        x = [
            TASTE_SCALE * by_taste,
            TASTE_SCALE * by_description,
            TASTE_SCALE * by_terms,
            by_like,
            -(basket_size - table.log_basket_size).abs(),
            table.age.log1p().expand_as(by_taste),
        ]
        slopes = self.initial_slopes + self.slope_offsets[slots.shows_past.long()]
        likeness_slopes, size_slopes = slopes.mT.split([len(x), 1], dim=1)
        logits = torch.stack(x, dim=2) @ likeness_slopes + table.sales[:, HEAD_SPANS].log1p() * size_slopes

        is_other = torch.arange(table.markets, device=logits.device) != slots.market[:, None]
        is_read = ((is_other | slots.is_liked) & table.is_source)[..., None] & (
            table.counted[:, HEAD_SPANS] > 0
        )
        weights = logits.masked_fill(~is_read, MASKED_LOGIT).softmax(1) * is_read
        likeness = (torch.stack([by_taste, by_description], dim=2) * weights[..., CLOSE_PEERS, None]).sum(1)
        return Peers(weights, likeness)

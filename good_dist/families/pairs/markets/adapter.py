"""Turns the encodings that all markets share into those of one market."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from good_dist.families.pairs.encodings import FACTORS, NodeEncoding
from good_dist.families.pairs.markets.history import MARKET_PAIR_HEADS, OWN_PAIR_SPANS
from good_dist.families.pairs.markets.peers import (
    BROAD_PEERS,
    CLOSE_PEERS,
    OPENINGS,
    PEER_HEADS,
    PeerAttention,
)
from good_dist.families.pairs.markets.profiles import LATELY, LONG, OWN_SPANS, SEASON
from good_dist.families.pairs.markets.table import MarketTable, Slots

PRIOR_SALES = 0.3  # added to a market's own sales of a product, so that the logarithm of none is finite
PRIOR_SHARE = 1e-5  # likewise, to a product's share among the peers
TYPICAL_LOG_SHARE = -8.0  # of a product in a catalogue of a few thousand. It centres the inputs
# The peers' pairs are counted as in a market of at most this degree, as a large log has only a sample.
MAX_PEER_DEGREE = 3e5
MARKET_INPUTS = 11
NODE_INPUTS = 3 * OWN_SPANS + len(PEER_HEADS) + 3

# A forecast of a product's share starts as a mixture: of the market's own shares in these spans, which count
# by their baskets, of these heads' peers, and of all markets. The last two count as this many baskets.
MIXED_SPANS = [SEASON, LONG]
MIXED_HEADS = [CLOSE_PEERS, BROAD_PEERS, OPENINGS]
PRIOR_BASKETS = (2.0, 0.7, 0.3, 0.5)
SPAN_DISCOUNTS = (1.0, 0.2)


class MarketState(NamedTuple):
    """What the adapter makes of S slots, before it looks at any product."""

    peer_weights: Tensor  # [S, M, H]: the attention over all markets
    pair_weights: Tensor  # [S, M]: what a co-occurrence in each market adds to the peers' count
    peer_degree: Tensor  # [S, 1]: the total of those counts over all pairs
    has_peers: Tensor  # [S, H]: the head has a market to read
    baskets: Tensor  # [S, own spans]: the market's own baskets, or 0 if its past is hidden
    sales: Tensor  # [S, own spans]: likewise, the products in them
    counted: Tensor  # [S, own spans]: likewise, the sales or the degree, whichever the span counts
    mixture: Tensor  # [S, components]: the weights of its own, its peers' and all markets' shares
    hidden: Tensor  # [S, width]: the market's term in the first hidden layer


class MarketAdapter(nn.Module):
    """Forecasts a product's shares of a market, and corrects the rest of its encoding, by one small MLP.

    share(m, v) = exp(MLP) · Σ_k g_k(m) share_k(m, v), over the market's own past, its peers and all markets.
    """

    def __init__(self, head_width: int) -> None:
        super().__init__()
        width = 2 * head_width
        self.output_widths = [1, 1, 1, FACTORS, head_width]  # the two shares, the bias, factors and hidden
        self.peers = PeerAttention()
        self.market_to_mixture = nn.Linear(MARKET_INPUTS, len(MIXED_SPANS) + len(PRIOR_BASKETS))
        self.market_to_hidden = nn.Linear(MARKET_INPUTS, width)
        self.node_to_hidden = nn.Linear(NODE_INPUTS + FACTORS + head_width, width, bias=False)
        self.hidden_to_hidden = nn.Linear(width, width)
        self.hidden_to_output = nn.Linear(width, sum(self.output_widths))
        for layer in (self.market_to_mixture, self.hidden_to_output):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def market_state(self, table: MarketTable, slots: Slots) -> MarketState:
        """Attend to the peers of each slot, and weigh its sources of evidence."""
        peers = self.peers(table, slots)
        shows_past = slots.shows_past[:, None]
        baskets = table.baskets[slots.market, :OWN_SPANS] * shows_past
        sales = table.sales[slots.market, :OWN_SPANS] * shows_past
        counted = table.counted[slots.market, :OWN_SPANS] * shows_past
        inputs = [
            baskets[:, [LATELY, SEASON, LONG]].log1p() / 2,
            table.as_shown(slots, table.log_basket_size[:, None], table.described_log_basket_size[:, None]),
            table.age[slots.market, None].log1p() / 2 * shows_past,
            ~shows_past,
            slots.is_opening[:, None],
            slots.is_liked.any(1, keepdim=True),
            table.as_described(slots, table.described_taste).norm(dim=1, keepdim=True),
            peers.likeness,
        ]
        x = torch.cat(inputs, dim=1)

        has_peers = peers.weights.any(1)
        own_priors = baskets[:, MIXED_SPANS] * x.new_tensor(SPAN_DISCOUNTS) * (counted[:, MIXED_SPANS] > 0)
        is_there = torch.cat([has_peers[:, MIXED_HEADS], torch.ones_like(shows_past)], dim=1)
        priors = torch.cat([own_priors, is_there * x.new_tensor(PRIOR_BASKETS)], dim=1)
        mixture = (priors.log() + self.market_to_mixture(x)).softmax(1)

        # The peers' shares of pairs are scaled to the size of a single market that would be as reliable.
        per_pair = peers.weights[..., CLOSE_PEERS] / table.counted[:, SEASON].clamp(min=1e-6)
        variance = (peers.weights[..., CLOSE_PEERS] * per_pair).sum(1, keepdim=True)
        peer_degree = 1 / (variance.detach() + 1 / MAX_PEER_DEGREE)
        return MarketState(
            peer_weights=peers.weights,
            pair_weights=per_pair * peer_degree,
            peer_degree=peer_degree,
            has_peers=has_peers,
            baskets=baskets,
            sales=sales,
            counted=counted,
            mixture=mixture,
            hidden=self.market_to_hidden(x),
        )

    def forward(self, shared: Tensor, sums: Tensor, state: MarketState, slot: Tensor) -> Tensor:
        """The packed encodings [E, roles, W'] of E products, each in the market of its `slot` [E] or [1].

        `shared` [E, roles, W] are their packed encodings, and `sums` their `MarketHistory.node_sums`.
        """
        by_role = zip(shared.unbind(1), sums.unbind(1), strict=True)
        encodings = [
            self._adapt(NodeEncoding.unpack(packed.T), sums, state, slot) for packed, sums in by_role
        ]
        return torch.stack([encoding.pack() for encoding in encodings], dim=1)

    def _adapt(self, shared: NodeEncoding, sums: Tensor, state: MarketState, slot: Tensor) -> NodeEncoding:
        own_sums, peer_shares = sums.split([OWN_SPANS, len(PEER_HEADS)], dim=1)
        own_sums = own_sums.detach()
        counted = state.counted[slot].clamp(min=1e-6)
        own_shares = own_sums / counted
        log_pooled = shared.log_degree_share.T
        pooled = log_pooled.clamp(max=0).exp()
        components = torch.cat([own_shares[:, MIXED_SPANS], peer_shares[:, MIXED_HEADS], pooled], dim=1)
        log_base = ((components * state.mixture.index_select(0, slot)).sum(1, keepdim=True) + 1e-12).log()

        market_sales = state.sales[slot]
        own_sales = own_shares * market_sales
        peer_lifts = ((peer_shares + PRIOR_SHARE) / (pooled.detach() + PRIOR_SHARE)).log()
        inputs = [
            ((own_sales + PRIOR_SALES) / (market_sales * pooled.detach() + PRIOR_SALES)).log() / 2,
            2 * (own_sales / (state.baskets[slot] + 0.5)).sqrt().clamp(max=2),
            own_sales / (own_sales + 1),
            peer_lifts * state.has_peers[slot] / 2,
            (log_base - TYPICAL_LOG_SHARE) / 3,
            (log_pooled - TYPICAL_LOG_SHARE) / 3,
            shared.log_sales_share.T - log_pooled,
            shared.factors.T,
            shared.hidden.T,
        ]
        hidden = self.node_to_hidden(torch.cat(inputs, dim=1)) + state.hidden.index_select(0, slot)
        hidden = nn.functional.silu(hidden)
        hidden = hidden + nn.functional.silu(self.hidden_to_hidden(hidden))
        degree, sales, bias, factors, hidden_term = self.hidden_to_output(hidden).T.split(self.output_widths)

        log_degree_share = log_base.T + degree
        own_chance = (own_sums * counted.rsqrt())[:, OWN_PAIR_SPANS]
        peer_chance = peer_shares[:, CLOSE_PEERS, None] * state.peer_degree[slot].sqrt()
        return shared._replace(
            log_degree_share=log_degree_share,
            log_sales_share=log_base.T + sales,
            bias=shared.bias + bias + (log_degree_share - shared.log_degree_share).detach(),
            factors=shared.factors + factors,
            hidden=shared.hidden + hidden_term,
            chance=torch.cat([own_chance, peer_chance], dim=1).T,
        )


def average_shares(described: Tensor, generic: Tensor) -> Tensor:
    """A new market's packed encodings, with the mean of its shares by its description and without it.

    Openings come in waves, such as a chain that is new to the log. The past has too few of those for training
    to learn how often a description misleads, so half of the forecast ignores it.
    """
    by_role = []
    for packed in zip(described.unbind(1), generic.unbind(1), strict=True):
        own, other = (NodeEncoding.unpack(rows.T, MARKET_PAIR_HEADS) for rows in packed)
        log_degree_share = own.log_degree_share.logaddexp(other.log_degree_share) - math.log(2)
        averaged = own._replace(
            log_degree_share=log_degree_share,
            log_sales_share=own.log_sales_share.logaddexp(other.log_sales_share) - math.log(2),
            bias=own.bias + log_degree_share - own.log_degree_share,
        )
        by_role.append(averaged.pack())
    return torch.stack(by_role, dim=1)

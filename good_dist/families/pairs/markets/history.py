"""The past of all markets at the start of a season, and what it says of a market's products and pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.families.pairs.cooccurrences import BasketIndex, Cooccurrences
from good_dist.families.pairs.markets.peers import HEAD_SPANS
from good_dist.families.pairs.markets.profiles import LONG, PEER_SPANS, SEASON, Profiles
from good_dist.families.pairs.markets.table import MarketTable, Slots
from good_dist.families.pairs.paths import FindPaths

OWN_PAIR_SPANS = [SEASON, LONG]  # in which a market's own co-occurrences are counted
MARKET_PAIR_HEADS = len(OWN_PAIR_SPANS) + 1  # those, and its close peers' co-occurrences


class MarketCooccurrences(NamedTuple):
    """The baskets that hold some pairs, in the pairs' own markets and in the others."""

    own_counts: Tensor  # [own pair spans, P]
    in_peers: Cooccurrences  # whose groups are slot · M + the basket's market

    def counts(self, pair_weights: Tensor) -> Tensor:
        """The co-occurrences [market pair heads, P], where the peers' count by `pair_weights` [S, M]."""
        return torch.cat([self.own_counts, self.in_peers.counts(pair_weights.view(1, -1))])


@dataclass(frozen=True)
class MarketHistory:
    """The table of all markets, with the local nodes' sales in each."""

    table: MarketTable
    profiles: Sequence[Profiles]  # by role
    basket_market: Tensor  # [B]
    pair_weight: Tensor  # [B]: as in `BasketFacts`

    def node_sums(self, rows: Tensor, slots: Slots, peer_weights: Tensor) -> Tensor:
        """[rows, S, roles, own spans + H]: the local rows' own sums, and their shares among the peers."""
        weights_by_span = peer_weights.split([HEAD_SPANS.count(span) for span in PEER_SPANS], dim=2)
        by_role = []
        for profiles in self.profiles:
            sums = [profiles.own_sums(rows, slots.market) * slots.shows_past[:, None]]
            for shares, weights in zip(profiles.shares, weights_by_span, strict=True):
                mixed = shares.rows_times(rows, weights.transpose(0, 1).flatten(1))
                sums.append(mixed.view(len(rows), len(slots.market), weights.shape[2]))
            by_role.append(torch.cat(sums, dim=2))
        return torch.stack(by_role, dim=2)

    def cooccurrences(
        self,
        baskets: BasketIndex,
        shared: Cooccurrences,
        find_paths: FindPaths,
        rows: Tensor,
        slots: Slots,
        query_slot: Tensor,
        incoming: bool = False,
    ) -> MarketCooccurrences:
        """Count the pairs that `find_paths` walks to from the local `rows` [Q], in their `query_slot` [Q].

        `shared` is what it found in `baskets`, which are a sample of all markets'.
        """
        decay = self.profiles[-1 if incoming else 0].decay
        own = self.own_baskets(baskets, rows, slots, query_slot)
        own_paths = find_paths(own.hops, torch.arange(len(rows), device=rows.device))
        in_own = own.cooccurrences(own_paths)
        own_weights = decay.index_select(0, in_own.basket)[:, OWN_PAIR_SPANS].T * in_own.amount

        groups = self.basket_market.index_select(0, shared.basket)
        if len(slots.market) > 1:
            groups = groups + self.table.markets * query_slot[shared.paths.queries(baskets.hops.nodes)]
        amounts = shared.amount * decay[:, SEASON].index_select(0, shared.basket)
        return MarketCooccurrences(
            own_paths.sum_by_pair(own_weights), shared._replace(group=groups, amount=amounts)
        )

    def own_baskets(
        self, baskets: BasketIndex, rows: Tensor, slots: Slots, query_slot: Tensor
    ) -> BasketIndex:
        """An index with a row for each query, of all its past baskets in its slot's market."""
        own = self.profiles[0].cells.select(rows, slots.market[query_slot])
        is_past = torch.stack([profiles.decay[own.columns, LONG] for profiles in self.profiles]).any(0)
        own = own.select_entries(is_past & slots.shows_past[query_slot][own.entry_rows()])
        return replace(baskets, node_baskets=own.with_values(self.pair_weight[own.columns]))

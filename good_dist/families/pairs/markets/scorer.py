"""Scores the pairs of one market of a pooled task."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import polars as pl
import torch
from torch import Tensor

from good_dist.families.pairs.cooccurrences import Cooccurrences
from good_dist.families.pairs.decoder import PRIOR_COUNT
from good_dist.families.pairs.markets.history import MarketHistory
from good_dist.families.pairs.markets.table import Slots
from good_dist.families.pairs.paths import FindPaths, TwoHops
from good_dist.families.pairs.reasons import describe_cooccurrences
from good_dist.families.pairs.scorer import PairScorer

# A query's candidates. A market sells a small part of what all do, and its own sales say which.
MIN_CANDIDATES = 384
CANDIDATES_PER_RANK = 12
CANDIDATES_PER_ROOT = 3
LIFT_WEIGHT = 0.5  # of the log of each lift, against that of the partner's share, in choosing them


class Market(NamedTuple):
    """One market, among all."""

    name: str
    slots: Slots  # a single one
    pair_weights: Tensor  # [1, M]: as in `MarketState`
    history: MarketHistory


@dataclass(frozen=True, kw_only=True)
class MarketScorer(PairScorer):
    """A `PairScorer` with one market's encodings, which also counts its own and its peers' baskets."""

    market: Market
    # One store's lifts are smaller than a region's, since its own sales explain so much of its pairs.
    chance_error: ClassVar[float] = 0.05

    def _candidate_count(self, top: int) -> int | None:
        count = max(MIN_CANDIDATES, CANDIDATES_PER_RANK * top, CANDIDATES_PER_ROOT * math.isqrt(self.nodes))
        return count if self.nodes > 3 * count else None

    def _approximate_chunk(self, queries: Tensor) -> Tensor:
        """A partner's share of the market, times the pair's lifts in it and among its peers, and messages."""
        assert self.rates is not None
        rows = self._basket_rows(queries)
        shared = self.baskets.cooccurrences(self.baskets.hops.paths_to_all(rows))
        counts = self._market_counts(shared, TwoHops.paths_to_all, rows, incoming=False)
        src = self.table.encoding("src")
        dst = self.table.encoding("dst")
        chance = src.chance[:, queries, None] * dst.chance[:, None]
        lifts = counts.view_as(chance).add_(PRIOR_COUNT).div_(chance.add_(PRIOR_COUNT))
        scores = lifts.prod(0).log_().mul_(LIFT_WEIGHT).add_(dst.log_degree_share)
        return self._add_message_bonus(scores, queries)

    def _count(self, shared: Cooccurrences, find_paths: FindPaths, rows: Tensor, incoming: bool) -> Tensor:
        counts = super()._count(shared, find_paths, rows, incoming)
        return torch.cat([counts, self._market_counts(shared, find_paths, rows, incoming)])

    def _market_counts(
        self, shared: Cooccurrences, find_paths: FindPaths, rows: Tensor, incoming: bool
    ) -> Tensor:
        market = self.market
        found = market.history.cooccurrences(
            self.baskets, shared, find_paths, rows, market.slots, 0 * rows, incoming
        )
        return found.counts(market.pair_weights)

    def _describe(
        self, queries: Tensor, query_index: Tensor, dst: Tensor, row: Tensor, rows: int
    ) -> pl.Series:
        """The market's own seasons, and then the total of all markets."""
        describe = partial(describe_cooccurrences, result_of_pair=row, results=rows)
        basket_rows = self._basket_rows(queries)
        own = self.market.history.own_baskets(self.baskets, basket_rows, self.market.slots, 0 * queries)
        own_paths = own.hops.paths(torch.arange(len(queries), device=self.device), query_index, dst)
        in_own = describe(
            own.cooccurrences(own_paths), self.provenance.with_columns(context=pl.lit(self.market.name))
        )
        shared = self.baskets.cooccurrences(self.baskets.hops.paths(basket_rows, query_index, dst))
        in_all = describe(
            shared,
            self.provenance.with_columns(context=pl.lit("all markets"), season=pl.lit(None, pl.String)),
        )
        joined = pl.select(pl.concat_str(in_own, in_all, separator="; ", ignore_nulls=True)).to_series()
        return joined.replace("", None)

"""Weighs each basket in each span of the past, and adds the baskets up into the markets' profiles."""

from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.families.pairs.basket_log import BasketLog
from good_dist.families.pairs.markets.profiles import (
    BEFORE_YEAR_AGO,
    LATELY,
    LONG,
    LONG_SALES,
    OPENING,
    PEER_SPANS,
    SEASON,
    SEASON_SALES,
    SPANS,
    YEAR_AGO,
    Profiles,
)
from good_dist.nn.sparse import CsrMatrix

# A basket's weight halves in this many seasons.
LATELY_HALF_LIFE = 0.25
SEASON_HALF_LIFE = 1.0
LONG_HALF_LIFE = 4.0
HALF_LIVES_READ = 5  # older baskets are left out of a span, which halves the entries of the short ones


class SpanTotals(NamedTuple):
    """Each market's totals in each span. Every field is [M, J]."""

    baskets: Tensor
    sales: Tensor
    counted: Tensor  # the sales or the degree, whichever the span counts


def span_weights(log: BasketLog, ages: Tensor, year_ago: int | None, first_seasons: Tensor) -> Tensor:
    """Each basket's weight [B, J] in each span. `first_seasons` [M] are those in which the markets opened."""
    season = log.facts.season

    def fading(half_life: float) -> Tensor:
        return 0.5 ** (ages.float() / half_life) * (ages < HALF_LIVES_READ * half_life)

    weights = torch.zeros(len(ages), SPANS, device=ages.device)
    weights[:, LATELY] = fading(LATELY_HALF_LIFE)
    weights[:, [SEASON_SALES, SEASON]] = fading(SEASON_HALF_LIFE)[:, None]
    weights[:, [LONG_SALES, LONG]] = fading(LONG_HALF_LIFE)[:, None]
    if year_ago is not None:
        weights[:, YEAR_AGO] = season == year_ago
        weights[:, BEFORE_YEAR_AGO] = season == year_ago - 1
    weights[:, OPENING] = (season == first_seasons[log.facts.market]) & (season > 0)
    return weights * ages.isfinite()[:, None]


def span_totals(log: BasketLog, weights: Tensor) -> SpanTotals:
    """Add up the baskets of all ranks under their `span_weights`. Every rank calls it."""
    facts = log.facts
    weights = weights * (facts.direction >= 0)[:, None]  # or a directed edge would count twice
    holders = facts.size[:, None] if log.has_baskets else 1  # the nodes that have the basket

    def total(values: Tensor) -> Tensor:
        return log.sum_baskets(facts.market, values, len(log.markets)).float()

    return SpanTotals(
        baskets=total(weights * facts.tally[:, None]),
        sales=total(weights * facts.size[:, None]),
        counted=total(_amounts(log, weights) * holders),
    )


def build_profiles(log: BasketLog, weights: Tensor, totals: SpanTotals) -> list[Profiles]:
    """The profiles in each role, from the baskets' `span_weights`."""
    profiles = []
    for direction in (1, -1) if log.is_directed else (0,):
        decay = weights * (log.facts.direction == direction)[:, None]
        amounts = _amounts(log, decay)
        sums = log.cells.sums(amounts[:, PEER_SPANS]).T
        shares = [
            shares_by_market(log, sums_of_span, totals.counted[:, span])
            for span, sums_of_span in zip(PEER_SPANS, sums, strict=True)
        ]
        profiles.append(Profiles(log.cells, decay, amounts, shares))
    return profiles


def shares_by_market(log: BasketLog, sums: Tensor, totals: Tensor) -> CsrMatrix:
    """The matrix [local, M] of the `sums` [cells] of the log's cells, over their markets' `totals` [M]."""
    cells = sums.nonzero()[:, 0]
    keys = log.cells.keys[cells]
    markets = keys % len(log.markets)
    row_starts = torch.arange(log.node_baskets.height + 1, device=keys.device) * len(log.markets)
    offsets = torch.searchsorted(keys, row_starts, out_int32=True)
    return CsrMatrix(offsets, markets.int(), sums[cells] / totals[markets], len(log.markets))


def _amounts(log: BasketLog, weights: Tensor) -> Tensor:
    counts_sales = torch.arange(SPANS, device=weights.device) < SEASON
    return weights * torch.where(counts_sales, log.sales[:, None], log.degrees[:, None])

"""The baskets that came before a season, in groups that the model need not tell apart.

A group shares a pool of markets, a season, a half octave of age and an octave of size, and attention gives it
one weight. In an edge list, it shares a direction in place of the last two.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.families.pairs.basket_log import STATIC, BasketLog
from good_dist.families.pairs.cooccurrences import BasketIndex
from good_dist.families.pairs.thinning import sample_baskets
from good_dist.nn.sparse import CsrMatrix

# The bins of a group's age in days and of its size. The last of each has no upper end.
AGE_BINS = 32
SIZE_BINS = 16


class Groups(NamedTuple):
    """The groups of a history, which are the same on every rank. Every field is [G]."""

    pool: Tensor
    season: Tensor
    baskets: Tensor  # or edges
    sales: Tensor
    age: Tensor  # the mean, in seasons
    log_basket_size: Tensor  # the mean. In an edge list, the direction
    log_market_size: Tensor  # the mean, of the baskets that a basket's market has in the whole history
    unit: Tensor  # as in `BasketFacts`


@dataclass(frozen=True)
class History:
    """The past baskets of the local nodes. Windows that differ only in what they predict have the same."""

    baskets: BasketIndex  # to count pairs with. In a large log, a best seller has only a sample of its own
    sales: CsrMatrix  # [local, G]
    groups: Groups


def basket_ages(log: BasketLog, markets: Collection[str], seasons: range) -> Tensor:
    """Each basket's age [B] in seasons, or inf unless it is of these `markets` and `seasons`, or static.

    The age of a basket counts back from the newest one. Edges have no dates, so they count as from the middle
    of their season, and static ones of the last.
    """
    facts = log.facts
    is_listed = torch.tensor([market in markets for market in log.markets], device=facts.market.device)
    is_in_season = (facts.season >= seasons.start) & (facts.season < seasons.stop)
    is_static = facts.season == STATIC
    is_readable = is_listed[facts.market] & (is_in_season | is_static)
    if log.days_a_season is None:
        ages = (seasons.stop - facts.season.double() - 0.5).masked_fill(is_static, 0.5)
    else:
        newest = facts.day[is_readable].max() if is_readable.any() else 0
        ages = (newest - facts.day + 0.5) / log.days_a_season
    return ages.masked_fill(~is_readable, torch.inf)


def build_history(
    log: BasketLog, ages: Tensor, seasons: range, market_pools: Tensor, max_paths: int
) -> History:
    """Group and index the baskets with finite `ages` [B], which are of these `seasons`. Every rank calls it.

    `market_pools` [markets] is each market's pool, and `max_paths` is as in `sample_baskets`.
    """
    facts = log.facts
    is_readable = ages.isfinite()
    finite_ages = ages.where(is_readable, 0)
    pools = market_pools[facts.market]
    tallies = facts.tally * is_readable
    market_sizes = log.sum_baskets(facts.market, tallies[:, None], len(log.markets))[:, 0]

    # A group's code has a digit for its pool, for its season, where 0 is static, and for its kind of basket.
    kinds, kind_count = _basket_kinds(log, finite_ages)
    season_digits = (facts.season - seasons.start + 1).clamp(0, len(seasons))
    season_count = len(seasons) + 1
    codes = (pools * season_count + season_digits) * kind_count + kinds
    code_count = (int(market_pools.max()) + 1) * season_count * kind_count

    def total(values: Tensor) -> Tensor:
        return log.sum_baskets(codes, values[:, None], code_count)[:, 0]

    baskets = total(tallies)
    group_codes = baskets.nonzero()[:, 0]

    def mean(values: Tensor) -> Tensor:
        return (total(values * tallies) / baskets)[group_codes]

    season_digit = group_codes // kind_count % season_count
    groups = Groups(
        pool=group_codes // kind_count // season_count,
        season=torch.where(season_digit > 0, season_digit - 1 + seasons.start, STATIC),
        baskets=baskets[group_codes].float(),
        sales=total(facts.size * is_readable)[group_codes].float(),
        age=mean(finite_ages).float(),
        log_basket_size=mean(facts.size.log() if log.has_baskets else facts.direction).float(),
        log_market_size=mean(market_sizes.clamp(min=1).log()[facts.market]).float(),
        unit=mean(facts.unit),
    )
    # No path leads to a basket that may not be read, so any group will do for it.
    basket_group = torch.searchsorted(group_codes, codes).where(is_readable, 0).int()
    sales = log.sum_by_node(basket_group, log.sales * is_readable, len(group_codes))
    index = BasketIndex(sample_baskets(log, ages, pools, max_paths), log.basket_nodes, basket_group)
    return History(index, CsrMatrix.from_scipy(sales, ages.device), groups)


def _basket_kinds(log: BasketLog, ages: Tensor) -> tuple[Tensor, int]:
    """Each basket's kind [B] within its season, and the number of kinds.

    In a directed graph, the groups 2 g and 2 g + 1 thus see the same edges, from src and from dst.
    """
    if log.days_a_season is None:
        return (log.facts.direction < 0).long(), 2
    age_bins = (2 * (1 + ages * log.days_a_season).log2()).long().clamp(max=AGE_BINS - 1)
    size_bins = log.facts.size.log2().long().clamp(max=SIZE_BINS - 1)
    return age_bins * SIZE_BINS + size_bins, AGE_BINS * SIZE_BINS

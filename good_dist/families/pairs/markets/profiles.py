"""Each market's sales of each product, summed over several spans of the past."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from good_dist.families.pairs.market_cells import MarketCells
from good_dist.nn.sparse import CsrMatrix

# The spans, as columns. The first three count a product's baskets, and the others its degree. The first five
# are sums with an exponential decay, whose half-life is a few weeks, a season, or several seasons.
LATELY = 0
SEASON_SALES = 1
LONG_SALES = 2
SEASON = 3
LONG = 4
YEAR_AGO = 5  # the season a year before the one that is forecast
BEFORE_YEAR_AGO = 6  # the one before that, against which it shows what was in season
OPENING = 7  # a market's first season, if it opened after the log began
SPANS = 8
OWN_SPANS = OPENING  # a market's own opening says nothing that the other spans do not
# The spans in which a market listens to its peers.
PEER_SPANS = (SEASON, LATELY, YEAR_AGO, BEFORE_YEAR_AGO, OPENING)


@dataclass(frozen=True)
class Profiles:
    """The local nodes' sales by market, in one role: as src or, in a directed graph, as dst."""

    cells: MarketCells
    decay: Tensor  # [B, J]: each basket's weight in each span. It is 0 if the basket is of another role
    amounts: Tensor  # [B, J]: what it adds to a product's sum
    shares: Sequence[CsrMatrix]  # for each of `PEER_SPANS`, [local, M]: a product's share of the market

    def own_sums(self, rows: Tensor, markets: Tensor) -> Tensor:
        """The sums [rows, S, own spans] of these local rows in each of the `markets` [S]."""
        baskets = self.cells.select(rows.repeat_interleave(len(markets)), markets.repeat(len(rows)))
        return baskets.times(self.amounts).view(len(rows), len(markets), SPANS)[..., :OWN_SPANS]

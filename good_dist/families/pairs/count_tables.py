"""Sparse tables of counts, from whose rows the rate objective draws products."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


class SparsePattern:
    """The cells of a sparse matrix that have an entry."""

    def __init__(self, cells: Tensor, height: int, width: int) -> None:
        """`cells` [entries] are row · width + column, ascending."""
        self.height = height
        self.width = width
        # A last entry beyond all cells is what a search finds in an empty row, or for a missing cell.
        self.cells = F.pad(cells, (0, 1), value=height * width)

    def look_up(self, values: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """The `values` [entries + 1] at these rows and columns, which broadcast. The last value must be 0."""
        cells = rows * self.width + columns
        entries = torch.searchsorted(self.cells, cells)
        return values[entries.where(self.cells[entries] == cells, -1)]


class CountTable:
    """The rows of a sparse matrix of counts, from which to draw columns in proportion to their counts."""

    def __init__(self, pattern: SparsePattern, counts: Tensor) -> None:
        self._pattern = pattern
        self._counts = F.pad(counts, (0, 1))
        self._cumulative = F.pad(counts.double().cumsum(0), (1, 0))
        row_starts = torch.arange(pattern.height + 1, device=counts.device) * pattern.width
        self._row_bounds = self._cumulative[torch.searchsorted(pattern.cells, row_starts)]
        self.totals = self._row_bounds.diff()

    @classmethod
    def of_entries(
        cls, rows: Tensor, columns: Tensor, counts: Tensor, height: int, width: int
    ) -> "CountTable":
        """The table of entries in any order. Those of one cell are added up."""
        cells, inverse = (rows.long() * width + columns).unique(return_inverse=True)
        return cls(
            SparsePattern(cells, height, width), counts.new_zeros(len(cells)).index_add_(0, inverse, counts)
        )

    def counts(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The counts [Q, M] in the `columns` [Q, M] of these rows [Q]."""
        return self._pattern.look_up(self._counts, rows[:, None], columns)

    def shares(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The `counts` over their rows' totals: the chances that `sample` gives. An empty row's are 0."""
        return self.counts(rows, columns) / self.totals[rows, None].clamp(min=1e-300)

    def sample(self, rows: Tensor, quantiles: Tensor) -> Tensor:
        """The columns [Q, M] at these quantiles of each row's counts. Those of an empty row mean nothing."""
        points = self._row_bounds[rows, None] + quantiles * self.totals[rows, None]
        entries = torch.searchsorted(self._cumulative, points, right=True) - 1
        return self._pattern.cells[entries] % self._pattern.width


class KnownProducts:
    """The products that exist at the start of a season."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask  # [N]
        self.node_ids = mask.nonzero()[:, 0]


@dataclass(frozen=True)
class ProductDistribution:
    """For each market, a mixture over the known products: by its own counts, by all markets', and evenly."""

    own: CountTable  # a row for each market
    own_share: float
    overall: CountTable  # one row
    overall_share: float
    known: KnownProducts

    def at(self, markets: Tensor, quantiles: Tensor) -> Tensor:
        """The node ids [Q, M] at these quantiles of the distributions of `markets` [Q]."""
        own_share, overall_share, even_share = self._shares(markets)
        beyond_own = quantiles - own_share
        own = self.own.sample(markets, (quantiles / own_share.clamp(min=1e-12)).clamp(max=1))
        overall = self.overall.sample(0 * markets, (beyond_own / overall_share.clamp(min=1e-12)).clamp(0, 1))
        known_ids = self.known.node_ids
        positions = (beyond_own - overall_share) / even_share * len(known_ids)
        even = known_ids[positions.long().clamp(0, len(known_ids) - 1)]
        return own.where(beyond_own < 0, overall.where(beyond_own < overall_share, even))

    def probabilities(self, markets: Tensor, node_ids: Tensor) -> Tensor:
        """The chance [Q, M] that one draw for each of `markets` [Q] gives its `node_ids` [Q, M]."""
        own_share, overall_share, even_share = self._shares(markets)
        return (
            own_share * self.own.shares(markets, node_ids)
            + overall_share * self.overall.shares(0 * markets, node_ids)
            + even_share * self.known.mask[node_ids] / len(self.known.node_ids)
        )

    def _shares(self, markets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The three parts' shares [Q, 1]. That of an empty table goes to the even draws."""
        own_share = self.own_share * self.own.totals[markets, None].sign()
        overall_share = self.overall_share * self.overall.totals.sign().expand_as(own_share)
        return own_share, overall_share, 1 - own_share - overall_share

"""Builds and caches what is known of all markets at the start of each season."""

from functools import cache, cached_property

import torch
from torch import Tensor

from good_dist.datasets.markets import read_markets
from good_dist.families.pairs.archive import Archive, Past
from good_dist.families.pairs.markets.descriptions import description_terms, predict_from_terms, weigh_terms
from good_dist.families.pairs.markets.history import MarketHistory
from good_dist.families.pairs.markets.profiles import LONG, OPENING
from good_dist.families.pairs.markets.span_sums import (
    SpanTotals,
    build_profiles,
    shares_by_market,
    span_totals,
    span_weights,
)
from good_dist.families.pairs.markets.table import MarketTable
from good_dist.families.pairs.markets.tastes import find_tastes
from good_dist.families.pairs.season_lengths import seasons_a_year
from good_dist.families.pairs.volume import MIN_OPENINGS
from good_dist.tasks.job import Job

FEW_SALES = 30  # a market with this many counts half in learning what descriptions imply


class MarketBuilder:
    """Makes the `MarketHistory` of each past of an archive."""

    def __init__(self, job: Job, archive: Archive) -> None:
        self._job = job
        self._archive = archive
        self._device = archive.market_pools.device
        self.history = cache(self._build)

    @torch.no_grad()
    def _build(self, past: Past) -> MarketHistory:
        """Every rank calls it."""
        log = self._archive.log
        lag = seasons_a_year(self._job.dataset)
        weights = span_weights(
            log, self._archive.ages(past), past.season - lag if lag > 1 else None, self._first_seasons
        )
        totals = span_totals(log, weights)
        profiles = build_profiles(log, weights, totals)

        is_trading = totals.counted[:, LONG] > 0
        long_sums = log.cells.sums(profiles[0].amounts[:, LONG, None])[:, 0]
        shares = shares_by_market(log, long_sums, totals.counted[:, LONG])
        table = self._table(past, totals, find_tastes(shares, is_trading, log.book.world))
        return MarketHistory(table, profiles, log.facts.market, log.facts.pair_weight.contiguous())

    def _table(self, past: Past, totals: SpanTotals, taste: Tensor) -> MarketTable:
        is_source = torch.arange(len(taste), device=self._device) < len(self._job.task.inputs)
        sales = totals.sales[:, LONG]
        reliability = is_source * sales / (sales + FEW_SALES)

        def centred_log(values: Tensor) -> Tensor:
            logs = values.where(sales > 0, 1).log()
            return (logs - logs @ reliability / reliability.sum().clamp(min=1e-12)) * (sales > 0)

        log_basket_size = centred_log(sales / totals.baskets[:, LONG])
        known = [taste, log_basket_size[:, None], centred_log(totals.baskets[:, LONG])[:, None]]
        described = predict_from_terms(self._terms, torch.cat(known, dim=1), reliability)
        described_taste, described_size, described_baskets = described.split([taste.shape[1], 1, 1], dim=1)
        openings = totals.baskets[:, OPENING].count_nonzero()
        term_indices, term_weights = weigh_terms(self._terms)
        return MarketTable(
            *totals,
            taste=taste,
            described_taste=described_taste.contiguous(),
            log_basket_size=log_basket_size,
            described_log_basket_size=described_size[:, 0].contiguous(),
            described_log_baskets=described_baskets[:, 0].contiguous(),
            term_indices=term_indices,
            term_weights=term_weights,
            age=(past.season - self._first_seasons).clamp(0, self._job.task.history_seasons)
            * (sales > 0).float(),
            is_source=is_source,
            likes=self._likes,
            is_opening=(self._first_seasons >= past.season) & (openings >= MIN_OPENINGS),
        )

    @cached_property
    def _first_seasons(self) -> Tensor:
        """The season [M] in which each market first had links. One that never had any has the last."""
        metadata = self._job.dataset.metadata
        seasons = [
            metadata.first_seasons.get(market, len(metadata.seasons)) for market in self._archive.markets
        ]
        return torch.tensor(seasons, device=self._device)

    @cached_property
    def _terms(self) -> Tensor:
        markets = self._archive.markets
        table = read_markets(self._job.config.data, self._job.dataset.metadata.contexts)
        terms = torch.zeros(len(markets), 0) if table is None else description_terms(table, markets)
        return terms.to(self._device)

    @cached_property
    def _likes(self) -> Tensor:
        index = self._archive.log.market_index
        like = self._job.config.task.like
        pairs = [(index[market], index[liked]) for market in like for liked in like[market]]
        return torch.tensor(pairs, dtype=torch.long, device=self._device).view(-1, 2).T.contiguous()

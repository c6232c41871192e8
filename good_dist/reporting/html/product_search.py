"""The lists that the report's search holds: as many as keep the page small enough to mail."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import polars as pl

from good_dist.io.stages import stage
from good_dist.reporting.html.finished_run import FinishedRun
from good_dist.reporting.lists import BASIS_MARKS, format_amount, format_score
from good_dist.reporting.showcase import items_by_sales, shown_markets

if TYPE_CHECKING:
    from good_dist.serving.forecast import Forecast
from good_sharding.errors import listing
from good_sharding.formats import EXPORT

MAX_LISTS = 10_000  # on one page, over all its runs and markets
PARTNERS = 5
MAX_REASONS = 3
MAX_TEXT = 120  # characters of an id, a name or a reason
REASON_SEPARATOR = "; "


@dataclass(frozen=True)
class ProductSearch:
    """One run's lists, and a sentence on which products and markets they cover."""

    scope: str
    has_rates: bool
    markets: list[str]
    data: dict[str, Any]  # which search.js describes


def build_search(run: FinishedRun, max_lists: int) -> ProductSearch:
    """Ask the run's export for the lists. A run that has lost it still has the sample in its insights."""
    if not EXPORT.holds(run.folder.forecast):
        lists = pl.DataFrame(run.insights.sample, infer_schema_length=None)
        scope = "The run's forecast/ folder is missing, so this page holds only a sample of the lists."
        return _pack(lists, scope)

    from good_dist.serving.export import load_forecast  # it loads torch, which other reports do without

    forecast = load_forecast(run.folder.forecast)
    markets = shown_markets(forecast)
    per_market = min(max(max_lists // len(markets), 1), len(forecast.products))
    parts = []
    with stage("Listing partners for the report, by market", len(markets)) as progress:
        for market in markets:
            items = _choose_products(run, forecast, market)[:per_market]
            rates = forecast.has_rates
            lists = forecast.recommend(items, PARTNERS, market, reasons=rates, details=rates)
            parts.append(lists.with_columns(context=pl.lit(market)))
            progress.advance()
    return _pack(pl.concat(parts), _describe_scope(forecast, markets, per_market))


def _choose_products(run: FinishedRun, forecast: "Forecast", market: str) -> pl.Series:
    """All products by their forecast sales. Without those, the run's sample of best sellers comes first."""
    items = items_by_sales(forecast, market)
    if forecast.has_rates:
        return items
    sampled = pl.Series([row["src"] for row in run.insights.sample], dtype=pl.String)
    return pl.concat([sampled, items]).unique(maintain_order=True)


def _describe_scope(forecast: "Forecast", markets: list[str], per_market: int) -> str:
    total = len(forecast.products)
    products = f"all {total:,} products"
    if per_market < total:
        which = "those expected to sell most" if forecast.has_rates else "the best sellers and a sample"
        products = f"{per_market:,} of the {total:,} products, {which},"
    where = listing(markets, len(markets))
    if len(markets) < len(forecast.contexts):
        which = "the largest, and a few of any new ones" if forecast.has_rates else "the first"
        where = f"{len(markets)} of the {len(forecast.contexts):,} markets ({which}): {where}"
    return f"This page holds {products} in {'each of ' if len(markets) > 1 else ''}{where}."


def _pack(lists: pl.DataFrame, scope: str) -> ProductSearch:
    """Store each text once, and refer to it by its number."""
    has_rates = "baskets" in lists
    products: dict[tuple[str, str], int] = defaultdict(count().__next__)
    reasons: dict[str, int] = defaultdict(count().__next__)
    markets: dict[str, list[list[Any]]] = defaultdict(list)
    for row in lists.iter_rows(named=True):
        if row["rank"] == 1:
            mark = BASIS_MARKS.get(row.get("basis", ""), "")
            markets[row["context"]].append([products[row["src"], row["src_name"] or ""], mark])
        partner: list[Any] = [products[row["dst"], row["dst_name"] or ""]]
        if has_rates:
            given = row["reasons"].split(REASON_SEPARATOR)[:MAX_REASONS] if row.get("reasons") else []
            partner += [format_amount(row["baskets"]), format_amount(row["lift"])]
            partner += [reasons[reason] for reason in given]
        else:
            partner.append(format_score(row["score"]))
        markets[row["context"]][-1].append(partner)
    data = {
        "products": [[_shortened(item), _shortened(name)] for item, name in products],
        "reasons": list(map(_shortened, reasons)),
        "markets": list(markets.values()),
    }
    return ProductSearch(scope, has_rates, list(markets), data)


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT - 1]}…"

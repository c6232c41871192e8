"""Chooses the few markets and products of a forecast that a page has room for."""

from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from good_dist.serving.forecast import Forecast

MAX_MARKETS = 12
MAX_NEW_MARKETS = 3  # of those, unless there are too few others


def shown_markets(forecast: "Forecast") -> list[str]:
    """The largest markets by their expected baskets, and then a few new ones. Without rates, the first."""
    if not forecast.has_rates:
        return forecast.contexts[:MAX_MARKETS]
    volumes = forecast.expected_baskets
    by_size = sorted(volumes, key=lambda context: -volumes[context])
    new = [context for context in by_size if forecast.volume_note(context)]
    established = [context for context in by_size if not forecast.volume_note(context)]
    return (established[: MAX_MARKETS - len(new[:MAX_NEW_MARKETS])] + new)[:MAX_MARKETS]


def items_by_sales(forecast: "Forecast", market: str) -> pl.Series:
    """All products' ids, by their forecast sales in a market. Without rates, in the catalogue's order."""
    items = forecast.products.table["item"]
    if demand := forecast.targets[market].scorer.demand:
        return items.gather(demand.sales.argsort(descending=True, stable=True).cpu().numpy())
    return items

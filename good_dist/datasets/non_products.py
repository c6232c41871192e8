"""Points out ids that look like postage, fees or bags, which would come first in most lists."""

import re
import shlex

import polars as pl

from good_dist.config.schema import DataConfig
from good_sharding.errors import listing

RARE_FRACTION = 0.05  # of the ids. If more have no digit, that is how the shop names its products
UBIQUITOUS_FRACTION = 0.5  # of a market's baskets. Even bananas are in a fifth at most
MIN_BASKETS = 50  # in a market, for such a fraction to mean anything
# Among many markets, some small ones live on one real product. So a suspect must be ubiquitous in most.
FEW_MARKETS = 20
MIN_MARKET_FRACTION = 0.5
MIN_PRODUCTS = 100  # in a smaller range, a real product may be in most baskets
# These two keep the advice short enough to read and to paste.
MAX_SUSPECTS = 30
MAX_REASONS = 4
_REGEX_SYMBOL = re.compile(r"([\\.+*?()|\[\]{}^$])")  # `re.escape` would also clutter spaces and dashes


def advise_on_non_products(items: pl.Series, lines: pl.DataFrame | None, data: DataConfig) -> list[str]:
    """The advice, if any, to exclude ids that have no digit where others do, or that are in most baskets.

    `items` has the id of each node. `lines` has a log's distinct `context,basket,node_id` in order of
    basket, or is None for an edge list.
    """
    reasons = []
    suspects = []
    digitless = items.filter(~items.str.contains(r"\d")).to_list()
    if 0 < len(digitless) < RARE_FRACTION * len(items):
        reasons.append(f"Unlike the others, these ids have no digit: {listing(digitless)}.")
        suspects += digitless
    if lines is not None and len(items) >= MIN_PRODUCTS:
        for node_id, context, fraction in _ubiquitous_products(lines).head(MAX_SUSPECTS).rows():
            reasons.append(f'"{items[node_id]}" is in {fraction:.0%} of the baskets of {context}.')
            suspects.insert(0, items[node_id])
    if not suspects:
        return []
    return [
        f"{' '.join(reasons[:MAX_REASONS])} Postage, fees and bags crowd out real partners, and flatter the "
        f"figures. If these are not products, drop them with {_exclude_setting(suspects, data)}"
    ]


def _ubiquitous_products(lines: pl.DataFrame) -> pl.DataFrame:
    """`node_id,context,fraction` for each product in most baskets of enough markets, best-selling first."""
    first_lines = lines.select("context").filter(lines["basket"].diff().ne_missing(0))
    markets = first_lines.group_by("context").len("baskets").filter(pl.col("baskets") >= MIN_BASKETS)
    sales = lines.group_by("context", "node_id").len("sales")
    sales = sales.filter(pl.col("sales") > UBIQUITOUS_FRACTION * MIN_BASKETS).join(markets, "context")
    sales = sales.with_columns(fraction=pl.col("sales") / pl.col("baskets"))
    ubiquitous = sales.filter(pl.col("fraction") > UBIQUITOUS_FRACTION)
    if len(markets) > FEW_MARKETS:
        ubiquitous = ubiquitous.filter(pl.len().over("node_id") >= MIN_MARKET_FRACTION * len(markets))
    ubiquitous = ubiquitous.sort("sales", pl.col("context").cast(pl.String), "node_id", descending=True)
    ubiquitous = ubiquitous.unique("node_id", keep="first", maintain_order=True)
    return ubiquitous.select("node_id", "context", "fraction")


def _exclude_setting(suspects: list[str], data: DataConfig) -> str:
    """`data.exclude=...`, quoted for a shell, which drops the suspects as well as what it drops now."""
    patterns = [data.exclude] if data.exclude else []
    distinct = list(dict.fromkeys(suspects))
    patterns += [_REGEX_SYMBOL.sub(r"\\\1", item) for item in distinct[:MAX_SUSPECTS]]
    return shlex.quote("data.exclude=" + "|".join(patterns))

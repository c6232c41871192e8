"""Reads the arguments of a request: its product ids, the target of each row, and the order of its lists."""

import warnings
from collections.abc import Collection, Iterable
from typing import Literal, get_args

import numpy as np
import polars as pl

from good_dist.serving.contexts import find_target, find_targets
from good_sharding.errors import UserError, listing
from good_sharding.products import Products

Items = str | int | Iterable[str | int] | pl.Series  # one product id, or several
Contexts = Items | None  # one target for a whole request, or one for each of its rows
Order = Literal["affinity", "baskets"]


class UnknownProductWarning(UserWarning):
    """Some of the products asked about were not in the training data."""


def as_strings(items: Items) -> pl.Series:
    """Return one id or several as a series of text, which is how ids are stored."""
    if isinstance(items, pl.Series):
        return items.cast(pl.String)
    if isinstance(items, str) or not isinstance(items, Iterable):
        items = [items]
    return pl.Series([None if item is None else str(item) for item in items], dtype=pl.String)


def find_node_ids(items: pl.Series, products: Products, stacklevel: int = 3) -> pl.Series:
    """Return each item's node id, or null with a warning. It is an error if all items are unknown."""
    node_ids = products.node_ids(items)
    unknown = items.filter(node_ids.is_null()).fill_null("(blank)").unique(maintain_order=True)
    if len(items) and node_ids.null_count() == len(items):
        example = products.table["item"][0]
        raise UserError(f'The model does not know {listing(unknown)}. Its ids look like "{example}".')
    if len(unknown):
        message = f"Unknown products get no result: {listing(unknown)}."
        warnings.warn(message, UnknownProductWarning, stacklevel=stacklevel)
    return node_ids


def find_sold_out(stock: Items | None, products: Products) -> pl.Series:
    """Return the node ids of the products that are not in `stock`. With no stock given there are none."""
    if stock is None:
        return pl.Series(dtype=pl.Int64)
    in_stock = find_node_ids(as_strings(stock), products, stacklevel=4).drop_nulls()
    is_sold_out = np.ones(len(products), bool)
    is_sold_out[in_stock.to_numpy()] = False
    return pl.Series(np.flatnonzero(is_sold_out))


def is_per_row(context: Contexts) -> bool:
    """Whether `context` names a target for each row of a request, rather than one for all."""
    return isinstance(context, Iterable) and not isinstance(context, str)


def target_of_rows(context: Contexts, targets: Collection[str], rows: int, noun: str) -> pl.Series:
    """Return the target of each row of a request. An error calls the rows by the plural `noun`."""
    if context is None or not is_per_row(context):
        target = find_target(None if context is None else str(context), targets)
        return pl.repeat(target, rows, dtype=pl.String, eager=True)
    contexts = as_strings(context)
    if len(contexts) != rows:
        raise UserError(f"There are {rows:,} {noun} and {len(contexts):,} contexts. Give one for each.")
    return find_targets(contexts, targets)


def list_length(top: int, products: Products) -> int:
    """Return `top`, or the number of other products if there are fewer."""
    if top < 1:
        raise UserError(f"top must be at least 1, not {top}.")
    return min(top, len(products) - 1)


def check_rate_options(has_rates: bool, by: Order | None, details: bool) -> None:
    """Refuse an unknown order, and an order or details from a model that forecasts no rates."""
    if by not in (None, *get_args(Order)):
        raise UserError(f'by must be "affinity" or "baskets", not "{by}".')
    if not has_rates and (by or details):
        raise UserError(
            "This model forecasts whether products are bought together, not how often, so it can order by "
            f"score only and has no details. Leave out {'--by' if by else '--details'}, or train a new run "
            "with model.name=good-pairs and model.objective=rates, on a basket log or on weighted edges."
        )

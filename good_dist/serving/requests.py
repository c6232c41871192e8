"""Reads the arguments of a request: its product ids, the target of each row, and the options of its lists."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
import polars as pl

from good_dist.io.frames import as_text
from good_dist.serving.contexts import find_target, find_targets
from good_dist.serving.questions import Questions
from good_dist.serving.rules import Rules
from good_dist.serving.target_models import TargetModels
from good_sharding.errors import UserError, listing
from good_sharding.products import Products

Items = str | int | Iterable[str | int] | pl.Series  # one product id, or several
Contexts = Items | None  # one target for a whole request, one for each of its rows, or None for all targets
Order = Literal["affinity", "baskets"]


class UnknownProductWarning(UserWarning):
    """Some of the products asked about were not in the training data."""


@dataclass(frozen=True)
class ListOptions:
    """How lists are made, and what they say. `Forecast.recommend` describes each option."""

    top: int = 10
    rules: Rules = field(default_factory=Rules)
    by: Order | None = None
    details: bool = False
    reasons: bool = False
    fill_unknown: bool = False

    def check(self, has_rates: bool) -> None:
        """Refuse a value that is out of range, and what a model that forecasts no rates cannot do."""
        if self.top < 1:
            raise UserError(f"top must be at least 1, not {self.top}.")
        if self.by not in (None, *get_args(Order)):
            raise UserError(f'by must be "affinity" or "baskets", not "{self.by}".')
        need_rates = {"--by": self.by, "--details": self.details, "--fill-unknown": self.fill_unknown}
        given = [option for option, value in need_rates.items() if value]
        if given and not has_rates:
            raise UserError(
                "This model forecasts whether products are bought together, not how often, so it can order "
                f"by score only and has no details or best sellers. Leave out {given[0]}, or train a new run "
                "with model.name=good-pairs and model.objective=rates, on a basket log or on weighted edges."
            )


def find_node_ids(
    items: pl.Series, products: Products, stacklevel: int = 4, may_all_be_unknown: bool = False
) -> pl.Series:
    """Return each item's node id, or null with a warning. It is an error if all items are unknown."""
    node_ids = products.node_ids(items)
    if not node_ids.has_nulls():
        return node_ids
    unknown = items.filter(node_ids.is_null()).fill_null("(blank)").unique(maintain_order=True)
    if node_ids.null_count() == len(items) and not may_all_be_unknown:
        example = products.table["item"][0]
        raise UserError(f'The model does not know {listing(unknown)}. Its ids look like "{example}".')
    message = f"Unknown products get no result: {listing(unknown)}."
    warnings.warn(message, UnknownProductWarning, stacklevel=stacklevel)
    return node_ids


def contexts_of_table(table: pl.DataFrame, chosen: Contexts, targets: TargetModels) -> Contexts:
    """Return the target of each row if the table has a `context` column, and otherwise what was `chosen`."""
    if "context" not in table:
        return chosen
    if _is_per_row(chosen):
        raise UserError("The table has a context column, so context= cannot be a list too. Leave out one.")
    return find_targets(table["context"], targets, None if chosen is None else str(chosen))


def questions_of(context: Contexts, targets: TargetModels, rows: int, noun: str) -> Questions:
    """Pair the rows of a request with their targets. An error calls the rows by the plural `noun`."""
    if context is None:
        return Questions(np.arange(rows), np.arange(len(targets)), is_per_row=False)
    if not _is_per_row(context):
        index = targets.indices[find_target(str(context), targets)]
        return Questions(np.arange(rows), np.array([index]), is_per_row=False)
    contexts = as_text(context)
    if len(contexts) != rows:
        raise UserError(f"There are {rows:,} {noun} and {len(contexts):,} contexts. Give one for each.")
    indices = find_targets(contexts, targets).replace_strict(targets.indices, return_dtype=pl.Int64)
    return Questions(np.arange(rows), indices.to_numpy(), is_per_row=True)


def _is_per_row(context: Contexts) -> bool:
    return isinstance(context, Iterable) and not isinstance(context, str)

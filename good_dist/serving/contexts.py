"""Finds which of a model's targets each row of a request asks about."""

from collections.abc import Collection

import polars as pl

from good_dist.io.values import by_value
from good_sharding.errors import UserError, listing, suggestion
from good_sharding.spelling import plain_id


def find_target(context: str | None, targets: Collection[str]) -> str:
    """Return the target that `context` names, or the only one if it is None. A spreadsheet's 101.0 is 101."""
    if context is None:
        if len(targets) > 1:
            raise UserError(f"This model predicts {listing(targets)}. Choose one with --context or context=.")
        return next(iter(targets))
    for spelling in (context, plain_id(context), f"{plain_id(context)}.0"):
        if spelling in targets:
            return spelling
    for target in targets:
        if plain_id(target) == plain_id(context):
            return target
    hint = suggestion(context, targets)
    raise UserError(f'This model does not predict "{context}".{hint} It predicts {listing(targets)}.')


def find_targets(contexts: pl.Series, targets: Collection[str], chosen: str | None = None) -> pl.Series:
    """Return the target of each row. If one is `chosen`, it fills the blanks and no row may name another."""
    if chosen is not None:
        chosen = find_target(chosen, targets)
        contexts = contexts.fill_null(chosen)
    if contexts.has_nulls():
        row = contexts.is_null().arg_true()[0] + 1
        raise UserError(f"Row {row:,} has no context. Fill it in with one of {listing(targets)}.")
    found = by_value(
        contexts, lambda names: pl.Series([find_target(name, targets) for name in names], dtype=pl.String)
    )
    if chosen is not None and (found != chosen).any():
        index = (found != chosen).arg_true()[0]
        raise UserError(
            f'Row {index + 1:,} has the context "{contexts[index]}", but --context is "{chosen}". '
            "Leave out --context, or the column."
        )
    return found

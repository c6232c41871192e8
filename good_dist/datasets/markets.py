"""Reads `data.markets`, the user's description of the markets."""

import polars as pl

from good_dist.config.schema import DataConfig


def read_markets(data: DataConfig) -> pl.DataFrame | None:
    """A row for each market: its `context`, and every other column as text. None if there is no table."""
    if data.markets is None:
        return None
    return pl.read_csv(data.markets, infer_schema=False)

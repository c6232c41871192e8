"""Keeps the two ends of a bipartite graph's links apart, where user 3 is not item 3."""

import polars as pl

from good_sharding.products import SRC_PREFIX, SRC_TYPE, Products

DST_TYPE = "dst"  # of a node that the catalogue gives no type


def prefix_sources(rows: pl.DataFrame) -> pl.DataFrame:
    """The links, with ids in `src` that no `dst` has. Those stay as the catalogue and features have them."""
    return rows.with_columns(src=SRC_PREFIX + pl.col("src"))


def with_sides_as_types(products: Products) -> Products:
    """The products with a type for each side, so that negatives and lists join one side to the other."""
    is_source = pl.col("item").str.to_lowercase().str.starts_with(SRC_PREFIX)
    node_type = pl.when(is_source).then(pl.lit(SRC_TYPE)).otherwise(pl.col("type").fill_null(DST_TYPE))
    return Products(products.table.with_columns(type=node_type), products.aliases)

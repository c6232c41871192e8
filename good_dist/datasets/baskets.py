"""From tables of basket lines to sparse incidence matrices."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from good_sharding.pair_counts import pair_weights
from good_sharding.snapshot_sets import SnapshotSet
from good_sharding.snapshots import Baskets
from good_sharding.sparse_rows import offsets_of


def number_groups(
    rows: pl.DataFrame, columns: list[str], *order: pl.Expr | str
) -> tuple[pl.DataFrame, pl.Series]:
    """The distinct values of these columns in this `order`, and the index of each row's among them."""
    # A basket's rows mostly follow each other, so only the first of each run is looked up.
    starts_run = rows.select(
        pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in columns)
    ).to_series()
    runs = rows.select(columns).filter(starts_run)
    groups = runs.unique().sort(*order)
    numbers = runs.join(groups.with_row_index("number"), columns, maintain_order="left")["number"]
    return groups, numbers.gather(starts_run.cum_sum() - 1)


def collect_baskets(lines: pl.DataFrame, contexts: Sequence[str], nodes: int) -> tuple[SnapshotSet, Baskets]:
    """The snapshots and the baskets of distinct and sorted `context,season,basket,node_id,time` lines."""
    incidence = basket_matrix(lines, nodes)
    first_lines = lines[incidence.indptr[:-1]]
    snapshots, positions = SnapshotSet.of_rows(contexts, first_lines)
    weights = pair_weights(np.diff(incidence.indptr))
    return snapshots, Baskets(positions, first_lines["time"].to_numpy(), weights, incidence)


def basket_matrix(lines: pl.DataFrame, nodes: int) -> csr_array:
    """The 0/1 incidence matrix [baskets, N] of distinct `basket,node_id` lines that are grouped by basket."""
    sizes = lines["basket"].rle().struct.field("len").to_numpy()
    node_ids = lines["node_id"].to_numpy(writable=True)
    arrays = (np.ones(len(lines), np.float32), node_ids, offsets_of(sizes))
    incidence = csr_array(arrays, shape=(len(sizes), nodes))
    incidence.sort_indices()
    return incidence

"""Pairs that are known not to belong together: returned together, or listed in an edge list or a file."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_dist.datasets.baskets import basket_matrix
from good_dist.datasets.edge_list import NON_LINKS
from good_dist.io.columns import ColumnSpec
from good_dist.io.tables import read_table
from good_dist.io.values import parse_numbers
from good_sharding.errors import UserError, listing, suggestion
from good_sharding.snapshot_sets import STATIC_SEASONS
from good_sharding.snapshots import Dataset, Snapshot
from good_sharding.spelling import spelled_as


def return_baskets(dataset: Dataset, snapshot: Snapshot, max_basket: int) -> pl.DataFrame:
    """`basket,node_id` for the snapshot's returns of 2 to `max_basket` products. More are a write-off."""
    if not isinstance(snapshot.season, int) or "returns" not in dataset.tables:
        return pl.DataFrame(schema={"basket": pl.Int64, "node_id": pl.Int32})
    lines = dataset.table("returns").filter(context=snapshot.context, season=snapshot.season)
    lines = lines.select("basket", "node_id").unique().sort("basket")
    return lines.filter(pl.len().over("basket").is_between(2, max_basket)).collect()


def returned_together(
    dataset: Dataset, snapshot: Snapshot, node_ids: NDArray[Any], max_basket: int
) -> csr_array:
    """[len(node_ids), N]: how many of the snapshot's returns held both products."""
    incidence = basket_matrix(return_baskets(dataset, snapshot, max_basket), dataset.nodes)
    return incidence.T.tocsr()[node_ids] @ incidence


def given_non_links(dataset: Dataset, snapshot: Snapshot) -> csr_array:
    """[N, N]: 1 for each non-link that an edge list gives in this snapshot, both ways unless directed."""
    shape = (dataset.nodes, dataset.nodes)
    if NON_LINKS not in dataset.tables:
        return csr_array(shape, dtype=np.float32)
    season = snapshot.season if isinstance(snapshot.season, int) else STATIC_SEASONS[snapshot.season]
    pairs = dataset.table(NON_LINKS).filter(context=snapshot.context, season=season).collect()
    endpoints = (pairs["src"].to_numpy(), pairs["dst"].to_numpy())
    matrix = csr_array((np.ones(len(pairs), np.float32), endpoints), shape=shape)
    return matrix if dataset.metadata.directed else matrix + matrix.T


@dataclass(frozen=True)
class ListedNegatives:
    """The pairs of `negatives.file` that apply to the targets. An undirected pair is listed both ways."""

    pairs: pl.DataFrame  # src, dst (node ids), context (null for every target), weight
    unknown: int  # the number of rows left out for naming a product that the data lacks
    nodes: int

    def rows(self, context: str, node_ids: NDArray[Any]) -> csr_array:
        """[len(node_ids), N]: the weights of the pairs that are listed for this context, or for all."""
        pairs = self.pairs.filter(pl.col("context").fill_null(context) == context)
        endpoints = (pairs["src"].to_numpy(), pairs["dst"].to_numpy())
        return csr_array((pairs["weight"].to_numpy(), endpoints), shape=(self.nodes, self.nodes))[node_ids]


def read_listed_negatives(path: str, dataset: Dataset, targets: list[str]) -> ListedNegatives:
    """Read a table of `src,dst[,context][,weight]`, and keep the pairs of known products for the targets."""
    rows = read_table(path, ColumnSpec(["src", "dst"], ["context", "weight"], keeps_places=True))
    contexts = dataset.metadata.contexts
    rows = rows.select(
        src=dataset.products.node_ids(dataset.products.as_sources(rows["src"])),
        dst=dataset.products.node_ids(rows["dst"]),
        context=spelled_as(rows["context"], pl.Series(contexts))
        if "context" in rows
        else pl.lit(None, pl.String),
        weight=parse_numbers(rows["weight"], rows).fill_null(1) if "weight" in rows else 1.0,
    )
    if not (rows["weight"] > 0).all():
        raise UserError(f"{path} has a weight that is not positive.")
    if unknown := sorted(set(rows["context"].drop_nulls().unique()) - set(contexts)):
        hint = suggestion(unknown[0], contexts)
        raise UserError(f'{path} names the context "{unknown[0]}", which the data lacks.{hint}')

    known = rows.drop_nulls(["src", "dst"])
    pairs = known.filter(pl.col("context").is_in(targets).fill_null(True))
    if pairs.is_empty():
        raise UserError(f"{path} has no pair of the data's products for {listing(targets)}.")
    if not dataset.metadata.directed:
        pairs = pl.concat([pairs, pairs.with_columns(src="dst", dst="src")])
    return ListedNegatives(pairs, unknown=len(rows) - len(known), nodes=dataset.nodes)

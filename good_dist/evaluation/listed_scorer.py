"""Reads another recommender's lists, and scores pairs by their place in them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import torch
from scipy.sparse import csr_array
from torch import Tensor

from good_dist.io.columns import ColumnSpec
from good_dist.io.tables import read_table
from good_dist.io.values import parse_numbers
from good_dist.retrieval.interface import Scorer
from good_sharding.errors import UserError, listing
from good_sharding.products import Products
from good_sharding.spelling import plain_spelling

LIST_COLUMNS = ColumnSpec(["src", "dst"], ["rank", "score", "context", "by"])
OWN_LIST_COLUMNS = ColumnSpec(["src", "dst", "rank", "context", "by"])  # by which to know an earlier file
BY_BASKETS = "baskets"
BY_AFFINITY = "affinity"


class ListedScorer(Scorer):
    """Scores a listed partner 1 / rank. All others tie at 0, so a short list is filled up at random."""

    def __init__(self, rows: pl.DataFrame, nodes: int) -> None:
        """`rows` are `src,dst,rank`, in node ids. A pair that is listed twice has its better rank."""
        rows = rows.group_by("src", "dst").agg(pl.col("rank").min())
        scores = 1 / rows["rank"].to_numpy().astype(np.float32)
        self._scores = csr_array((scores, (rows["src"].to_numpy(), rows["dst"].to_numpy())), (nodes, nodes))

    def count_lists(self, queries: Tensor) -> int:
        """How many of these queries have a list."""
        return int(np.count_nonzero(np.diff(self._scores.indptr)[queries.cpu().numpy()]))

    def score_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return torch.from_numpy(self._scores[src.cpu().numpy(), dst.cpu().numpy()]).to(src.device)

    def score_all(self, queries: Tensor, incoming: bool = False) -> Tensor:
        scores = self._scores.T.tocsr() if incoming else self._scores
        return torch.from_numpy(scores[queries.cpu().numpy()].toarray()).to(queries.device)


@dataclass(frozen=True)
class GivenLists:
    """The lists of one file, in node ids."""

    source: str
    by_context: dict[str | None, pl.DataFrame]  # `src,dst,rank,by`. Those under None are for any market
    nodes: int
    unknown_rows: int  # which were left out, for a product that the data lacks
    unknown_items: list[str]

    @classmethod
    def read(cls, source: str, products: Products) -> Self:
        """Read `src,dst[,rank][,score][,context][,by]`. The order is by rank, or else by score or by row."""
        table = read_table(source, LIST_COLUMNS)
        if table.is_empty():
            raise UserError(f"{source} has no rows.")
        table = table.with_columns(
            pl.lit(None, pl.String).alias(name) for name in ("context", "by") if name not in table
        )
        if orders := set(table["by"].drop_nulls()) - {BY_BASKETS, BY_AFFINITY}:
            raise UserError(f'{source} has "{min(orders)}" in its column by. Write baskets or affinity.')

        rows = table.select(
            "context",
            "by",
            src=products.node_ids(table["src"]),
            dst=products.node_ids(table["dst"]),
            key=_order_keys(table, source),
        )
        unknown = pl.concat([table[side].filter(rows[side].is_null()) for side in ("src", "dst")])
        known = rows.drop_nulls(["src", "dst"])
        if known.is_empty():
            raise UserError(
                f'No row of {source} has two known products. Its ids look like "{table["src"][0]}", and '
                f'those of the run like "{products.table["item"][0]}".'
            )
        ranked = known.with_columns(rank=pl.col("key").rank("dense").over("context", "by", "src"))
        by_context = {key[0]: part for key, part in ranked.partition_by("context", as_dict=True).items()}
        # A spreadsheet turns the store 12 into 12.0.
        named = [context for context in by_context if context is not None]
        for context, plain in zip(named, plain_spelling(pl.Series(named, dtype=pl.String)), strict=True):
            by_context.setdefault(plain, by_context[context])
        unknown_items = unknown.drop_nulls().unique(maintain_order=True).to_list()
        return cls(source, by_context, len(products), len(rows) - len(known), unknown_items)

    def scorer(self, context: str, by: str) -> ListedScorer | None:
        """A market's lists in one order, or in the only one that they have. None if it has no lists."""
        rows = self.by_context.get(context, self.by_context.get(None))
        if rows is None:
            return None
        in_order = rows.filter(pl.col("by").fill_null(by) == by)
        return ListedScorer(rows if in_order.is_empty() else in_order, self.nodes)

    def require_any_of(self, contexts: list[str]) -> None:
        """Refuse lists that are for none of these markets."""
        if self.by_context.keys().isdisjoint([None, *contexts]):
            raise UserError(
                f"{self.source} has lists for {listing(self.by_context, 6)}, and the run is evaluated on "
                f"{listing(contexts, 6)}. Use those names, or leave out the context column."
            )


def _order_keys(table: pl.DataFrame, source: str) -> pl.Series:
    """A number for each row, which is lowest for the first partner of a list."""
    for column, sign in (("rank", 1), ("score", -1)):
        if column in table:
            if table[column].has_nulls():
                raise UserError(f"{source} has a row with no {column}. Fill it in, or leave out the column.")
            return sign * parse_numbers(table[column], source)
    return pl.int_range(len(table), eager=True)

"""The products of a dataset: the link between users' item keys and node ids."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from good_sharding.spelling import plain_spelling

# Building a hash table of all products pays only for a query of more than this fraction of them.
HASHED_FRACTION = 1 / 16
# In a bipartite graph, the nodes that links start from have this type, and this prefix to their ids.
SRC_TYPE = "src"
SRC_PREFIX = "src:"


@dataclass(frozen=True)
class Products:
    """The table of a dataset's products. A product's node id is its row in `table`."""

    table: (
        pl.DataFrame
    )  # item, name and type; then, if the catalogue gave them, category and any others, as text
    aliases: pl.DataFrame  # alias, item: variants and other spellings that stand for a product

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def type_ids(self) -> NDArray[np.int64]:
        """Each node's type as [N], numbered from 0 in order of the types' names."""
        if not self.table["type"].count():
            return np.zeros(len(self), np.int64)  # which takes no memory while it is only read
        return np.array(self.table["type"].fill_null("").rank("dense") - 1, np.int64)

    @cached_property
    def category_ids(self) -> NDArray[np.int64]:
        """Each node's category as [N], numbered from 0 in order of their names, or -1 if it has none."""
        if "category" not in self.table:
            return np.full(len(self), -1)
        ranks = self.table["category"].rank("dense").cast(pl.Int64)
        return np.array(ranks.fill_null(0) - 1, np.int64)

    def node_ids(self, item_keys: pl.Series) -> pl.Series:
        """The node id of each item key, or null where there is no such product.

        An unknown `123.0` is taken for `123`, as spreadsheets turn ids into floats.
        """
        node_ids = self._find(item_keys)
        if not node_ids.has_nulls():
            return node_ids
        return node_ids.fill_null(self._find(plain_spelling(item_keys)))

    @cached_property
    def is_bipartite(self) -> bool:
        """Whether the ids of `src` and of `dst` name different nodes."""
        sources = self.table.filter(type=SRC_TYPE)["item"]
        return len(sources) > 0 and bool(sources.str.to_lowercase().str.starts_with(SRC_PREFIX).all())

    def as_sources(self, item_keys: pl.Series) -> pl.Series:
        """The keys under which the ids in a user's `src` column are stored."""
        return item_keys.str.replace(f"(?i)^({SRC_PREFIX})?", SRC_PREFIX) if self.is_bipartite else item_keys

    def source_keys(self, node_ids: NDArray[np.int64] | None = None) -> pl.Series:
        """The ids that a `src` column would have for these nodes, or for all, less any that are no `src`."""
        nodes = self.table if node_ids is None else self.table[node_ids]
        return _without_prefix(nodes.filter(type=SRC_TYPE)["item"]) if self.is_bipartite else nodes["item"]

    def save(self, folder: Path) -> None:
        """Write the products and their aliases into `folder`, as two Parquet files."""
        self.table.write_parquet(folder / "products.parquet")
        self.aliases.write_parquet(folder / "aliases.parquet")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the products that `save` wrote into `folder`."""
        return cls(
            table=pl.read_parquet(folder / "products.parquet", glob=False),
            aliases=pl.read_parquet(folder / "aliases.parquet", glob=False),
        )

    def _find(self, item_keys: pl.Series) -> pl.Series:
        """Look the keys up exactly as they are spelled: many by hashing, and few by binary search."""
        known_keys, node_ids = self._sorted_index
        if len(item_keys) > HASHED_FRACTION * len(known_keys):
            return item_keys.replace_strict(known_keys, node_ids, default=None)
        nearest = known_keys.search_sorted(item_keys).clip(upper_bound=len(known_keys) - 1)
        is_unknown = known_keys.gather(nearest).ne_missing(item_keys)
        return node_ids.gather(nearest).set(is_unknown, None).alias(item_keys.name)

    @cached_property
    def _sorted_index(self) -> tuple[pl.Series, pl.Series]:
        """Every item key and alias in sorted order, and the node id of each."""
        numbered = self.table.select("item").with_row_index("node_id")
        if self.aliases.is_empty() and numbered["item"].is_sorted():
            return numbered["item"], numbered["node_id"].cast(pl.Int64)
        aliased = self.aliases.join(numbered, on="item").select(item="alias", node_id="node_id")
        index = pl.concat([numbered.select("item", "node_id"), aliased]).sort("item")
        return index["item"], index["node_id"].cast(pl.Int64)


def _without_prefix(item_keys: pl.Series) -> pl.Series:
    return item_keys.str.replace(f"(?i)^{SRC_PREFIX}", "")

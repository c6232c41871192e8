"""The products of a dataset: the link between users' item keys and node ids."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray


@dataclass(frozen=True)
class Products:
    """A product's node id is its row in `table`."""

    table: pl.DataFrame  # item, name, type
    aliases: pl.DataFrame  # alias, item: variants and other spellings that stand for a product

    def __len__(self) -> int:
        return len(self.table)

    @property
    def type_ids(self) -> NDArray[np.int64]:
        """Each node's type, numbered from 0 in order of name."""
        return np.array(self.table["type"].fill_null("").rank("dense") - 1, np.int64)

    def node_ids(self, item_keys: pl.Series) -> pl.Series:
        """The node id of each key, or null where there is no such product. An unknown 123.0 is 123."""
        found = self._find(item_keys)
        return (
            found.fill_null(self._find(item_keys.str.replace(r"^(\d+)\.0$", "$1")))
            if found.has_nulls()
            else found
        )

    def _find(self, item_keys: pl.Series) -> pl.Series:
        keys, node_ids = self._lookup
        if len(item_keys) > len(keys) // 16:
            return item_keys.replace_strict(keys, node_ids, default=None)
        places = keys.search_sorted(item_keys).clip(upper_bound=len(keys) - 1)  # spares building a hash table
        return (
            node_ids.gather(places).set(keys.gather(places).ne_missing(item_keys), None).alias(item_keys.name)
        )

    @cached_property
    def _lookup(self) -> tuple[pl.Series, pl.Series]:
        numbered = self.table.select("item").with_row_index("node_id")
        aliased = self.aliases.join(numbered, on="item").select(item="alias", node_id="node_id")
        every = pl.concat([numbered.select("item", "node_id"), aliased]).sort("item")
        return every["item"], every["node_id"].cast(pl.Int64)

    def save(self, folder: Path) -> None:
        self.table.write_parquet(folder / "products.parquet")
        self.aliases.write_parquet(folder / "aliases.parquet")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(
            *(pl.read_parquet(folder / f"{name}.parquet", glob=False) for name in ("products", "aliases"))
        )

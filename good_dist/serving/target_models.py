"""The models of a forecast's targets, each of which is made when a request first needs it."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import polars as pl
import torch
from cachetools import LRUCache
from torch import Tensor

from good_dist.retrieval.exportable import TargetScorers
from good_dist.retrieval.type_constraints import TypeConstraints
from good_dist.serving.cold_start import needs_cold_start
from good_dist.serving.target_model import TargetModel
from good_sharding.products import Products

# A model holds tensors over the whole catalogue, so the larger that is, the fewer models are kept.
KEPT_NODES = 2**20
MIN_KEPT = 2
MAX_KEPT = 128

_KEPT_LOCK = threading.Lock()  # a server asks from several threads


class TargetModels(Mapping[str, TargetModel]):
    """Each target's model, by its context. Only those that were used last are kept."""

    def __init__(
        self, contexts: Sequence[str], scorers: TargetScorers, linked_types: Tensor, products: Products
    ) -> None:
        """`linked_types` is [targets, T, T], or [1, T, T] if all targets have the same type constraints."""
        self.products = products
        self.contexts = list(contexts)
        self.names = pl.Series(self.contexts, dtype=pl.String)
        self.device = linked_types.device
        self.scorers = scorers
        self.linked_types = linked_types
        self.indices = {context: index for index, context in enumerate(contexts)}
        self.capacity = min(max(KEPT_NODES // len(products), MIN_KEPT), MAX_KEPT)
        self._types = torch.from_numpy(products.type_ids).to(self.device)
        self._categories = torch.from_numpy(products.category_ids).to(self.device)
        self._kept: LRUCache[str, TargetModel] = LRUCache(self.capacity)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[str]:
        return iter(self.indices)

    def __contains__(self, context: object) -> bool:
        return context in self.indices

    def __getitem__(self, context: str) -> TargetModel:
        with _KEPT_LOCK:
            model = self._kept.get(context)
        if model is None:
            model = self._make(self.indices[context])
            with _KEPT_LOCK:
                self._kept[context] = model
        return model

    @cached_property
    def has_rates(self) -> bool:
        """Whether the scores are log rates."""
        return self.scorers.expected_baskets(0) is not None

    @cached_property
    def has_cold_start(self) -> bool:
        """Whether some target has products with no history. Scorers made on demand all have the same."""
        return any(needs_cold_start(scorer) for scorer in self.scorers.probes())

    def _make(self, index: int) -> TargetModel:
        linked_types = self.linked_types.expand(len(self), -1, -1)[index]
        return TargetModel(self.scorers[index], TypeConstraints(self._types, linked_types), self._categories)

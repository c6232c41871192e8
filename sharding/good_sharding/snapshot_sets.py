"""The names of snapshots, and sets and mappings of them that hold a million in a few arrays."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

# A static context has no seasons. In their place it has a snapshot for each split, and one of all its edges.
TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
SPLITS = (TRAIN, VALIDATION, TEST)
WHOLE = "all"
# Where seasons are stored as numbers, these stand for the snapshots of a static context.
STATIC_SEASONS = {TRAIN: -4, VALIDATION: -3, TEST: -2, WHOLE: -1}

_STATIC_NAMES = {number: name for name, number in STATIC_SEASONS.items()}
_CONTEXT_STRIDE = 2**32  # a snapshot's code is its context's index times this, plus its season's number
_NO_CODE = -_CONTEXT_STRIDE

Value = TypeVar("Value")


class Snapshot(NamedTuple):
    """The name of one graph of a dataset."""

    context: str
    season: int | str  # counted from 0; in a static context, a split or `WHOLE`

    def to_json(self) -> dict[str, Any]:
        """The fields under their stored names."""
        return {"context": self.context, "season": self.season}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read what `to_json` wrote, and ignore any other fields."""
        return cls(context=stored["context"], season=stored["season"])


class SnapshotSet(Set[Snapshot]):
    """S snapshots in order of context and season. A snapshot's **position** is its place in that order.

    `context_ids` [S] index `contexts`, and `seasons` [S] are numbers, as in `STATIC_SEASONS`.
    """

    def __init__(self, contexts: Sequence[str], context_ids: NDArray[Any], seasons: NDArray[Any]) -> None:
        self.contexts = contexts
        self.context_ids = context_ids
        self.seasons = seasons
        self._first_codes = {context: index * _CONTEXT_STRIDE for index, context in enumerate(contexts)}
        self._codes = context_ids.astype(np.int64) * _CONTEXT_STRIDE + seasons

    @classmethod
    def of_rows(cls, contexts: Sequence[str], rows: pl.DataFrame) -> tuple[Self, NDArray[np.int32]]:
        """The snapshots of `context,season` rows that are in their order, and the position of each row's."""
        positions = rows.select(pl.struct("context", "season").rle_id().cast(pl.Int32)).to_series().to_numpy()
        first_rows = rows.select("context", "season")[np.flatnonzero(np.diff(positions, prepend=-1))]
        context_ids = first_rows["context"].cast(pl.String).cast(pl.Enum(contexts)).to_physical()
        return cls(contexts, context_ids.to_numpy(), first_rows["season"].to_numpy()), positions

    def __len__(self) -> int:
        return len(self._codes)

    def __iter__(self) -> Iterator[Snapshot]:
        for context_id, season in zip(self.context_ids.tolist(), self.seasons.tolist(), strict=True):
            yield Snapshot(self.contexts[context_id], _STATIC_NAMES.get(season, season))

    def __contains__(self, snapshot: object) -> bool:
        return isinstance(snapshot, tuple) and self.position(snapshot) >= 0

    def position(self, snapshot: tuple[Any, ...]) -> int:
        """The position of a snapshot, or -1 if it is not in the set."""
        code = self._code(*snapshot)
        codes = self._codes.data  # whose items are Python's integers, which compare faster than NumPy's
        position = bisect_left(codes, code)
        return position if position < len(codes) and codes[position] == code else -1

    def positions(self, snapshots: Iterable[Snapshot]) -> NDArray[np.int64]:
        """The position of each of `snapshots`, or -1 where it is not in the set, which must not be empty."""
        codes = np.array([self._code(context, season) for context, season in snapshots], np.int64)
        positions = np.searchsorted(self._codes, codes)
        return np.where(self._codes.take(positions, mode="clip") == codes, positions, -1)

    def subset(self, is_kept: NDArray[np.bool_]) -> "SnapshotSet":
        """The snapshots that this mask [S] marks."""
        return SnapshotSet(self.contexts, self.context_ids[is_kept], self.seasons[is_kept])

    def intersection(self, snapshots: Iterable[Snapshot]) -> frozenset[Snapshot]:
        """Those of `snapshots` that are in the set."""
        return frozenset(filter(self.__contains__, snapshots))

    @classmethod
    def _from_iterable(cls, snapshots: Iterable[Any]) -> frozenset[Any]:
        """What the operators of `Set`, such as `&` and `-`, return."""
        return frozenset(snapshots)

    def _code(self, context: str, season: int | str) -> int:
        if context not in self._first_codes:
            return _NO_CODE
        if isinstance(season, str):
            return self._first_codes[context] + STATIC_SEASONS[season]
        return self._first_codes[context] + int(season) if season >= 0 else _NO_CODE


class SnapshotMapping(Mapping[Snapshot, Value]):
    """A value for each snapshot of a set, which is made from the snapshot's position when it is asked for."""

    def __init__(self, snapshots: SnapshotSet, value_at: Callable[[int], Value]) -> None:
        self._snapshots = snapshots
        self._value_at = value_at

    def __len__(self) -> int:
        return len(self._snapshots)

    def __iter__(self) -> Iterator[Snapshot]:
        return iter(self._snapshots)

    def __contains__(self, snapshot: object) -> bool:
        return snapshot in self._snapshots

    def __getitem__(self, snapshot: Snapshot) -> Value:
        position = self._snapshots.position(snapshot)
        if position < 0:
            raise KeyError(snapshot)
        return self._value_at(position)

"""The interface of a model's scorer, which an export stores and serves."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import torch
from torch import Tensor

from good_dist.retrieval.interface import Scorer
from good_sharding.errors import UserError


class ExportableScorer(Scorer):
    """One target's scorer, which saves and loads itself.

    An export has a scorer for each target. The tensors that belong to one target alone are its head, and the
    first scorer also stores whatever all of them have in common.
    """

    @property
    @abstractmethod
    def device(self) -> torch.device:
        """The device of the scorer's tensors, on which it also expects node ids."""

    @property
    def has_history(self) -> Tensor | None:
        """Boolean [N]: the products that the model has seen sold or linked. None if it does not tell."""
        return None

    @property
    def has_content(self) -> Tensor | None:
        """Boolean [N]: the products that the model can place by their features. None if it does not tell."""
        return None

    @property
    def leans_on(self) -> dict[str, float]:
        """The markets that the target listens to most, in that order, with their shares of attention."""
        return {}

    def probabilities(self, scores: Tensor) -> Tensor:
        """Map scores of pairs to [0, 1], by default by a sigmoid.

        The result is in fp64, as fp32 would tie confident scores at 1.
        """
        return scores.double().sigmoid()

    def cart_probabilities(self, scores: Tensor) -> Tensor:
        """Map the scores [C, N] of `carts.score_carts` to [0, 1] in fp64, keeping their order."""
        return scores.double().sigmoid()

    @abstractmethod
    def head(self) -> dict[str, Tensor]:
        """Return the tensors of this target alone, under their names in an export, which have no dot."""

    def save_shared(self, folder: Path) -> dict[str, Any]:
        """Write what all targets share into the export's folder. Return any entries for its manifest."""
        return {}

    @classmethod
    @abstractmethod
    def load(
        cls,
        folder: Path,
        manifest: Mapping[str, Any],
        heads: Sequence[dict[str, Tensor]],
        device: torch.device,
    ) -> "Sequence[ExportableScorer] | TargetScorers":
        """Rebuild the scorer of each target of an export, from its head and what `save_shared` wrote."""

    def reasons(self, src: Tensor, dst: Tensor, row: Tensor, rows: int) -> pl.Series:
        """Return a text for each of `rows` results, which says where its pairs were bought together.

        The pair (src[i], dst[i]) belongs to result row[i]. A basket's result has a pair for each product.
        """
        raise UserError(
            "This model keeps no evidence on pairs, so it has no reasons to give. The default model has."
        )


class ExpectedBaskets(NamedTuple):
    """The baskets that a target is expected to have in the season, as in `Demand`."""

    baskets: float
    is_assumed: bool


class TargetScorers:
    """The scorer of each label of a window, or of each target of a forecast.

    This class holds them all. A subclass for thousands of targets makes each when it is asked for, which
    costs a pass over the catalogue and, in training, collectives. So take only the scorers that you need, in
    the same order on every rank, and keep few. The other methods make no scorer.
    """

    def __init__(self, scorers: Sequence[ExportableScorer]) -> None:
        self._scorers = scorers

    @classmethod
    def of(cls, scorers: "Sequence[ExportableScorer] | TargetScorers") -> "TargetScorers":
        """Wrap a plain list of scorers, which is all that most families make."""
        return scorers if isinstance(scorers, TargetScorers) else TargetScorers(scorers)

    def __len__(self) -> int:
        return len(self._scorers)

    def __getitem__(self, index: int) -> ExportableScorer:
        return self._scorers[index]

    def __iter__(self) -> Iterator[ExportableScorer]:
        return (self[index] for index in range(len(self)))

    def probes(self) -> Sequence[ExportableScorer]:
        """Enough of the scorers to have used every weight of the model."""
        return self._scorers

    def expected_baskets(self, index: int) -> ExpectedBaskets | None:
        """A target's volume, or None unless the scores are log rates."""
        demand = self._scorers[index].demand
        return ExpectedBaskets(demand.baskets, demand.is_assumed) if demand else None

    def leans_on(self, index: int) -> dict[str, float]:
        """The `ExportableScorer.leans_on` of a target."""
        return self._scorers[index].leans_on

    def head(self, index: int) -> dict[str, Tensor]:
        """The `ExportableScorer.head` of a target."""
        return self._scorers[index].head()

    def save_shared(self, folder: Path) -> dict[str, Any]:
        """Write what all targets share into an export's folder. Return any entries for its manifest."""
        return self._scorers[0].save_shared(folder)

"""Metrics that weigh a listed partner by how often it was bought with the query, and not only by whether.

Ties count as if they were broken at random, so that a constant scorer gets what chance would.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.evaluation.measurements import Measurement, RatioOfSums
from good_dist.evaluation.metrics import LIST_LENGTH
from good_dist.evaluation.ranking import NO_PARTNER, discounts, expected_gains
from good_dist.retrieval.demand import affinity


class HeldOutGains(NamedTuple):
    """What each node gains in the lists of Q queries, and what the best possible lists do in all."""

    counts: Tensor  # [Q, N] the held-out baskets of each pair
    excess: Tensor  # [Q, N] their affinity
    ideal_by_baskets: Tensor  # [Q]
    ideal_by_affinity: Tensor  # [Q]

    @classmethod
    def of(cls, counts: Tensor, chance: Tensor, is_forbidden: Tensor) -> "HeldOutGains":
        """From the held-out counts, those that chance would give, and the nodes that may not be listed."""
        excess = affinity(counts, chance)
        return cls(counts, excess, _ideal_gains(counts, is_forbidden), _ideal_gains(excess, is_forbidden))


class ListGains(NamedTuple):
    """For each of Q queries, Σₖ gainₖ / log₂(k + 1) over its list, and over its best possible list."""

    by_baskets: Tensor  # [Q] the list is by score, and a partner's gain is the pair's held-out count
    ideal_by_baskets: Tensor  # [Q]
    by_affinity: Tensor  # [Q] the list is by forecast affinity, and the gain is the held-out affinity
    ideal_by_affinity: Tensor  # [Q]
    partners: Tensor  # [Q, LIST_LENGTH] the lists by affinity, as indices among the candidates, or NO_PARTNER

    @classmethod
    def zeros(cls, queries: Tensor, candidate_count: int) -> "ListGains":
        """Rows of zeros for `queries` [Q], of which each rank fills in its own."""
        return cls(
            by_baskets=torch.zeros_like(queries, dtype=torch.float64),
            ideal_by_baskets=torch.zeros_like(queries, dtype=torch.float64),
            by_affinity=torch.zeros_like(queries, dtype=torch.float64),
            ideal_by_affinity=torch.zeros_like(queries, dtype=torch.float64),
            partners=queries.new_zeros(len(queries), min(LIST_LENGTH, candidate_count)),
        )

    @classmethod
    def from_scores(cls, scores: Tensor, affinities: Tensor, held_out: HeldOutGains) -> "ListGains":
        """Rank by `scores` and by `affinities`, both [Q, N]. A node that may not be listed has -inf."""
        by_score = _top(scores)
        by_affinity = by_score if affinities is scores else _top(affinities)
        top_affinities, partners = by_affinity
        return cls(
            by_baskets=_discounted_gains(scores, held_out.counts, *by_score),
            ideal_by_baskets=held_out.ideal_by_baskets,
            by_affinity=_discounted_gains(affinities, held_out.excess, *by_affinity),
            ideal_by_affinity=held_out.ideal_by_affinity,
            partners=partners.where(top_affinities.isfinite(), NO_PARTNER),
        )


@dataclass(frozen=True)
class CountedLists:
    """The lists of Q queries, each of which has a held-out link, measured against the held-out counts."""

    queries: Tensor  # [Q] node ids
    gains: ListGains

    def baskets(self) -> RatioOfSums:
        """The discounted baskets of all lists over those of the best lists. Best sellers count most."""
        return RatioOfSums.of(self.gains.by_baskets, self.gains.ideal_by_baskets, self.queries)

    def affinity(self) -> RatioOfSums:
        """The same for the baskets beyond chance, which a list of best sellers does not earn."""
        return RatioOfSums.of(self.gains.by_affinity, self.gains.ideal_by_affinity, self.queries)

    def quality(self) -> Measurement:
        """The mean of `baskets` and `affinity`."""
        return Measurement((self.baskets().value + self.affinity().value) / 2)


def _top(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The scores [Q, K] of each row's list, and its partners."""
    return scores.topk(min(LIST_LENGTH, scores.shape[1]), dim=1)


def _discounted_gains(scores: Tensor, gains: Tensor, top_scores: Tensor, partners: Tensor) -> Tensor:
    """The discounted gain [Q] of the `_top` lists of `scores` [Q, N]. Empty ranks gain 0."""
    by_rank = expected_gains(scores, gains, top_scores, partners).where(top_scores.isfinite(), 0)
    return by_rank @ discounts(by_rank)


def _ideal_gains(gains: Tensor, is_forbidden: Tensor) -> Tensor:
    """The discounted gain [Q] of the lists that are in the order of `gains` [Q, N] themselves."""
    best, _ = _top(gains.masked_fill(is_forbidden, -torch.inf))
    by_rank = best.double().nan_to_num(neginf=0)
    return by_rank @ discounts(by_rank)

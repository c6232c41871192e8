"""A shop's rules for its lists. They apply before the cut to top-k, so that lists stay full.

To add a rule, subclass `Rule`, and give it a key in `RULES`, in `rule_files.py`.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from good_dist.retrieval.carts import Carts
from good_dist.retrieval.demand import UNRANKED

PINNED = 1e30  # the key of the first pinned product, which no other key comes near
CANDIDATES_PER_RANK = 16  # how far down quotas first look, and by what factor further if that is too short


class Rule:
    """One rule, which overrides the steps that it needs.

    The `subjects` of Q lists are the products that each is for: one, those of a cart, or none.
    """

    has_quota = False  # whether it overrides `is_crowded_out`

    def in_market(self, context: str) -> "Rule":
        """The rule as it applies to one target."""
        return self

    def forbid(self, scores: Tensor, subjects: Carts) -> None:
        """Set to -inf, in place, the scores [Q, N] of the products that a list may not hold."""

    def reorder(self, keys: Tensor, subjects: Carts, are_logs: bool) -> Tensor:
        """Return new keys [Q, N] to order the lists by. A forbidden product must keep its -inf."""
        return keys

    def is_crowded_out(self, listed: Tensor, candidates: Tensor) -> Tensor:
        """Boolean [Q, M]: the candidates that may no longer follow, now that `listed` [Q, R] got its last."""
        raise NotImplementedError


@dataclass(frozen=True)
class Exclude(Rule):
    """Some products are in no list."""

    is_excluded: Tensor  # [N]

    def forbid(self, scores: Tensor, subjects: Carts) -> None:
        scores.masked_fill_(self.is_excluded, -torch.inf)


@dataclass(frozen=True)
class Stock(Rule):
    """A market lists only what it has in stock."""

    everywhere: Tensor  # boolean [N]
    by_market: Mapping[str, Tensor]  # the node ids that some markets have besides

    def in_market(self, context: str) -> Rule:
        is_sold_out = ~self.everywhere
        if context in self.by_market:
            is_sold_out[self.by_market[context]] = False
        elif self.by_market and is_sold_out.all():
            warnings.warn("A market that is not in the stock's context column gets no lists.", stacklevel=1)
        return Exclude(is_sold_out)


@dataclass(frozen=True)
class NeverSame(Rule):
    """No partner is of the product's own group, such as its category, or of that of any product in a cart."""

    groups: Tensor  # [N]: each product's group, or -1 if it has none

    def forbid(self, scores: Tensor, subjects: Carts) -> None:
        own_groups = self.groups[subjects.node_ids]
        is_own = scores.new_zeros(len(scores), int(self.groups.max()) + 2, dtype=torch.bool)
        is_own[subjects.cart_index, own_groups] = own_groups >= 0
        scores.masked_fill_(is_own[:, self.groups], -torch.inf)


@dataclass(frozen=True)
class AtMost(Rule):
    """A list holds at most `limit` products of one group, such as a category."""

    groups: Tensor  # [N]: each product's group, or -1 if it has none
    limit: int
    has_quota = True

    def is_crowded_out(self, listed: Tensor, candidates: Tensor) -> Tensor:
        listed_groups = self.groups[listed]
        last_group = listed_groups[:, -1:]
        is_full = (listed_groups == last_group).sum(1, keepdim=True) >= self.limit
        return is_full & (last_group >= 0) & (self.groups[candidates] == last_group)


@dataclass(frozen=True)
class Weigh(Rule):
    """What orders a list is multiplied by each partner's weight, such as its margin."""

    weights: Tensor  # [N]. A product with no positive weight comes after the others

    def reorder(self, keys: Tensor, subjects: Carts, are_logs: bool) -> Tensor:
        # A negative affinity is divided instead, so that more weight never costs a product its rank.
        weighed = keys + self.weights.log() if are_logs else keys * self.weights.pow(keys.sign())
        return weighed.where(self.weights > 0, UNRANKED / 2).where(keys > UNRANKED, keys)


@dataclass(frozen=True)
class Pin(Rule):
    """Some products come first, in a given order, in every list or in those of given products."""

    everywhere: Tensor  # node ids
    by_product: Mapping[int, Tensor]  # node ids, by the node id of the list's subject

    def reorder(self, keys: Tensor, subjects: Carts, are_logs: bool) -> Tensor:
        keys = keys.clone()
        self._pin(keys, self.everywhere)
        for row, node_id in zip(subjects.cart_index.tolist(), subjects.node_ids.tolist(), strict=True):
            if node_id in self.by_product:
                self._pin(keys[row : row + 1], self.by_product[node_id])
        return keys

    @staticmethod
    def _pin(keys: Tensor, node_ids: Tensor) -> None:
        pinned = PINNED / torch.arange(1, len(node_ids) + 1, dtype=keys.dtype, device=keys.device)
        keys[:, node_ids] = pinned.where(keys[:, node_ids] > -torch.inf, -torch.inf)


@dataclass(frozen=True)
class Rules:
    """All of a shop's rules, in the order in which they apply."""

    rules: Sequence[Rule] = ()
    files: Sequence[Path] = ()  # that they were read from, which a server watches

    def __bool__(self) -> bool:
        return bool(self.rules)

    def __add__(self, other: "Rules") -> "Rules":
        return Rules([*self.rules, *other.rules], [*self.files, *other.files])

    def in_market(self, context: str) -> "Rules":
        """The rules as they apply to one target."""
        return Rules([rule.in_market(context) for rule in self.rules])

    def forbid(self, scores: Tensor, subjects: Carts) -> Tensor:
        """Set to -inf, in place, the scores [Q, N] of the products that a list may not hold."""
        for rule in self.rules:
            rule.forbid(scores, subjects)
        return scores

    def reorder(self, keys: Tensor, subjects: Carts, are_logs: bool) -> Tensor:
        """Return the keys [Q, N] that order the lists under the rules."""
        for rule in self.rules:
            keys = rule.reorder(keys, subjects, are_logs)
        return keys

    def top_k(self, keys: Tensor, subjects: Carts, top: int, are_logs: bool) -> tuple[Tensor, Tensor]:
        """Return each list's node ids [Q, top] by its keys [Q, N], and which of those ranks are filled."""
        keys = self.reorder(keys, subjects, are_logs)
        quotas = [rule for rule in self.rules if rule.has_quota]
        if quotas:
            return _top_k_within_quotas(keys, top, quotas, CANDIDATES_PER_RANK * top)
        best = keys.topk(top)
        return best.indices, best.values > -torch.inf


def _top_k_within_quotas(keys: Tensor, top: int, quotas: Sequence[Rule], count: int) -> tuple[Tensor, Tensor]:
    """Go down each list's `count` best, and take those that the quotas still have room for."""
    best_keys, candidates = keys.topk(min(count, keys.shape[1]))
    is_open = best_keys > -torch.inf
    has_more = is_open[:, -1] & (count < keys.shape[1])
    node_ids = candidates.new_zeros(len(keys), top)
    is_filled = is_open.new_zeros(len(keys), top)
    for rank in range(top):
        is_filled[:, rank], first = is_open.max(1)
        node_ids[:, rank] = candidates.gather(1, first[:, None])[:, 0]
        is_open.scatter_(1, first[:, None], False)
        for quota in quotas:
            is_open &= ~quota.is_crowded_out(node_ids[:, : rank + 1], candidates)

    is_short = has_more & ~is_filled[:, -1]
    if is_short.any():
        deeper = _top_k_within_quotas(keys[is_short], top, quotas, CANDIDATES_PER_RANK * count)
        node_ids[is_short], is_filled[is_short] = deeper
    return node_ids, is_filled

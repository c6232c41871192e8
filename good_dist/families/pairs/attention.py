"""Attention over the past: how much each basket counts, by its age, its size and its market."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class BasketGroups:
    """The groups of past baskets, as the context that is predicted sees them. Every field starts with [G]."""

    age: Tensor  # in seasons
    log_basket_size: Tensor  # in an edge list: 1 for outgoing edges, -1 for incoming and 0 for undirected
    log_market_size: Tensor  # of the baskets that the group's context has in the whole history
    baskets: Tensor  # how many baskets, or edges, the group has
    mean_sales: Tensor  # the group's sales per product that has sold at all
    input_index: Tensor  # of the group's context among the task's inputs, or 0 unless `is_source`
    is_source: Tensor  # the group is of a source market, which is an input that is not left out
    is_own_history: Tensor  # the group is of the predicted context's own past
    resemblance: Tensor  # [G, resemblances]: as in `MarketTable.resemblance`


class Head(NamedTuple):
    """An attention head at the start of training.

    It weighs a basket by exp(-decay · age) · basket size^basket_exponent · market size^market_exponent.
    """

    decay: float = 0.0  # per season
    basket_exponent: float = 0.0
    market_exponent: float = 0.0
    reads_own_history: bool = False  # if not, it reads the source markets


# The heads start far apart, so that differences between them tell a product's trend and kind of basket.
INITIAL_SALES_HEADS = (
    Head(),  # the plain count
    Head(decay=1.4),
    Head(decay=4.0),
    Head(decay=14.0),  # the last few days
    Head(decay=1.4, basket_exponent=1.0),  # about the degree
    Head(decay=1.4, basket_exponent=-1.0),
    Head(decay=0.3, market_exponent=-1.0),  # every market alike
    Head(decay=2.0, market_exponent=-1.0),
    Head(decay=1.0, basket_exponent=0.7, market_exponent=-0.7),
    Head(reads_own_history=True),
    Head(decay=2.0, reads_own_history=True),
    Head(decay=1.0, basket_exponent=0.7, reads_own_history=True),
)
INITIAL_PAIR_HEADS = (
    Head(decay=0.3),
    Head(decay=0.5, basket_exponent=-1.0),
    Head(decay=3.0, basket_exponent=-0.5, market_exponent=-0.3),
    Head(decay=0.5, basket_exponent=0.3, market_exponent=-1.0),
    Head(decay=0.7, basket_exponent=-0.3, reads_own_history=True),
)
SALES_HEADS = len(INITIAL_SALES_HEADS)
PAIR_HEADS = len(INITIAL_PAIR_HEADS)
# The sales heads whose totals tell the network how much history there is of each kind.
SOURCE_VOLUME_HEAD = 0
OWN_VOLUME_HEAD = SALES_HEADS - 1
DEGREE_HEAD = 4  # the sales head from which a forecast of a product's share starts

INITIAL_RESEMBLANCE_SLOPES = (4.0, 4.0, 2.5)  # of each of `MarketTable.resemblance`

AGE_OFFSET = 0.05  # in seasons. It keeps the logarithm of the newest baskets' age finite
MASKED_LOGIT = -1e4  # not -inf, as the softmax of a head that has nothing to read would be NaN


class ByHead(NamedTuple):
    """Values for each attention head, by what the head is for."""

    sales: Tensor  # [..., SALES_HEADS]: these heads weigh a product's sales, as inputs of its encoding
    pairs: Tensor  # [..., PAIR_HEADS]: these weigh a pair's co-occurrences, as evidence for the decoder

    @classmethod
    def split(cls, values: Tensor) -> "ByHead":
        """Name the parts of `values` [..., K], which are attention weights or sums under them."""
        return cls(*values.split([SALES_HEADS, PAIR_HEADS], dim=-1))


class BasketAttention(nn.Module):
    """Gives the weight w [G, K] of one basket of each group, under each head.

        w_gk ∝ exp(θ_k · x_g + a_k[context_g] + b_k[target, context_g] + c_k · r[target, context_g])
        x_g = (-age, log basket size, log market size, -log age)

    r is how like the target the context is, by `data.markets` and `task.like`. A head reads either the source
    markets, or the target's own history, for which it has no a, b and c. Its weights add up over all baskets
    to their effective number, (Σ w)² / Σ w², so that a weighted count is about as reliable as a plain count
    of the same size. In a pooled task, a context here is a pool, and there is no target.
    """

    initial_slopes: Tensor
    reads_own_history: Tensor

    def __init__(self, inputs: int, targets: int, has_resemblance: bool = False) -> None:
        super().__init__()
        heads = INITIAL_SALES_HEADS + INITIAL_PAIR_HEADS
        slopes = torch.tensor(
            [(head.decay, head.basket_exponent, head.market_exponent, 0.0) for head in heads]
        )
        reads_own_history = torch.tensor([head.reads_own_history for head in heads])
        self.register_buffer("initial_slopes", slopes)
        self.register_buffer("reads_own_history", reads_own_history, persistent=False)
        # θ is learned as an offset, so that weight decay pulls it towards its initial value.
        self.slope_offsets = nn.Parameter(torch.zeros_like(slopes))
        # Row 0 is a, which all targets share, and row 1 + t is b for target t.
        self.context_biases = nn.Parameter(torch.zeros(1 + targets, inputs, len(heads)))
        self.resemblance_offsets = None
        if has_resemblance:
            self.resemblance_offsets = nn.Parameter(torch.zeros(len(INITIAL_RESEMBLANCE_SLOPES), len(heads)))

    def forward(self, groups: BasketGroups, target_index: int | None) -> Tensor:
        """The weights [G, K], which `ByHead.split` names. With no `target_index`, b is left out."""
        log_age = (groups.age + AGE_OFFSET).log()
        x = torch.stack([-groups.age, groups.log_basket_size, groups.log_market_size, -log_age], dim=1)
        slopes = self.initial_slopes + self.slope_offsets
        biases = self.context_biases[0]
        if target_index is not None:
            biases = biases + self.context_biases[1 + target_index]
        biases = biases[groups.input_index]
        if self.resemblance_offsets is not None:
            resemblance_slopes = x.new_tensor(INITIAL_RESEMBLANCE_SLOPES)[:, None] + self.resemblance_offsets
            biases = biases + groups.resemblance @ resemblance_slopes
        logits = x @ slopes.T + biases.masked_fill(self.reads_own_history, 0)

        is_read = torch.where(
            self.reads_own_history, groups.is_own_history[:, None], groups.is_source[:, None]
        )
        weights = logits.masked_fill(~is_read, MASKED_LOGIT).softmax(0).masked_fill(~is_read, 0)
        return weights * (groups.baskets @ weights) / (groups.baskets @ weights.square() + 1e-12)

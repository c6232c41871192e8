"""The attention over past baskets against its formula, written as plain loops in float64."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from good_dist.families.pairs.attention import (
    INITIAL_PAIR_HEADS,
    INITIAL_RESEMBLANCE_SLOPES,
    INITIAL_SALES_HEADS,
    OWN_VOLUME_HEAD,
    SOURCE_VOLUME_HEAD,
    BasketAttention,
    BasketGroups,
    ByHead,
)

HEADS = INITIAL_SALES_HEADS + INITIAL_PAIR_HEADS
GROUPS = 7


@pytest.fixture
def groups():
    """Four groups of three source markets, two of the target's own, and one of another target's."""

    def floats(*values):
        return torch.tensor(values, dtype=torch.float64)

    return BasketGroups(
        age=floats(0.01, 0.4, 1.5, 0.2, 0.1, 2.5, 0.3),
        log_basket_size=floats(2, 5, 3, 20, 4, 2, 6).log(),
        log_market_size=floats(130, 130, 7, 40, 25, 25, 9).log(),
        baskets=floats(100, 30, 7, 40, 5, 20, 9),
        mean_sales=torch.ones(GROUPS, dtype=torch.float64),
        input_index=torch.tensor([0, 0, 1, 2, 0, 0, 0]),
        is_source=torch.tensor([True, True, True, True, False, False, False]),
        is_own_history=torch.tensor([False, False, False, False, True, True, False]),
        resemblance=torch.stack(
            [
                floats(0.3, 0.3, -0.1, 0, 1, 1, 0),
                torch.linspace(0, 1, GROUPS).double(),
                floats(0, 0, 1.4, 0, 0, 0, 0),
            ],
            dim=1,
        ),
    )


def initial_attention():
    return BasketAttention(inputs=3, targets=2, has_resemblance=True).double().requires_grad_(False)


def trained_attention():
    attention = initial_attention()
    generator = torch.Generator().manual_seed(0)
    for weight in attention.parameters():
        weight.normal_(std=0.5, generator=generator)
    return attention


def weights_by_formula(attention, groups, target_index):
    weights = np.zeros((GROUPS, len(HEADS)))
    for k, head in enumerate(HEADS):
        offsets = attention.slope_offsets[k].tolist()
        is_read = groups.is_own_history if head.reads_own_history else groups.is_source
        for g in is_read.nonzero()[:, 0].tolist():
            logit = -(head.decay + offsets[0]) * groups.age[g]
            logit += (head.basket_exponent + offsets[1]) * groups.log_basket_size[g]
            logit += (head.market_exponent + offsets[2]) * groups.log_market_size[g]
            logit -= offsets[3] * math.log(groups.age[g] + 0.05)
            if not head.reads_own_history:
                logit += attention.context_biases[0, groups.input_index[g], k]
                slopes = torch.tensor(INITIAL_RESEMBLANCE_SLOPES) + attention.resemblance_offsets[:, k]
                logit += groups.resemblance[g] @ slopes
                if target_index is not None:
                    logit += attention.context_biases[1 + target_index, groups.input_index[g], k]
            weights[g, k] = math.exp(logit)

        basket_weights = np.repeat(weights[:, k], groups.baskets.long().numpy())
        effective_baskets = basket_weights.sum() ** 2 / (basket_weights**2).sum()
        weights[:, k] *= effective_baskets / basket_weights.sum()
    return weights


@pytest.mark.parametrize("target_index", [None, 0, 1])
@pytest.mark.parametrize("build_attention", [initial_attention, trained_attention])
def test_attention_weights_equal_their_formula(groups, build_attention, target_index):
    attention = build_attention()
    expected = weights_by_formula(attention, groups, target_index)
    # The initial slopes are stored in float32.
    np.testing.assert_allclose(attention(groups, target_index), expected, rtol=1e-6)


def test_the_volume_heads_start_from_the_source_markets_plain_count_and_from_own_history(groups):
    groups = replace(groups, resemblance=0 * groups.resemblance)
    weights = ByHead.split(initial_attention()(groups, None)).sales
    torch.testing.assert_close(weights[:, SOURCE_VOLUME_HEAD], groups.is_source.double())
    assert (weights[:, OWN_VOLUME_HEAD] > 0).equal(groups.is_own_history)


def test_a_head_with_nothing_to_read_has_zero_weights_and_finite_gradients(groups):
    new_market = replace(groups, is_own_history=torch.zeros(GROUPS, dtype=torch.bool))
    attention = trained_attention().requires_grad_()
    weights = attention(new_market, None)
    weights.sum().backward()
    assert not weights[:, [head.reads_own_history for head in HEADS]].any()
    for weight in attention.parameters():
        assert weight.grad.isfinite().all()

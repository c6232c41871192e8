"""The decoder of good-pairs: a pair's logit, from its two nodes' encodings and its co-occurrences."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from good_dist.config.schema import ModelConfig
from good_dist.families.pairs.attention import PAIR_HEADS
from good_dist.families.pairs.encodings import FACTORS, Endpoint
from good_dist.families.pairs.markets.history import MARKET_PAIR_HEADS
from good_dist.families.pairs.query_messages import MESSAGE_CHANNELS
from good_dist.families.pairs.similarity import RESOLUTIONS

# The first channels of `pair_evidence`, which come from counts and similarities. The factors follow.
OBSERVED_CHANNELS = 3 * PAIR_HEADS + 2 * len(RESOLUTIONS) + 1
# Shops tend to number a range of products in a row, so ids that sort close together hint at a range. The
# rate objective sees exp(-distance / scale) at these scales, and learns whether that holds in this catalogue.
ID_SCALES = (2.0, 10.0, 100.0)
MARKET_CHANNELS = 3 * MARKET_PAIR_HEADS  # the last channels, which only a pooled task has
PRIOR_COUNT = 0.5  # added to a count and to its chance, so that a lift is near 1 where both are small


class DecoderWeights(NamedTuple):
    """The weights of `pair_logits`, for E channels of evidence and H hidden units."""

    linear: Tensor  # w₀ [E]
    hidden: Tensor  # W₁ [H, E]
    output: Tensor  # w₂ [H]


class DecodedPairs(NamedTuple):
    """Q M pairs, with all that the decoder made of them."""

    u: Endpoint
    v: Endpoint
    evidence: Tensor  # [E, Q, M]
    logits: Tensor  # [Q, M]


def decode(
    u: Endpoint, v: Endpoint, counts: Tensor, messages: Tensor | None, weights: DecoderWeights
) -> DecodedPairs:
    """Compute the `pair_evidence` of some pairs, and their `pair_logits` from that."""
    evidence = pair_evidence(u, v, counts, messages)
    return DecodedPairs(u, v, evidence, pair_logits(u, v, evidence, weights))


def pair_logits(u: Endpoint, v: Endpoint, evidence: Tensor, weights: DecoderWeights) -> Tensor:
    """The logits [Q, M] of pairs. Under the rate objective, they are the logs of shares of all pairs.

        logit = b_u + b_v + w₀ · e + w₂ · ReLU(W₁ e + a_u + a_v)

    Here e is the `pair_evidence`, and b and a are the `bias` and `hidden` of a node's encoding. The formula
    is symmetric in u and v, so only the nodes' encodings can tell src from dst.
    """
    columns = evidence.flatten(1)
    node_terms = (u.encoding.hidden + v.encoding.hidden).flatten(1)
    hidden = torch.addmm(node_terms, weights.hidden, columns).relu_()
    logits = weights.output @ hidden + weights.linear @ columns
    biases = (u.encoding.bias + v.encoding.bias).squeeze(0)
    return logits.view(evidence.shape[1:]) + biases


def pair_evidence(u: Endpoint, v: Endpoint, counts: Tensor, messages: Tensor | None) -> Tensor:
    """The evidence [E, Q, M] on each pair. The constant multipliers bring each kind of it to about 1.

    `counts` [heads, Q, M] are the weighted co-occurrences, under the pair heads and then any of the market's.
    `messages` [channels, Q, M] are those of `query_messages`, which only the rate objective has.
    """
    counts, market_counts = counts.tensor_split([PAIR_HEADS])
    count_cosines = counts * (3 * u.encoding.count_normaliser) * v.encoding.count_normaliser

    # Dividing a dot product by √(|u| |v|) keeps some of the norms, which say how well the nodes are known.
    normaliser = u.encoding.spectral_normaliser * v.encoding.spectral_normaliser
    spectral_similarities = _leading_dots(u.similarity.spectral, v.similarity.spectral) * (2 * normaliser)
    spectral_cosines = spectral_similarities * normaliser

    content_cosine = _dot(u.similarity.content, v.similarity.content)
    evidence = [
        (2 * counts).log1p(),
        (7 * count_cosines).log1p(),
        count_cosines,
        spectral_similarities,
        spectral_cosines,
        2 * content_cosine[None],
        u.encoding.factors * v.encoding.factors,
    ]
    if messages is not None:
        id_distance = (u.encoding.node_id - v.encoding.node_id).detach().abs()
        # Far pairs are cut off, as the CPU is slow on numbers that are too small for a normal float.
        evidence += [2 * (id_distance / -scale).clamp(min=-20).exp() for scale in ID_SCALES]
        evidence.append(messages.sign() * messages.abs().log1p())
    if len(market_counts):
        chance = u.encoding.chance * v.encoding.chance
        evidence.append(market_counts.log1p())
        evidence.append(2 * ((market_counts + PRIOR_COUNT) / (chance + PRIOR_COUNT)).log())
        excess = (market_counts - chance) * (chance + 1).rsqrt()
        evidence.append(3 * F.softsign(excess / 3))
    return torch.cat(evidence)


def _leading_dots(u: Tensor, v: Tensor) -> Tensor:
    """The dot products [resolutions, Q, M] of the leading dimensions, each built on the one before."""
    dots: list[Tensor] = []
    start = 0
    for stop in RESOLUTIONS:
        increment = _dot(u[..., start:stop], v[..., start:stop])
        dots.append(dots[-1] + increment if dots else increment)
        start = stop
    return torch.stack(dots)


def _dot(u: Tensor, v: Tensor) -> Tensor:
    return torch.einsum("qmd,qmd->qm", u, v)


class PairDecoder(nn.Module):
    """Holds the weights of `pair_logits`. For ablations, a mask hides some of the evidence from them."""

    evidence_mask: Tensor

    def __init__(self, settings: ModelConfig, is_pooled: bool = False) -> None:
        super().__init__()
        is_seen = [settings.pair_evidence] * OBSERVED_CHANNELS + [True] * FACTORS
        if settings.objective == "rates":
            is_seen += [settings.pair_evidence] * len(ID_SCALES)
            is_seen += [settings.pair_evidence and settings.query_messages] * MESSAGE_CHANNELS
        if is_pooled:
            is_seen += [settings.pair_evidence] * MARKET_CHANNELS
        mask = torch.tensor(is_seen, dtype=torch.float32)
        self.register_buffer("evidence_mask", mask, persistent=False)
        self.evidence_to_logit = nn.Parameter(torch.zeros(len(mask)))
        self.evidence_to_hidden = _uniform_weight(settings.head_width, len(mask))
        self.hidden_to_logit = _uniform_weight(settings.head_width)

    def weights(self) -> DecoderWeights:
        """A copy of the weights with the mask applied, which later optimiser steps leave as it is."""
        return DecoderWeights(
            linear=self.evidence_to_logit * self.evidence_mask,
            hidden=self.evidence_to_hidden * self.evidence_mask,
            output=self.hidden_to_logit.clone(),
        )


def _uniform_weight(*shape: int) -> nn.Parameter:
    """A weight drawn from ±1 / √fan-in, as `nn.Linear` draws its own."""
    return nn.Parameter((2 * torch.rand(shape) - 1) / math.sqrt(shape[-1]))

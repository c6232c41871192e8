"""The decoder of good-pairs against its formula, written for one pair at a time in float64."""

import math
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from good_dist.config.schema import ModelConfig
from good_dist.families.pairs.attention import PAIR_HEADS
from good_dist.families.pairs.decoder import PairDecoder, decode
from good_dist.families.pairs.encodings import FACTORS, EncodingTable, NodeEncoding
from good_dist.families.pairs.query_messages import MESSAGE_CHANNELS
from good_dist.families.pairs.similarity import SPECTRAL_DIMENSIONS, SimilarityVectors

NODES = 6
HIDDEN = 5
QUERIES = torch.tensor([4, 0, 2])
PARTNERS = torch.tensor([[1, 5, 0, 4], [3, 3, 2, 5], [0, 1, 4, 5]])


class Learned(NamedTuple):
    """What the network gives each node in one role."""

    bias: torch.Tensor  # [N, 1]
    factors: torch.Tensor  # [N, FACTORS]
    hidden: torch.Tensor  # [N, H]


class Example:
    """Random nodes, co-occurrences and weights, with both ways to score them."""

    def __init__(self, directed, content_width, uses_pair_evidence=True):
        self._generator = torch.Generator().manual_seed(0)
        self.uses_pair_evidence = uses_pair_evidence
        self.sales = 10 * self._random(NODES, PAIR_HEADS).abs()
        self.spectral = self._random(NODES, SPECTRAL_DIMENSIONS) / 8
        self.spectral[5] = 0  # a node that has never sold
        self.content = F.normalize(self._random(NODES, content_width))
        self.counts = self._random(PAIR_HEADS, NODES, NODES).clamp(min=0)
        self.by_role = [self._learned() for _ in range(2 if directed else 1)]
        self.messages = self._random(MESSAGE_CHANNELS, NODES, NODES)
        settings = ModelConfig(objective="rates", head_width=HIDDEN, pair_evidence=uses_pair_evidence)
        self.decoder = PairDecoder(settings).double().requires_grad_(False)
        for weight in self.decoder.parameters():
            weight.copy_(self._random(*weight.shape))

    def table(self):
        similarity = SimilarityVectors.pack(self.spectral, self.content)
        encodings = [
            NodeEncoding(
                count_normaliser=(self.sales + 1).rsqrt().T,
                spectral_normaliser=similarity.spectral_norms().rsqrt().T,
                node_id=torch.arange(NODES, dtype=torch.float64)[None],
                log_degree_share=self._random(1, NODES),
                log_sales_share=self._random(1, NODES),
                bias=learned.bias.T,
                factors=learned.factors.T,
                hidden=learned.hidden.T,
                chance=self._random(0, NODES),
            )
            for learned in self.by_role
        ]
        return EncodingTable.pack(encodings, similarity)

    def decoded(self, queries, partners):
        table = self.table()
        counts = self.counts[:, queries[:, None], partners]
        messages = self.messages[:, queries[:, None], partners]
        src = table.gather("src", queries[:, None])
        return decode(src, table.gather("dst", partners), counts, messages, self.decoder.weights()).logits

    def by_formula(self, queries, partners):
        logits = np.zeros(partners.shape)
        for row, column in np.ndindex(*partners.shape):
            logits[row, column] = self._logit(queries[row], partners[row, column])
        return logits

    def _logit(self, u, v):
        src = self.by_role[0]
        dst = self.by_role[-1]
        observed = self._observed_evidence(u, v)
        messages = [
            math.copysign(math.log(1 + abs(value)), value) for value in self.messages[:, u, v].tolist()
        ]
        id_proximity = [2 * math.exp(-abs(u - v).item() / scale) for scale in (2, 10, 100)]
        if not self.uses_pair_evidence:
            id_proximity = [0.0] * len(id_proximity)
            messages = [0.0] * len(messages)
            observed = [0.0] * len(observed)
        factors = (src.factors[u] * dst.factors[v]).tolist()
        evidence = torch.tensor(observed + factors + id_proximity + messages, dtype=torch.float64)

        logit = src.bias[u, 0] + dst.bias[v, 0] + self.decoder.evidence_to_logit @ evidence
        for unit in range(HIDDEN):
            activation = self.decoder.evidence_to_hidden[unit] @ evidence
            activation += src.hidden[u, unit] + dst.hidden[v, unit]
            logit += self.decoder.hidden_to_logit[unit] * max(float(activation), 0)
        return float(logit)

    def _observed_evidence(self, u, v):
        counts = self.counts[:, u, v].tolist()
        count_cosines = []
        for head, count in enumerate(counts):
            count_cosines.append(count / math.sqrt((self.sales[u, head] + 1) * (self.sales[v, head] + 1)))

        spectral_similarities = []
        spectral_cosines = []
        for dimensions in (8, 24, 64):
            x = self.spectral[u, :dimensions]
            y = self.spectral[v, :dimensions]
            norms = float((x.norm() + 0.02) * (y.norm() + 0.02))
            spectral_similarities.append(float(x @ y) / math.sqrt(norms))
            spectral_cosines.append(float(x @ y) / norms)

        return [
            *(math.log(1 + 2 * count) for count in counts),
            *(math.log(1 + 21 * cosine) for cosine in count_cosines),
            *(3 * cosine for cosine in count_cosines),
            *(2 * similarity for similarity in spectral_similarities),
            *(2 * cosine for cosine in spectral_cosines),
            2 * float(self.content[u] @ self.content[v]),
        ]

    def _learned(self):
        return Learned(self._random(NODES, 1), self._random(NODES, FACTORS), self._random(NODES, HIDDEN))

    def _random(self, *shape):
        return torch.randn(shape, generator=self._generator, dtype=torch.float64)


@pytest.mark.parametrize("uses_pair_evidence", [True, False])
@pytest.mark.parametrize("content_width", [0, 7])
@pytest.mark.parametrize("directed", [False, True])
def test_decoded_logits_equal_their_formula(directed, content_width, uses_pair_evidence):
    example = Example(directed, content_width, uses_pair_evidence)
    expected = example.by_formula(QUERIES, PARTNERS)
    np.testing.assert_allclose(example.decoded(QUERIES, PARTNERS), expected, rtol=1e-10)


def test_decoding_the_catalogue_tile_by_tile_equals_the_formula():
    example = Example(directed=True, content_width=7)
    table = example.table()
    src = table.gather("src", QUERIES[:, None])
    counts = example.counts[:, QUERIES].split(4, dim=2)
    messages = example.messages[:, QUERIES].split(4, dim=2)
    tiles = zip(table.tiles("dst", size=4), counts, messages, strict=True)
    logits = torch.cat([decode(src, *tile, example.decoder.weights()).logits for tile in tiles], dim=1)
    all_nodes = torch.arange(NODES).expand(len(QUERIES), -1)
    np.testing.assert_allclose(logits, example.by_formula(QUERIES, all_nodes), rtol=1e-10)


def test_the_weights_that_a_scorer_took_stay_as_they_were_when_training_goes_on():
    decoder = Example(directed=False, content_width=0).decoder
    taken = decoder.weights()
    for weight in decoder.parameters():
        weight.zero_()
    assert all(weight.all() for weight in taken)

"""The network of good-pairs, from node features to the losses of a batch."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from good_dist.config.schema import ModelConfig
from good_dist.families.pairs.attention import (
    OWN_VOLUME_HEAD,
    PAIR_HEADS,
    SALES_HEADS,
    SOURCE_VOLUME_HEAD,
    BasketAttention,
    ByHead,
)
from good_dist.families.pairs.cart_decoder import cart_terms, pool_cart_terms
from good_dist.families.pairs.content import ContentMap
from good_dist.families.pairs.decoder import DecodedPairs, PairDecoder, decode
from good_dist.families.pairs.encodings import FACTORS, EncodingTable, NodeEncoding
from good_dist.families.pairs.inputs import MarketBatch, NodeFeatures, PairLists, QueryBatch, RateLabels
from good_dist.families.pairs.link_losses import AllReduce, balanced_bce_loss, sampled_softmax_loss
from good_dist.families.pairs.markets.adapter import MarketAdapter
from good_dist.families.pairs.markets.history import MARKET_PAIR_HEADS
from good_dist.families.pairs.rate_heads import RateHeads
from good_dist.families.pairs.rate_losses import cart_loss, node_loss, pair_loss
from good_dist.families.pairs.similarity import RESOLUTIONS
from good_dist.nn.dropout import Dropout
from good_dist.nn.encoders import TowerEncoder
from good_dist.nn.good import GoodNetwork
from good_dist.nn.mixers import Dirichlet, mixed_width, renormalise_visible
from good_dist.nn.mlp import Mlp
from good_dist.nn.outputs import StepOutput
from good_dist.nn.subgraph import NodeInputs, Subgraph
from good_dist.nn.towers import Tower

PRIOR_SALES = 0.3  # added to weighted sales, so that the logarithm of none is finite
# The width of `_history_inputs`: two values a sales head, two volumes, and a norm for each resolution.
HISTORY_INPUTS = 2 * SALES_HEADS + 2 + len(RESOLUTIONS)


class TaskShape(NamedTuple):
    """The facts of a task that decide the shapes of the network's weights."""

    inputs: int  # or pools of them
    targets: int  # that have weights of their own, which none has in a pooled task
    is_pooled: bool
    node_types: int
    directed: bool
    has_baskets: bool


class Seeds(NamedTuple):
    """All that the encodings of a subgraph's seeds are made of. Every field has a row for each seed."""

    x: Tensor  # the input of the layers, after dropout
    content: Tensor
    pair_sales: Tensor  # these three are as in `_SourceInputs`
    is_warm: Tensor
    node_id: Tensor
    mixed: Tensor  # the mixed embeddings of Eq. 3. With no graph encoder, it has no columns
    has_neighbours: Tensor  # [seeds, 1]: 0 where `mixed` is ignored

    def split(self, size: int) -> Iterator["Seeds"]:
        """At least one run of seeds, each of at most this many."""
        return map(Seeds._make, zip(*(field.split(size) for field in self), strict=True))


class _SourceInputs(NamedTuple):
    """What a subgraph's source nodes bring to the encoding."""

    x: Tensor  # [sources, D]: the input of the layers
    pair_sales: Tensor  # [sources, pair heads]: sales under the weights of the co-occurrences
    is_warm: Tensor  # [sources, 1]: 0 where cold-start dropout hit, else 1
    node_id: Tensor  # [sources, 1], as a float


class PairNetwork(GoodNetwork):
    """Encodes each node from its features and its neighbourhoods, and decodes pairs of those encodings."""

    def __init__(
        self,
        settings: ModelConfig,
        inputs: NodeInputs,
        towers: Sequence[Tower],
        content_maps: Sequence[ContentMap],
        shape: TaskShape,
    ) -> None:
        super().__init__(settings)
        self.roles = 2 if shape.directed else 1
        self.has_encoder = bool(towers)
        self.learned_widths = [1, FACTORS, settings.head_width]  # of an encoding's bias, factors and hidden
        input_width = _input_width(inputs, content_maps, shape)
        hidden_width = 2 * settings.head_width

        self.content_maps = nn.ModuleList(content_maps)
        self.attention = BasketAttention(shape.inputs, shape.targets, settings.objective == "rates")
        self.input_dropout = Dropout(input_width, settings.input_dropout)
        self.coefficients = Dirichlet(shape.inputs)
        self.input_to_hidden = nn.Linear(input_width, hidden_width)
        # Row 1 + t is target t's. Row 0 stays zero, and serves any context that has no labels of its own.
        self.target_embedding = nn.Embedding.from_pretrained(
            torch.zeros(1 + shape.targets, hidden_width), freeze=False, padding_idx=0
        )
        self.hidden_to_encoding = nn.Linear(hidden_width, self.roles * sum(self.learned_widths))
        self.input_to_bias = nn.Linear(input_width, self.roles, bias=False)
        nn.init.zeros_(self.input_to_bias.weight)
        self.decoder = PairDecoder(settings, shape.is_pooled)
        self.disentangler = None
        if self.has_encoder:
            self.encoder = TowerEncoder(input_width, towers, settings)
            embedding_width = mixed_width(self.encoder.width, len(towers), settings.aggregator)
            self.mixed_to_hidden = nn.Linear(embedding_width, hidden_width, bias=False)
            self.disentangler = Mlp(embedding_width, settings.head_width, len(towers), settings.dropout)
        self.rates = None
        if settings.objective == "rates":
            if self.has_encoder:  # so that the encoder has a say only as far as it earns one
                nn.init.zeros_(self.mixed_to_hidden.weight)
            evidence_channels = len(self.decoder.evidence_mask)
            self.rates = RateHeads(
                input_width, hidden_width, self.roles, evidence_channels, shape.has_baskets
            )
        self.adapter = MarketAdapter(settings.head_width) if shape.is_pooled else None

    def forward(self, batch: QueryBatch) -> StepOutput:
        """The loss of the batch's objective, and the disentangler's."""
        graph = batch.graph
        labels = batch.labels
        all_reduce = graph.seed_rows.all_reduce
        q = self._mixing_coefficients(graph, batch.features, batch.mixing_key)
        seeds, pair_attention = self.read_graph(graph, batch.features, q)
        table = self.encode(seeds, batch.features)
        with torch.autocast(q.device.type, enabled=False):  # scores differ by less than bf16 can tell
            table = table.exchange(batch.fetch)
            peer_weights = None
            if batch.markets:
                table, peer_weights = self._adapt(table, batch.markets)
            decode_lists = partial(self._decode, table, pair_attention, peer_weights)
            pairs = decode_lists(batch.pairs)
            if isinstance(labels, RateLabels):
                loss = self._rate_loss(table, decode_lists, pairs, labels, all_reduce)
            else:
                loss = sampled_softmax_loss(pairs.logits, labels, all_reduce)
                loss = loss + balanced_bce_loss(pairs.logits, labels, all_reduce)
        return self.output(loss, seeds.mixed, q, graph.seed_rows)

    def read_graph(
        self, graph: Subgraph, features: NodeFeatures, q: Tensor | None = None
    ) -> tuple[Seeds, Tensor]:
        """Pass messages to the graph's seeds, under coefficients `q` that default to those of inference.

        Also return the weights [pair heads, G] under which co-occurrences are counted.
        """
        device = features.attributes.device
        with torch.autocast(device.type, enabled=False):
            attention = self.attention(features.groups, features.target_index)
            sources = _source_inputs(graph, features, attention)
        x = sources.x
        if graph.inputs.embeddings is not None:
            x = torch.cat([x, graph.inputs.embeddings], dim=1)
        x = self.input_dropout(x, graph.input_rows)

        content = sources.x.detach().narrow(1, HISTORY_INPUTS, len(features.similarity.content_to_spectral))
        columns = (x, content, sources.pair_sales, sources.is_warm.detach(), sources.node_id)
        x_of_seeds, content, pair_sales, is_warm, node_id = (
            column.index_select(0, graph.dst_index) for column in columns
        )
        mixed = is_warm[:, :0]
        if self.has_encoder:
            mixed = self.mix(x, graph, self._mixing_coefficients(graph, features, None) if q is None else q)
        # A node that really has no neighbours must look like one that cold-start dropout hit.
        has_neighbours = is_warm * graph.degrees.any(1, keepdim=True) if self.content_maps else is_warm
        seeds = Seeds(x_of_seeds, content, pair_sales, is_warm, node_id, mixed, has_neighbours)
        return seeds, ByHead.split(attention).pairs.T.contiguous()

    def encode(self, seeds: Seeds, features: NodeFeatures) -> EncodingTable:
        """The encodings of the seeds, each of which depends on its own row alone."""
        x = seeds.x
        target_row = 0 if features.target_index is None else 1 + features.target_index
        hidden = self.input_to_hidden(x) + self.target_embedding(torch.full((), target_row, device=x.device))
        if self.has_encoder:
            hidden = hidden + self.mixed_to_hidden(seeds.mixed) * seeds.has_neighbours
        hidden = F.silu(hidden)

        similarity = features.similarity.vectors(seeds.node_id[:, 0].long(), seeds.content, seeds.is_warm)
        outputs = self.hidden_to_encoding(hidden).float().unflatten(1, (self.roles, -1))
        bias_shortcuts = self.input_to_bias(x)
        count_normaliser = (seeds.pair_sales + 1).rsqrt().T
        spectral_normaliser = similarity.spectral_norms().rsqrt().T
        if self.rates:
            log_degree_shares, log_sales_share = self.rates.log_shares(x, hidden, features.products_sold)
        else:
            log_degree_shares = outputs.new_zeros(self.roles, len(x))
            log_sales_share = outputs.new_zeros(1, len(x))

        by_role = []
        for role, log_degree_share in enumerate(log_degree_shares.split(1)):
            bias, factors, hidden_term = outputs[:, role].T.split(self.learned_widths)
            # With the shares in its biases, the rest of the decoder forecasts a pair's lift.
            bias = bias + bias_shortcuts[:, role] + log_degree_share.detach()
            by_role.append(
                NodeEncoding(
                    count_normaliser,
                    spectral_normaliser,
                    seeds.node_id.T,
                    log_degree_share,
                    log_sales_share,
                    bias,
                    factors,
                    hidden_term,
                    chance=bias[:0],
                )
            )
        return EncodingTable.pack(by_role, similarity)

    def _adapt(self, shared: EncodingTable, markets: MarketBatch) -> tuple[EncodingTable, Tensor]:
        """The encodings of a batch's products in their markets, and the `MarketState.pair_weights`."""
        assert self.adapter is not None
        state = self.adapter.market_state(markets.history.table, markets.slots)
        sums = markets.fetch(markets.history.node_sums(markets.local_rows, markets.slots, state.peer_weights))
        sums = sums.flatten(0, 1).index_select(0, markets.sum_rows * len(markets.slots.market) + markets.slot)
        packed = self.adapter(shared.packed.index_select(0, markets.shared_rows), sums, state, markets.slot)
        return EncodingTable(
            packed, shared.similarity, markets.shared_rows, MARKET_PAIR_HEADS
        ), state.pair_weights

    def _decode(
        self, table: EncodingTable, pair_attention: Tensor, peer_weights: Tensor | None, pairs: PairLists
    ) -> DecodedPairs:
        shape = pairs.dst.shape
        is_warm = pairs.is_warm[:, None]
        counts = pairs.cooccurrences.counts(pair_attention)
        if pairs.in_markets and peer_weights is not None:
            counts = torch.cat([counts, pairs.in_markets.counts(peer_weights)])
        counts = counts.unflatten(1, shape) * is_warm
        messages = None
        if self.rates and pairs.neighbour_paths:
            weight = self.rates.message_weights()
            messages = pairs.neighbour_paths.messages(weight).unflatten(1, shape) * is_warm
        src = table.gather("src", pairs.src[:, None])
        dst = table.gather("dst", pairs.dst)
        return decode(src, dst, counts, messages, self.decoder.weights())

    def _rate_loss(
        self,
        table: EncodingTable,
        decode_lists: Callable[[PairLists], DecodedPairs],
        pairs: DecodedPairs,
        labels: RateLabels,
        all_reduce: AllReduce,
    ) -> Tensor:
        """The losses of the pairs, of the single nodes and, in a basket log, of the carts."""
        assert self.rates is not None
        loss = pair_loss(
            pairs.logits,
            pairs.u.encoding.log_degree_share[0, :, 0],
            labels,
            self.rates.occurrence(),
            all_reduce,
        )
        loss = loss + node_loss(*table.log_shares(labels.nodes.rows), labels)
        if self.rates.cart_decoder is None:
            return loss

        carts = labels.carts
        with torch.no_grad():
            lines = decode_lists(carts.lines)
        weights = self.rates.cart_decoder(self.decoder.evidence_mask)
        terms = cart_terms(lines, weights)
        sums = terms.new_zeros(len(terms), *carts.is_added.shape).index_add(1, carts.cart_index, terms)
        return loss + cart_loss(pool_cart_terms(all_reduce(sums), carts.sizes[:, None], weights), carts)

    def _mixing_coefficients(self, graph: Subgraph, features: NodeFeatures, key: int | None) -> Tensor:
        return renormalise_visible(self.coefficients(graph.degrees, key), features.visible_contexts)


def _input_width(inputs: NodeInputs, content_maps: Sequence[ContentMap], shape: TaskShape) -> int:
    width = HISTORY_INPUTS + sum(content_map.width for content_map in content_maps)
    if shape.node_types > 1:
        width += shape.node_types
    if inputs.embeddings is not None:
        width += inputs.embeddings.shape[1]
    return width


def _source_inputs(graph: Subgraph, features: NodeFeatures, attention: Tensor) -> _SourceInputs:
    """Compute the local nodes' inputs under `attention` [G, K], and bring them to the subgraph's sources."""
    weighted_sales = features.sales @ attention
    if features.is_warm is None:
        is_warm = weighted_sales.new_ones(len(weighted_sales), 1)
    else:
        is_warm = features.is_warm[:, None].float()
    node_sales = ByHead.split(weighted_sales * is_warm)
    mean_sales = ByHead.split(features.groups.mean_sales @ attention)
    x_blocks = [
        *_history_inputs(node_sales.sales, mean_sales.sales, features.spectral_norms),
        features.attributes,
    ]

    # The four fields cross the ranks as one tensor.
    node_id = features.node_ids[:, None].float()
    packed = graph.gather_inputs(torch.cat([node_sales.pairs, is_warm, node_id, *x_blocks], dim=1))
    x_width = sum(block.shape[1] for block in x_blocks)
    pair_sales, is_warm, node_id, x = packed.split([PAIR_HEADS, 1, 1, x_width], dim=1)
    return _SourceInputs(x, pair_sales, is_warm, node_id)


def _history_inputs(sales: Tensor, mean_sales: Tensor, spectral_norms: Tensor) -> list[Tensor]:
    """Log relative sales, saturated sales, the amount of history and log spectral norms, each near 1 in size.

    `sales` is [local, sales heads], and `mean_sales` is its mean over products.
    """
    relative_sales = ((sales + PRIOR_SALES) / (mean_sales + PRIOR_SALES)).log()
    # This tells no sales from a few, where the market's size does not matter.
    saturated_sales = (sales - 1) / (sales + 1)
    source_volume = mean_sales[SOURCE_VOLUME_HEAD].log1p() / 2 - 1
    own_volume = mean_sales[OWN_VOLUME_HEAD].log1p()
    volumes = torch.stack([source_volume, own_volume]).expand(len(sales), 2)
    log_spectral_norms = (spectral_norms + 0.1).log()
    return [relative_sales, saturated_sales, volumes, log_spectral_norms]

"""good-pairs at inference, which needs only plain tensors and the past baskets."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
import torch
from torch import Tensor
from torch.nn import functional as F

from good_dist.families.pairs.attention import INITIAL_PAIR_HEADS
from good_dist.families.pairs.candidates import BilinearApproximation
from good_dist.families.pairs.cart_decoder import CART_CHANNELS, CartWeights, cart_terms, pool_cart_terms
from good_dist.families.pairs.cooccurrences import BasketIndex, Cooccurrences
from good_dist.families.pairs.decoder import DecodedPairs, DecoderWeights, decode
from good_dist.families.pairs.encodings import EncodingTable, Endpoint
from good_dist.families.pairs.occurrence import Occurrence
from good_dist.families.pairs.paths import FindPaths, TwoHops, split_by_cost
from good_dist.families.pairs.query_messages import MESSAGE_CHANNELS
from good_dist.families.pairs.reasons import describe_cooccurrences, lack_of_reasons
from good_dist.families.pairs.stored_format import (
    RateForecast,
    TargetTensors,
    load_baskets,
    load_neighbours,
    save_baskets,
    save_neighbours,
)
from good_dist.nn.tiles import tile_size
from good_dist.retrieval.demand import CHANCE_ERROR, UNRANKED, Demand
from good_dist.retrieval.exportable import ExportableScorer, TargetScorers
from good_dist.retrieval.interface import TwoStageScorer

PAIRS_PER_TILE = 2**14  # decoded at once, so that they stay in the cache
# A scan of the catalogue holds dense counts for about this many tiles, and for at most this many queries.
TILES_PER_SCAN = 16
MAX_QUERIES_PER_SCAN = 64
APPROXIMATION_QUERIES = 48  # about this many are scored exactly, to fit the approximation
# The approximation covers a catalogue up to the first size whole. Of a larger one it covers the second number
# of the most popular nodes, and only a path makes another a candidate.
MAX_WHOLE_NODES = 100_000
APPROXIMATED_NODES = 2**15
COOCCURRENCE_BONUS = 3.0  # in logits, so that a pair that has co-occurred is likely to be a candidate
MESSAGE_BONUS = 3.0  # likewise, for a pair that has neighbours in common
CAP_SHARPNESS = 16  # a rate of 80% of its cap loses 0.2% to it, and one that equals it 4%
LEANED_ON = 5  # the markets that a target is said to lean on


@dataclass(frozen=True)
class _PathSums:
    """What the paths between some pairs add up to. The first axis of each is its channels."""

    counts: Tensor
    messages: Tensor | None  # only the rate objective has them

    def in_lists(self, queries: int, partners: int) -> "_PathSums":
        """From [channels, Q M] to [channels, Q, M]."""
        return self._map(lambda sums: sums.view(len(sums), queries, partners))

    def tile(self, queries: slice = slice(None), partners: slice = slice(None)) -> "_PathSums":
        """A part of sums [channels, Q, M]."""
        return self._map(lambda sums: sums[:, queries, partners])

    def _map(self, reshape: Callable[[Tensor], Tensor]) -> "_PathSums":
        return _PathSums(reshape(self.counts), None if self.messages is None else reshape(self.messages))


@dataclass(frozen=True)
class PairScorer(TwoStageScorer, ExportableScorer):
    """Scores one target's pairs from the encodings of all nodes, and counts co-occurrences as it is asked."""

    table: EncodingTable
    pair_attention: Tensor  # [pair heads, G]
    decoder_weights: DecoderWeights
    baskets: BasketIndex
    provenance: pl.DataFrame  # as in `Archive`
    rates: RateForecast | None = None  # with it scores are log rates, and without it logits of links
    local_ids: Tensor | None = None  # the nodes that `baskets` has a row for, ascending. None is all
    chance_error: ClassVar[float] = CHANCE_ERROR  # as in `Demand`

    @property
    def device(self) -> torch.device:
        """Where the scorer's tensors lie."""
        return self.pair_attention.device

    @property
    def nodes(self) -> int:
        """The size of the catalogue."""
        return self.table.nodes

    @cached_property
    def demand(self) -> Demand | None:
        """The market's expected trade: its forecast volume, divided by the nodes' forecast shares."""
        if self.rates is None:
            return None
        volume = self.rates.volume
        return Demand(
            baskets=volume.baskets,
            is_assumed=self.rates.is_assumed,
            sales=self.table.encoding("src").log_sales_share[0].exp() * volume.sales,
            src_degrees=self.rates.degrees[0],
            dst_degrees=self.rates.degrees[-1],
            total_degree=float(self.rates.degrees[0].sum()) / self.rates.sides,
            chance_error=self.chance_error,
        )

    @cached_property
    def has_history(self) -> Tensor | None:
        """Boolean [N]: the products with sales under some pair head. A link model may know others too."""
        return None if self.rates is None else (self.table.encoding("src").count_normaliser < 1).any(0)

    @cached_property
    def has_content(self) -> Tensor:
        """Boolean [N]: the products that have content features."""
        has_content = self.table.similarity.content.any(1)
        return has_content if self.table.similarity_rows is None else has_content[self.table.similarity_rows]

    @cached_property
    def leans_on(self) -> dict[str, float]:
        """The source markets' shares of the weight of all baskets, averaged over the heads that read them."""
        baskets = self.baskets.basket_group.bincount(minlength=len(self.provenance))[: len(self.provenance)]
        reads_sources = [not head.reads_own_history for head in INITIAL_PAIR_HEADS]
        shares = F.normalize(self.pair_attention[reads_sources] * baskets, p=1).mean(0)
        groups = self.provenance.with_columns(share=shares.cpu().numpy()).filter(pl.col("share") > 0)
        markets = groups.group_by("context").agg(pl.col("share").sum()).sort(-pl.col("share"), "context")
        return dict(markets.head(LEANED_ON).rows()) if self.provenance["context"].n_unique() > 1 else {}

    def score_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        """The scores [P] of the pairs of node ids src [P] and dst [P]."""
        queries, query_index = src.unique(return_inverse=True)
        sums = self._sum_paths(queries, lambda hops, rows: hops.paths(rows, query_index, dst))
        return self._score_lists(src, dst[:, None], sums)[:, 0]

    def score_all(self, queries: Tensor, incoming: bool = False) -> Tensor:
        """The scores [Q, N] of the links from each query to every node, or into it."""
        return self._scan(queries, incoming, self._scores)

    def probabilities(self, scores: Tensor) -> Tensor:
        """The chance that pairs with these scores are bought together at least once."""
        if self.rates is None:
            return super().probabilities(scores)
        occurrence = self.rates.occurrence.in_units_of(self.rates.volume.weight_of_occurrence)
        return Occurrence(*(weight.to(scores.device) for weight in occurrence)).probabilities(scores.double())

    @property
    def cart_channels(self) -> int:
        """The number of `cart_terms` of a pair."""
        return CART_CHANNELS if self._cart_weights else super().cart_channels

    def cart_terms(self, queries: Tensor) -> Tensor:
        """What each query in a cart says for adding each node, [channels, Q, N]."""
        if self._cart_weights is None:
            return super().cart_terms(queries)
        return self._scan(queries, False, partial(cart_terms, weights=self._cart_weights))

    def candidate_cart_terms(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """The `cart_terms` [channels, Q, M] of each query with its own `candidates` [Q, M]."""
        if self._cart_weights is None:
            return self._score_candidates(queries, candidates)[None]
        sums = self._sum_paths(queries, partial(TwoHops.paths_to_lists, partners=candidates))
        src = self.table.gather("src", queries[:, None])
        pairs = self._decode(src, self.table.gather("dst", candidates), sums.in_lists(*candidates.shape))
        return cart_terms(pairs, self._cart_weights)

    def pool_cart_terms(self, sums: Tensor, sizes: Tensor) -> Tensor:
        """The scores [C, N] of carts, from the sums of their products' `cart_terms`."""
        if self._cart_weights is None:
            return super().pool_cart_terms(sums, sizes)
        return pool_cart_terms(sums, sizes, self._cart_weights)

    def cart_probabilities(self, scores: Tensor) -> Tensor:
        """Each product's chance to be the next in a cart. In an edge list, that of the mean score."""
        if self._cart_weights is None:
            return self.probabilities(scores)
        return scores.double().softmax(1).nan_to_num()  # a cart may have no candidate at all

    def reasons(self, src: Tensor, dst: Tensor, row: Tensor, rows: int) -> pl.Series:
        """For each of `rows` results, where and how often its pairs co-occurred. Pair i is of `row[i]`."""
        queries, query_index = src.unique(return_inverse=True)
        return self._describe(queries, query_index, dst, row, rows).fill_null(
            lack_of_reasons(self.provenance)
        )

    def head(self) -> dict[str, Tensor]:
        """This target's own tensors, under their names in an export."""
        stored = TargetTensors(self.table, self.pair_attention, self.decoder_weights).to_stored()
        return stored | self.rates.to_stored() if self.rates else stored

    def save_shared(self, folder: Path) -> dict[str, Any]:
        """Write the baskets and the neighbours, which all targets share. Return the manifest's entries."""
        save_baskets(folder, self.baskets, self.provenance)
        if self.rates:
            save_neighbours(folder, self.rates.neighbours)
        return {"decoder": "pairs", "objective": "rates" if self.rates else "links"}

    @classmethod
    def load(
        cls,
        folder: Path,
        manifest: Mapping[str, Any],
        heads: Sequence[dict[str, Tensor]],
        device: torch.device,
    ) -> Sequence["PairScorer"] | TargetScorers:
        """The scorer of each target of an export. They share one copy of the baskets and the neighbours."""
        targets = [TargetTensors.from_stored(head, manifest["version"]) for head in heads]
        nodes = targets[0].table.nodes
        baskets, provenance = load_baskets(folder, nodes, device)
        neighbours = load_neighbours(folder, nodes, device) if manifest.get("objective") == "rates" else None
        return [
            cls(
                *target,
                baskets,
                provenance,
                RateForecast.from_stored(head, neighbours) if neighbours else None,
            )
            for target, head in zip(targets, heads, strict=True)
        ]

    def _describe(
        self, queries: Tensor, query_index: Tensor, dst: Tensor, row: Tensor, rows: int
    ) -> pl.Series:
        """The `reasons` of the pairs (queries[query_index], dst), or null where there are none."""
        paths = self.baskets.hops.paths(self._basket_rows(queries), query_index, dst)
        is_read = self.pair_attention.any(0).cpu().numpy()  # no head reads another target's past
        provenance = self.provenance.with_columns(unit=self.provenance["unit"] * is_read)
        return describe_cooccurrences(self.baskets.cooccurrences(paths), provenance, row, rows)

    def _score_candidates(self, queries: Tensor, candidates: Tensor) -> Tensor:
        sums = self._sum_paths(queries, partial(TwoHops.paths_to_lists, partners=candidates))
        return self._score_lists(queries, candidates, sums)

    def approximate_scores(self, queries: Tensor) -> Tensor:
        """[Q, N]: about what a pair would score with no path between its nodes, plus a bonus if it has some.

        The bonus is larger for a pair that co-occurred often, or whose nodes both seldom sell.
        """
        return torch.cat([self._approximate_chunk(chunk) for chunk in self._chunks(queries, len(queries))])

    def _approximate_chunk(self, queries: Tensor) -> Tensor:
        paths = self.baskets.hops.paths_to_all(self._basket_rows(queries))
        cells = paths.pair
        scores = self._approximation.score_all(self.table.subset(queries))
        if self._approximated_ids is not None:
            approximated = scores
            scores = approximated.new_full((len(queries), self.nodes), UNRANKED)
            scores.view(-1)[cells] = self._approximation.high_prior
            scores.index_copy_(1, self._approximated_ids, approximated)

        counts = self.baskets.cooccurrences(paths).counts(self.pair_attention.sum(0, keepdim=True))[0]
        normaliser = self._count_normaliser
        pair_normaliser = normaliser[queries][cells // self.nodes] * normaliser[cells % self.nodes]
        scores.view(-1)[cells] += COOCCURRENCE_BONUS * (counts[cells].log1p() + pair_normaliser)
        return self._add_message_bonus(scores, queries)

    def _add_message_bonus(self, scores: Tensor, queries: Tensor) -> Tensor:
        if self.rates:
            graph = self.rates.neighbours
            paths = graph.hops.paths_to_all(queries)
            messages = graph.describe(paths).messages(self.rates.message_weight.mean(0, keepdim=True))[0]
            scores.view(-1)[paths.pair] += MESSAGE_BONUS * messages[paths.pair].abs().log1p()
        return scores

    @cached_property
    def _approximated_ids(self) -> Tensor | None:
        """The nodes that `_approximation` covers, or None if it covers all."""
        if self.nodes <= MAX_WHOLE_NODES:
            return None
        by_bias = self.table.encoding("dst").bias[0].argsort(descending=True, stable=True)
        return by_bias[:APPROXIMATED_NODES].sort().values

    @cached_property
    def _approximation(self) -> BilinearApproximation:
        """It is fitted on queries of every level of sales. It reads no baskets, so all ranks fit the same."""
        node_ids = self._approximated_ids
        table = self.table.subset(
            torch.arange(self.nodes, device=self.device) if node_ids is None else node_ids
        )
        by_sales = table.encoding("src").count_normaliser[0].argsort(stable=True)
        queries = by_sales[:: table.nodes // APPROXIMATION_QUERIES]
        zeros = self.pair_attention.new_zeros(()).expand(len(queries), table.nodes)
        no_messages = zeros.expand(MESSAGE_CHANNELS, -1, -1) if self.rates else None
        no_paths = _PathSums(zeros.expand(len(self.pair_attention), -1, -1), no_messages)
        tiles = self._decode_all(table, queries, no_paths, incoming=False)
        return BilinearApproximation(table, queries, torch.cat([tile.logits for tile in tiles], dim=1))

    @cached_property
    def _count_normaliser(self) -> Tensor:
        """[N]: 1 / √(sales + 1), under the first pair head."""
        return self.table.encoding("src").count_normaliser[0].contiguous()

    @property
    def _cart_weights(self) -> CartWeights | None:
        return self.rates.cart_weights if self.rates else None

    def _scores(self, pairs: DecodedPairs) -> Tensor:
        """The logits of links, or the log rates. A rate levels off at the sales of its rarer product."""
        if self.rates is None:
            return pairs.logits
        volume = self.rates.volume
        log_rates = pairs.logits + math.log(volume.degree)
        if self._cart_weights is None:  # an edge list has no baskets
            return log_rates
        log_caps = torch.minimum(pairs.u.encoding.log_sales_share[0], pairs.v.encoding.log_sales_share[0])
        excess = log_rates - log_caps - math.log(volume.sales)
        return log_rates - F.softplus(excess.clamp(min=-1), beta=CAP_SHARPNESS)

    def _sum_paths(self, queries: Tensor, find_paths: FindPaths, incoming: bool = False) -> _PathSums:
        """The sums [channels, P] of the pairs that `find_paths` walks to."""
        rows = self._basket_rows(queries)
        cooccurrences = self.baskets.cooccurrences(find_paths(self.baskets.hops, rows))
        counts = self._count(cooccurrences, find_paths, rows, incoming)
        if self.rates is None:
            return _PathSums(counts, None)
        graph = self.rates.neighbours
        neighbour_paths = graph.describe(find_paths(graph.hops, queries))
        return _PathSums(counts, neighbour_paths.messages(self.rates.message_weight))

    def _count(self, shared: Cooccurrences, find_paths: FindPaths, rows: Tensor, incoming: bool) -> Tensor:
        """The counts [heads, P] of the co-occurrences that `find_paths` found from `rows` of `baskets`."""
        return shared.counts(self._incoming_attention() if incoming else self.pair_attention)

    def _score_lists(self, queries: Tensor, partners: Tensor, sums: _PathSums) -> Tensor:
        """The scores [Q, M] of each query with its own `partners` [Q, M], from sums [channels, Q M]."""
        sums = sums.in_lists(*partners.shape)
        size = max(self._pairs_per_tile // partners.shape[1], 1)
        scores = []
        for start in range(0, max(len(queries), 1), size):
            tile = slice(start, start + size)
            src = self.table.gather("src", queries[tile, None])
            dst = self.table.gather("dst", partners[tile])
            scores.append(self._scores(self._decode(src, dst, sums.tile(queries=tile))))
        return torch.cat(scores)

    def _scan(self, queries: Tensor, incoming: bool, read: Callable[[DecodedPairs], Tensor]) -> Tensor:
        """Decode each query with every node, in tiles, and join what `read` takes into [..., Q, N]."""
        queries_per_scan = min(TILES_PER_SCAN * self._pairs_per_tile // self.nodes, MAX_QUERIES_PER_SCAN)
        results = []
        for chunk in self._chunks(queries, queries_per_scan):
            sums = self._sum_paths(chunk, TwoHops.paths_to_all, incoming)
            tiles = self._decode_all(self.table, chunk, sums.in_lists(len(chunk), self.nodes), incoming)
            results.append(torch.cat([read(tile) for tile in tiles], dim=-1))
        return torch.cat(results, dim=-2)

    def _chunks(self, queries: Tensor, max_queries: int) -> Iterator[Tensor]:
        """Runs of at most `max_queries` queries, whose paths to all nodes fit in memory together."""
        path_counts = self.baskets.hops.path_counts[self._basket_rows(queries)]
        for run in split_by_cost(queries, path_counts):
            yield from run.split(max(max_queries, 1))

    def _decode_all(
        self, table: EncodingTable, queries: Tensor, sums: _PathSums, incoming: bool
    ) -> Iterator[DecodedPairs]:
        """Each query with every node, in tiles of nodes, given the sums [K, Q, N] of their paths."""
        size = max(self._pairs_per_tile // max(len(queries), 1), 1)
        query_endpoints = table.gather("dst" if incoming else "src", queries[:, None])
        for number, partners in enumerate(table.tiles("src" if incoming else "dst", size)):
            tile = slice(number * size, (number + 1) * size)
            yield self._decode(query_endpoints, partners, sums.tile(partners=tile))

    def _decode(self, u: Endpoint, v: Endpoint, sums: _PathSums) -> DecodedPairs:
        return decode(u, v, sums.counts, sums.messages, self.decoder_weights)

    def _incoming_attention(self) -> Tensor:
        """The weights for a walk that starts at dst, which finds a directed edge in the twin of its group."""
        if not self.table.is_directed:
            return self.pair_attention
        twins = torch.unflatten(self.pair_attention, 1, (-1, 2))
        return twins.flip(2).flatten(1)

    def _basket_rows(self, node_ids: Tensor) -> Tensor:
        """The nodes' rows in `baskets`. Only the rank that owns a node has its baskets."""
        if self.local_ids is None:
            return node_ids
        rows = self._row_of_node[node_ids]
        remote_ids = node_ids[rows < 0]
        if len(remote_ids):
            raise ValueError(
                f"This rank does not own node {int(remote_ids[0])}, so it cannot score its pairs."
            )
        return rows

    @cached_property
    def _row_of_node(self) -> Tensor:
        """[N], with -1 for the nodes of other ranks."""
        assert self.local_ids is not None
        rows = torch.full((self.nodes,), -1, device=self.device)
        return rows.index_copy_(0, self.local_ids, torch.arange(len(self.local_ids), device=self.device))

    @property
    def _pairs_per_tile(self) -> int:
        return tile_size(PAIRS_PER_TILE, self.device)

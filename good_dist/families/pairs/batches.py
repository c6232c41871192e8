"""The training batches of good-pairs: query nodes of one window, each with some partners and their labels."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.families.link_model import Batches
from good_dist.families.pairs import query_sampling
from good_dist.families.pairs.inputs import (
    LinkLabels,
    PairLists,
    QueryBatch,
    RateLabels,
)
from good_dist.families.pairs.node_features import FeatureBuilder
from good_dist.families.pairs.query_messages import NeighbourGraph
from good_dist.families.pairs.window_sampling import WindowSampler
from good_dist.nn.subgraph import NodeInputs
from good_dist.nn.towers import Tower
from good_dist.sampling import keyed
from good_dist.sampling.cooperative import SampledSeeds, Sampler
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window
from good_sharding.snapshots import Snapshot

# With content features, this share of the nodes looks never sold in a batch, so that the model learns to
# place a new product by its content alone.
COLD_START_RATE = 0.08


class Lists(NamedTuple):
    """Local nodes with their partners, before any of them is encoded."""

    rows: Tensor  # [Q]: among the local nodes
    partners: Tensor  # [Q, M]: node ids


class QueryBatches(Batches):
    """Batches of one window each. A subclass for each objective draws the partners and their labels.

    All ranks draw the same queries. Each keeps those that it owns, as it has their links and their baskets.
    """

    def __init__(
        self,
        job: Job,
        windows: Sequence[Window],
        sampler: Sampler,
        towers: Callable[[Window], list[Tower]],
        embeddings: Tensor | None,
        feature_builder: FeatureBuilder,
    ) -> None:
        settings = job.config.train
        self._job = job
        self._seed = settings.seed
        self._links_per_batch = settings.batch_links / settings.accumulation
        self._fanout = job.config.graph.fanout
        self._cold_start_rate = COLD_START_RATE if job.features else 0.0
        self._book = feature_builder.book
        self._neighbour_sampler = sampler
        self._towers = towers
        self._inputs = NodeInputs(embeddings, [])
        self._feature_builder = feature_builder
        self._window_sampler = WindowSampler(job, windows)

    def batch(self, number: int) -> QueryBatch:
        """This rank's queries of the batch with this number, and all that it takes to score their pairs."""
        return self._draw(self._window_sampler.window(number), keyed.key(self._seed, "step", number))

    @abstractmethod
    def _draw(self, window: Window, key: int) -> QueryBatch:
        """The batch of this window that the key decides."""

    def _sample_seeds(
        self, window: Window, node_ids: Sequence[Tensor], key: int
    ) -> tuple[SampledSeeds, list[Tensor]]:
        """Sample the neighbourhoods of several sets of nodes. Also return each set's rows among the seeds."""
        seed_ids = torch.cat([ids.flatten() for ids in node_ids])
        seeds = self._neighbour_sampler.sample_seeds(
            self._inputs, self._towers(window), seed_ids, self._fanout, key
        )
        flat_rows = seeds.fetched_index.long().split([ids.numel() for ids in node_ids])
        return seeds, [rows.view(ids.shape) for rows, ids in zip(flat_rows, node_ids, strict=True)]

    def _pair_lists(
        self, window: Window, lists: Lists, src: Tensor, dst: Tensor, graph: NeighbourGraph | None, key: int
    ) -> PairLists:
        """Find the paths between the pairs of `lists`, whose encodings will be the rows `src` and `dst`."""
        queries = self._book.node_ids[lists.rows]
        baskets = self._feature_builder.history(window).baskets
        neighbour_paths = None
        if graph:
            neighbour_paths = graph.describe(graph.hops.paths_to_lists(queries, lists.partners))
        return PairLists(
            src=src,
            dst=dst,
            is_warm=self._is_warm(queries, key),
            cooccurrences=baskets.cooccurrences(baskets.hops.paths_to_lists(lists.rows, lists.partners)),
            neighbour_paths=neighbour_paths,
        )

    def _assemble(
        self,
        window: Window,
        seeds: SampledSeeds,
        pairs: PairLists,
        labels: LinkLabels | RateLabels,
        links: int,
        key: int,
    ) -> QueryBatch:
        is_warm = self._is_warm(self._book.node_ids, key) if self._cold_start_rate else None
        features = self._feature_builder.features(window, is_warm)
        return QueryBatch(seeds.graph, seeds.fetch, features, pairs, labels, keyed.key(key, "q"), links)

    def _is_warm(self, node_ids: Tensor, key: int) -> Tensor:
        """The mask of cold-start dropout for any nodes, on which all ranks agree."""
        if not self._cold_start_rate:
            return torch.ones_like(node_ids, dtype=torch.bool)
        return keyed.uniform(keyed.key(key, "posing"), node_ids) >= self._cold_start_rate


class LinkBatches(QueryBatches):
    """Batches of the link objective: each query has some of its links, and some negatives."""

    @cached_property
    def _sampler(self) -> Callable[[Snapshot, int], query_sampling.QuerySampler]:
        return cache(partial(query_sampling.QuerySampler, self._job.dataset, self._book))

    def _draw(self, window: Window, key: int) -> QueryBatch:
        sampler = self._sampler(window.labels[0], window.season)
        all_queries = sampler.queries(math.ceil(self._links_per_batch / query_sampling.POSITIVES), key)
        batch_index, rows = self._book.find_local(all_queries)
        queries = all_queries[batch_index]
        partners, importance = sampler.partners(batch_index, rows, key)

        seeds, (src, dst) = self._sample_seeds(window, [queries, partners], key)
        pairs = self._pair_lists(window, Lists(rows, partners), src, dst, None, key)
        labels = LinkLabels(
            positives_per_query=query_sampling.POSITIVES,
            importance=importance * self._is_warm(partners, key),
            inverse_probability=pairs.is_warm / sampler.query_distribution.probabilities[queries].float(),
        )
        links = query_sampling.POSITIVES * int(sampler.degrees[all_queries].count_nonzero())
        return self._assemble(window, seeds, pairs, labels, links, key)

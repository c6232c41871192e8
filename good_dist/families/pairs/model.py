"""good-pairs on one rank: its network, with the features, batches and scorers that go with it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import ClassVar

import torch
from torch import Tensor

from good_dist.distributed.memory import release_freed_memory
from good_dist.distributed.partition_book import PartitionBook
from good_dist.distributed.world import World
from good_dist.families.link_model import LinkModel, seeded_initialisation
from good_dist.families.pairs.archive import Archive, Past
from good_dist.families.pairs.batches import LinkBatches, QueryBatches
from good_dist.families.pairs.best_sellers import match_best_sellers
from good_dist.families.pairs.encodings import EncodingTable
from good_dist.families.pairs.markets.builder import MarketBuilder
from good_dist.families.pairs.markets.target_scorers import MarketScorers
from good_dist.families.pairs.network import PairNetwork, TaskShape
from good_dist.families.pairs.node_features import FeatureBuilder
from good_dist.families.pairs.pca import fit_content_map
from good_dist.families.pairs.rate_batches import RateBatches
from good_dist.families.pairs.scorer import PairScorer
from good_dist.families.pairs.similarity import SimilarityVectors
from good_dist.families.pairs.stored_format import CHECKPOINT_NAMES, RateForecast
from good_dist.families.pairs.volume import Volume, VolumeForecast, VolumeForecaster
from good_dist.nn.good import STORED_NAMES
from good_dist.nn.subgraph import NodeInputs
from good_dist.nn.towers import Tower
from good_dist.retrieval.exportable import TargetScorers
from good_dist.sampling.cooperative import CooperativeSampler, Sampler
from good_dist.sampling.node_inputs import new_embeddings, read_features
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window

ENCODED_AT_ONCE = 2**15  # nodes, as each has over a kilobyte of hidden units


class PairsModel(LinkModel):
    """The default model, which scores a pair from its two nodes' encodings and the baskets that held both."""

    network: PairNetwork
    stored_names: ClassVar[Mapping[str, str]] = {**STORED_NAMES, **CHECKPOINT_NAMES}

    def __init__(self, job: Job, graph: CooperativeSampler, towers: Callable[[Window], list[Tower]]) -> None:
        book = graph.book
        metadata = job.dataset.metadata
        self.graph = graph
        self.towers = cache(towers)
        feature_sets = read_features(job, book, torch.float16)  # as they are stored

        # Embeddings would memorise a season, so there are some only where no next season is to come.
        has_embeddings = all(map(metadata.is_static, job.task.targets))
        embeddings = new_embeddings(job, book) if has_embeddings else None
        settings = job.config.model
        settings = settings.with_defaults(batch_norm=False, unit_length=settings.mixes_by_degree)
        content_maps = [fit_content_map(features, book) for features in feature_sets]
        shape = TaskShape(
            inputs=len(job.task.pools or job.task.inputs),
            targets=0 if job.task.pools else len(job.task.targets),
            is_pooled=bool(job.task.pools),
            node_types=int(job.dataset.products.type_ids.max()) + 1,
            directed=metadata.directed,
            has_baskets=job.dataset.has_baskets,
        )
        with seeded_initialisation(job.config.train.seed):
            inputs = NodeInputs(embeddings, feature_sets)
            network = PairNetwork(settings, inputs, towers(job.task.forecast), content_maps, shape)
        super().__init__(job, book, network, embeddings)
        self.feature_builder = FeatureBuilder(job, book, feature_sets, self.network.content_maps)

    def batches(self, windows: Sequence[Window], sampler: Sampler) -> QueryBatches:
        """The training batches of these windows, whose neighbours come from `sampler`."""
        batches_class = RateBatches if self.network.rates else LinkBatches
        return batches_class(self.job, windows, sampler, self.towers, self.embeddings, self.feature_builder)

    def build_scorers(self, window: Window, is_final: bool) -> TargetScorers:
        """A scorer for each of the window's labels, which has the baskets of the local nodes."""
        archive = self.feature_builder.archive
        if not self.job.task.pools:
            return TargetScorers([self._scorer_of_one(window, archive, self.book.node_ids)])
        shared = self._scorer(window, archive, self.book.node_ids)
        scorers = self._market_scorers(window, shared, self.feature_builder.markets)
        return replace(scorers, all_gather=self.book.all_gather)

    @torch.no_grad()
    def forecast(self) -> TargetScorers:
        """A scorer for each target's next season. Those of the main rank have the baskets of all nodes."""
        self.network.eval()
        world = self.book.world
        task = self.job.task
        self.feature_builder.forget()
        archive = self.feature_builder.archive
        if world.is_main:
            archive = Archive(
                self.job, PartitionBook.alone(self.book.nodes, World(world.device)), [task.forecast]
            )
        local_ids = None if world.is_main else self.book.node_ids
        if not task.pools:
            scorers = [
                self._scorer_of_one(window, archive, local_ids) for window in task.per_context(task.forecast)
            ]
            self.require_finite(scorers)
            return TargetScorers(scorers)

        shared = self._scorer(task.forecast, archive, local_ids)
        targets = TargetScorers([])  # once it has the shared encodings, the main rank needs no other
        if world.is_main:
            targets = self._market_scorers(task.forecast, shared, MarketBuilder(self.job, archive))
        self.require_finite(targets.probes())
        return targets

    def finish_training(self) -> None:
        """In a large catalogue, free the features of all windows. Those that are evaluated are made again."""
        if self.book.nodes > ENCODED_AT_ONCE:
            self.feature_builder.forget()

    def load_weights(self, stored: Mapping[str, Tensor]) -> None:
        """Load a checkpoint's weights. If its content maps are others, the node features are made again."""
        content_maps = self.network.content_maps
        before = {name: buffer.clone() for name, buffer in content_maps.named_buffers()}
        super().load_weights(stored)
        if not all(buffer.equal(before[name]) for name, buffer in content_maps.named_buffers()):
            self.feature_builder.set_content_maps(content_maps)

    def _scorer_of_one(self, window: Window, archive: Archive, local_ids: Tensor | None) -> PairScorer:
        """The scorer of a window that predicts one context."""
        scorer = self._scorer(window, archive, local_ids)
        if scorer.rates is None:
            return scorer
        volume = VolumeForecaster(self.job, window).forecast(window.labels[0].context)
        return match_best_sellers(
            replace(scorer, rates=scorer.rates.for_market(scorer.table, volume)), self.book
        )

    def _market_scorers(self, window: Window, shared: PairScorer, markets: MarketBuilder) -> MarketScorers:
        """The scorers of a pooled window's labels."""
        assert self.network.adapter is not None
        history = markets.history(Past.of(window))
        log = self.feature_builder.archive.log
        targets = [log.market_index[label.context] for label in window.labels]
        volumes = VolumeForecaster(self.job, window)

        def forecast_volume(index: int) -> VolumeForecast:
            return volumes.forecast(window.labels[index].context, history.table.size_factors(targets[index]))

        adapter = copy.deepcopy(self.network.adapter).requires_grad_(False)
        return MarketScorers(
            shared, adapter, history, log.markets, targets, forecast_volume, window.own_seasons > 0
        )

    def _encode_all(self, window: Window) -> tuple[EncodingTable, Tensor]:
        """The encodings of all ranks' nodes, and the weights of the pair heads. Every rank calls it."""
        if self.book.nodes > ENCODED_AT_ONCE:
            release_freed_memory()
        graph = self.graph.full_graph(NodeInputs(self.embeddings, []), self.towers(window))
        features = self.feature_builder.features(window)
        seeds, pair_attention = self.network.read_graph(graph, features)
        # With no content, only the nodes of the core differ in their similarity vectors.
        shares_similarity = features.similarity.rows is not None and not self.job.features
        packed = []
        similarities = []
        for chunk in seeds.split(ENCODED_AT_ONCE):
            table = self.network.encode(chunk, features)
            packed.append(table.packed)
            if not shares_similarity:
                similarities.append(table.similarity.packed)
        all_packed = self.book.all_gather(torch.cat(packed))
        if shares_similarity:
            table = EncodingTable(
                all_packed, SimilarityVectors(features.similarity.spectral.float()), features.similarity.rows
            )
        else:
            table = EncodingTable(
                all_packed, SimilarityVectors(self.book.all_gather(torch.cat(similarities)))
            )
        return table, pair_attention

    def _scorer(self, window: Window, archive: Archive, local_ids: Tensor | None) -> PairScorer:
        """The scorer of the window's encodings, whose rates are still shares. Every rank calls it.

        `archive` has the baskets of the nodes `local_ids`, or of all nodes if that is None.
        """
        table, pair_attention = self._encode_all(window)
        history = archive.history(Past.of(window))
        return PairScorer(
            table=table,
            pair_attention=pair_attention,
            decoder_weights=self.network.decoder.weights(),
            baskets=history.baskets,
            provenance=archive.provenance(history.groups),
            rates=self._rate_forecast(window),
            local_ids=local_ids,
        )

    def _rate_forecast(self, window: Window) -> RateForecast | None:
        """The weights of the rate objective, with no market's volume yet. None under the link objective."""
        heads = self.network.rates
        if heads is None:
            return None
        cart_decoder = heads.cart_decoder
        return RateForecast(
            volume=Volume(1, 1, 1, 1),
            is_assumed=True,
            degrees=torch.empty(0),
            sides=self.job.sides,
            neighbours=self.feature_builder.neighbours(window),
            message_weight=heads.message_weights(),
            occurrence=heads.occurrence(),
            cart_weights=None if cart_decoder is None else cart_decoder(self.network.decoder.evidence_mask),
        )

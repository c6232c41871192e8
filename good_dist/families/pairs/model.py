"""good-pairs on one rank: its network, with the features, batches and scorers that go with it."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from good_dist.families.link_model import LinkModel, seeded_initialisation
from good_dist.families.pairs.batches import LinkBatches, QueryBatches, RateBatches
from good_dist.families.pairs.best_sellers import match_best_sellers
from good_dist.families.pairs.encodings import EncodingTable
from good_dist.families.pairs.history import History, load_history
from good_dist.families.pairs.network import PairNetwork, TaskShape
from good_dist.families.pairs.node_features import FeatureBuilder
from good_dist.families.pairs.pca import fit_content_map
from good_dist.families.pairs.scorer import PairScorer
from good_dist.families.pairs.stored_format import CHECKPOINT_NAMES, RateForecast
from good_dist.families.pairs.volume import forecast_volume
from good_dist.nn.devices import compute_dtype
from good_dist.nn.good import STORED_NAMES
from good_dist.nn.subgraph import NodeInputs
from good_dist.nn.towers import Tower
from good_dist.retrieval.exportable import TargetScorers
from good_dist.sampling.cooperative import CooperativeSampler, Sampler
from good_dist.sampling.node_inputs import new_embeddings, read_features
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window


class PairsModel(LinkModel):
    """The default model, which scores a pair from its two nodes' encodings and the baskets that held both."""

    network: PairNetwork
    stored_names: ClassVar[Mapping[str, str]] = {**STORED_NAMES, **CHECKPOINT_NAMES}

    def __init__(self, job: Job, graph: CooperativeSampler, towers: Callable[[Window], list[Tower]]) -> None:
        book = graph.book
        metadata = job.dataset.metadata
        self.graph = graph
        self.towers = towers
        feature_sets = read_features(job, book, compute_dtype(job.config.train.precision, book.world.device))

        # Embeddings would memorise a season, so there are some only where no next season is to come.
        has_embeddings = all(map(metadata.is_static, job.task.targets))
        embeddings = new_embeddings(job, book) if has_embeddings else None
        settings = job.config.model
        settings = settings.with_defaults(batch_norm=False, unit_length=settings.mixes_by_degree)
        content_maps = [fit_content_map(features, book) for features in feature_sets]
        shape = TaskShape(
            inputs=len(job.task.inputs),
            targets=len(job.task.targets),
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

    def build_scorers(self, window: Window, is_final: bool) -> list[PairScorer]:
        """The scorer of the window's one context, which has the baskets of the local nodes."""
        return [self._scorer(window, self.feature_builder.history(window), self.book.node_ids)]

    @torch.no_grad()
    def forecast(self) -> TargetScorers:
        """A scorer for each target's next season. Those of the main rank have the baskets of all nodes."""
        self.network.eval()
        world = self.book.world
        forecast = self.job.task.forecast
        if world.is_main and world.size > 1:
            all_ids = np.arange(self.book.nodes)
            history = load_history(self.job.dataset, forecast.past, forecast.season, all_ids, world.device)
        else:
            history = self.feature_builder.history(forecast)
        local_ids = None if world.is_main else self.book.node_ids
        scorers = [self._scorer(window, history, local_ids) for window in self.job.task.per_context(forecast)]
        self.require_finite(scorers)
        return TargetScorers(scorers)

    def load_weights(self, stored: Mapping[str, Tensor]) -> None:
        """Load a checkpoint's weights. If its content maps are others, the node features are made again."""
        content_maps = self.network.content_maps
        before = {name: buffer.clone() for name, buffer in content_maps.named_buffers()}
        super().load_weights(stored)
        if not all(buffer.equal(before[name]) for name, buffer in content_maps.named_buffers()):
            self.feature_builder.set_content_maps(content_maps)

    def _scorer(self, window: Window, history: History, local_ids: Tensor | None) -> PairScorer:
        """`history` has the baskets of the nodes `local_ids`, or of all nodes if that is None."""
        graph = self.graph.full_graph(NodeInputs(self.embeddings, []), self.towers(window))
        encoded = self.network.encode(graph, self.feature_builder.features(window))
        table = encoded.table.exchange(self.book.all_gather)
        scorer = PairScorer(
            table=table,
            pair_attention=encoded.pair_attention,
            decoder_weights=self.network.decoder.weights(),
            baskets=history.baskets,
            provenance=history.provenance,
            rates=self._rate_forecast(window, table),
            local_ids=local_ids,
        )
        return match_best_sellers(scorer, self.book)

    def _rate_forecast(self, window: Window, table: EncodingTable) -> RateForecast | None:
        """What turns the window's shares into rates, or None under the link objective."""
        heads = self.network.rates
        if heads is None:
            return None
        volume, is_assumed = forecast_volume(self.job.dataset, window)
        given_baskets = self.job.config.task.baskets.get(window.labels[0].context)
        if given_baskets and window.season == self.job.task.forecast.season:
            volume = volume.scaled_to(given_baskets)
            is_assumed = False
        log_degree_shares, _ = table.log_shares(torch.arange(table.nodes, device=self.book.world.device))
        cart_decoder = heads.cart_decoder
        return RateForecast(
            volume=volume,
            is_assumed=is_assumed,
            degrees=log_degree_shares.T.exp() * volume.degree,
            neighbours=self.feature_builder.neighbours(window),
            message_weight=heads.message_weights(),
            occurrence=heads.occurrence(),
            cart_weights=None if cart_decoder is None else cart_decoder(self.network.decoder.evidence_mask),
        )

"""Builds the features of a rank's local nodes for any window, from the baskets that came before it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from good_dist.distributed.partition_book import PartitionBook
from good_dist.families.pairs.archive import MAX_PATHS, Archive, Past
from good_dist.families.pairs.attention import BasketGroups
from good_dist.families.pairs.core import Core
from good_dist.families.pairs.history import Groups, History
from good_dist.families.pairs.inputs import NodeFeatures
from good_dist.families.pairs.markets.builder import MarketBuilder
from good_dist.families.pairs.markets.table import RESEMBLANCES
from good_dist.families.pairs.pca import project_content
from good_dist.families.pairs.query_messages import NeighbourGraph
from good_dist.families.pairs.similarity import SimilarityTable
from good_dist.families.pairs.sparse_ease import find_neighbours
from good_dist.families.pairs.spectral import regress_on_content, spectral_embeddings
from good_dist.families.pairs.thinning import sample_baskets
from good_dist.nn.mixers import visible_contexts
from good_dist.nn.subgraph import Features
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window

# In the spectral embeddings, a basket's weight halves in this many seasons,
HALF_LIFE = 1.5
# and a basket of the target's own counts as this many of another market's.
OWN_HISTORY_WEIGHT = 3.0
# In the graph of nearest neighbours, a basket's weight is exp(-this · its age in seasons) / √its size.
NEIGHBOUR_DECAY = 0.35
# The embedding that content predicts is added at this weight, so it matters only if a product hardly sold.
CONTENT_PRIOR_WEIGHT = 0.2


class Viewpoint(NamedTuple):
    """All that a window's node features depend on. The markets of a pooled window share theirs."""

    past: Past
    market: str | None = None  # the one that is predicted
    own_seasons: int = 0
    hidden: frozenset[int] = frozenset()  # the inputs that are masked out


class _WindowFeatures(NamedTuple):
    nodes: NodeFeatures
    cold_norms: Tensor  # the `spectral_norms` that the nodes would have if they had never sold


class FeatureBuilder:
    """Builds and caches the history and the features of the local nodes, window by window."""

    def __init__(
        self, job: Job, book: PartitionBook, feature_sets: Sequence[Features], content_maps: nn.ModuleList
    ) -> None:
        task = job.task
        self._job = job
        self.book = book
        self._feature_sets = feature_sets
        self._device = book.world.device
        self.archive = Archive(
            job, book, [*task.training, *task.refit, *task.held_out.values(), task.forecast]
        )
        self.markets = MarketBuilder(job, self.archive)
        self._core = cache(self._choose_core)
        self._cached_features = cache(self._build)
        self._cached_neighbours = cache(self._find_neighbours)
        self.set_content_maps(content_maps)

    def set_content_maps(self, content_maps: nn.ModuleList) -> None:
        """Project the content features by these maps, and forget all that was made with others."""
        self._content = project_content(content_maps, self._feature_sets, self.book)
        self._attributes = torch.cat([self._content, self._one_hot_types()], dim=1)
        self._cached_features.cache_clear()

    def forget(self) -> None:
        """Free all that was built for training, which is built again if it is needed."""
        self.archive.forget()
        for cached in (self.markets.history, self._core, self._cached_features, self._cached_neighbours):
            cached.cache_clear()

    def history(self, window: Window) -> History:
        """The baskets of the local nodes in the window's history. Every rank calls it."""
        return self.archive.history(Past.of(window))

    def features(self, window: Window, is_warm: Tensor | None = None) -> NodeFeatures:
        """The local nodes' features at the start of the window's season. Every rank calls it.

        `is_warm` [local] is the mask of cold-start dropout: where it is false, a node looks never sold.
        """
        viewpoint = self._viewpoint(window)
        build = self._cached_features if viewpoint in self._recurring else self._build
        nodes, cold_norms = build(viewpoint)
        if is_warm is None:
            return nodes
        return replace(
            nodes, spectral_norms=nodes.spectral_norms.where(is_warm[:, None], cold_norms), is_warm=is_warm
        )

    def neighbours(self, window: Window) -> NeighbourGraph:
        """The graph of nearest neighbours, from no basket that the window hides. Every rank calls it.

        The targets' baskets all count, so that one graph serves every target.
        """
        viewpoint = self._viewpoint(window)
        groups = self.archive.history(viewpoint.past).groups
        is_source, is_own_history = self._roles(groups, viewpoint)
        is_hidden = ~(is_source | is_own_history | self._is_other_target(groups, viewpoint))
        hidden_groups = tuple(is_hidden.nonzero()[:, 0].tolist())
        is_used_once = hidden_groups and viewpoint not in self._recurring
        find = self._find_neighbours if is_used_once else self._cached_neighbours
        return find(viewpoint.past, hidden_groups)

    def training_neighbours(self, window: Window) -> NeighbourGraph:
        """Like `neighbours`, but a market that is shown some of its own past is here shown all of it.

        That past holds no labels, and most windows of a season can then share one graph. A market that
        rehearses being new is shown none, or the model would come to rely on it.
        """
        if not window.own_seasons:
            return self.neighbours(window)
        return self._cached_neighbours(Past.of(window), ())

    def _viewpoint(self, window: Window) -> Viewpoint:
        if self._job.task.pools:
            return Viewpoint(Past.of(window))
        return Viewpoint(Past.of(window), window.labels[0].context, window.own_seasons, window.hidden)

    @cached_property
    def _recurring(self) -> set[Viewpoint]:
        """Those that a run comes back to again and again. Any other is used once, and is not cached."""
        task = self._job.task
        windows = [*task.training, *task.refit, *task.per_context(task.validation)]
        return set(map(self._viewpoint, windows))

    def _roles(self, groups: Groups, viewpoint: Viewpoint) -> tuple[Tensor, Tensor]:
        """Masks [G] of the groups that are read as a source market's, and as the predicted market's own."""
        task = self._job.task
        is_source = groups.pool < len(task.pools or task.inputs)
        for index in viewpoint.hidden:
            is_source &= groups.pool != index
        if viewpoint.market is None:
            return is_source, torch.zeros_like(is_source)
        first_own_season = max(viewpoint.past.season - viewpoint.own_seasons, 0)
        own_pool = self.archive.log.market_index[viewpoint.market]
        return is_source, (groups.pool == own_pool) & (groups.season >= first_own_season)

    def _is_other_target(self, groups: Groups, viewpoint: Viewpoint) -> Tensor:
        """A mask [G] of the groups of the targets that are not predicted from this viewpoint."""
        task = self._job.task
        if task.pools:
            return groups.pool == len(task.pools)
        pools = [
            self.archive.log.market_index[target] for target in task.targets if target != viewpoint.market
        ]
        return torch.isin(groups.pool, groups.pool.new_tensor(pools))

    def _choose_core(self, past: Past) -> Core:
        return Core.choose(self.archive.history(past), self.book, self._job.config.model.embedded_products)

    def _basket_weights(self, past: Past, group_weights: Tensor) -> Tensor:
        """Each basket's weight [B]: that of its group, or 0 if it is not of this past."""
        basket_group = self.archive.history(past).baskets.basket_group
        return F.pad(group_weights, (0, 1))[basket_group] * self.archive.ages(past).isfinite()

    @torch.no_grad()
    def _find_neighbours(self, past: Past, hidden_groups: tuple[int, ...]) -> NeighbourGraph:
        log = self.archive.log
        history = self.archive.history(past)
        log_weights = -NEIGHBOUR_DECAY * history.groups.age
        if log.has_baskets:
            log_weights -= history.groups.log_basket_size / 2
        group_weights = log_weights.exp()
        group_weights[list(hidden_groups)] = 0

        node_baskets = history.baskets.node_baskets
        if self._job.task.pools:  # whose sample is too small to tell the nearest from the near
            pools = self.archive.market_pools[log.facts.market]
            node_baskets = sample_baskets(log, self.archive.ages(past), pools, MAX_PATHS)
        core = self._core(past)
        index, weights = core.restrict(
            node_baskets, log.basket_nodes, self._basket_weights(past, group_weights)
        )
        graph = NeighbourGraph.from_lists(*find_neighbours(index, weights, log.has_baskets, core.book))
        return graph.among(core.node_ids, self.book.nodes)

    @torch.no_grad()
    def _build(self, viewpoint: Viewpoint) -> _WindowFeatures:
        task = self._job.task
        history = self.archive.history(viewpoint.past)
        is_source, is_own_history = self._roles(history.groups, viewpoint)
        local_sales = history.sales.times((is_source | is_own_history)[:, None].float())
        products_sold = max(int(self.book.world.all_reduce(local_sales.count_nonzero())), 1)
        groups = BasketGroups(
            age=history.groups.age,
            log_basket_size=history.groups.log_basket_size,
            log_market_size=history.groups.log_market_size,
            baskets=history.groups.baskets,
            mean_sales=history.groups.sales / products_sold,
            input_index=history.groups.pool * is_source,
            is_source=is_source,
            is_own_history=is_own_history,
            resemblance=self._resemblance(viewpoint)[history.groups.pool],
        )

        similarity = self._similarity(viewpoint.past, groups)
        is_warm = self._content.new_ones(len(self._content), 1)
        nodes = NodeFeatures(
            node_ids=self.book.node_ids,
            groups=groups,
            sales=history.sales,
            products_sold=products_sold,
            similarity=similarity,
            spectral_norms=similarity.norms(self.book.node_ids, self._content, is_warm),
            attributes=self._attributes,
            target_index=self._target_index(viewpoint.market),
            visible_contexts=visible_contexts(len(task.inputs), viewpoint.hidden, self._device),
        )
        if not self._job.features:  # then there is no cold-start dropout
            return _WindowFeatures(nodes, nodes.spectral_norms)
        return _WindowFeatures(nodes, similarity.norms(self.book.node_ids, self._content, 0 * is_warm))

    def _similarity(self, past: Past, groups: BasketGroups) -> SimilarityTable:
        log = self.archive.log
        core = self._core(past)
        weights = (
            self._basket_weights(past, _spectral_weights(groups, log.has_baskets)) * log.facts.pair_weight
        )
        index, weights = core.restrict(log.node_baskets, log.basket_nodes, weights)
        spectral = spectral_embeddings(index, weights, log.has_baskets, core.book)
        regression = regress_on_content(spectral, self._content[core.rows], core.book)
        if core.index is not None:
            spectral = spectral.half()  # every rank holds a full core's for each window
        return SimilarityTable(
            spectral=F.pad(core.book.all_gather(spectral), (0, 0, 0, 1)),
            rows=core.index,
            content_to_spectral=CONTENT_PRIOR_WEIGHT * regression,
        )

    def _resemblance(self, viewpoint: Viewpoint) -> Tensor:
        """[markets, resemblances]: how like the predicted market each is, by what the user says of them."""
        config = self._job.config
        if viewpoint.market is None or not (config.data.markets or config.task.like):
            return torch.zeros(len(self.archive.markets), RESEMBLANCES, device=self._device)
        table = self.markets.history(viewpoint.past).table
        return table.resemblance(table.slots([self.archive.log.market_index[viewpoint.market]]))[0]

    def _target_index(self, market: str | None) -> int | None:
        """The market's index among the targets, if it is one that has labels of its own."""
        task = self._job.task
        if market in task.targets and market not in task.proxies:
            return task.targets.index(market)
        return None

    def _one_hot_types(self) -> Tensor:
        """[local, T], or no column if all nodes have one type."""
        type_ids = self._job.dataset.products.type_ids
        types = int(type_ids.max()) + 1
        one_hot = F.one_hot(torch.from_numpy(type_ids[self.book.local_ids]), types).to(self._device)
        return one_hot if types > 1 else one_hot[:, :0]


def _spectral_weights(groups: BasketGroups, has_baskets: bool) -> Tensor:
    """The weight [G] of one basket of each group in the graph that is embedded."""
    log_weights = -groups.log_market_size / 4  # so that a small market is not drowned out
    if has_baskets:
        log_weights = log_weights - groups.log_basket_size  # a small basket says more about each of its pairs
    weights = log_weights.exp() * 0.5 ** (groups.age / HALF_LIFE)
    return weights * (groups.is_source + OWN_HISTORY_WEIGHT * groups.is_own_history)

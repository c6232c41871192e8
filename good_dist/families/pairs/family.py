"""The family of good-pairs, through which the rest of the product reaches this package."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from good_dist.config.schema import Config
from good_dist.datasets.markets import read_markets
from good_dist.families.base import Family
from good_dist.families.pairs.planner import FEW_LINKS, PairsPlanner
from good_dist.families.pairs.pooled_planner import MARKETS_PER_BATCH, PooledPlanner, needs_pools
from good_dist.nn.towers import Tower, View, by_season
from good_dist.tasks.context_checks import require_known
from good_dist.tasks.job import Job
from good_dist.tasks.planning import EdgeCounts
from good_dist.tasks.tower_limits import FEW_TOWERS, require_towers_fit
from good_dist.tasks.windows import Task, Window
from good_sharding.errors import UserError
from good_sharding.snapshots import Dataset, Metadata

if TYPE_CHECKING:
    from good_dist.families.link_model import LinkModel
    from good_dist.retrieval.exportable import ExportableScorer
    from good_dist.sampling.cooperative import CooperativeSampler

_COMMON_DEFAULTS: dict[str, object] = {
    "model.embedding_width": 16,
    "model.head_width": 32,
    "model.dropout": 0.0,
    "model.edge_weights": True,
    "train.batch_links": 2048,
    "train.warmup_steps": 20,
    "train.refit_steps": 200,
    "train.validate_every": 50,
    "train.select_by": "auto",
}
# For the rates of a basket log. A node's inputs hold most of what its neighbourhood could tell, so the
# encoder is small. A log has few seasons, and small steps keep the weights from fitting their noise.
_BASKET_DEFAULTS: dict[str, object] = {
    "data.max_basket": 2000,
    "model.blocks": [[16]],
    "graph.fanout": 5,
    "train.precision": "fp32",  # layers this narrow gain nothing from bf16, whose CPU kernels cost memory
    "train.learning_rate": 0.005,
    "train.clip_norm": 5.0,
    "train.input_share": 0.6,
    "train.patience": 3,
}

POOL_NEIGHBOURS = 16  # in a pool's graph. Among hundreds of stores, nearly every pair of products has met

# These have an effect only with model.graph_encoder.
_ENCODER_SETTINGS = {
    "model.blocks",
    "model.dropout",
    "model.batch_norm",
    "model.residuals",
    "model.edge_weights",
    "model.aggregator",
    "model.mixing_loss_weight",
    "model.unit_length",
}


class PairsFamily(Family):
    """The default model: GOOD's encoder, with a decoder that sees how often the pair itself was bought."""

    @property
    def defaults(self) -> Mapping[str, object]:
        return _COMMON_DEFAULTS | _BASKET_DEFAULTS

    def defaults_for(self, given: Mapping[str, object]) -> Mapping[str, object]:
        """Edge lists and the link objective rely more on the graph encoder, and learn faster."""
        if given.get("data.kind") == "edges" or given.get("model.objective") == "links":
            return _COMMON_DEFAULTS | {"model.blocks": [[32], [32], [32]]}
        return self.defaults

    @property
    def former_defaults(self) -> Mapping[str, object]:
        return {"model.objective": "links", "model.embedded_products": 2**31, "data.max_basket": 200}

    def used_settings(self, config: Config) -> set[str]:
        """The optional settings that have an effect, most of which depend on the graph encoder."""
        model = config.model
        used = {
            "task.own_history",
            "model.objective",
            "model.history",
            "model.embedded_products",
            "model.graph_encoder",
            "model.pair_evidence",
            "model.head_width",
            "graph.fanout",
            "train.input_share",
        }
        if model.objective != "links":
            used |= {"data.markets", "task.like", "task.baskets", "model.towers", "model.query_messages"}
        if model.graph_encoder:
            used |= _ENCODER_SETTINGS
        if model.graph_encoder and model.mixes_by_degree:
            used.add("model.degrees")
        if model.blocks_set_window:
            used.add("model.blocks")
        return used

    def plan_task(self, config: Config, metadata: Metadata, edge_counts: EdgeCounts) -> Task:
        """Plan the splits, with windows for each market if they are few, and else for all together."""
        markets = read_markets(config.data, metadata.contexts)
        described = set() if markets is None else set(markets["context"])
        planner = PairsPlanner(config, metadata, edge_counts, described)
        if needs_pools(planner):
            planner = PooledPlanner(config, metadata, edge_counts, described)
        else:
            _require_few_contexts(planner)
        return planner.plan()

    def complete_settings(self, config: Config, dataset: Dataset, task: Task) -> Config:
        """Choose the objective by the data, and the metric that picks the best step by the objective."""
        has_static_target = any(map(dataset.metadata.is_static, task.targets))
        objective = config.model.objective
        if objective == "auto":
            has_counts = dataset.has_counts and not has_static_target
            objective = "rates" if has_counts or task.pools else "links"
        elif objective == "rates" and has_static_target:
            raise UserError("model.objective=rates forecasts a season, so every target needs seasons.")
        given = {
            "data.markets": config.data.markets,
            "task.like": config.task.like,
            "task.baskets": config.task.baskets,
            "model.query_messages": not config.model.query_messages,
        }
        if objective == "links" and (keys := [key for key, value in given.items() if value]):
            raise UserError(f"{keys[0]} needs a basket log, or an edge list with weights and seasons.")
        require_known("task.baskets", list(config.task.baskets), task.targets, "the targets have")

        select_by = config.train.select_by
        if select_by == "auto":
            select_by = "lists" if objective == "rates" and dataset.has_counts else "ndcg"
        model = config.model.model_copy(update={"objective": objective})
        train = config.train.model_copy(update={"select_by": select_by})
        return config.model_copy(update={"model": model, "train": train})

    def min_steps(self, job: Job) -> int:
        """In a pooled task, one pass over the labels, of which a thin one counts only in part."""
        if not job.task.pools:
            return 0
        labels = [label for window in job.task.training for label in window.labels]
        links = job.dataset.stats_column("edges", labels)
        return int((links / (links + FEW_LINKS)).sum() / MARKETS_PER_BATCH)

    def towers(self, job: Job, window: Window) -> list[Tower]:
        """A tower for each input context or each pool of them, or none without the graph encoder."""
        settings = job.config.model
        if not settings.graph_encoder:
            return []
        if not job.task.pools:
            return by_season(window.inputs, settings.layout, job.dataset.metadata.directed)
        towers = []
        for pool in job.task.pools:
            stages = []
            for stage in range(len(settings.layout)):
                # A static input has one snapshot, which every stage reads.
                snapshots = [window.inputs[index][: stage + 1][-1] for index in pool]
                stages.append((View(tuple(snapshots), max_neighbours=POOL_NEIGHBOURS),))
            towers.append(Tower(settings.layout, stages))
        return towers

    def build_model(self, job: Job, graph: "CooperativeSampler", phase: int) -> "LinkModel":
        """This rank's untrained `PairsModel`."""
        from good_dist.families.pairs.model import PairsModel

        return PairsModel(job, graph, partial(self.towers, job))

    def scorer_class(self) -> "type[ExportableScorer]":
        """The class that loads this family's exports."""
        from good_dist.families.pairs.markets.target_scorers import ExportedPairs

        return ExportedPairs


def _require_few_contexts(planner: PairsPlanner) -> None:
    """Refuse a task that cannot be pooled, and has too many contexts for a tower and a window each."""
    config = planner.config
    subject = "good-pairs, with model.objective=links or a static target,"
    alternative = "For targets with seasons, leave out model.objective."
    require_towers_fit(config, planner.metadata, subject, alternative)
    if not config.task.targets and len(planner.targets) > FEW_TOWERS:
        raise UserError(
            f"{subject} predicts each target in turn from all the others, and here there are "
            f"{len(planner.targets):,}. {alternative} Or name a few in task.targets."
        )

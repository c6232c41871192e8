"""The `Family` of the paper's models: the settings that they use, their checks and their builders."""

from functools import partial
from typing import TYPE_CHECKING

from good_dist.config.schema import Config, NegativesConfig
from good_dist.datasets.edge_list import NON_LINKS
from good_dist.families.base import Family
from good_dist.families.paper.planner import PaperPlanner
from good_dist.families.paper.recipes import Recipe
from good_dist.nn.towers import Tower
from good_dist.tasks.job import ALL_TYPES, Job
from good_dist.tasks.listed_negatives import return_baskets
from good_dist.tasks.planning import EdgeCounts
from good_dist.tasks.windows import Task, Window
from good_sharding.errors import UserError
from good_sharding.snapshots import Dataset, Metadata

if TYPE_CHECKING:
    from good_dist.families.link_model import LinkModel
    from good_dist.retrieval.exportable import ExportableScorer
    from good_dist.sampling.cooperative import CooperativeSampler


class PaperFamily(Family):
    """One of the paper's models. It has a recipe for each phase, and the recipes read the same graphs."""

    def __init__(self, *recipes: Recipe) -> None:
        self._recipes = recipes
        self._final_recipe = recipes[-1]

    @property
    def phases(self) -> int:
        return len(self._recipes)

    def used_settings(self, config: Config) -> set[str]:
        model = config.model
        recipe = self._final_recipe
        has_mlp = model.decoder == "mlp"
        reads_degrees = model.mixes_by_degree or recipe.coefficients == "degree-share"
        is_used = {
            "task.own_history": not recipe.reads_own_past,
            "model.blocks": recipe.reads_graph or model.blocks_set_window,
            "model.head_width": has_mlp or recipe.has_disentangler,
            "model.dropout": has_mlp or recipe.reads_graph,
            "model.batch_norm": recipe.reads_graph,
            "model.residuals": recipe.encoder in ("gcn", "rgcn"),
            "model.edge_weights": recipe.reads_graph,
            "model.aggregator": recipe.reads_graph,
            "model.degrees": recipe.reads_graph and reads_degrees,
            "model.coefficients": recipe.mixes_contexts,
            "model.mixing_loss_weight": recipe.has_disentangler,
            "model.distance_order": model.decoder in ("transe", "transx", "transh"),
            "model.margin": model.loss == "margin",
            "model.negative_weight": model.loss == "cross-entropy",
            "graph.fanout": recipe.reads_graph,
        }
        always = {"model.decoder", "model.loss", "model.unit_length", "graph.exact_first_hop"}
        negatives = {"negatives.mix", "negatives.per_link", "negatives.file"}
        return always | negatives | {key for key, used in is_used.items() if used}

    def plan_task(self, config: Config, metadata: Metadata, edge_counts: EdgeCounts) -> Task:
        return PaperPlanner(config, metadata, edge_counts, self._final_recipe).plan()

    def complete_settings(self, config: Config, dataset: Dataset, task: Task) -> Config:
        """Draw half of the negatives from an edge list's non-links, unless the user has chosen a mix."""
        if NON_LINKS in dataset.tables and config.negatives.mix == NegativesConfig().mix:
            negatives = config.negatives.model_copy(update={"mix": {"uniform": 1.0, "given": 1.0}})
            config = config.model_copy(update={"negatives": negatives})
        return super().complete_settings(config, dataset, task)

    def check_job(self, job: Job) -> None:
        _check_exact_first_hop(job)
        _check_returns(job)

    def featureless_input(self, job: Job) -> str:
        return "zeros" if ALL_TYPES in job.features else "learnable embeddings"

    def towers(self, job: Job, window: Window) -> list[Tower]:
        layout = job.config.model.layout
        return self._final_recipe.towers(window.inputs, layout, job.dataset.metadata.directed)

    def build_model(self, job: Job, graph: "CooperativeSampler", phase: int) -> "LinkModel":
        from good_dist.families.paper.model import PaperModel

        return PaperModel(job, graph, self._recipes[phase], partial(self.towers, job))

    def scorer_class(self) -> "type[ExportableScorer]":
        from good_dist.families.paper.scorer import LinkScorer

        return LinkScorer


def _check_exact_first_hop(job: Job) -> None:
    """Refuse `graph.exact_first_hop` unless the inputs x are fixed, so that Â x can be computed once."""
    if not job.config.graph.exact_first_hop:
        return
    is_met = {
        "data.features, in one store for all products": ALL_TYPES in job.features,
        "model.input_dropout=0": not job.config.model.input_dropout,
        "graph.store=cooperative": job.config.graph.store == "cooperative",
    }
    for need, met in is_met.items():
        if not met:
            raise UserError(f"graph.exact_first_hop needs {need}.")


def _check_returns(job: Job) -> None:
    """Refuse to draw negatives from returns if the training seasons have no pair of them."""
    mix = job.config.negatives.mix
    if not any(weight for strategy, weight in mix.items() if strategy.startswith("returns")):
        return
    labels = (label for window in job.task.training for label in window.labels)
    if all(return_baskets(job.dataset, label, job.config.data.max_basket).is_empty() for label in labels):
        raise UserError(
            "negatives.mix asks for returns, but no two products were returned together in the targets' "
            "training seasons. Returns are rows of a basket log with a negative quantity."
        )

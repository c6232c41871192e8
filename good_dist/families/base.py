"""The interface of a model family."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

from good_dist.config.optional import OPTIONAL_SETTINGS
from good_dist.config.schema import Config
from good_dist.nn.towers import Tower
from good_dist.tasks.job import Job
from good_dist.tasks.planning import EdgeCounts, Planner
from good_dist.tasks.windows import Task, Window
from good_sharding.snapshots import Dataset, Metadata

if TYPE_CHECKING:
    from good_dist.families.link_model import LinkModel
    from good_dist.retrieval.exportable import ExportableScorer
    from good_dist.sampling.cooperative import CooperativeSampler


class Family(ABC):
    """All that the product needs to know of a model. A row of `registry.MODELS` holds an instance.

    Settings and data are checked before torch is loaded, and serving needs no process group. So a family's
    module imports its model and its scorer inside `build_model` and `scorer_class`.
    """

    @property
    def defaults(self) -> Mapping[str, object]:
        """The settings, by dotted key, whose defaults differ from the schema's."""
        return {}

    def defaults_for(self, given: Mapping[str, object]) -> Mapping[str, object]:
        """The defaults of a job whose user gave these settings, by dotted key. Usually just `defaults`."""
        return self.defaults

    @property
    def former_defaults(self) -> Mapping[str, object]:
        """The defaults of runs of format version 1, where they were others. Such a run keeps them."""
        return {}

    @property
    def phases(self) -> int:
        """How many models a run trains, one after another. The last one makes the forecast."""
        return 1

    def used_settings(self, config: Config) -> set[str]:
        """The keys of `OPTIONAL_SETTINGS` that have an effect on this model. Any other is refused."""
        return set()

    def unused_settings(self, config: Config) -> dict[str, str]:
        """The keys that have no effect on this model, each with what it would need to have one."""
        used = self.used_settings(config)
        return {key: need for key, need in OPTIONAL_SETTINGS.items() if key not in used}

    def plan_task(self, config: Config, metadata: Metadata, edge_counts: EdgeCounts) -> Task:
        """Choose the targets, the inputs and the windows of each split.

        It is first called with no `edge_counts`, so that an impossible task fails before pairs are counted.
        """
        return Planner(config, metadata, edge_counts).plan()

    def complete_settings(self, config: Config, dataset: Dataset, task: Task) -> Config:
        """Fill in the settings that are `auto`, now that the data is known. The run stores the result."""
        if config.train.select_by != "auto":
            return config
        return config.model_copy(update={"train": config.train.model_copy(update={"select_by": "roc_auc"})})

    def check_job(self, job: Job) -> None:
        """Raise a `UserError` if the settings cannot work with the data."""
        return

    def min_steps(self, job: Job) -> int:
        """The steps in which the model cannot yet overfit, so that a worse validation is only noise."""
        return 0

    def featureless_input(self, job: Job) -> str:
        """What a product that has no features gets in their place, in words for the user."""
        return "zeros"

    def towers(self, job: Job, window: Window) -> list[Tower]:
        """The graphs that the model passes messages on in this window, which a graph store has to hold."""
        return []

    @abstractmethod
    def build_model(self, job: Job, graph: "CooperativeSampler", phase: int) -> "LinkModel":
        """This rank's untrained model for a phase of the run. All ranks call it, and may use collectives."""

    @abstractmethod
    def scorer_class(self) -> "type[ExportableScorer]":
        """The class that loads this family's exports."""

"""The targets and the inputs of the two models that choose them in their own way, `siso` and `table`."""

from good_dist.config.schema import Config
from good_dist.families.paper.recipes import Recipe
from good_dist.tasks.planning import EdgeCounts, Planner
from good_dist.tasks.tower_limits import require_towers_fit
from good_dist.tasks.windows import Task
from good_sharding.errors import UserError
from good_sharding.snapshots import Metadata

_USE_DEFAULT_MODEL = "Leave out model.name: the default model, good-pairs, takes one market or thousands."


class PaperPlanner(Planner):
    """Plans the usual sliding windows, for a recipe that may read only its target, or no graph at all."""

    def __init__(self, config: Config, metadata: Metadata, edge_counts: EdgeCounts, recipe: Recipe) -> None:
        super().__init__(config, metadata, edge_counts)
        self._recipe = recipe

    def plan(self) -> Task:
        """The usual plan, if the model suits the number of contexts."""
        subject = f"model.name={self.config.model.name}"
        if self._recipe.has_layers_by_context:
            require_towers_fit(self.config, self.metadata, subject, _USE_DEFAULT_MODEL)
        first, *others = self.metadata.contexts
        needs_others = self.reads_inputs and not self._recipe.reads_own_past
        if needs_others and not others and not self.metadata.is_static(first):
            raise UserError(
                f'{subject} predicts a context from other contexts, and the data has only "{first}". '
                f"{_USE_DEFAULT_MODEL} Or set model.name=siso, which reads a context's own past."
            )
        return super().plan()

    @property
    def reads_inputs(self) -> bool:
        return self._recipe.reads_graph

    def default_targets(self) -> list[str]:
        """The source's default targets. Failing those, every context, if no other is needed as an input."""
        targets = super().default_targets()
        is_alone = self._recipe.reads_own_past and len(self.metadata.contexts) == 1
        if not targets and (is_alone or not self.reads_inputs):
            return self.metadata.contexts
        return targets

    def choose_inputs(self) -> list[str]:
        """The usual inputs, unless the model reads its target's own history, or reads nothing."""
        if self._recipe.reads_own_past:
            return self._target_as_input()
        if not self.reads_inputs:
            return self._inputs_for_baselines()
        return super().choose_inputs()

    def _target_as_input(self) -> list[str]:
        named = self.config.task.inputs
        if len(self.targets) > 1 or (named and named != self.targets):
            raise UserError(
                "siso reads one target's own past and nothing else. Give one target, and no task.inputs."
            )
        return self.targets

    def _inputs_for_baselines(self) -> list[str]:
        """The baselines need inputs even if the model does not. If all contexts are targets, those serve."""
        return self.config.task.inputs or self.except_targets(self.metadata.contexts) or self.targets

"""What is predicted from what: inputs, targets, and windows that slide by one season."""

from dataclasses import dataclass, replace

from good_dist.config import Config
from good_dist.data.journey import LAST_TIER
from good_dist.data.synthetic import context_names
from good_sharding.errors import UserError, listing, suggestion
from good_sharding.snapshots import TEST, TRAIN, VALIDATION, WHOLE, Outline, Snapshot


@dataclass(frozen=True)
class Window:
    """The snapshots that the encoder may read to predict one season, and those that hold the answers."""

    season: int
    inputs: tuple[tuple[Snapshot, ...], ...]  # per input context, oldest first; one, if it has no time
    labels: tuple[Snapshot, ...]  # per target
    hidden: frozenset[int] = frozenset()  # places among `inputs` that must have no say

    @property
    def read(self) -> list[Snapshot]:
        return [snapshot for context in self.inputs for snapshot in context]

    def without(self, place: int) -> "Window":
        """As if one input context had no edges."""
        blank = tuple(Snapshot("", each.season) for each in self.inputs[place])
        inputs = (*self.inputs[:place], blank, *self.inputs[place + 1 :])
        return replace(self, inputs=inputs, hidden=self.hidden | {place})


@dataclass(frozen=True)
class Task:
    inputs: list[str]
    targets: list[str]
    training: list[Window]
    validation: Window
    test: Window | None
    forecast: Window

    @property
    def held_out(self) -> dict[str, Window]:
        return {VALIDATION: self.validation} | ({TEST: self.test} if self.test else {})

    @property
    def trained_on(self) -> list[Snapshot]:
        return list(
            dict.fromkeys(each for window in self.training for each in (*window.read, *window.labels))
        )


def plan_task(config: Config, outline: Outline) -> Task:
    """The last labelled season tests, the one before validates, and the rest train. Of two, none tests.

    A target with no time is judged on its held-out parts instead.
    """
    targets = _targets(config, outline)
    inputs = _inputs(config, outline, targets)
    if config.train.select_by == "filtered_mrr" and not all(map(outline.is_timeless, targets)):
        raise UserError("train.select_by=filtered_mrr is for targets with no seasons. Set it to roc_auc.")
    length = len(config.model.layout)

    def history(context: str, season: int) -> tuple[Snapshot, ...]:
        if outline.is_timeless(context):
            return (Snapshot(context, TRAIN if outline.given_split or context in targets else WHOLE),)
        return tuple(Snapshot(context, past) for past in range(season - length, season))

    def window(season: int, part: str) -> Window:
        # With no test season, only the targets with no time have anything under the name of that part.
        seasonal = part if part == TEST and test is None else season
        labels = (Snapshot(target, part if outline.is_timeless(target) else seasonal) for target in targets)
        return Window(season, tuple(history(context, season) for context in inputs), tuple(labels))

    training, validation, test = _seasons(config, outline, inputs, targets)
    tested = window(validation if test is None else test, TEST)
    task = Task(
        inputs,
        targets,
        [window(season, TRAIN) for season in training],
        window(validation, VALIDATION),
        tested if outline.linked.intersection(tested.labels) else None,
        forecast=window(outline.whole_seasons, WHOLE),
    )
    taught = {
        label.context for window in task.training for label in outline.linked.intersection(window.labels)
    }
    if untaught := [target for target in targets if target not in taught]:
        raise UserError(f'The target "{untaught[0]}" has no links to train on. Leave it out of task.targets.')
    if not outline.linked.intersection(task.validation.labels):
        raise UserError(
            "The targets have no links to validate on. Give data.validation, or raise data.held_out."
        )
    return task


def _seasons(
    config: Config, outline: Outline, inputs: list[str], targets: list[str]
) -> tuple[list[int], int, int | None]:
    """The seasons to predict in training, in validation and in the test."""
    length, whole = len(config.model.layout), outline.whole_seasons
    seasonal = [target for target in targets if not outline.is_timeless(target)]
    needed = length + 2 if seasonal else 0 if all(map(outline.is_timeless, inputs)) else length
    if whole < needed:
        stub = " and a stub" if outline.stub else ""
        uses = f" ({length} to read, one to learn from, one to validate on)" if seasonal else ""
        shorter = "data.season or " if config.data.kind == "baskets" else ""
        raise UserError(
            f"Too few seasons: the data has {whole}{stub}, and training needs {needed}{uses}. "
            f"Set a shorter {shorter}model.window."
        )
    if not seasonal:
        return [whole], whole, whole
    labelled = [
        s for s in range(length, whole) if any(Snapshot(target, s) in outline.linked for target in seasonal)
    ]
    if len(labelled) < 2:
        raise UserError(
            f"Too few seasons: {listing(seasonal)} has links in {len(labelled)} of the seasons from "
            f"{outline.seasons[length]} on, and training needs 2. Change data.season, "
            "or group small contexts with data.contexts."
        )
    test = labelled.pop() if len(labelled) > 2 else None
    return labelled[:-1], labelled[-1], test


def _targets(config: Config, outline: Outline) -> list[str]:
    built_in = {"journey": [LAST_TIER], "synthetic": context_names(config.data.synthetic)[-1:]}
    default = [name for name in built_in.get(config.data.source, []) if name in outline.contexts]
    if not default and config.model.name == "table":
        default = outline.contexts
    if not (targets := config.task.targets or default):
        raise UserError(
            f"Say which context to predict, such as 'task.targets=[{outline.contexts[-1]}]'. "
            f"The contexts are {listing(outline.contexts)}."
        )
    _require_known("task.targets", targets, outline.contexts)
    return targets


def _inputs(config: Config, outline: Outline, targets: list[str]) -> list[str]:
    named, others = config.task.inputs, [name for name in outline.contexts if name not in targets]
    _require_known("task.inputs", named, outline.contexts)
    if config.model.name == "siso":
        if len(targets) > 1 or named not in ([], targets):
            raise UserError(
                "siso reads one target's own past and nothing else. Give one target, and no task.inputs."
            )
        inputs = targets
    elif config.model.name == "table":  # it reads no graph, but the baselines do
        inputs = named or others or targets
    elif both := [name for name in named if name in targets and not outline.is_timeless(name)]:
        raise UserError(f'"{both[0]}" is a target, so it cannot be in task.inputs.')
    elif not (inputs := named or others):
        raise UserError(
            "Every context is a target, which leaves none to predict from. "
            "A target with no seasons may also be named in task.inputs."
        )
    _require_known("model.coefficients", list(config.model.coefficients), inputs, "the inputs have")
    return inputs


def _require_known(key: str, names: list[str], known: list[str], place: str = "the data has") -> None:
    for name in names:
        if name not in known:
            raise UserError(
                f'{key}: {place} no context "{name}".{suggestion(name, known)} '
                f"The contexts are {listing(known)}."
            )

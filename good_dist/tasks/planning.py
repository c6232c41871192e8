"""Plans a task: its targets, its inputs, and windows that slide by one season."""

import itertools
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from good_dist.config.schema import Config
from good_dist.datasets.sources import source_of
from good_dist.tasks.context_checks import require_known
from good_dist.tasks.windows import Task, Window
from good_sharding.errors import UserError, listing
from good_sharding.snapshots import TEST, TRAIN, VALIDATION, WHOLE, Metadata, Snapshot

EdgeCounts = Mapping[Snapshot, int]  # empty until a new dataset's pairs have been counted


@dataclass(frozen=True)
class _Splits:
    """The windows of a task that have labels. The fields mean what they do in `Task`."""

    training: list[Window]
    validation: Window
    test: Window
    refit: list[Window]


class Planner:
    """Plans for a model that reads whole windows of the inputs, and learns from the targets' links alone.

    With seasons 0 to 5 and a window of three, the model trains on season 3, validates on 4, is tested on 5
    and forecasts 6, each from the three before. If only two seasons have labels, none is left for a test.
    A static context has no seasons, so its links are split instead.

    A family overrides the public methods in which its model differs.
    """

    min_labelled_seasons = 2  # one to train on, and one to validate on
    seasons_before_test = 2  # labelled ones, without which none is spared for a test
    one_at_a_time = False  # see `Task.one_at_a_time`

    def __init__(self, config: Config, metadata: Metadata, edge_counts: EdgeCounts) -> None:
        self.config = config
        self.metadata = metadata
        self.edge_counts = edge_counts

    def plan(self) -> Task:
        """The task, or a `UserError` that says why the data cannot make one."""
        # A fault in the contexts that the user named is reported before any in the seasons.
        targets = self.targets
        inputs = self.inputs
        proxies = self.choose_proxies()
        evaluated = self._evaluated_contexts(proxies)
        if self.seasonal(evaluated):
            splits = self._split_by_season(evaluated)
        else:
            splits = self._split_links(evaluated)
        task = Task(
            inputs=inputs,
            targets=targets,
            training=splits.training,
            validation=splits.validation,
            test=splits.test if self.has_edges(splits.test.labels) else None,
            forecast=self.window(self.metadata.whole_seasons, WHOLE, targets),
            refit=splits.refit,
            proxies=proxies,
            one_at_a_time=self.one_at_a_time,
            reads_inputs=self.reads_inputs,
            history_seasons=self.history_seasons,
        )
        self._require_validation(task)
        if task.reads_inputs:
            self._require_history(task)
        return task

    # How far back the model reads

    @property
    def window_length(self) -> int:
        """The number of seasons of each input that a window holds."""
        return len(self.config.model.layout)

    @property
    def min_window_length(self) -> int:
        """The fewest earlier seasons from which the model can predict one."""
        return self.window_length

    @property
    def history_seasons(self) -> int:
        """How many seasons before its labels the model reads."""
        return self.window_length

    @property
    def predictable_seasons(self) -> range:
        """The whole seasons that have enough before them to be held out."""
        return range(self.window_length, self.metadata.whole_seasons)

    @property
    def reads_inputs(self) -> bool:
        """Whether the model reads the input contexts at all."""
        return True

    # Which contexts have which role

    @cached_property
    def targets(self) -> list[str]:
        """The contexts to predict."""
        contexts = self.metadata.contexts
        targets = self.config.task.targets or self.default_targets()
        if not targets:
            example = shlex.quote(f"task.targets={contexts[-1]}")
            raise UserError(
                f"Say which context to predict, such as {example}. The contexts are {listing(contexts)}."
            )
        self.check_targets(targets)
        return targets

    @cached_property
    def inputs(self) -> list[str]:
        """The contexts that the model reads."""
        require_known("task.inputs", self.config.task.inputs, self.metadata.contexts)
        inputs = self.choose_inputs()
        require_known("model.coefficients", list(self.config.model.coefficients), inputs, "the inputs have")
        return inputs

    def default_targets(self) -> list[str]:
        """The targets if the user names none: those that the data's source suggests, if it has any."""
        data = self.config.data
        return [
            context for context in source_of(data).default_targets(data) if context in self.metadata.contexts
        ]

    def check_targets(self, targets: list[str]) -> None:
        """Refuse a target that the data lacks."""
        way_out = " The default model takes a new market."
        require_known("task.targets", targets, self.metadata.contexts, way_out=way_out)

    def choose_inputs(self) -> list[str]:
        """The contexts of `task.inputs`, or else every context that is not a target."""
        named = self.config.task.inputs
        for context in self.seasonal(named):
            if context in self.targets:
                raise UserError(f'"{context}" is a target, so it cannot be in task.inputs.')
        inputs = named or self.except_targets(self.metadata.contexts)
        if not inputs:
            raise UserError(
                "Every context is a target, which leaves none to predict from. "
                "A target with no seasons may also be named in task.inputs."
            )
        return inputs

    def choose_proxies(self) -> dict[str, list[str]]:
        """For each target that has no links, the markets to evaluate instead. By default there are none."""
        return {}

    def _evaluated_contexts(self, proxies: Mapping[str, list[str]]) -> list[str]:
        """The contexts whose links validate and test: each target, or else its proxy markets."""
        contexts = []
        for target in self.targets:
            contexts += proxies.get(target, [target])
        return list(dict.fromkeys(contexts))

    # Splits

    def _split_by_season(self, evaluated: list[str]) -> _Splits:
        """The last labelled season tests, the one before validates, and the earlier ones train."""
        self._require_seasons(to_read=self.min_window_length, needs_labelled=True)
        labelled = self._labelled_seasons(self.seasonal(evaluated))
        if len(labelled) > self.seasons_before_test:
            validation_season = labelled[-2]
            test = self.window(labelled[-1], TEST, evaluated)
        else:
            # No season is left to test on, but static contexts still have their test links. A seasonal one
            # has no snapshot of that name, so its label is empty.
            validation_season = labelled[-1]
            labels = tuple(Snapshot(context, TEST) for context in evaluated)
            test = replace(self.window(validation_season, TEST, evaluated), labels=labels)
        return _Splits(
            training=self.training_windows(range(1, validation_season), evaluated),
            validation=self.window(validation_season, VALIDATION, evaluated),
            test=test,
            refit=self.training_windows(range(1, self.metadata.whole_seasons), evaluated),
        )

    def _split_links(self, evaluated: list[str]) -> _Splits:
        """With only static contexts to evaluate, all windows read the latest seasons."""
        if self.seasonal(self.inputs):
            self._require_seasons(to_read=self.min_window_length, needs_labelled=False)
        season = self.metadata.whole_seasons
        return _Splits(
            training=self.training_windows([season], evaluated),
            validation=self.window(season, VALIDATION, evaluated),
            test=self.window(season, TEST, evaluated),
            refit=[],
        )

    def _labelled_seasons(self, contexts: list[str]) -> list[int]:
        """The predictable seasons in which any of `contexts` has links. Too few of them are refused."""
        seasons = self.predictable_seasons
        labelled = [season for season in seasons if self.has_links(contexts, [season])]
        if len(labelled) < self.min_labelled_seasons:
            raise UserError(
                f"Too few seasons: {listing(contexts)} has links in {len(labelled)} of the seasons from "
                f"{self.metadata.seasons[seasons.start]} on, and training needs {self.min_labelled_seasons}. "
                "Change data.season, or group small contexts with data.contexts."
            )
        return labelled

    # Windows

    def training_windows(self, seasons: Iterable[int], evaluated: list[str]) -> list[Window]:
        """A window that predicts all targets, for each of `seasons` in which a target has links."""
        if seasonal_targets := self.seasonal(self.targets):
            seasons = [
                season
                for season in seasons
                if season in self.predictable_seasons and self.has_links(seasonal_targets, [season])
            ]
        windows = [self.window(season, TRAIN, self.targets) for season in seasons]
        for index, target in enumerate(self.targets):
            if not self.has_edges(window.labels[index] for window in windows):
                raise UserError(
                    f'The target "{target}" has no links to train on. Leave it out of task.targets.'
                )
        return windows

    def window(self, season: int, split: str, predicted: list[str]) -> Window:
        """The window that predicts `season` of these contexts. For a static one, it predicts its `split`."""
        earlier = range(season - self.window_length, season)
        inputs = tuple(self.snapshots_to_read(context, earlier) for context in self.inputs)
        labels = tuple(
            Snapshot(context, split if self.metadata.is_static(context) else season) for context in predicted
        )
        return Window(season, inputs, labels)

    def snapshots_to_read(self, context: str, seasons: range) -> tuple[Snapshot, ...]:
        """A context's snapshots of these seasons. A static context has one, without any held-out links."""
        if not self.metadata.is_static(context):
            return tuple(Snapshot(context, season) for season in seasons)
        has_held_out_links = self.metadata.given_split or context in self.targets
        return (Snapshot(context, TRAIN if has_held_out_links else WHOLE),)

    # Questions about the data

    def seasonal(self, contexts: Iterable[str]) -> list[str]:
        """Those of `contexts` that are not static. A new market counts as seasonal."""
        return [context for context in contexts if not self.metadata.is_static(context)]

    def except_targets(self, contexts: Iterable[str]) -> list[str]:
        """Those of `contexts` that are not targets."""
        targets = set(self.targets)
        return [context for context in contexts if context not in targets]

    def has_edges(self, snapshots: Iterable[Snapshot]) -> bool:
        """Whether any of the snapshots has an edge."""
        return not self.metadata.linked.isdisjoint(snapshots)

    def has_links(self, contexts: Iterable[str], seasons: Iterable[int]) -> bool:
        """Whether any of the contexts has a link in any of the seasons."""
        return self.has_edges(itertools.starmap(Snapshot, itertools.product(contexts, seasons)))

    # Refusals

    def _require_seasons(self, to_read: int, needs_labelled: bool) -> None:
        """Refuse data with fewer seasons than `to_read`, plus two for labels if those come from seasons."""
        needed = to_read + 2 if needs_labelled else to_read
        if self.metadata.whole_seasons >= needed:
            return
        stub = " and a stub" if self.metadata.stub else ""
        uses = f" ({to_read} to read, one to learn from, one to validate on)" if needs_labelled else ""
        settings = []
        if source_of(self.config.data).has_dates:
            settings.append("data.season")
        if to_read > 1:
            settings.append("model.window")
        way_out = f" Set a shorter {' or '.join(settings)}." if settings else ""
        raise UserError(
            f"Too few seasons: the data has {self.metadata.whole_seasons}{stub}, "
            f"and training needs {needed}{uses}.{way_out}"
        )

    def _require_validation(self, task: Task) -> None:
        """Refuse a task on which the metric that picks the best step cannot be computed."""
        if self.config.train.select_by == "filtered_mrr" and self.seasonal(task.targets):
            raise UserError("train.select_by=filtered_mrr is for targets with no seasons. Set it to roc_auc.")
        if not self.has_edges(task.validation.labels):
            raise UserError(
                "The targets have no links to validate on. Give data.validation, or raise data.held_out."
            )

    def _require_history(self, task: Task) -> None:
        """Refuse a forecast that would read no link at all, and so give every pair the same score."""
        for window in task.per_context(task.forecast):
            snapshots = window.readable_snapshots
            if self.has_edges(snapshots):
                continue
            contexts = listing(dict.fromkeys(snapshot.context for snapshot in snapshots))
            earliest = min(snapshot.season for snapshot in snapshots if isinstance(snapshot.season, int))
            raise UserError(
                f"There is nothing to forecast {self.metadata.forecast_period} from: no two products were "
                f"linked in {contexts} from the season {self.metadata.seasons[max(earliest, 0)]} on. "
                "Give newer rows, or end the log where its trading does, with data.until."
            )

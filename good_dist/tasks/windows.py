"""A task, and the windows that it is made of: which snapshots a model reads, and which it must predict."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from good_sharding.snapshots import TEST, VALIDATION, Snapshot

NO_CONTEXT = ""  # no dataset has a context of this name, so its snapshots read as graphs with no edges


@dataclass(frozen=True)
class Window:
    """The snapshots that a model may read to predict one season, and those that hold the labels."""

    season: int
    """The season that is predicted."""
    inputs: tuple[tuple[Snapshot, ...], ...]
    """For each input context, the snapshots that the encoder reads, oldest first. A static one has one."""
    labels: tuple[Snapshot, ...]
    """For each context that is predicted, the snapshot that holds its links."""
    hidden: frozenset[int] = frozenset()
    """The indices into `inputs` of the contexts that are masked out."""
    past: tuple[Snapshot, ...] = ()
    """The earlier snapshots of the inputs and the targets, for a model that takes features from history."""
    own_seasons: int = 0
    """How many of a predicted context's latest seasons in `past` the model may read as its own."""

    def __hash__(self) -> int:
        """Windows key caches, and with thousands of markets their snapshots are slow to hash."""
        return hash((self.season, self.labels[:1], len(self.labels), self.hidden, self.own_seasons))

    @property
    def input_snapshots(self) -> list[Snapshot]:
        """All snapshots of `inputs`, in one list."""
        return [snapshot for snapshots in self.inputs for snapshot in snapshots]

    @cached_property
    def source_history(self) -> tuple[Snapshot, ...]:
        """The snapshots in `past` of the input contexts that are not masked out."""
        visible = {snapshots[0].context for snapshots in self.inputs}
        return tuple(snapshot for snapshot in self.past if snapshot.context in visible)

    @property
    def own_history(self) -> list[Snapshot]:
        """The `history_of` the predicted context, in a window that predicts only one."""
        return self.history_of(self.labels[0].context)

    def history_of(self, context: str) -> list[Snapshot]:
        """The snapshots in `past` that the model may read as a predicted context's own, oldest first."""
        seasons = range(self.season - self.own_seasons, self.season)
        return [snapshot for snapshot in self._past_by_context.get(context, ()) if snapshot.season in seasons]

    @cached_property
    def past_contexts(self) -> frozenset[str]:
        """The contexts that have a snapshot in `past`."""
        return frozenset(self._past_by_context)

    @cached_property
    def _past_by_context(self) -> dict[str, list[Snapshot]]:
        by_context: dict[str, list[Snapshot]] = {}
        for snapshot in self.past:
            by_context.setdefault(snapshot.context, []).append(snapshot)
        return by_context

    @property
    def readable_snapshots(self) -> list[Snapshot]:
        """All that the model may read in this window: the inputs, and both kinds of history."""
        return [*self.input_snapshots, *self.source_history, *self.own_history]

    def without(self, *indices: int) -> "Window":
        """This window with the input contexts at `indices` masked out, as if they had no edges."""
        inputs = list(self.inputs)
        for index in indices:
            inputs[index] = tuple(Snapshot(NO_CONTEXT, snapshot.season) for snapshot in inputs[index])
        return replace(self, inputs=tuple(inputs), hidden=self.hidden.union(indices))

    def as_new_markets(self, contexts: Collection[str]) -> "Window":
        """A window that predicts only these contexts, and has none of their past."""
        indices = [index for index, snapshots in enumerate(self.inputs) if snapshots[0].context in contexts]
        return replace(
            self.without(*indices),
            labels=tuple(label for label in self.labels if label.context in contexts),
            past=tuple(snapshot for snapshot in self.past if snapshot.context not in contexts),
        )

    def predicting(self, label: Snapshot) -> "Window":
        """A window that predicts one target. If that is also an input, its seasons are read as its own."""
        is_input = any(snapshots[0].context == label.context for snapshots in self.inputs)
        if is_input and isinstance(label.season, int):
            return self.leaving_out(label, self.own_seasons)
        return replace(self, labels=(label,))

    def leaving_out(self, label: Snapshot, own_seasons: int = 0) -> "Window":
        """A window that predicts one input context from the others, and from `own_seasons` of its history.

        If there is no other input, it stays visible, and is predicted from its own earlier seasons.
        """
        input_contexts = [snapshots[0].context for snapshots in self.inputs]
        if len(input_contexts) == 1:
            return replace(self, labels=(label,), own_seasons=0)
        window = replace(self, labels=(label,), own_seasons=own_seasons)
        if label.context in input_contexts:
            return window.without(input_contexts.index(label.context))
        return window


@dataclass(frozen=True)
class Task:
    """Which contexts are predicted from which, and the windows that train, validate, test and forecast."""

    inputs: list[str]
    targets: list[str]
    training: list[Window]
    validation: Window
    test: Window | None
    """None if the data is too short to leave any links for a test."""
    forecast: Window
    refit: list[Window]
    """The training windows of all seasons, held-out ones included. Empty if no context evaluated has any."""
    proxies: Mapping[str, list[str]]
    """For each target that has no links to be evaluated on, the proxy markets that are evaluated instead."""
    one_at_a_time: bool
    """Whether the model needs a separate window for each context that it predicts."""
    reads_inputs: bool
    """Whether the model reads the inputs. If it does not, only the baselines do."""
    history_seasons: int
    """How many seasons before its labels the model reads."""
    pools: Sequence[Sequence[int]] = ()
    """If there are too many markets for a tower each, the indices into `inputs` of each tower's markets.

    Such a task is **pooled**: one window predicts many markets, which are among its inputs too.
    """
    hidden_proxies: frozenset[str] = frozenset()
    """In a pooled task, the proxies that have a past, which is hidden. Any other really opened."""

    @property
    def held_out(self) -> dict[str, Window]:
        """The validation window and, if there is one, the test window, by the name of their split."""
        windows = {VALIDATION: self.validation}
        if self.test:
            windows[TEST] = self.test
        return windows

    @property
    def trained_on(self) -> list[Snapshot]:
        """The inputs and the labels of all training windows, each once."""
        snapshots: list[Snapshot] = []
        for window in self.training:
            snapshots += window.input_snapshots
            snapshots += window.labels
        return list(dict.fromkeys(snapshots))

    def per_context(self, window: Window) -> list[Window]:
        """The windows that the model reads, one after another, to predict all labels of `window`."""
        if self.pools:
            return self._apart_from_proxies(window)
        if not self.one_at_a_time:
            return [window]
        windows = []
        for label in window.labels:
            if label.context in self.targets:
                windows.append(window.predicting(label))
            else:  # a proxy market, which must be as unseen as the target that it replaces
                windows.append(window.leaving_out(label))
        return windows

    def _apart_from_proxies(self, window: Window) -> list[Window]:
        """A window for the proxy markets whose past is hidden, and one for all other labels."""
        hidden = self.hidden_proxies.intersection(label.context for label in window.labels)
        if not hidden:
            return [window]
        others = tuple(label for label in window.labels if label.context not in hidden)
        windows = [replace(window, labels=others)] if others else []
        return [*windows, window.as_new_markets(hidden)]

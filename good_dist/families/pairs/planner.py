"""Plans the windows of good-pairs for a few markets, each of which has windows of its own."""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace

from good_dist.config.schema import Config
from good_dist.tasks.context_checks import refuse_typo, require_known
from good_dist.tasks.planning import EdgeCounts, Planner
from good_dist.tasks.windows import Window
from good_sharding.errors import UserError, listing, suggestion
from good_sharding.snapshots import TRAIN, WHOLE, Metadata, Snapshot

MAX_PROXIES = 6  # each one adds a window to every validation
MAX_TRAINING_SEASONS = 16  # older ones would have next to no weight
FEW_LINKS = 300  # a snapshot with fewer is mostly noise, whether as a proxy or as a training window
MIN_PROXY_FRACTION = 1 / 4  # of the largest market's links: enough for a proxy where all markets are small


class PairsPlanner(Planner):
    """Plans for good-pairs, which differs from the base plan in four ways.

    - Every market is a target, unless the user names some.
    - A window may reach back before the first season, so a short log can be trained on.
    - Each source market is also predicted from the others, which gives many more training windows.
    - A target with no links, such as a new market, is evaluated on proxy markets.
    """

    min_labelled_seasons = 1  # to validate on, since the source markets can do all the training
    one_at_a_time = True

    def __init__(
        self, config: Config, metadata: Metadata, edge_counts: EdgeCounts, described_markets: Collection[str]
    ) -> None:
        """`described_markets` are those of `data.markets`, so none of them is a typo."""
        super().__init__(config, metadata, edge_counts)
        self.described_markets = described_markets

    @property
    def min_window_length(self) -> int:
        return 1

    @property
    def history_seasons(self) -> int:
        return self.config.model.history

    @property
    def predictable_seasons(self) -> range:
        """The seasons after a full window, or earlier ones where a short log needs them to validate and test.

        Season 0 is only ever read, and season 1 is kept for training.
        """
        end = self.metadata.whole_seasons
        start = min(self.window_length, end - 2)
        return range(max(start, 2), end)

    def default_targets(self) -> list[str]:
        """Those that the source suggests, or else every market of the data and of `task.like`."""
        markets = self.metadata.contexts
        if suggested := super().default_targets():
            markets = suggested
        elif len(markets) > 1 and len(self.seasonal(markets)) < len(markets):
            return []
        return list(dict.fromkeys([*markets, *self.config.task.like]))

    def check_targets(self, targets: list[str]) -> None:
        """Accept a target that the data lacks as a new market, unless it looks like a mistyped context."""
        task = self.config.task
        self._check_likes(targets)
        unknown = sorted(set(targets).difference(self.metadata.contexts, self.described_markets))
        undescribed = [target for target in unknown if target not in task.like]
        if self.config.data.markets and undescribed and self.edge_counts:  # it is planned once without those
            warnings.warn(
                f"data.markets has no row for {listing(undescribed)}, so nothing is known of them."
                f"{suggestion(undescribed[0], self.described_markets)}",
                stacklevel=1,
            )
        if task.new_market:
            return
        for target in unknown:
            # A market in `task.like` may well be named after the one that it resembles, as ames2 is.
            spellings = self.metadata.contexts
            if target in task.like:
                spellings = [context for context in spellings if context.casefold() == target.casefold()]
            refuse_typo(target, self.config, spellings)

    def _check_likes(self, targets: list[str]) -> None:
        like = self.config.task.like
        way_out = " Add it to task.targets. A run on few markets must then be trained again."
        require_known("task.like", list(like), targets, "the targets have", way_out)
        for market, liked in like.items():
            require_known("task.like", liked, self.metadata.contexts)
            if not liked or market in liked:
                raise UserError(f'task.like: name one or more other markets that "{market}" resembles.')

    def choose_inputs(self) -> list[str]:
        """Those of `task.inputs`, or else the contexts that are no targets, or else all of them.

        A target that is an input is left out of its own windows, and so serves only the other targets.
        """
        task = self.config.task
        inputs = (
            task.inputs
            or self.except_targets(self.metadata.contexts)
            or self.seasonal(self.metadata.contexts)
        )
        if not inputs:  # all are static targets. A lone one can only be predicted from its own training links
            return self.targets if len(self.targets) == 1 else super().choose_inputs()
        if (
            not task.own_history
            and len(inputs) == 1
            and self.seasonal(inputs)
            and not self.except_targets(inputs)
        ):
            raise UserError(
                f'With task.own_history=false there is nothing to predict "{inputs[0]}" from, '
                "as there is no other market."
            )
        for liked in task.like.values():
            require_known("task.like", liked, inputs, "the inputs have")
        return inputs

    def window(self, season: int, split: str, predicted: list[str]) -> Window:
        """The base window, with the last `model.history` seasons of inputs and targets as its past."""
        has_own_history = self.config.task.own_history
        contexts = self.except_targets(self.inputs)
        # All that a static target has is its labels.
        inputs = set(self.inputs)
        contexts += [target for target in self.seasonal(self.targets) if has_own_history or target in inputs]
        earlier = range(max(season - self.history_seasons, 0), season)
        past = tuple(
            snapshot for context in contexts for snapshot in self.snapshots_to_read(context, earlier)
        )
        own_seasons = self.history_seasons if has_own_history else 0
        return replace(super().window(season, split, predicted), past=past, own_seasons=own_seasons)

    # Proxy markets

    def choose_proxies(self) -> dict[str, list[str]]:
        """For each target that has no links to be evaluated on, the largest inputs."""
        unlabelled = [target for target in self.seasonal(self.targets) if not self._has_labels(target)]
        if not unlabelled:
            return {}
        candidates = self._proxy_candidates()
        if not candidates and len(unlabelled) < len(self.targets):
            return {}  # the other targets validate
        if not candidates:
            raise UserError(
                f'"{unlabelled[0]}" has no links, and no input can stand in for it. '
                "That takes an input with seasons, or two without."
            )
        return {target: self._largest_markets(candidates) for target in unlabelled}

    def _has_labels(self, context: str) -> bool:
        return self.has_links([context], self.predictable_seasons)

    def _proxy_candidates(self) -> list[str]:
        """The possible proxies: seasonal ones with labels, else any seasonal, else static ones."""
        inputs = self.except_targets(self.inputs)
        if seasonal := self.seasonal(inputs):
            return [context for context in seasonal if self._has_labels(context)] or seasonal
        # A lone static input cannot be masked out, so the model would read the very links that it predicts.
        return inputs if len(self.inputs) > 1 else []

    def _largest_markets(self, contexts: list[str]) -> list[str]:
        """The largest few of `contexts`, in their given order, less those too small to tell anything."""
        sizes = {context: self._market_size(context) for context in contexts}
        largest = sorted(contexts, key=sizes.__getitem__, reverse=True)[:MAX_PROXIES]
        min_size = min(FEW_LINKS, MIN_PROXY_FRACTION * sizes[largest[0]])
        return [context for context in contexts if context in largest and sizes[context] >= min_size]

    def _market_size(self, context: str) -> int:
        """The links in a context's largest snapshot. The test season must not sway the choice."""
        seasons = self.predictable_seasons
        if len(seasons) > 1:
            seasons = seasons[:-1]
        snapshots = [Snapshot(context, WHOLE), *(Snapshot(context, season) for season in seasons)]
        return max(self.edge_counts.get(snapshot, 0) for snapshot in snapshots)

    # Training windows

    def training_windows(self, seasons: Iterable[int], evaluated: list[str]) -> list[Window]:
        """A window for each target and each source market, in each of the latest seasons that have links."""
        if self.seasonal(evaluated):
            source_markets = self.except_targets(self.seasonal(self.inputs))
            predicted = self.targets + source_markets
            seasons = [season for season in seasons if self.has_links(predicted, [season])]
        else:
            # Static relations are seldom alike, so only a new one learns from others, its proxies.
            source_markets = self.except_targets(evaluated)

        history_lengths = self._own_history_lengths()
        windows = []
        for season in list(seasons)[-MAX_TRAINING_SEASONS:]:
            windows += self._target_windows(season)
            windows += self._source_windows(season, source_markets, history_lengths)
        return self.require_windows([window for window in windows if self._is_learnable(window)])

    def require_windows(self, windows: list[Window]) -> list[Window]:
        """Refuse a task that has no training window."""
        if not windows:
            raise UserError(
                "There is nothing to learn from: before the validation season, no context has links after "
                "an input had some. Set a shorter data.season, or give a longer log."
            )
        return windows

    def _target_windows(self, season: int) -> list[Window]:
        """For each target, a window that predicts it from all inputs."""
        window = self.window(season, TRAIN, self.targets)
        return [window.predicting(label) for label in window.labels]

    def _source_windows(self, season: int, markets: list[str], history_lengths: list[int]) -> list[Window]:
        """For each source market, a window that predicts it from the others, as though it were a target.

        The markets take `history_lengths` in turn, and move on by one each season.
        """
        window = self.window(season, TRAIN, markets)
        return [
            window.leaving_out(label, own_seasons=history_lengths[turn % len(history_lengths)])
            for turn, label in enumerate(window.labels, start=season)
        ]

    def _is_learnable(self, window: Window) -> bool:
        """Whether the window has both links to predict and links to read."""
        return self.has_edges(window.labels) and self.has_edges(window.readable_snapshots)

    def _own_history_lengths(self) -> list[int]:
        """How many of its own seasons a source market is shown, in turn: mostly as many as a target has."""
        if not self.config.task.own_history:
            return [0]
        lengths = []
        for target in self.targets:
            if age := self._seasons_since_first_link(target):
                lengths += [age, age, age - 1]
            else:  # a new market has no history, but the model should also cope once it has opened
                lengths += [0, 0, 0, 1]
        return lengths

    def _seasons_since_first_link(self, context: str) -> int:
        """The whole seasons from a context's first link to the end of the data, or 0 if it has no link."""
        end = self.metadata.whole_seasons
        for season in range(end):
            if self.has_links([context], [season]):
                return end - season
        return 0

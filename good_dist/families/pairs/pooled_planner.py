"""Plans the windows of good-pairs for many markets, all of which one window predicts."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from good_dist.families.pairs.planner import PairsPlanner
from good_dist.tasks.windows import Task, Window
from good_sharding.errors import UserError
from good_sharding.snapshots import TRAIN, Snapshot

MARKETS_PER_BATCH = 16
MIN_OPENINGS = 3  # in each held-out season, to judge new markets by those and not by established ones
MAX_TRAINING_SEASONS = 6  # each has features of its own in memory, and this is a year of the default length
MAX_PROXIES = 32  # in each held-out season
MAX_HIDDEN_FRACTION = 1 / 4  # of the markets, so that hiding them leaves enough to predict from


def needs_pools(planner: PairsPlanner) -> bool:
    """Whether the planner's task has more markets than towers, and a model that can pool them."""
    config = planner.config
    if config.model.objective == "links" or len(planner.seasonal(planner.targets)) < len(planner.targets):
        return False
    inputs = config.task.inputs or planner.metadata.contexts
    has_peers = len(planner.seasonal(inputs)) > 1
    return has_peers and len({*inputs, *planner.targets}) > config.model.towers


class PooledPlanner(PairsPlanner):
    """Plans a pooled task, whose number of windows does not grow with its markets.

    A season has one window, which reads the past of all markets and predicts all that have links. New markets
    are evaluated on those that really opened in a held-out season, if there are enough.
    """

    one_at_a_time = False
    seasons_before_test = 1  # to validate on, since the other markets do the training

    def plan(self) -> Task:
        task = super().plan()
        hidden = frozenset(self._hidden_proxies) if task.proxies and not self._openings else frozenset()
        return replace(task, pools=self._pools(task.validation.season), hidden_proxies=hidden)

    def choose_inputs(self) -> list[str]:
        """Those of `task.inputs`, or else all markets, less the targets if their history may not be read."""
        task = self.config.task
        if task.own_history:
            return super().choose_inputs() if task.inputs else self.metadata.contexts
        inputs = super().choose_inputs()
        if len(self.except_targets(inputs)) < len(inputs):
            raise UserError(
                "task.own_history=false hides the targets' past, so with this many markets they cannot be "
                "inputs. Name some of the markets in task.targets."
            )
        return inputs

    def window(self, season: int, split: str, predicted: list[str]) -> Window:
        """The base window, less the labels of markets that are proxies only in another season."""
        window = super().window(season, split, predicted)
        if split == TRAIN:
            return window
        targets = set(self.targets)
        labels = [
            label
            for label in window.labels
            if label.context in targets or self._openings.get(label.context, season) == season
        ]
        return replace(window, labels=tuple(labels))

    def training_windows(self, seasons: Iterable[int], evaluated: list[str]) -> list[Window]:
        """For each of the latest seasons, a window that predicts every market that has links in it."""
        markets = self.seasonal(dict.fromkeys([*self.targets, *self.inputs]))
        windows = []
        for season in sorted(seasons, reverse=True):
            linked = [market for market in markets if Snapshot(market, season) in self.metadata.linked]
            if linked and self.has_edges((window := self.window(season, TRAIN, linked)).past):
                windows.append(window)
            if len(windows) == MAX_TRAINING_SEASONS:
                break
        return self.require_windows(windows[::-1])

    def choose_proxies(self) -> dict[str, list[str]]:
        """For each target that has never traded, the markets that opened lately, or else established ones."""
        new_targets = [target for target in self.targets if target not in self.metadata.first_seasons]
        proxies = list(self._openings) or self._hidden_proxies
        return dict.fromkeys(new_targets, proxies) if proxies else {}

    @cached_property
    def _openings(self) -> dict[str, int]:
        """The inputs that opened in a held-out season, each with that season. None, if one has too few."""
        openings: dict[str, int] = {}
        for season in self.predictable_seasons[-2:]:
            opened = [market for market in self.inputs if self.metadata.first_seasons.get(market) == season]
            if len(opened) < MIN_OPENINGS:
                return {}
            openings |= dict.fromkeys(_evenly_spaced(opened, MAX_PROXIES), season)
        return openings

    @cached_property
    def _hidden_proxies(self) -> list[str]:
        """Inputs of all sizes that can pose as new: they have links to validate on, and are no targets."""
        seasons = self.predictable_seasons[-2:][:1]
        candidates = [
            market for market in self.except_targets(self.inputs) if self.has_links([market], seasons)
        ]
        candidates.sort(key=lambda market: self.edge_counts.get(Snapshot(market, seasons[0]), 0))
        return _evenly_spaced(candidates, min(MAX_PROXIES, math.ceil(MAX_HIDDEN_FRACTION * len(self.inputs))))

    def _pools(self, validation_season: int) -> list[list[int]]:
        """The inputs from large to small, cut into pools of about as many links. A huge market is alone.

        A pool by size keeps its meaning when markets open and close, and so does its tower.
        """
        links: Counter[str] = Counter()
        for (context, season), edges in self.edge_counts.items():
            if not isinstance(season, int) or season < validation_season:
                links[context] += edges
        sizes = [links[context] + 1 for context in self.inputs]
        remaining = sorted(range(len(sizes)), key=sizes.__getitem__)

        pools = []
        for pools_left in range(min(self.config.model.towers, len(sizes)), 0, -1):
            room = sum(sizes[index] for index in remaining) / pools_left
            pool: list[int] = []
            while len(remaining) >= pools_left and (room > 0 or pools_left == 1):
                pool.append(remaining.pop())
                room -= sizes[pool[-1]]
            pools.append(sorted(pool))
        return pools


def _evenly_spaced(markets: Sequence[str], limit: int) -> list[str]:
    """At most `limit` of the markets, from the middles of as many equal stretches of the list."""
    count = min(limit, len(markets))
    return [markets[(2 * number + 1) * len(markets) // (2 * count)] for number in range(count)]

"""Describes which graph each layer of an encoder reads. It needs no torch, so a job can be planned early."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from good_sharding.snapshots import Direction, Snapshot

Inputs = Sequence[tuple[Snapshot, ...]]  # for each input context, its snapshots in one window
Layout = list[list[int]]  # for each stage, the output widths of its layers


@dataclass(frozen=True)
class View:
    """One graph to pass messages on: the union of some snapshots, with a direction and a normalisation."""

    snapshots: tuple[Snapshot, ...]
    direction: Direction = "both"
    mean: bool = False  # the mean over neighbours, in place of GCN's symmetric norm with self-loops
    max_neighbours: int | None = None  # each row keeps only its heaviest edges, with ties going to lower ids

    def __hash__(self) -> int:
        """Views key caches at every step, and the hundreds of snapshots of a pool are slow to hash."""
        return hash((self.snapshots[:1], self.snapshots[-1:], len(self.snapshots), self.direction))


@dataclass(frozen=True)
class Tower:
    """One sequence of layers with its own weights and its own sampled neighbours."""

    layout: Layout
    stages: Sequence[tuple[View, ...]]  # for each stage, the relations that its layers read

    @property
    def layers(self) -> list[tuple[View, ...]]:
        """The relations that each layer reads."""
        layers = []
        for relations, widths in zip(self.stages, self.layout, strict=True):
            layers += [relations] * len(widths)
        return layers

    @property
    def views(self) -> list[View]:
        """The relations of all stages, in order and with repeats."""
        return list(itertools.chain(*self.stages))

    @cached_property
    def snapshots(self) -> tuple[Snapshot, ...]:
        """Every snapshot that the tower reads, once, in order of first use."""
        return tuple(dict.fromkeys(snapshot for view in self.views for snapshot in view.snapshots))


def group_into_stacks(towers: Sequence[Tower]) -> list[list[Tower]]:
    """Group consecutive towers of one layout into stacks, each of which can be computed as one."""
    return [list(stack) for _, stack in itertools.groupby(towers, lambda tower: tower.layout)]


def layer_views(stack: Sequence[Tower], layer: int) -> list[tuple[View, ...]]:
    """The graphs that one layer of a stack reads, indexed by relation and then by tower."""
    return list(zip(*(tower.layers[layer] for tower in stack), strict=True))


def by_season(inputs: Inputs, layout: Layout, directed: bool) -> list[Tower]:
    """GOOD's towers: one for each context, whose stage t reads season t.

    A static context has one snapshot. Its tower is the first stage alone, ending in the last stage's width.
    """
    static_layout = [[*layout[0][:-1], layout[-1][-1]]]
    towers = []
    for snapshots in inputs:
        stages = [(View((snapshot,)),) for snapshot in snapshots]
        towers.append(Tower(layout if len(stages) == len(layout) else static_layout, stages))
    return towers


def by_context(inputs: Inputs, layout: Layout, directed: bool, mean: bool = False) -> list[Tower]:
    """MSGCN's and MMGCN's towers: one for each context, whose every layer reads all its seasons merged."""
    towers = []
    for snapshots in inputs:
        relations = (View(snapshots, mean=mean),)
        towers.append(Tower(layout, [relations] * len(layout)))
    return towers


def merged(inputs: Inputs, layout: Layout, directed: bool) -> list[Tower]:
    """GCN's single tower, whose every layer reads all contexts and seasons merged."""
    all_snapshots = tuple(itertools.chain(*inputs))
    return by_context([all_snapshots], layout, directed)


def relational(inputs: Inputs, layout: Layout, directed: bool) -> list[Tower]:
    """R-GCN's single tower, in which each context is a relation, and so is its inverse if it is directed."""
    directions: list[Direction] = ["out", "in"] if directed else ["both"]
    relations = tuple(
        View(snapshots, direction, mean=True)
        for snapshots, direction in itertools.product(inputs, directions)
    )
    return [Tower(layout, [relations] * len(layout))]


def no_graph(inputs: Inputs, layout: Layout, directed: bool) -> list[Tower]:
    """No towers, for a model that passes no messages."""
    return []

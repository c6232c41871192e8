"""Every model, as a choice of what its towers read, its encoder and its mixing coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from good_dist.config.schema import Model
from good_dist.model.convolutions import RelationalConv
from good_dist.model.encoders import Encoder, MultiModal, Table, Towers
from good_dist.model.mixers import Coefficients, DegreeShare, Dirichlet, Learned
from good_dist.model.towers import Inputs, Layout, Tower, by_context, by_season, merged, no_graph, relational


@dataclass(frozen=True)
class Recipe:
    towers: Callable[[Inputs, Layout, bool], list[Tower]]
    encoder: Callable[[int, Sequence[Tower], Model], Encoder] = Towers
    coefficients: type[Coefficients] = Coefficients
    disentangles: bool = False
    needs_ids: bool = False  # learnable embeddings, even beside features


GOOD = Recipe(by_season, coefficients=Dirichlet, disentangles=True)
GOOD_LC = Recipe(by_season, coefficients=Learned)

# A run trains its phases in turn. Each infers with the coefficients that the one before has settled on.
PHASES: dict[str, list[Recipe]] = {
    "good-pairs": [GOOD],  # within `PairNetwork`
    "good": [GOOD],
    "good-lc": [GOOD_LC],
    "good-lc-plus": [GOOD_LC, GOOD],
    "good-fixed": [Recipe(by_season)],
    "siso": [Recipe(by_season)],
    "gcn": [Recipe(merged)],
    "rgcn": [Recipe(relational, partial(Towers, conv=RelationalConv))],
    "msgcn": [Recipe(by_context, coefficients=DegreeShare)],
    "msgcn-mean": [Recipe(by_context)],
    "mmgcn": [Recipe(partial(by_context, mean=True), MultiModal, needs_ids=True)],
    "table": [Recipe(no_graph, Table)],
}

"""Each of the paper's models, as a choice of towers, encoder and mixing coefficients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from good_dist.nn.towers import Inputs, Layout, Tower, by_context, by_season, merged, no_graph, relational

EncoderName = Literal["gcn", "rgcn", "mmgcn", "table"]
CoefficientsName = Literal["equal", "dirichlet", "learned", "degree-share"]


@dataclass(frozen=True)
class Recipe:
    """A model's components by name, so that checking settings needs no torch. `PaperNetwork` builds them."""

    towers: Callable[[Inputs, Layout, bool], list[Tower]]  # from the inputs, the layout and `directed`
    encoder: EncoderName = "gcn"
    coefficients: CoefficientsName = "equal"
    mixes_contexts: bool = True  # it has a tower for each of several inputs
    has_disentangler: bool = False
    has_batch_norm: bool = False  # as published. `model.batch_norm` overrides it
    reads_own_past: bool = False  # its one input is the target itself

    @property
    def reads_graph(self) -> bool:
        """Whether the model passes messages at all."""
        return self.encoder != "table"

    @property
    def has_layers_by_context(self) -> bool:
        """Whether each input context has weights and a graph of its own, as a tower or as a relation."""
        return self.mixes_contexts or self.encoder == "rgcn"


GOOD = Recipe(by_season, coefficients="dirichlet", has_disentangler=True, has_batch_norm=True)
GOOD_LC = Recipe(by_season, coefficients="learned", has_batch_norm=True)
GOOD_FIXED = Recipe(by_season, has_batch_norm=True)
SISO = Recipe(by_season, mixes_contexts=False, has_batch_norm=True, reads_own_past=True)
GCN = Recipe(merged, mixes_contexts=False)
RGCN = Recipe(relational, encoder="rgcn", mixes_contexts=False)
MSGCN = Recipe(by_context, coefficients="degree-share")
MSGCN_MEAN = Recipe(by_context)
MMGCN = Recipe(partial(by_context, mean=True), encoder="mmgcn")
TABLE = Recipe(no_graph, encoder="table", mixes_contexts=False)

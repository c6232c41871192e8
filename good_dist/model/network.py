"""The paper's network: inputs, encoder, mixer, decoder and loss. GOOD and its rivals differ in the parts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from good_dist.config.schema import Model
from good_dist.model.batch import Batch, NodeInputs, Pairs, Rows, Subgraph
from good_dist.model.decoders import Decoder, LinkHeads, ShallowDecoder
from good_dist.model.encoders import Encoder
from good_dist.model.inputs import InputLayer
from good_dist.model.link_scorers import LinkScorer, link_scorer
from good_dist.model.losses import LOSSES
from good_dist.model.mixers import Coefficients, aggregate, mixed_width, restrict
from good_dist.model.mlp import Mlp
from good_dist.model.recipes import Recipe
from good_dist.model.towers import Tower


class Losses(NamedTuple):
    """This process's shares: summed over processes, they are the losses of the whole batch."""

    loss: Tensor
    link_loss: Tensor
    mixing_loss: Tensor
    mixing_error: Tensor  # the disentangler's mean absolute error, which is only watched


class Outcome(NamedTuple):
    losses: Losses
    q: Tensor


class GraphModel(nn.Module):
    """GOOD's encoder, mixer and disentangler."""

    encoder: Encoder
    coefficients: Coefficients
    disentangler: Mlp | None

    def __init__(self, settings: Model) -> None:
        super().__init__()
        self.settings = settings

    def mix(self, x: Tensor, graph: Subgraph, q: Tensor) -> Tensor:
        """Eq. 1 to 3: the embeddings of `graph.rows`."""
        h = aggregate(self.encoder(x, graph), q, graph.degrees, self.settings.aggregator)
        return F.normalize(h) if self.settings.has_unit_length else h

    def outcome(self, link: Tensor, h: Tensor | None, q: Tensor, rows: Rows) -> Outcome:
        """Eq. 4: the link loss plus the disentangler's, on the embeddings h that were mixed by q."""
        mixing, error = self.mixing_loss(h, q, rows)
        loss = link + self.settings.mixing_loss_weight * mixing
        return Outcome(Losses(loss, link, mixing, error), q.detach())

    def mixing_loss(self, h: Tensor | None, q: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """Eq. 7 to 9: the mean squared log error of the disentangler's guess at q, and its mean error."""
        if self.disentangler is None:
            return q.new_zeros(()), q.new_zeros(())
        guess = torch.softmax(self.disentangler(h, rows), dim=1)
        count = rows.total(guess.new_full((), guess.numel()))
        return (q.log1p() - guess.log1p()).square().sum() / count, (q - guess).detach().abs().sum() / count


class Network(GraphModel):
    def __init__(
        self,
        recipe: Recipe,
        settings: Model,
        inputs: NodeInputs,
        towers: Sequence[Tower],
        targets: int,
        directed: bool,
    ) -> None:
        super().__init__(settings)
        self.directed, self.loss = directed, LOSSES[settings.loss]
        self.inputs = InputLayer(inputs, settings)
        self.encoder = recipe.encoder(self.inputs.width, towers, settings)
        contexts = max(len(towers), 1)
        self.coefficients = recipe.coefficients(contexts)
        width = mixed_width(self.encoder.width, contexts, settings.aggregator)
        self.decoder: Decoder = (
            LinkHeads(width, targets, settings)
            if settings.decoder == "mlp"
            else ShallowDecoder(width, targets, settings, directed)
        )
        # BatchNorm leaves embeddings of length √D. With no BatchNorm of its own, a formula would saturate.
        self.scale = width**-0.5 if towers and settings.has_batch_norm and settings.decoder != "mlp" else 1.0
        self.disentangler = (
            Mlp(width, settings.head_width, contexts, settings.dropout) if recipe.disentangles else None
        )

    def forward(self, batch: Batch) -> Outcome:
        q = self.coefficients(batch.graph.degrees, batch.draw)
        h = self.embed(batch.graph, q)
        link = self.loss.compute(self.decoder(batch.ends(h), batch.pairs), batch.pairs, self.settings)
        return self.outcome(link, h, q, batch.graph.rows)

    def embed(self, graph: Subgraph, q: Tensor | None = None, shown: Tensor | None = None) -> Tensor:
        """Mixed by q or else as the model does at inference."""
        q = restrict(self.coefficients(graph.degrees, None) if q is None else q, shown)
        return self.mix(self.inputs(graph), graph, q * self.scale)

    @torch.no_grad()
    def scorer(self, target: int, embeddings: Tensor, sample: Callable[[], Pairs]) -> LinkScorer:
        weights = {
            name: each.clone() for name, each in self.decoder.frozen(target, embeddings, sample).items()
        }
        weights["offset"] -= self.loss.threshold or 0  # so that under any loss, a link is above 0
        scorer = link_scorer(
            embeddings, self.settings.decoder, weights, self.directed, self.settings.distance_order
        )
        return replace(scorer, is_exact=True)  # or every rank would cluster all nodes, for its few queries

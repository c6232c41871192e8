"""The smallest model family: a vector for each product, and a weighted dot product for each target.

    score(u, v, target) = Σ_d z[u, d] · relation[target, d] · z[v, d] + bias[target]

A family has five parts, which follow in the order in which data passes through them: batches, a network, a
scorer, a model that joins those three on one rank, and the `Family` that builds it. One row makes it known:

    MODELS["toy"] = ToyFamily()

It then trains on any number of ranks, resumes, is evaluated beside the baselines, and is exported and served.
A family inside the package gives each part a module, so that checking settings need not load torch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from good_dist.config.schema import Config
from good_dist.distributed.partition_book import PartitionBook
from good_dist.families.base import Family
from good_dist.families.link_model import Batches, LinkModel
from good_dist.nn.outputs import StepOutput
from good_dist.retrieval.exportable import ExportableScorer
from good_dist.sampling import keyed
from good_dist.sampling.cooperative import CooperativeSampler, Sampler
from good_dist.sampling.links import LinkTable
from good_dist.sampling.node_inputs import new_embeddings
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window

EMBEDDINGS_FILE = "embeddings.safetensors"


@dataclass(frozen=True)
class ToyBatch:
    """This rank's P pairs of a batch."""

    src: Tensor  # [P, D], the embeddings of the first nodes
    dst: Tensor  # [P, D]
    target: Tensor  # [P]
    label: Tensor  # [P], true for a link and false for a negative
    links: int  # in the whole batch, over all ranks


class ToyBatches(Batches):
    """Each batch is a random sample of one window's links, with their negatives."""

    def __init__(self, job: Job, book: PartitionBook, windows: Sequence[Window], embeddings: Tensor) -> None:
        self.config = job.config
        self.book = book
        self.embeddings = embeddings
        self.tables = [LinkTable(job, book, window.labels, window.season) for window in windows]

    def batch(self, number: int) -> ToyBatch:
        # The draws depend on the seed and the number alone, so any number of ranks gets the same batch.
        key = keyed.key(self.config.train.seed, "toy batch", number)
        table = self.tables[number % len(self.tables)]
        links = keyed.subset(key, table.links, self.config.train.batch_links)
        pairs = table.draw(links, self.config.negatives, key)

        # Other ranks own some of these nodes. Gradients travel back to the owners through `fetch`.
        exchange, index = self.book.plan_exchange(torch.cat([pairs.src, pairs.dst]))
        fetched = exchange.fetch(self.embeddings[exchange.rows])
        src, dst = fetched[index].tensor_split(2)
        return ToyBatch(src, dst, pairs.target, pairs.label, len(links))


class ToyNetwork(nn.Module):
    """The weights that every rank has a replica of, and the loss."""

    def __init__(self, targets: int, width: int) -> None:
        super().__init__()
        self.relation = nn.Parameter(torch.ones(targets, width))
        self.bias = nn.Parameter(torch.zeros(targets))

    def forward(self, batch: ToyBatch) -> StepOutput:
        logits = (batch.src * self.relation[batch.target] * batch.dst).sum(1) + self.bias[batch.target]
        loss = F.binary_cross_entropy_with_logits(logits, batch.label.float(), reduction="sum")
        # A sum over the whole batch's size, not a mean, so that the ranks' losses add up to the batch's.
        return StepOutput.of_link_loss(loss / batch.links)


@dataclass(frozen=True)
class ToyScorer(ExportableScorer):
    """One target's scores. It holds all nodes' embeddings, so it needs no other rank."""

    embeddings: Tensor  # [N, D], the same for all targets
    relation: Tensor  # [D]
    bias: Tensor  # []

    @property
    def device(self) -> torch.device:
        return self.embeddings.device

    def score_pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        return (self.embeddings[src] * self.relation * self.embeddings[dst]).sum(1) + self.bias

    def score_all(self, queries: Tensor, incoming: bool = False) -> Tensor:
        # The score is symmetric, so the direction makes no difference.
        return (self.embeddings[queries] * self.relation) @ self.embeddings.T + self.bias

    def head(self) -> dict[str, Tensor]:
        return {"relation": self.relation, "bias": self.bias}

    def save_shared(self, folder: Path) -> dict[str, Any]:
        save_file({"embeddings": self.embeddings}, folder / EMBEDDINGS_FILE)
        return {}

    @classmethod
    def load(
        cls,
        folder: Path,
        manifest: Mapping[str, Any],
        heads: Sequence[dict[str, Tensor]],
        device: torch.device,
    ) -> list["ToyScorer"]:
        embeddings = load_file(folder / EMBEDDINGS_FILE, str(device))["embeddings"]
        return [cls(embeddings, head["relation"], head["bias"]) for head in heads]


class ToyModel(LinkModel):
    """One rank's replica of the network, with the embeddings of the nodes that the rank owns."""

    network: ToyNetwork
    embeddings: Tensor

    def __init__(self, job: Job, book: PartitionBook) -> None:
        embeddings = new_embeddings(job, book)
        network = ToyNetwork(targets=len(job.task.targets), width=embeddings.shape[1])
        super().__init__(job, book, network, embeddings)

    def batches(self, windows: Sequence[Window], sampler: Sampler) -> ToyBatches:
        return ToyBatches(self.job, self.book, windows, self.embeddings)

    def build_scorers(self, window: Window, is_final: bool) -> list[ToyScorer]:
        embeddings = self.book.all_gather(self.embeddings).clone()
        # A scorer gets copies, since the network may go on training or load a checkpoint.
        return [
            ToyScorer(embeddings, self.network.relation[target].clone(), self.network.bias[target].clone())
            for target in range(len(window.labels))
        ]


class ToyFamily(Family):
    """The toy model's defaults, the optional settings that it reads, and how it is built and loaded."""

    @property
    def defaults(self) -> Mapping[str, object]:
        return {"model.embedding_width": 16, "train.learning_rate": 0.1}

    def used_settings(self, config: Config) -> set[str]:
        return {"negatives.mix", "negatives.per_link", "negatives.file"}

    def build_model(self, job: Job, graph: CooperativeSampler, phase: int) -> ToyModel:
        return ToyModel(job, graph.book)

    def scorer_class(self) -> type[ToyScorer]:
        return ToyScorer

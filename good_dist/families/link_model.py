"""The interface of a model on one rank: which the loop trains, a checkpoint stores and metrics score."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar

import torch
from torch import Tensor, nn

from good_dist.distributed.partition_book import PartitionBook
from good_dist.nn.outputs import Batch
from good_dist.retrieval.exportable import ExportableScorer, TargetScorers
from good_dist.sampling.cooperative import Sampler
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window
from good_sharding.errors import UserError

PROBE_PAIRS = 64  # on each rank: enough to show scores that have overflowed, and too few to cost time


class Batches(ABC):
    """A rank's share of each training batch, as a function of the seed and the batch's number alone."""

    @abstractmethod
    def batch(self, number: int) -> Batch:
        """The batch with this number, counted from 1. Every rank asks for the same one."""

    def of_step(self, step: int, accumulation: int) -> Iterator[Batch]:
        """The batches whose gradients make one optimiser step. Steps count from 1."""
        first = (step - 1) * accumulation + 1
        return map(self.batch, range(first, first + accumulation))


class LinkModel(ABC):
    """A replica of a network, with the embeddings of the nodes that this rank owns.

    `network(batch)` returns a `StepOutput`. `embeddings` is [local nodes, D], or None for a model that has no
    weights for single nodes. Both stay the same objects for as long as the model lives.
    """

    # A checkpoint stores each weight under its attribute path. Where an attribute has another name there,
    # this maps the name in the code to the stored one.
    stored_names: ClassVar[Mapping[str, str]] = {}

    def __init__(self, job: Job, book: PartitionBook, network: nn.Module, embeddings: Tensor | None) -> None:
        self.job = job
        self.book = book
        self.network = network.to(book.world.device)
        self.embeddings = embeddings

    @abstractmethod
    def batches(self, windows: Sequence[Window], sampler: Sampler) -> Batches:
        """The training batches of these windows, whose neighbours come from `sampler`."""

    @abstractmethod
    def build_scorers(self, window: Window, is_final: bool) -> Sequence[ExportableScorer] | TargetScorers:
        """A scorer for each of the window's labels. `predict` calls it, in evaluation mode."""

    @property
    def threshold(self) -> float | None:
        """The score above which the model predicts a link, or None if only differences were trained."""
        return 0.0

    @torch.no_grad()
    def predict(self, window: Window, is_final: bool = False) -> TargetScorers:
        """A scorer for each label of one of `Task.per_context`, from all neighbours and in fp32.

        Every rank calls it, and may ask a scorer about pairs whose first node it owns. `is_final` is true for
        the reported metrics and the forecast, and false for the validations that pick the best step.
        """
        self.network.eval()
        scorers = TargetScorers.of(self.build_scorers(window, is_final))
        self.require_finite(scorers.probes())
        return scorers

    def require_finite(self, scorers: Sequence[ExportableScorer]) -> None:
        """Refuse scorers that give inf or NaN on any rank, as finite weights can still overflow."""
        probes = self.book.node_ids[:PROBE_PAIRS]
        total = torch.zeros((), device=probes.device)
        for scorer in scorers:
            total += scorer.score_pairs(probes, probes.flip(0)).sum()
        if not self.book.world.all_reduce(total).isfinite():
            raise UserError(
                "The model's scores are not finite. Train into another run.dir, with a lower "
                "train.learning_rate."
            )

    def forecast(self) -> TargetScorers:
        """A scorer for each target's next season. Every rank calls it, and the main rank's know all nodes."""
        task = self.job.task
        windows = task.per_context(task.forecast)
        return TargetScorers([scorer for window in windows for scorer in self.predict(window, is_final=True)])

    def finish_training(self) -> None:
        """Free whatever only training needs, before the final metrics and the forecast."""
        return

    def inherit(self, previous: "LinkModel") -> str:
        """Take what this phase needs from the model of the phase before, and say what that was."""
        return "starts afresh"

    def stored_name(self, path: str) -> str:
        """The name in a checkpoint of the weight at this attribute path of the network."""
        return ".".join(self.stored_names.get(attribute, attribute) for attribute in path.split("."))

    def stored_weights(self) -> dict[str, Tensor]:
        """The network's parameters and buffers, under their names in a checkpoint."""
        return {self.stored_name(path): weight for path, weight in self.network.state_dict().items()}

    def load_weights(self, stored: Mapping[str, Tensor]) -> None:
        """Overwrite the network's parameters and buffers with those of a checkpoint."""
        paths = {self.stored_name(path): path for path in self.network.state_dict()}
        self.network.load_state_dict({paths.get(name, name): weight for name, weight in stored.items()})

    def weight_magnitude(self) -> float:
        """The sum of the absolute values of all ranks' weights, which is finite only if they all are."""
        weights = list(self.network.state_dict().values())
        if self.embeddings is not None:
            weights.append(self.embeddings)
        sums = [weight.detach().abs().sum(dtype=torch.float64) for weight in weights]
        return self.book.world.all_reduce(torch.stack(sums).sum()).item()


@contextmanager
def seeded_initialisation(seed: int) -> Iterator[None]:
    """Networks built in this block get the same initial weights on every rank, and in every job."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield

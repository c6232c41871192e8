"""Takes optimiser steps. An engine wraps the replicated weights; a rank's own rows stay outside."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from good_dist.model.batch import Batch
from good_dist.model.network import Losses, Outcome
from good_dist.model.pairs.batch import QueryBatch
from good_dist.parallel.stopwatch import SAMPLING
from good_dist.parallel.worker import Worker

AnyBatch = Batch | QueryBatch
AdamState = dict[str, Tensor]  # under `parameter name/quantity`


class Engine:
    """What accumulation, clipping and the learning rate mean. Subclasses share out the gradients."""

    shards_gradients = False

    def __init__(self, worker: Worker, model: nn.Module) -> None:
        self._worker, self._settings = worker, worker.job.config.train
        self._model = _Autocast(model, worker)
        self._adam = self._new_adam(model.parameters())
        self._adam.register_step_pre_hook(self._clip)
        self._rows = {} if worker.inputs.embeddings is None else {"embeddings": worker.inputs.embeddings}
        self._rows_adam = self._new_adam(self._rows.values())

    def step(self, batches: Iterable[AnyBatch], learning_rate: float) -> tuple[dict[str, float], list[float]]:
        """Learn from `train.accumulation` batches.

        Return their mean losses, their links and this rank's seconds, and the last q if all nodes share one.
        """
        count, world, shares, links = self._settings.accumulation, self._worker.world, [], 0
        for adam in (self._adam, self._rows_adam):
            adam.param_groups[0]["lr"] = learning_rate
        self._model.train()
        world.stopwatch.start()
        for number, batch in enumerate(world.stopwatch.timed(SAMPLING, batches), 1):
            losses, q = self._learn(batch, is_last=number == count)
            shares.append(torch.stack(losses).detach())
            links += batch.pairs.links
        self._rows_adam.step()
        self._rows_adam.zero_grad()
        figures = dict(zip(Losses._fields, world.total(torch.stack(shares).mean(0)).tolist(), strict=True))
        seconds = {f"{activity}_seconds": each for activity, each in world.stopwatch.stop().items()}
        return figures | {"links": links} | seconds, q.tolist() if q.ndim == 1 else []

    def settle(self) -> None:
        """Make the worker's model the one trained so far."""

    def optimiser_state(self) -> dict[str, AdamState]:
        """The same under every engine. All ranks take part."""
        return {"replicated": self._replicated_state(), "owned": adam_state(self._rows_adam, self._rows)}

    def load_optimiser_state(self, state: Mapping[str, AdamState]) -> None:
        self._load_replicated_state(state["replicated"])
        load_adam_state(self._rows_adam, self._rows, state["owned"])

    def _learn(self, batch: AnyBatch, is_last: bool) -> Outcome:
        """Add the batch's gradients, and after the last one step the replicated weights.

        The ranks' losses add up to the batch's, but engines average, so the loss is scaled by the ranks.
        """
        raise NotImplementedError

    def _replicated_state(self) -> AdamState:
        raise NotImplementedError

    def _load_replicated_state(self, state: AdamState) -> None:
        raise NotImplementedError

    def _clip(self, adam: torch.optim.Optimizer, *_: Any) -> None:
        """Just before a step: scale the own rows' gradients, and clip by one norm over everything."""
        world = self._worker.world
        # The exchanges sum what the engine averages.
        owned = [rows.grad.div_(world.size) for rows in self._rows.values() if rows.grad is not None]
        if limit := self._settings.clip_norm:
            replicated = [each.grad for each in adam.param_groups[0]["params"] if each.grad is not None]
            copies = 1 if self.shards_gradients else world.size
            norms = [nn.utils.get_total_norm(part).to(world.device) for part in (replicated, owned)]
            norm = world.total(norms[0] ** 2 / copies + norms[1] ** 2).sqrt()
            torch._foreach_mul_([*replicated, *owned], (limit / norm).clamp(max=1))

    def _new_adam(self, parameters: Iterable[Tensor]) -> torch.optim.Adam:
        group = {"params": list(parameters)}
        return torch.optim.Adam([group], weight_decay=self._settings.weight_decay, fused=True)


class DdpEngine(Engine):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, worker.model)
        self._weights = dict(worker.model.named_parameters())
        # BatchNorm's statistics are already the same on every rank.
        self._ddp = (
            DistributedDataParallel(self._model, forward_sync_buffers=False, gradient_as_bucket_view=True)
            if worker.world.size > 1
            else None
        )

    def _learn(self, batch: AnyBatch, is_last: bool) -> Outcome:
        with self._ddp.no_sync() if self._ddp and not is_last else nullcontext():
            outcome: Outcome = (self._ddp or self._model)(batch)
            (outcome.losses.loss * (self._worker.world.size / self._settings.accumulation)).backward()
        if is_last:
            self._adam.step()
            self._adam.zero_grad()
        return outcome

    def _replicated_state(self) -> AdamState:
        return adam_state(self._adam, self._weights)

    def _load_replicated_state(self, state: AdamState) -> None:
        load_adam_state(self._adam, self._weights, state)


class _Autocast(nn.Module):
    """Inside the engine's wrapper, since DeepSpeed switches off an autocast that is outside."""

    def __init__(self, model: nn.Module, worker: Worker) -> None:
        super().__init__()
        self.model, self.device_type, self.enabled = (
            model,
            worker.world.device.type,
            worker.dtype.itemsize < 4,
        )

    def forward(self, batch: AnyBatch) -> Outcome:
        with torch.autocast(self.device_type, torch.bfloat16, self.enabled):
            outcome: Outcome = self.model(batch)
        return outcome


def adam_state(adam: torch.optim.Optimizer, parameters: Mapping[str, Tensor]) -> AdamState:
    return {
        f"{name}/{quantity}": value
        for name, parameter in parameters.items()
        for quantity, value in adam.state[parameter].items()
    }


def load_adam_state(adam: torch.optim.Optimizer, parameters: Mapping[str, Tensor], state: AdamState) -> None:
    for key, value in state.items():
        name, quantity = key.split("/")
        adam.state[parameters[name]][quantity] = value.to(parameters[name].device, copy=True)

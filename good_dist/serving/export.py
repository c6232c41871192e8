"""Saves and loads exports. An export is a forecast in safetensors, Parquet and JSON, so it holds no code."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from good_dist.families.registry import MODELS, model_of_export
from good_dist.nn.devices import choose_device
from good_dist.retrieval.exportable import TargetScorers
from good_dist.runs.folder import RunFolder
from good_dist.serving.forecast import Forecast
from good_dist.serving.target_models import TargetModels
from good_sharding.errors import UserError
from good_sharding.formats import EXPORT, RUN
from good_sharding.periods import Period
from good_sharding.products import Products
from good_sharding.replacing import read_one_version

HEADS_FILE = "heads.safetensors"  # holds the tensors of target number T as `T.NAME`
LINKED_TYPES = "linked_types"  # in that file, for all targets together. Version 1 has it in each head


def save_forecast(forecast: Forecast, folder: Path) -> None:
    """Publish an export. The scorers store themselves, beside the products and the type constraints."""
    scorers = forecast.targets.scorers
    heads = {LINKED_TYPES: forecast.targets.linked_types.contiguous()}
    for number in range(len(scorers)):
        heads |= {f"{number}.{name}": tensor.contiguous() for name, tensor in scorers.head(number).items()}
    with EXPORT.publish(folder) as draft:
        forecast.products.save(draft.path)
        save_file(heads, draft.path / HEADS_FILE)
        draft.facts.update(scorers.save_shared(draft.path))
        draft.facts["model"] = forecast.model
        draft.facts["contexts"] = forecast.contexts
        draft.facts["forecast"] = forecast.period.to_json() if forecast.period else None


def load_forecast(path: str | os.PathLike[str], device: torch.device | str | None = None) -> Forecast:
    """Open an export, or the one in a finished run, on a device. By default that is a GPU if there is one.

    If the export is replaced while it is read, the result is all of the old version or all of the new.
    """
    forecast = read_export(Path(path), partial(_load_export, device=_usable_device(device)))
    return replace(forecast, run=Path(path).absolute()) if RUN.holds(Path(path)) else forecast


def read_export(path: Path, read: Callable[[Path], Forecast]) -> Forecast:
    """Call `read` on the folder of an export, or of that in a run, until no writer has replaced it."""
    for folder in (path, RunFolder(path).forecast):
        if forecast := read_one_version(folder, lambda found: read(found) if EXPORT.holds(found) else None):
            return forecast
    if RUN.holds(path):
        RUN.read(path)  # a newer run may keep its forecast elsewhere
    raise UserError(f"{path} is neither a finished run nor an export.")


def _usable_device(device: torch.device | str | None) -> torch.device:
    if device is None:
        return choose_device()
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f'The device "{device}" cannot be used: {reason} Try device="cpu".') from None


def _load_export(folder: Path, device: torch.device) -> Forecast:
    manifest = EXPORT.read(folder)
    model = model_of_export(manifest)
    if model not in MODELS:
        raise UserError(f'{folder} is an export of the model "{model}", which this good-dist does not have.')
    heads, linked_types = _read_heads(folder, len(manifest["contexts"]), device)
    products = Products.load(folder)
    scorers = TargetScorers.of(MODELS[model].scorer_class().load(folder, manifest, heads, device))
    targets = TargetModels(manifest["contexts"], scorers, linked_types, products)
    return Forecast(targets, model, Period.from_json(manifest.get("forecast")))


def _read_heads(folder: Path, targets: int, device: torch.device) -> tuple[list[dict[str, Tensor]], Tensor]:
    """Return each target's tensors by name, in the order of the manifest's contexts, and the linked types."""
    stored = load_file(folder / HEADS_FILE, str(device))
    linked_types = stored.pop(LINKED_TYPES, None)
    heads: list[dict[str, Tensor]] = [{} for _ in range(targets)]
    for stored_name, tensor in stored.items():
        number, name = stored_name.split(".")
        heads[int(number)][name] = tensor
    if linked_types is None:
        linked_types = torch.stack([head.pop(LINKED_TYPES) for head in heads])
    return heads, linked_types

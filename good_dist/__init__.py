"""Forecasts how often a market will buy products together next season.

For example:

    import good_dist
    forecast = good_dist.train("sales.csv", settings={"run.dir": "runs/shop"})
    forecast.recommend("1082185", top=5, details=True)
    forecast = good_dist.load("runs/shop")  # in another process
"""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

    from good_dist.serving.forecast import Forecast

__all__ = ["load", "train"]

# Huge pages make torch's large CPU allocations many times faster. It reads this at its first allocation.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def train(
    table_or_path: Any = None,
    targets: str | Iterable[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    config: str | os.PathLike[str] | None = None,
) -> "Forecast":
    """Train as `good-dist train` does, or resume the run. Return its forecast, which has its `summary`.

    The log is a path, or a table of pandas, Polars or Arrow. `targets` are the markets to forecast.
    `settings` are those of the command line, such as `{"data.season": "4w"}`, and override the YAML file
    `config`. A setting that names a table, such as `data.catalog`, may be a table too.
    """
    from good_dist.training.launching import train_to_the_end

    arguments = {"data.source": table_or_path, "task.targets": targets}
    given = {key: value for key, value in arguments.items() if value is not None}
    return load(train_to_the_end(None if config is None else str(config), {**(settings or {}), **given}))


def load(path: str | os.PathLike[str], device: "torch.device | str | None" = None) -> "Forecast":
    """Open a finished run or an export, to score pairs and recommend partners.

    `device` is one such as "cpu" or "cuda:1". By default it is a GPU if there is one.
    """
    from good_dist.serving.export import load_forecast

    return load_forecast(path, device)

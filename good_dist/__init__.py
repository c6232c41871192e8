"""Forecasts how often a market will buy products together next season.

For example:

    import good_dist
    forecast = good_dist.load("runs/demo")
    forecast.recommend("1082185", top=5, details=True)
"""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from good_dist.serving.forecast import Forecast

__all__ = ["load"]

# Huge pages make torch's large CPU allocations many times faster. It reads this at its first allocation.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def load(path: str | os.PathLike[str], device: "torch.device | str | None" = None) -> "Forecast":
    """Open a finished run or an export, to score pairs and recommend partners.

    `device` is one such as "cpu" or "cuda:1". By default it is a GPU if there is one.
    """
    from good_dist.serving.export import load_forecast

    return load_forecast(path, device)

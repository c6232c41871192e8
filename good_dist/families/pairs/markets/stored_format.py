"""The file in which an export stores all markets of a pooled task. Released exports depend on its names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from good_dist.families.pairs.market_cells import MarketCells
from good_dist.families.pairs.markets.adapter import MarketAdapter
from good_dist.families.pairs.markets.history import MarketHistory
from good_dist.families.pairs.markets.profiles import PEER_SPANS, Profiles
from good_dist.families.pairs.markets.table import MarketTable
from good_dist.families.pairs.stored_format import matrix_from_stored, matrix_to_stored
from good_dist.families.pairs.volume import Volume, VolumeForecast

MARKETS_FILE = "markets.safetensors"


class StoredMarkets(NamedTuple):
    """The parts of `MarketScorers` that `MARKETS_FILE` holds."""

    shared_head: dict[str, Tensor]
    adapter: MarketAdapter
    history: MarketHistory
    volumes: Sequence[VolumeForecast]  # of each target


def save_markets(folder: Path, markets: StoredMarkets) -> None:
    """Write the markets into an export's folder."""
    history = markets.history
    cells = history.profiles[0].cells
    tensors = {
        **_prefixed("shared", markets.shared_head),
        **_prefixed("adapter", markets.adapter.state_dict()),
        **_prefixed("table", history.table._asdict()),
        **matrix_to_stored("cells", cells.baskets),
        "cells.keys": cells.keys,
        "basket_market": history.basket_market,
        "pair_weight": history.pair_weight,
        "volumes": torch.tensor([volume for volume, _ in markets.volumes], dtype=torch.float64),
        "volume_is_assumed": torch.tensor([is_assumed for _, is_assumed in markets.volumes]),
    }
    for role, profiles in enumerate(history.profiles):
        tensors |= {f"role{role}.decay": profiles.decay, f"role{role}.amounts": profiles.amounts}
        for number, shares in enumerate(profiles.shares):
            tensors |= matrix_to_stored(f"role{role}.shares{number}", shares)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / MARKETS_FILE)


def load_markets(folder: Path, device: torch.device) -> StoredMarkets:
    """Read what `save_markets` wrote."""
    stored = load_file(folder / MARKETS_FILE, str(device))
    shared_head = _unprefixed("shared", stored)
    adapter = MarketAdapter(head_width=len(shared_head["w2"])).to(device).requires_grad_(False)
    adapter.load_state_dict(_unprefixed("adapter", stored))

    table = MarketTable(**_unprefixed("table", stored))
    baskets = matrix_from_stored("cells", stored, width=len(stored["basket_market"]))
    cells = MarketCells(stored["cells.keys"], baskets, table.markets)
    profiles = []
    for role in range(shared_head["ends"].shape[1]):
        of_role = _unprefixed(f"role{role}", stored)
        shares = [
            matrix_from_stored(f"shares{number}", of_role, table.markets) for number in range(len(PEER_SPANS))
        ]
        profiles.append(Profiles(cells, of_role["decay"], of_role["amounts"], shares))
    history = MarketHistory(table, profiles, stored["basket_market"], stored["pair_weight"])

    rows = zip(stored["volumes"].tolist(), stored["volume_is_assumed"].tolist(), strict=True)
    volumes = [VolumeForecast(Volume(*totals), is_assumed) for totals, is_assumed in rows]
    return StoredMarkets(shared_head, adapter, history, volumes)


def _prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _unprefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}

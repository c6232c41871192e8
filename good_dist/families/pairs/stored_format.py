"""The names under which checkpoints and exports store good-pairs. Released runs depend on them."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import polars as pl
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from good_dist.families.pairs.attention import PAIR_HEADS
from good_dist.families.pairs.cart_decoder import CartWeights
from good_dist.families.pairs.cooccurrences import BasketIndex
from good_dist.families.pairs.decoder import DecoderWeights
from good_dist.families.pairs.encodings import EncodingTable
from good_dist.families.pairs.occurrence import Occurrence
from good_dist.families.pairs.query_messages import NeighbourGraph
from good_dist.families.pairs.similarity import RESOLUTIONS, SimilarityVectors
from good_dist.families.pairs.volume import Volume, VolumeForecast
from good_dist.nn.sparse import CsrMatrix

# From an attribute of the network to its name in a checkpoint. See `LinkModel.stored_names`.
CHECKPOINT_NAMES = {
    # PairNetwork
    "content_maps": "contents",
    "input_to_hidden": "own",
    "target_embedding": "by_target",
    "mixed_to_hidden": "neighbourhood",
    "hidden_to_encoding": "out",
    "input_to_bias": "direct",
    # BasketAttention
    "initial_slopes": "start",
    "slope_offsets": "change",
    "context_biases": "by_context",
    # PairDecoder
    "evidence_to_logit": "w0",
    "evidence_to_hidden": "w1",
    "hidden_to_logit": "w2",
}

# From a field of `CartWeights` to its name in an export.
_CART_NAMES = {
    "hidden": "cart_hidden",
    "hidden_bias": "cart_hidden_bias",
    "output": "cart_output",
    "linear": "cart_linear",
    "exponents": "cart_exponents",
}

# An encoding of format version 1 lacks the node id and the two shares. Its link objective reads none of them.
_ADDED_COLUMNS = 3

NEIGHBOURS_FILE = "neighbours.safetensors"
BASKETS_FILE = "bags.safetensors"
PROVENANCE_FILE = "groups.parquet"


class RateForecast(NamedTuple):
    """What a scorer of the rate objective has beyond one of the link objective."""

    volume: Volume
    is_assumed: bool  # as in `VolumeForecast`
    degrees: Tensor  # [roles, N]: as in `Demand`
    sides: int  # as in `Job`
    neighbours: NeighbourGraph
    message_weight: Tensor
    occurrence: Occurrence
    cart_weights: CartWeights | None  # an edge list has no carts

    def for_market(self, table: EncodingTable, forecast: VolumeForecast) -> "RateForecast":
        """The same for a market with these encodings and this volume."""
        log_shares = [table.encoding(role).log_degree_share for role in table.roles]
        degrees = torch.cat(log_shares).exp() * forecast.volume.degree
        return self._replace(volume=forecast.volume, is_assumed=forecast.is_assumed, degrees=degrees)

    def to_stored(self) -> dict[str, Tensor]:
        """The tensors under their names in an export. The `neighbours` are shared, and are left out."""
        volume = self.volume
        totals = [volume.baskets, volume.sales, volume.degree, volume.occurrences]
        stored = {
            "volume": torch.tensor(totals, dtype=torch.float64),
            "volume_is_assumed": torch.tensor(self.is_assumed),
            "degrees": self.degrees,
            "sides": torch.tensor(self.sides),
            "message_weight": self.message_weight,
            "occurrence": torch.stack([self.occurrence.log_scale, self.occurrence.log_shape]),
        }
        if self.cart_weights:
            stored |= {name: getattr(self.cart_weights, field) for field, name in _CART_NAMES.items()}
        return stored

    @classmethod
    def from_stored(cls, stored: Mapping[str, Tensor], neighbours: NeighbourGraph) -> "RateForecast":
        """Read what `to_stored` gave."""
        baskets, sales, degree, occurrences = stored["volume"].tolist()
        log_scale, log_shape = stored["occurrence"]
        cart_weights = None
        if _CART_NAMES["hidden"] in stored:
            cart_weights = CartWeights(**{field: stored[name] for field, name in _CART_NAMES.items()})
        return cls(
            volume=Volume(baskets=baskets, sales=sales, degree=degree, occurrences=occurrences),
            is_assumed=bool(stored["volume_is_assumed"]),
            degrees=stored["degrees"],
            sides=int(stored["sides"]),
            neighbours=neighbours,
            message_weight=stored["message_weight"],
            occurrence=Occurrence(log_scale=log_scale, log_shape=log_shape),
            cart_weights=cart_weights,
        )


class TargetTensors(NamedTuple):
    """The tensors that a target's scorer has under either objective."""

    table: EncodingTable
    pair_attention: Tensor
    decoder_weights: DecoderWeights

    def to_stored(self) -> dict[str, Tensor]:
        """The tensors under their names in an export."""
        stored = {
            "w0": self.decoder_weights.linear,
            "w1": self.decoder_weights.hidden,
            "w2": self.decoder_weights.output,
            "ends": self.table.packed,
            "positions": self.table.similarity.packed,
            "pair_weights": self.pair_attention,
        }
        if self.table.similarity_rows is not None:
            stored["position_rows"] = self.table.similarity_rows.clone()  # targets may not share a tensor
        return stored

    @classmethod
    def from_stored(cls, stored: Mapping[str, Tensor], version: int) -> "TargetTensors":
        """Read what `to_stored` gave, in an export of this format version."""
        encodings = stored["ends"]
        if version == 1:
            before, after = encodings.tensor_split([PAIR_HEADS + len(RESOLUTIONS)], dim=2)
            encodings = torch.cat([F.pad(before, (0, _ADDED_COLUMNS)), after], dim=2)
        return cls(
            table=EncodingTable(
                encodings, SimilarityVectors(stored["positions"]), stored.get("position_rows")
            ),
            pair_attention=stored["pair_weights"],
            decoder_weights=DecoderWeights(linear=stored["w0"], hidden=stored["w1"], output=stored["w2"]),
        )


def save_neighbours(folder: Path, graph: NeighbourGraph) -> None:
    """Write the graph of nearest neighbours, which all targets share, into an export's folder."""
    save_file(
        {**matrix_to_stored("edges", graph.edges), "features": graph.features}, folder / NEIGHBOURS_FILE
    )


def load_neighbours(folder: Path, nodes: int, device: torch.device) -> NeighbourGraph:
    """Read what `save_neighbours` wrote for a graph of this many nodes."""
    stored = load_file(folder / NEIGHBOURS_FILE, str(device))
    return NeighbourGraph(matrix_from_stored("edges", stored, width=nodes), stored["features"])


def save_baskets(folder: Path, baskets: BasketIndex, provenance: pl.DataFrame) -> None:
    """Write the history that all targets share into an export's folder."""
    tensors = {
        "group": baskets.basket_group,
        **matrix_to_stored("holds", baskets.node_baskets),
        **matrix_to_stored("members", baskets.basket_nodes),
    }
    save_file(tensors, folder / BASKETS_FILE)
    provenance.write_parquet(folder / PROVENANCE_FILE)


def load_baskets(folder: Path, nodes: int, device: torch.device) -> tuple[BasketIndex, pl.DataFrame]:
    """Read the baskets and their provenance that `save_baskets` wrote for a graph of this many nodes."""
    stored = load_file(folder / BASKETS_FILE, str(device))
    baskets = BasketIndex(
        node_baskets=matrix_from_stored("holds", stored, width=len(stored["group"])),
        basket_nodes=matrix_from_stored("members", stored, width=nodes),
        basket_group=stored["group"],
    )
    return baskets, pl.read_parquet(folder / PROVENANCE_FILE, glob=False)


def matrix_to_stored(name: str, matrix: CsrMatrix) -> dict[str, Tensor]:
    """A sparse matrix as `NAME.offsets`, `NAME.columns` and, unless all are 1, `NAME.values`."""
    stored = {f"{name}.offsets": matrix.offsets, f"{name}.columns": matrix.columns}
    if matrix.values is not None:
        stored[f"{name}.values"] = matrix.values
    return stored


def matrix_from_stored(name: str, stored: Mapping[str, Tensor], width: int) -> CsrMatrix:
    """Read what `matrix_to_stored` gave."""
    return CsrMatrix(
        stored[f"{name}.offsets"], stored[f"{name}.columns"], stored.get(f"{name}.values"), width
    )

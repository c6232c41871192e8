"""Turns a target's answers, which are tensors over node ids, into columns, and names their products."""

from collections.abc import Mapping, Sequence

import polars as pl
from torch import Tensor

from good_dist.retrieval.demand import PairDetails
from good_dist.serving.cold_start import Basis
from good_dist.serving.target_model import TargetModel
from good_dist.serving.target_models import TargetModels
from good_dist.serving.top_k import TopK

DETAILS = PairDetails._fields
BASIS_LABELS = pl.Series([basis.label for basis in Basis])


def to_frame(columns: Mapping[str, Tensor]) -> pl.DataFrame:
    """A table of tensors of one length, in which NaN is null."""
    return pl.DataFrame(
        [pl.Series(name, values.cpu().numpy(), nan_to_null=True) for name, values in columns.items()]
    )


def list_columns(best: TopK) -> dict[str, Tensor]:
    """A row for each partner of each list, less the ranks that no product may take."""
    question, position = (~best.scores.isneginf()).nonzero(as_tuple=True)
    return {
        "question": question,
        "dst_id": best.node_ids[question, position],
        "rank": position + 1,
        "score": best.probabilities[question, position],
        "model_score": best.scores[question, position],
        "basis": best.basis[question],
    }


def detail_columns(target: TargetModel, log_rates: Tensor, src: Tensor, dst: Tensor) -> dict[str, Tensor]:
    """The `DETAILS` of the pairs of node ids src and dst."""
    assert target.scorer.demand is not None
    return target.scorer.demand.details(log_rates, src, dst)._asdict()


def label_columns(
    table: pl.DataFrame, names: Sequence[str], of_rows: Mapping[str, pl.Series], targets: TargetModels
) -> pl.DataFrame:
    """The columns with these names, from those of an `Answer`'s table and those `of_rows` of its request."""
    products = targets.products.table
    lookups = {
        "dst": (products["item"], "dst_id"),
        "dst_name": (products["name"], "dst_id"),
        "basis": (BASIS_LABELS, "basis"),
        "context": (targets.names, "target"),
    }
    lookups |= {name: (values, "row") for name, values in of_rows.items()}

    def column(name: str) -> pl.Series:
        if name not in lookups:
            return table[name]
        values, index = lookups[name]
        return values.gather(table[index]).alias(name)

    return pl.DataFrame([column(name) for name in names])

"""One target's answers to requests in node ids, as columns of tensors."""

from typing import NamedTuple

import polars as pl
import torch
from torch import Tensor

from good_dist.retrieval.carts import Carts
from good_dist.retrieval.demand import PairDetails
from good_dist.serving.requests import ListOptions
from good_dist.serving.target_model import TargetModel
from good_dist.serving.target_models import TargetModels
from good_dist.serving.top_k import TopK

DETAILS = PairDetails._fields
UNKNOWN = -1  # in place of a node id


class Columns(NamedTuple):
    """The rows of an answer. The column `question` says which pair, product or cart each belongs to."""

    numbers: dict[str, Tensor]  # NaN where a product is unknown
    reasons: pl.Series | None = None

    def to_frame(self) -> pl.DataFrame:
        """The table, with null for NaN."""
        columns = [
            pl.Series(name, values.cpu().numpy(), nan_to_null=True) for name, values in self.numbers.items()
        ]
        return pl.DataFrame(columns if self.reasons is None else [*columns, self.reasons.alias("reasons")])


def score_columns(target: TargetModel, pairs: Tensor, details: bool) -> Columns:
    """The `score`, and any details, of the pairs [2, P] of src and dst."""
    src, dst = pairs.clamp(min=0)
    scores = target.scorer.score_pairs(src, dst)
    numbers = {"score": target.scorer.probabilities(scores)}
    if details:
        numbers |= _details(target, scores, src, dst)
    is_known = (pairs != UNKNOWN).all(0)
    numbers = {name: values.where(is_known, torch.nan) for name, values in numbers.items()}
    return Columns(numbers | {"question": torch.arange(len(src))})


def partner_columns(
    targets: TargetModels,
    context: str,
    queries: Tensor,
    options: ListOptions,
    precomputed: TopK | None = None,
) -> Columns:
    """The lists of the queries [Q]. One that is `UNKNOWN` gets the best sellers.

    `precomputed` has the lists of all nodes in the default order, under the same rules.
    """
    target = targets[context]
    rules = options.rules.in_market(context)
    top = min(options.top, len(targets.products) - 1)
    by_affinity = targets.has_rates and options.by != "baskets"
    is_known = queries != UNKNOWN
    if precomputed and options.by != "baskets" and top <= precomputed.node_ids.shape[1]:
        best = precomputed.select(queries[is_known], top)
    else:
        best = target.top_partners(queries[is_known], top, rules, by_affinity)
    if not is_known.all():
        best = best.filled_with(target.best_sellers(top, rules), is_known)

    numbers, log_rates = _flatten(best)
    src = queries[numbers["question"]]
    if options.details:
        numbers |= _details(target, log_rates, src, numbers["dst_id"])
    if not options.reasons:
        return Columns(numbers)
    (row,) = (src != UNKNOWN).nonzero(as_tuple=True)
    return _with_reasons(numbers, target, src[row], row)


def addition_columns(targets: TargetModels, context: str, carts: Carts, options: ListOptions) -> Columns:
    """The lists of the carts. An empty one gets the best sellers."""
    target = targets[context]
    rules = options.rules.in_market(context)
    top = min(options.top, len(targets.products) - 1)
    sizes = carts.sizes
    best = target.top_additions(carts.select(sizes > 0), top, rules)
    if not sizes.all():
        best = best.filled_with(target.best_sellers(top, rules), sizes > 0)

    numbers, _ = _flatten(best)
    if not options.reasons:
        return Columns(numbers)
    # Each row is paired with every line of its cart.
    line_counts = sizes[numbers["question"]]
    row = torch.repeat_interleave(line_counts)
    offsets = sizes.cumsum(0)[numbers["question"]] - line_counts.cumsum(0)
    lines = torch.arange(len(row), device=row.device) + offsets[row]
    return _with_reasons(numbers, target, carts.node_ids[lines], row)


def _flatten(best: TopK) -> tuple[dict[str, Tensor], Tensor]:
    """A row for each partner of each list, less the unfilled ranks, and the scorer's own scores."""
    question, position = (~best.scores.isneginf()).nonzero(as_tuple=True)
    numbers = {
        "question": question,
        "dst_id": best.node_ids[question, position],
        "rank": position + 1,
        "score": best.probabilities[question, position],
        "basis": best.basis[question],
    }
    return numbers, best.scores[question, position]


def _details(target: TargetModel, log_rates: Tensor, src: Tensor, dst: Tensor) -> dict[str, Tensor]:
    assert target.scorer.demand is not None
    return target.scorer.demand.details(log_rates, src, dst)._asdict()


def _with_reasons(numbers: dict[str, Tensor], target: TargetModel, src: Tensor, row: Tensor) -> Columns:
    """Add where the partner of row[i] was bought together with src[i]."""
    partners = numbers["dst_id"]
    return Columns(numbers, target.scorer.reasons(src, partners[row], row, len(partners)))

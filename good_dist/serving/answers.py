"""Answers the three kinds of request: the scores of pairs, a product's partners, and what to add to a cart.

Ids are looked up once for a request, and named once for a batch. Each target works on tensors alone.
"""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl
import scipy.sparse
import torch
from torch import Tensor

from good_dist.io.frames import as_text
from good_dist.retrieval.carts import Carts
from good_dist.serving.cold_start import Basis
from good_dist.serving.questions import Answer, Indices, Questions
from good_dist.serving.requests import Contexts, ListOptions, find_node_ids, questions_of
from good_dist.serving.result_columns import (
    DETAILS,
    UNKNOWN,
    addition_columns,
    partner_columns,
    score_columns,
)
from good_dist.serving.target_models import TargetModels
from good_sharding.errors import UserError, listing

ROWS_PER_BATCH = 2**16  # of an answer. It bounds the memory
PAIRS_PER_BATCH = 2**18
BASIS_LABELS = pl.Series([basis.label for basis in Basis])


def score_pairs(
    targets: TargetModels, src: pl.Series, dst: pl.Series, context: Contexts, details: bool
) -> Answer:
    """The answer of `Forecast.score`."""
    ListOptions(details=details).check(targets.has_rates)
    if len(src) != len(dst):
        raise UserError(f"There are {len(src):,} products in src and {len(dst):,} in dst.")
    questions = questions_of(context, targets, len(src), "pairs")
    ends = pl.concat([targets.products.as_sources(src), dst])
    node_ids = _to_indices(find_node_ids(ends, targets.products)).reshape(2, -1)

    def ask(index: int, rows: Indices) -> pl.DataFrame:
        pairs = _to_tensor(node_ids[:, rows], targets)
        return score_columns(targets[targets.contexts[index]], pairs, details).to_frame()

    names = ["src", "dst", "score", *(DETAILS if details else ()), *_context_column(questions)]
    label = partial(_label, names=names, of_rows={"src": src, "dst": dst}, targets=targets)
    return Answer(questions, "Scoring pairs", PAIRS_PER_BATCH, ask, label)


def list_partners(targets: TargetModels, items: pl.Series, context: Contexts, options: ListOptions) -> Answer:
    """The answer of `Forecast.recommend`."""
    options.check(targets.has_rates)
    questions = questions_of(context, targets, len(items), "items")
    found = _find_subjects(targets.products.as_sources(items), targets, options)
    node_ids = _to_indices(found)
    is_answered = (node_ids != UNKNOWN) | options.fill_unknown
    questions = questions.filter(is_answered & _is_first_mention(items, questions))

    def ask(index: int, rows: Indices) -> pl.DataFrame:
        queries = _to_tensor(node_ids[rows], targets)
        lists = partner_columns(targets, targets.contexts[index], queries, options).to_frame()
        without_list = np.delete(rows, lists["question"].to_numpy())
        if len(without_list) and not options.rules:
            message = f"No list for {listing(items.gather(without_list))}: the target links no such type."
            warnings.warn(message, stacklevel=1)
        return lists

    names = ["src", "dst", "rank", "score", "src_name", "dst_name"]
    names += _optional_columns(targets, questions, options)
    of_rows = {"src": items, "src_name": targets.products.table["name"].gather(found)}
    label = partial(_label, names=names, of_rows=of_rows, targets=targets)
    return Answer(questions, "Listing partners", max(ROWS_PER_BATCH // options.top, 1), ask, label)


def complete_carts(
    targets: TargetModels, baskets: pl.DataFrame, context: Contexts, options: ListOptions
) -> Answer:
    """The answer of `Forecast.complete`, for a table of each `basket` and the list of its `items`."""
    options.check(targets.has_rates)
    questions = questions_of(context, targets, len(baskets), "baskets")
    contents = _incidence(baskets["items"], targets, options)
    has_known = np.diff(contents.indptr) > 0
    questions = questions.filter(has_known | options.fill_unknown)

    def ask(index: int, rows: Indices) -> pl.DataFrame:
        cart_index, node_ids = contents[rows].nonzero()
        carts = Carts(_to_tensor(cart_index, targets), _to_tensor(node_ids, targets), len(rows))
        return addition_columns(targets, targets.contexts[index], carts, options).to_frame()

    names = ["basket", "dst", "rank", "score", "dst_name", *_optional_columns(targets, questions, options)]
    label = partial(_label, names=names, of_rows={"basket": baskets["basket"]}, targets=targets)
    return Answer(questions, "Completing baskets", max(ROWS_PER_BATCH // options.top, 1), ask, label)


def group_baskets(lines: pl.DataFrame, context: Contexts) -> tuple[pl.DataFrame, Contexts]:
    """Turn a table `basket,item[,context]` into `basket,items`. Return that, and the baskets' contexts.

    `context` is that of the lines. Markets number their baskets apart, so one name in two is two baskets.
    """
    if lines["basket"].has_nulls():
        raise UserError("The table has a row with no basket. Fill it in on every row.")
    if "context" not in lines:
        return lines.group_by("basket", maintain_order=True).agg(items="item"), context
    lines = lines.with_columns(context=as_text(context))
    baskets = lines.group_by("basket", "context", maintain_order=True).agg(items="item")
    return baskets, baskets["context"]


def _find_subjects(items: pl.Series, targets: TargetModels, options: ListOptions) -> pl.Series:
    """Each item's node id, or null. One that gets the best sellers is marked in the answer, not warned of."""
    if options.fill_unknown:
        return targets.products.node_ids(items)
    return find_node_ids(items, targets.products, stacklevel=5)


def _to_indices(node_ids: pl.Series) -> Indices:
    return node_ids.fill_null(UNKNOWN).to_numpy()


def _is_first_mention(items: pl.Series, questions: Questions) -> np.ndarray:
    """Which rows do not repeat an earlier one."""
    if questions.is_per_row:
        items = pl.DataFrame({"item": items, "target": questions.targets}).to_struct()
    return items.is_first_distinct().to_numpy()


def _incidence(items: pl.Series, targets: TargetModels, options: ListOptions) -> scipy.sparse.csr_array:
    """The matrix [baskets, N] of the known products in each list of `items`."""
    sizes = items.list.len().to_numpy()
    node_ids = _to_indices(_find_subjects(items.filter(sizes > 0).explode(), targets, options))
    is_known = node_ids != UNKNOWN
    lines = (np.arange(len(items)).repeat(sizes)[is_known], node_ids[is_known])
    shape = (len(items), len(targets.products))
    return scipy.sparse.csr_array((np.ones(is_known.sum(), bool), lines), shape)


def _to_tensor(indices: Indices, targets: TargetModels) -> Tensor:
    return torch.from_numpy(indices).to(targets.device, torch.int64)


def _label(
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


def _optional_columns(targets: TargetModels, questions: Questions, options: ListOptions) -> list[str]:
    """They do not depend on the products asked about, so all of an export's files have the same."""
    columns = list(DETAILS) if options.details else []
    if options.details or options.fill_unknown or targets.has_cold_start:
        columns.append("basis")
    if options.reasons:
        columns.append("reasons")
    return columns + _context_column(questions)


def _context_column(questions: Questions) -> list[str]:
    return ["context"] if questions.names_targets else []

"""Predicts what a market is like from the user's description of it: its name, chain, place, size and so on.

A description becomes a bag of words and of bins of numbers, and a ridge regression on the known markets says
what each of those implies. So a word counts only as far as the markets that share it really are alike: a
chain's name does, and "store" or a town with shops of every kind does not.
"""

from collections.abc import Sequence

import polars as pl
import torch
from torch import Tensor
from torch.nn import functional as F

MAX_TERMS = 2048  # the commonest, as the regression costs the cube of their number
MAX_TERMS_A_MARKET = 32  # the rarest, by which two descriptions are compared
NUMBER_BINS = (3, 8)  # a column of numbers is cut into quantiles twice, coarsely and finely
RIDGE = 2.0  # a term that this many known markets share implies half of what they have in common


def description_terms(table: pl.DataFrame, markets: Sequence[str]) -> Tensor:
    """The 0/1 matrix [M, terms] of the terms that two or more of `markets` share, by `data.markets`."""
    index = {market: number for number, market in enumerate(markets)}
    described = table.filter(pl.col("context").is_in(markets))
    numbers = pl.Series([index[market] for market in described["context"]], dtype=pl.UInt32)
    terms = [pl.DataFrame(schema={"market": pl.UInt32, "term": pl.String, "column": pl.Int32})]
    for number, column in enumerate(described.drop("context")):
        cells = pl.DataFrame({"market": numbers, "term": _terms(column)})
        terms.append(cells.explode("term").with_columns(column=pl.lit(number, pl.Int32)))
    shared = (
        pl.concat(terms)
        .drop_nulls()
        .unique()
        .with_columns(rarity=-pl.len().over("column", "term").cast(pl.Int64))
    )
    shared = shared.filter(pl.col("rarity") < -1).with_columns(
        index=pl.struct("rarity", "column", "term").rank("dense") - 1
    )
    shared = shared.filter(pl.col("index") < MAX_TERMS)
    matrix = torch.zeros(len(markets), shared["index"].n_unique())
    matrix[shared["market"].to_list(), shared["index"].to_list()] = 1
    return matrix


def weigh_terms(terms: Tensor) -> tuple[Tensor, Tensor]:
    """Each market's TF-IDF vector at unit length, as the indices [M, K] of its terms and their weights."""
    inverse_frequencies = (len(terms) / terms.sum(0)).log()
    weights, indices = (terms * inverse_frequencies).topk(min(int(terms.sum(1).max()), MAX_TERMS_A_MARKET))
    return indices, F.normalize(weights)


def term_overlaps(indices: Tensor, weights: Tensor, markets: Tensor) -> Tensor:
    """The cosines [S, M] between some markets' descriptions and all, from what `weigh_terms` gave."""
    vectors = weights.new_zeros(len(markets), MAX_TERMS).scatter_(1, indices[markets], weights[markets])
    return (vectors[:, indices] * weights).sum(2)


def predict_from_terms(terms: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """Each market's `values` [M, D] as the other markets' predict them, from its `terms` [M, terms].

    `weights` [M] say how well each market's values are known. A market's own are left out of its prediction,
    in closed form, so a known market is predicted just as a new one is.
    """
    x = terms.double()
    weights = weights.double()[:, None]
    gram = x.T @ (weights * x) + RIDGE * torch.eye(x.shape[1]).to(x)
    solved: Tensor = torch.linalg.solve(gram, x.T).T
    fitted = solved @ (x.T @ (weights * values))
    leverage = weights * (solved * x).sum(1, keepdim=True)
    return ((fitted - leverage * values) / (1 - leverage)).float()


def _terms(cells: pl.Series) -> pl.Series:
    """For each cell a list: the quantiles of a number, or else the words of a text and the text itself."""
    numbers = cells.cast(pl.Float64, strict=False).fill_nan(None)
    is_measure = numbers.null_count() == cells.null_count() and numbers.n_unique() > max(NUMBER_BINS)
    cell = pl.col("cell")
    if is_measure:
        quantile = (cell.rank("min") - 1) / cell.count()
        bins = [pl.format("{}/{}", (quantile * count).floor(), pl.lit(count)) for count in NUMBER_BINS]
        return numbers.to_frame("cell").select(pl.concat_list(bins)).to_series()
    text = cell.str.to_lowercase()
    words = text.str.replace_all(r"['\u2019]", "").str.extract_all(r"\p{L}{2,}")
    return cells.to_frame("cell").select(pl.concat_list(text, words)).to_series()

"""Says in words which markets and seasons support a recommendation."""

import polars as pl
from torch import Tensor

from good_dist.families.pairs.cooccurrences import Cooccurrences

MAX_REASONS = 4  # for a result, so that they fit one cell of a table


def describe_cooccurrences(
    cooccurrences: Cooccurrences, provenance: pl.DataFrame, result_of_pair: Tensor, results: int
) -> pl.Series:
    """For each result, where its pairs co-occurred most, as `west 2024-03-01: 12; ...`, or null.

    A result may have several pairs, as when a basket is completed. `provenance` is that of `Archive`, and a
    group whose `unit` is 0 is left out.
    """
    assert cooccurrences.paths.inverse is not None
    pairs = pl.DataFrame(
        {"result": result_of_pair.cpu().numpy(), "pair": cooccurrences.paths.inverse.cpu().numpy()}
    )
    amounts = (
        _amounts_by_snapshot(cooccurrences, provenance)
        .join(pairs, on="pair")
        .group_by("result", "context", "season")
        .agg(pl.col("amount").sum())
        .sort("amount", "season", "context", descending=[True, True, False])
    )
    snapshot = pl.concat_str("context", "season", separator=" ", ignore_nulls=True)
    amount = pl.col("amount").round_sig_figs(6)
    if (provenance["unit"] == 1).all():  # a count has a fraction only if it is estimated, or weighed down
        amount = pl.when(amount > 10).then(amount.round()).otherwise(amount.round(2))
    reason = pl.format("{}: {}", snapshot, amount.cast(pl.String).str.strip_suffix(".0"))
    described = amounts.group_by("result").agg(reasons=reason.head(MAX_REASONS).str.join("; "))

    return pl.int_range(results, eager=True).replace_strict(
        described["result"], described["reasons"], default=None, return_dtype=pl.String
    )


def lack_of_reasons(provenance: pl.DataFrame) -> str:
    """What is said of a result whose pairs never co-occurred."""
    seasons = provenance["season"].drop_nulls().n_unique()
    return f"not together in the last {seasons} seasons" if seasons else "not together"


def _amounts_by_snapshot(cooccurrences: Cooccurrences, provenance: pl.DataFrame) -> pl.DataFrame:
    """Each distinct `pair`'s `amount` by `context` and `season`, in the data's own unit."""
    pair = cooccurrences.paths.pair.cpu().numpy()
    group = cooccurrences.group.cpu().numpy()
    amount = cooccurrences.amount.expand(len(pair)).cpu().numpy()
    return (
        provenance[group]
        .with_columns(pair=pair, amount=amount * provenance["unit"].to_numpy()[group])
        .filter(pl.col("unit") > 0)
        .group_by("pair", "context", "season")
        .agg(pl.col("amount").sum())
    )

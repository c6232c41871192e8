"""The table of markets.csv: a row for each target, with its figures on the final split."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from good_dist.evaluation.comparison import MODEL, Comparison, SplitSummary
from good_dist.evaluation.context_results import ContextResult
from good_dist.evaluation.metrics import verdict_metrics
from good_dist.evaluation.spread import describe_attention
from good_dist.io.columns import ColumnSpec
from good_dist.tasks.job import Job

DECIMALS = 6
MARKET_COLUMNS = ColumnSpec(required=["context", "split", "evaluated_on"])  # by which to know an earlier one


def market_table(
    job: Job,
    split: SplitSummary,
    results: Mapping[str, ContextResult],
    own_seasons: Mapping[str, int],
) -> pl.DataFrame:
    """Each target's size, the model's metrics, and for those of the verdict each baseline's and the gain.

    The columns of figures are named like `model/baskets@10`. A cell is null where nothing was measured.
    """
    labels = {snapshot.context: snapshot for snapshot in job.task.held_out[split.name].labels}
    compared = verdict_metrics(split.overall.model)
    rows = []
    for target in job.task.targets:
        stats = job.dataset.stats.get(labels[target]) if target in labels else None
        row = {
            "context": target,
            "split": split.name,
            "evaluated_on": _describe_evidence(split, target, has_links=bool(stats and stats.edges)),
            "baskets": stats.baskets if stats else None,
            "links": stats.edges if stats else None,
            "queries": results[target].facts.query_count if target in results else None,
            "own_seasons": own_seasons.get(target, 0),
        }
        if target in split.targets:
            row |= _figures(split.targets[target], compared)
        rows.append(row)
    table = pl.DataFrame(rows, infer_schema_length=None)
    figures = list(_figures(split.overall, compared))
    table = table.select(pl.exclude(figures), *figures)
    return table.with_columns(pl.col(pl.Float64).round(DECIMALS))


def with_attention(table: pl.DataFrame, attention: Mapping[str, Mapping[str, float]]) -> pl.DataFrame:
    """Add the column `leans_on`, from each target's shares of attention by market."""
    texts = [describe_attention(attention[target]) or None for target in table["context"]]
    return table.with_columns(leans_on=pl.Series(texts, dtype=pl.String))


def _describe_evidence(split: SplitSummary, target: str, has_links: bool) -> str:
    if target in split.proxies:
        return f"proxies: {split.describe_proxies(target)}"
    if target in split.targets:
        return "its own links"
    return "nothing: not in the sample" if has_links else "nothing: no held-out links"


def _figures(comparison: Comparison, compared: list[str]) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for metric in compared:
        for scorer, metrics in comparison.by_scorer.items():
            figures[f"{scorer}/{metric}"] = metrics.get(metric)
        gain = comparison.gains.get(metric)
        low, high = gain.interval if gain and gain.interval else (None, None)
        figures[f"best_baseline/{metric}"] = gain.baseline if gain else None
        figures[f"lead/{metric}"] = gain.difference if gain else None
        figures[f"lead_low/{metric}"] = low
        figures[f"lead_high/{metric}"] = high
    return figures | {f"{MODEL}/{metric}": value for metric, value in comparison.model.items()}

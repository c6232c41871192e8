"""Lays out metrics as tables, with a row for each scorer, for both the terminal and the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from good_dist.evaluation.baselines import baseline_title
from good_dist.evaluation.comparison import Comparison
from good_dist.evaluation.metrics import MetricValues, column_groups, find_metric, metric_title

DECIMALS = 4  # later digits differ with the number of ranks


class ScorerRow(NamedTuple):
    """The metrics of a model or a baseline, and what to call it."""

    title: str
    metrics: MetricValues


@dataclass(frozen=True)
class MetricCell:
    """One value as it is shown. The text is empty if the scorer lacks the metric."""

    text: str
    is_best: bool


@dataclass(frozen=True)
class MetricTable:
    """The titles of some metrics, and for each scorer its title and its cells."""

    header: list[str]
    rows: list[tuple[str, list[MetricCell]]]


def scorer_rows(model: str, comparison: Comparison) -> list[ScorerRow]:
    """The row of the model with this name, and then each baseline's."""
    baselines = [ScorerRow(baseline_title(name), metrics) for name, metrics in comparison.baselines.items()]
    return [ScorerRow(model, comparison.model), *baselines]


def metric_tables(rows: Sequence[ScorerRow]) -> list[MetricTable]:
    """A table for each group of metrics, with a column for each metric that any row has."""
    tables = []
    for columns in column_groups(dict.fromkeys(metric for row in rows for metric in row.metrics)):
        cells = [(row.title, [_cell(row, metric, rows) for metric in columns]) for row in rows]
        tables.append(MetricTable([metric_title(metric) for metric in columns], cells))
    return tables


def _cell(row: ScorerRow, metric: str, rows: Sequence[ScorerRow]) -> MetricCell:
    if metric not in row.metrics:
        return MetricCell("", is_best=False)
    value = row.metrics[metric]
    highest = max(other.metrics[metric] for other in rows if metric in other.metrics)
    is_best = find_metric(metric).is_higher_better and value == highest
    return MetricCell(f"{value:.{DECIMALS}f}", is_best)

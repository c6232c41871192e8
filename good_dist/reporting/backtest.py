"""Lays out a backtest's figures for the terminal, the report and a spreadsheet."""

import polars as pl
from rich.console import Console

from good_dist.evaluation.backtest_summary import BacktestSummary
from good_dist.evaluation.comparison import Comparison
from good_dist.evaluation.metrics import metric_title
from good_dist.evaluation.verdict import Outcome
from good_dist.reporting.console import print_table
from good_dist.reporting.metric_tables import DECIMALS

MAX_PRINTED_SEASONS = 12


def lead_table(summary: BacktestSummary) -> tuple[list[str], list[list[str]]]:
    """A header, and for each season and their mean the model's metrics, each with its lead."""
    metrics = list(summary.overall.gains)

    def row(title: str, comparison: Comparison) -> list[str]:
        cells = [title]
        for metric in metrics:
            cells.append(f"{comparison.model[metric]:.{DECIMALS}f}")
            cells.append(f"{comparison.gains[metric].difference:+.{DECIMALS}f}")
        return cells

    header = ["season", *(title for metric in metrics for title in (metric_title(metric), "lead"))]
    rows = [row(day, comparison) for day, comparison in summary.comparisons.items()]
    return header, [*rows, row("mean", summary.overall)]


def figures_table(summary: BacktestSummary) -> pl.DataFrame:
    """`first_day,last_day,scorer`, and a column for each metric."""
    rows = []
    for season in summary.seasons:
        days = {"first_day": str(season.period.first_day), "last_day": str(season.period.last_day)}
        if season.comparison:
            rows += [
                days | {"scorer": name} | metrics for name, metrics in season.comparison.by_scorer.items()
            ]
    return pl.DataFrame(rows, infer_schema_length=None)


def print_backtest(console: Console, summary: BacktestSummary) -> None:
    """Print the latest seasons' leads, the verdict, and what they rest on."""
    header, rows = lead_table(summary)
    title = f"{summary.model}, and its lead over the best baseline of each row"
    if len(summary.comparisons) > MAX_PRINTED_SEASONS:
        title += f": the last {MAX_PRINTED_SEASONS} seasons, and the mean of all"
    print_table(console, title, header, rows[-MAX_PRINTED_SEASONS - 1 :])
    console.print()
    for finding in summary.findings:
        console.print(
            summary.describe(finding), style="bold red" if finding.outcome is Outcome.LOSS else "bold"
        )
    console.print(" ".join(summary.remarks()))

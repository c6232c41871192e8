"""Prints how another recommender's lists did, beside the model and the baselines."""

from dataclasses import replace

from rich.console import Console

from good_dist.evaluation.list_comparison import ListComparison
from good_dist.evaluation.metrics import metric_title
from good_dist.evaluation.summary import Summary
from good_dist.evaluation.verdict import Outcome, find_findings, worst_outcome
from good_dist.reporting.console import print_table
from good_dist.reporting.metric_tables import DECIMALS, scorer_rows
from good_sharding.errors import listing

NAMED = 4  # products or targets, in a sentence


def print_list_comparison(console: Console, summary: Summary, comparison: ListComparison) -> None:
    """Print a table of the metrics that lists have, the model's lead over them, and what they lack."""
    split = summary.final_split
    name = comparison.name
    figures = comparison.overall.baselines[name]
    rows = [
        [row.title, *(f"{row.metrics[metric]:.{DECIMALS}f}" for metric in figures)]
        for row in scorer_rows(summary.model, comparison.overall)
    ]
    targets = list(comparison.by_target)
    season = "" if split.season is None else f", season {split.season}"
    title = f"{name}, on the {split.name} links of {listing(targets, NAMED)}{season}"
    print_table(console, title, ["", *map(metric_title, figures)], rows)

    console.print()
    if findings := find_findings(replace(comparison.overall, baselines={name: figures})):
        style = "bold red" if worst_outcome(findings) is Outcome.LOSS else "bold"
        console.print(f"{summary.model} {'. It '.join(map(str, findings))}.", style=style)
    console.print(f"{name} has a list for {comparison.answered:,} of the {comparison.queries:,} queries.")
    if lacking := [target for target in split.targets if target not in comparison.by_target]:
        console.print(f"It has none for {listing(lacking, NAMED)}, which every row above leaves out.")
    lists = comparison.lists
    if lists.unknown_rows:
        unknown = listing(lists.unknown_items, NAMED) or "blank"
        console.print(f"Left out {lists.unknown_rows:,} of its rows, for unknown products: {unknown}.")
    if split.season is not None:
        console.print(f"This is fair only if its lists were made before the season {split.season}.")

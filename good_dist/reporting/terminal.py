"""What commands print about a dataset, a job and its results."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich.console import Console

from good_dist.evaluation.comparison import SplitSummary
from good_dist.evaluation.spread import PROXY_KINDS, proxy_kind
from good_dist.evaluation.summary import Summary
from good_dist.evaluation.verdict import Outcome
from good_dist.families.registry import family_of
from good_dist.reporting.console import print_table
from good_dist.reporting.metric_tables import metric_tables, scorer_rows
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Task, Window
from good_sharding.errors import listing
from good_sharding.snapshots import SPLITS, WHOLE, Dataset, Snapshot, SnapshotStats

if TYPE_CHECKING:
    from good_sharding.partition import Partition

MAX_TARGETS = 4  # with more, only their overall metrics are printed
COLUMN_WIDTH = 12  # a season's date, and padding
MAX_SNAPSHOT_LINES = 60  # a longer table of snapshots is summed over the contexts
LINES_PER_CONTEXT = 3
MAX_SUMMED_SEASONS = 12
MAX_NAMED_CONTEXTS = 6


def print_dataset(console: Console, dataset: Dataset) -> None:
    """Print the size of every snapshot, or of each season if they are many, and what was dropped."""
    metadata = dataset.metadata
    label_width = max(map(len, metadata.contexts)) + COLUMN_WIDTH
    seasons_per_table = max((console.width - label_width) // COLUMN_WIDTH, 1)
    tables = max(math.ceil(len(metadata.seasons) / seasons_per_table), 1)
    lines = tables * LINES_PER_CONTEXT * (len(metadata.contexts) + 1)
    if lines > MAX_SNAPSHOT_LINES:
        _print_season_totals(console, dataset)
    else:
        _print_snapshots(console, dataset, seasons_per_table)

    console.print()
    for note in dataset.notes:
        console.print(note)


def print_advice(console: Console, dataset: Dataset) -> None:
    """Print what the user should act on in the data. A command does this last, where it is seen."""
    for advice in dataset.advice:
        console.print(f"\nCheck: {advice}", style="bold yellow")


def print_job(console: Console, job: Job) -> None:
    """Print what a job predicts from what, how it splits the seasons, and what its inputs lack."""
    task = job.task
    console.print(f"\nPredicting {_describe_roles(task)}.")
    if task.proxies:
        console.print(_describe_proxies(job))
    if any(isinstance(labels.season, int) for labels in task.validation.labels):
        console.print(_describe_seasons(task))
    if job.forecast_period:
        console.print(f"The forecast is for {job.forecast_period}.")

    for split, window in task.held_out.items():
        unlinked = [labels.context for labels in window.labels if labels not in job.dataset.metadata.linked]
        if unlinked:
            console.print(
                f"No {split} links, and so no such metrics, for {listing(unlinked, MAX_NAMED_CONTEXTS)}."
            )
    if job.features and job.featureless:
        instead = family_of(job.config).featureless_input(job)
        console.print(
            f"{job.featureless:,} of the {job.dataset.nodes:,} products have no features, and get {instead}."
        )
    if job.listed_negatives and job.listed_negatives.unknown:
        console.print(
            f"Left out {job.listed_negatives.unknown:,} of the rows of negatives.file, for unknown products."
        )


def print_partition(console: Console, partition: "Partition") -> None:
    """Print how even the parts of a partition are, and how many edges it cuts."""
    nodes = partition.nodes
    edges = partition.edges
    console.print(
        f"{len(nodes)} parts of {min(nodes):,} to {max(nodes):,} products and "
        f"{min(edges):,} to {max(edges):,} edges; {partition.cut:.0%} of the edges cross parts."
    )


def print_summary(console: Console, summary: Summary) -> None:
    """Print the verdicts, the tables of metrics for each split, and what they rest on."""
    console.print()
    for verdict in summary.verdicts(MAX_TARGETS):
        console.print(str(verdict), style="bold red" if verdict.outcome is Outcome.LOSS else "bold")
    for split in summary.splits:
        _print_split(console, summary, split)
    console.print()
    for remark in summary.remarks():
        console.print(remark)


def _describe_size(dataset: Dataset) -> str:
    # The splits of a static context repeat the edges of its whole.
    snapshots = [snapshot for snapshot in dataset.stats if snapshot.season not in SPLITS]
    edges = sum(dataset.stats[snapshot].edges for snapshot in snapshots)
    linked = dataset.metadata.linked.intersection(snapshots)
    return f"{dataset.nodes:,} products and {edges:,} edges in {len(linked):,} snapshots"


def _print_season_totals(console: Console, dataset: Dataset) -> None:
    """Print a row for each of the latest seasons, summed over the contexts, and name the largest of those."""
    metadata = dataset.metadata
    by_season: dict[int | str, list[SnapshotStats]] = defaultdict(list)
    edges: Counter[str] = Counter(dict.fromkeys(metadata.contexts, 0))
    for (context, season), stats in dataset.stats.items():
        by_season[season].append(stats)
        edges[context] += 0 if season in SPLITS else stats.edges

    labels: dict[int | str, str] = dict(list(enumerate(metadata.seasons))[-MAX_SUMMED_SEASONS:])
    labels |= {split: split for split in (WHOLE, *SPLITS) if split in by_season}
    header = ["season", "contexts", *(["baskets"] if dataset.has_baskets else []), "edges"]
    rows = []
    for season, label in labels.items():
        totals = {
            "contexts": len(by_season[season]),
            "baskets": sum(stats.baskets or 0 for stats in by_season[season]),
            "edges": sum(stats.edges for stats in by_season[season]),
        }
        rows.append([label, *(f"{totals[name]:,}" for name in header[1:])])
    print_table(console, _describe_size(dataset), header, rows)

    if len(metadata.seasons) > MAX_SUMMED_SEASONS:
        console.print(
            f"\nThese are the last of {len(metadata.seasons):,} seasons from {metadata.seasons[0]} on."
        )
    by_size = (context for context, _ in edges.most_common())
    console.print(f"\nThe contexts, largest first: {listing(by_size, MAX_NAMED_CONTEXTS)}.")


def _print_snapshots(console: Console, dataset: Dataset, seasons_per_table: int) -> None:
    metadata = dataset.metadata
    seasonal = [context for context in metadata.contexts if not metadata.is_static(context)]
    static = [context for context in metadata.contexts if metadata.is_static(context)]
    title = _describe_size(dataset)
    for start in range(0, len(metadata.seasons), seasons_per_table):
        labels = metadata.seasons[start : start + seasons_per_table]
        columns: dict[int | str, str] = dict(enumerate(labels, start))
        _print_snapshot_stats(console, "Continued" if start else title, dataset, seasonal, columns)
    if static:
        columns = {split: split for split in (WHOLE, *SPLITS)}
        _print_snapshot_stats(console, "With no seasons" if seasonal else title, dataset, static, columns)


def _print_snapshot_stats(
    console: Console, title: str, dataset: Dataset, contexts: Sequence[str], columns: Mapping[int | str, str]
) -> None:
    """Print a few rows of counts for each context. `columns` gives each season's label."""
    has_baskets = any(stats.baskets for stats in dataset.stats.values())
    empty = SnapshotStats(baskets=0, products=0, edges=0)
    rows = []
    for context in contexts:
        by_season = [dataset.stats.get(Snapshot(context, season), empty) for season in columns]
        counts: dict[str, Sequence[int | None]] = {}
        if has_baskets:
            counts["baskets"] = [stats.baskets for stats in by_season]
        counts["products"] = [stats.products for stats in by_season]
        counts["edges"] = [stats.edges for stats in by_season]
        for index, (name, values) in enumerate(counts.items()):
            rows.append([context if index == 0 else "", name, *(f"{value:,}" for value in values)])
    print_table(console, title, ["context", "", *columns.values()], rows, text_columns=(0, 1))


def _describe_roles(task: Task) -> str:
    """The targets, and what they are predicted from."""
    targets = _name_contexts(task.targets)
    if not task.reads_inputs:
        return targets
    if task.inputs == task.targets and task.forecast.past:
        if len(task.targets) == 1:
            return f"{targets} from its own past"
        inputs = "each other and their own past"
    else:
        inputs = _name_contexts(task.inputs)
    return f"{targets} from {inputs}" + (f", in {len(task.pools)} pools by size" if task.pools else "")


def _name_contexts(contexts: Sequence[str]) -> str:
    """All names if they are few, and else their number with the first of them."""
    if len(contexts) <= 2 * MAX_NAMED_CONTEXTS:
        return listing(contexts)
    return f"{len(contexts):,} contexts ({listing(contexts, MAX_TARGETS)})"


def _describe_proxies(job: Job) -> str:
    """One line on all targets that have no links to be evaluated on. They have the same proxies."""
    task = job.task
    targets = list(task.proxies)
    is_new = set(targets).isdisjoint(job.dataset.metadata.contexts)
    if len(targets) == 1:
        state = "is a new market" if is_new else "has no links to be evaluated on"
    else:
        state = "are new markets" if is_new else "have no links to be evaluated on"
    proxies = listing(task.proxies[targets[0]], MAX_NAMED_CONTEXTS)
    if kind := proxy_kind(task):
        method = f"is validated and tested on {PROXY_KINDS[kind]}"
    elif len(task.inputs) > 1:
        method = "trains and validates by leaving out one input at a time"
    else:
        method = "trains and validates by predicting the one input from its past"
    return f"{listing(targets, MAX_NAMED_CONTEXTS)} {state}. The model {method}: {proxies}."


def _describe_seasons(task: Task) -> str:
    """Such as `Seasons: train 1-3→4; validate 2-4→5; test 3-5→6; forecast 4-6→7.`"""

    def describe(*windows: Window) -> str:
        spans = dict.fromkeys(_describe_window(window, task.history_seasons) for window in windows)
        return listing(spans, 4)

    if task.test and task.test.season > task.validation.season:
        test = f"test {describe(task.test)}"
    else:
        test = "no test, which takes a third labelled season"
    return (
        f"Seasons: train {describe(*task.training)}; validate {describe(task.validation)}; {test}; "
        f"forecast {describe(task.forecast)}."
    )


def _describe_window(window: Window, history_seasons: int) -> str:
    """Such as `2-4→5`: the seasons that are read and the one that is predicted, counted from 1."""
    first = max(window.season - history_seasons, 0) + 1
    last = window.season
    read = f"{first}-{last}" if first < last else str(last)
    return f"{read}→{last + 1}"


def _print_split(console: Console, summary: Summary, split: SplitSummary) -> None:
    """Print the split's tables. Each of several targets has only the first, on the final split."""
    season = "" if split.season is None else f", season {split.season}"
    for subject, comparison in split.subjects(MAX_TARGETS):
        title = f"{split.name.capitalize()}: {subject}{season}, weights of step {summary.step}"
        tables = metric_tables(scorer_rows(summary.model, comparison))
        if split.target_count > 1 and comparison is not split.overall:
            tables = tables[:1] if split is summary.final_split else []
        for index, table in enumerate(tables):
            rows = [[scorer, *(cell.text for cell in cells)] for scorer, cells in table.rows]
            print_table(console, title if index == 0 else "", ["", *table.header], rows)

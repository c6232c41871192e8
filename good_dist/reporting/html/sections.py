"""The contents of the report's sections. A group is a list of runs that were evaluated on the same links."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

from good_dist.config.parsing import flatten
from good_dist.evaluation.backtest_summary import BacktestSummary
from good_dist.evaluation.baselines import baseline_title
from good_dist.evaluation.comparison import MODEL
from good_dist.evaluation.insights import SnapshotUse
from good_dist.evaluation.metrics import metric_title
from good_dist.evaluation.sameness import CommonestPartner
from good_dist.reporting.html.charts import BASELINE_COLOURS, RUN_COLOURS, Chart, Line
from good_dist.reporting.html.finished_run import FinishedRun
from good_dist.reporting.metric_tables import DECIMALS, MetricTable, ScorerRow, metric_tables, scorer_rows
from good_dist.reporting.plain_words import PlainVerdict, plain_verdict
from good_sharding.snapshots import TEST

MAX_TARGETS = 8  # with more, only their overall metrics are shown


@dataclass(frozen=True)
class MapCell:
    """One snapshot on the map of the data."""

    snapshot: SnapshotUse
    shade: float  # from 0 to 1, by the logarithm of its edges


@dataclass(frozen=True)
class DataMap:
    """A grid of the snapshots: a column for each season, and a row for each context."""

    seasons: list[str]
    rows: dict[str, list[MapCell | None]]


def comparable_groups(runs: Sequence[FinishedRun]) -> list[list[FinishedRun]]:
    """Split runs into groups, in the order of each group's first run."""
    return _group_by(runs, lambda run: run.evaluation_key)


def target_tables(run: FinishedRun) -> list[tuple[str, list[MetricTable]]]:
    """One run's metrics on its final split, by target and overall, each after the words for its subject."""
    return [
        (subject, metric_tables(scorer_rows(run.summary.model, comparison)))
        for subject, comparison in run.summary.final_split.subjects(MAX_TARGETS)
    ]


def comparison_tables(group: Sequence[FinishedRun]) -> list[MetricTable]:
    """The overall metrics of a group's runs, and then of the baselines.

    A baseline reads what its run reads. Where that gives it different metrics, it has a row for each.
    """
    rows = []
    variants: dict[str, list[ScorerRow]] = {}
    for run in group:
        overall = run.summary.final_split.overall
        rows.append(ScorerRow(run.name, _rounded(overall.model)))
        for baseline, metrics in overall.baselines.items():
            title = baseline_title(baseline)
            known = variants.setdefault(title, [])
            if all(row.metrics != _rounded(metrics) for row in known):
                known.append(ScorerRow(f"{title}, as for {run.name}", _rounded(metrics)))

    for title, baseline_rows in variants.items():
        if len(baseline_rows) == 1:
            rows.append(ScorerRow(title, baseline_rows[0].metrics))
        else:
            rows += baseline_rows
    return metric_tables(rows)


def differing_settings(runs: Sequence[FinishedRun]) -> dict[str, list[str]]:
    """Each run's value of every setting that the runs do not share, except where and how they are logged."""
    settings = [flatten(run.config) for run in runs]
    differing = {}
    for key in settings[0]:
        values = [run_settings[key] for run_settings in settings]
        if any(value != values[0] for value in values) and not key.startswith(("run.", "wandb.")):
            differing[key] = [_format_setting(value) for value in values]
    return differing


def learning_charts(runs: Sequence[FinishedRun]) -> list[Chart]:
    """A chart of all runs' losses, and one of validation scores for each set of comparable runs."""
    charts = [Chart("Training loss", "step", "loss", [_step_line(run, "loss") for run in runs])]
    for alike in _group_by(runs, lambda run: (run.selection_title, run.evaluation_key)):
        lines = [_step_line(run, "validation_score") for run in alike]
        baseline_scores = alike[0].summary.baseline_scores
        if all(_rounded(run.summary.baseline_scores) == _rounded(baseline_scores) for run in alike):
            last_step = max(line.x[-1] for line in lines)
            for (name, score), colour in zip(baseline_scores.items(), cycle(BASELINE_COLOURS)):
                lines.append(Line(baseline_title(name), [0, last_step], [score, score], colour, dashed=True))
        metric = alike[0].selection_title
        charts.append(Chart(f"Validation {metric}", "step", metric, lines))
    return charts


def roc_charts(group: Sequence[FinishedRun]) -> list[Chart]:
    """A chart for each context, with the ROC curves of the group's runs and of the first one's baselines."""
    first = group[0]
    charts = []
    for context, curves in first.insights.roc_curves.items():
        lines = [Line(run.name, *run.insights.roc_curves[context][MODEL], run.colour) for run in group]
        baselines = [name for name in curves if name != MODEL]
        for name, colour in zip(baselines, cycle(BASELINE_COLOURS)):
            lines.append(Line(baseline_title(name), *curves[name], colour, dashed=True))
        title = f"{first.summary.final_split.name.capitalize()}: {context}"
        charts.append(Chart(title, "share of negatives flagged", "share of links found", lines))
    return charts


def reliability_charts(group: Sequence[FinishedRun]) -> list[Chart]:
    """A chart for each context, with the reliability curves of those of the group's runs that have one."""
    charts = []
    for context in group[0].insights.roc_curves:
        runs = [run for run in group if context in run.insights.reliability_curves]
        lines = [Line(run.name, *run.insights.reliability_curves[context], run.colour) for run in runs]
        if lines:
            lines.append(Line("calibrated", [0, 1], [0, 1], BASELINE_COLOURS[0], dashed=True))
            title = f"{group[0].summary.final_split.name.capitalize()}: {context}"
            charts.append(Chart(title, "forecast probability", "share bought together", lines))
    return charts


def backtest_charts(summary: BacktestSummary) -> list[Chart]:
    """For each metric of the verdict, a chart of the model and the baselines from season to season."""
    seasons = summary.comparisons.values()
    numbers = range(1, len(seasons) + 1)
    charts = []
    for metric in summary.overall.gains:
        lines = [Line(summary.model, numbers, [season.model[metric] for season in seasons], RUN_COLOURS[0])]
        for name, colour in zip(summary.overall.baselines, cycle(BASELINE_COLOURS)):
            values = [season.baselines[name][metric] for season in seasons]
            lines.append(Line(baseline_title(name), numbers, values, colour, dashed=True))
        charts.append(Chart(metric_title(metric), "season", metric_title(metric), lines))
    return charts


def backtest_tables(summary: BacktestSummary) -> list[tuple[str, list[MetricTable]]]:
    """All tables of the means over the seasons, and then each season's first, after their headings."""
    tables = [("The mean over the seasons", metric_tables(scorer_rows(summary.model, summary.overall)))]
    for season in summary.seasons:
        if season.comparison:
            first, *_ = metric_tables(scorer_rows(summary.model, season.comparison))
            tables.append((str(season.period), [first]))
    return tables


def commonest_partners(run: FinishedRun) -> list[tuple[str, CommonestPartner]]:
    """The commonest partner of each target, the largest share first, for up to `MAX_TARGETS` of them."""
    partners = run.summary.final_split.commonest_partners
    return sorted(partners.items(), key=lambda entry: -entry[1].share)[:MAX_TARGETS]


def measured_metrics(runs: Sequence[FinishedRun]) -> set[str]:
    """The stored names of the metrics that any of the runs has, which the page must explain."""
    return {metric for run in runs for metric in run.summary.final_split.overall.model}


def data_map(run: FinishedRun) -> DataMap:
    """The snapshots of the run's data, shaded by size. Static contexts have a last column of their own."""
    snapshots = run.insights.snapshots
    labels: dict[int | str, str] = dict(enumerate(run.insights.seasons))
    labels |= {snapshot.season: "no season" for snapshot in snapshots if isinstance(snapshot.season, str)}
    columns = {season: index for index, season in enumerate(labels)}

    sizes = [math.log1p(snapshot.edges) for snapshot in snapshots]
    unshaded = min(sizes) - 1  # below the smallest, so that it too has some colour
    size_range = max(sizes) - unshaded
    rows: dict[str, list[MapCell | None]] = {}
    for snapshot, size in zip(snapshots, sizes, strict=True):
        cells = rows.setdefault(snapshot.context, [None] * len(columns))
        cells[columns[snapshot.season]] = MapCell(snapshot, (size - unshaded) / size_range)
    return DataMap(list(labels.values()), rows)


def overall_verdict(run: FinishedRun) -> PlainVerdict:
    """How the run did over all its targets, and where that was measured."""
    split = run.summary.final_split
    held_out = "links" if split.season is None else f"the season from {split.season}"
    words = f"This was measured on {held_out}, which the model had not seen."
    if split.name != TEST:
        words = f"This was measured on {held_out}, which also served to tune the model, and so flatters it."
    if split.proxies:
        words += " Other markets stood in for new ones."
    if split.target_count > 1:
        words += f" It is a mean over {split.target_count:,} markets, and single ones may differ."
    _, comparison = split.subjects(1)[-1]
    return plain_verdict(comparison, words)


def _group_by(runs: Sequence[FinishedRun], key: Callable[[FinishedRun], Hashable]) -> list[list[FinishedRun]]:
    groups: dict[Hashable, list[FinishedRun]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())


def _step_line(run: FinishedRun, field: str) -> Line:
    """One field of metrics.jsonl, over the steps that have it."""
    steps = [step for step in run.steps if field in step]
    return Line(run.name, [step["step"] for step in steps], [step[field] for step in steps], run.colour)


def _rounded(values: Mapping[str, float]) -> dict[str, float]:
    """The values as they are shown, so that those that look equal compare as equal."""
    return {name: round(value, DECIMALS) for name, value in values.items()}


def _format_setting(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)

"""Judges a run's exported forecast on the baskets of the season that it was for."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from good_dist.datasets.baskets import collect_baskets
from good_dist.distributed.partition_book import PartitionBook
from good_dist.evaluation.backtest_summary import SeasonOutcome
from good_dist.evaluation.evaluator import Evaluator
from good_dist.evaluation.market_table import market_table
from good_dist.retrieval.exportable import ExportableScorer, TargetScorers
from good_dist.serving.forecast import Forecast
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window
from good_sharding.formats import DATASET
from good_sharding.periods import Period
from good_sharding.snapshots import TEST, Dataset, DatasetContents, write_dataset


class _ScorersOfLabels(TargetScorers):
    """A forecast's scorers in the order of a window's labels. Each is made when it is asked for."""

    def __init__(self, forecast: Forecast, window: Window) -> None:
        self._targets = forecast.targets
        self._labels = window.labels

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> ExportableScorer:
        return self._targets.scorers[self._targets.indices[self._labels[index].context]]


@dataclass(frozen=True)
class _ExportedModel:
    """Takes a model's place in an evaluation of the window that it has already forecast."""

    forecast: Forecast
    threshold: float | None = None

    def predict(self, window: Window, is_final: bool = False) -> TargetScorers:
        return _ScorersOfLabels(self.forecast, window)


def judge_forecast(job: Job, forecast: Forecast, later: Dataset) -> tuple[SeasonOutcome, pl.DataFrame | None]:
    """Measure a job's forecast and the baselines on a `later` cut of its log. Also return markets.csv.

    The season's baskets are appended to the job's own dataset. So the baselines read just what the model
    did, and the products are those that had been sold before the season.
    """
    period = job.forecast_period
    assert period is not None
    lines = _season_lines(job, later, period)
    is_target = pl.col("context").is_in(job.task.targets)
    judged = lines.filter(is_target).drop_nulls("node_id")
    has_opened = ~pl.col("context").is_in(job.dataset.metadata.contexts)
    asked = lines.filter(is_target if job.config.task.targets else is_target | has_opened)
    judged_share = len(judged) / max(len(asked), 1)
    if not judged["basket"].is_duplicated().any():
        return SeasonOutcome(period, judged_share, markets=0, comparison=None), None

    window = job.task.forecast
    task = replace(job.task, test=window, proxies={}, hidden_proxies=frozenset())
    with tempfile.TemporaryDirectory(
        prefix=".outcome-", dir=forecast.run, ignore_cleanup_errors=True
    ) as temporary:
        dataset = _append_season(job.dataset, judged, str(period.first_day), Path(temporary, "dataset"))
        extended = replace(job, dataset=dataset, task=task)
        evaluator = Evaluator(extended, PartitionBook.alone(dataset.nodes))
        split, results = evaluator.evaluate_split(_ExportedModel(forecast), TEST, window, is_final=True)
        markets = market_table(extended, split, results, evaluator.count_own_history(window))
    return SeasonOutcome(period, judged_share, len(results), split.overall), markets


def _season_lines(job: Job, later: Dataset, period: Period) -> pl.DataFrame:
    """The period's `context,season,basket,node_id,time`, by the job's numbers. A new product's id is null."""
    earlier = job.dataset
    node_ids = earlier.products.node_ids(later.products.table["item"])
    was_sold = pl.Series(earlier.total_sales(earlier.stats) > 0)
    node_ids = node_ids.set(~was_sold.gather(node_ids).fill_null(False), None).cast(pl.Int32)

    is_in_period = pl.col("time").dt.date().is_between(period.first_day, period.last_day)
    lines = later.table("baskets").filter(is_in_period).collect()
    return lines.with_columns(
        season=pl.lit(earlier.metadata.whole_seasons, pl.Int32),
        basket=pl.col("basket").cast(pl.Int64) + int(earlier.stats_column("baskets").sum()),
        node_id=node_ids.gather(lines["node_id"]),
    )


def _append_season(earlier: Dataset, season_lines: pl.DataFrame, label: str, folder: Path) -> Dataset:
    """Write a dataset with the same products and seasons, and one more. Two variants may now be one line."""
    new_lines = season_lines.unique(["basket", "node_id"], maintain_order=True)
    lines = pl.concat([earlier.table("baskets").collect(), new_lines], how="vertical_relaxed")
    lines = lines.sort("context", "season", "basket")
    contexts = lines["context"].unique().sort().to_list()
    snapshots, baskets = collect_baskets(lines, contexts, earlier.nodes)
    metadata = replace(earlier.metadata, contexts=contexts, seasons=[*earlier.metadata.seasons, label])
    with DATASET.publish(folder) as draft:
        write_dataset(draft, DatasetContents(metadata, earlier.products, snapshots, baskets, [], {}))
    return Dataset(folder)

"""Turns a trained model into a forecast, and picks sample lists from it for the report."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from good_dist.evaluation.linked_types import find_type_constraints
from good_dist.families.link_model import LinkModel
from good_dist.serving.forecast import Forecast
from good_dist.serving.target_models import TargetModels
from good_dist.tasks.job import Job

# The size of the sample, which is embedded in the report and so must stay small.
SAMPLE_PRODUCTS = 200
SAMPLE_PARTNERS = 5
SAMPLE_TARGETS = 4
SHOWN_LISTS = 3  # after training


def make_forecast(model: LinkModel) -> Forecast | None:
    """Return the forecast of next season on the main rank, and None on the others. Every rank calls it."""
    job = model.job
    scorers = model.forecast()
    linked_types = _find_linked_types(model)
    if not model.book.world.is_main:
        return None
    targets = TargetModels(job.task.targets, scorers, linked_types, job.dataset.products)
    return Forecast(targets, job.config.model.name, job.forecast_period)


def _find_linked_types(model: LinkModel) -> torch.Tensor:
    """The pairs of node types that each target links, [targets, T, T], or [1, T, T] if they share them."""
    job = model.job
    task = job.task
    # A forecast may rank a pair of types that only a held-out season links, if it has learned or read that.
    has_seen_held_out = task.refit and (job.refit_steps or task.forecast.past)
    seen = task.refit if has_seen_held_out else task.training
    is_shared = task.pools or not job.dataset.products.type_ids.any()
    contexts: Sequence[str | None] = [None] if is_shared else task.targets
    return torch.stack(
        [find_type_constraints(job, model.book, context, seen).linked_types for context in contexts]
    )


def sample_recommendations(job: Job, forecast: Forecast) -> pl.DataFrame:
    """Return the recommendations for a sample of products, in order of their sales, with a `context` column.

    Half of the sample are the best sellers, and the other half are evenly spaced among the rest.
    A forecast of rates goes by each target's own forecast sales, and gives the details and the basis.
    """
    samples = []
    input_sales = cache(partial(_input_sales, job))
    for context in _sample_targets(job, forecast):
        demand = forecast.targets[context].scorer.demand
        node_ids = _sample_products(demand.sales.cpu().numpy() if demand else input_sales())
        items = forecast.products.source_keys(node_ids)
        lists = forecast.recommend(items, SAMPLE_PARTNERS, context, details=forecast.has_rates)
        samples.append(lists.with_columns(context=pl.lit(context)))
    return pl.concat(samples)


def _sample_targets(job: Job, forecast: Forecast) -> list[str]:
    """The first few targets. If the user named none, the busiest come first, and closed ones last."""
    baskets = forecast.expected_baskets
    if job.config.task.targets or not baskets:
        return forecast.contexts[:SAMPLE_TARGETS]
    by_volume = sorted(baskets, key=lambda target: (bool(forecast.volume_note(target)), -baskets[target]))
    return by_volume[:SAMPLE_TARGETS]


def _input_sales(job: Job) -> NDArray[Any]:
    """Each product's sales [N] in all the snapshots that the forecast reads as inputs."""
    sales = np.zeros(job.dataset.nodes)
    for snapshot in job.task.forecast.input_snapshots:
        sales += job.dataset.sales(snapshot)
    return sales


def _sample_products(sales: NDArray[Any]) -> NDArray[np.int64]:
    by_sales = np.argsort(-sales, kind="stable")
    half = SAMPLE_PRODUCTS // 2
    stride = max(len(by_sales) // half, 1)
    return np.concatenate([by_sales[:half], by_sales[half::stride][:half]])


def choose_shown_lists(lists: pl.DataFrame) -> pl.DataFrame:
    """Return the few lists of one target's sample that are printed after training, among its best sellers.

    With details, the lists whose partners most exceed chance come first, and a partner counts only if its
    name is new to the list: five flavours of one drink show little. One that repeats others is skipped.
    """
    best_sellers = lists.filter(pl.col("src").rle_id() < SAMPLE_PRODUCTS // 2)
    candidates = best_sellers.partition_by("src", maintain_order=True)
    if "affinity" in lists:
        candidates.sort(key=_interest, reverse=True)
    shown: list[pl.DataFrame] = []
    seen: set[str] = set()
    for candidate in candidates:
        products = {*candidate["src"], *candidate["dst"]}
        is_repeat = candidate["src"][0] in seen or len(products & seen) > len(products) / 2
        if len(shown) < SHOWN_LISTS and not is_repeat:
            shown.append(candidate)
            seen |= products
    return pl.concat([lists.clear(), *shown])


def _interest(partners: pl.DataFrame) -> float:
    """The sum of affinity · log(lift) over a list's partners, less those named like an earlier product."""
    name = pl.coalesce("dst_name", "dst")
    is_new = name.is_first_distinct() & name.ne_missing(pl.col("src_name"))
    strength = pl.col("affinity").clip(lower_bound=0) * pl.col("lift").log()
    return float(partners.select(strength.filter(is_new).sum()).item())

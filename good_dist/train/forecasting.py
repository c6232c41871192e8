"""From a trained worker to its forecast."""

import numpy as np
import polars as pl

from good_dist.data.job import Job
from good_dist.evaluate.inference import candidates, chosen_coefficients, infer
from good_dist.parallel.worker import Worker
from good_dist.serve.forecast import Forecast, TargetModel

SAMPLE_PRODUCTS, SAMPLE_PARTNERS, SAMPLE_TARGETS = 200, 5, 4


def make_forecast(worker: Worker) -> Forecast:
    """All ranks take part, and each gets the whole of it."""
    task = worker.job.task
    scorers = infer(worker, task.forecast, chosen_coefficients(worker))
    models = [TargetModel(scorer, candidates(worker, target)) for target, scorer in enumerate(scorers)]
    return Forecast(worker.job.store.products, dict(zip(task.targets, models, strict=True)))


def sample_lists(job: Job, forecast: Forecast) -> pl.DataFrame:
    """Lists with their `context`, in order of sales: half for the best sellers, and half from the rest."""
    sales = np.sum([job.store.sales(snapshot) for snapshot in job.task.forecast.read], axis=0)
    order, half = np.argsort(-sales, kind="stable"), SAMPLE_PRODUCTS // 2
    chosen = np.r_[order[:half], order[half :: max(len(order) // half, 1)][:half]]
    items = forecast.products.table["item"].gather(chosen)
    return pl.concat(
        forecast.recommend(items, SAMPLE_PARTNERS, context).with_columns(context=pl.lit(context))
        for context in forecast.contexts[:SAMPLE_TARGETS]
    )

"""Tables of the links that a run's weights were trained on, under product ids, which outlive node ids.

A table has the columns `context`, `src`, `dst` and `static`, which is true for a link that has no season. An
undirected link stands in it both ways round.
"""

import warnings
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from good_dist.config.locations import cache_folder
from good_dist.families.registry import family_of
from good_dist.runs.folder import RunFolder
from good_dist.runs.identity import DATA_FINGERPRINT, describe_changes
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Task
from good_sharding.errors import UserError
from good_sharding.formats import DATASET, RUN
from good_sharding.products import Products
from good_sharding.publish import publish_file
from good_sharding.snapshots import WHOLE, Dataset, Snapshot

SCHEMA = pl.Schema({"context": pl.String, "src": pl.String, "dst": pl.String, "static": pl.Boolean})
STORED_STATIC = "timeless"  # the name of the column `static` on disk


def snapshot_links(dataset: Dataset, snapshots: Iterable[Snapshot]) -> pl.DataFrame:
    """Return the table of the links in these snapshots, with each link of a context once."""
    snapshots = list(snapshots)
    edges = dataset.edges(snapshots)
    items = dataset.products.table["item"]
    contexts = pl.Series([snapshot.context for snapshot in snapshots], dtype=pl.String)
    is_static = pl.Series([isinstance(snapshot.season, str) for snapshot in snapshots], dtype=pl.Boolean)
    links = {
        "context": contexts.gather(edges.snapshot_index),
        "src": items.gather(edges.src),
        "dst": items.gather(edges.dst),
        "static": is_static.gather(edges.snapshot_index),
    }
    return pl.DataFrame(links, SCHEMA).unique(maintain_order=True)


def training_links(dataset: Dataset, task: Task) -> pl.DataFrame:
    """Return the links that training sees, as labels or as history, in the contexts that are evaluated."""
    evaluated = {label.context for label in task.validation.labels}
    seen = set(task.trained_on)
    for window in task.training:
        seen.update(window.past)
    # A context is read whole only to predict another, which any run would do, warm or not.
    snapshots = [
        snapshot
        for snapshot in sorted(seen, key=str)
        if snapshot.context in evaluated and snapshot.season != WHOLE
    ]
    return snapshot_links(dataset, snapshots)


def write_record(run: RunFolder, links: pl.DataFrame) -> None:
    """Store the table of all that a run's weights were trained on in its folder."""
    with publish_file(run.trained_links) as draft:
        links.unique(maintain_order=True).rename({"static": STORED_STATIC}).write_parquet(draft)


def inherited_links(old_run: RunFolder, job: Job, descendants: tuple[Path, ...] = ()) -> pl.DataFrame | None:
    """Return all that an old run's weights were trained on, under the job's product ids, or None if unknown.

    A run with no record is traced through its dataset and the run that it started from. `descendants` are the
    runs that have been traced so far, so that a cycle ends.
    """
    if not (RUN.holds(old_run.path) and old_run.forecast.exists()):
        return None
    if old_run.trained_links.exists():
        return _translate_ids(_read_record(old_run), Products.load(old_run.forecast), job.dataset.products)

    links = _recover_training_links(old_run, job)
    if links is None:
        return None
    parent = old_run.load_config().train.start_from
    if parent is None or parent in descendants:
        return links
    earlier_links = inherited_links(RunFolder(parent), job, (*descendants, old_run.path))
    if earlier_links is None:
        warnings.warn(
            f"{old_run.path} started from {parent}, whose training links are no longer known. "
            "If this run holds out any of them, its figures are too high.",
            stacklevel=1,
        )
        return links
    return pl.concat([links, earlier_links])


def _read_record(run: RunFolder) -> pl.DataFrame:
    try:
        return pl.read_parquet(run.trained_links, glob=False).rename({STORED_STATIC: "static"})
    except pl.exceptions.PolarsError:
        raise UserError(f"{run.trained_links} is damaged. Leave out train.start_from.") from None


def _recover_training_links(old_run: RunFolder, job: Job) -> pl.DataFrame | None:
    """Derive a run's training links from the job's data if that is the same, or else from the cache."""
    if not describe_changes(old_run.path, job, DATA_FINGERPRINT):
        return training_links(job.dataset, job.task)
    folder = cache_folder() / "datasets" / RUN.read(old_run.path)["identity"][DATA_FINGERPRINT]
    if not DATASET.is_whole(folder):
        return None
    dataset = Dataset(folder)
    config = old_run.load_config()
    task = family_of(config).plan_task(config, dataset.metadata, dataset.edge_counts)
    return _translate_ids(training_links(dataset, task), dataset.products, job.dataset.products)


def _translate_ids(links: pl.DataFrame, old: Products, new: Products) -> pl.DataFrame:
    """Put links under the ids of `new`. An old product becomes each one that its id or an alias of it names.

    An id that `new` lacks is kept, as its product may come back in a later run.
    """
    items = pl.concat([links["src"], links["dst"]]).unique()
    aliases = pl.concat([pl.DataFrame({"alias": items, "item": items}), old.aliases.select("alias", "item")])
    aliases = aliases.with_columns(new_item=new.table["item"].gather(new.node_ids(aliases["alias"])))
    old_item = pl.when(pl.col("alias") == pl.col("item")).then("item")
    translation = aliases.select("item", pl.col("new_item").fill_null(old_item)).drop_nulls().unique()
    for endpoint in ("src", "dst"):
        links = links.join(translation, left_on=endpoint, right_on="item", maintain_order="left")
        links = links.with_columns(pl.col("new_item").alias(endpoint)).drop("new_item")
    return links

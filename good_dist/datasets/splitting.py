"""Splits the links of static contexts, which have no seasons, into training, validation and test."""

import numpy as np
import polars as pl

from good_dist.config.schema import DataConfig
from good_dist.datasets.cleaning import CleaningReport
from good_dist.io.values import Origin, refuse_any
from good_sharding.errors import listing
from good_sharding.snapshots import SPLITS, TEST, TRAIN, VALIDATION

_SPLIT = pl.Enum(SPLITS)  # it sorts from training to test
_SPELLINGS = {"training": TRAIN, "valid": VALIDATION, "val": VALIDATION, "dev": VALIDATION, "testing": TEST}


def parse_splits(column: pl.Series, origin: Origin) -> pl.Series:
    """A user's `split` column, in any of the usual spellings, as an enum that sorts from training to test."""
    splits = column.str.to_lowercase().replace(_SPELLINGS)
    unknown = column.filter(~splits.is_in(SPLITS))
    refuse_any(unknown, column, origin, f"which is none of {listing(SPLITS)}")
    return splits.cast(_SPLIT)


def split_links(links: pl.DataFrame, data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """Give each static link a `split`: the user's, or else a random one.

    If the user's has no validation links, those are drawn from its training links.
    """
    if links.is_empty() or (links["split"] == VALIDATION).any():
        return links
    validation_fraction, test_fraction = data.held_out
    if links["split"].count():
        report.notes.append(
            f"No link is marked for validation, so {validation_fraction:.0%} of the training links are."
        )
        is_training = pl.col("split") == TRAIN
        resplit = _random_split(links.filter(is_training), validation_fraction, 0, data.split_seed)
        return pl.concat([links.filter(~is_training), resplit])
    report.notes.append(
        f"Contexts with no seasons ({listing(links['context'].unique().sort(), 4)}) are split at random when "
        f"they are targets: {validation_fraction:.0%} of the links validate and {test_fraction:.0%} test."
    )
    return _random_split(links, validation_fraction, test_fraction, data.split_seed)


def _random_split(
    links: pl.DataFrame, validation_fraction: float, test_fraction: float, seed: int
) -> pl.DataFrame:
    """Hold out these fractions of each context's links. The result does not depend on the rows' order."""
    permutation = np.random.default_rng(seed).permutation(len(links))
    shuffled = links.sort("context", "src", "dst")[permutation]
    countdown = pl.int_range(pl.len(), 0, -1).over("context")  # 1 for the last link of a context
    context_size = pl.len().over("context")
    test_size = (context_size * test_fraction).round()
    validation_size = (context_size * validation_fraction).round()
    split = (
        pl.when(countdown <= test_size)
        .then(pl.lit(TEST))
        .when(countdown <= test_size + validation_size)
        .then(pl.lit(VALIDATION))
        .otherwise(pl.lit(TRAIN))
    )
    return shuffled.with_columns(split=split.cast(_SPLIT))

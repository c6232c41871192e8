"""Groups a source's raw context values as `data.contexts` says, and keeps their number within limits."""

import unicodedata
from collections.abc import Mapping, Sequence

import polars as pl

from good_dist.datasets.cleaning import CleaningReport
from good_dist.io.values import by_value
from good_sharding.errors import UserError, listing

EVERY_OTHER = "*"  # in a group, it stands for all values that no group lists
# More than these usually mean that the wrong column was named.
MAX_CONTEXTS = 20_000
MAX_SNAPSHOTS = 1_000_000


def group_contexts(
    rows: pl.DataFrame, groups: Mapping[str, Sequence[str]], report: CleaningReport
) -> pl.DataFrame:
    """Rename contexts to their groups. A value in no group joins the one with `*`, or stays as it is."""
    raw_contexts = rows["context"]
    values = raw_contexts.unique().cast(pl.String).sort().to_list()
    group_of = {value: group for group, members in groups.items() for value in members}
    default_group = group_of.pop(EVERY_OTHER, None)
    if absent := sorted(group_of.keys() - set(values)):
        report.advice.append(f"data.contexts lists values that no row has: {listing(absent)}.")

    context_of = {value: group_of.get(value, default_group or value) for value in values}
    contexts = len(set(context_of.values()))
    if contexts > MAX_CONTEXTS:
        raise UserError(
            f"{report.source_name} has {contexts:,} contexts; the limit is {MAX_CONTEXTS:,}. "
            "Check data.columns.context, or group them with data.contexts."
        )
    _refuse_look_alikes(context_of, set(group_of), report.source_name)
    grouped = by_value(raw_contexts, lambda text: text.replace(context_of).cast(raw_contexts.dtype))
    return rows.with_columns(grouped)


def limit_snapshots(snapshots: int, source_name: str) -> None:
    """Refuse a dataset of more than `MAX_SNAPSHOTS` snapshots."""
    if snapshots > MAX_SNAPSHOTS:
        raise UserError(
            f"{source_name} has {snapshots:,} snapshots, of a context in a season; "
            f"the limit is {MAX_SNAPSHOTS:,}. Group contexts with data.contexts, or take longer seasons."
        )


def _refuse_look_alikes(context_of: Mapping[str, str], listed: set[str], source_name: str) -> None:
    """Refuse two spellings of one name that end up as two contexts, unless the user has `listed` both.

    A stray spelling of a target would become an input, and leak some of its labels to the model.
    """
    first_spellings: dict[str, str] = {}
    for value in context_of:
        first = first_spellings.setdefault(_canonical(value), value)
        if context_of[first] != context_of[value] and not {first, value} <= listed:
            raise UserError(
                f'{source_name} has the contexts "{first}" and "{value}", which look like one. '
                "List both in data.contexts: in one group if they are, and in two if not."
            )


def _canonical(value: str) -> str:
    """The value without letter case, a closing full stop, or a number's leading zeros."""
    plain = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
    return plain.lstrip("0") if plain.isdigit() else plain

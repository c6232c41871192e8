"""What the readers of basket logs and edge lists share: their columns, and the report of what they drop."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from good_dist.config.schema import DataConfig
from good_dist.io.columns import ColumnSpec
from good_sharding.errors import UserError


class CleaningReport:
    """What was done to a source's rows, in words for the user. Rows dropped through it are counted."""

    def __init__(self, source_name: str) -> None:
        self.source_name = source_name  # what messages call the source
        self.notes: list[str] = []  # what was dropped or merged, and why
        self.advice: list[str] = []  # what the user should act on, each with the setting to change
        self._dropped_rows: Counter[str] = Counter()  # by reason
        self._note_index: dict[str, int] = {}  # by reason

    def drop(self, rows: pl.DataFrame, unwanted: pl.Expr, reason: str) -> pl.DataFrame:
        """The rows for which `unwanted` is false. The others are counted in the one note for this reason."""
        is_kept = rows.select((~unwanted).fill_null(False)).to_series()
        dropped = len(rows) - int(is_kept.sum())
        if not dropped:
            return rows
        self._dropped_rows[reason] += dropped
        note = f"Dropped {count(self._dropped_rows[reason], 'row')}: {reason}."
        if reason in self._note_index:
            self.notes[self._note_index[reason]] = note
        else:
            self._note_index[reason] = len(self.notes)
            self.notes.append(note)
        return rows.filter(is_kept)

    def drop_blanks(self, rows: pl.DataFrame, roles: Sequence[str]) -> pl.DataFrame:
        """The rows that have a value in each of these columns. A column that is absent is skipped."""
        for role in roles:
            if role in rows.columns:
                rows = self.drop(rows, pl.col(role).is_null(), f"no {role.partition('.')[0]}")
        return rows

    def require_rows(self, rows: pl.DataFrame) -> None:
        """Refuse a source of which nothing is left, and say where its rows went."""
        if rows.is_empty():
            raise UserError(" ".join([f"{self.source_name} has no usable rows.", *self.notes]))


def count(number: int, noun: str) -> str:
    """A number with its noun, such as `1 row` or `1,200 rows`."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def source_columns(
    data: DataConfig, required: Sequence[str], optional: Sequence[str], report: CleaningReport
) -> ColumnSpec:
    """The columns to read from a source, under the names that `data.columns` gives them.

    An optional column that the user has renamed becomes required: were `quantity` missed in silence, returns
    would count as sales. `name` is exempt, as it may be a column of the catalogue alone.
    """
    names = {role: [name] for role, name in data.columns}
    renamed = [role for role in optional if names[role] != [role] and role != "name"]
    return ColumnSpec(
        required=[*required, *renamed],
        optional=[role for role in optional if role not in renamed],
        names=names,
        header=data.header,
        data=data,
        keeps_blank_rows=True,
        keeps_places=True,
        way_out=_way_out,
        say=report.notes.append,
    )


def _way_out(role: str, header: Sequence[str]) -> str:
    if role == "basket" and "src" in header:
        return "For an edge list, set data.kind=edges."
    return f"Set data.columns.{role.partition('.')[0]}."

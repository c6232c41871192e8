"""The report of what the readers of basket logs and edge lists drop, and why."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from good_sharding.errors import UserError

FEW_ROWS = 20  # of fewer than these, most may be unusable by chance


class CleaningReport:
    """What was done to a source's rows, in words for the user. Rows dropped through it are counted."""

    def __init__(self, source_name: str) -> None:
        self.source_name = source_name  # what messages call the source
        self.notes: list[str] = []  # what was dropped or merged, and why
        self.advice: list[str] = []  # what the user should act on, each with the setting to change
        self.header: dict[str, None] = {}  # the names of the source's columns, in order
        self.days: pl.DataFrame | None = None  # each `day` of a user's log, and the place of its first row
        self.faulty_rows = 0  # those that were dropped for a fault
        self._dropped_rows: Counter[str] = Counter()  # by reason
        self._note_index: dict[str, int] = {}  # by reason

    def drop(
        self, rows: pl.DataFrame, unwanted: pl.Expr, reason: str, is_fault: bool = False
    ) -> pl.DataFrame:
        """The rows for which `unwanted` is false. The others are counted in the one note for this reason.

        It `is_fault` if the user has not asked for it, and the rows' sales are lost.
        """
        is_kept = rows.select((~unwanted).fill_null(False)).to_series()
        dropped = len(rows) - int(is_kept.sum())
        if not dropped:
            return rows
        self._dropped_rows[reason] += dropped
        self.faulty_rows += dropped * is_fault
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
                rows = self.drop(rows, pl.col(role).is_null(), f"no {role.partition('.')[0]}", is_fault=True)
        return rows

    def require_rows(self, rows: pl.DataFrame) -> None:
        """Refuse a source of which nothing is left, and say where its rows went."""
        if rows.is_empty():
            raise UserError(" ".join([f"{self.source_name} has no usable rows.", *self.notes]))

    def require_most_rows(self, kept: int) -> None:
        """Refuse a source that lost most of its rows to faults, as it must have been misread."""
        rows = kept + self._dropped_rows.total()
        if 2 * self.faulty_rows > rows >= FEW_ROWS:
            way_out = "Check data.columns. If those rows are really of no use, remove them from the file."
            raise UserError(
                " ".join([f"Most rows of {self.source_name} cannot be used.", *self.notes, way_out])
            )


def count(number: int, noun: str) -> str:
    """A number with its noun, such as `1 row` or `1,200 rows`."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"

"""Pairs each row of a request with the targets that it asks, and answers those in batches."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from good_dist.io.stages import Stage, stage

Indices = NDArray[np.int64]

# Rows that name their own targets stay in order, so each batch may have to make every target's scorer again.
# It then has this many times as many rows as there are targets, so that making them is a small part of it.
MIN_ROWS_PER_TARGET = 100


@dataclass(frozen=True)
class Questions:
    """Some rows of a request, each with its own target, or all of them for one target after another."""

    rows: Indices
    targets: Indices  # indices into the forecast's contexts
    is_per_row: bool

    def __len__(self) -> int:
        return len(self.rows) if self.is_per_row else len(self.rows) * len(self.targets)

    @property
    def names_targets(self) -> bool:
        """Whether an answer needs a `context` column."""
        return self.is_per_row or len(self.targets) > 1

    def filter(self, is_kept: NDArray[np.bool_]) -> "Questions":
        """The questions of those rows for which the mask is true."""
        targets = self.targets[is_kept] if self.is_per_row else self.targets
        return replace(self, rows=self.rows[is_kept], targets=targets)

    def slice(self, start: int, stop: int) -> tuple[Indices, Indices]:
        """The row and the target of each question from `start` to `stop`."""
        index = np.arange(start, min(stop, len(self)))
        if self.is_per_row:
            return self.rows[index], self.targets[index]
        target_index, row_index = np.divmod(index, max(len(self.rows), 1))
        return self.rows[row_index], self.targets[target_index]


@dataclass(frozen=True)
class Answer:
    """The table that answers a request. It is computed batch by batch, so it need not fit in memory."""

    questions: Questions
    description: str  # of the work, for lines of progress
    batch_size: int
    ask: Callable[[int, Indices], pl.DataFrame]
    """Has one target answer some rows, in node ids. The column `question` holds indices into those rows."""
    label: Callable[[pl.DataFrame], pl.DataFrame]
    """Turns such tables of all targets, with their `row` and `target`, into the columns that users get."""

    def stage(self) -> AbstractContextManager[Stage]:
        """Report progress while the block runs, if it takes long."""
        return stage(self.description, len(self.questions))

    def batches(self, progress: Stage) -> Iterator[pl.DataFrame]:
        """Yield the table in parts, at least one."""
        size = self.batch_size
        if self.questions.is_per_row:
            size = max(size, MIN_ROWS_PER_TARGET * len(np.unique(self.questions.targets)))
        for start in range(0, max(len(self.questions), 1), size):
            yield self.part(start, start + size, progress)

    def collect(self) -> pl.DataFrame:
        """The whole table."""
        with self.stage() as progress:
            return pl.concat(self.batches(progress))

    def part(self, start: int, stop: int, progress: Stage | None = None) -> pl.DataFrame:
        """The answers to the questions from `start` to `stop`, in their order. Each target is asked once."""
        rows, targets = self.questions.slice(start, stop)
        by_target = np.argsort(targets, kind="stable")
        tables = []
        questions = []
        for group in np.split(by_target, np.flatnonzero(np.diff(targets[by_target])) + 1):
            # With no questions, any target gives the columns and their types.
            table = self.ask(int(targets[group[0]]) if len(group) else 0, rows[group])
            tables.append(table)
            questions.append(group[table["question"].to_numpy()])
            if progress:
                progress.advance(len(group))

        table = pl.concat(tables, rechunk=True)
        question = np.concatenate(questions)
        if len(tables) > 1:
            order = np.argsort(question, kind="stable")
            table = table[order]
            question = question[order]
        return self.label(
            table.hstack([pl.Series("row", rows[question]), pl.Series("target", targets[question])])
        )

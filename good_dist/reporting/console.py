"""The console that a job prints to, and tables and progress bars that suit both a terminal and a log file."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from good_dist.io.stages import is_main_rank
from good_sharding.errors import plain

LOG_INTERVAL_SECONDS = 10  # the least time between lines of progress in a log file
LOG_WIDTH = 500  # a log file has no edge at which to cut a table
BAR_WIDTH = 20  # leaves room for the status in 80 columns


class _PlainConsole(Console):
    """Prints the control characters in a user's data harmlessly."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(plain(text), **options)


def make_console() -> Console:
    """A console that takes text literally, with no markup, and is silent on all but the main rank."""
    console = _PlainConsole(
        quiet=not is_main_rank(), markup=False, highlight=False, emoji=False, soft_wrap=True
    )
    if not console.is_terminal:
        console.width = LOG_WIDTH
    return console


def print_table(
    console: Console,
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    text_columns: Sequence[int] = (0,),
) -> None:
    """Print a table after a blank line. Columns are right-aligned, except those at `text_columns`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(
            _one_line(name), justify="left" if index in text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(_one_line, row))
    console.print()
    if title:
        console.print(_one_line(title), style="bold")
    console.print(table, soft_wrap=False)


@contextmanager
def progress_line(console: Console, total: int) -> Iterator[Callable[[int, str], None]]:
    """Yield a function `show(done, status)`, which moves a bar in a terminal and prints lines to a log."""
    status_column = TextColumn("{task.description}", markup=False)
    bar = Progress(BarColumn(BAR_WIDTH), status_column, console=console, transient=True)
    task = bar.add_task("", total=total)
    last_printed = time.monotonic()

    def show(done: int, status: str) -> None:
        nonlocal last_printed
        bar.update(task, completed=done, description=status)
        if not console.is_terminal and time.monotonic() - last_printed > LOG_INTERVAL_SECONDS:
            console.print(status)
            last_printed = time.monotonic()

    with bar if console.is_terminal else nullcontext():
        yield show


def _one_line(cell: str) -> Text:
    return Text(plain(cell).replace("\n", " "))

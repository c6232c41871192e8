"""Says what a command is doing, whenever a stage of its work takes more than a moment."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from good_sharding.errors import plain

QUIET_SECONDS = 3.0  # a quicker stage is never mentioned
INTERVAL_SECONDS = 15.0  # between its first lines. A stage of hours prints a few dozen, as the gaps grow
INTERVAL_GROWTH = 1.2


@dataclass(eq=False)
class Stage:
    """Some work in progress. If it has a `total` of items, `advance` counts those that are done."""

    description: str
    total: int | None = None
    done: int = 0

    def advance(self, items: int = 1) -> None:
        """Count more items as done."""
        self.done += items

    def __str__(self) -> str:
        count = f": {self.done:,} of {self.total:,}" if self.total else ""
        return plain(self.description) + count


_open_stages: list[Stage] = []


def is_main_rank() -> bool:
    """Whether this process is the main rank, which alone prints. It needs no process group."""
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def stage(description: str, total: int | None = None, at_once: bool = False) -> Iterator[Stage]:
    """Print lines such as `Evaluating: 40 of 900 (18 s)` to stderr while the block runs, terminal or not.

    A thread prints them, so set `at_once` for a long call that holds the GIL. Of nested stages, only the
    innermost is named.
    """
    current = Stage(description, total)
    finished = threading.Event()
    reporter = threading.Thread(target=_report, args=(current, finished, at_once), daemon=True)
    _open_stages.append(current)
    if at_once:
        _print(f"{current}...")
    reporter.start()
    try:
        yield current
    finally:
        finished.set()
        reporter.join()
        _open_stages.remove(current)


def _report(current: Stage, finished: threading.Event, is_announced: bool) -> None:
    """Print until the stage ends. The outermost one speaks for those within it, which may each be quick."""
    if _open_stages[0] is not current:
        return
    started = time.monotonic()
    wait = INTERVAL_SECONDS if is_announced else QUIET_SECONDS
    while not finished.wait(wait):
        _print(f"{_open_stages[-1]} ({time.monotonic() - started:.0f} s)")
        wait = max(INTERVAL_SECONDS, wait * INTERVAL_GROWTH)


def _print(line: str) -> None:
    if is_main_rank():
        with suppress(OSError, ValueError):  # a closed stream must not end the work
            print(line, file=sys.stderr, flush=True)

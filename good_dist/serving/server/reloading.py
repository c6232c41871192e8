"""Keeps the served forecast in step with its folder, and with the files of its rules."""

import asyncio
import logging
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from good_dist.runs.folder import RunFolder
from good_dist.serving.export import load_forecast, read_export
from good_dist.serving.forecast import Forecast
from good_dist.serving.server.responder import Responder
from good_sharding.digests import file_stamps
from good_sharding.errors import UserError, plain
from good_sharding.formats import EXPORT

POLL_SECONDS = 0.5
NICENESS = 5  # of the thread that loads, which then gets a third as much of a busy core as another

logger = logging.getLogger("uvicorn.error")


class _Stamps(NamedTuple):
    """What shows that files have changed."""

    export: object
    rules: object


class Reloader:
    """Has the `responder` of the newest files that could be loaded. One is warmed up before it takes over."""

    def __init__(self, path: Path, rules_file: Path | None, precomputes: bool) -> None:
        self._path = path
        self._rules_file = rules_file
        self._rule_files = [rules_file] if rules_file else []  # with the tables that it names, once read
        self._precomputes = precomputes
        self._is_cancelled = threading.Event()
        self.is_stale = False
        self._tried = self._stamp()
        self.responder = self._load()

    async def run(self) -> None:
        """Load each change of the files, until cancelled."""
        previous = self._tried
        with ThreadPoolExecutor(1, "reloader", _yield_to_requests) as thread, ExitStack() as on_exit:
            on_exit.callback(self._is_cancelled.set)  # or a stop would wait for all lists
            while True:
                await asyncio.sleep(POLL_SECONDS)
                stamps = await asyncio.wrap_future(thread.submit(self._stamp))
                # Files that have changed since the last look may still be being written.
                if stamps == previous and stamps != self._tried:
                    await asyncio.wrap_future(thread.submit(self._reload, stamps))
                previous = stamps

    def _reload(self, stamps: _Stamps) -> None:
        """Whatever fails, the old version goes on answering."""
        has_same_export = stamps.export == self._tried.export and not self.is_stale
        self._tried = stamps
        try:
            self.responder = self._load(self.responder.forecast if has_same_export else None)
        except Exception as error:
            self.is_stale = True
            is_bug = not isinstance(error, UserError | OSError)
            logger.error("Still serving the earlier version: %s", plain(str(error)), exc_info=is_bug)
        else:
            self.is_stale = False
            logger.info("Now serving %s", plain(repr(self.responder.forecast)))

    def _load(self, forecast: Forecast | None = None) -> Responder:
        """Read the rules for a forecast that is being served, or for a new one, which is then warmed up."""
        is_new = forecast is None
        forecast = forecast or _load_private_copy(self._path)
        responder = Responder(forecast, forecast.read_rules(self._rules_file))
        self._rule_files = list(responder.rules.files)
        if is_new:
            responder.warm_up()
        if self._precomputes:
            responder.precompute(self._is_cancelled)
        return responder

    def _stamp(self) -> _Stamps:
        run_export = RunFolder(self._path).forecast
        folder = run_export if run_export.exists() else self._path
        return _Stamps(_stamp_files(folder.glob("*")), _stamp_files(self._rule_files))


def _yield_to_requests() -> None:
    """Lower this thread's priority. Only Linux has one for each thread."""
    if sys.platform == "linux":
        os.nice(NICENESS)


def _stamp_files(files: Iterable[Path]) -> object:
    with suppress(OSError):  # a file is missing, perhaps only for the moment
        return file_stamps(sorted(files))
    return None


def _load_private_copy(path: Path) -> Forecast:
    """Tensors are mapped from their files, so copying over those in place would crash the server."""

    def load(folder: Path) -> Forecast:
        EXPORT.read(folder)  # so that an error names the user's folder
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            return load_forecast(shutil.copytree(folder, Path(temporary, folder.name)))

    return read_export(path, load)

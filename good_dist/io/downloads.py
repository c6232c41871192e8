"""Copies the files at URLs into the cache, once for a job, however many ranks it has."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from good_dist.config.locations import cache_folder
from good_sharding.digests import fingerprint
from good_sharding.drafts import private_draft
from good_sharding.errors import UserError
from good_sharding.locks import locked

SILENCE_SECONDS = 120  # after which a server is given up on. A download that flows has no limit
_job_start: ContextVar[float | None] = ContextVar("job_start", default=None)


@contextmanager
def downloading_once() -> Iterator[None]:
    """Within the outermost such block, a URL is downloaded once, also by the other ranks of the job."""
    import psutil

    # All ranks are started before any of them can have finished a download.
    now = psutil.Process().create_time() if "RANK" in os.environ else time.time()
    token = _job_start.set(_job_start.get() or now)
    try:
        yield
    finally:
        _job_start.reset(token)


@contextmanager
def remote_file_system(url: str) -> Iterator[tuple[Any, str]]:
    """fsspec's file system for a URL, and the path in it. Any failure in the block becomes a `UserError`."""
    import fsspec

    try:
        options = {}
        if url.startswith("http"):
            import aiohttp

            timeout = aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
            options["client_kwargs"] = {"timeout": timeout, "trust_env": True}  # which heeds HTTPS_PROXY
        yield fsspec.url_to_fs(url, skip_instance_cache=True, **options)
    except FileNotFoundError as error:
        raise UserError(f"There is no table at {url}.") from error
    except Exception as error:  # each store's client has errors of its own
        raise UserError(f"{url} cannot be read: {type(error).__name__}: {error}") from error


def download(file_system: Any, url: str) -> str:
    """The path of a copy of a remote file, which was made after the job started."""
    folder = cache_folder() / "downloads" / fingerprint(url)
    folder.mkdir(parents=True, exist_ok=True)
    copy = folder / f"copy.{url.rpartition('/')[2][-100:]}"
    with locked(folder / "lock"):
        if not copy.exists() or copy.stat().st_mtime < (_job_start.get() or time.time()):
            with private_draft(copy) as draft:
                file_system.get_file(url, str(draft))
                os.utime(draft, (time.time(), time.time()))  # by the job's clock, and not by a file server's
                draft.replace(copy)
    return str(copy)

"""Where things lie: a table, at a path or a URL, and the cache."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from good_sharding.errors import UserError, listing

# fsspec knows many more, some of which start programs. A run's settings may come from someone else.
PROTOCOLS = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "http", "https", "file", "memory")


def is_url(location: str | Path) -> bool:
    """Whether a location starts with a protocol, such as `s3://`."""
    return bool(re.match(r"[a-zA-Z][\w+:]+://", str(location)))


def absolute(path: str | Path) -> Path:
    """A local path made absolute, so that a run's settings hold in any folder. A URL is refused."""
    if is_url(path):
        raise UserError(f"Only tables to read may be URLs, and {_protocol(path)}://... is not one.")
    return Path(path).expanduser().absolute()


def locate(location: str | Path) -> str:
    """A table's location as an absolute path, or as a URL that is safe to open and to write down."""
    if not is_url(location):
        return str(absolute(location))
    protocol = _protocol(location)
    url = urlsplit(str(location))
    if protocol not in PROTOCOLS:
        raise UserError(f"{protocol}:// is not among the kinds of URL that are read: {listing(PROTOCOLS)}.")
    if url.password or (url.query and protocol.startswith("http")):
        raise UserError(
            f"The URL at {url.hostname} has a password or a query, which would be stored with the run. "
            "Download the file, or use the store's own kind of URL, with credentials in the environment."
        )
    return str(location)


def cache_folder() -> Path:
    """Where all that can be rebuilt is kept: `$GOOD_DIST_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get("GOOD_DIST_CACHE") or platformdirs.user_cache_dir("good-dist")).expanduser()


def _protocol(url: str | Path) -> str:
    return str(url).partition("://")[0]

"""Finds the files of a table, here or in an object store."""

import glob
import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, cast

from good_dist.config.places import is_url, locate
from good_sharding.errors import UserError
from good_sharding.publish import fingerprint

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLES = {*PARQUET, *WORKBOOKS, ".csv", ".tsv", ".txt"}


@dataclass(frozen=True)
class File:
    name: str  # its path or URL
    store: Any = None  # fsspec's file system, for a URL

    def __str__(self) -> str:
        return self.name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if self.store is None:
            with Path(self.name).open("rb") as file:
                yield file
        else:
            with _reaching(self.name):
                content = self.store.cat_file(self.name)
            yield io.BytesIO(content)


def source_files(source: str | Path) -> list[File]:
    """The file, the tables in the folder, or the files that match the glob."""
    files = _remote_files(locate(source)) if is_url(source) else _local_files(Path(source))
    if not files:
        raise UserError(f"There is no table at {source}.")
    return sorted(files, key=str)


def content_key(*sources: str | Path) -> str:
    """A name for what the files hold, wherever they lie."""
    return fingerprint(sorted(_digest(file) for source in sources for file in source_files(source)))


def _local_files(path: Path) -> list[File]:
    if path.is_dir():
        found = [file for file in path.rglob("*") if _is_table(file.relative_to(path).as_posix())]
    else:
        found = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    return [File(str(file)) for file in found if not file.is_dir()]


def _remote_files(url: str) -> list[File]:
    """On the web, a URL is one file: a folder there is only a page of links."""
    import fsspec

    protocol, _, path = url.partition("://")
    with _reaching(url):
        kind = fsspec.get_filesystem_class(protocol)
        store = kind(**kind._get_kwargs_from_urls(url), skip_instance_cache=True)
        if protocol.startswith("http") or store.isfile(url):
            return [File(url, store)]
        if glob.has_magic(path):
            found = [name for name, facts in store.glob(url, detail=True).items() if facts["type"] == "file"]
        else:
            folder = store._strip_protocol(url)
            found = [name for name in store.find(url) if _is_table(name.removeprefix(folder).lstrip("/"))]
    return [File(store.unstrip_protocol(name), store) for name in found]


def _is_table(name: str) -> bool:
    """Of a path within a folder. Editors and exporters leave hidden files beside the tables."""
    path = PurePosixPath(name.lower())
    return bool(TABLES & set(path.suffixes[-2:])) and not any(
        part.startswith((".", "~$", "_")) for part in path.parts
    )


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise UserError(f"There is no table at {url}.") from error
    except (
        Exception
    ) as error:  # each store's client has errors of its own, and fsspec's names what to install
        raise UserError(f"{url} cannot be read: {error}") from error


def _digest(file: File) -> str:
    if file.store is None and not Path(file.name).is_file():
        raise UserError(f"{file} is not a regular file. A source is read more than once, so save it first.")
    with file.open() as stream:
        return hashlib.file_digest(cast(io.BufferedIOBase, stream), "sha256").hexdigest()

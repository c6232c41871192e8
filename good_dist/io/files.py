"""Finds and opens the files of a table: on this machine or at a URL, plain, compressed or in a zip."""

import glob
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, cast
from urllib.parse import unquote

from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.zip import ZipFileSystem

from good_dist.config.locations import is_url, locate
from good_dist.io.downloads import download, remote_file_system
from good_sharding.digests import file_digest, fingerprint
from good_sharding.errors import UserError, listing

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson")
COMPRESSED = (".gz", ".bz2", ".xz")
TABLE_SUFFIXES = {*PARQUET, *WORKBOOKS, *JSON_LINES, *COMPRESSED, ".zip", ".csv", ".tsv", ".txt"}
_LOCAL = LocalFileSystem()


@dataclass(frozen=True)
class File:
    """A file on this machine, or in a zip. That of a URL has been downloaded."""

    name: str  # its path or URL, for messages
    path: str  # where it lies in `file_system`
    file_system: Any = _LOCAL

    def __str__(self) -> str:
        return self.name

    @property
    def unpacked_name(self) -> PurePosixPath:
        """Its name without the extension of any compression."""
        name = PurePosixPath(self.name)
        return name.with_suffix("") if name.suffix.lower() in COMPRESSED else name

    @property
    def suffix(self) -> str:
        """The extension of its format in lower case: `.csv` for `LOG.CSV.gz`."""
        return self.unpacked_name.suffix.lower()

    @property
    def columns(self) -> dict[str, str]:
        """The columns in its path: `file`, its name with no extension, its `folder`, and each `key=value`."""
        path = self.unpacked_name
        folders = [unquote(folder).partition("=") for folder in path.parent.parts]
        keys = {key: value for key, _, value in folders if value}
        return {"folder": path.parent.name} | keys | {"file": path.stem}

    def open(self) -> BinaryIO:
        """Its decompressed bytes, as a stream that can be rewound."""
        is_compressed = self.unpacked_name != PurePosixPath(self.name)
        if is_compressed or self.file_system is not _LOCAL:
            return cast(BinaryIO, self.file_system.open(self.path, compression="infer"))
        path = Path(self.path)
        return path.open("rb") if path.is_file() else io.BytesIO(path.read_bytes())  # a pipe

    def members(self) -> Iterator["File"]:
        """The tables in a zip, or else this file alone."""
        if self.suffix != ".zip":
            yield self
            return
        with self.open() as stream:
            archive = ZipFileSystem(stream)
            yield from (File(f"{self}/{path}", path, archive) for path in _tables_in(archive, "", self))


def source_files(source: str | Path) -> list[File]:
    """The file at `source`, the tables in that folder, or the files that match that glob, sorted by name."""
    if is_url(source):
        with remote_file_system(locate(source)) as (store, path):
            # On the web it is always one file, as a folder there is only a page of links.
            paths = [path] if str(source).startswith("http") else _find(store, path, source)
            files = [File(url, download(store, url)) for url in map(store.unstrip_protocol, paths)]
    else:
        paths = _find(_LOCAL, locate(source), source)
        files = [File(str(source) if path == locate(source) else path, path) for path in paths]
    if not files:
        raise UserError(f"There is no table at {source}.")
    return files


def content_fingerprint(*sources: str | Path) -> str:
    """A fingerprint of what the files of these sources hold, whatever their names and wherever they lie."""
    files = [file for source in sources for file in source_files(source)]
    for file in files:
        if not Path(file.path).is_file():
            raise UserError(
                f"{file} is not a regular file. A source is read more than once, so save it first."
            )
    return fingerprint(sorted(file_digest(Path(file.path)) for file in files))


def _find(file_system: Any, path: str, source: object) -> list[str]:
    if file_system.isdir(path):
        return _tables_in(file_system, path.rstrip("/"), source)
    if file_system.exists(path):
        return [path]
    matches = file_system.glob(path) if glob.has_magic(path) else []
    files = [match for match in matches if not file_system.isdir(match)]
    return sorted(file for file in files if not _is_bookkeeping(PurePosixPath(file).name))


def _tables_in(file_system: Any, folder: str, source: object) -> list[str]:
    """The paths of the tables in a folder. A warning names any other file that a user might have meant."""
    tables, others = [], []
    for path in sorted(file_system.find(folder)):
        name = path.removeprefix(folder).lstrip("/")
        if _is_bookkeeping(name) or file_system.isdir(path):
            continue
        is_draft = re.search(r"(^|/)_[^/]*/", name)  # such as Spark's `_temporary`
        if PurePosixPath(name).suffix.lower() in TABLE_SUFFIXES and not is_draft:
            tables.append(path)
        else:
            others.append(name)
    if others:
        reason = "these are not named as tables, or lie in a folder that starts with _"
        warnings.warn(f"In {source}, {reason}, and are not read: {listing(others, 3)}.", stacklevel=1)
    return tables


def _is_bookkeeping(name: str) -> bool:
    """Whether a path is an editor's hidden file, or an exporter's marker, such as `_SUCCESS`."""
    return bool(re.search(r"(^|/)(\.|~\$|_[^/.]*$)", name))

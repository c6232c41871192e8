"""Product images on disk, as a folder of files or as WebDataset shards. Nothing here decodes one."""

import itertools
import json
import os
import re
import tarfile
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from good_sharding.errors import UserError
from good_sharding.publish import Format

SHARDS = Format("set of image shards", 1)
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff", ".heic")
MAX_BYTES = 2**28

IdPattern = re.Pattern[str] | None  # its first group is the product id in an image's path, less the extension


@dataclass(frozen=True)
class ImageFile:
    name: str  # where the user will find it
    item: str = ""
    data: bytes = b""
    fault: str = ""  # why it cannot be used


def is_image(name: str) -> bool:
    """By its extension. Hidden files and folders hold thumbnails and metadata."""
    parts = PurePosixPath(name).parts
    return name.lower().endswith(SUFFIXES) and not any(part[0] == "." and part != ".." for part in parts)


def list_images(folder: Path) -> list[str]:
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
    return sorted(filter(is_image, names))


def read_folder(folder: Path, names: Iterable[str], pattern: IdPattern) -> Iterator[ImageFile]:
    """A product's image is `ID.jpg`, or lies in a folder named `ID`."""
    for name in names:
        path, relative = folder / name, PurePosixPath(name)
        item = _item(name, pattern) if pattern else relative.parent.name or relative.stem
        try:
            yield _image(path, item, path.read_bytes() if path.stat().st_size <= MAX_BYTES else None)
        except OSError as error:
            yield ImageFile(_text(path), fault=str(error.strerror).lower())


def read_shard(path: Path, pattern: IdPattern) -> Iterator[ImageFile]:
    """A product's id is `item` in the sample's JSON, or else the image's name less its extension.

    WebDataset gets an open file and decodes nothing: it would run a `pipe:` path, and unpickle.
    """
    from webdataset.tariterators import group_by_keys, tar_file_expander

    try:
        sizes = _member_sizes(path)
        yield from (
            _image(path / name.lstrip("/"), "", None)
            for name in sizes
            if is_image(name) and sizes[name] > MAX_BYTES
        )
        wanted = {name for name in sizes if is_image(name) or name.endswith(".json")}
        folders: dict[str, PurePosixPath] = {}
        with path.open("rb") as stream:
            files = tar_file_expander(
                [{"url": path.name, "stream": stream}],
                select_files=lambda name: name in wanted and sizes[name] <= MAX_BYTES,
            )
            for sample in group_by_keys(files, lcase=False):
                for field in (field for field in sample if is_image(f"_.{field}")):
                    name = PurePosixPath(f"{sample['__key__']}.{field}")
                    item = _item(str(name), pattern) if pattern else _labelled(sample, field)
                    if not (item or pattern) and folders.setdefault(name.stem, name.parent) != name.parent:
                        raise UserError(
                            f"{path} holds {name.name} in several folders, so the name may not be the "
                            "product's id. Say what is, such as --id '([^/]+)/[^/]+$' for the folder."
                        )
                    yield _image(
                        path / str(name).lstrip("/"), item if pattern else item or name.stem, sample[field]
                    )
    except (tarfile.TarError, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"The shard {path} cannot be read: {str(error.args[0]).splitlines()[0]}") from error


def pack(images: Iterable[ImageFile], folder: Path, per_shard: int) -> int:
    """Write WebDataset shards, and return how many. Keys are numbers, as a dot in a key would split it."""
    from webdataset.writer import TarWriter

    shards = 0
    with SHARDS.publish(folder) as draft:
        for number, samples in itertools.groupby(enumerate(images), lambda each: each[0] // per_shard):
            with (
                (draft.path / f"images-{number:06d}.tar").open("wb") as file,
                TarWriter(file, encoder=False, mtime=0) as shard,
            ):
                for key, image in samples:
                    label = json.dumps({"item": image.item, "file": Path(image.name).name}).encode()
                    kind = Path(image.name).suffix[1:].lower()
                    shard.write({"__key__": f"{key:09d}", kind: image.data, "json": label})
            shards += 1
    return shards


def _member_sizes(path: Path) -> dict[str, int]:
    with tarfile.open(path) as shard:
        sizes = {member.name: member.size for member in shard if member.isreg()}
        # tarfile takes a file that was cut off between two members, or garbled there, for a whole one.
        assert shard.fileobj is not None
        shard.fileobj.seek(shard.offset)
        if shard.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("unexpected end of data")
    return sizes


def _labelled(sample: dict[str, Any], field: str) -> str:
    """WebDataset splits `a.b.jpg` at the first dot, so its JSON may be the sample's `b.json` or `json`."""
    own = field.rpartition(".")[0] + ".json"
    label = json.loads(sample.get(own) or sample.get("json") or "{}")
    return str(label["item"]) if isinstance(label, dict) and label.get("item") is not None else ""


def _item(name: str, pattern: re.Pattern[str]) -> str:
    match = pattern.search(name.rpartition(".")[0])
    return (match[min(pattern.groups, 1)] or "") if match else ""


def _image(path: Path, item: str, data: bytes | None) -> ImageFile:
    if data is None:
        return ImageFile(_text(path), fault=f"refused, as it is larger than {MAX_BYTES >> 20} MiB")
    if not item.strip():
        return ImageFile(_text(path), fault="there is no product id in its name")
    return ImageFile(_text(path), unicodedata.normalize("NFC", _text(item).strip()), data)


def _text(name: Path | str) -> str:
    """A file's name may be bytes that are no text."""
    return os.fsencode(name).decode(errors="replace")


def stamp(paths: Sequence[Path]) -> list[tuple[str, int, int]]:
    """What tells, without reading them, that files have changed."""
    states = ((path, path.stat() if path.exists() else path.lstat()) for path in paths)
    return [(str(path.absolute()), state.st_size, state.st_mtime_ns) for path, state in states]

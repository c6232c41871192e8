"""Product images on disk, as a folder of files or as WebDataset shards. Nothing here decodes one."""

import glob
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

from good_sharding.errors import UserError
from good_sharding.formats import SHARDS

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff", ".heic")
MAX_BYTES = 2**28

IdPattern = re.Pattern[str] | None  # its first group is the product id in an image's path, less the extension


@dataclass(frozen=True)
class ImageFile:
    name: str  # where the user will find it
    item: str = ""
    data: bytes = b""
    within: str | None = None  # the folder of the name that `item` was taken from, unless it was told
    fault: str = ""  # why it cannot be used


def is_image(name: str) -> bool:
    """By its extension. Hidden files and folders hold thumbnails and metadata."""
    parts = PurePosixPath(name).parts
    return name.lower().endswith(SUFFIXES) and not any(part[0] == "." and part != ".." for part in parts)


def list_images(folder: Path) -> list[str]:
    names = glob.glob("**/*", root_dir=folder, recursive=True)  # noqa: PTH207, as it follows links to folders
    return sorted(Path(name).as_posix() for name in names if is_image(name) and not (folder / name).is_dir())


def read_folder(folder: Path, names: Iterable[str], pattern: IdPattern) -> Iterator[ImageFile]:
    """A product's image is `ID.jpg`, or lies in a folder named `ID`."""
    for name in names:
        path, relative = folder / name, PurePosixPath(name)
        named = relative.parent if relative.parent.name else relative.with_suffix("")
        item, within = (_item(name, pattern), None) if pattern else (named.name, str(named.parent))
        try:
            yield _image(path, item, within, path.read_bytes() if path.stat().st_size <= MAX_BYTES else None)
        except OSError as error:
            yield ImageFile(_text(path), fault=str(error.strerror).lower())


def read_shard(path: Path, pattern: IdPattern) -> Iterator[ImageFile]:
    """A product's id is `item` in the image's JSON, or else the image's name less its extension.

    WebDataset gets an open file and decodes nothing: it would run a `pipe:` path, and unpickle.
    """
    from webdataset.tariterators import tar_file_iterator

    def image(name: str, data: bytes | None) -> ImageFile:
        place, member = path / name.lstrip("/"), PurePosixPath(name)
        if pattern:
            return _image(place, _item(name, pattern), None, data)
        # To WebDataset, `a.front.jpg` is a part of the sample `a`, whose JSON is `a.json`.
        own, shared = (
            str(member.parent / f"{key}.json") for key in (member.stem, member.name.partition(".")[0])
        )
        if (label := labels.get(own, labels.get(shared, ""))) is None:
            return ImageFile(_text(place), fault="its JSON cannot be read")
        return _image(place, label or member.stem, None if label else str(member.parent), data)

    try:
        members, labels = _index(path)
        images = {each.name: each for each in members if is_image(each.name) and not each.isdir()}
        for name, member in images.items():
            if not member.isreg():
                fault = "it is a link. Make the shard with tar --dereference --hard-dereference"
                yield ImageFile(_text(path / name.lstrip("/")), fault=fault)
            elif member.size > MAX_BYTES:
                yield image(name, None)
        oversized = {each.name for each in members if each.size > MAX_BYTES}
        with path.open("rb") as stream:
            for file in tar_file_iterator(stream, select_files=(images.keys() - oversized).__contains__):
                yield image(file["fname"], file["data"])
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise UserError(f"The shard {path} cannot be read: {str(error.args[0]).splitlines()[0]}") from error


def refuse_namesakes(items: Iterable[str], places: Iterable[str | None]) -> None:
    """An id that was taken from a name and is found in two folders, as `front` would be, may be no id."""
    first: dict[str, str] = {}
    for item, within in zip(items, places, strict=True):
        if within is not None and first.setdefault(item, within) != within:
            raise UserError(
                f'"{item}" is in several folders ({first[item]}, {within}), so it may be no product\'s id. '
                "Say what is, such as --id '^([^/]+)/' for the first folder of the path."
            )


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


def _index(path: Path) -> tuple[list[tarfile.TarInfo], dict[str, str | None]]:
    """A shard's members, and the `item` of each JSON, or None if it is broken. They may come in any order."""
    members, labels = [], dict[str, str | None]()
    with tarfile.open(path) as shard:
        for member in shard:
            members.append(member)
            if member.name.endswith(".json") and member.isreg() and member.size <= MAX_BYTES:
                file = shard.extractfile(member)
                labels[str(PurePosixPath(member.name))] = _label(file.read() if file else b"")
        # tarfile takes a file that was cut off between two members, or garbled there, for a whole one.
        assert shard.fileobj is not None
        shard.fileobj.seek(shard.offset)
        if shard.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("unexpected end of data")
    return members, labels


def _label(text: bytes) -> str | None:
    try:
        label = json.loads(text)
    except ValueError:
        return None
    return str(label["item"]) if isinstance(label, dict) and label.get("item") is not None else ""


def _item(name: str, pattern: re.Pattern[str]) -> str:
    match = pattern.search(name.rpartition(".")[0])
    return (match[min(pattern.groups, 1)] or "") if match else ""


def _image(path: Path, item: str, within: str | None, data: bytes | None) -> ImageFile:
    if data is None:
        return ImageFile(_text(path), fault=f"refused, as it is larger than {MAX_BYTES >> 20} MiB")
    if not item.strip():
        return ImageFile(_text(path), fault="there is no product id in its name")
    return ImageFile(
        _text(path), unicodedata.normalize("NFC", _text(item).strip()), data, within and _text(within)
    )


def _text(name: Path | str) -> str:
    """A file's name may be bytes that are no text."""
    return os.fsencode(name).decode(errors="replace")


def stamp(paths: Sequence[Path]) -> list[tuple[str, int, int, int]]:
    """What tells, without reading them, that files have changed."""
    states = ((path, path.stat() if path.exists() else path.lstat()) for path in paths)
    return [(str(path.absolute()), state.st_size, state.st_mtime_ns, state.st_mode) for path, state in states]

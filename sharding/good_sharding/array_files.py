"""One-dimensional arrays in `.npy` files, which are written in pieces and read by ranges."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import dtype_to_descr, write_array_header_1_0
from numpy.typing import DTypeLike, NDArray

from good_sharding.sparse_rows import concatenate_ranges


class ArrayFile:
    """A stored array. It is memory-mapped for the length of one call, so that its pages leave the process."""

    def __init__(self, file: Path) -> None:
        mapped = np.load(file, mmap_mode="r")
        self._file = str(file)
        self._dtype = mapped.dtype
        self._offset = mapped.offset
        self._shape = mapped.shape

    def map(self) -> NDArray[Any]:
        """The whole array, read-only. Only the parts that are used are read."""
        return np.asarray(np.memmap(self._file, self._dtype, "r", self._offset, self._shape))

    def read(self, starts: NDArray[Any], stops: NDArray[Any]) -> NDArray[Any]:
        """A copy of the ranges [starts[i], stops[i]), one after another."""
        if len(starts) == 1:
            offset = self._offset + int(starts[0]) * self._dtype.itemsize
            return np.fromfile(self._file, self._dtype, int(stops[0] - starts[0]), offset=offset)
        return self.map()[concatenate_ranges(starts, stops)]


@contextmanager
def appending(file: Path, dtype: DTypeLike) -> Iterator[Callable[[NDArray[Any]], None]]:
    """Yield a function that adds values to the end of a new `.npy` file."""
    length = 0
    with file.open("wb") as stream:

        def write_header() -> None:
            header = {"descr": dtype_to_descr(np.dtype(dtype)), "fortran_order": False, "shape": (length,)}
            stream.seek(0)
            write_array_header_1_0(stream, header)  # NumPy pads it, so its size does not depend on the length

        def append(values: NDArray[Any]) -> None:
            nonlocal length
            stream.write(np.ascontiguousarray(values, dtype).data)
            length += len(values)

        write_header()
        yield append
        write_header()


def node_id_dtype(nodes: int) -> type[np.integer[Any]]:
    """The type in which node ids, and counts of nodes, are stored."""
    return np.uint16 if nodes < 2**16 else np.int32

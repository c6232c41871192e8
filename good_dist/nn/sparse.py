"""A sparse matrix that multiplies dense rows quickly, on any device and in any precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional as F

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class CsrMatrix:
    """A matrix [height, width] in CSR form. `matrix @ dense` is differentiable in `dense`.

    torch's sparse product has no bf16 kernel on CPUs, so this uses `embedding_bag`, which is the same sum.
    """

    offsets: Tensor  # [height + 1] int32: row i has the entries from offsets[i] up to offsets[i + 1]
    columns: Tensor  # [entries] int32
    values: Tensor | None  # [entries], or None if all are 1
    width: int

    @classmethod
    def from_scipy(cls, matrix: "csr_array", device: torch.device) -> "CsrMatrix":
        """Copy a SciPy matrix to the device."""
        offsets = torch.tensor(matrix.indptr, dtype=torch.int32, device=device)
        columns = torch.tensor(matrix.indices, dtype=torch.int32, device=device)
        is_binary = (matrix.data == 1).all()
        values = None if is_binary else torch.tensor(matrix.data, dtype=torch.float32, device=device)
        return cls(offsets, columns, values, matrix.shape[1])

    @classmethod
    def selection(cls, index: Tensor, width: int) -> "CsrMatrix":
        """The matrix S for which S @ h is h[index], where h has `width` rows."""
        offsets = torch.arange(len(index) + 1, dtype=torch.int32, device=index.device)
        return cls(offsets, index, None, width)

    @classmethod
    def vstack(cls, matrices: Sequence["CsrMatrix"]) -> "CsrMatrix":
        """Put matrices of one width below one another. All must have `values`."""
        if len(matrices) == 1:
            return matrices[0]
        lengths = torch.cat([matrix.offsets.diff() for matrix in matrices])
        offsets = F.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
        columns = torch.cat([matrix.columns for matrix in matrices])
        values = torch.cat([matrix.values for matrix in matrices if matrix.values is not None])
        return cls(offsets, columns, values, matrices[0].width)

    def to_scipy(self) -> "csr_array":
        """A copy on the CPU."""
        from scipy.sparse import csr_array

        values = torch.ones(len(self.columns)) if self.values is None else self.values
        arrays = tuple(array.cpu().numpy() for array in (values, self.columns, self.offsets))
        return csr_array(arrays, (self.height, self.width), copy=True)

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.offsets) - 1

    def with_columns(self, columns: Tensor, width: int) -> "CsrMatrix":
        """The same entries in other columns [entries], of a matrix of this width."""
        return CsrMatrix(self.offsets, columns, self.values, width)

    def with_values(self, values: Tensor) -> "CsrMatrix":
        """The same entries with other values [entries]. If all are 1, they are not kept."""
        return CsrMatrix(self.offsets, self.columns, None if (values == 1).all() else values, self.width)

    def entry_rows(self) -> Tensor:
        """Each entry's row, as int32 [entries]."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.columns))

    def select_rows(self, rows: Tensor) -> "CsrMatrix":
        """The matrix [len(rows), width] of these rows, which may repeat."""
        lengths = self.offsets.index_select(0, rows + 1) - self.offsets.index_select(0, rows)
        return self._take(F.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0)), self.entries(rows)[1])

    def select_entries(self, is_kept: Tensor) -> "CsrMatrix":
        """The matrix of the same shape with only the entries that the mask [entries] marks."""
        kept_before = F.pad(is_kept.cumsum(0, dtype=torch.int32), (1, 0))
        return self._take(kept_before.index_select(0, self.offsets), is_kept.nonzero()[:, 0])

    def rows_times(self, rows: Tensor, dense: Tensor) -> Tensor:
        """These rows of `self @ dense`. Picking them first pays only if they are few."""
        if len(rows) < self.height // 8:
            return self.select_rows(rows) @ dense
        return (self @ dense).index_select(0, rows)

    def _take(self, offsets: Tensor, entries: Tensor) -> "CsrMatrix":
        values = None if self.values is None else self.values.index_select(0, entries)
        return CsrMatrix(offsets, self.columns.index_select(0, entries), values, self.width)

    def entries(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """List the entries of these rows: for each, its row's index in `rows`, and its index in `columns`."""
        starts = self.offsets.index_select(0, rows)
        lengths = self.offsets.index_select(0, rows + 1) - starts
        row_index = torch.repeat_interleave(lengths)
        # How much later a row starts in the matrix than in the list.
        shifts = starts + lengths - lengths.cumsum(0, dtype=torch.int32)
        entry_index = shifts.index_select(0, row_index)
        entry_index += torch.arange(len(row_index), dtype=torch.int32, device=rows.device)
        return row_index, entry_index

    def __matmul__(self, dense: Tensor) -> Tensor:
        product: Tensor = _SparseProduct.apply(dense, self)
        return product

    def times(self, dense: Tensor) -> Tensor:
        """The product [height, D] with dense [width, D], outside autograd."""
        if not len(self.columns) or not dense.shape[1]:
            return dense.new_zeros(self.height, dense.shape[1])
        weights = None if self.values is None else self.values.to(dense.dtype)
        return F.embedding_bag(
            self.columns,
            dense.detach().contiguous(),
            self.offsets,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )

    @cached_property
    def transposed(self) -> "CsrMatrix":
        """The transpose. On a CPU it uses SciPy's counting sort, which is three times as fast as torch's."""
        if not self.columns.is_cpu:
            return self.transposed_by_sorting()
        from scipy.sparse import csr_array

        data = self.columns if self.values is None else self.values  # SciPy needs some, and any will do
        arrays = (data.numpy(), self.columns.numpy(), self.offsets.numpy())
        csc = csr_array(arrays, (self.height, self.width)).tocsc()
        values = None if self.values is None else torch.from_numpy(csc.data)
        return CsrMatrix(torch.from_numpy(csc.indptr), torch.from_numpy(csc.indices), values, self.height)

    def transposed_by_sorting(self) -> "CsrMatrix":
        """The transpose, by a stable sort of the columns, which works on any device."""
        rows = self.entry_rows()
        sorted_columns, order = self.columns.sort(stable=True)
        every_column = torch.arange(self.width + 1, dtype=torch.int32, device=self.columns.device)
        offsets = torch.searchsorted(sorted_columns, every_column, out_int32=True)
        values = None if self.values is None else self.values.index_select(0, order)
        return CsrMatrix(offsets, rows.index_select(0, order), values, self.height)


class _SparseProduct(torch.autograd.Function):
    """matrix @ dense, whose backward pass is a product with the transpose: far faster than a scatter."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: CsrMatrix) -> Tensor:
        ctx.matrix = matrix
        return matrix.times(dense)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.transposed.times(grads[0]), None

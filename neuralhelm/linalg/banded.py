"""Real sparse operators along one axis of a grid: transfers between grids, averages, assembly."""

import warnings
from functools import cached_property, lru_cache

import numpy as np
import scipy.sparse
import torch

from neuralhelm.linalg.cpu import banded as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.dispatch import as_array, is_tracked, use_cpu_kernel, use_triton, with_adjoint
from neuralhelm.support.memory import CPU, empty


class Banded:
    """A real (m, n) matrix with few entries a row, which acts on complex64 fields of shape (k, ny, nx)."""

    def __init__(self, matrix: scipy.sparse.sparray) -> None:
        self.matrix = scipy.sparse.csr_array(matrix, dtype=np.float32, copy=True)
        self.matrix.eliminate_zeros()
        self._pointers, self._columns = self.matrix.indptr.astype(np.intp), self.matrix.indices.astype(np.intp)
        self._tensors: dict[torch.device, torch.Tensor] = {}
        self._tables: dict[torch.device, tuple[torch.Tensor, torch.Tensor]] = {}

    @cached_property
    def transposed(self) -> "Banded":
        return Banded(self.matrix.T)

    def along_y(self, fields: torch.Tensor, *, base: torch.Tensor | None = None) -> torch.Tensor:
        """``base + matrix @ fields``."""
        if use_cpu_kernel(fields, base):
            count, _, nx = fields.shape
            out = empty((count, self.matrix.shape[0], nx), fields.dtype)
            arrays = self._arrays(nx), as_array(fields), as_array(out[:0] if base is None else base), out.numpy()
            in_parallel(kernels.mix_rows, out.shape[1], *arrays, work=self.matrix.nnz * count * nx // 4)
            return out
        if use_triton(fields, base):
            return self._mix_in_triton(fields, 1, base)
        if is_tracked(fields):
            product = with_adjoint(self.along_y, self.transposed.along_y, fields)
        else:
            product = self._times(fields.transpose(0, 1)).transpose(0, 1)
        return product if base is None else base + product

    def along_x(self, fields: torch.Tensor) -> torch.Tensor:
        """``fields @ matrix.T``."""
        if use_cpu_kernel(fields):
            return mix_both(_identity(fields.shape[1]), self, fields)
        if use_triton(fields):
            return self._mix_in_triton(fields, 2, None)
        if is_tracked(fields):
            return with_adjoint(self.along_x, self.transposed.along_x, fields)
        return self._times(fields.movedim(2, 0)).movedim(0, 2)

    def _arrays(self, step: int) -> kernels.CompressedRows:
        """For a kernel, with columns as offsets into rows that lie `step` apart."""
        return self._pointers, self._columns * step, self.matrix.data

    def _mix_in_triton(self, fields: torch.Tensor, axis: int, base: torch.Tensor | None) -> torch.Tensor:
        from neuralhelm.linalg.cuda.banded import mix

        if fields.device not in self._tables:
            entries = self._pointers[:-1] + np.arange(np.diff(self._pointers).max(initial=1))[:, None]
            entries[entries >= self._pointers[1:]] = -1
            columns, weights = (
                torch.from_numpy(np.pad(values, (0, 1))[entries]).to(fields.device)
                for values in (self._columns, self.matrix.data)
            )
            self._tables[fields.device] = columns, weights
        return mix(*self._tables[fields.device], fields, axis, base)

    def _times(self, fields: torch.Tensor) -> torch.Tensor:
        """The product along the first axis."""
        if fields.device not in self._tensors:
            entries = self.matrix.tocoo()
            places, values = torch.from_numpy(np.array(entries.coords, np.int64)), torch.from_numpy(entries.data)
            with warnings.catch_warnings():
                # torch 2.11 says this even when the checks are asked for.
                warnings.filterwarnings("ignore", "Sparse invariant checks")
                tensor = torch.sparse_coo_tensor(places, values, entries.shape, device=CPU, check_invariants=True)
            self._tensors[fields.device] = tensor.coalesce().to(fields.device)
        parts = torch.view_as_real(fields.resolve_conj().contiguous())
        product = torch.sparse.mm(self._tensors[fields.device], parts.flatten(1))
        return torch.view_as_complex(product.contiguous().unflatten(1, parts.shape[1:]))


def mix_both(
    along_y: Banded, along_x: Banded, fields: torch.Tensor, *, row_starts: np.ndarray | None = None
) -> torch.Tensor:
    """``along_y @ fields @ along_x.T``. An `along_x` that is n times as wide as the fields takes n rows at once.

    `row_starts` may give, for each row of a single field, a flat index from which the same numbers can be read.
    """
    count, _, nx = fields.shape
    parts = along_x.matrix.shape[1] // nx
    if not use_cpu_kernel(fields):
        return along_x.along_x(along_y.along_y(fields).reshape(count, -1, parts * nx))
    out = empty((count, along_y.matrix.shape[0] // parts, along_x.matrix.shape[0]), fields.dtype)
    pointers, offsets, weights = along_y._arrays(nx if row_starts is None else 1)
    first = pointers, offsets if row_starts is None else row_starts[offsets], weights
    arrays = first, parts, along_x._arrays(1), as_array(fields), out.numpy()
    in_parallel(kernels.mix_both, out.shape[1], *arrays, work=along_y.matrix.nnz * count * nx // 4 + out.numel())
    return out


@lru_cache(maxsize=16)
def _identity(size: int) -> Banded:
    return Banded(scipy.sparse.eye_array(size))

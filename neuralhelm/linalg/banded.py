"""Real sparse operators along one axis of a grid: transfers between grids, averages, assembly."""

import warnings
from functools import cached_property

import numpy as np
import scipy.sparse
import torch

from neuralhelm.linalg.cpu import banded as kernels
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.dispatch import as_array, is_tracked, use_cpu_kernel, with_adjoint
from neuralhelm.linalg.memory import empty


class Banded:
    """A real (m, n) matrix with few entries a row, which acts on complex64 fields of shape (k, ny, nx)."""

    def __init__(self, matrix: scipy.sparse.sparray) -> None:
        self.matrix = scipy.sparse.csr_array(matrix, dtype=np.float32)
        self.matrix.eliminate_zeros()
        self._arrays = self.matrix.indptr.astype(np.intp), self.matrix.indices.astype(np.intp), self.matrix.data
        self._tensors: dict[torch.device, torch.Tensor] = {}

    @cached_property
    def transposed(self) -> "Banded":
        return Banded(self.matrix.T)

    def along_y(self, fields: torch.Tensor, *, base: torch.Tensor | None = None) -> torch.Tensor:
        """``base + matrix @ fields``."""
        if use_cpu_kernel(fields, base):
            count, _, nx = fields.shape
            out = empty((count, self.matrix.shape[0], nx), fields.dtype)
            arrays = *self._arrays, as_array(fields), None if base is None else as_array(base), out.numpy()
            in_parallel(kernels.mix_rows, out.shape[1], *arrays, work=self.matrix.nnz * count * nx // 4)
            return out
        if is_tracked(fields):
            product = with_adjoint(self.along_y, self.transposed.along_y, fields)
        else:
            product = self._times(fields.transpose(0, 1)).transpose(0, 1)
        return product if base is None else base + product

    def along_x(self, fields: torch.Tensor) -> torch.Tensor:
        """``fields @ matrix.T``."""
        if use_cpu_kernel(fields):
            out = empty((*fields.shape[:2], self.matrix.shape[0]), fields.dtype)
            rows, out_rows = as_array(fields).reshape(-1, fields.shape[2]), out.numpy().reshape(-1, out.shape[2])
            in_parallel(kernels.mix_columns, len(rows), *self._arrays, rows, out_rows, work=rows.size + out_rows.size)
            return out
        if is_tracked(fields):
            return with_adjoint(self.along_x, self.transposed.along_x, fields)
        return self._times(fields.movedim(2, 0)).movedim(0, 2)

    def _times(self, fields: torch.Tensor) -> torch.Tensor:
        """The product along the first axis."""
        if fields.device not in self._tensors:
            entries = self.matrix.tocoo()
            places, values = torch.from_numpy(np.array(entries.coords, np.int64)), torch.from_numpy(entries.data)
            with warnings.catch_warnings():
                # torch 2.11 says this even when the checks are asked for.
                warnings.filterwarnings("ignore", "Sparse invariant checks")
                tensor = torch.sparse_coo_tensor(places, values, entries.shape, check_invariants=True)
            self._tensors[fields.device] = tensor.coalesce().to(fields.device)
        parts = torch.view_as_real(fields.resolve_conj().contiguous())
        product = torch.sparse.mm(self._tensors[fields.device], parts.flatten(1))
        return torch.view_as_complex(product.contiguous().unflatten(1, parts.shape[1:]))

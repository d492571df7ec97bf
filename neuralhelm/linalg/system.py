"""A user's matrix, checked and copied into the form that the solvers work on."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.dispatch import as_array
from neuralhelm.linalg.errors import SingularMatrixError
from neuralhelm.linalg.grid_finding import guesses
from neuralhelm.linalg.numbering import find_numbering
from neuralhelm.linalg.scaled_symmetric import ScaledSymmetric, is_worth_compacting
from neuralhelm.linalg.stencil import Shape, Stencil
from neuralhelm.linalg.symmetrising import read_symmetric
from neuralhelm.linalg.vectors import power_of_two_near
from neuralhelm.support.columns import Columns
from neuralhelm.support.inputs import Numbers
from neuralhelm.support.memory import require_memory


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A matrix that is no stencil, with a stencil's interface. It stays on the CPU."""

    entries: sp.csr_array
    grid_shape: Shape

    def transposed(self) -> "SparseMatrix":
        return SparseMatrix(sp.csr_array(self.entries.T), self.grid_shape)

    def to_csr(self) -> sp.csr_array:
        return self.entries

    def to(self, device: torch.device) -> "SparseMatrix":
        return self

    def apply(
        self, fields: torch.Tensor, *, base: torch.Tensor | None = None, sign: int = 1, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        columns = self.entries @ as_array(fields).reshape(len(fields), -1).T
        product = torch.from_numpy(np.ascontiguousarray(sign * columns.T)).view(fields.shape)
        return (product if base is None else base + product).to(dtype or fields.dtype)


SystemMatrix = Stencil | ScaledSymmetric | SparseMatrix


@dataclass(frozen=True, eq=False)
class System:
    """The user's matrix is `unit` times `matrix`, which is complex128 and on the CPU.

    `unit` is a power of two, so nothing is rounded. It keeps single-precision work in range at any scale.
    If the user's unknowns are not in the grid's order, `order` lists the one at each node.
    """

    matrix: SystemMatrix
    unit: float
    is_real: bool
    order: np.ndarray | None = None

    @property
    def size(self) -> int:
        return math.prod(self.matrix.grid_shape)

    def columns(self, data: Any, name: str) -> Columns:
        """The user's argument `name`, which holds vectors for this matrix."""
        return Columns.of(data, name, self.matrix.grid_shape, self.order)

    def scale_of_solutions(self, sizes: np.ndarray) -> np.ndarray:
        """What turns solutions with `matrix` into the user's, for right-hand sides that were divided by `sizes`."""
        if (abs(np.log10(sizes) - math.log10(self.unit)) > 290).any():
            raise ValueError("The solution would leave the range of double precision. Rescale A or b.")
        return sizes / self.unit

    @classmethod
    def from_stencil(cls, stencil: Stencil | ScaledSymmetric) -> "System":
        """Take over a matrix that nothing else uses."""
        parts = [stencil.values] if isinstance(stencil, Stencil) else [stencil.scale, stencil.rounded.values]
        values, *others = (part.numpy().reshape(-1) for part in parts)
        unit = _unit_of(values)
        values *= 1 / unit
        return cls(stencil, unit, all(map(_is_real, (values, *others))))

    @classmethod
    def from_sparse(
        cls, A: Any, grid_shape: Any = None, coordinates: Numbers | None = None, *, compact: bool = False
    ) -> "System":
        """With `compact`, a large volume's matrix is `ScaledSymmetric` if it can be."""
        if A.ndim != 2 or A.shape[0] != A.shape[1] or A.shape[0] == 0:
            raise ValueError(f"A must be a square matrix with at least one row; its shape is {A.shape}.")
        size = A.shape[0]
        shape = None if grid_shape is None else _checked_grid_shape(grid_shape, size)
        numbering = None if coordinates is None else find_numbering(coordinates, size)
        copies = (A.format != "csr" or A.dtype != np.complex128) + 2 * (numbering is not None)
        require_memory(copies * (24 * A.nnz + 8 * size), "Converting this matrix")
        matrix = sp.csr_array(A, dtype=np.complex128)
        _require_finite(matrix)
        unit = _unit_of(matrix.data)
        order = None
        if numbering:
            if len(empty_rows := np.flatnonzero(row_sizes(matrix) == 0)):
                raise SingularMatrixError.of_zero_row(empty_rows[0])
            shape, order = numbering
            matrix = matrix[order][:, order].sorted_indices()
        on_grid = _read_on_grid(matrix, shape, 1 / unit, compact)
        return cls(on_grid or SparseMatrix(matrix * (1 / unit), shape or (1, size)), unit, _is_real(matrix.data), order)


def _read_on_grid(
    matrix: sp.csr_array, shape: Shape | None, factor: float, compact: bool
) -> Stencil | ScaledSymmetric | None:
    for guess in guesses(matrix, shape):
        symmetric = read_symmetric(guess, factor) if compact and is_worth_compacting(guess.shape) else None
        if found := symmetric or guess.stencil(factor):
            return found
    return None


def row_sizes(matrix: sp.csr_array) -> np.ndarray:
    """The largest entry of each row."""
    return abs(matrix).max(axis=1).toarray().ravel()


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // 1000 | 1]


def _unit_of(values: np.ndarray) -> float:
    sizes = abs(_sample(values))
    return float(power_of_two_near(np.median(sizes[sizes > 0], keepdims=True))[0]) if sizes.any() else 1.0


def _is_real(values: np.ndarray) -> bool:
    return not (_sample(values).imag.any() or values.imag.any())


def _require_finite(matrix: sp.csr_array) -> None:
    @np.errstate(over="ignore", invalid="ignore")
    def has_finite_sum(start: int, stop: int) -> bool:
        return np.isfinite(matrix.data[start:stop].sum())

    if all(in_parallel(has_finite_sum, len(matrix.data), work=len(matrix.data))):
        return
    if len(bad := np.flatnonzero(~np.isfinite(matrix.data))):
        row = np.searchsorted(matrix.indptr, bad[0], "right") - 1
        raise ValueError(
            f"A holds NaN or infinity in {len(bad)} entries, the first at ({row}, {matrix.indices[bad[0]]})."
        )


def _checked_grid_shape(grid_shape: Any, size: int) -> Shape:
    sides = np.asarray(grid_shape)
    if sides.shape not in ((2,), (3,)) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise ValueError(
            f"grid_shape must be two positive integers (ny, nx), or three (nz, ny, nx); got {grid_shape!r}."
        )
    shape = tuple(sides.tolist())
    if math.prod(shape) != size:
        raise ValueError(
            f"grid_shape {shape} has {math.prod(shape)} nodes, but A has {size} rows. Count the absorbing layers too."
        )
    return shape

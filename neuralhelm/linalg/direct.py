"""Direct solvers, as inverses that the Krylov loop can refine."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.linalg import splu

from neuralhelm.linalg.adjoint import solve_differentiably
from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.dispatch import as_array, is_tracked
from neuralhelm.linalg.dissection import Dissection
from neuralhelm.linalg.errors import SingularMatrixError
from neuralhelm.linalg.fill import is_nearly_symmetric, require_room_to_factor
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.linalg.system import row_sizes
from neuralhelm.linalg.vectors import power_of_two_near

# On a matrix with a symmetric pattern, this halves the default's fill.
TUNED_SPLU = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.01, "options": {"SymmetricMode": True}}


class GridInverse:
    """Nested dissection of a complex128 stencil that is given on the CPU."""

    dtype = torch.complex128

    def __init__(self, matrix: Stencil, device: torch.device) -> None:
        balanced = balance(matrix, self.dtype, device)
        self._scaling, symmetric = balanced.scaling, balanced.symmetric
        if balanced.free is None and device.type == "cpu":
            del balanced  # The scaled copy would add to the peak.
            self._factors = Dissection(matrix, symmetric=symmetric, row_factors=self._scaling.before.diagonal)
        else:
            self._factors = Dissection(balanced.stencil, symmetric=symmetric)

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        return self._scaling.invert(self._factors.solve, fields, transposed)


class SparseInverse:
    """SuperLU, on the CPU. With `quick`, it keeps to the diagonal for pivots if the matrix looks as if it can."""

    dtype = torch.complex128

    def __init__(self, matrix: scipy.sparse.csr_array, *, quick: bool) -> None:
        sizes = row_sizes(matrix)
        self._weights = 1 / power_of_two_near(sizes)[:, None]
        scaled = scipy.sparse.csc_array(matrix * self._weights)
        options = TUNED_SPLU if quick and _suits_diagonal_pivots(scaled) else {}
        require_room_to_factor(scaled, options)
        try:
            self._factors = splu(scaled, **options)
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            raise SingularMatrixError("The matrix is singular: its factorisation met a zero pivot.") from error

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        b = as_array(fields).reshape(len(fields), -1).T
        x = self._weights * self._factors.solve(b, "T") if transposed else self._factors.solve(self._weights * b)
        return torch.from_numpy(np.ascontiguousarray(x.T)).view(fields.shape)


def _suits_diagonal_pivots(matrix: scipy.sparse.csc_array) -> bool:
    """The tuned ordering's fill explodes once many pivots leave the diagonal. Rows are of size one here."""
    return is_nearly_symmetric(matrix != 0) and np.mean(abs(matrix.diagonal()) < 0.1) < 0.01


class DifferentiableFactors:
    """A `Dissection` that autograd can follow to the right-hand side and the stencil, reusing the factors."""

    def __init__(self, stencil: Stencil, *, symmetric: bool, dtype: torch.dtype) -> None:
        self._planes = stencil if is_tracked(stencil.coefficients) else None
        self._factors = Dissection(
            Stencil(stencil.offsets, stencil.coefficients.detach()), symmetric=symmetric, dtype=dtype
        )

    def solve(self, b: torch.Tensor, *, transposed: bool = False) -> torch.Tensor:
        return solve_differentiably(self._factors.solve, self._planes, b, transposed=transposed)

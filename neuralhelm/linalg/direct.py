"""Direct solvers, as inverses that the Krylov loop can refine."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.linalg import splu

from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.dispatch import as_array, is_tracked
from neuralhelm.linalg.dissection import Dissection
from neuralhelm.linalg.errors import SingularMatrixError
from neuralhelm.linalg.stencil import Stencil

# On a matrix with a symmetric pattern, this halves the default's fill.
TUNED_SPLU = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.01, "options": {"SymmetricMode": True}}


class GridInverse:
    """Nested dissection of a complex128 stencil that is given on the CPU."""

    dtype = torch.complex128

    def __init__(self, matrix: Stencil, device: torch.device) -> None:
        balanced = balance(matrix, self.dtype, device)
        self._scaling = balanced.scaling
        self._factors = Dissection(balanced.stencil, symmetric=balanced.symmetric)

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        return self._scaling.invert(self._factors.solve, fields, transposed)


class SparseInverse:
    """SuperLU, on the CPU. `quick` suits matrices with a symmetric pattern, and pivots less carefully."""

    dtype = torch.complex128

    def __init__(self, matrix: scipy.sparse.csr_array, *, quick: bool) -> None:
        try:
            self._factors = splu(matrix.tocsc(), **(TUNED_SPLU if quick else {}))
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            raise SingularMatrixError("The matrix is singular: its factorisation met a zero pivot.") from error

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        columns = self._factors.solve(as_array(fields).reshape(len(fields), -1).T, "T" if transposed else "N")
        return torch.from_numpy(np.ascontiguousarray(columns.T)).view(fields.shape)


class DifferentiableFactors:
    """A `Dissection` that autograd can follow to the right-hand side and the stencil, reusing the factors."""

    def __init__(self, stencil: Stencil, *, symmetric: bool, dtype: torch.dtype) -> None:
        self._offsets = stencil.offsets
        self._coefficients = stencil.coefficients if is_tracked(stencil.coefficients) else None
        self._factors = Dissection(
            Stencil(stencil.offsets, stencil.coefficients.detach()), symmetric=symmetric, dtype=dtype
        )

    def solve(self, b: torch.Tensor, *, transposed: bool = False) -> torch.Tensor:
        if not is_tracked(b, self._coefficients):
            return self._factors.solve(b, transposed=transposed)
        return _Solve.apply(self._factors, self._offsets, transposed, self._coefficients, b)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        factors: Dissection,
        offsets: Any,
        transposed: bool,
        coefficients: torch.Tensor | None,
        b: torch.Tensor,
    ) -> torch.Tensor:
        x = factors.solve(b.detach(), transposed=transposed)
        context.factors, context.offsets, context.transposed = factors, offsets, transposed
        context.save_for_backward(x)
        return x

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x,) = context.saved_tensors
        adjoint = context.factors.solve(gradient.conj_physical().contiguous(), transposed=not context.transposed)
        planes = None
        if context.needs_input_grad[3]:
            rows, columns = (x, adjoint) if context.transposed else (adjoint, x)
            products = [(rows * columns.roll((-dy, -dx), (1, 2))).sum(0) for dy, dx in context.offsets]
            planes = -torch.stack(products).conj_physical().to(torch.complex128)
        return None, None, None, planes, adjoint.conj_physical()

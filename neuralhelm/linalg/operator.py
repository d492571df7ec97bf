"""An inverse in the form that SciPy's and PyAMG's solvers take."""

from functools import partial

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator

from neuralhelm.linalg.krylov import Inverse
from neuralhelm.linalg.system import System
from neuralhelm.linalg.vectors import normalised, rescaled
from neuralhelm.support.columns import Columns
from neuralhelm.support.devices import moved
from neuralhelm.support.memory import CPU, recycling

OPERAND = "The vector given to the preconditioner"


class SystemOperator(LinearOperator):
    """A map on a system's vectors, which returns a fresh double-precision array from each call.

    For a real matrix the map is real, since SciPy then works in real numbers.
    """

    def __init__(self, system: System) -> None:
        super().__init__(np.float64 if system.is_real else np.complex128, (system.size, system.size))
        self._columns = partial(Columns.of, name="The vector", grid_shape=system.matrix.grid_shape, order=system.order)

    def _matmat(self, columns: np.ndarray) -> np.ndarray:
        return self._apply(columns, transposed=False)

    def _rmatmat(self, columns: np.ndarray) -> np.ndarray:
        return self._apply(columns.conj(), transposed=True).conj()

    _matvec, _rmatvec = _matmat, _rmatmat

    def _apply(self, data: np.ndarray, transposed: bool) -> np.ndarray:
        with recycling():
            result = self._map(self._columns(data), transposed)
        return result.real.copy() if self.dtype.kind == "f" and not np.iscomplexobj(data) else result

    def _map(self, columns: Columns, transposed: bool) -> np.ndarray:
        raise NotImplementedError


class InverseOperator(SystemOperator):
    """An approximate inverse as one fixed complex-linear map."""

    def __init__(self, inverse: Inverse, system: System, device: torch.device, at_once: int = 1) -> None:
        super().__init__(system)
        self._invert, self._at_once = partial(apply_inverse, inverse, system.unit, device), at_once

    def _apply(self, data: np.ndarray, transposed: bool) -> np.ndarray:
        # The real part of an approximate inverse is another map than the whole, so it has to serve both parts.
        if self.dtype.kind == "f" and np.iscomplexobj(data):
            return self._apply(data.real, transposed) + 1j * self._apply(data.imag, transposed)
        return super()._apply(data, transposed)

    def _map(self, columns: Columns, transposed: bool) -> np.ndarray:
        return columns.map(lambda group: self._invert(columns.read(group), transposed), self._at_once)


def apply_inverse(
    inverse: Inverse, unit: float, device: torch.device, fields: torch.Tensor, transposed: bool
) -> torch.Tensor:
    """One application on `device`, in the user's scale, from and to fields on the CPU."""
    scaled, sizes = normalised(moved(fields, device), OPERAND, inverse.dtype)
    return moved(rescaled(inverse.apply(scaled, transposed), sizes / unit), CPU)

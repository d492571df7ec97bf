"""An approximate inverse in the form that SciPy's and PyAMG's solvers take."""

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


class InverseOperator(LinearOperator):
    """One fixed complex-linear map, which returns a fresh double-precision array from each call.

    For a real matrix the map is real, since SciPy then works in real numbers.
    """

    def __init__(self, inverse: Inverse, system: System, device: torch.device, at_once: int = 1) -> None:
        super().__init__(np.float64 if system.is_real else np.complex128, (system.size, system.size))
        self._inverse, self._unit, self._device, self._at_once = inverse, system.unit, device, at_once
        self._columns = partial(Columns.of, name="The vector", grid_shape=system.matrix.grid_shape, order=system.order)

    def _matmat(self, columns: np.ndarray) -> np.ndarray:
        return self._apply(columns, transposed=False)

    def _rmatmat(self, columns: np.ndarray) -> np.ndarray:
        return self._apply(columns.conj(), transposed=True).conj()

    _matvec, _rmatvec = _matmat, _rmatmat

    def _apply(self, data: np.ndarray, transposed: bool) -> np.ndarray:
        is_real = self.dtype.kind == "f"
        if is_real and np.iscomplexobj(data):
            return self._apply(data.real, transposed) + 1j * self._apply(data.imag, transposed)
        columns = self._columns(data)
        result = columns.map(lambda group: self._invert(columns.read(group), transposed), self._at_once)
        return result.real.copy() if is_real else result

    @recycling()
    def _invert(self, fields: torch.Tensor, transposed: bool) -> torch.Tensor:
        scaled, sizes = normalised(
            moved(fields, self._device), "The vector given to the preconditioner", self._inverse.dtype
        )
        return moved(rescaled(self._inverse.apply(scaled, transposed), sizes / self._unit), CPU)

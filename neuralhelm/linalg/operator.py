"""An approximate inverse in the form that SciPy's and PyAMG's solvers take."""

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator

from neuralhelm.linalg.krylov import Inverse
from neuralhelm.linalg.system import System
from neuralhelm.linalg.vectors import normalised, rescaled
from neuralhelm.support.columns import Columns
from neuralhelm.support.memory import recycling


class InverseOperator(LinearOperator):
    """One fixed complex-linear map, which returns a fresh double-precision array from each call.

    For a real matrix the map is real, since SciPy then works in real numbers.
    """

    def __init__(self, inverse: Inverse, system: System, device: torch.device) -> None:
        super().__init__(np.float64 if system.is_real else np.complex128, (system.size, system.size))
        self._inverse, self._unit, self._grid_shape, self._device = (
            inverse,
            system.unit,
            system.matrix.grid_shape,
            device,
        )

    def _matmat(self, columns: np.ndarray) -> np.ndarray:
        return self._apply(columns, transposed=False)

    def _rmatmat(self, columns: np.ndarray) -> np.ndarray:
        return self._apply(columns.conj(), transposed=True).conj()

    _matvec, _rmatvec = _matmat, _rmatmat

    def _apply(self, data: np.ndarray, transposed: bool) -> np.ndarray:
        is_real = self.dtype.kind == "f"
        if is_real and np.iscomplexobj(data):
            return self._apply(data.real, transposed) + 1j * self._apply(data.imag, transposed)
        columns = Columns.of(data, "The vector", self._grid_shape)
        result = columns.gather(
            self._invert(columns.read(group, self._device), transposed) for group in columns.groups()
        )
        return result.real.copy() if is_real else result

    @recycling()
    def _invert(self, fields: torch.Tensor, transposed: bool) -> torch.Tensor:
        scaled, sizes = normalised(fields, "The vector given to the preconditioner", self._inverse.dtype)
        return rescaled(self._inverse.apply(scaled, transposed), sizes / self._unit)

"""The ways to invert a matrix, and the order in which to try them."""

import enum
import math
import os
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import as_file, files

import torch

from neuralhelm.forward.twogrid.coarsening import Coarsening
from neuralhelm.forward.twogrid.cycle import TwoGridCycle
from neuralhelm.forward.twogrid.layout import choose_layout
from neuralhelm.forward.twogrid.network import SetupNetwork, read_features
from neuralhelm.learning.weights import WeightFile
from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.direct import GridInverse, SparseInverse
from neuralhelm.linalg.krylov import Inverse, Matrix
from neuralhelm.linalg.memory import CPU, require_memory
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.linalg.system import System


class Kind(enum.Enum):
    """Each is slower than the one before, and solves more matrices."""

    CYCLE = "a learned two-grid cycle"
    DISSECTION = "nested dissection"
    QUICK_LU = "SciPy's splu"
    CAREFUL_LU = "SciPy's splu with full pivoting"

    @property
    def architecture(self) -> str:
        return "two-grid" if self is Kind.CYCLE else "exact"


@dataclass(frozen=True, eq=False)
class Method:
    """An inverse, and the matrix on the same device."""

    inverse: Inverse
    matrix: Matrix
    device: torch.device

    @cached_property
    def transposed_matrix(self) -> Matrix:
        return self.matrix.transposed()


class UnsuitableError(Exception):
    """The cycle would be a poor choice for this matrix; the message says why."""


@cache
def _shipped_weights() -> WeightFile:
    with as_file(files("neuralhelm") / "weights" / "two-grid.safetensors") as path:
        return WeightFile.load(path)


def load_weights(path: str | os.PathLike[str] | None) -> WeightFile:
    """The weights in a file, checked against the network; or the shipped ones."""
    if path is None:
        return _shipped_weights()
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"weights must be the path of a weight file, or None; got {type(path).__name__}.")
    weights = WeightFile.load(path)
    SetupNetwork.with_weights(weights)
    return weights


def build_exact(kind: Kind, system: System, device: torch.device) -> Method:
    matrix = system.matrix
    if kind is Kind.DISSECTION:
        assert isinstance(matrix, Stencil)
        return Method(GridInverse(matrix, device), matrix.to(device), device)
    if isinstance(matrix, Stencil):
        # The fill of a grid is known beforehand; that of other matrices is not.
        require_memory(
            100 * system.size * math.log2(1 + min(matrix.grid_shape) ** 2), "Factoring this matrix with splu"
        )
    return Method(SparseInverse(matrix.to_csr(), quick=kind is Kind.QUICK_LU), matrix, CPU)


def build_cycle(matrix: Stencil, weights: WeightFile, device: torch.device, *, insist: bool) -> tuple[Method, str]:
    """The cycle and a phrase about it. Unless told to `insist`, refuse a matrix that it is not meant for."""
    balanced = balance(matrix, torch.complex64, device, approximately=True)
    layout = choose_layout(balanced)
    if layout.objection and not insist:
        raise UnsuitableError(layout.objection)
    # Measured: the Krylov basis and the smoother's planes on the fine grid, the network's work on the coarse one.
    require_memory(
        220 * math.prod(matrix.grid_shape) + 900 * math.prod(layout.coarse_shape), "The two-grid cycle", device
    )
    coarsening, network = Coarsening(balanced, layout), SetupNetwork.with_weights(weights).to(device)
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        cycle = TwoGridCycle(coarsening, network, read_features(coarsening))
    return Method(cycle, matrix.to(device), device), layout.summary

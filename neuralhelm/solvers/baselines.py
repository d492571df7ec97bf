"""Two classical preconditioners to compare with. Both run on the CPU in double precision, in 2-D or 3-D."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import scipy.fft
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import LinearOperator

from neuralhelm.linalg.balancing import Balanced, Scaling, balance
from neuralhelm.linalg.direct import TUNED_SPLU
from neuralhelm.linalg.dispatch import as_array
from neuralhelm.linalg.operator import InverseOperator
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.linalg.system import System
from neuralhelm.mgcfnn.problem import PaperMedium
from neuralhelm.solvers.systems import read_system
from neuralhelm.support.memory import CPU


def shifted_laplacian(
    A: Any, *, grid_shape: tuple[int, ...] | None = None, shift: float = 0.5, levels: int | None = None
) -> LinearOperator:
    """One multigrid V-cycle, on PyAMG, for the same operator with k^2 made into k^2 (1 + i `shift`).

    Transfers are linear, the smoother is symmetric Gauss-Seidel, and the coarsest level is factored. For anything but
    the five-point operator with a sponge, it smooths the normal equations. A thin, very strong PML can still defeat it.

    Parameters
    ----------
    A, grid_shape
        As for `NeuralHelmholtzPreconditioner.fit`. The shift takes the sign of the matrix's own absorption.
    shift : float, default=0.5
    levels : int, optional
        The smoother diverges on levels with under about four points per wavelength. So the default
        is 3 for the five-point operator with a sponge from nine points up, and otherwise 2.

    Examples
    --------
    >>> from scipy.sparse.linalg import bicgstab
    >>> from neuralhelm import datasets
    >>> problem = datasets.make_paper_problem([[0, 1], [1, 0]], 63)
    >>> bicgstab(problem.matrix, problem.source, M=shifted_laplacian(problem.matrix))[1]
    0
    """
    if not (levels is None or (isinstance(levels, Integral) and levels >= 1)) or not 0 < shift < np.inf:
        raise ValueError(
            f"levels must be a positive integer and shift a positive number; got {levels!r} and {shift!r}."
        )
    system, balanced, medium = _read(A, grid_shape)
    count = levels or (3 if medium.is_five_point and medium.points_per_wavelength >= 9 else 2)
    absorption = (1j if medium.is_conjugated else -1j) * shift * medium.squares.real.clamp(min=0).numpy()
    shifted = balanced.stencil.to_csr() - sp.diags_array(absorption.ravel())

    @functools.cache
    def cycle(transposed: bool) -> LinearOperator:
        # Plain Gauss-Seidel diverges in a PML. Its forms on the two normal equations are each other's transposes.
        smoother = "gauss_seidel" + ("" if medium.is_five_point else "_ne" if transposed else "_nr")
        matrix = shifted.T if transposed else shifted
        return _hierarchy(matrix, balanced.stencil.grid_shape, count, smoother).aspreconditioner()

    def solve(field: np.ndarray, transposed: bool) -> np.ndarray:
        return cycle(transposed and not medium.is_five_point) @ field.ravel()

    cycle(False)
    return InverseOperator(_HostInverse(balanced.scaling, solve), system, CPU)


def born_series(A: Any, *, grid_shape: tuple[int, ...] | None = None, terms: int = 1) -> LinearOperator:
    """The first `terms` terms of the convergent Born series (Osnabrugge et al., 2016).

    The medium is split into a damped uniform background and a potential V, and a term is ``(i V / eps) G`` times the
    residual, where G is the background's inverse. That is one Fourier layer of the paper's networks, with nothing
    learned. ``x += M (b - A x)`` converges for any medium that absorbs.

    Parameters
    ----------
    A, grid_shape
        As for `NeuralHelmholtzPreconditioner.fit`. G is applied by sine transforms, so `A` must be the five-point or
        seven-point Laplacian on equal spacings with a sponge, in any scaling or time convention.
    terms : int, default=1
    """
    if not isinstance(terms, Integral) or terms < 1:
        raise ValueError(f"terms must be a positive integer; got {terms!r}.")
    system, balanced, medium = _read(A, grid_shape)
    if not medium.is_five_point:
        raise ValueError("The Born series needs the textbook Laplacian on equal spacings, with no PML and no density.")
    squares = medium.squares.numpy().conj() if medium.is_conjugated else medium.squares.numpy()
    centre = (squares.real.min() + squares.real.max()) / 2
    # A margin over the least damping that converges keeps V away from zero, where the series would not move.
    damping = (1j if medium.is_conjugated else -1j) * (1.05 * abs(squares - centre).max() + 0.01 * abs(centre) + 1e-12)
    potential = squares - centre - damping
    weight = -potential / damping
    symbols = (2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) for n in squares.shape)
    green = 1 / (functools.reduce(np.add.outer, symbols) - centre - damping)

    def propagate(field: np.ndarray) -> np.ndarray:
        workers = torch.get_num_threads()
        return scipy.fft.idstn(green * scipy.fft.dstn(field, 1, workers=workers), 1, workers=workers)

    def solve(field: np.ndarray, transposed: bool) -> np.ndarray:
        result = np.zeros_like(field)
        for _ in range(terms):
            # G times the residual, without a product with A. The transposed series leaves its last G to the end.
            moved = potential * propagate(result) + field if transposed else propagate(potential * result + field)
            result = result + weight * (moved - result)
        return propagate(result) if transposed else result

    return InverseOperator(_HostInverse(balanced.scaling, solve), system, CPU)


def _read(A: Any, grid_shape: tuple[int, ...] | None) -> tuple[System, Balanced, PaperMedium]:
    system = read_system(A, grid_shape)
    if not isinstance(system.matrix, Stencil):
        raise ValueError("A must couple only nodes up to four apart on a grid numbered row by row.")
    balanced = balance(system.matrix, torch.complex128, CPU, approximately=True)
    return system, balanced, PaperMedium.of(balanced)


@dataclass(frozen=True)
class _HostInverse:
    """An inverse of the balanced matrix that is written for one NumPy field at a time."""

    scaling: Scaling
    solve: Callable[[np.ndarray, bool], np.ndarray]
    dtype: torch.dtype = torch.complex128

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        def solve_each(rhs: torch.Tensor, transposed: bool) -> torch.Tensor:
            return torch.from_numpy(np.array([self.solve(field, transposed) for field in as_array(rhs)])).view(
                rhs.shape
            )

        return self.scaling.invert(solve_each, fields, transposed)


def _hierarchy(matrix: sp.sparray, shape: tuple[int, ...], count: int, smoother: str) -> Any:
    # Nothing else needs PyAMG, so importing the package does not wait for it.
    import pyamg
    from pyamg.relaxation.smoothing import change_smoothers

    def for_pyamg(each: sp.sparray) -> sp.csr_array:
        each = sp.csr_array(each, dtype=complex)
        return sp.csr_array((each.data, each.indices.astype(np.int32), each.indptr.astype(np.int32)), shape=each.shape)

    levels = [pyamg.MultilevelSolver.Level()]
    levels[0].A = for_pyamg(matrix)
    while len(levels) < count and min(shape) >= 3:
        hats = [sp.diags_array([0.5, 1, 0.5], offsets=[-1, 0, 1], shape=(n, n), format="csc")[:, 1::2] for n in shape]
        fine, coarse, shape = levels[-1], pyamg.MultilevelSolver.Level(), tuple(n // 2 for n in shape)
        fine.P = for_pyamg(functools.reduce(sp.kron, hats))
        fine.R = for_pyamg(fine.P.T)
        coarse.A = for_pyamg(fine.R @ fine.A @ fine.P)
        levels.append(coarse)
    solver = pyamg.MultilevelSolver(levels, coarse_solver=("splu", TUNED_SPLU))
    change_smoothers(solver, *[(smoother, {"sweep": "symmetric"})] * 2)
    return solver

"""From a problem or a user's matrix to the system that a solver works on."""

from typing import Any

import numpy as np
import scipy.sparse
import torch

from neuralhelm.discretisation.assembly import Discretisation
from neuralhelm.discretisation.history import tags_behind
from neuralhelm.discretisation.problem import HelmholtzProblem
from neuralhelm.linalg.system import System
from neuralhelm.solvers.volume_choice import require_room_to_solve
from neuralhelm.support.inputs import Numbers

_SAME_MATRIX = 1e-12


def system_to_solve(A: Any, architecture: str, grid_shape: Any = None, coordinates: Numbers | None = None) -> System:
    """In the form that suits the architecture. A problem that would not fit is refused before it is assembled."""
    if isinstance(A, HelmholtzProblem):
        require_room_to_solve(A, architecture)
    return read_system(A, grid_shape, coordinates, compact=architecture != "exact")


def read_system(A: Any, grid_shape: Any = None, coordinates: Numbers | None = None, *, compact: bool = False) -> System:
    """With `compact`, a large volume's matrix is `ScaledSymmetric` if it can be."""
    if coordinates is not None and (grid_shape is not None or isinstance(A, HelmholtzProblem)):
        raise ValueError("coordinates are for a matrix whose grid is not known. Leave them out here.")
    if isinstance(A, HelmholtzProblem):
        if grid_shape is not None and not np.array_equal(grid_shape, A.grid_shape):
            raise ValueError(f"grid_shape is {grid_shape!r}, but the problem's is {A.grid_shape}. Leave it out.")
        with torch.no_grad():
            return System.from_stencil(A.discretisation.compact_matrix() if compact else A.stencil())
    if not scipy.sparse.issparse(A):
        raise TypeError(
            f"A must be a SciPy sparse matrix or a HelmholtzProblem; got {type(A).__name__}. Wrap a model of speeds in "
            "HelmholtzProblem, and a dense matrix in scipy.sparse.csr_array."
        )
    return System.from_sparse(A, grid_shape, coordinates, compact=compact)


def equation_behind(b: Any, system: System) -> Discretisation | None:
    """The equation that made the tensor `b`, if `system` is a copy of its matrix, which autograd must then follow."""
    grids = {tag for tag in tags_behind(b) if isinstance(tag, Discretisation)} if isinstance(b, torch.Tensor) else set()
    return next((grid for grid in grids if _has_matrix(grid, system)), None)


@torch.no_grad()
def _has_matrix(grid: Discretisation, system: System) -> bool:
    if grid.grid_shape != system.matrix.grid_shape or system.order is not None:
        return False
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal((1, *grid.grid_shape)) + 0j)
    own, fitted = grid.compact_matrix().apply(noise), system.unit * system.matrix.apply(noise)
    return bool((own - fitted).abs().max() <= _SAME_MATRIX * own.abs().max())

"""From a problem or a user's matrix to the system that a solver works on."""

from typing import Any

import numpy as np
import scipy.sparse
import torch

from neuralhelm.discretisation.problem import HelmholtzProblem
from neuralhelm.linalg.system import System


def read_system(A: Any, grid_shape: Any = None) -> System:
    if isinstance(A, HelmholtzProblem):
        if grid_shape is not None and not np.array_equal(grid_shape, A.grid_shape):
            raise ValueError(f"grid_shape is {grid_shape!r}, but the problem's is {A.grid_shape}. Leave it out.")
        with torch.no_grad():
            return System.from_stencil(A.stencil())
    if not scipy.sparse.issparse(A):
        raise TypeError(
            f"A must be a SciPy sparse matrix or a HelmholtzProblem; got {type(A).__name__}. Wrap a model of speeds in "
            "HelmholtzProblem, and a dense matrix in scipy.sparse.csr_array."
        )
    return System.from_sparse(A, grid_shape)

"""Random inputs and measures that many tests share."""

import numpy as np
import torch
from hard_matrices import smooth
from user_matrices import assemble

from neuralhelm.linalg.stencil import Stencil


def noise(rng, *shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def fields(rng, *shape, dtype=torch.complex64):
    return torch.from_numpy(noise(rng, *shape)).to(dtype)


def random_stencil(rng, shape, reach=(1, 1), dtype=torch.complex128):
    """Dense over its reach, and periodic on both axes."""
    offsets = tuple((dy, dx) for dy in range(-reach[0], reach[0] + 1) for dx in range(-reach[1], reach[1] + 1))
    return Stencil(offsets, fields(rng, len(offsets), *shape, dtype=dtype))


def dense(stencil):
    """The matrix, entry by entry from the definition."""
    ny, nx = stencil.grid_shape
    matrix = np.zeros((ny, nx, ny, nx), complex)
    for (dy, dx), plane in zip(stencil.offsets, stencil.coefficients.numpy(force=True), strict=True):
        for y, x in np.ndindex(ny, nx):
            matrix[y, x, (y + dy) % ny, (x + dx) % nx] += plane[y, x]
    return matrix.reshape(ny * nx, -1)


def helmholtz(convention="pml", shape=(70, 83), points_per_wavelength=12.8):
    return assemble(convention, smooth(shape), points_per_wavelength)[0]


def residual(A, x, b):
    return np.linalg.norm(b - A @ x) / np.linalg.norm(b)


def distance(values, exact):
    values, exact = (each.numpy(force=True) if torch.is_tensor(each) else each for each in (values, exact))
    assert values.shape == exact.shape
    return np.linalg.norm(values - exact) / np.linalg.norm(exact)


# Those of scikit-learn's checks that need no table of data.
ESTIMATOR_CHECKS = [
    "no_attributes_set_in_init",
    "parameters_default_constructible",
    "get_params_invariance",
    "set_params",
    "estimator_repr",
    "do_not_raise_errors_in_init_or_set_params",
    "mixin_order",
    "valid_tag_types",
]

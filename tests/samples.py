"""Random inputs and measures that many tests share."""

import itertools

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
    """Dense over its reach, and periodic on every axis."""
    offsets = tuple(itertools.product(*(range(-far, far + 1) for far in reach)))
    return Stencil(offsets, fields(rng, len(offsets), *shape, dtype=dtype))


def dense(stencil):
    """The matrix, entry by entry from the definition."""
    shape = stencil.grid_shape
    matrix = np.zeros(2 * shape, complex)
    for offset, plane in zip(stencil.offsets, stencil.coefficients.numpy(force=True), strict=True):
        for node in np.ndindex(shape):
            matrix[*node, *(np.add(node, offset) % shape)] += plane[node]
    return matrix.reshape(np.prod(shape), -1)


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

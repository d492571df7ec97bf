"""The nearest matrix whose medium varies along one axis only. Here that axis is z, and y and x are the other two."""

import numpy as np

from neuralhelm.multigrid.symbol import power_weight
from neuralhelm.multigrid.volume.medium import Reading, spread_over

_SAMPLES = 16
# Rows beside held nodes count only in a plane that has no others, and held rows only in one that has no free ones.
_BESIDE_HELD, _HELD = 1e-5, 1e-10


def sampled_nodes(reading: Reading, axis: int) -> list[np.ndarray]:
    """For each axis of the grid: every plane, and some lines between the absorbing layers."""
    return [
        np.arange(size) if dim == axis else spread_over(profile.core, _SAMPLES)
        for dim, (size, profile) in enumerate(zip(reading.shape, reading.profiles, strict=True))
    ]


def mean_planes(reading: Reading, axis: int, row_factors: np.ndarray | float = 1.0) -> np.ndarray:
    """Tridiagonals T, as (a, b, diagonal, z), from the means of the sampled rows (z, y, x) times their factors.

    The matrix is near the sum of ``T[a, b] (x) (K_y if a else M_y) (x) (K_x if b else M_x)``, with the profiles' K
    and M.
    """
    stencil, size, others = reading.balanced.stencil, reading.shape[axis], [dim for dim in range(3) if dim != axis]
    nodes = sampled_nodes(reading, axis)
    y, x = (nodes[dim] for dim in others)

    def sampled(values: np.ndarray) -> np.ndarray:
        return np.moveaxis(values, axis, 0)[:, y[:, None], x]

    shares = np.ones((size, len(y), len(x)))
    if reading.sound is not None and reading.balanced.free is not None:
        shares = _HELD + _BESIDE_HELD * sampled(reading.balanced.free.numpy()) + sampled(reading.sound)
    shares = row_factors * shares / shares.sum((1, 2), keepdims=True)
    units = {dim: np.stack([reading.profiles[dim].masses, reading.profiles[dim].node_stiffness]) for dim in others}

    T, planes = np.zeros((2, 2, 3, size), complex), np.arange(size)
    for offset, plane in zip(stencil.offsets, stencil.planes, strict=True):
        along_y, along_x = ([[1], [power_weight(1, offset[dim])]] / units[dim][:, nodes[dim]] for dim in others)
        means = (along_y @ (shares * sampled(plane.numpy())) @ along_x.T).transpose(1, 2, 0)
        # A coupling that skips nodes becomes a stronger one to the nearest, and one around the axis is dropped.
        step = offset[axis]
        means = means * ((planes + step >= 0) & (planes + step < size))
        T[:, :, 1 + np.sign(step)] += step**2 * means
        T[:, :, 1] += (1 - step**2) * means
    return T


def symmetrised(T: np.ndarray) -> np.ndarray:
    """With the same row sums."""
    result = T.copy()
    result[:, :, 0, 1:] = result[:, :, 2, :-1] = (T[:, :, 0, 1:] + T[:, :, 2, :-1]) / 2
    result[:, :, 1] += T.sum(2) - result.sum(2)
    return result

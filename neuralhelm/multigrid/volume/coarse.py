"""The 3-D coarse operator: Galerkin's product, with a correction for the speed and strength of waves."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy.ndimage
import torch

from neuralhelm.linalg.contraction import Stack, Weights, contract
from neuralhelm.linalg.cpu.runtime import in_parallel
from neuralhelm.linalg.mirrored import MirroredStencil, is_upper
from neuralhelm.linalg.stencil import Offset, Stencil, compact_offsets
from neuralhelm.multigrid.axis import AMPLITUDE_FILTER, CoarseAxis, lumping, symbol_series
from neuralhelm.multigrid.symbol import power_weight
from neuralhelm.multigrid.volume.dispersion import match_waves
from neuralhelm.multigrid.volume.levels import ScaledAxis
from neuralhelm.multigrid.volume.medium import Reading
from neuralhelm.support.memory import empty

_FIRST_POWERS = (0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)
_HIGHEST_DEGREE = 3


def coarse_stencil(reading: Reading, axes: Sequence[ScaledAxis]) -> Stencil | MirroredStencil:
    """In complex64, on the host."""
    offsets, shape = compact_offsets(3), tuple(len(axis.lines) for axis in axes)
    is_mirrored = reading.balanced.symmetric and not any(reading.balanced.stencil.periodic)
    stencil: Stencil | MirroredStencil
    if is_mirrored:
        stencil = MirroredStencil.empty(offsets, shape, torch.complex64)
    else:
        stencil = Stencil(offsets, empty((len(offsets), *shape), torch.complex64))
    starts = {
        tuple(step + 1 for step in offset): start
        for offset, start in zip(offsets, stencil.plane_starts.tolist(), strict=True)
        if is_upper(offset) or not is_mirrored
    }
    target = Stack(stencil.values.numpy(), starts, shape)
    contract(reading.planes, [axis.galerkin for axis in axes], target)
    correction = _dispersion_correction(reading, [axis.coarse for axis in axes])
    contract(correction, [axis.elements for axis in axes], target, adds=True)
    return stencil


def _dispersion_correction(reading: Reading, axes: Sequence[CoarseAxis]) -> Stack:
    powers, shape = _powers(reading.balanced.stencil.offsets), tuple(len(axis.site_widths) for axis in axes)
    symbols, highest = Stack.empty(powers, shape), np.max(powers, 0)
    contract(reading.planes, [partial(_means, *each) for each in zip(axes, highest, strict=True)], symbols)

    # Walls and held nodes hide in the row sums. Sites near them borrow a sound site's medium, in the amount they hold.
    terms, (unsound, lenders) = symbols.arrays.reshape(len(powers), -1), _lenders(reading, axes)
    weights = [
        axis.site_widths[sites] - 0.999 for axis, sites in zip(axes, np.unravel_index(unsound, shape), strict=True)
    ]
    with np.errstate(divide="ignore", invalid="ignore"):
        presence = np.nan_to_num(
            (terms[1:4, unsound] * weights).sum(0) / (terms[1:4, lenders] * weights).sum(0), posinf=0, neginf=0
        )
    terms[:, unsound] = terms[:, lenders]

    correction = Stack.empty(list(itertools.product((0, 1), repeat=3)), shape)
    along = tuple(_site_table(axis.site_widths.astype(float)) for axis in axes)
    in_parallel(
        match_waves, shape[0], symbols.arrays, np.array(powers), along, correction.arrays, work=100 * terms[0].size
    )
    correction.arrays.reshape(8, -1)[:, unsound] *= presence
    return correction


def _powers(offsets: Sequence[Offset]) -> list[Offset]:
    """Those of s = 2 - 2 cos(t) along each axis that the symbol has."""
    found = {power for offset in offsets for power in itertools.product(*(range(abs(step) + 1) for step in offset))}
    return [*_FIRST_POWERS, *sorted(power for power in found if 1 < sum(power) <= _HIGHEST_DEGREE)]


def _means(axis: CoarseAxis, highest: int, step: int) -> Weights:
    return Weights.of(axis.moments[0]).stacked([power_weight(power, step) for power in range(highest + 1)])


def _site_table(widths: np.ndarray) -> np.ndarray:
    rows = *symbol_series(widths), AMPLITUDE_FILTER * lumping(widths), widths, 1 / widths, lumping(widths)
    return np.array(rows, np.complex64)


def _lenders(reading: Reading, axes: Sequence[CoarseAxis]) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of the sites whose rows are not whole, and of the nearest ones whose rows are."""
    shape = tuple(len(axis.site_widths) for axis in axes)
    margins = [min(reach, (size - 1) // 2) for reach, size in zip(reading.balanced.stencil.reach, shape, strict=True)]
    inner = tuple(slice(margin, size - margin) for margin, size in zip(margins, shape, strict=True))
    is_unsound = np.ones(shape, bool)
    is_unsound[inner] = False
    if reading.sound is not None:
        touched = ~reading.sound
        for dim, axis in enumerate(axes):
            ends = axis.site_starts + axis.site_widths * (axis.site_widths > 1)
            touched = np.logical_or.reduceat(touched, axis.site_starts, dim) | touched.take(ends, dim)
        if not (is_unsound | touched).all():
            nearest = scipy.ndimage.distance_transform_edt(
                is_unsound | touched, return_distances=False, return_indices=True
            )
            unsound = np.flatnonzero(is_unsound | touched)
            return unsound, np.ravel_multi_index(tuple(nearest.reshape(3, -1)[:, unsound]), shape)
    unsound = np.flatnonzero(is_unsound)
    places = (
        each.clip(part.start, part.stop - 1) for each, part in zip(np.unravel_index(unsound, shape), inner, strict=True)
    )
    return unsound, np.ravel_multi_index(tuple(places), shape)

"""The local physics of a stencil.

Near each node, a wave that turns by (ty, tx) a node is multiplied by the *symbol* ``sum p[i, j] sy^i sx^j``, with
s = 2 - 2 cos(t). For -Laplacian - k^2 on five points that is ``sy + sx - (k h)^2``.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.ndimage
import scipy.sparse as sp
import torch
import torch.nn.functional as F

from neuralhelm.linalg.banded import Banded, mix_both
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.multigrid.axis import CoarseAxis

SymbolTerms = dict[tuple[int, int], torch.Tensor]


def power_weight(power: int, offset: int) -> float:
    """The coefficient of s^power in cos(offset * t)."""
    offset = abs(offset)
    if power == 0 or power > offset:
        return float(power == 0)
    return (-1) ** power * offset / (offset + power) * math.comb(offset + power, 2 * power)


def contract(
    stencil: Stencil, along_y: Callable[[int], sp.sparray], along_x: Callable[[int], sp.sparray]
) -> torch.Tensor:
    """The sum over planes of ``along_y(dy) @ plane @ along_x(dx).T``, in one pass over the stencil."""
    ny, nx = stencil.grid_shape
    steps = sorted({dx for _, dx in stencil.offsets})
    blocks = {dy: sp.coo_array(along_y(dy)) for dy in {dy for dy, _ in stencil.offsets}}
    # Planes that share dx are summed along y; their sums come out side by side, ready for the pass along x.
    entries = [
        (blocks[dy].data, blocks[dy].row * len(steps) + steps.index(dx), blocks[dy].col + plane * ny)
        for plane, (dy, dx) in enumerate(stencil.offsets)
    ]
    values, rows, columns = (np.concatenate(parts) for parts in zip(*entries, strict=True))
    shape = blocks[0].shape[0] * len(steps), len(stencil.offsets) * ny
    first, second = (
        Banded(sp.coo_array((values, (rows, columns)), shape=shape)),
        Banded(sp.hstack([along_x(dx) for dx in steps])),
    )
    starts = stencil.row_starts.T.ravel() if stencil.coefficients.is_cpu else None
    return mix_both(first, second, stencil.coefficients.reshape(1, -1, nx), row_starts=starts)[0]


def averaged_terms(stencil: Stencil, channels: Sequence[Sequence[tuple[int, sp.csr_array]]]) -> torch.Tensor:
    """Averages of the symbol's coefficients, of shape (y channels, x channels, y places, x places).

    For each axis, a channel is a power of s with a (places, nodes) matrix of weights.
    """

    def weights(axis: int) -> Callable[[int], sp.sparray]:
        stacked = sp.vstack([average for _, average in channels[axis]], format="csr")
        places = channels[axis][0][1].shape[0]
        return lambda offset: (
            stacked * np.repeat([power_weight(power, offset) for power, _ in channels[axis]], places)[:, None]
        )

    result = contract(stencil, weights(0), weights(1))
    return result.unflatten(1, (len(channels[1]), -1)).unflatten(0, (len(channels[0]), -1)).transpose(1, 2)


def evaluate(terms: SymbolTerms, sy: torch.Tensor | float, sx: torch.Tensor | float) -> torch.Tensor:
    return sum((term * (sy**i * sx**j) for (i, j), term in terms.items() if i or j), terms[0, 0])


@dataclass(frozen=True)
class SiteSymbols:
    """The symbol at each site, all of shape (y sites, x sites).

    Walls and held nodes hide in the row sums, so sites near them borrow the nearest sound site's `terms`; `presence`
    is how much of that medium they really hold, and 1 elsewhere. `details` are the slopes and curvatures within the
    site of the mass and of the two stiffnesses.
    """

    terms: SymbolTerms
    presence: torch.Tensor
    details: tuple[torch.Tensor, torch.Tensor, torch.Tensor]
    widths: tuple[torch.Tensor, torch.Tensor]


def site_symbols(stencil: Stencil, axes: tuple[CoarseAxis, CoarseAxis], free: torch.Tensor | None) -> SiteSymbols:
    device = stencil.coefficients.device
    reach = [max(1, reach) for reach in stencil.reach]
    # Channels 0 to 2 are the moments of power 0, channels 3 and 4 those of power 1, and then come higher powers.
    channels = [
        [(power, moment) for power in range(highest + 1) for moment in axis.moments[: max(1, 3 - power)]]
        for axis, highest in zip(axes, reach, strict=True)
    ]
    averages = averaged_terms(stencil, channels)
    mean = [0, 3, 5, 6, 7]
    powers = {(i, j) for dy, dx in stencil.offsets for i in range(abs(dy) + 1) for j in range(abs(dx) + 1)}
    own = {(i, j): averages[mean[i], mean[j]] for i, j in sorted(powers | {(0, 1), (1, 0)})}
    details = (
        averages[[0, 0, 1, 1, 1, 2, 2], [1, 2, 0, 1, 2, 0, 1]],
        averages[[3, 3, 4, 4], [1, 2, 0, 1]],
        averages[[1, 2, 0, 1], [3, 3, 4, 4]],
    )

    lender = torch.from_numpy(_nearest_sound_sites(axes, reach, free)).to(device)
    terms = {power: term.take(lender) for power, term in own.items()}
    wy, wx = (torch.from_numpy(axis.site_widths).to(device, torch.float32) for axis in axes)
    wy, wx = wy[:, None], wx[None, :]

    def along_coarsened_axes(symbol: SymbolTerms) -> torch.Tensor:
        return (wy - 0.999) * symbol[1, 0] + (wx - 0.999) * symbol[0, 1]

    presence = (along_coarsened_axes(own) / along_coarsened_axes(terms)).nan_to_num(0, 0, 0)
    return SiteSymbols(terms, presence, details, (wy, wx))


def _nearest_sound_sites(
    axes: tuple[CoarseAxis, CoarseAxis], reach: list[int], free: torch.Tensor | None
) -> np.ndarray:
    """For each site, the flat index of the nearest one whose rows are whole."""
    counts = [len(axis.site_widths) for axis in axes]
    y, x = (
        np.arange(n).clip(min(edge, n // 2), max(n - 1 - edge, n // 2)) for n, edge in zip(counts, reach, strict=True)
    )
    nearest = y[:, None] * counts[1] + x
    if free is not None:
        mean_y, mean_x = (Banded(axis.moments[0]) for axis in axes)
        held = mix_both(mean_y, mean_x, (~free).to(torch.complex64)[None]).real
        unsound = (F.max_pool2d(held, 3, 1, 1)[0] > 0).numpy(force=True) | (
            nearest != np.arange(nearest.size).reshape(counts)
        )
        if not unsound.all():
            y, x = scipy.ndimage.distance_transform_edt(unsound, return_distances=False, return_indices=True)
            nearest = y.astype(np.intp) * counts[1] + x
    return nearest

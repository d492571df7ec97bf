"""A wave and its medium: whole in two dimensions, and as three slices in three."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from neuralhelm.support.inputs import Numbers, read_finite, read_positive

Residuals = Sequence[float] | np.ndarray

_SPEED, _WAVE = "Speed", "Wave, real part"
_COLOURS = {_SPEED: "viridis", _WAVE: "RdBu_r"}


def wave(
    speed: Numbers | None,
    field: Numbers,
    *,
    history: Residuals | Mapping[str, Residuals] | None = None,
    spacing: Numbers = 1.0,
    through: Numbers | None = None,
) -> Figure:
    """A medium, the real part of its wave and, if given, how the solve converged.

    In two dimensions it also shows the wave's spectrum. A volume is shown as three slices, one across each axis.

    Parameters
    ----------
    speed : array of shape (nz, nx) or (nz, ny, nx), or None to leave the medium out
    field : array of the same shape, or flattened if `speed` is given
    history : array, or dict of arrays by label, optional
        Relative residuals, such as `SolveResult.history`.
    spacing : float, (dz, dx) or (dz, dy, dx), default=1
    through : (z, y, x), optional
        Where a volume's slices meet, in the unit of `spacing`. By default it is where the wave is strongest.
    """
    values = read_finite(field, "field", allow_complex=True)
    model = None if speed is None else read_positive(speed, "speed")
    shape = values.shape if model is None else model.shape
    if len(shape) not in (2, 3) or 0 in shape or values.shape not in (shape, (np.prod(shape),)):
        raise ValueError(
            f"speed must be 2-D or 3-D, and field must have as many values; got {shape} and {values.shape}."
        )
    if (steps := read_positive(spacing, "spacing")).shape not in ((), (len(shape),)):
        raise ValueError(f"spacing must be a number, or one for each of {len(shape)} axes; got shape {steps.shape}.")
    values, steps = values.reshape(shape), np.broadcast_to(steps, len(shape))
    grids = {_WAVE: values.real} if model is None else {_SPEED: model, _WAVE: values.real}
    if len(shape) == 3:
        figure = Figure(figsize=(12.6 + 4.2 * (history is not None), 3.6 * len(grids)), layout="constrained")
        cells = figure.add_gridspec(len(grids), 3 + (history is not None))
        node = _crossing(values, steps, through)
        for row, (title, grid) in enumerate(grids.items()):
            _show_slices([figure.add_subplot(cells[row, column]) for column in range(3)], title, grid, steps, node)
    elif through is not None:
        raise ValueError(f"through places the slices of a volume, but the field has shape {shape}.")
    else:
        count = len(grids) + 1 + (history is not None)
        figure = Figure(figsize=(4.2 * count, 3.6), layout="constrained")
        panels = list(figure.subplots(1, count))
        for axes, (title, grid) in zip(panels, grids.items(), strict=False):
            figure.colorbar(_show_plane(axes, title, grid, steps, _scale(title, grid)), shrink=0.8)
            axes.set(title=title, xlabel="x", ylabel="z")
        _show_spectrum(panels[len(grids)], values, *steps)
    if history is not None:
        _show_history(panels[-1] if len(shape) == 2 else figure.add_subplot(cells[-1, -1]), history)
    return figure


def _crossing(values: np.ndarray, steps: np.ndarray, through: Numbers | None) -> tuple[int, ...]:
    if through is None:
        return tuple(map(int, np.unravel_index(abs(values).argmax(), values.shape)))
    place = read_finite(through, "through")
    if place.shape != (3,) or ((node := np.rint(place / steps)) < 0).any() or (node >= values.shape).any():
        corner = ", ".join(f"{length:g}" for length in steps * (np.array(values.shape) - 1))
        raise ValueError(f"through must be a place (z, y, x) from (0, 0, 0) to ({corner}); got {place.tolist()}.")
    return tuple(map(int, node))


def _scale(title: str, values: np.ndarray) -> Normalize:
    if title == _SPEED:
        return Normalize(values.min(), values.max())
    # The peak at a source would leave the rest of the wave pale.
    limit = float(np.quantile(abs(values), 0.99)) or 1
    return Normalize(-limit, limit)


def _show_plane(axes: Axes, title: str, plane: np.ndarray, steps: np.ndarray, scale: Normalize) -> AxesImage:
    (rows, columns), (down, across) = plane.shape, steps
    extent = -across / 2, across * (columns - 0.5), down * (rows - 0.5), -down / 2
    return axes.imshow(plane, extent=extent, cmap=_COLOURS[title], norm=scale, aspect="auto" if 1 in plane.shape else 1)


def _show_slices(panels: list[Axes], title: str, grid: np.ndarray, steps: np.ndarray, node: tuple[int, ...]) -> None:
    """On one scale of colours, and each with lines where the other two cut it."""
    planes, place = [grid.take(index, axis) for axis, index in enumerate(node)], steps * node
    scale = _scale(title, np.concatenate([plane.ravel() for plane in planes]))
    for axis, (axes, plane) in enumerate(zip(panels, planes, strict=True)):
        down, across = others = [other for other in range(3) if other != axis]
        image = _show_plane(axes, title, plane, steps[others], scale)
        axes.axhline(place[down], color="0.4", linewidth=0.6, linestyle=":")
        axes.axvline(place[across], color="0.4", linewidth=0.6, linestyle=":")
        axes.set(title=f"{title} at {'zyx'[axis]} = {place[axis]:g}", xlabel="zyx"[across], ylabel="zyx"[down])
    panels[0].figure.colorbar(image, ax=panels, shrink=0.8, pad=0.02)


def _show_history(axes: Axes, history: Residuals | Mapping[str, Residuals]) -> None:
    for label, residuals in (history if isinstance(history, Mapping) else {"": history}).items():
        axes.semilogy(residuals, marker="o", markersize=3, label=label)
    axes.set(title="Convergence", xlabel="Iteration", ylabel="Relative residual")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if isinstance(history, Mapping):
        axes.legend()


def _show_spectrum(axes: Axes, values: np.ndarray, dz: float, dx: float) -> None:
    sizes = abs(np.fft.fftshift(np.fft.fft2(values)))
    bright = float(np.quantile(sizes, 0.9995)) or 1
    kz, kx = (np.fft.fftshift(np.fft.fftfreq(n, step)) for n, step in zip(values.shape, (dz, dx), strict=True))
    ends = [(k[0] - 0.5 / (len(k) * step), k[-1] + 0.5 / (len(k) * step)) for k, step in ((kz, dz), (kx, dx))]
    axes.imshow(sizes, extent=(*ends[1], *ends[0][::-1]), cmap="magma", vmax=bright)
    # The waves fill a small disc, so show only a little more than the part that is bright.
    rows, columns = np.nonzero(sizes >= bright / 4)
    reach = 1.3 * max(abs(kz[rows]).max(initial=0), abs(kx[columns]).max(initial=0)) or 1
    axes.set(title="Spectrum", xlabel="Cycles per unit of x", ylabel="Cycles per unit of z")
    axes.set(xlim=(-reach, reach), ylim=(reach, -reach))
    axes.locator_params(nbins=5)

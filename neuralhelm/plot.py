"""Pictures. Each function returns a Matplotlib figure that no window holds: save it with ``savefig``."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neuralhelm.mgcfnn.layers import spectrum_of
from neuralhelm.mgcfnn.network import PaperNetwork
from neuralhelm.scattering.acquisition import Acquisition, read_acquisition
from neuralhelm.solvers.estimator import NeuralHelmholtzPreconditioner
from neuralhelm.support.inputs import Numbers, as_pair, read_finite, read_positive

_SPECTRUM_SIDE = 96
_MOST_ROWS = 24


def wave(
    speed: Numbers | None,
    field: Numbers,
    *,
    history: Sequence[float] | np.ndarray | Mapping[str, Sequence[float] | np.ndarray] | None = None,
    spacing: Numbers = 1.0,
) -> Figure:
    """A medium, the real part of its wave, the wave's spectrum and, if given, how the solve converged.

    Parameters
    ----------
    speed : array of shape (ny, nx), or None to leave the medium out
    field : array of shape (ny, nx) or (ny * nx,)
    history : array, or dict of arrays by label, optional
        Relative residuals, such as `SolveResult.history`.
    spacing : float or (dz, dx), default=1
    """
    values = read_finite(field, "field", allow_complex=True)
    model = values if speed is None else read_positive(speed, "speed")
    if model.ndim != 2 or values.shape not in (model.shape, (model.size,)):
        raise ValueError(
            f"speed must be 2-D, and field must have as many values; got {model.shape} and {values.shape}."
        )
    values, (dz, dx) = values.reshape(model.shape), as_pair(read_positive(spacing, "spacing"), "spacing")
    extent = -dx / 2, dx * (model.shape[1] - 0.5), dz * (model.shape[0] - 0.5), -dz / 2
    count = 2 + (speed is not None) + (history is not None)
    figure = Figure(figsize=(4.2 * count, 3.6), layout="constrained")
    panels = list(figure.subplots(1, count))
    if speed is not None:
        medium = panels.pop(0)
        figure.colorbar(medium.imshow(model, extent=extent, cmap="viridis"), shrink=0.8)
        medium.set(title="Speed", xlabel="x", ylabel="z")

    real, spectrum, *rest = panels
    limit = float(np.quantile(abs(values.real), 0.99)) or 1
    figure.colorbar(real.imshow(values.real, extent=extent, cmap="RdBu_r", vmin=-limit, vmax=limit), shrink=0.8)
    real.set(title="Wave, real part", xlabel="x", ylabel="z")
    _show_spectrum(spectrum, values, dz, dx)
    if history is not None:
        for label, residuals in (history if isinstance(history, Mapping) else {"": history}).items():
            rest[0].semilogy(residuals, marker="o", markersize=3, label=label)
        rest[0].set(title="Convergence", xlabel="Iteration", ylabel="Relative residual")
        rest[0].xaxis.set_major_locator(MaxNLocator(integer=True))
        if isinstance(history, Mapping):
            rest[0].legend()
    return figure


def reconstruction(
    truth: Numbers, estimate: Numbers, *, acquisition: Acquisition | None = None, labels: Sequence[str] | None = None
) -> Figure:
    """The true contrast, its estimate and their difference side by side, with a row for each sample.

    Parameters
    ----------
    truth, estimate : arrays of shape (ny, nx) or (sample, ny, nx)
        One truth may stand beside several estimates. There are at most 24 rows.
    acquisition : Acquisition, optional
        It gives the axes their units; without one they count pixels. y points up.
    labels : list of str, optional
        A name for each estimate.
    """
    truths, estimates = read_finite(truth, "truth"), read_finite(estimate, "estimate")
    if (
        estimates.ndim not in (2, 3)
        or not estimates.size
        or truths.shape not in (estimates.shape, estimates.shape[-2:])
    ):
        raise ValueError(
            f"truth and estimate must be images, or stacks of them, of one shape; got {truths.shape} and "
            f"{estimates.shape}."
        )
    truths, estimates = np.broadcast_arrays(truths, estimates.reshape(-1, *estimates.shape[-2:]))
    if len(estimates) > _MOST_ROWS:
        raise ValueError(f"A figure has room for {_MOST_ROWS} samples; got {len(estimates)}. Pass a slice.")
    names = ["Estimate"] * len(estimates) if labels is None else [labels] if isinstance(labels, str) else labels
    if len(names) != len(estimates):
        raise ValueError(f"labels must name each of the {len(estimates)} estimates; got {len(names)}.")
    extent = _extent(acquisition, estimates.shape[1:])

    figure = Figure(figsize=(10.5, 3.1 * len(estimates)), layout="constrained")
    rows = figure.subplots(len(estimates), 3, squeeze=False, sharex=True, sharey=True)
    for (left, middle, right), true, found, name in zip(rows, truths, estimates, names, strict=True):
        scale = Normalize(min(true.min(), found.min()), max(true.max(), found.max()))
        left.imshow(true, norm=scale, origin="lower", extent=extent)
        figure.colorbar(middle.imshow(found, norm=scale, origin="lower", extent=extent), shrink=0.9)
        error = right.imshow(found - true, cmap="RdBu_r", norm=CenteredNorm(), origin="lower", extent=extent)
        figure.colorbar(error, shrink=0.9)
        share = f", {np.linalg.norm(found - true) / np.linalg.norm(true):.1%}" if true.any() else ""
        left.set(title="Truth", ylabel="y")
        middle.set_title(name, parse_math=False)
        right.set_title(f"Error{share}")
    for axes in rows[-1]:
        axes.set_xlabel("x")
    return figure


def contrast(image: Numbers, *, acquisition: Acquisition | None = None) -> Figure:
    """One image, (ny, nx), with y pointing up and in the acquisition's units if that is given."""
    if (values := read_finite(image, "image")).ndim != 2 or not values.size:
        raise ValueError(f"image must have shape (ny, nx); got {values.shape}.")
    figure = Figure(figsize=(5, 4), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(values, origin="lower", extent=_extent(acquisition, values.shape)))
    axes.set(title="Contrast", xlabel="x", ylabel="y")
    axes.locator_params(nbins=5)
    return figure


def _extent(acquisition: Acquisition | None, shape: tuple[int, ...]) -> tuple[float, float, float, float] | None:
    if acquisition is None:
        return None
    if read_acquisition(acquisition).image_shape != shape:
        raise ValueError(f"The acquisition's images are {acquisition.image_shape}; got {shape}.")
    height, width = (np.array(acquisition.extent) + acquisition.spacing) / 2
    return -width, width, -height, height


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


def kernels(precond: NeuralHelmholtzPreconditioner, *, layer: int = 0) -> Figure:
    """One learned kernel of each level of the paper's networks, over frequency and in space.

    Each picture is the root mean square over all pairs of channels.

    Parameters
    ----------
    precond : NeuralHelmholtzPreconditioner
        Fitted, with architecture "mgcfnn", "mgfnn", "mgcnn" or "fnn".
    layer : int, default=0
        Which of each level's layers to show. On a level that has fewer, it is the last.
    """
    network = None if precond.architecture_ == "exact" else precond.network_
    if not isinstance(network, PaperNetwork):
        raise ValueError(f"Only the paper's networks have kernels; this estimator uses {precond.architecture_!r}.")
    if not isinstance(layer, int | np.integer) or layer < 0:
        raise ValueError(f"layer must be an integer, zero or more; got {layer!r}.")
    figure = Figure(figsize=(3.1 * len(network.levels), 5.4), layout="constrained")
    columns = figure.subplots(2, len(network.levels), squeeze=False).T
    with torch.no_grad():
        for depth, ((upper, lower), kernel) in enumerate(zip(columns, network.kernels(layer), strict=True)):
            spectrum = torch.fft.fftshift(spectrum_of(kernel, _SPECTRUM_SIDE, _SPECTRUM_SIDE), (2, 3))
            for axes, values, edge in ((upper, spectrum, 0.5), (lower, kernel, kernel.shape[-1] / 2)):
                sizes = values.abs().square().mean((0, 1)).sqrt().numpy()
                figure.colorbar(axes.imshow(sizes, extent=(-edge, edge, edge, -edge), cmap="magma"), shrink=0.8)
            upper.set(title=f"Level {depth + 1}: frequency", xlabel="Cycles per node")
            lower.set(title=f"Level {depth + 1}: space", xlabel="Nodes")
    return figure

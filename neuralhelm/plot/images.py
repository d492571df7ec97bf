"""Images of a contrast, which are 2-D."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from neuralhelm.scattering.acquisition import Acquisition, read_acquisition
from neuralhelm.support.inputs import Numbers, read_finite

_MOST_ROWS = 24
_ONLY_2D = "Images are 2-D: of a volume or a long stack, pass a slice."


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
            f"{estimates.shape}. {_ONLY_2D}"
        )
    truths, estimates = np.broadcast_arrays(truths, estimates.reshape(-1, *estimates.shape[-2:]))
    if len(estimates) > _MOST_ROWS:
        raise ValueError(f"A figure has room for {_MOST_ROWS} samples; got {len(estimates)}. {_ONLY_2D}")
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
        raise ValueError(f"image must have shape (ny, nx); got {values.shape}. {_ONLY_2D}")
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

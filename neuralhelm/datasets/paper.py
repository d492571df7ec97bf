"""The MGCFNN paper's test problem."""

import os
from dataclasses import dataclass

import numpy as np
import PIL.Image
import scipy.sparse

from neuralhelm.discretisation.boundaries import SPONGE_WAVELENGTHS
from neuralhelm.io.pictures import pixels_of
from neuralhelm.mgcfnn.problem import paper_stencil
from neuralhelm.support.inputs import Numbers, read_array, read_finite, read_positive
from neuralhelm.support.memory import require_memory
from neuralhelm.training.media import resample, to_unit_range

Picture = Numbers | PIL.Image.Image | str | os.PathLike[str]

_LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True, eq=False)
class PaperProblem:
    """The MGCFNN paper's test problem: ``-Laplacian u - (omega / c)^2 (1 - i gamma) u = f`` on five points.

    Attributes
    ----------
    matrix : csr_array of shape (n, n), complex128
        The operator times h^2. The sponge lies inside the grid, and the field is zero beyond it.
    source : ndarray of shape (n,), complex128
        White noise.
    speed : ndarray of shape (ny, nx)
        In units of the slowest.
    """

    matrix: scipy.sparse.csr_array
    source: np.ndarray
    speed: np.ndarray


def speed_from_image(image: Picture, *, min_slowness: float = 0.25) -> np.ndarray:
    """A picture as a medium, whose slowness runs from `min_slowness` where it is darkest to 1 where it is brightest.

    Parameters
    ----------
    image : path, Pillow image, or array of shape (ny, nx), (ny, nx, 3) or (ny, nx, 4)
        Colours are turned to grey, and what is transparent is white.
    min_slowness : float, default=0.25

    Returns
    -------
    speed : ndarray of shape (ny, nx)
    """
    if not 0 < min_slowness <= 1:
        raise ValueError(f"min_slowness must be above 0 and at most 1; got {min_slowness!r}.")
    if isinstance(image, str | os.PathLike):
        with PIL.Image.open(image) as picture:
            return speed_from_image(picture, min_slowness=min_slowness)
    if isinstance(image, PIL.Image.Image):
        image = pixels_of(image)
    pixels = read_finite(read_array(image, "image", allow_bool=True) + 0, "image")
    if pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4):
        colours, opacity = np.split(pixels, [3], 2)
        pixels = colours @ _LUMA if colours.shape[2] == 3 else colours[..., 0]
        if opacity.any():
            # White is as bright as opaque is, whether the scale ends at 1, 255 or 65535.
            white = opacity.max()
            pixels = white + (pixels - white) * opacity[..., 0] / white
    if pixels.ndim != 2 or pixels.size == 0:
        raise ValueError(f"image must have shape (ny, nx), (ny, nx, 3) or (ny, nx, 4); got {pixels.shape}.")
    return 1 / (1 - (1 - min_slowness) * to_unit_range(-pixels))


def make_paper_problem(
    image: Picture | None = None,
    size: int | tuple[int, int] = 511,
    *,
    speed: Numbers | None = None,
    points_per_wavelength: float = 12.8,
    min_slowness: float = 0.25,
    damping: float = 0.0,
    sponge: float = SPONGE_WAVELENGTHS,
    random_state: int | None = 0,
) -> PaperProblem:
    """The MGCFNN paper's test problem, from a picture or from a model of speeds.

    Parameters
    ----------
    image : path or array, optional
        As for `speed_from_image`. Its slowness is interpolated bilinearly to the grid.
    size : int or (ny, nx), default=511
    speed : array of shape (my, mx), optional
        A medium to use in place of an image. It keeps its own contrast.
    points_per_wavelength : float, default=12.8
        That of the slowest wave. The paper's frequency of 80 pi is 12.8 at a size of 511, and 6.425 at 256.
    min_slowness : float, default=0.25
        The slowness of the image's darkest pixel; the brightest has 1.
    damping : float, default=0
        Added to gamma everywhere.
    sponge : float, default=2.5
        The width, in shortest wavelengths, over which gamma rises quadratically to 1 at the edge.
    random_state : int or None, default=0
        The seed of the source.

    Examples
    --------
    >>> problem = make_paper_problem([[0, 255], [255, 0]], 127)
    >>> problem.matrix.shape, float(problem.speed.max())
    ((16129, 16129), 4.0)
    """
    if image is not None and speed is None:
        model = speed_from_image(image, min_slowness=min_slowness)
    elif image is None and speed is not None:
        model = read_positive(speed, "speed")
    else:
        raise ValueError("Give either image or speed.")
    if model.ndim != 2 or model.size == 0:
        raise ValueError(f"speed must have shape (ny, nx); got {model.shape}.")
    sides = np.asarray(size)
    if sides.shape not in ((), (2,)) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise ValueError(f"size must be a positive integer or a pair of them; got {size!r}.")
    read_positive(points_per_wavelength, "points_per_wavelength")
    read_positive(sponge, "sponge")
    if not 0 <= damping < np.inf:
        raise ValueError(f"damping must be zero or more; got {damping!r}.")
    ny, nx = np.broadcast_to(sides, 2).tolist()
    require_memory(240 * ny * nx, f"A problem on a {ny} x {nx} grid")
    slowness = resample(model.min() / model, (ny, nx))
    source = np.random.default_rng(random_state).standard_normal(2 * ny * nx).view(complex)
    return PaperProblem(paper_stencil(slowness, points_per_wavelength, damping, sponge).to_csr(), source, 1 / slowness)

"""A wave problem on a grid: its matrix, its right-hand sides, and the field that a solution stands for."""

import dataclasses
import decimal
import math
import warnings
from typing import Any, Unpack

import numpy as np
import scipy.sparse
import torch

from neuralhelm.discretisation.assembly import Discretisation, unweighted
from neuralhelm.discretisation.boundaries import LAYERS, build_axes
from neuralhelm.discretisation.history import Route, tagged, tags_behind
from neuralhelm.discretisation.medium import Medium, MediumOptions, PerAxis
from neuralhelm.discretisation.model import Model, read_property
from neuralhelm.discretisation.points import Points
from neuralhelm.discretisation.schemes import read_scheme
from neuralhelm.discretisation.weighting import waves_on_model, weighted_sources
from neuralhelm.linalg.stencil import Shape, Stencil, shape_in_words
from neuralhelm.support.inputs import (
    Numbers,
    device_of_tracked,
    per_axis,
    read_array,
    read_finite,
    read_positive,
    refuse_gradient,
    with_history,
)

# Spacings and wavelengths within this factor of 1 leave room to square them and their ratio in double precision.
_LENGTH_RANGE = 1e50
# A speed rounded to single precision must not push a grid that is just fine enough over the limit.
_ROUNDING = 1e-6
# The relative difference below which a background counts as equal to the model along an edge.
_SAME_MEDIUM = 1e-3


class HelmholtzProblem:
    """The equation ``-rho div(grad u / rho) - (omega / c)^2 u = f`` on a uniform grid, with ``exp(-i omega t)``.

    Arrays are (z, x) or (z, y, x), and so are positions, in the units of `spacing` from the model's first node.
    Absorbing layers are added outside the model and continue its edge values. Arguments may be lists, arrays or tensors
    of any real type, and are copied. Results are NumPy arrays or, if an input requires a gradient, tensors on its
    device.

    Parameters
    ----------
    speed : array_like of shape (nz, nx) or (nz, ny, nx)
        The wave speed c at each node. Its shape is "the model's" below.
    frequency : float
        Cycles per unit time.
    spacing : float or sequence of float
        The distance between nodes, or (dz, dx), or (dz, dy, dx).
    density : float or array_like of the model's shape, optional
        The density rho, in any unit.
    quality : float or array_like of the model's shape, optional
        The quality factor Q, which makes the wavenumber k into ``k (1 + i / 2Q)``. Infinity means no loss.
    boundary : str or dict, default="pml"
        ``"pml"``, ``"sponge"``, ``"sommerfeld"``, ``"free"``, ``"rigid"`` or ``"periodic"``; or a dict of these over
        ``"top"``, ``"bottom"``, ``"left"``, ``"right"`` and, in 3-D, ``"front"`` (y = 0) and ``"back"``, with a PML
        where unnamed. Free and rigid walls lie on the outermost nodes. A periodic axis of n nodes has a period of n
        spacings.
    scheme : {"accurate", "five-point", "seven-point"}, default="accurate"
        Nine points (27 in 3-D) tuned against dispersion, for 4 or more points per wavelength; or the second-order
        scheme on five points (seven in 3-D), for 6 or more.
    layer_width : int, optional
        Nodes in each absorbing layer. By default a PML has 24 in 2-D and 12 in 3-D, or more along a long side, and a
        sponge spans 2.5 of the longest wavelengths on its side.
    bloch_phase : float or sequence of float, default=0
        Radians gained over one period: ``u(x + period) = exp(i bloch_phase) u(x)``. With more than one periodic axis,
        give one for each axis of the model.

    Raises
    ------
    ValueError
        For a bad argument, or a grid too coarse or too fine for the frequency.
    MemoryError
        If the matrix would not fit, before anything of its size is allocated.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.sparse.linalg import spsolve
    >>> from scipy.special import hankel1
    >>> problem = HelmholtzProblem(np.full((31, 41), 1500.0), frequency=15.0, spacing=10.0)
    >>> u = spsolve(problem.matrix(), problem.point_source((150.0, 50.0)))
    >>> problem.field(u).shape
    (31, 41)
    >>> exact = 0.25j * hankel1(0, 2 * np.pi * 15.0 / 1500.0 * 305.0)
    >>> bool(abs(problem.sample(u, (150.0, 355.0)) / exact - 1) < 1e-3)
    True
    """

    def __init__(self, speed: Numbers, *, frequency: float, spacing: PerAxis, **options: Unpack[MediumOptions]) -> None:
        medium = Medium.of("HelmholtzProblem", speed, spacing, options)
        for name, value in (("frequency", frequency), ("spacing", spacing), ("bloch_phase", medium.bloch_phase)):
            refuse_gradient(value, name)
        frequencies = read_positive(frequency, "frequency")
        if frequencies.ndim:
            raise ValueError(f"frequency must be one number, as a problem has one; got shape {frequencies.shape}.")
        frequency, model = float(frequencies), medium.read_model()
        scheme = read_scheme(medium.scheme, per_axis(read_positive(spacing, "spacing"), "spacing", model.speed.ndim))
        axes = build_axes(
            model.speed,
            frequency=frequency,
            spacing=scheme.spacing,
            boundary=medium.boundary,
            layer_width=medium.layer_width,
            bloch_phase=medium.bloch_phase,
        )
        self._scheme = medium.scheme
        self._grid = Discretisation(tagged(model, Route.MATRIX), frequency, axes, scheme)
        self._point_grid = dataclasses.replace(self._grid, model=tagged(model, self._grid))
        self._check_resolution(model)
        self._grid.require_planes(self._grid.fewest_planes, "The matrix")

    @property
    def speed(self) -> np.ndarray:
        """The model's speed, read-only."""
        speed = self._grid.model.speed.detach().numpy()
        speed.flags.writeable = False
        return speed

    @property
    def frequency(self) -> float:
        """Cycles per unit time."""
        return self._grid.frequency

    @property
    def spacing(self) -> tuple[float, ...]:
        """(dz, dx) or (dz, dy, dx)."""
        return self._grid.scheme.spacing

    @property
    def scheme(self) -> str:
        """The name of the scheme."""
        return self._scheme

    @property
    def boundary(self) -> dict[str, str]:
        """The boundary on each side."""
        return {end.side: end.kind for axis in self._grid.axes for end in axis.ends}

    @property
    def grid_shape(self) -> Shape:
        """The grid of unknowns, in C order. It is the model plus its layers, less the nodes on free surfaces."""
        return self._grid.grid_shape

    @property
    def points_per_wavelength(self) -> float:
        """The shortest wavelength over the largest spacing."""
        return self._grid.model.shortest_wavelength(self.frequency) / max(self.spacing)

    @property
    def phase_error(self) -> float:
        """Degrees of phase error that the shortest wave gathers per wavelength, in the worst direction."""
        return self._grid.scheme.phase_error(self.points_per_wavelength)

    @property
    def requires_grad(self) -> bool:
        """Whether autograd now follows the speed, the density or the quality."""
        return self._grid.model.requires_grad

    @property
    def discretisation(self) -> Discretisation:
        """The equation on the grid, for the rest of this package."""
        return self._grid

    def stencil(self) -> Stencil:
        """The matrix as one plane of complex128 coefficients for each neighbour, newly assembled on the CPU."""
        return self._grid.matrix()

    def matrix(self) -> scipy.sparse.csr_array:
        """The complex128 matrix, of shape (n, n) for the n nodes of `grid_shape`."""
        if self.requires_grad:
            raise ValueError(
                "A SciPy matrix has no history, so gradients through it would be wrong. Fit the problem itself or, if "
                "you need no gradient, call matrix() under torch.no_grad()."
            )
        stencil = self.stencil()
        self._grid.require_planes(1.5 * len(stencil.offsets), "The sparse matrix")
        return stencil.to_csr()

    def point_source(self, positions: Numbers, *, weights: Numbers | None = None) -> np.ndarray:
        """Right-hand sides for unit point sources, or for weighted sums of them.

        In a uniform medium a unit source gives ``(i / 4) H0(k r)`` in 2-D, and ``exp(i k r) / (4 pi r)`` in 3-D.

        Parameters
        ----------
        positions : array_like of shape (axis,) or (k, axis)
            (z, x) or (z, y, x) anywhere in the model, on or between nodes, but not on a free surface.
        weights : complex array_like of shape (k,) or (k, m), optional
            The result is then ``point_source(positions) @ weights``, but no column is held for each position.

        Returns
        -------
        ndarray of shape (n,) or (n, k); with `weights`, (n,) or (n, m)
        """
        points = Points.read(positions, self._grid.axes)
        if weights is None:
            return self._as_columns(points.inject(self._point_grid), points.single)
        array, count = read_finite(weights, "weights", allow_complex=True), len(points.coordinates)
        if array.ndim > 2 or (array.shape[:1] != (count,) and not (points.single and array.ndim == 0)):
            raise ValueError(
                f"weights must have shape ({count},) or ({count}, m), with a row for each position; got {array.shape}."
            )
        columns = with_history(weights, array)
        mixtures = columns.T if array.ndim == 2 else columns.reshape(1, count)
        return self._as_columns(points.inject(self._point_grid, mixtures), array.ndim < 2, weights)

    def source(self, f: Numbers) -> np.ndarray:
        """Right-hand sides for distributed sources.

        Parameters
        ----------
        f : array_like of the model's shape, or a stack of k such
            The equation's f at each node: strength per unit area or volume. Values on a free surface have no effect.

        Returns
        -------
        ndarray of shape (n,) or (n, k)
        """
        values, single = self._read_fields(f, "f", copies=3)
        on_grid = self._grid.to_grid(values)
        if "free" in self.boundary.values() and (values.flatten(1).any(1) & ~on_grid.flatten(1).any(1)).any():
            raise ValueError(
                "f must be non-zero somewhere off the free surface, where the pressure is zero by definition and a "
                "source sends out nothing; got a source on the surface alone. Move it into the model."
            )
        return self._as_columns(weighted_sources(self._point_grid, on_grid), single, f)

    def scattering_source(self, incident: Numbers, background: "Numbers | HelmholtzProblem") -> np.ndarray:
        """Right-hand sides whose solutions are the scattered fields: total minus incident.

        Parameters
        ----------
        incident : array_like of the model's shape, or a stack of k such
            Waves in the background, from a formula or from `field`.
        background : float, array_like of the model's shape or HelmholtzProblem
            The medium without the scatterer. A number is the speed of a uniform medium, with the median density and
            quality of this model's edges. An array is a speed, with this model's density and quality. A problem on
            the same nodes gives its speed, density and quality.

        Returns
        -------
        ndarray of shape (n,) or (n, k)

        Warns
        -----
        UserWarning
            If the two media differ along an absorbing layer, into which the scatterer would continue.
        """
        values, single = self._read_fields(incident, "incident", copies=6)
        reference = dataclasses.replace(self._grid, model=self._read_background(background))
        on_grid = self._grid.to_grid(values)

        def source_of_incident(grid: Discretisation) -> torch.Tensor:
            # In two steps, so that the weights are freed before the matrix is made.
            solutions = unweighted(on_grid, grid.weights())
            return grid.matrix().apply(solutions)

        # The difference of the two discrete equations, which counts density and loss as well as speed.
        there, here = map(source_of_incident, (reference, self._point_grid))
        return self._as_columns(there - here, single, incident, background)

    def field(self, u: Numbers) -> np.ndarray:
        """The wave at the model's nodes. This applies the scheme's weights, so it is more than a slice of `u`.

        Parameters
        ----------
        u : array_like of shape (n,), (n, k) or `grid_shape`
            Solutions of the matrix equation.

        Returns
        -------
        ndarray of the model's shape, or a stack of k such
        """
        solutions, grid, single = self._read_solutions(u)
        with torch.set_grad_enabled(solutions.requires_grad):
            fields = waves_on_model(grid, solutions)
        return self._as_result(fields[0] if single else fields, u)

    def sample(self, u: Numbers, positions: Numbers) -> np.ndarray:
        """The wave at receivers.

        Parameters
        ----------
        u : array_like of shape (n,), (n, k) or `grid_shape`
            Solutions of the matrix equation.
        positions : array_like of shape (p, axis) or (axis,)
            (z, x) or (z, y, x) anywhere in the model, on or between nodes.

        Returns
        -------
        ndarray of shape (k, p)
            Without the first axis for a single solution, and without the last for a single position.
        """
        points = Points.read(positions, self._grid.axes)
        solutions, grid, single = self._read_solutions(u)
        with torch.set_grad_enabled(solutions.requires_grad):
            values = self._as_result(points.sample(grid, solutions), u)
        return values[0 if single else slice(None), 0 if points.single else slice(None)]

    def __repr__(self) -> str:
        kinds = set(self.boundary.values())
        return (
            f"<HelmholtzProblem: {shape_in_words(self.speed.shape)} nodes "
            f"(grid {shape_in_words(self.grid_shape)}), frequency={self.frequency:g}, "
            f"spacing=({', '.join(f'{h:g}' for h in self.spacing)}), "
            f"boundary={kinds.pop() if len(kinds) == 1 else self.boundary!r}, scheme={self.scheme!r}; "
            f"{self.points_per_wavelength:.1f} points per wavelength, "
            f"phase error {self.phase_error:.2g} degrees per wavelength>"
        )

    def _check_resolution(self, model: Model, medium: str = "the model") -> None:
        shortest, longest = model.shortest_wavelength(self.frequency), model.speed.max().item() / self.frequency
        if not all(1 / _LENGTH_RANGE < length < _LENGTH_RANGE for length in (*self.spacing, shortest, longest)):
            raise ValueError(
                f"spacing and the wavelength, speed / frequency, must lie between {1 / _LENGTH_RANGE:g} and "
                f"{_LENGTH_RANGE:g}; got spacing {self.spacing} and wavelengths from {shortest:g} to {longest:g}."
            )
        needed, points = self._grid.scheme.min_points_per_wavelength, shortest / max(self.spacing)
        if points < needed * (1 - _ROUNDING):
            raise ValueError(
                f"The grid is too coarse: scheme {self.scheme!r} needs {needed} points per wavelength, and spacing "
                f"{max(self.spacing):g} gives {_round_down(points)} for the shortest wave in {medium}. Use a spacing "
                f"of at most {_round_down(shortest / needed)} or a frequency of at most "
                f"{_round_down(self.frequency * points / needed)}, and check that speed and spacing share their unit."
            )

    def _read_fields(self, values: Numbers, name: str, *, copies: int) -> tuple[torch.Tensor, bool]:
        """Fields on the model as a stack, and whether there was one. The caller needs room for `copies` of them."""
        array, shape = read_array(values, name, allow_complex=True), self.speed.shape
        if shape not in (array.shape, array.shape[1:]):
            raise ValueError(f"{name} must have the shape of speed, {shape}, or be a stack of such; got {array.shape}.")
        stack = array.reshape(-1, *shape)
        self._grid.require_planes(copies * len(stack), f"Making sources from {name}, of shape {array.shape},")
        checked = with_history(values, read_finite(array, name, allow_complex=True))
        return checked.view(stack.shape), array.shape == shape

    def _read_solutions(self, u: Numbers) -> tuple[torch.Tensor, Discretisation, bool]:
        """`u` as (k, *grid_shape), the equation whose weights it goes through, and whether there was one."""
        array, size = read_array(u, "u", allow_complex=True), math.prod(self.grid_shape)
        single = not (array.ndim == 2 and len(array) == size)
        if single and array.shape not in ((size,), self.grid_shape):
            raise ValueError(f"u must have shape ({size},), ({size}, k) or {self.grid_shape}; got {array.shape}.")
        count = 1 if single else array.shape[1]
        self._grid.require_planes(3 * count, f"Reading {count} solutions")
        checked = read_finite(array if single else array.T, "u" if single else "u.T", allow_complex=True, copy=False)
        rows = with_history(u.T if isinstance(u, torch.Tensor) and not single else u, checked)
        grid = self._point_grid
        # The weights alone would give a part of the gradient, which is worse than none.
        if rows.requires_grad and grid.model.has_history and Route.MATRIX not in tags_behind(rows):
            grid = dataclasses.replace(grid, model=tagged(grid.model, Route.REFUSED))
        return rows.view(count, *self.grid_shape), grid, single

    def _read_background(self, background: "Numbers | HelmholtzProblem") -> Model:
        model = self._point_grid.model
        if isinstance(background, HelmholtzProblem):
            ours, theirs = ((each.speed.shape, each.spacing, each.frequency) for each in (self, background))
            if ours != theirs:
                raise ValueError(
                    f"background must match this problem's (shape, spacing, frequency), {ours}; got {theirs}."
                )
            reference = tagged(background._point_grid.model, None)
        else:
            array = read_array(background, "background")
            speed = read_property(background, "background", self.speed.shape)
            reference = dataclasses.replace(model, speed=speed) if array.ndim else model.surroundings(speed)
        self._check_resolution(reference, "background")
        sides = [
            end.side
            for dim, axis in enumerate(self._grid.axes)
            for edge, end in zip((0, -1), axis.ends, strict=True)
            if end.kind in LAYERS and model.edge_difference(reference, dim, edge) > _SAME_MEDIUM
        ]
        if sides:
            warnings.warn(
                f"background differs from the model along these sides: {', '.join(sides)}. The model continues into "
                "the absorbing layer, where incident is unknown, so what scatters there is left out. Enlarge the "
                "model, or give a background that has the same edges.",
                stacklevel=3,
            )
        return reference

    def _as_result(self, values: torch.Tensor, *arguments: object) -> Any:
        return (
            values.to(device_of_tracked(*arguments, otherwise=self._grid.model.home))
            if values.requires_grad
            else values.numpy()
        )

    def _as_columns(self, fields: torch.Tensor, single: bool, *arguments: object) -> Any:
        columns = self._as_result(fields.flatten(1), *arguments).T
        return columns[:, 0] if single else columns


def _round_down(value: float) -> str:
    """Four digits, such that a limit can be typed back in and be met."""
    digits = decimal.Context(prec=4, rounding=decimal.ROUND_DOWN).create_decimal(f"{value:.12g}")
    return f"{float(digits):g}"

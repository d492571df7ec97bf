"""The field at one frequency by time stepping in Devito: eighth order in space, single precision, on every core.

A sine is ramped up and left on, and the field is read off the last steps. The equation is that of `HelmholtzProblem`
with a sponge: ``m u_tt + eta u_t = rho div(grad u / rho) + f``, with ``m omega^2 + i eta omega`` as its k^2.
"""

import math
import os
from collections.abc import Iterator

import devito
import numpy as np
from field_job import Job, distance
from scipy.special import betainc, i0

ORDER = 8
# The largest value of minus the second difference along one axis: centred, and staggered as it is with a density.
CENTRED, STAGGERED = 6.5016, 6.6184
SHARE_OF_STABLE_STEP = 0.995
# In periods. A short ramp is over sooner, and a long one excites less that has to die away. The first is
# the long run's, and those longer than it are tried only while they help.
RAMPS = 10, 6, 3.5, 2, 17, 30, 50
MOST_PERIODS = 2000
# A point between nodes is spread over twice so many along each axis, by Hicks's windowed sinc.
REACH, KAISER = 4, 6.31

devito.configuration["language"], devito.configuration["log-level"] = "openmp", "ERROR"


class TimeStepping:
    """Making one compiles it and tunes its blocks. An *effort* is the ramp and the whole run, both in periods."""

    def __init__(self, job: Job) -> None:
        self.job, self.omega = job, 2 * np.pi * job.frequency
        # The mass is less than 1 / c^2 where there is loss.
        fastest = (job.speed / np.sqrt(1 - self._loss() ** 2)).max()
        self.dt = SHARE_OF_STABLE_STEP * 2 / (fastest * math.sqrt(3 * (CENTRED if job.density is None else STAGGERED)))
        # The phase gained in a step is such that the difference in time gives omega^2 exactly: it adds no dispersion.
        self.turn = 2 * math.asin(self.omega * self.dt / 2)
        self.period = 2 * np.pi / self.turn
        self._compile()
        self._tune()

    def set_up(self, effort: list[float] | None = None) -> None:
        job, loss, width = self.job, self._loss(), self.job.layer_width

        def padded(values: np.ndarray) -> np.ndarray:
            return np.pad(np.asarray(values, np.float32), width, "edge") if np.ndim(values) else values

        z, y, x = (_sponge(n, width) for n in job.speed.shape)
        mass, scale = padded(1 - loss**2), self.omega**2 * self.dt**2 / (2 * math.sin(self.turn))
        friction = scale * (padded(2 * loss) + z[:, None, None] + y[:, None] + x)
        self.memory.data[:] = (mass - friction) / (mass + friction)
        self.gain.data[:] = padded((job.speed * self.dt) ** 2) / (mass + friction)
        if job.density is not None:
            self.gain.data[:] *= padded(job.density)
            self.density.data_with_halo[:] = np.pad(padded(job.density), self.density.halo, "edge")
        self.effort = effort

    def fields(self, count: int) -> np.ndarray:
        ramp, periods = self.effort
        return np.stack([next(self._fields(source, ramp, [periods])) for source in range(count)])

    def details(self) -> dict:
        return {"steps": self._last_step(self.effort[1]), "blocks": self.blocks, "held_bytes": self.held_bytes}

    def calibrate(self, accuracies: list[float]) -> tuple[np.ndarray, list[tuple[float, float]]]:
        """The converged field, and for each accuracy the shortest run that reaches it."""
        self.set_up()
        converged, longest = self._converged(min(accuracies))
        best = dict.fromkeys(accuracies, (RAMPS[0], longest))
        for ramp in RAMPS:
            before, periods = dict(best), np.arange(ramp // 2 + 1, max(end for _, end in best.values()), 0.5).tolist()
            for count, field in zip(periods, self._fields(0, ramp, periods), strict=True):
                error = distance(field, converged)
                best |= {each: (ramp, count) for each in accuracies if error <= each and count < best[each][1]}
                if all(count >= end for _, end in best.values()):
                    break
            if best == before and ramp > RAMPS[0]:
                break
        return converged, list(best.values())

    def _converged(self, accuracy: float) -> tuple[np.ndarray, int]:
        """A field that has moved by less than `accuracy` over the last third of its run, and that run's periods."""
        periods = [round(MOST_PERIODS / 1.5**power) for power in range(11, -1, -1)]
        last = 0
        for count, field in zip(periods, self._fields(0, RAMPS[0], periods), strict=True):
            if not (change := distance(last, field)) < math.inf:
                raise SystemExit("the time stepping is unstable")
            if change < accuracy:
                return field, count
            last = field
        raise SystemExit(f"the field still moves by {change:.0e} after {count} periods")

    def _fields(self, source: int, ramp: float, periods: list[float]) -> Iterator[np.ndarray]:
        """The complex field on the model after each of so many periods, from one run."""
        corner, values = self._spread(source)
        box = tuple(slice(start, start + n) for start, n in zip(corner, values.shape, strict=True))
        self.forcing.data[:] = values * self.gain.data[box]
        times = np.arange(self.signal.size)
        self.signal.data[:] = np.sin(self.turn * times) * betainc(3, 3, (times / (ramp * self.period)).clip(max=1))
        self.u.data_with_halo[:] = 0
        model, done = (slice(self.job.layer_width, -self.job.layer_width),) * 3, 0
        arguments = self.blocks | {symbol.name: start for symbol, start in zip(self.corner, corner, strict=True)}
        for count in periods:
            # Two snapshots a quarter of a period apart give the amplitude and the phase, for less than a Fourier sum.
            steps = self._last_step(count) - np.array([round(self.period / 4), 0])
            waves = np.column_stack([np.sin(self.turn * steps), -np.cos(self.turn * steps)])
            field = 0
            for step, weight in zip(steps, np.array([1, 1j]) @ np.linalg.inv(waves), strict=True):
                self.operator.apply(time_m=done, time_M=step - 1, **arguments)
                field, done = field + np.complex64(weight) * np.asarray(self.u.data[step % 2])[model], step
            yield field

    def _last_step(self, periods: float) -> int:
        return round(periods * self.period)

    def _loss(self) -> np.ndarray | float:
        return 0.0 if self.job.quality is None else 0.5 / self.job.quality

    def _spread(self, source: int) -> tuple[np.ndarray, np.ndarray]:
        """A source on the box of nodes around it, over the density there: the box's first node, and the values."""
        job = self.job
        points = job.positions[source] + job.layer_width
        nodes = np.floor(points).astype(int)[..., None] + np.arange(1 - REACH, REACH + 1)
        gaps = nodes - points[..., None]
        taps = np.sinc(gaps) * i0(KAISER * np.sqrt(1 - (gaps / REACH) ** 2)) / i0(KAISER)
        corner = nodes.min((0, 2))
        shape, (z, y, x) = nodes.max((0, 2)) + 1 - corner, (nodes - corner[:, None]).transpose(1, 0, 2)
        strengths = job.weights / (1 if job.density is None else job.density[*job.positions[source].astype(int).T])
        shares = np.einsum("p,pi,pj,pk->pijk", strengths, *taps.transpose(1, 0, 2), optimize=True)
        flat = (z[:, :, None, None] * shape[1] + y[:, None, :, None]) * shape[2] + x[:, None, None]
        return corner, np.bincount(flat.ravel(), shares.ravel(), shape.prod()).reshape(shape)

    def _compile(self) -> None:
        shape = tuple(n + 2 * self.job.layer_width for n in self.job.speed.shape)
        grid = devito.Grid(shape, extent=tuple(n - 1.0 for n in shape), dtype=np.float32)
        # With two buffers, each step overwrites the one before last.
        halo = ORDER // 2 if self.job.density is None else ORDER
        u = self.u = devito.TimeFunction(
            name="u", grid=grid, time_order=2, space_order=(ORDER, halo, halo), save=devito.Buffer(2)
        )
        self.memory, self.gain = (devito.Function(name=name, grid=grid, space_order=0) for name in ("memory", "gain"))
        arrays, laplacian = [u, self.memory, self.gain], u.laplace
        if self.job.density is not None:
            rho = self.density = devito.Function(name="rho", grid=grid, space_order=ORDER)
            arrays, laplacian = [*arrays, rho], sum(_flux_term(u, rho, axis) for axis in grid.dimensions)

        box, time = devito.dimensions("i j k"), grid.time_dim
        self.corner = [devito.Constant(name=f"first_{axis}", dtype=np.int32) for axis in box]
        self.forcing = devito.Function(name="forcing", dimensions=box, shape=self._spread(0)[1].shape, space_order=0)
        self.signal = devito.Function(
            name="signal", dimensions=(time,), shape=(self._last_step(MOST_PERIODS) + 1,), space_order=0
        )
        driven = u[grid.stepping_dim + 1, *(axis + first for axis, first in zip(box, self.corner, strict=True))]
        equations = [
            devito.Eq(u.forward, u + self.memory * (u - u.backward) + self.gain * laplacian),
            devito.Eq(driven, driven + self.signal * self.forcing),
        ]
        # Rotating buffers keep the fluxes in the cache.
        self.operator = devito.Operator(equations, subs=grid.spacing_map, opt=("advanced", {"cire-rotate": True}))
        self.held_bytes = sum(array.nbytes for array in arrays)

    def _tune(self) -> None:
        self.set_up()
        threads = {"nthreads": len(os.sched_getaffinity(0))}
        self.operator.apply(time_m=0, time_M=5, autotune=("aggressive", "destructive"), **threads)
        tuned = self.operator._state["autotuning"][-1]["tuned"]
        self.blocks = {name: int(size) for name, size in tuned.items()} | threads


def _sponge(size: int, width: int) -> np.ndarray:
    nodes = np.arange(-width, size + width, dtype=np.float32)
    return (np.maximum(-nodes, nodes - (size - 1)).clip(0) / (width + 1)) ** 2


def _flux_term(u: devito.TimeFunction, rho: devito.Function, axis: devito.Dimension) -> devito.Derivative:
    """d/dx (du/dx / rho), with the flux midway between nodes."""
    half = axis.spacing / 2
    flux = devito.Derivative(u, axis, x0=axis + half, fd_order=ORDER) * 2 / (rho + rho.subs(axis, axis + axis.spacing))
    return devito.Derivative(flux, axis, x0=axis - half, fd_order=ORDER)

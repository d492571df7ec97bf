"""Many sources, receivers and frequencies on one model."""

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import joblib
import numpy as np
import torch
import torch.utils.checkpoint

from neuralhelm.discretisation.medium import Medium, MediumOptions, PerAxis
from neuralhelm.discretisation.points import Points
from neuralhelm.discretisation.problem import HelmholtzProblem
from neuralhelm.linalg.adjoint import solve_differentiably
from neuralhelm.solvers.choice import Request
from neuralhelm.solvers.kinds import Workload
from neuralhelm.solvers.solver import Solver, Stopping
from neuralhelm.solvers.systems import system_to_solve
from neuralhelm.solvers.volume_choice import require_room_to_solve
from neuralhelm.support.chunks import fill_in_chunks
from neuralhelm.support.files import PathLike
from neuralhelm.support.folders import Folder, Output, locked_folder
from neuralhelm.support.inputs import (
    Numbers,
    axes_in_words,
    read_array,
    read_finite,
    read_positive,
    refuse_gradient,
    with_history,
)
from neuralhelm.support.memory import available_bytes
from neuralhelm.support.progress import progress_bar

# Finite differences of a solve that stops at 1e-7 would be noise.
_RTOL, _RTOL_FOR_TENSORS = 1e-7, 1e-10
# A group's right-hand sides, and its fields after the scheme's weights.
_RESULTS_HELD = 16
# Another process sets up again for each chunk, so its chunks are long.
_SOURCES_IN_A_CHUNK, _SOURCES_IN_A_REMOTE_CHUNK = 32, 256


def simulate_survey(
    speed: Numbers,
    *,
    sources: Numbers,
    receivers: Numbers,
    frequencies: Numbers,
    spacing: PerAxis,
    amplitudes: Numbers = 1,
    architecture: str = "auto",
    rtol: float | None = None,
    n_jobs: int | None = None,
    path: PathLike | None = None,
    device: str | torch.device = "auto",
    verbose: bool = True,
    **options: Unpack[MediumOptions],
) -> Any:
    """The field of each point source at its receivers, for each frequency.

    Parameters
    ----------
    speed, spacing
        As for `HelmholtzProblem`, in two dimensions or three.
    sources : array_like of shape (source, axis)
        (z, x) or (z, y, x).
    receivers : array_like of shape (receiver, axis), or (source, receiver, axis) if each source has its own
    frequencies : array_like
    amplitudes : complex array_like, default=1
        One number, one for each frequency or each source, or of shape (frequency, source).
    architecture : str, default="auto"
        As for `NeuralHelmholtzPreconditioner`. "auto" factors if there are enough sources to pay for it.
    rtol : float, optional
        1e-7, or 1e-10 for a model that is a tensor.
    n_jobs : int, optional
        Workers for joblib, under any of its back ends. A run that autograd follows stays in this process.
    path : folder, optional
        Write ``data.npy`` there as it is made, and return it as a read-only memory map. The same call again resumes.
        A run waits for any other that is writing there.
    device : str or torch.device, default="auto"
    verbose : bool, default=True
        Whether to show a progress bar once a second has passed.
    **options
        `density`, `quality`, `boundary`, `scheme`, `layer_width` and `bloch_phase`, as for `HelmholtzProblem`.

    Returns
    -------
    complex128 array of shape (frequency, source, receiver)
        A tensor if the model or the amplitudes are, which autograd can follow back to them.

    Examples
    --------
    >>> geometry = {"sources": [(50, 100), (50, 300)], "receivers": [(50, x) for x in range(0, 400, 50)], "spacing": 10}
    >>> speed = torch.full((20, 41), 1500.0, requires_grad=True)
    >>> data = simulate_survey(speed, frequencies=[5, 10, 15], verbose=False, **geometry)
    >>> data.abs().square().sum().backward()
    >>> data.shape, speed.grad.shape
    (torch.Size([3, 2, 8]), torch.Size([20, 41]))
    """
    medium = Medium.of("simulate_survey", speed, spacing, options)
    tensors = [*medium.tensors, amplitudes] if isinstance(amplitudes, torch.Tensor) else medium.tensors
    if rtol is None:
        rtol = _RTOL_FOR_TENSORS if medium.tensors else _RTOL
    survey = Survey.read(medium, sources, receivers, frequencies, architecture, rtol, device)
    # A saved survey opens even if it could no longer be made.
    if path is None or not Folder(path).is_complete:
        survey.refuse_deaf_receivers()
        survey.require_room()
    factors = survey.read_amplitudes(amplitudes)
    is_followed = survey.problem(0).requires_grad
    if path is not None and (is_followed or factors.requires_grad):
        raise ValueError("path cannot be used with a tensor that requires a gradient, as a file keeps no history.")
    if is_followed:
        bands = progress_bar(range(survey.shape[0]), desc="Simulating", unit="frequency", verbose=verbose)
        data = torch.stack([Band(survey, band).record() for band in bands]) * factors[:, :, None]
    elif factors.requires_grad:
        data = torch.from_numpy(_fill(survey, np.ones(factors.shape), n_jobs, None, verbose)) * factors[:, :, None]
    else:
        array = _fill(survey, factors.numpy(), n_jobs, path, verbose)
        if not tensors:
            return array
        data = torch.from_numpy(np.require(array, requirements="W"))
    return data.to(tensors[0].device)


@dataclass(frozen=True, eq=False)
class Survey:
    """Checked arguments."""

    medium: Medium
    sources: np.ndarray
    receivers: np.ndarray
    frequencies: np.ndarray
    request: Request
    stopping: Stopping

    @classmethod
    def read(
        cls,
        medium: Medium,
        sources: Numbers,
        receivers: Numbers,
        frequencies: Numbers,
        architecture: str,
        rtol: float,
        device: str | torch.device,
    ) -> "Survey":
        """Refuse now all that any frequency or source would refuse later."""
        for name, values in (("sources", sources), ("receivers", receivers), ("frequencies", frequencies)):
            refuse_gradient(values, name)
        bands = np.atleast_1d(read_positive(frequencies, "frequencies"))
        if bands.ndim != 1 or not bands.size:
            raise ValueError(f"frequencies must be one or more numbers; got shape {bands.shape}.")
        shots, takers = np.atleast_2d(read_finite(sources, "sources"), read_finite(receivers, "receivers"))
        survey = cls(medium, shots, takers, bands, Request(architecture, device), Stopping(rtol))
        survey.problem(int(bands.argmin()))
        axes = survey.problem(int(bands.argmax())).discretisation.axes
        if shots.shape[1:] != (ndim := len(axes),) or not shots.size:
            raise ValueError(
                f"sources must be one or more {axes_in_words(ndim)}s, as speed is {ndim}-D; got shape {shots.shape}."
            )
        if takers.shape[:-2] not in ((), (len(shots),)) or takers.shape[-1] != ndim or not takers.size:
            raise ValueError(
                f"receivers must have shape (receiver, {ndim}), or ({len(shots)}, receiver, {ndim}) if each source has "
                f"its own; got {takers.shape}."
            )
        Points.read(shots, axes, "sources").refuse_free_surfaces(axes, "sources")
        Points.read(survey.all_receivers, axes, "receivers")
        return survey

    def refuse_deaf_receivers(self) -> None:
        axes = self.problem(0).discretisation.axes
        Points.read(self.all_receivers, axes).refuse_free_surfaces(axes, "receivers", "receiver")

    def require_room(self) -> None:
        """The layers, and so the grid, are largest at one end of the frequencies or the other."""
        for band in {int(self.frequencies.argmin()), int(self.frequencies.argmax())}:
            require_room_to_solve(self.problem(band), self.request.architecture)

    @property
    def all_receivers(self) -> np.ndarray:
        """As (receiver, axis), whichever sources they belong to."""
        return self.receivers.reshape(-1, self.receivers.shape[-1])

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.frequencies), len(self.sources), self.receivers.shape[-2]

    def problem(self, band: int) -> HelmholtzProblem:
        return HelmholtzProblem(frequency=self.frequencies[band], **vars(self.medium))

    def read_amplitudes(self, amplitudes: Numbers) -> torch.Tensor:
        """As (frequency, source)."""
        bands, shots, _ = self.shape
        values = with_history(amplitudes, read_finite(amplitudes, "amplitudes", allow_complex=True))
        if values.shape == (bands,) and bands > 1:
            if bands == shots:
                raise ValueError(
                    f"{bands} amplitudes could be one for each frequency or one for each source. Give them the shape "
                    f"({bands}, 1) or (1, {shots})."
                )
            values = values[:, None]
        if tuple(values.shape) not in ((), (1,), (shots,), *itertools.product((1, bands), (1, shots))):
            raise ValueError(
                f"amplitudes must be a number, or have shape ({bands},), ({shots},) or ({bands}, {shots}); got "
                f"{tuple(values.shape)}."
            )
        return values.expand(bands, shots)

    def without_history(self) -> "Survey":
        return dataclasses.replace(self, medium=self.medium.without_history())

    def with_speed(self, speed: Numbers) -> "Survey":
        return dataclasses.replace(self, medium=dataclasses.replace(self.medium, speed=speed))


class Band:
    """One frequency of a survey, set up to solve for so many of its sources, or else for all."""

    def __init__(self, survey: Survey, band: int, count: int | None = None) -> None:
        problem = survey.problem(band)
        self._survey, self._grid = survey, problem.discretisation
        self._size = math.prod(problem.grid_shape)
        self._matrix = self._grid.matrix_for_gradients() if problem.requires_grad else None
        if self._matrix:
            # The matrix, the gradient in it, and one group's share of that.
            self._grid.require_planes(3 * len(self._matrix.offsets), "A gradient")
        self._workload = Workload((count or len(survey.sources)) * (1 + problem.requires_grad), _RESULTS_HELD)
        self._solver = Solver(system_to_solve(problem, survey.request.architecture), survey.request, self._workload)

    def record(self, shots: range | None = None) -> torch.Tensor:
        """The data of unit sources, (source, receiver)."""
        shots, parts = shots or range(len(self._survey.sources)), []
        step = self._solver.group_size(self._workload)
        # The backward pass needs each field. Those for which there is no room to spare are solved for again.
        kept = available_bytes() / 4 / (32 * self._size) if self._grid.model.requires_grad else math.inf
        for first in range(0, len(shots), step):
            group = shots[first : first + step]
            if first + len(group) <= kept:
                parts.append(self._record_group(group))
            else:
                parts.append(torch.utils.checkpoint.checkpoint(self._record_group, group, use_reentrant=False))
        return torch.cat(parts)

    def _record_group(self, shots: range) -> torch.Tensor:
        grid, survey = self._grid, self._survey
        b = Points.read(survey.sources[shots], grid.axes).inject(grid)
        fields = solve_differentiably(
            partial(self._solver.solutions, stopping=survey.stopping), self._matrix, b, transposed=False
        )
        if survey.receivers.ndim == 2:
            return Points.read(survey.receivers, grid.axes).sample(grid, fields)
        places = survey.receivers[shots].reshape(-1, len(grid.axes))
        return Points.read(places, grid.axes).sample(grid, fields, own=True)


class _Chunks:
    """Rows of the data as (frequency * source, receiver). Within one process it keeps the latest band's set-up."""

    def __init__(self, survey: Survey, amplitudes: np.ndarray, sources_per_set_up: int) -> None:
        self._arguments = survey, amplitudes, sources_per_set_up
        self._latest: dict[int, Band] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Chunks, self._arguments

    @torch.no_grad()
    def __call__(self, rows: range) -> list[np.ndarray]:
        survey, amplitudes, count = self._arguments
        band, first = divmod(rows.start, len(survey.sources))
        if (ready := self._latest.get(band)) is None:
            self._latest.clear()
            ready = self._latest[band] = Band(survey, band, count)
        shots = range(first, first + len(rows))
        return [ready.record(shots).numpy() * amplitudes[band, shots, None]]


def _fill(
    survey: Survey, amplitudes: np.ndarray, n_jobs: int | None, path: PathLike | None, verbose: bool
) -> np.ndarray:
    survey, (bands, shots, _), workers = survey.without_history(), survey.shape, joblib.effective_n_jobs(n_jobs)
    size = min(math.ceil(shots / math.ceil(workers / bands)), _SOURCES_IN_A_REMOTE_CHUNK)
    outputs = {"data": Output(survey.shape, np.complex128)}
    with locked_folder(path, verbose=verbose) as folder:
        if folder:
            # Saved folders hold these names and values, so they must stay as they are.
            geometry = {"sources": survey.sources, "receivers": survey.receivers, "frequencies": survey.frequencies}
            given = {"speed": survey.medium.speed} | geometry | vars(survey.medium)
            given |= {"amplitudes": amplitudes, "rtol": survey.stopping.rtol}
            folder.claim({name: _fingerprint(each) for name, each in given.items()}, outputs)
        return fill_in_chunks(
            _Chunks(survey, amplitudes, shots if workers == 1 else size),
            outputs,
            chunk_size=_SOURCES_IN_A_CHUNK if workers == 1 else size,
            leading_axes=2,
            n_jobs=n_jobs,
            folder=folder,
            accuracy=survey.stopping.rtol,
            unit="source",
            verbose=verbose,
        )[0]


def _fingerprint(value: Any) -> Any:
    """What tells a resumed run from another."""
    if value is None or isinstance(value, str | Mapping):
        return dict(value) if isinstance(value, Mapping) else value
    array = read_array(value, "An argument", allow_complex=True).astype(complex, order="C")
    return [*array.shape, hashlib.sha256(array.tobytes()).hexdigest()]

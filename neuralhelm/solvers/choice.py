"""Which method solves a matrix soonest, where, and for how many right-hand sides at once."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from neuralhelm.discretisation.problem import HelmholtzProblem
from neuralhelm.learning.weights import WeightFile
from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.cpu.simd import LANES
from neuralhelm.linalg.dissection import bytes_to_factor, factor_cost
from neuralhelm.linalg.stencil import Shape, Stencil, shape_in_words
from neuralhelm.linalg.system import SparseMatrix
from neuralhelm.solvers.methods import Kind
from neuralhelm.solvers.networks import LEARNED_ARCHITECTURES
from neuralhelm.support.devices import require_device, resolve_device
from neuralhelm.support.inputs import require_choice, require_count
from neuralhelm.support.memory import CPU, available_bytes

ARCHITECTURES = ("auto", "exact", *LEARNED_ARCHITECTURES)

# Up to this many unknowns, or this narrow, factoring costs no more than setting up the cycle.
_SMALL, _NARROW = 200 * 200, 128
# Up to this many unknowns, a GPU spends longer on launching its kernels than a CPU does on the work.
_QUICKER_ON_CPU = 300 * 300
# Right-hand sides are worked on in groups of about this many numbers, so memory does not grow with their count.
_NUMBERS_AT_ONCE = 2**22
# A volume's large fronts go through matrix products, which gain from wider blocks than the kernels take.
_BLOCK_IN_A_VOLUME = 32
# For each unknown: what a solve with factors holds for one right-hand side, and what its result takes.
_WORKING_BYTES, _RESULT_BYTES = 140, 16


@dataclass(frozen=True)
class Request:
    """What the user asked for. Without `weights`, the shipped ones are used."""

    architecture: str = "auto"
    device: Any = "auto"
    weights: WeightFile | None = None
    fine_tune_steps: int = 0
    verbose: bool = False

    def __post_init__(self) -> None:
        require_choice(self.architecture, "architecture", ARCHITECTURES)
        require_count(self.fine_tune_steps, "fine_tune_steps", least=0)
        require_device(self.device)


class Workload(NamedTuple):
    """How many right-hand sides will come, and how many of their solutions are held at one time."""

    sources: int = 1
    results_held: int = 1


class Choice(NamedTuple):
    """A learned method states its own reason."""

    kind: Kind
    reason: str = ""


def choose_method(matrix: Stencil | SparseMatrix, architecture: str, workload: Workload, *, on_cpu: bool) -> Choice:
    """The method to try first. The cycle may still object once it has read the medium, and any method may stall."""
    if architecture in LEARNED_ARCHITECTURES:
        _require_plane_grid(matrix, architecture)
        return Choice(Kind.LEARNED)
    if not isinstance(matrix, Stencil):
        hint = "fit finds one under any numbering from coordinates=, but only if they fill a full tensor grid"
        is_on_grid = matrix.grid_shape[0] > 1
        return Choice(
            Kind.QUICK_LU, "its rows couple nodes over four apart" if is_on_grid else f"the matrix has no grid; {hint}"
        )
    size = math.prod(matrix.grid_shape)
    if matrix.ndim == 3:
        _require_room_for_volume(
            matrix.grid_shape, matrix.reach, matrix.periodic, lambda: balance(matrix, torch.complex128, CPU).symmetric
        )
    if architecture == "exact":
        return Choice(Kind.DISSECTION, "it was asked for")
    if matrix.ndim == 3:
        return Choice(Kind.DISSECTION, "the cycle is for 2-D grids")
    if size <= _SMALL or min(matrix.grid_shape) <= _NARROW:
        return Choice(Kind.DISSECTION, f"the grid is {'small' if size <= _SMALL else 'narrow'}")
    if on_cpu and workload.sources >= _sources_that_pay_for_factors(size):
        # They replace a method that works, so they must surely fit: symmetric or not, and with a block to solve.
        factors = bytes_to_factor(matrix, symmetric=False, dtype=torch.complex128)
        if factors + _bytes_to_solve(size, LANES, workload.results_held) < available_bytes():
            return Choice(Kind.DISSECTION, f"that is quicker for {workload.sources} right-hand sides")
    return Choice(Kind.LEARNED)


def choose_device(device: Any, matrix: Stencil | SparseMatrix) -> Any:
    """The user's `device`, unless that is "auto" and a CPU is quicker."""
    # The work of factoring goes with the cube of the largest cut, which in a square grid is a side.
    size = math.prod(matrix.grid_shape)
    cut = size // max(matrix.grid_shape) if isinstance(matrix, Stencil) else 0
    return "cpu" if device == "auto" and max(size, cut**2) <= _QUICKER_ON_CPU else device


def choose_group_size(kind: Kind, shape: Shape, workload: Workload) -> int:
    """Factors are read once for a whole block of right-hand sides, so they get one if there is room for it."""
    size = math.prod(shape)
    fitting = max(1, _NUMBERS_AT_ONCE // size)
    if kind is not Kind.DISSECTION or workload.sources == 1:
        return fitting
    for block in (_BLOCK_IN_A_VOLUME, LANES) if len(shape) == 3 else (LANES,):
        if fitting >= block or _bytes_to_solve(size, block, workload.results_held) < available_bytes():
            return max(block, fitting - fitting % block)
    return fitting


def require_room_to_solve(problem: HelmholtzProblem) -> None:
    """Before its matrix is assembled."""
    if len(problem.grid_shape) == 3:
        axes = problem.discretisation.axes
        periodic, has_phase = [axis.periodic for axis in axes], any(axis.phase for axis in axes)
        _require_room_for_volume(problem.grid_shape, (1, 1, 1), periodic, lambda: not has_phase)


def _require_room_for_volume(
    shape: Shape, reach: Sequence[int], periodic: Sequence[bool], is_symmetric: Callable[[], bool]
) -> None:
    """Only factors solve a volume, so refuse one whose factors cannot fit, and name a grid of its shape that would."""
    free, symmetric = available_bytes(), False

    def needed(sides: Shape, *, on_cpu: bool = True) -> int:
        return factor_cost(
            sides, reach, periodic, symmetric=symmetric, dtype=torch.complex128, on_cpu=on_cpu
        ).peak_bytes

    def shrunk(longest: int) -> Shape:
        return tuple(max(1, side * longest // max(shape)) for side in shape)

    # Symmetry and a GPU take time to look into, so they count only if they must.
    if needed(shape) > free:
        symmetric = is_symmetric()
    if needed(shape) <= free or needed(shape, on_cpu=False) <= available_bytes(resolve_device("auto")):
        return
    # The rest is for the matrix and the fields.
    longest = bisect.bisect(range(1, max(shape)), 0.8 * free, key=lambda longest: needed(shrunk(longest)))
    raise MemoryError(
        f"Factoring a grid of {shape_in_words(shape)} unknowns needs about {needed(shape) / 1e9:.3g} GB, but "
        f"{free / 1e9:.3g} GB are free. About {shape_in_words(shrunk(longest))} would fit, absorbing layers included: "
        "use a coarser grid and a lower frequency, a smaller model, or a smaller layer_width."
    )


def _require_plane_grid(matrix: Stencil | SparseMatrix, architecture: str) -> None:
    if not isinstance(matrix, Stencil):
        raise ValueError(
            f"architecture={architecture!r} needs a matrix whose rows couple only nodes up to four apart on a grid. "
            "Give its coordinates, check grid_shape if you gave one, or use architecture='auto'."
        )
    if matrix.ndim != 2:
        raise ValueError(
            f"architecture={architecture!r} is for 2-D grids, but this one is {shape_in_words(matrix.grid_shape)}. "
            "Use architecture='auto'."
        )


def _sources_that_pay_for_factors(size: int) -> float:
    """Against the 2-D cycle, as measured on a CPU."""
    return 10 * (size / 1e6) ** 0.25


def _bytes_to_solve(size: int, at_once: int, results_held: int) -> int:
    return size * (_WORKING_BYTES * at_once + _RESULT_BYTES * results_held)

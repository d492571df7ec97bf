"""Which method solves a matrix soonest, where, and for how many right-hand sides at once."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from neuralhelm.learning.weights import WeightFile
from neuralhelm.linalg.cpu.simd import LANES
from neuralhelm.linalg.dissection import bytes_to_factor
from neuralhelm.linalg.stencil import Shape, Stencil, shape_in_words
from neuralhelm.linalg.system import SparseMatrix, SystemMatrix
from neuralhelm.solvers.kinds import LAYERED, TWO_GRID, Choice, Kind, Workload
from neuralhelm.solvers.networks import LEARNED_ARCHITECTURES
from neuralhelm.solvers.volume_choice import choose_for_volume
from neuralhelm.solvers.volumes import Volume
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


def choose_method(
    matrix: SystemMatrix, volume: Volume | None, architecture: str, workload: Workload, device: Any
) -> Choice:
    """The method to try first. The 2-D cycle may still object once it has read the medium, and any method may stall."""
    if architecture in LEARNED_ARCHITECTURES:
        _require_grid(matrix, architecture)
    if volume:
        return choose_for_volume(volume, architecture, workload, device)
    if architecture in LEARNED_ARCHITECTURES:
        return Choice(Kind.LEARNED)
    if not isinstance(matrix, Stencil):
        hint = "fit finds one under any numbering from coordinates=, but only if they fill a full tensor grid"
        is_on_grid = matrix.grid_shape[0] > 1
        return Choice(
            Kind.QUICK_LU, "its rows couple nodes over four apart" if is_on_grid else f"the matrix has no grid; {hint}"
        )
    size = math.prod(matrix.grid_shape)
    if architecture == "exact":
        return Choice(Kind.DISSECTION, "it was asked for")
    if size <= _SMALL or min(matrix.grid_shape) <= _NARROW:
        return Choice(Kind.DISSECTION, f"the grid is {'small' if size <= _SMALL else 'narrow'}")
    if resolve_device(device) == CPU and workload.sources >= _sources_that_pay_for_factors(size):
        # They replace a method that works, so they must surely fit: symmetric or not, and with a block to solve.
        factors = bytes_to_factor(matrix, symmetric=False, dtype=torch.complex128)
        if factors + _bytes_to_solve(size, LANES, workload.results_held) < available_bytes():
            return Choice(Kind.DISSECTION, f"that is quicker for {workload.sources} right-hand sides")
    return Choice(Kind.LEARNED)


def choose_device(device: Any, matrix: SystemMatrix) -> Any:
    """The user's `device`, unless that is "auto" and a CPU is quicker."""
    # The work of factoring goes with the cube of the largest cut, which in a square grid is a side.
    size = math.prod(matrix.grid_shape)
    cut = 0 if isinstance(matrix, SparseMatrix) else size // max(matrix.grid_shape)
    return "cpu" if device == "auto" and max(size, cut**2) <= _QUICKER_ON_CPU else device


def choose_group_size(kind: Kind, shape: Shape, workload: Workload) -> int:
    """Factors are read once for a whole block of right-hand sides, so they get one if there is room for it."""
    size = math.prod(shape)
    fitting = max(1, _NUMBERS_AT_ONCE // size)
    if kind not in (Kind.DISSECTION, Kind.FACTORED_CYCLE) or workload.sources == 1:
        return fitting
    for block in (_BLOCK_IN_A_VOLUME, LANES) if len(shape) == 3 else (LANES,):
        if fitting >= block or _bytes_to_solve(size, block, workload.results_held) < available_bytes():
            return max(block, fitting - fitting % block)
    return fitting


def _require_grid(matrix: SystemMatrix, architecture: str) -> None:
    if isinstance(matrix, SparseMatrix):
        raise ValueError(
            f"architecture={architecture!r} needs a matrix whose rows couple only nodes up to four apart on a grid. "
            "Give its coordinates, check grid_shape if you gave one, or use architecture='auto'."
        )
    wanted = 3 if architecture == LAYERED else 2
    if architecture != TWO_GRID and matrix.ndim != wanted:
        raise ValueError(
            f"architecture={architecture!r} is for {wanted}-D grids, but this one is "
            f"{shape_in_words(matrix.grid_shape)}. Use architecture='auto'."
        )


def _sources_that_pay_for_factors(size: int) -> float:
    """Against the 2-D cycle, as measured on a CPU."""
    return 10 * (size / 1e6) ** 0.25


def _bytes_to_solve(size: int, at_once: int, results_held: int) -> int:
    return size * (_WORKING_BYTES * at_once + _RESULT_BYTES * results_held)

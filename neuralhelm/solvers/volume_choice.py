"""Which method solves a volume soonest, and how long to bear with one before trying the next."""

import bisect
import math
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from neuralhelm.discretisation.problem import HelmholtzProblem
from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.dissection import factor_cost
from neuralhelm.linalg.krylov import Patience
from neuralhelm.linalg.stencil import Shape, shape_in_words
from neuralhelm.solvers.kinds import TWO_GRID, VOLUME_KINDS, Choice, Kind, Workload
from neuralhelm.solvers.volume_costs import (
    READING,
    VECTOR_BYTES,
    Cost,
    cost_of_factors,
    directions_to_keep,
    is_worth_coarsening,
    iterative_costs,
)
from neuralhelm.solvers.volumes import SHORTEST_SIDE, Volume
from neuralhelm.support.devices import resolve_device
from neuralhelm.support.memory import CPU, available_bytes

_TOLERANCE = 1e-7
# With no method left to try, one that would need more iterations than this has stalled.
_MOST_ITERATIONS = 1000
HOPELESS_RATE = _TOLERANCE ** (1 / _MOST_ITERATIONS)
# A method may take this many times the iterations that were expected, and this share of those that are left.
_LEEWAY, _SHARE_OF_ITERATIONS = 1.5, 0.6
# Progress is judged over at least so many iterations, and at most so many.
_SHORTEST_WINDOW, _LONGEST_WINDOW = 4, 30


def choose_for_volume(volume: Volume, architecture: str, workload: Workload, device: Any) -> Choice:
    matrix = volume.matrix
    if architecture in VOLUME_KINDS.values():
        if min(matrix.grid_shape) < SHORTEST_SIDE:
            raise ValueError(
                f"architecture={architecture!r} needs at least {SHORTEST_SIDE} nodes along each axis, but the grid is "
                f"{shape_in_words(matrix.grid_shape)}. Use architecture='auto'."
            )
    elif reason := _reason_to_factor(volume, architecture, workload):
        is_symmetric = cache(lambda: balance(matrix, torch.complex128, CPU).symmetric)
        _require_room_to_factor(matrix.grid_shape, matrix.reach, matrix.periodic, is_symmetric)
        return Choice(Kind.DISSECTION, reason)
    costs = _costs(volume, architecture, workload)
    # If nothing fits, the leanest method says how much it lacks.
    kind = next(iter(_that_fit(costs, workload, device)), min(costs, key=lambda kind: costs[kind].peak_bytes))
    count = "this grid" if workload.sources == 1 else f"{workload.sources} right-hand sides"
    return Choice(kind, f"that is quicker for {count}" if kind.is_exact else "")


def next_for_volume(
    volume: Volume, architecture: str, workload: Workload, tried: Collection[Kind], device: Any
) -> Kind | None:
    """The quickest method that fits, of those that have not been tried."""
    if architecture == "exact" or min(volume.matrix.grid_shape) < SHORTEST_SIDE:
        return None
    fitting = _that_fit(_costs(volume, architecture, workload), workload, device)
    return next((kind for kind in fitting if kind not in tried), None)


def patience_for_volume(volume: Volume, kind: Kind, following: Kind | None, workload: Workload, left: int) -> Patience:
    """A method has stalled once the `following` one would be done sooner, or would lack its share of what is `left`."""
    costs, iterations, most = _costs(volume, None, workload), float(_MOST_ITERATIONS), math.inf
    if following:
        # What slows one iterative method mostly slows the next too, unless the first was merely too plain.
        doubt = 1 if following.is_exact or kind is Kind.PLAIN else 3
        affordable = doubt * costs[following].seconds(workload) / (workload.sources * costs[kind].iteration)
        most = _SHARE_OF_ITERATIONS * left
        iterations = max(1, min(max(affordable, _LEEWAY * costs[kind].iterations), most))
    window = int(min(max(iterations / 5, _SHORTEST_WINDOW), _LONGEST_WINDOW))
    return Patience(_TOLERANCE ** (1 / iterations), window, most)


def restart_for_volume(volume: Volume, kind: Kind, unknowns: int, device: torch.device) -> int:
    cycles = _costs(volume, None, Workload())[kind].iterations if VOLUME_KINDS[kind] == TWO_GRID else math.inf
    return directions_to_keep(cycles, available_bytes(device), unknowns)


def require_room_to_solve(problem: HelmholtzProblem, architecture: str) -> None:
    """Before its matrix is assembled."""
    shape, grid = problem.grid_shape, problem.discretisation
    if len(shape) == 3 and architecture == "exact":
        periodic, has_phase = [axis.periodic for axis in grid.axes], any(axis.phase for axis in grid.axes)
        _require_room_to_factor(shape, (1, 1, 1), periodic, lambda: not has_phase)
    elif len(shape) == 3:
        each = torch.complex128.itemsize * grid.fewest_planes + VECTOR_BYTES
        _require_room("Solving on", shape, lambda sides: each * math.prod(map(float, sides)))


def _reason_to_factor(volume: Volume, architecture: str, workload: Workload) -> str | None:
    """One that holds without a look at the medium."""
    if architecture == "exact":
        return "it was asked for"
    if min(volume.matrix.grid_shape) < SHORTEST_SIDE:
        return "the grid is thin"
    return "the grid is small" if _cost_of_exact(volume, True, workload).seconds(workload) < 2 * READING else None


def _cost_of_exact(volume: Volume, symmetric: bool, workload: Workload) -> Cost:
    matrix = volume.matrix
    return cost_of_factors(matrix.grid_shape, matrix.reach, matrix.periodic, symmetric, torch.complex128, workload)


@np.errstate(all="ignore")
def _costs(volume: Volume, architecture: str | None, workload: Workload) -> dict[Kind, Cost]:
    """Of the methods that the architecture may use, or of all."""
    overview = volume.overview
    costs = iterative_costs(overview, workload)
    if architecture in VOLUME_KINDS.values():
        return {kind: cost for kind, cost in costs.items() if VOLUME_KINDS[kind] == architecture}
    if architecture and not is_worth_coarsening(overview):
        del costs[Kind.CYCLE], costs[Kind.FACTORED_CYCLE]
    return costs | {Kind.DISSECTION: _cost_of_exact(volume, overview.reading.balanced.symmetric, workload)}


def _that_fit(costs: dict[Kind, Cost], workload: Workload, device: Any) -> list[Kind]:
    """The quickest first. Under the device "auto", what a GPU cannot hold moves to the CPU."""
    free = max(map(available_bytes, {resolve_device(device), *([CPU] if device == "auto" else [])}))
    fitting = [kind for kind, cost in costs.items() if cost.peak_bytes < free]
    return sorted(fitting, key=lambda kind: costs[kind].seconds(workload))


def _require_room_to_factor(
    shape: Shape, reach: Sequence[int], periodic: Sequence[bool], is_symmetric: Callable[[], bool]
) -> None:
    def needed(sides: Shape, symmetric: bool, *, on_cpu: bool = True) -> int:
        return factor_cost(
            sides, reach, periodic, symmetric=symmetric, dtype=torch.complex128, on_cpu=on_cpu
        ).peak_bytes

    # Symmetry and a GPU take time to look into, so they count only if they must.
    free = available_bytes()
    if needed(shape, False) <= free or needed(shape, is_symmetric()) <= free:
        return
    if needed(shape, is_symmetric(), on_cpu=False) > available_bytes(resolve_device("auto")):
        _require_room("Factoring", shape, lambda sides: needed(sides, is_symmetric()))


def _require_room(job: str, shape: Shape, needed: Callable[[Shape], float]) -> None:
    """Refuse a grid that cannot fit, and name one of its shape that would."""

    def shrunk(longest: int) -> Shape:
        return tuple(max(1, side * longest // max(shape)) for side in shape)

    if needed(shape) <= (free := available_bytes()):
        return
    # The rest is for the matrix and the fields.
    longest = bisect.bisect(range(1, max(shape)), 0.8 * free, key=lambda longest: needed(shrunk(longest)))
    raise MemoryError(
        f"{job} a grid of {shape_in_words(shape)} unknowns needs about {needed(shape) / 1e9:.3g} GB, but "
        f"{free / 1e9:.3g} GB are free. About {shape_in_words(shrunk(longest))} would fit, absorbing layers included: "
        "use a coarser grid and a lower frequency, a smaller model, or a smaller layer_width."
    )

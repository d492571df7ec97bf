"""What each method would cost on a volume. Times are as measured on two CPU cores; only their ratios matter."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from neuralhelm.linalg.krylov import RESTART
from neuralhelm.linalg.stencil import Shape
from neuralhelm.multigrid.volume.overview import Overview
from neuralhelm.solvers.kinds import Kind, Workload

_NANOSECOND = 1e-9
# In seconds: reading any volume, and making any coarse grid.
READING, _COARSENING = 0.03, 0.03
# In nanoseconds: for a complex multiplication in factoring, and for each unknown besides.
_FACTORING, _FACTORING_BASE = 0.11, 2500
# In nanoseconds: for a byte of factors, in a solve for one right-hand side and for each one of a block.
_SUBSTITUTION, _SUBSTITUTION_IN_A_BLOCK = 0.08, 0.016
# In nanoseconds an unknown: a Krylov step's work on vectors, both transfers, and making the gates or the coarse grid.
_KRYLOV, _TRANSFERS, _GATES, _COARSE_GRID = 8, 5, 30, 150
# In seconds: the calls of one solve and one product, however small.
_CALLS = 3e-4
# A coarse grid with more than this share of the unknowns does not repay its errors.
_LARGEST_COARSE_SHARE = 0.6
# Beyond this ratio of stiffnesses within a plane, all but a plain solve take about so many times the iterations.
_HARDEST_JUMP, _HOPELESS = 6, 100
# In bytes an unknown: a direction with its image, and all the other vectors of a solve.
_BASIS_BYTES, VECTOR_BYTES = 16, 88
# In bytes: what finding the modes of an axis holds for each pair of its nodes.
_MODES_BYTES = 120
_FEWEST_DIRECTIONS, _FEW_DIRECTIONS, _FEW_CYCLES = 2, 4, 6.5


class Cost(NamedTuple):
    """Seconds for the set-up and for an iteration, the iterations to 1e-7, and the bytes that the method adds."""

    set_up: float
    iteration: float
    iterations: float
    peak_bytes: float

    def seconds(self, workload: Workload) -> float:
        return self.set_up + workload.sources * self.iterations * self.iteration


def cost_of_factors(
    shape: Shape,
    reach: Sequence[int],
    periodic: Sequence[bool],
    symmetric: bool,
    dtype: torch.dtype,
    workload: Workload,
) -> Cost:
    """By a fit to the dissection's own figures, which would take longer to work out than a small volume to solve."""
    (short, middle, long), nodes, thickness = sorted(map(float, shape)), math.prod(shape), max(reach)
    cuts, copies = short * nodes, 1 if symmetric else 2
    flatness = 1 - (short**2 / (middle * long)) ** (1 / 3)
    multiplications = copies * 1.75 ** sum(periodic) * thickness**3 * short * middle * cuts * (3.3 + 6.5 * flatness)
    entries = (
        copies
        * 1.3 ** sum(periodic)
        * thickness**2
        * cuts
        * (11 + 5 * math.log2(middle / short) + 4 * (1 - middle / long))
    )
    substitution = max(_SUBSTITUTION / workload.sources, _SUBSTITUTION_IN_A_BLOCK) * entries * dtype.itemsize
    set_up = _FACTORING * multiplications + _FACTORING_BASE * nodes
    # The fronts are in double precision, and the stencil is expanded and balanced first.
    peak = entries * (dtype.itemsize + 16) / 2 + 32 * math.prod(2 * each + 1 for each in reach) * nodes
    return Cost(set_up * _NANOSECOND, substitution * _NANOSECOND, 1, peak)


def iterative_costs(overview: Overview, workload: Workload) -> dict[Kind, Cost]:
    balanced, shape, coarse_shape = overview.reading.balanced, overview.reading.shape, overview.coarse_shape
    nodes, coarse_nodes = math.prod(shape), math.prod(coarse_shape)
    phase, stiffness = overview.mismatch(overview.axis)
    sponge, obstacles = overview.sponge_mismatch, overview.has_obstacles
    # However little phase a contrast adds up to, it takes some steps.
    contrast = min(overview.contrast, 0.05)
    # Between walls, a wave crosses the grid again and again.
    phase *= 1 + 0.5 * sum(profile.is_closed for profile in overview.reading.profiles)
    scattering = phase * (1 + phase / 4) * (1 + 6 * stiffness)
    # A plain solve's steps count the phase that its background misses. Those with materials count reflections.
    plain_steps = (
        4 + 3 * math.sqrt(phase) + 4 * scattering + 250 * contrast + 60 * stiffness + 22 * sponge + 15 * obstacles
    )
    steps = 3.5 + 1.2 * scattering + 80 * contrast + 15 * stiffness + 14 * sponge + 15 * obstacles
    cycles = 4 + 15 * stiffness + 2 * (max(overview.turns) > 0.7) + 6 * obstacles
    if overview.jump > _HARDEST_JUMP:
        steps, cycles = _HOPELESS * steps, _HOPELESS * cycles

    def solve_and_product(shape: Shape, planes: int) -> float:
        return (
            _CALLS
            + (overview.solve_nanoseconds(overview.axis, shape) + 1 + planes / 4) * math.prod(shape) * _NANOSECOND
        )

    fine, coarse = solve_and_product(shape, len(balanced.stencil.offsets)), solve_and_product(coarse_shape, 18)
    krylov, vectors = _KRYLOV * nodes * _NANOSECOND, (VECTOR_BYTES + _BASIS_BYTES * _FEWEST_DIRECTIONS) * nodes
    modes = overview.modes_nanoseconds(overview.axis, shape) * _NANOSECOND
    vectors += _MODES_BYTES * sum(side**2 for dim, side in enumerate(shape) if dim != overview.axis)
    costs = {
        Kind.PLAIN: Cost(modes, fine + krylov, plain_steps, vectors),
        Kind.MATERIALS: Cost(modes + _GATES * nodes * _NANOSECOND, 3 * fine + krylov, steps, vectors),
    }

    set_up = 1.2 * modes + _COARSENING + _COARSE_GRID * coarse_nodes * _NANOSECOND
    cycle = 2.2 * fine + krylov + _TRANSFERS * nodes * _NANOSECOND
    inner = (3 * coarse + _KRYLOV * coarse_nodes * _NANOSECOND) * (1 + steps / cycles)
    coarse_bytes = (27 * 8 + VECTOR_BYTES + _BASIS_BYTES * RESTART) * coarse_nodes
    costs[Kind.CYCLE] = Cost(set_up, cycle + inner, cycles, vectors + coarse_bytes)
    factors = cost_of_factors(
        coarse_shape, (1, 1, 1), balanced.stencil.periodic, balanced.symmetric, torch.complex64, workload
    )
    costs[Kind.FACTORED_CYCLE] = Cost(
        set_up + factors.set_up, cycle + factors.iteration, cycles, vectors + factors.peak_bytes
    )
    return costs


def is_worth_coarsening(overview: Overview) -> bool:
    return math.prod(overview.coarse_shape) <= _LARGEST_COARSE_SHARE * math.prod(overview.reading.shape)


def directions_to_keep(cycles: float, free_bytes: float, unknowns: int) -> int:
    """A method that needs few `cycles` has little use for the earlier ones."""
    most = _FEW_DIRECTIONS if cycles <= _FEW_CYCLES else RESTART
    return int(min(max((0.9 * free_bytes / unknowns - VECTOR_BYTES) / _BASIS_BYTES, _FEWEST_DIRECTIONS), most))

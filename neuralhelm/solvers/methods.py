"""The ways to invert a matrix."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch

from neuralhelm.learning.loop import train
from neuralhelm.learning.losses import Builder, Example, require_no_worse
from neuralhelm.learning.weights import WeightFile
from neuralhelm.linalg.balancing import Balanced, balance
from neuralhelm.linalg.cuda.graphs import Replayed
from neuralhelm.linalg.direct import GridInverse, SparseInverse
from neuralhelm.linalg.dispatch import use_triton
from neuralhelm.linalg.equilibration import EvenInverse, EvenMatrix, evened
from neuralhelm.linalg.krylov import Inverse
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.linalg.system import SparseMatrix, System, SystemMatrix
from neuralhelm.linalg.vectors import combine, rescaled
from neuralhelm.mgcfnn.configuration import shipped_name
from neuralhelm.mgcfnn.network import PaperNetwork
from neuralhelm.mgcfnn.problem import PaperMedium
from neuralhelm.multigrid.coarsening import Coarsening
from neuralhelm.multigrid.layout import choose_layout
from neuralhelm.multigrid.network import SetupNetwork
from neuralhelm.multigrid.volume.network import LayerNetwork
from neuralhelm.solvers.kinds import LAYERED, TWO_GRID, Kind
from neuralhelm.solvers.networks import (
    Network,
    cycle_builder,
    loss_for,
    network_from,
    paper_builder,
    shipped_weights,
    weights_of,
)
from neuralhelm.solvers.volumes import Volume
from neuralhelm.support.memory import CPU, require_memory

FINE_TUNING_RATE = 2e-4
# For each node: what autograd keeps of the layered solves in one loss.
_TRAINING_BYTES = 2500


@dataclass(frozen=True, eq=False)
class Method:
    """An inverse, and the matrix on the same device."""

    inverse: Inverse
    matrix: SystemMatrix
    device: torch.device

    @cached_property
    def transposed_matrix(self) -> SystemMatrix:
        return self.matrix.transposed()

    def matrix_for(self, transposed: bool) -> SystemMatrix:
        return self.transposed_matrix if transposed else self.matrix

    @cached_property
    def with_even_rows(self) -> tuple[EvenMatrix, EvenInverse] | None:
        return evened(self.matrix, self.inverse)

    @cached_property
    def transposed_with_even_rows(self) -> tuple[EvenMatrix, EvenInverse] | None:
        return evened(self.transposed_matrix, self.inverse)


@dataclass(frozen=True)
class Repeated:
    """A method applied twice, the second time to the first's residual in double precision.

    A step of SciPy's ``gmres`` costs about as much as a two-grid cycle, so half the steps at twice the cycles take the
    same time. They need half the memory, and the map is nearer to linear, which makes the count steadier.
    """

    method: Method
    dtype: torch.dtype = torch.complex128

    def apply(self, fields: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        inverse, ones = self.method.inverse, np.ones((len(fields), 2))
        matrix = self.method.matrix_for(transposed)
        first = inverse.apply(rescaled(fields, ones[:, 0], inverse.dtype), transposed)
        second = inverse.apply(matrix.apply(first, base=fields, sign=-1), transposed)
        return combine([first, second], ones, dtype=self.dtype)[0]


@dataclass(frozen=True)
class Learned:
    """An iterative method with its network's weights, a phrase about it, and how the matrix is new to it."""

    method: Method
    weights: WeightFile | None
    summary: str
    departures: list[str]


class UnsuitableError(Exception):
    """The two-grid cycle would be a poor choice for this matrix; the message says why."""


def build_exact(kind: Kind, system: System, device: torch.device) -> Method:
    matrix = system.matrix
    if kind is Kind.DISSECTION:
        assert not isinstance(matrix, SparseMatrix)
        return Method(GridInverse(matrix.expanded(), device), matrix.to(device), device)
    return Method(SparseInverse(matrix.to_csr(), quick=kind is Kind.QUICK_LU), matrix, CPU)


# Fine-tuning and the adjoints of the paper's networks need tensors that autograd may use.
@torch.inference_mode(False)
def build_learned(
    matrix: Stencil,
    architecture: str,
    weights: WeightFile | None,
    device: torch.device,
    *,
    insist: bool,
    fine_tune_steps: int = 0,
    verbose: bool = False,
) -> Learned:
    """Set a network up for a 2-D matrix. Unless told to `insist`, refuse one that the cycle is not meant for."""
    if weights and weights.architecture == LAYERED:
        raise ValueError(f"The weights are for {LAYERED!r}, which is for 3-D grids, but this one is 2-D.")
    balanced, copies = balance(matrix, torch.complex64, device, approximately=True), 8 if fine_tune_steps else 1
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        if architecture == TWO_GRID:
            ready = _prepare_cycle(balanced, weights, device, copies, insist)
        else:
            ready = _prepare_paper_network(balanced, architecture, weights, device, copies)
        example, weights, summary = Example(matrix.to(device), ready.build), ready.weights, ready.summary
        if fine_tune_steps:
            weights = _fine_tune(ready.network, example, fine_tune_steps, verbose, ready.departures)
            summary += "; fine-tuned on this matrix"
        departures = [each for each in ready.departures if each not in weights.notes.get("learned", "")]
        ready.network.requires_grad_(False)
        inverse = ready.build()
        if architecture == TWO_GRID and device.type == "cuda" and use_triton(balanced.stencil.coefficients):
            inverse = Replayed(inverse)
        return Learned(Method(inverse, example.matrix, device), weights, summary, departures)


# A matrix that is no wave equation may overflow here. Its method then stalls, and is replaced.
@np.errstate(all="ignore")
@torch.inference_mode(False)
def build_for_volume(
    volume: Volume,
    kind: Kind,
    weights: WeightFile | None,
    device: torch.device,
    *,
    fine_tune_steps: int = 0,
    verbose: bool = False,
) -> Learned:
    """Weights for a 2-D network have no use here, and the shipped ones take their place."""
    placed, summary, solves = volume.on(device), volume.summary(kind), None
    weights = weights if weights and weights.architecture == LAYERED else None
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        if level := placed.materials(kind):
            network, weights = _network(LAYERED, weights, device, is_shared=not fine_tune_steps)
            assert isinstance(network, LayerNetwork)
            if fine_tune_steps and level.features.familiarity:
                require_memory(_TRAINING_BYTES * math.prod(level.stencil.grid_shape), "Fine-tuning", device)
                weights = _fine_tune(network, level.example(network), fine_tune_steps, verbose)
                summary += "; fine-tuned on this matrix"
            solves = level.solves(network)
        method = Method(placed.inverse(kind, solves), volume.matrix.to(device), device)
        return Learned(method, weights if level else None, summary, [])


class _Prepared(NamedTuple):
    """A network, and the analysis of a matrix from which it builds an inverse."""

    network: Network
    build: Builder
    weights: WeightFile
    summary: str
    departures: list[str]


def _prepare_cycle(
    balanced: Balanced, weights: WeightFile | None, device: torch.device, copies: int, insist: bool
) -> _Prepared:
    layout, nodes = choose_layout(balanced), math.prod(balanced.stencil.grid_shape)
    if layout.objection and not insist:
        raise UnsuitableError(layout.objection)
    # The Krylov basis and the smoother's planes on the fine grid, the network's work on the coarse one.
    require_memory(copies * (220 * nodes + 900 * math.prod(layout.coarse_shape)), "The two-grid cycle", device)
    network, weights = _network(TWO_GRID, weights, device, is_shared=copies == 1)
    assert isinstance(network, SetupNetwork)
    return _Prepared(network, cycle_builder(network, Coarsening(balanced, layout)), weights, layout.summary, [])


def _network(
    name: str, weights: WeightFile | None, device: torch.device, *, is_shared: bool
) -> tuple[Network, WeightFile]:
    """One copy of a shipped network serves every fit that does not train it."""
    chosen = weights or shipped_weights(name)
    return _shipped_network(name, device) if is_shared and not weights else network_from(chosen).to(device), chosen


@cache
def _shipped_network(name: str, device: torch.device) -> Network:
    return network_from(shipped_weights(name)).to(device)


def _prepare_paper_network(
    balanced: Balanced, architecture: str, weights: WeightFile | None, device: torch.device, copies: int
) -> _Prepared:
    medium, nodes = PaperMedium.of(balanced), math.prod(balanced.stencil.grid_shape)
    weights = weights or shipped_weights(shipped_name(architecture, medium.points_per_wavelength))
    network = network_from(weights).to(device)
    assert isinstance(network, PaperNetwork)
    require_memory(220 * nodes + copies * network.bytes_for(nodes), f"The network {architecture}", device)
    points = network.configuration.points_per_wavelength
    summary = f"its weights are for {points:g} points per wavelength"
    return _Prepared(
        network, paper_builder(network, medium, balanced.scaling), weights, summary, medium.departures(points)
    )


def _fine_tune(
    network: Network, example: Example, steps: int, verbose: bool, departures: Sequence[str] = ()
) -> WeightFile:
    loss, rng = loss_for(network), np.random.default_rng(0)
    stream = (loss(example, rng) for _ in itertools.count())
    history = train(network, lambda _: stream, learning_rate=FINE_TUNING_RATE, max_steps=steps, verbose=verbose)
    require_no_worse(history)
    # A network that halves the residual has learned what was new to it.
    learned = "; ".join(departures) if history[-1] < math.log(0.5) else ""
    return weights_of(network, {"start": "weights", "steps": str(steps), "learned": learned})

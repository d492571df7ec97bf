"""Endless streams of losses on random matrices, for each family of network."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import torch

from neuralhelm.discretisation.boundaries import SPONGE_WAVELENGTHS
from neuralhelm.learning.losses import Example, Loss
from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.grid_finding import read_stencil
from neuralhelm.linalg.system import SparseMatrix
from neuralhelm.mgcfnn.network import PaperNetwork
from neuralhelm.mgcfnn.problem import PaperMedium, paper_stencil
from neuralhelm.multigrid.coarsening import Coarsening
from neuralhelm.multigrid.layout import choose_layout
from neuralhelm.multigrid.network import SetupNetwork
from neuralhelm.multigrid.volume.network import LayerNetwork
from neuralhelm.solvers.kinds import Kind
from neuralhelm.solvers.networks import cycle_builder, paper_builder
from neuralhelm.solvers.systems import read_system
from neuralhelm.solvers.volumes import Volume
from neuralhelm.training.curriculum import random_matrix
from neuralhelm.training.media import Sampler
from neuralhelm.training.volumes import random_volume

# Making a matrix costs more than a step on it, so each is used about this often, from a pool of recent ones.
_USES, _POOL, _POOL_OF_VOLUMES = 8, 120, 48


def cycle_losses(
    network: SetupNetwork, loss: Loss, media: Sampler, rng: np.random.Generator, device: torch.device
) -> Iterator[torch.Tensor]:
    """On 2-D matrices of every kind that the cycle is chosen for."""

    def examples() -> Iterator[Example]:
        while True:
            matrix = read_stencil(*random_matrix(rng, media))
            assert matrix is not None
            balanced = balance(matrix, torch.complex64, device, approximately=True)
            layout = choose_layout(balanced)
            if not layout.objection:
                yield Example(matrix.to(device), cycle_builder(network, Coarsening(balanced, layout)))

    return _revisiting(examples(), loss, rng, _POOL)


def layered_losses(
    network: LayerNetwork, loss: Loss, rng: np.random.Generator, device: torch.device
) -> Iterator[torch.Tensor]:
    """On the level of a volume where the materials' solves would run."""

    def examples() -> Iterator[Example]:
        while True:
            problem, is_coarsened = random_volume(rng)
            matrix = read_system(problem, compact=True).matrix
            assert not isinstance(matrix, SparseMatrix)
            volume = Volume(matrix)
            level = volume.on(device).materials(Kind.CYCLE if is_coarsened else Kind.MATERIALS)
            if level and level.features.familiarity == 1:
                yield level.example(network)

    return _revisiting(examples(), loss, rng, _POOL_OF_VOLUMES)


def _revisiting(examples: Iterator[Example], loss: Loss, rng: np.random.Generator, kept: int) -> Iterator[torch.Tensor]:
    """Each new example's loss, and then those of some recent ones. Slow ones come back more often, up to a point."""
    pool: deque[Example] = deque(maxlen=kept)
    odds: deque[float] = deque(maxlen=kept)
    for example in examples:
        pool.append(example)
        odds.append(1.0)
        repeats = rng.choice(len(pool), min(_USES - 1, 12 * len(pool) // kept), p=np.array(odds) / sum(odds))
        for index in (-1, *repeats):
            value = loss(pool[index], rng)
            odds[index] = float(np.clip(np.nan_to_num(value.item()) + 3.6, 0.25, 1.2))
            yield value


def paper_losses(
    network: PaperNetwork, loss: Loss, media: Sampler, rng: np.random.Generator, device: torch.device, grid_size: int
) -> Iterator[torch.Tensor]:
    """On the paper's operator. Now and then its sponge and damping vary, as they do among users."""
    while True:
        # Sides that the levels do not divide are mirrored at the wall, which needs training too.
        shortfall = rng.integers(network.period, size=2) * (rng.random() < 0.5)
        ny, nx = np.maximum(grid_size - shortfall, 1).tolist()
        damping, sponge = 0.0, SPONGE_WAVELENGTHS
        if rng.random() < 0.2:
            damping, sponge = 0.03 * rng.random() ** 3, sponge * rng.uniform(0.6, 1.5)
        matrix = paper_stencil(media(rng, (ny, nx)), network.configuration.points_per_wavelength, damping, sponge)
        balanced = balance(matrix, torch.complex64, device)
        yield loss(Example(matrix.to(device), paper_builder(network, PaperMedium.of(balanced), balanced.scaling)), rng)

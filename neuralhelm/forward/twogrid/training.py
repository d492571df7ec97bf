"""The two-grid network's loss. It needs no solutions, only residuals."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from neuralhelm.forward.twogrid.coarsening import Coarsening
from neuralhelm.forward.twogrid.curriculum import random_matrix
from neuralhelm.forward.twogrid.cycle import TwoGridCycle
from neuralhelm.forward.twogrid.layout import choose_layout
from neuralhelm.forward.twogrid.network import Features, SetupNetwork, read_features
from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.reading import read_stencil
from neuralhelm.linalg.stencil import Stencil

_UNROLLED_STEPS = 4
# Making a matrix costs more than a step on it, so each is used about this often, from a pool of recent ones.
_USES, _POOL = 8, 120


@dataclass(frozen=True)
class Example:
    matrix: Stencil
    coarsening: Coarsening
    features: Features


def random_example(rng: np.random.Generator, device: torch.device) -> Example:
    """A random matrix that the cycle would be chosen for."""
    while True:
        matrix = read_stencil(*random_matrix(rng))
        assert matrix is not None
        balanced = balance(matrix, torch.complex64, device, approximately=True)
        layout = choose_layout(balanced)
        if layout.is_coarser and not layout.objection:
            coarsening = Coarsening(balanced, layout)
            single = Stencil(matrix.offsets, matrix.coefficients.to(device, torch.complex64))
            return Example(single, coarsening, read_features(coarsening))


def residual_loss(network: SetupNetwork, example: Example, rng: np.random.Generator) -> torch.Tensor:
    """The log of the mean factor by which a few minimal-residual steps shrink white noise."""

    def normalised(vector: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        length = torch.view_as_real(vector).square().sum().sqrt()
        return vector * (1 / length), length

    def without(vector: torch.Tensor, unit: torch.Tensor) -> torch.Tensor:
        return vector - torch.vdot(unit.flatten(), vector.flatten()) * unit

    cycle, planes = TwoGridCycle(example.coarsening, network, example.features), example.matrix.coefficients
    noise = rng.standard_normal((1, *planes.shape[1:], 2), np.float32)
    residual, _ = normalised(torch.view_as_complex(torch.from_numpy(noise)).to(planes.device))
    images: list[torch.Tensor] = []
    for _ in range(_UNROLLED_STEPS):
        image = example.matrix.apply(cycle.apply(residual))
        for earlier in images:
            image = without(image, earlier)
        images.append(normalised(image)[0])
        residual = without(residual, images[-1])
    return normalised(residual)[1].log() / _UNROLLED_STEPS


def random_losses(network: SetupNetwork, rng: np.random.Generator, device: torch.device) -> Iterator[torch.Tensor]:
    """Losses without end. Matrices that converged slowly last time come back more often, up to a point."""
    pool: deque[Example] = deque(maxlen=_POOL)
    odds: deque[float] = deque(maxlen=_POOL)
    while True:
        pool.append(random_example(rng, device))
        odds.append(1.0)
        repeats = rng.choice(len(pool), min(_USES - 1, len(pool) // 10), p=np.array(odds) / sum(odds))
        for index in (-1, *repeats):
            loss = residual_loss(network, pool[index], rng)
            odds[index] = float(np.clip(np.nan_to_num(loss.item()) + 3.6, 0.25, 1.2))
            yield loss

"""The kernel that assembles large volumes, against the torch form."""

import numpy as np
import pytest
import torch
from samples import distance, noise

from neuralhelm import HelmholtzProblem
from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.dispatch import plain_forms
from neuralhelm.linalg.scaled_symmetric import ScaledSymmetric
from neuralhelm.linalg.stencil import Stencil
from neuralhelm.solvers.systems import read_system
from neuralhelm.support.memory import CPU

MIXED = {"top": "free", "bottom": "sommerfeld", "front": "rigid", "back": "sponge", "left": "sommerfeld"}


@pytest.fixture(autouse=True)
def _all_volumes_are_large(monkeypatch, several_threads):
    monkeypatch.setattr("neuralhelm.linalg.scaled_symmetric._SMALL", 0)


@pytest.mark.parametrize("scheme", ["accurate", "seven-point"])
@pytest.mark.parametrize(
    ("shape", "spacing", "boundary", "varying", "uniform"),
    [
        ((5, 27, 6), (0.07, 0.09, 0.1), MIXED, ("density", "quality"), {}),
        ((4, 3, 11), 0.15, "pml", (), {}),
        ((3, 4, 3), 1e-3, "sponge", ("quality",), {"density": 1e200}),
        ((6, 7, 18), 0.1, "free", (), {"density": 3.0}),
        ((4, 5, 8), 0.1, "rigid", ("density",), {}),
        ((3, 1, 2), (0.1, 0.001, 0.002), "sommerfeld", ("density",), {"quality": 5.0}),
    ],
)
def test_both_forms_of_assembly_agree(rng, scheme, shape, spacing, boundary, varying, uniform):
    model = {name: rng.uniform(1, 3, shape) ** 3 for name in varying} | uniform
    problem = HelmholtzProblem(
        rng.uniform(1, 3, shape), frequency=1, spacing=spacing, boundary=boundary, scheme=scheme, layer_width=2, **model
    )
    u, f = noise(rng, np.prod(problem.grid_shape), 17), noise(rng, *shape)
    with plain_forms():
        expected, field, source = problem.stencil(), problem.field(u), problem.source(f)
    assert distance(problem.field(u), field) < 1e-13
    assert distance(problem.source(f), source) < 1e-13
    system, sizes = read_system(problem, compact=True), expected.coefficients.abs().sum(0)
    assert isinstance(system.matrix, ScaledSymmetric)
    assert system.is_real == (not expected.coefficients.imag.any())
    for found in (problem.stencil().coefficients, system.unit * system.matrix.expanded().coefficients):
        assert ((found - expected.coefficients).abs() / sizes).max() < 1e-14
    balanced = balance(expected, torch.complex128, CPU).stencil.coefficients
    ours = balance(system.matrix, torch.complex128, CPU).stencil.expanded().coefficients
    assert (ours - balanced).abs().max() < 1e-12 * balanced.abs().max()


def test_a_contrast_beyond_single_precision_keeps_a_plain_stencil():
    density = np.geomspace(1e-45, 1e45, 5) * np.ones((3, 4, 5))
    problem = HelmholtzProblem(np.ones((3, 4, 5)), frequency=1, spacing=0.1, density=density, boundary="rigid")
    assert isinstance(problem.discretisation.compact_matrix(), Stencil)


def test_periodic_sides_and_gradients_keep_the_torch_form():
    speed, options = torch.from_numpy(np.ones((3, 4, 5))), {"frequency": 1, "spacing": 0.1}
    assert isinstance(
        read_system(HelmholtzProblem(speed, boundary="periodic", **options), compact=True).matrix, Stencil
    )
    tracked = HelmholtzProblem(speed.requires_grad_(), boundary="rigid", **options)
    assert tracked.discretisation.compact_matrix().coefficients.requires_grad
    assert isinstance(read_system(tracked, compact=True).matrix, ScaledSymmetric)

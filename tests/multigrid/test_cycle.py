import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hard_matrices import acoustic, smooth, uniform
from samples import distance, fields, helmholtz
from scipy.optimize import brentq
from user_matrices import assemble

from neuralhelm.learning.losses import Example
from neuralhelm.linalg.balancing import balance
from neuralhelm.linalg.dispatch import plain_forms
from neuralhelm.linalg.grid_finding import read_stencil
from neuralhelm.multigrid.coarsening import Coarsening
from neuralhelm.multigrid.layout import choose_layout
from neuralhelm.multigrid.learned import learned_cycle
from neuralhelm.multigrid.network import read_features
from neuralhelm.solvers.networks import cycle_builder, loss_for, network_from, shipped_weights, untrained_network
from neuralhelm.support.memory import CPU


def stencil_of(A):
    return read_stencil(sp.csr_array(A, dtype=complex))


def coarsened(A):
    balanced = balance(stencil_of(A), torch.complex64, CPU, approximately=True)
    return Coarsening(balanced, choose_layout(balanced))


def shipped():
    return network_from(shipped_weights("two-grid"))


@torch.no_grad()
def cycle_of(A):
    coarsening = coarsened(A)
    return learned_cycle(coarsening, shipped(), read_features(coarsening))


@pytest.mark.parametrize(
    ("points_per_wavelength", "dz", "ratios"),
    [(6.0, 1, (2, 2)), (10, 1, (3, 3)), (13, 1, (4, 4)), (500, 1, (4, 4)), (13, 0.5, (4, 2)), (13, 0.25, (4, 1))],
)
def test_ratios_follow_the_wavelength_and_the_spacing(points_per_wavelength, dz, ratios):
    layout = coarsened(acoustic(uniform((100, 110)), points_per_wavelength, dz=dz)[0]).layout
    assert tuple(axis.ratio for axis in layout.axes) == ratios


@pytest.mark.parametrize(("shape", "ratio"), [((100, 1000), 4), ((100, 1500), 3), ((450, 3000), 4), ((450, 3500), 3)])
def test_long_paths_get_a_finer_coarse_grid(shape, ratio):
    assert coarsened(assemble("sponge", uniform(shape), 13)[0]).layout.axes[1].ratio == ratio


def test_lines_are_kept_in_a_pml_but_not_on_a_graded_grid():
    y, x = coarsened(acoustic(smooth((150, 150)), 13, dz=np.geomspace(1 / 1.3, 1, 151))[0]).layout.axes
    for axis in (y, x):
        assert set(range(15)) | set(range(135, 150)) <= set(axis.lines)
        assert np.diff(axis.lines[(axis.lines > 25) & (axis.lines < 125)]).min() > 1


@pytest.mark.parametrize("convention", ["closed_cavity", "nine_point", "wide_cross"])
@pytest.mark.parametrize("points_per_wavelength", [6.5, 10, 13])
def test_coarse_waves_have_the_fine_wavelength(convention, points_per_wavelength):
    coarsening = coarsened(assemble(convention, uniform((130, 130)), points_per_wavelength)[0])
    fine, ratio, k = coarsening.balanced.stencil, coarsening.layout.axes[0].ratio, 2 * np.pi / points_per_wavelength
    coarse = coarsening.galerkin + coarsening.assemble_elements(coarsening.dispersion)

    def wavenumber(offsets, planes, angle):
        centre = planes[:, planes.shape[1] // 2, planes.shape[2] // 2].real.double().numpy()
        distances = np.array(offsets) @ [np.sin(angle), np.cos(angle)]
        return brentq(lambda turn: centre @ np.cos(turn * distances), 0.8 * k, 1.2 * k)

    coarse_offsets = ratio * (np.indices((3, 3)).reshape(2, 9).T - 1)
    for angle in np.linspace(0, np.pi / 2, 13):
        exact = wavenumber(fine.offsets, fine.coefficients, angle)
        assert wavenumber(coarse_offsets, coarse, angle) == pytest.approx(exact, rel=3e-4)


def test_network_leaves_the_operator_of_a_uniform_medium_alone():
    elements = shipped()(read_features(coarsened(assemble("closed_cavity", uniform((90, 90)), 13)[0]))).elements
    assert elements[..., 10:-10, 10:-10].abs().max() < 1e-6 < 1e-4 < elements.abs().max()


@pytest.mark.parametrize("convention", ["pml", "identity_rows", "nine_point", "wide_cross", "periodic"])
def test_plain_forms_give_the_same_cycle(rng, convention):
    A, x = helmholtz(convention), fields(rng, 2, 70, 83)
    with plain_forms():
        plain = [cycle_of(A).apply(x, transposed) for transposed in (False, True)]
    for transposed in (False, True):
        assert distance(cycle_of(A).apply(x, transposed), plain[transposed]) < 1e-3


def test_the_other_time_convention_gives_the_conjugate_cycle(rng):
    A, x = helmholtz(), fields(rng, 1, 70, 83)
    assert distance(cycle_of(-A.conj()).apply(x.conj()), -cycle_of(A).apply(x).conj()) < 1e-4


@pytest.mark.parametrize("convention", ["pml", "nine_point"])
def test_gradient_of_the_loss_matches_differences(convention):
    A = helmholtz(convention)
    coarsening, network = coarsened(A), untrained_network("two-grid", 0)
    example = Example(stencil_of(A), cycle_builder(network, coarsening))

    def loss():
        return loss_for(network)(example, np.random.default_rng(0))

    loss().backward()
    for head in (network.element_head, network.filter_head, network.sweep_heads[str(coarsening.layout.sweeps)]):
        slope = head.weight.grad.norm()
        step = 2e-3 * head.weight.grad / slope**2
        with torch.no_grad():
            head.weight += step
            above = loss()
            head.weight -= 2 * step
            below = loss()
            head.weight += step
        assert float(above - below) == pytest.approx(4e-3, rel=0.05)

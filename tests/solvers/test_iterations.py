"""Iteration counts on generated media, with a white-noise source, to 1e-7."""

import numpy as np
import pytest
import scipy.sparse as sp
from hard_matrices import CASES, smooth
from iterations import by_name, count, paper_operator, scipy_steps
from samples import distance, helmholtz
from scipy.sparse.linalg import splu
from user_matrices import CONVENTIONS, assemble

from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner


def fitted(A, **options):
    return NeuralHelmholtzPreconditioner(**options).fit(A)


def layered(shape):
    """Sharp, dipping layers from 1500 to 4000."""
    z, x = np.indices(shape) / shape[0]
    return 1500 + 2500 * np.floor(12 * (z + 0.1 * np.sin(5 * x)).clip(0, 0.999)) / 11


@pytest.mark.parametrize("medium", [smooth, layered])
@pytest.mark.parametrize(("boundary", "most"), [("sponge", 6), ("pml", 7), ("default", 7)])
def test_headline_counts(medium, boundary, most):
    speed = medium((511, 511))
    A = {
        "sponge": lambda: paper_operator(speed),
        "pml": lambda: assemble("pml", speed, 12.8)[0],
        "default": lambda: HelmholtzProblem(speed, frequency=speed.min() / 12.8, spacing=1).matrix(),
    }[boundary]()
    precond = fitted(A)
    assert count(precond, A) <= most
    assert scipy_steps(by_name(precond, A), A) <= 10
    assert precond.architecture_ == "two-grid"


@pytest.mark.parametrize("convention", sorted(set(CONVENTIONS) - {"closed_cavity"}))
@pytest.mark.parametrize("points_per_wavelength", [6.5, 10, 13, 25, 40])
def test_conventions_take_the_cycle(convention, points_per_wavelength):
    A = helmholtz(convention, (251, 287), points_per_wavelength)
    precond = fitted(A)
    assert count(precond, A) <= 8
    assert precond.architecture_ == "two-grid"


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("points_per_wavelength", [3, 4.5, 6.1, 200])
def test_conventions_converge_at_any_resolution(convention, points_per_wavelength):
    A = helmholtz(convention, (211, 223), points_per_wavelength)
    assert count(fitted(A), A) <= 20


@pytest.mark.parametrize(
    "options",
    [
        {"boundary": {"top": "free"}, "density": 1000 + smooth((230, 240)) / 3, "quality": 40},
        {"boundary": {"top": "rigid", "bottom": "sommerfeld"}},
        {"boundary": {"left": "periodic", "right": "periodic"}, "bloch_phase": 2.0},
        {"boundary": "sponge"},
        {"scheme": "five-point"},
        {"spacing": (0.7, 1)},
    ],
    ids=lambda options: "-".join(options),
)
def test_options_of_the_problem_take_the_cycle(options):
    problem = HelmholtzProblem(smooth((230, 240)), **{"frequency": 150, "spacing": 1} | options)
    precond = fitted(problem)
    assert count(precond, problem.matrix()) <= 8
    assert precond.architecture_ == "two-grid"


# The hard matrices that the cycle itself solves quickly.
CURED_FAMILIES = "obstacle", "damping", "low_frequency", "dz_", "graded_times", "pml_width"
CURED = "poisson", "poisson_screened", "refined_middle", "uniform_6.0", "uniform_6.2", "jo_shin_suh_10"


@pytest.mark.parametrize("name", dict.fromkeys([*CASES, *CURED]))
def test_hard_matrices(name):
    A, _ = CASES[name]()
    precond = fitted(A)
    chosen = precond.reason_
    assert count(precond, A) <= {"pixel_speed_6.5": 23, "pixel_speed_binary": 27}.get(name, 12)
    # The operator must start from the first choice too.
    assert scipy_steps(precond if precond.reason_ == chosen else fitted(A), A) == 1
    b = np.ones(A.shape[0])
    cycle = fitted(A, architecture="two-grid")
    if name.startswith(CURED_FAMILIES) or name in CURED:
        assert count(cycle, A) <= 10
    forced = cycle.set_params(max_iter=3).solve_with_info(b)
    assert forced.residual == pytest.approx(np.linalg.norm(b - A @ forced.x) / np.linalg.norm(b), rel=1e-3)


@pytest.fixture
def roughness_unnoticed(monkeypatch):
    """Let the cycle try a medium on which it stalls."""
    monkeypatch.setattr("neuralhelm.multigrid.layout._ROUGH_NODES", np.inf)


@pytest.mark.usefixtures("roughness_unnoticed")
def test_a_stalled_cycle_gives_way_to_factors():
    A, _ = CASES["pixel_speed_large"]()
    for solve in (count, scipy_steps):
        precond = fitted(A)
        assert precond.architecture_ == "two-grid"
        assert solve(precond, A) <= 30
        assert precond.architecture_ == "exact"
        assert "learned cycle" in repr(precond)


def test_a_low_limit_is_no_stall():
    precond = fitted(helmholtz(shape=(211, 223)), max_iter=2)
    result = precond.solve_with_info(np.ones(211 * 223))
    assert (result.converged, result.iterations, precond.architecture_) == (False, 2, "two-grid")
    assert "Not converged" in result.message
    assert "max_iter" in result.message


@pytest.mark.usefixtures("roughness_unnoticed")
def test_a_stalled_cycle_carries_on_when_factors_do_not_fit(monkeypatch):
    A, _ = CASES["pixel_speed_large"]()
    precond = fitted(A, max_iter=40)
    monkeypatch.setattr("neuralhelm.support.memory.available_bytes", lambda device: 0)
    result = precond.solve_with_info(np.ones(A.shape[0]))
    assert (result.iterations, precond.architecture_) == (40, "two-grid")
    assert "memory" in precond.reason_


def test_terms_that_the_symbol_does_not_describe():
    """A flow and a tilted anisotropy, as first and mixed differences."""
    first = [sp.diags_array([-0.05, 0.05], offsets=[-1, 1], shape=(n, n)) for n in (211, 223)]
    A = helmholtz("sponge", (211, 223)) + 0.01j * sp.kronsum(first[1], first[0]) + 0.6 * sp.kron(*first)
    assert count(fitted(A), A) <= 30
    assert scipy_steps(fitted(A), A) == 1


def outer_nodes(shape):
    return np.pad(np.zeros(np.subtract(shape, 2)), 1, constant_values=1).ravel()


@pytest.mark.parametrize("penalty", [1e4, 1e12, 1e30, 1e200])
def test_boundary_values_by_penalty_give_the_right_field(penalty):
    shape = (200, 211)
    A = helmholtz("sponge", shape) + sp.diags_array(penalty * outer_nodes(shape))
    b = penalty * (np.arange(A.shape[0]) < shape[1])
    exact = splu(A.tocsc()).solve(b + 0j)
    for trans in "NT":
        assert distance(fitted(A).solve(b, trans=trans), exact) < 1e-5


@pytest.mark.usefixtures("roughness_unnoticed")
def test_large_rows_do_not_hide_a_stall():
    A, shape = CASES["pixel_speed_large"]()
    A, b = A + sp.diags_array(1e30 * outer_nodes(shape)), 1e30 * (np.arange(A.shape[0]) < shape[1])
    assert not fitted(A, max_iter=2).solve_with_info(b).converged
    for use in (lambda precond: precond.solve(b), lambda precond: precond.as_linear_operator() @ b):
        use(precond := fitted(A))
        assert precond.architecture_ == "exact"


@pytest.mark.parametrize("rtol", [1e-14, 1e-16])
@pytest.mark.parametrize("convention", ["sponge", "pml"])
def test_the_rounding_level_is_no_stall(convention, rtol):
    precond = fitted(helmholtz(convention, (200, 211)))
    assert precond.solve_with_info(np.ones(200 * 211), rtol=rtol).residual < 1e-12
    assert precond.architecture_ == "two-grid"


@pytest.mark.parametrize("side", [40, 211])
@pytest.mark.parametrize("h", [1e-2, 1e-4, 1e-6, 1e-9])
def test_rows_of_the_identity_beside_far_larger_rows(side, h):
    outer, waves = outer_nodes((side, side)), helmholtz("sponge", (side, side))
    waves = sp.diags_array(1 - outer) @ waves / abs(waves).max()
    A, b = waves / h**2 + sp.diags_array(outer), np.column_stack([outer, (1 - outer) / h**2])
    exact = splu((waves + sp.diags_array(outer)).tocsc()).solve(np.column_stack([outer, 1 - outer]) + 0j)
    precond = fitted(A)
    chosen, result = precond.reason_, precond.solve_with_info(b)
    assert result.converged
    assert result.residual <= 1e-7
    assert max(map(distance, result.x.T, exact.T)) < 1e-5
    assert precond.reason_ == chosen
    own_residual = np.linalg.norm(A @ result.x[:, 0] - outer) / np.linalg.norm(outer)
    assert ("rows of equal size" in result.message) == (own_residual > 1e-7)
    assert not precond.solve_with_info(b, rtol=1e-18).converged

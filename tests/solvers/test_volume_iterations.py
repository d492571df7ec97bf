"""How many steps the methods for a volume take, and which of them is used."""

import numpy as np
import pytest
from hard_matrices import acoustic, with_identity_rows
from hard_volumes import CASES, places, radius, sediments, shell, smooth
from samples import helmholtz, noise, residual
from user_volumes import assemble
from volume_methods import only

from neuralhelm import ConvergenceError, NeuralHelmholtzPreconditioner, train_solver
from neuralhelm.solvers import volume_choice
from neuralhelm.solvers.kinds import Kind
from neuralhelm.solvers.networks import shipped_weights


def solved(A, **options):
    """The estimator, and its result for white noise, whose residual is checked here."""
    precond, b = NeuralHelmholtzPreconditioner(**options).fit(A), noise(np.random.default_rng(0), A.shape[0])
    result = precond.solve_with_info(b)
    assert result.converged, result.message
    assert residual(A, result.x, b) < 1.01e-7
    return precond, result


@pytest.mark.parametrize("axis", range(3))
def test_flat_layers_are_found_and_solved_in_a_few_steps(rng, axis):
    speed, density = (np.moveaxis(rng.uniform(1, 2, (26, 1, 1)) * np.ones((22, 24)), 0, axis) for _ in range(2))
    precond, result = solved(acoustic(speed, 8, density, pml=5)[0])
    assert precond.reason_.startswith(Kind.PLAIN.value)
    assert f"layers across {'zyx'[axis]}" in precond.reason_
    assert result.iterations <= 5


@pytest.mark.parametrize("kind", [Kind.CYCLE, Kind.FACTORED_CYCLE])
@pytest.mark.parametrize("points", [6.5, 10, 20, 40])
def test_cycles_on_sediments(kind, points):
    with only(kind):
        assert solved(acoustic(np.pad(sediments(20), 5, "edge"), points, pml=5)[0])[1].iterations <= 7


@pytest.mark.parametrize(
    ("points", "most"), [pytest.param(6.5, 17, id="6.5 misses the target of 12"), pytest.param(13, 12, id="13")]
)
def test_cycles_with_bone(points, most):
    with only(Kind.CYCLE):
        assert solved(shell(34, points)[0])[1].iterations <= most


def test_the_shipped_network_saves_inner_steps(tmp_path):
    z, y, x = places(34)
    speed = np.where(radius(34) < 0.25, 2.8, 1 + 0.6 * z + 0.2 * np.sin(9 * x + 5 * y + 14 * z) ** 2)
    train_solver(tmp_path / "untrained", architecture="layered", max_steps=0)
    with only(Kind.CYCLE):
        A = acoustic(speed, 6.5, pml=4)[0]
        shipped, untrained = (solved(A, weights=each)[1] for each in (None, tmp_path / "untrained"))
    assert shipped.inner_iterations <= 0.85 * untrained.inner_iterations


@pytest.mark.parametrize(
    "name",
    [
        "sponge",
        "twenty_seven_point",
        "compact",
        "sides_pml_bloch_bloch",
        "sides_periodic_pml_pml",
        "rows_scaled_complex",
        "other_sign_of_time",
        "air_water_flat",
        "lens_4",
        "node_speed_binary",
        "obstacle_ball",
        "damping_triple",
        "low_frequency_200",
        "poisson",
        "graded_everywhere_times_3",
        "dz_quarter_7",
        "slab_thin_in_x",
    ],
)
def test_hard_volumes_need_no_factors(name):
    precond, result = solved(CASES[name](side=30)[0])
    assert precond.architecture_ != "exact"
    assert result.iterations <= 80


@pytest.fixture
def no_grid_is_small(monkeypatch):
    monkeypatch.setattr(volume_choice, "READING", 0)


@pytest.fixture
def bubbles(no_grid_is_small, monkeypatch):
    """Air in water, which no layered solve can follow, and a first look that misses it."""
    monkeypatch.setattr("neuralhelm.solvers.volume_costs._HARDEST_JUMP", np.inf)
    monkeypatch.setattr("neuralhelm.multigrid.volume.cycle._MOST_INNER_STEPS", 3)
    monkeypatch.setattr("neuralhelm.multigrid.volume.overview.Overview.mismatch", lambda *_: (0.1, 0.0))
    is_air = np.pad(np.random.default_rng(0).random((12, 12, 12)) < 0.3, 4)
    return acoustic(np.where(is_air, 340.0, 1500.0), 8, np.where(is_air, 1.25, 1000.0), pml=3, harmonic=True)[0]


def test_a_stall_leads_to_the_next_method(bubbles, rng):
    precond, b = NeuralHelmholtzPreconditioner().fit(bubbles), noise(rng, bubbles.shape[0])
    assert precond.architecture_ == "layered"
    result = precond.solve_with_info(b)
    assert (result.converged, precond.architecture_, "stalled" in precond.reason_) == (True, "exact", True)
    assert result.iterations <= 60
    assert residual(bubbles, result.x, b) < 1e-7


@pytest.mark.parametrize("is_foreseen", [True, False], ids=["foreseen", "found in factoring"])
def test_a_stall_with_no_room_for_factors_ends_promptly(bubbles, rng, monkeypatch, is_foreseen):
    def refuse(*_, **__):
        assert not is_foreseen
        raise MemoryError

    monkeypatch.setattr("neuralhelm.solvers.methods.GridInverse", refuse)
    if is_foreseen:
        monkeypatch.setattr(volume_choice, "available_bytes", lambda *_: 250 * bubbles.shape[0])
    precond, b = NeuralHelmholtzPreconditioner(max_iter=5000).fit(bubbles), noise(rng, bubbles.shape[0])
    result = precond.solve_with_info(b)
    assert (result.converged, precond.architecture_ != "exact") == (False, True)
    assert result.iterations <= 200
    assert result.residual == pytest.approx(residual(bubbles, result.x, b))
    with pytest.raises(ConvergenceError, match=r"Not converged.*Every method that fits in memory has stalled"):
        precond.solve(b)


def test_an_architecture_that_was_asked_for_is_kept_after_a_stall(bubbles, rng):
    precond = NeuralHelmholtzPreconditioner(architecture="layered").fit(bubbles)
    with pytest.raises(ConvergenceError, match='use architecture="auto"'):
        precond.solve(noise(rng, bubbles.shape[0]))
    assert precond.architecture_ == "layered"


@pytest.mark.usefixtures("no_grid_is_small")
@pytest.mark.parametrize("has_room", [True, False])
def test_many_sources_pay_for_factors_if_they_fit(rng, monkeypatch, has_room):
    A, b = assemble("pml", sediments(20)), noise(rng, 20**3, 40)
    if not has_room:
        monkeypatch.setattr(volume_choice, "available_bytes", lambda *_: 250 * 20**3)
    precond = solved(A)[0]
    assert precond.architecture_ == "layered"
    assert residual(A, precond.solve(b, rtol=1e-2), b) < 1e-2
    assert ("exact" in repr(precond), "quicker for 40 right-hand sides" in repr(precond)) == (has_room, has_room)


@pytest.mark.parametrize(("shape", "reason"), [((8, 9, 10), "small"), ((4, 34, 34), "thin")])
def test_small_and_thin_grids_are_factored(shape, reason):
    assert solved(assemble("sommerfeld", smooth(shape)))[0].reason_ == f"nested dissection: the grid is {reason}"


@pytest.mark.parametrize("architecture", ["layered", "two-grid"])
def test_five_nodes_are_the_fewest_along_an_axis(architecture):
    solved(assemble("sommerfeld", smooth((20, 5, 21))), architecture=architecture)
    with pytest.raises(ValueError, match="needs at least 5 nodes along each axis, but the grid is 20 x 4 x 21"):
        solved(assemble("sommerfeld", smooth((20, 4, 21))), architecture=architecture)


def test_what_is_for_volumes_says_so(tmp_path):
    A = helmholtz("sponge", (20, 21))
    with pytest.raises(ValueError, match="'layered' is for 3-D grids, but this one is 20 x 21"):
        solved(A, architecture="layered")
    shipped_weights("layered").save(tmp_path / "layered")
    with pytest.raises(ValueError, match="for 3-D grids, but this one is 2-D"):
        solved(A, architecture="two-grid", weights=tmp_path / "layered")


@pytest.mark.parametrize("name", ["two-grid", "mgcnn-12"])
def test_layered_solves_refuse_another_networks_weights(tmp_path, name):
    shipped_weights(name).save(tmp_path / name)
    with pytest.raises(ValueError, match=r"holds weights for '.*', not for 'layered'"):
        solved(assemble("pml", sediments(20)), architecture="layered", weights=tmp_path / name)


def test_a_slow_method_gets_another_turn_when_the_others_stall(monkeypatch, rng):
    """A round waveguide, on which one plain solve is slow but sure, and factors do not fit."""
    _, y, x = np.indices((24, 23, 22))
    A = with_identity_rows(acoustic(np.ones(y.shape), 11, loss=0.03, pml=0), np.hypot(y - 11, x - 10.5) > 7)[0]
    orders = iter([[Kind.PLAIN]])
    monkeypatch.setattr(volume_choice, "_that_fit", lambda *_: next(orders, [Kind.PLAIN, Kind.CYCLE]))
    monkeypatch.setattr(volume_choice, "_SHARE_OF_ITERATIONS", 0.016)
    monkeypatch.setattr("neuralhelm.multigrid.cycle.TwoGridCycle.apply", lambda _, fields, transposed: 0 * fields)
    assert solved(A)[0].reason_.endswith(f"{Kind.CYCLE.value} stalled")


def test_the_modes_of_a_very_long_axis_are_not_sought():
    """The medium varies across the duct, but its modes along the duct would take a minute."""
    speed = np.linspace(1, 1.3, 8)[:, None, None] * np.ones((8, 2500))
    assert "layers across x" in solved(acoustic(speed, 10, loss=0.02, pml=0)[0], architecture="layered")[0].reason_

"""`HelmholtzProblem` as a user meets it: scattered fields, shapes, and good and bad input."""

import pickle
import re

import numpy as np
import pytest
import torch
from discretisation.exact_waves import K, distance, nodes, relative_error, solve, uniform
from scipy.special import h1vp, hankel1, jv, jvp

from neuralhelm import HelmholtzProblem
from neuralhelm.support import memory


@pytest.mark.parametrize("scheme", ["accurate", "five-point"])
@pytest.mark.parametrize(
    "inclusion",
    [{"speed": 3}, {"speed": 0.7}, {"density": 4}, {"quality": 5}, {"speed": 2, "density": 0.1, "quality": 20}],
    ids=str,
)
def test_scattering_source_gives_total_minus_incident(inclusion, scheme):
    background = uniform((41, 51), scheme=scheme)
    inside, outside = distance(nodes(background), (2, 3.5)) < 0.6, {"speed": 1, "density": 1, "quality": np.inf}
    medium = {name: np.where(inside, inclusion.get(name, value), value) for name, value in outside.items()}
    problem, source = HelmholtzProblem(**medium, frequency=1, spacing=0.1, scheme=scheme), (0.33, 1.0)
    total, incident = (each.field(solve(each, each.point_source(source))) for each in (problem, background))
    b = problem.scattering_source(incident, 1.0)
    assert relative_error(problem.scattering_source(incident, background), b) < 1e-12
    assert relative_error(problem.field(solve(problem, b)), total - incident) < 1e-4
    # The source is not in the right-hand side, so agreement also means that the difference has no spot there.
    margin = (problem.grid_shape[0] - 41) // 2
    assert abs(b.reshape(problem.grid_shape)[:, : margin + 20]).max() < 1e-10 * abs(b).max()


@pytest.mark.parametrize(("speed", "density"), [(1.2, 1), (1.2, 1.5)])
def test_plane_wave_on_a_cylinder_matches_the_series(speed, density):
    radius, spacing, centre = 0.7, 0.05, (2, 2)
    positions = nodes(uniform((81, 81), spacing=spacing))
    share = np.clip(0.5 + (radius - distance(positions, centre)) / spacing, 0, 1)
    densities, compressibilities = 1 + share * (density - 1), 1 + share * (1 / (density * speed**2) - 1)
    problem = HelmholtzProblem((densities * compressibilities) ** -0.5, density=densities, frequency=1, spacing=spacing)
    u = solve(problem, problem.scattering_source(np.exp(1j * K * (positions[..., 1] - 2)), 1))

    n, angles, outer, inner = np.arange(-15, 16)[:, None], np.linspace(0, 6, 25), K * radius, K * radius / speed
    admittance = jvp(n, inner) / jv(n, inner) / (speed * density)
    amplitudes = (admittance * jv(n, outer) - jvp(n, outer)) / (h1vp(n, outer) - admittance * hankel1(n, outer))
    exact = (1j**n * amplitudes * hankel1(n, K * 1.8) * np.exp(1j * n * angles)).sum(0)
    assert relative_error(problem.sample(u, centre + 1.8 * np.c_[np.sin(angles), np.cos(angles)]), exact) < 1e-2


def test_background_given_as_an_array_keeps_the_density():
    speed, density = np.random.default_rng(0).uniform(1, 2, (2, 6, 6))
    problem = HelmholtzProblem(speed, frequency=1, spacing=0.1, density=density)
    assert not problem.scattering_source(np.ones((6, 6)), speed).any()


def test_bad_backgrounds():
    problem, incident = uniform((6, 6), boundary={"top": "free", "left": "rigid"}), np.ones((6, 6))
    with pytest.warns(UserWarning, match="differs from the model along these sides: bottom, right"):
        problem.scattering_source(incident, 1.1)
    for background, message in (
        (0, "background must be above zero"),
        (0.1, "too coarse.* in background"),
        (np.ones((6, 5)), "background must be a number or have the shape of speed"),
        (uniform((6, 6), frequency=2), "background must match"),
    ):
        with pytest.raises(ValueError, match=message):
            problem.scattering_source(incident, background)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_shapes(count):
    problem = uniform((5, 6), layer_width=2)
    size, positions, stack = 9 * 10, np.full((count, 2), 0.25), np.ones((count, 5, 6))
    for b in (problem.point_source(positions), problem.source(stack), problem.scattering_source(stack, 1)):
        assert (b.shape, b.dtype) == ((size, count), np.complex128)
        assert problem.field(b).shape == (count, 5, 6)
        assert problem.sample(b, np.zeros((4, 2))).shape == (count, 4)
        assert problem.sample(b, (0, 0)).shape == (count,)
    b = problem.point_source((0.25, 0.25))
    assert b.shape == problem.source(np.ones((5, 6))).shape == (size,)
    assert problem.sample(b, positions).shape == (count,)
    assert problem.sample(b, (0, 0)).shape == ()
    np.testing.assert_array_equal(problem.field(b), problem.field(b.reshape(9, 10)))


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.float16,
        np.uint8,
        np.asfortranarray,
        lambda values: values[::-1].copy()[::-1],
        lambda values: values.astype(">f4"),
        lambda values: torch.tensor(values, dtype=torch.bfloat16, requires_grad=True),
    ],
)
@torch.no_grad()
def test_any_real_container_gives_the_same_problem(convert):
    values = np.arange(200.0, 212).reshape(3, 4)
    expected, problem = (
        HelmholtzProblem(given, frequency=np.int64(2), spacing=[5, 10], density=given, quality=given, layer_width=2)
        for given in (values, convert(values))
    )
    assert (problem.matrix() != expected.matrix()).nnz == 0
    np.testing.assert_array_equal(problem.source(convert(values)), expected.source(values + 0j))


def test_inputs_are_copied_and_left_unchanged():
    speed, density, f = np.ones((4, 4)), np.eye(4) + 1, np.ones((4, 4), complex)
    problem = HelmholtzProblem(speed, frequency=1, spacing=0.1, density=density, boundary="rigid", scheme="five-point")
    matrix, b = problem.matrix(), problem.source(f)
    assert not np.shares_memory(b, f)
    assert not np.shares_memory(problem.field(b), b)
    assert (speed == 1).all()
    assert (f == 1).all()
    speed += 1
    density += 1
    problem.stencil().coefficients.zero_()
    assert (problem.matrix() != matrix).nnz == 0
    with pytest.raises(ValueError, match="read-only"):
        problem.speed[0, 0] = 2


def test_problem_pickles():
    problem = uniform((5, 6), quality=30, boundary={"left": "periodic", "right": "periodic"}, bloch_phase=0.3)
    restored = pickle.loads(pickle.dumps(problem))
    assert repr(restored) == repr(problem)
    assert (restored.matrix() != problem.matrix()).nnz == 0


@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_units_do_not_matter(unit):
    plain, scaled = uniform((9, 9)), HelmholtzProblem(np.full((9, 9), 3e8), frequency=3e8 / unit, spacing=0.1 * unit)
    fields = [each.field(solve(each, each.point_source(np.multiply(each.spacing, 3.3)))) for each in (plain, scaled)]
    assert relative_error(*fields) < 1e-9


@pytest.mark.parametrize(("scheme", "needed"), [("accurate", 4), ("five-point", 6)])
def test_coarse_grid_is_refused_with_a_spacing_and_a_frequency_that_do(scheme, needed):
    speed = [[1480.0, 3000.0]]
    with pytest.raises(ValueError, match=f"too coarse.*needs {needed} points per wavelength") as error:
        HelmholtzProblem(speed, frequency=70, spacing=(1, 10), scheme=scheme)
    spacing, frequency = map(float, re.findall(r"at most ([\d.]+)", str(error.value)))
    for options in ({"frequency": 70, "spacing": spacing}, {"frequency": frequency, "spacing": 10}):
        assert needed <= HelmholtzProblem(speed, scheme=scheme, **options).points_per_wavelength < needed + 0.01
    uniform((2, 2), needed, scheme=scheme, quality=10)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"speed": [[1, np.nan]]}, ValueError, r"speed must be finite; got nan at index \(0, 1\)"),
        ({"speed": [[np.inf]]}, ValueError, "speed must be finite; got inf"),
        ({"speed": [[1], [0]]}, ValueError, r"speed must be above zero; got 0.0 at index \(1, 0\)"),
        ({"speed": [1, 1]}, ValueError, r"speed must be a 2-D array .* got shape \(2,\)"),
        ({"speed": np.ones((0, 3))}, ValueError, "at least 1 x 1"),
        ({"speed": [[1, 1], [1]]}, ValueError, "speed must hold real numbers in rows of equal length"),
        ({"speed": np.ma.masked_equal([[1, 9]], 9)}, ValueError, "speed .* masked"),
        ({"speed": [[1 + 1j]]}, TypeError, "speed must hold real numbers; got dtype complex128"),
        ({"speed": "model.npy"}, TypeError, "speed must hold real numbers; got 'model.npy'"),
        ({"speed": np.ones((2, 5)), "boundary": "free"}, ValueError, "speed must have a node off the free surfaces"),
        ({"frequency": 0}, ValueError, "frequency must be above zero; got 0"),
        ({"frequency": None}, TypeError, "frequency must hold real numbers; got None"),
        ({"frequency": [1, 2]}, ValueError, "frequency must be one number"),
        ({"frequency": 1e-320}, ValueError, "wavelength, speed / frequency, must lie between"),
        ({"spacing": (0.1, -1)}, ValueError, "spacing must be above zero"),
        ({"spacing": (0.1, 0.1, 0.1)}, ValueError, r"spacing must be a number or a \(z, x\) pair"),
        ({"density": np.ones((4, 3))}, ValueError, r"density .* shape of speed, \(3, 4\); got shape \(4, 3\)"),
        ({"density": np.inf}, ValueError, "density must be finite"),
        ({"quality": np.nan}, ValueError, "quality must be above zero; got nan"),
        ({"quality": 0.01}, ValueError, "too coarse"),
        ({"scheme": "nine"}, ValueError, "scheme must be one of 'accurate', 'five-point'; got 'nine'"),
        ({"boundary": "PML"}, ValueError, "boundary.* must be one of 'pml', .* got 'PML'"),
        ({"boundary": ["free"]}, ValueError, "boundary.* must be one of"),
        ({"boundary": {"up": "free"}}, ValueError, "key of boundary must be one of 'top', .* got 'up'"),
        ({"boundary": {"top": None}}, ValueError, r"boundary\['top'\] must be one of"),
        ({"boundary": {"left": "periodic"}}, ValueError, "got left 'periodic' and right 'pml'"),
        ({"layer_width": 0}, ValueError, "layer_width must be a whole number"),
        ({"layer_width": 2.5}, ValueError, "layer_width must be a whole number"),
        ({"bloch_phase": 1}, ValueError, "bloch_phase .* 0 periodic axes"),
        ({"bloch_phase": 1, "boundary": "periodic"}, ValueError, "bloch_phase .* 2 periodic axes"),
        ({"bloch_phase": (1, 0)}, ValueError, "bloch_phase must be zero on an axis that is not periodic"),
        ({"frequency": 1e-9, "boundary": "sponge"}, MemoryError, "absorbing layers included"),
        ({"speed": [[1, 1e30]], "boundary": "sponge"}, MemoryError, "absorbing layers included"),
        ({"layer_width": 10**400}, MemoryError, "absorbing layers included"),
        ({"speed": np.broadcast_to(1.0, (10**7, 10**7))}, MemoryError, "Copying speed"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        HelmholtzProblem(**{"speed": np.ones((3, 4)), "frequency": 1, "spacing": 0.1} | options)


def test_bad_fields():
    problem = uniform((3, 4), boundary="rigid")
    with pytest.raises(ValueError, match=r"f must have the shape of speed, \(3, 4\).* got \(4, 3\)"):
        problem.source(np.ones((4, 3)))
    with pytest.raises(ValueError, match="incident must be finite"):
        problem.scattering_source(np.full((3, 4), np.nan), 1)
    with pytest.raises(ValueError, match=r"u must have shape \(12,\), \(12, k\) or \(3, 4\); got \(2, 12\)"):
        problem.field(np.ones((2, 12)))
    with pytest.raises(ValueError, match="u must be finite"):
        problem.field(np.full(12, np.inf))


def test_too_many_sources_are_refused(monkeypatch):
    problem = uniform((100, 100))
    monkeypatch.setattr(memory, "available_bytes", lambda device: 10**8)
    with pytest.raises(MemoryError, match="1000 sources"):
        problem.point_source(np.ones((1000, 2)))
    with pytest.raises(MemoryError, match="Making sources from f"):
        problem.source(np.broadcast_to(1.0, (1000, 100, 100)))

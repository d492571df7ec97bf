import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from matplotlib.figure import Figure
from scipy.sparse.linalg import spsolve

from neuralhelm import HelmholtzProblem, io, simulate_survey
from neuralhelm.cli import main

SPEED, SPACING = 1500.0 + np.arange(5 * 6 * 7).reshape(5, 6, 7), (10, 12, 15)
SIDES = "--boundary rigid --front free --back pml --bottom sommerfeld --layer-width 3"
RIGID = dict.fromkeys(("top", "left", "right"), "rigid")
OPTIONS = {"boundary": RIGID | {"front": "free", "back": "pml", "bottom": "sommerfeld"}, "layer_width": 3}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write_model("cube.sgy", SPEED, spacing=SPACING)


def run(line):
    return main([*line.split(), "--quiet"])


@pytest.mark.parametrize(
    ("model", "scheme"),
    [("cube.sgy", "accurate"), ("cube.vp --shape 5 6 7 --dtype f4 --order yxz --spacing 10 12 15", "seven-point")],
)
def test_solve_in_a_cube(model, scheme, tmp_path, capsys):
    io.write_model("cube.vp", SPEED, dtype="f4", order="yxz")
    assert run(f"solve --source 20 30 45 {model} --frequency 5 --scheme {scheme} {SIDES} u.npy") == 0
    problem = HelmholtzProblem(SPEED, frequency=5, spacing=SPACING, scheme=scheme, **OPTIONS)
    expected = problem.field(spsolve(problem.matrix(), problem.point_source((20, 30, 45))))
    np.testing.assert_allclose(np.load("u.npy"), expected, atol=1e-9)
    assert "5 x 6 x 7 nodes, spaced 10 x 12 x 15" in capsys.readouterr().out
    assert (tmp_path / "u.png").exists()


def test_a_survey_in_a_cube(tmp_path):
    (tmp_path / "places.csv").write_text("id,x,y,z\nA,45,30,20\nB,80,13,5\n")
    assert (
        run(f"simulate survey cube.sgy d.npy --sources places.csv --receivers places.csv --frequencies 5 {SIDES}") == 0
    )
    places = [(20, 30, 45), (5, 13, 80)]
    expected = simulate_survey(SPEED, sources=places, receivers=places, frequencies=5, spacing=SPACING, **OPTIONS)
    np.testing.assert_array_equal(np.load("d.npy"), expected)


def laplacian(shape):
    lines = [sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side)) for side in shape]
    return sp.csr_array(sp.kronsum(sp.kronsum(lines[2], lines[1]), lines[0]))


@pytest.mark.parametrize("shape", [SPEED.shape, (SPEED.size, 2)])
def test_a_matrix_with_a_volume_of_unknowns(shape, rng):
    sp.save_npz("A.npz", A := laplacian(SPEED.shape))
    np.save("b.npy", b := rng.random(shape))
    assert run("solve A.npz u.npy --rhs b.npy") == 0
    np.testing.assert_allclose((A @ np.load("u.npy").reshape(SPEED.size, -1)).reshape(shape), b, atol=1e-7)


def test_coordinates_put_a_shuffled_matrix_on_its_grid(rng, monkeypatch):
    order, b, drawn = rng.permutation(SPEED.size), rng.random(SPEED.size), []
    A, points = laplacian(SPEED.shape), np.indices(SPEED.shape).reshape(3, -1).T
    scipy.io.savemat("A.mat", {"A": A[order][:, order], "b": b[order]})
    np.savetxt("points.csv", points[order, ::-1], delimiter=",", header="x,y,z")
    monkeypatch.setattr("neuralhelm.plot.wave", lambda _, field, history: drawn.append(field) or Figure())
    assert run("solve A.mat u.npy --rhs A.mat --coordinates points.csv") == 0
    np.testing.assert_allclose(np.load("u.npy"), spsolve(A, b)[order], atol=1e-7)
    np.testing.assert_allclose(drawn, [spsolve(A, b).reshape(SPEED.shape)], atol=1e-7)


@pytest.mark.parametrize("command", ["simulate scattering {} d.npy", "train solver net --media {} --steps 1"])
def test_a_command_that_is_2d_says_so(command, capsys):
    assert run(command.format("cube.sgy")) == 1
    assert "volume of shape (5, 6, 7), but this command is 2-D" in capsys.readouterr().err


@pytest.mark.parametrize("place", ["1", "1 2 3 4"])
def test_a_source_has_two_or_three_numbers(place, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(f"solve --source {place} cube.sgy u.npy --frequency 5")
    assert "Z X, or Z Y X" in capsys.readouterr().err

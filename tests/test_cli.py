import contextlib
import json
import os
import sys

import h5py
import numpy as np
import PIL.Image
import pytest
import scipy.io
import scipy.sparse as sp
import segyio
from fresnel_files import stand_in
from scipy.sparse.linalg import spsolve

from neuralhelm import Acquisition, HelmholtzProblem, WideBandInverter, simulate_scattering, simulate_survey
from neuralhelm.cli import main
from neuralhelm.cli.reading import Input, read_matrix, read_model, read_positions

SPEED = 1500.0 + 10 * np.arange(12 * 17).reshape(12, 17)
MATRIX = HelmholtzProblem(SPEED, frequency=10, spacing=10, layer_width=3).matrix()
SOLVE = "--frequency 10 --spacing 10 --source 20 30"
RING = {"frequencies": [1.5, 3], "n_sources": 12, "n_receivers": 12, "grid_size": 24}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("model.npy", SPEED)
    (tmp_path / "ring.json").write_text(json.dumps(RING))


def run(line):
    return main([*line.split(), "--quiet"])


def save_hdf5(name, **arrays):
    with h5py.File(name, "w") as file:
        file.update(arrays)


def save_matlab_73(name, values):
    with h5py.File(name, "w", userblock_size=512) as file:
        if sp.issparse(values):
            columns, group = values.tocsc(), file.create_group("A")
            group.update(
                data=columns.data.view([("real", float), ("imag", float)]), ir=columns.indices, jc=columns.indptr
            )
            group.attrs["MATLAB_sparse"] = values.shape[0]
        else:
            file.create_dataset("vp", data=values.T).attrs["MATLAB_class"] = np.bytes_("double")
    with open(name, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_segy(name, order):
    spec = segyio.spec()
    spec.format, spec.samples, spec.tracecount, spec.endian = 1, range(12), 17, order
    with segyio.create(name, spec) as file:
        file.trace = SPEED.T.astype(np.float32, order="C")


MODELS = {
    "a.npy": lambda name: np.save(name, np.asfortranarray(SPEED, ">f4")[None]),
    "a.npz": lambda name: np.savez_compressed(name, vp=SPEED, x=np.arange(17), dx=10, unit="m"),
    "a.MAT": lambda name: scipy.io.savemat(
        name, {"vp": SPEED, "x": np.arange(17), "dx": 10, "unit": "m"}, appendmat=False
    ),
    "b.mat": lambda name: save_matlab_73(name, SPEED),
    "a.h5": lambda name: save_hdf5(name, **{"model/vp": SPEED, "dx": 10}),
    "a.sgy": lambda name: save_segy(name, "big"),
    "a.segy": lambda name: save_segy(name, "little"),
    "a.csv": lambda name: np.savetxt(name, SPEED, delimiter=";", header="Speeds", comments=""),
}
MATRICES = {
    "A.mtx": lambda name: scipy.io.mmwrite(name, MATRIX),
    "A.npz": lambda name: sp.save_npz(name, MATRIX.tocoo()),
    "A.mat": lambda name: scipy.io.savemat(name, {"A": MATRIX, "b": np.ones(MATRIX.shape[0])}),
    "B.mat": lambda name: save_matlab_73(name, MATRIX),
}


@pytest.mark.parametrize("name", MODELS | MATRICES)
def test_each_format_is_read_and_damage_is_named(name):
    (MODELS | MATRICES)[name](name)
    read = read_model if name in MODELS else read_matrix
    assert abs(read(Input.parse(name)) - (SPEED if name in MODELS else MATRIX)).max() == 0
    os.truncate(name, os.path.getsize(name) // 2 + 1)
    with pytest.raises(ValueError, match=r"damaged|columns|no array|no number"):
        read(Input.parse(name))


def test_solve_with_a_model(capsys):
    np.savez("both.npz", vp=SPEED.T, rho=SPEED.T / 2)
    assert (
        run(
            f"solve both.npz:vp u.mat {SOLVE} --source 50 50 --density both.npz:rho --quality 40 --top free --transpose"
        )
        == 0
    )
    problem = HelmholtzProblem(SPEED, frequency=10, spacing=10, density=SPEED, quality=40, boundary={"top": "free"})
    expected = problem.field(spsolve(problem.matrix(), problem.point_source([(20, 30), (50, 50)])))
    np.testing.assert_allclose(scipy.io.loadmat("u.mat")["field"], expected, atol=1e-8)
    assert "Converged" in capsys.readouterr().out
    with PIL.Image.open("u.png") as picture:
        assert picture.width > picture.height


def test_solve_with_a_matrix():
    MATRICES["A.mat"]("A.mat")
    assert run("solve A.mat u.npy --rhs A.mat --picture u.svg") == 0
    np.testing.assert_allclose(MATRIX @ np.load("u.npy"), 1, atol=1e-7)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"solve two.npz u.npy {SOLVE}", 1, "ambiguous. It holds vp (12, 17), vs (12, 17). Choose one as two.npz:NAME"),
        (f"solve two.npz:v u.npy {SOLVE}", 1, "no such array"),
        (f"solve model.npy model.npy {SOLVE}", 1, "overwrite an input"),
        (f"solve model.npy link.npy {SOLVE}", 1, "overwrite an input"),
        (f"solve model.npy two.npz {SOLVE} --density two.npz:vp", 1, "overwrite an input"),
        (f"solve model.npy u.txt {SOLVE}", 1, "must end in one of .npy"),
        (f"solve model.npy no/u.npy {SOLVE}", 1, "folder that can be written"),
        (f"solve none.npy u.npy {SOLVE}", 1, "no file"),
        (f"solve ring.json u.npy {SOLVE}", 1, "to show its format"),
        (f"solve xyz.txt u.npy {SOLVE}", 1, "two coordinates and a value"),
        ("solve model.npy u.npy", 1, "--frequency"),
        ("solve model.npy u.npy --rhs model.npy --frequency 3", 1, "--frequency is for a model"),
        (f"solve model.npy u.npy {SOLVE} --architecture two-grid --max-iter 1", 3, "max_iter"),
        ("invert model.npy u.npy", 1, "must be complex"),
        ("train solver two.npz --weights two.npz", 1, "overwrite an input"),
        ("train inverter model.npy u.npy", 1, "--images"),
        ("simulate scattering model.npy u.npy --acquisition two.npz", 1, "JSON object"),
    ],
)
def test_failures_have_a_status_and_a_cause_and_write_nothing(line, status, message, capsys, tmp_path):
    np.savez("two.npz", vp=SPEED, vs=SPEED)
    np.savetxt("xyz.txt", [(z, x, 1500) for z in (1, 2, 3) for x in (1, 2)])
    os.link("model.npy", "link.npy")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert run(line) == status
    assert message in capsys.readouterr().err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_missing_extra_is_named(monkeypatch, capsys):
    MODELS["a.h5"]("a.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert run(f"solve a.h5 u.npy {SOLVE}") == 1
    assert "[hdf5]" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command", ["", "solve", "simulate survey", "simulate scattering", "simulate dataset", "train inverter", "invert"]
)
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert f"usage: neuralhelm {command}" in capsys.readouterr().out


def test_simulate_survey():
    places = [(10, 10), (20.5, 90)]
    np.savetxt("places.csv", places, delimiter=",", header="z,x", comments="")
    np.savetxt("turned.txt", np.fliplr(places), header="X (m)  Depth (m)")
    geometry = "--sources places.csv --receivers turned.txt --frequencies 5 9 --spacing 10 12"
    assert run(f"simulate survey model.npy d.npz {geometry}") == 0
    expected = simulate_survey(SPEED, sources=places, receivers=places, frequencies=[5, 9], spacing=(10, 12))
    with np.load("d.npz") as file:
        np.testing.assert_array_equal(file["data"], expected)


def test_simulate_train_and_invert(capsys):
    assert run("simulate dataset squares set --seed 0 --samples 60 --acquisition ring.json") == 0
    assert run("train inverter set set/y.npy") == 1
    assert run("train inverter set net.safetensors --epochs 5") == 0
    truth = np.load("set/y.npy")[0]
    np.save("truth.npy", truth)
    assert run("simulate scattering truth.npy d.npy --acquisition ring.json") == 0
    np.testing.assert_array_equal(np.load("d.npy"), simulate_scattering(truth, Acquisition(**RING)))
    for options, most in (
        ("--inverter net.safetensors", 0.4),
        ("--inverter net.safetensors --method waveform", 0.1),
        ("--acquisition ring.json --method linear", 0.6),
    ):
        assert run(f"invert d.npy image.npy {options}") == 0
        assert np.linalg.norm(np.load("image.npy") - truth) < most * np.linalg.norm(truth)
    assert "in validation it was" in capsys.readouterr().out


def test_an_interrupted_training_keeps_its_weights_apart(monkeypatch, capsys):
    fit = WideBandInverter.fit

    def interrupted(*arguments):
        fit(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(WideBandInverter, "fit", interrupted)
    run("simulate dataset squares set --samples 4 --acquisition ring.json")
    assert run("train inverter set net --epochs 1") == 130
    assert "net.interrupted" in capsys.readouterr().err
    assert WideBandInverter.load("net.interrupted").n_iter_ == 1
    assert not os.path.exists("net")


def test_invert_a_fresnel_file(tmp_path):
    (tmp_path / "a.exp").write_text("\n".join(stand_in(2001, 6, (1, 2))[0]))
    assert run("invert a.exp image.npy --method linear") == 0
    row, column = np.unravel_index(np.load("image.npy").argmax(), (48, 48))
    assert (row, column) == pytest.approx((31, 20.5), abs=2)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("sx,sz", 2),
        ("SourceX,SourceDepth", 2),
        ("# x z (z is depth)", 2),
        ("z_m,x_m", 1),
        ("Six boxes", 1),
        ("x,elevation", None),
    ],
)
def test_a_header_says_which_column_is_the_depth(tmp_path, header, expected):
    (tmp_path / "a.csv").write_text(f"{header}\n1,2\n")
    with pytest.raises(ValueError, match="no depth") if expected is None else contextlib.nullcontext():
        assert read_positions(Input.parse("a.csv"))[0, 0] == expected


def test_two_data_sets_differ_unless_they_share_a_seed():
    for folder in "ab":
        run(f"simulate dataset squares {folder} --samples 1 --acquisition ring.json")
    assert not np.array_equal(np.load("a/y.npy"), np.load("b/y.npy"))

import json
import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.PngImagePlugin
import pytest
import scipy.io
from fresnel_files import stand_in
from scipy.sparse.linalg import spsolve

from neuralhelm import (
    Acquisition,
    HelmholtzProblem,
    WideBandInverter,
    filtered_back_projection,
    io,
    simulate_scattering,
    simulate_survey,
)
from neuralhelm.cli import main
from neuralhelm.datasets import load_fresnel

SPEED = 1500.0 + 10 * np.arange(12 * 17).reshape(12, 17)
MATRIX = HelmholtzProblem(SPEED, frequency=10, spacing=10, layer_width=3).matrix()
SOLVE = "--frequency 10 --spacing 10 --source 20 30"
SURVEY = "simulate survey model.npy d.npy --sources places.txt --receivers places.txt"
RING = {"frequencies": [1.5, 3], "n_sources": 12, "n_receivers": 12, "grid_size": 24}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("model.npy", SPEED)
    (tmp_path / "places.txt").write_text("10 10\n20 90\n")
    (tmp_path / "ring.json").write_text(json.dumps(RING))


def run(line):
    return main([*line.split(), "--quiet"])


def field(speed=SPEED, spacing=10, **options):
    problem = HelmholtzProblem(speed, frequency=10, spacing=spacing, **options)
    return problem.field(spsolve(problem.matrix(), problem.point_source((20, 30))))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("model.sgy.gz", {"spacing": (10, 12.5)}),
        ("model.sgy.gz --spacing 10 12.51", {"spacing": (10, 12.51)}),
        ("model.sgy.gz --spacing 8 --ignore-file-spacing", {"spacing": 8}),
        ("model.npy --density model.sgy.gz", {"spacing": (10, 12.5), "density": SPEED}),
        ("model.vp --shape 12 17 --dtype >f4 --order xz --spacing 10 --density model.npy", {"density": SPEED}),
        ("model.dat.gz --shape 12 17 --dtype f8 --order zx --spacing 10 --density model.txt", {"density": SPEED}),
        ("model.npy --spacing 10 --density holed.npy --fill-density 1500", {"density": SPEED}),
        ("HDF5:model.0:vp --spacing 10", {}),
        ("depths.csv --labels column --decimal , --fill 1500 --spacing 10", {}),
    ],
)
@pytest.mark.usefixtures("blank_pictures")
def test_options_reach_the_readers(arguments, expected, tmp_path):
    io.write_model("model.sgy.gz", SPEED, spacing=(10, 12.5))
    io.write_model("model.vp", SPEED, dtype=">f4", order="xz")
    io.write_model("model.dat.gz", SPEED, dtype="f8", order="zx")
    io.write_model("model.txt", SPEED)
    np.save("holed.npy", np.where(SPEED == 1500, np.nan, SPEED))
    io.write_model("model.0", SPEED, name="vp", format="hdf5")
    rows = "\n".join(";".join(f"{cell:,.0f}" for cell in (10 * z, *row)) for z, row in enumerate(SPEED))
    (tmp_path / "depths.csv").write_text(rows.replace(",", ".").replace("1.500", "NaN"))
    model, _, rest = arguments.partition(" ")
    assert run(f"solve {model} u.npy --frequency 10 --source 20 30 {rest}") == 0
    np.testing.assert_allclose(np.load("u.npy"), field(**expected), atol=1e-8)


@pytest.mark.parametrize(
    ("line", "status", "size"),
    [
        (f"solve model.npy u.npy {SOLVE}", 0, "0.7333 x 1.067 wavelengths (12 x 17 nodes, spaced 10 x 10; 15 points"),
        (f"solve model.npy u.npy {SOLVE} --frequency 1e4", 1, "733.3 x 1067 wavelengths"),
        (f"{SURVEY} --frequencies 5 15 --spacing 10 20", 0, "1.1 x 3.2 wavelengths"),
        ("simulate scattering model.npy d.npy --acquisition ring.json", 1, "3 x 3 wavelengths"),
    ],
)
@pytest.mark.usefixtures("blank_pictures")
def test_the_size_in_wavelengths_is_printed_even_if_the_job_fails(line, status, size, capsys):
    assert run(line) == status
    assert size in capsys.readouterr().out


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


@pytest.mark.parametrize(
    "line",
    [
        "--source 20 30 model.npy u.npy --spacing 10 --frequency 10",
        "--spacing 10 --freq 10 model.npy --sou 2e1 30. u.npy",
    ],
)
@pytest.mark.usefixtures("blank_pictures")
def test_files_may_follow_a_source(line):
    assert run(f"solve {line}") == 0
    np.testing.assert_allclose(np.load("u.npy"), field(), atol=1e-8)


def test_an_unnamed_picture_replaces_only_the_commands_own(tmp_path, capsys):
    def is_replaced(options=""):
        before = (tmp_path / "u.png").read_bytes()
        assert run(f"solve model.npy u.npy {SOLVE} {options}") == 0
        return (tmp_path / "u.png").read_bytes() != before

    (tmp_path / "u.png").write_text("a photograph")
    assert not is_replaced()
    assert "u.png is another file; name one with --picture" in capsys.readouterr().out
    np.testing.assert_allclose(np.load("u.npy"), field(), atol=1e-8)
    assert is_replaced("--picture u.png")
    assert is_replaced("--top free")
    with PIL.Image.open("u.png") as picture:
        notes = PIL.PngImagePlugin.PngInfo()
        notes.add_text("neuralhelm", picture.info["neuralhelm"])
        annotated = picture.copy()
    annotated.putpixel((0, 0), (255, 0, 0, 255))
    annotated.save("u.png", pnginfo=notes)
    assert not is_replaced()


def test_solve_with_a_matrix(capsys):
    scipy.io.savemat("A.mat", {"A": MATRIX, "b": np.ones(MATRIX.shape[0])})
    assert run("solve A.mat u.npy --rhs A.mat --picture u.svg") == 0
    np.testing.assert_allclose(MATRIX @ np.load("u.npy"), 1, atol=1e-7)
    assert capsys.readouterr().err.splitlines() == [
        f"neuralhelm: Took A, of shape {MATRIX.shape}, from 'A.mat'.",
        f"neuralhelm: Took b, of shape (1, {MATRIX.shape[0]}), from 'A.mat'.",
    ]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"solve two.npz u.npy {SOLVE}", 1, "ambiguous. It holds vp (12, 17), vs (12, 17). Choose one as two.npz:NAME"),
        (f"solve two.npz:v u.npy {SOLVE}", 1, "no such array"),
        (f"solve rho.npz u.npy {SOLVE}", 1, "sounds like a density. To take it as the speed, name it as rho.npz:rho"),
        (f"solve model.npy u.npy {SOLVE} --density rho.npz --fill 1000 --quality holed.npy", 1, "with --fill-quality."),
        (f"solve model.npy model.npy {SOLVE}", 1, "overwrite an input"),
        (f"solve model.npy link.npy {SOLVE}", 1, "overwrite an input"),
        (f"solve model.npy two.npz {SOLVE} --density two.npz:vp", 1, "overwrite an input"),
        (f"solve model.npy u.txt {SOLVE}", 1, "must end in one of .npy"),
        (f"solve model.npy no/u.npy {SOLVE}", 1, "folder that can be written"),
        (f"solve none.npy u.npy {SOLVE}", 1, "no file"),
        (f"solve ring.json u.npy {SOLVE}", 1, "to show its format"),
        (f"solve xyz.txt u.npy {SOLVE}", 1, "coordinates and a value"),
        ("solve model.npy u.npy --frequency 10 --source 20 30", 1, "needs --spacing"),
        (f"solve spaced.npz u.npy {SOLVE}", 1, "of 10, 10, but 'spaced.npz' gives 10, 20"),
        (f"solve model.npy u.npy {SOLVE} --density spaced.npz", 1, "--ignore-file-spacing"),
        (f"solve volume.npy u.npy {SOLVE}", 1, "has shape (2, 12, 17), so --source takes Z Y X; got 2 numbers"),
        (f"solve model.npy u.npy {SOLVE} --source 1 2 3", 1, "--source takes Z X; got 3 numbers"),
        (f"solve volume.npy u.npy {SOLVE} --spacing 10 10", 1, "one number, or DZ DY DX; got 2"),
        (f"solve model.npy u.npy {SOLVE} --front free", 1, "--front is a side of a volume"),
        (f"solve model.npy u.npy {SOLVE} --density volume.npy", 1, "(2, 12, 17), but the speed has (12, 17)"),
        (f"solve model.npy u.npy {SOLVE} --coordinates places.txt", 1, "--coordinates is for a matrix"),
        (f"{SURVEY.replace('model', 'volume')} --frequencies 5 --spacing 10", 1, "gives 2 coordinates"),
        (f"{SURVEY} --frequencies 5 --spacing 10 --sources xyz.txt", 1, "gives 3 coordinates"),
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
    np.savez("rho.npz", rho=SPEED)
    np.save("holed.npy", np.where(SPEED == 1500, np.nan, SPEED))
    np.savetxt("xyz.txt", [(z, x, 1500) for z in (1, 2, 3) for x in (1, 2)])
    io.write_model("spaced.npz", SPEED, spacing=(10, 20))
    np.save("volume.npy", [SPEED, SPEED])
    os.link("model.npy", "link.npy")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert run(line) == status
    assert message in capsys.readouterr().err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_missing_extra_is_named(monkeypatch, capsys):
    io.write_model("a.h5", SPEED)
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
    np.savetxt("ids.txt", [(7, x, z) for z, x in places])
    assert run(f"simulate survey model.npy d.npy {geometry} --sources ids.txt --source-columns id,x,z") == 0
    np.testing.assert_array_equal(np.load("d.npy"), expected)


@pytest.mark.parametrize(
    ("folder", "options"),
    [("plain", "--spacing 10"), ("options", "--spacing 10 10 --top free --density 2 --quality model.npy --rtol 1e-6")],
)
def test_a_survey_that_the_command_of_0_2_0_completed_still_opens(folder, options):
    shutil.copytree(Path(__file__).parent / "surveys_from_0.2.0" / folder, "old")
    assert run(f"{SURVEY} --frequencies 5 {options} --resume old") == 0
    np.testing.assert_array_equal(np.load("d.npy"), np.load("old/data.npy"))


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


def test_a_fresnel_file_takes_its_options(tmp_path, capsys):
    lines = stand_in(2001, 6, (1, 2))[0]
    lines[14] = lines[14][:-14] + "   4.1475E+000"
    (tmp_path / "a.exp").write_text("\n".join(lines))
    with warnings.catch_warnings(action="always"):
        assert run("invert a.exp image.npy --method linear") == 0
    assert "neuralhelm: Left out 1 spike" in capsys.readouterr().err
    assert run("invert a.exp image.npy --method linear --keep-spikes --axis-offset 0.03") == 0
    expected = filtered_back_projection(*load_fresnel("a.exp", keep_spikes=True, axis_offset=0.03))
    np.testing.assert_allclose(np.load("image.npy"), expected)


def test_two_data_sets_differ_unless_they_share_a_seed():
    for folder in "ab":
        run(f"simulate dataset squares {folder} --samples 1 --acquisition ring.json")
    assert not np.array_equal(np.load("a/y.npy"), np.load("b/y.npy"))

import re
import runpy
from pathlib import Path

import PIL.Image
import pytest
from fresnel_files import stand_in

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_layered_model(tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "layered_model.py"))["main"](
        ["--shape", "210", "260", "--output", str(tmp_path / "a.png")]
    )
    residual = re.search(r"two-grid: true residual (\S+),", capsys.readouterr().out)[1]
    assert float(residual) <= 1e-7
    with PIL.Image.open(tmp_path / "a.png") as picture:
        assert picture.width > picture.height > 300


def test_paper_figures(tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "paper_figures.py"))["main"](["--size", "95", "--folder", str(tmp_path)])
    counts = re.findall(r": Converged.* after (\d+) iterations", capsys.readouterr().out)
    assert [int(count) <= 8 for count in counts] == [True] * 3
    assert sorted(file.name for file in tmp_path.iterdir()) == ["kernels.png", "wave.png"]


def test_learned_imaging(tmp_path, capsys):
    arguments = ["--size", "24", "--samples", "60", "--epochs", "3", "--output", str(tmp_path / "a.png")]
    runpy.run_path(str(EXAMPLES / "learned_imaging.py"))["main"](arguments)
    assert float(re.search(r"R\^2 .*: (\S+)", capsys.readouterr().out)[1]) > 0.85
    with PIL.Image.open(tmp_path / "a.png") as picture:
        assert picture.width > 600


def printed(name, arguments, folder, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]([*arguments.split(), "--output", str(folder / "a.png")])
    with PIL.Image.open(folder / "a.png") as picture:
        assert picture.width > 300
    return capsys.readouterr().out


def test_seismic_survey(tmp_path, capsys):
    assert "is number 15." in printed("seismic_survey", "--shape 12 31 --seconds 0.7", tmp_path, capsys)


def test_ultrasound_tomography(tmp_path, capsys):
    assert float(printed("ultrasound_tomography", "--size 32 --iterations 4", tmp_path, capsys).split()[-1]) < 0.5


def test_photonic_waveguide(tmp_path, capsys):
    text = printed("photonic_waveguide", "--radius 1.5", tmp_path, capsys)
    assert float(re.match(r"info 0, residual (\S+), by a learned cycle", text)[1]) <= 1e-7


def test_waveform_inversion(tmp_path, capsys):
    text = printed("waveform_inversion", "--shape 24 75 --frequencies 3 6 9 --iterations 8", tmp_path, capsys)
    before, after = map(float, re.search(r"from (\d+) to (\d+)", text).groups())
    assert after < 0.8 * before


def test_measured_data(tmp_path, capsys):
    (tmp_path / "a.exp").write_text("\n".join(stand_in(2001, 12, (2, 5))[0]))
    text = printed("measured_data", f"{tmp_path / 'a.exp'} --samples 24 --epochs 10", tmp_path, capsys)
    found = re.search(r"inversion, \d+ s: plastic at \((\S+), (\S+)\) mm, permittivity ([\d.]+)", text).groups()
    assert list(map(float, found)) == [pytest.approx(-10, abs=1), pytest.approx(25, abs=1), pytest.approx(3, rel=0.1)]
    assert float(re.search(r"misfit=([\d.]+)", text)[1]) < 0.6


def test_salt_model(tmp_path, capsys):
    report = re.search(
        r"true residual (\S+), (\d+) iterations", printed("salt_model", "--shape 20 24 24", tmp_path, capsys)
    )
    assert (float(report[1]) <= 1e-7, int(report[2]) <= 12) == (True, True)

import re
import runpy
from pathlib import Path

import PIL.Image

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_layered_model(tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "layered_model.py"))["main"](
        ["--shape", "210", "260", "--output", str(tmp_path / "a.png")]
    )
    iterations, residual = re.search(
        r"two-grid: (\d+) iterations, true residual (\S+),", capsys.readouterr().out
    ).groups()
    assert int(iterations) <= 10
    assert float(residual) <= 1e-7
    with PIL.Image.open(tmp_path / "a.png") as picture:
        assert picture.width > picture.height > 300


def test_paper_figures(tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "paper_figures.py"))["main"](["--size", "95", "--folder", str(tmp_path)])
    assert capsys.readouterr().out.count(": Converged") == 3
    assert sorted(file.name for file in tmp_path.iterdir()) == ["kernels.png", "wave.png"]


def test_learned_imaging(tmp_path, capsys):
    arguments = ["--size", "24", "--samples", "60", "--seconds", "2", "--output", str(tmp_path / "a.png")]
    runpy.run_path(str(EXAMPLES / "learned_imaging.py"))["main"](arguments)
    # How far it gets in that time depends on the machine.
    assert -1 < float(re.search(r"R\^2 .*: (\S+)", capsys.readouterr().out)[1]) < 1
    with PIL.Image.open(tmp_path / "a.png") as picture:
        assert picture.width > 600

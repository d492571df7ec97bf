import io
import itertools

import pytest
import tqdm.auto

from neuralhelm.support.progress import progress_bar


@pytest.fixture(autouse=True)
def a_step_takes_a_second(monkeypatch):
    monkeypatch.setattr("tqdm.std.time", itertools.count(0, 0.5).__next__)


def count_to(total, verbose=True):
    with progress_bar(total=total, desc="Counting", verbose=verbose) as bar:
        for _ in range(total):
            bar.update()


def test_a_log_gets_a_few_whole_lines(capsys):
    count_to(700)
    log = capsys.readouterr().err
    lines = log.split("\n")
    assert "\r" not in log
    assert 4 <= len(lines) <= 10
    assert all(line.startswith("Counting") for line in lines[:-1])
    assert "700/700" in lines[-2]
    count_to(700, verbose=False)
    assert not capsys.readouterr().err


def test_a_terminal_gets_one_line_that_moves(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    count_to(700)
    assert terminal.getvalue().count("\n") == 1
    assert terminal.getvalue().count("\r") > 100


def test_a_notebook_gets_its_widget(monkeypatch):
    class Widget(tqdm.auto.tqdm):
        """Takes the place that tqdm gives its widgets in a notebook."""

    monkeypatch.setattr(tqdm.auto, "tqdm", Widget)
    with progress_bar(total=1, verbose=True) as bar:
        assert isinstance(bar, Widget)

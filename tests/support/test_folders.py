"""The folders in format_1 were written by the first version, and must never be made again."""

import errno
import json
import multiprocessing
import os
import shutil
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import numpy as np
import pytest

from neuralhelm import Acquisition, datasets, simulate_survey
from neuralhelm.datasets import scattering
from neuralhelm.support import folders
from neuralhelm.support.chunks import fill_in_chunks
from neuralhelm.support.folders import Folder, Output, locked_folder

SAVED = Path(__file__).with_name("format_1")
ROWS = np.arange(1.0, 37).reshape(2, 6, 3)


def survey(path=None):
    data = simulate_survey(
        1 + np.arange(14 * 19).reshape(14, 19) / 512,
        sources=[(2, 3), (7.5, 9), (11, 15)],
        receivers=[(1, 1), (4, 17), (12.5, 8)],
        frequencies=[0.125, 0.0625],
        spacing=1,
        amplitudes=[1, 2j, 3],
        quality=50,
        boundary={"top": "free"},
        layer_width=6,
        path=path,
        verbose=False,
    )
    return {"data": data}


def data_set(path=None, random_state=3, verbose=False):
    acquisition = Acquisition(frequencies=[1, 2], n_sources=3, n_receivers=4, grid_size=16)
    options = {"acquisition": acquisition, "random_state": random_state, "path": path, "verbose": verbose}
    return dict(zip("Xy", datasets.make_scattering("squares", 4, **options), strict=True))


def fill(path, values=ROWS, before_row=lambda row: None):
    """A job that only copies `values`."""

    def compute(rows):
        for row in rows:
            before_row(row)
        return [values.reshape(12, 3)[rows]]

    outputs = {"data": Output(values.shape, np.float64)}
    with locked_folder(path, verbose=True) as folder:
        folder.claim({"job": "copy"}, outputs)
        options = {"chunk_size": 2, "leading_axes": 2, "n_jobs": None, "accuracy": 1e-7, "unit": "row"}
        return fill_in_chunks(compute, outputs, folder=folder, verbose=False, **options)[0]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(("job", "name"), [(survey, "survey"), (data_set, "scattering")])
def test_a_complete_folder_of_format_1_opens_whole_without_a_write(job, name, tmp_path):
    path = shutil.copytree(SAVED / name, tmp_path / name)
    for output, array in job(path).items():
        np.testing.assert_array_equal(array, np.load(SAVED / name / f"{output}.npy"))
    # So it may be on read-only media, which permissions would not imitate for root.
    assert contents(path) == contents(SAVED / name)


@pytest.mark.parametrize(("job", "name", "error"), [(survey, "survey_half", 1e-6), (data_set, "scattering_half", 1e-4)])
def test_a_half_done_folder_of_format_1_gives_todays_data_and_loses_nothing(job, name, error, tmp_path):
    path, expected = shutil.copytree(SAVED / name, tmp_path / name), job()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = job(path)
    for output, array in found.items():
        np.testing.assert_allclose(array, expected[output], rtol=0, atol=error * abs(array).max())
        saved = np.load(SAVED / name / f"{output}.npy.partial")
        if not caught:
            np.testing.assert_array_equal(array[: len(saved) // 2], saved[: len(saved) // 2])
    if caught:
        assert contents(path / "earlier-1") == contents(SAVED / name)


@pytest.fixture
def begun_by_other_code(tmp_path, monkeypatch):
    def interrupt(row):
        if row == 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(folders, "_THIS_CODE", "other")
        with pytest.raises(KeyboardInterrupt):
            fill(tmp_path, before_row=interrupt)
    return tmp_path


def test_rows_of_another_version_are_kept_if_they_match(begun_by_other_code):
    made = []
    data = fill(begun_by_other_code, ROWS * (1 + 1e-9), made.append).reshape(12, 3)
    np.testing.assert_array_equal(data[:8], ROWS.reshape(12, 3)[:8])
    assert made == list(range(2, 12))


@pytest.mark.parametrize("band", [0, 1])
def test_rows_of_another_version_are_set_aside_if_any_band_differs(begun_by_other_code, band):
    changed = ROWS.copy()
    changed[band] *= 1 + 1e-6
    with pytest.warns(UserWarning, match="1e-06 of their size.*earlier-1"):
        np.testing.assert_array_equal(fill(begun_by_other_code, changed), changed)
    np.testing.assert_array_equal(fill(begun_by_other_code / "earlier-1"), ROWS)


def test_a_folder_opens_however_its_acquisition_is_spelled(tmp_path):
    path = shutil.copytree(SAVED / "scattering", tmp_path / "set")
    record = json.loads((path / "progress.json").read_text())
    record["settings"]["acquisition"] = json.dumps(json.loads(record["settings"]["acquisition"]), indent=1)
    (path / "progress.json").write_text(json.dumps(record))
    np.testing.assert_array_equal(data_set(path)["X"], np.load(path / "X.npy"))


@pytest.mark.parametrize("second_seed", [4, None])
def test_a_second_run_on_a_new_folder_waits_and_never_gets_the_wrong_data(tmp_path, monkeypatch, second_seed):
    expected, make_samples, waiting, second = data_set()["X"], scattering._make_samples, threading.Event(), []

    def start_another_first(*arguments):
        if not second:
            second.append(pool.submit(data_set, tmp_path, second_seed, verbose=True))
            assert waiting.wait(60)
        return make_samples(*arguments)

    monkeypatch.setattr(scattering, "_make_samples", start_another_first)
    monkeypatch.setattr(folders, "say", lambda message: waiting.set())
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(data_set(tmp_path)["X"], expected)
    if second_seed is None:
        np.testing.assert_array_equal(second[0].result()["X"], expected)
    else:
        with pytest.raises(ValueError, match="another random_state"):
            second[0].result()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks.")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_run_does_not_block_the_next(tmp_path):
    def die(row):
        if row == 4:
            os.kill(os.getpid(), signal.SIGKILL)

    child = multiprocessing.get_context("fork").Process(target=fill, args=(tmp_path, ROWS, die))
    child.start()
    child.join()
    assert (child.exitcode, Folder(tmp_path).done) == (-signal.SIGKILL, 4)
    with filelock.FileLock(tmp_path / ".lock", timeout=0):
        pass
    np.testing.assert_array_equal(fill(tmp_path), ROWS)


def test_a_disk_that_fills_is_an_error_from_which_the_run_resumes(tmp_path):
    resource, made = pytest.importorskip("resource"), []
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(row):
        if row == 8:  # The limit falls within the next chunk, and is above the size of the record.
            resource.setrlimit(resource.RLIMIT_FSIZE, (128 + 9 * 24, limits[1]))

    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            fill(tmp_path, before_row=fill_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    np.testing.assert_array_equal(fill(tmp_path, before_row=made.append), ROWS)
    assert made == [8, 9, 10, 11]

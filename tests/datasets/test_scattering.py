import json

import numpy as np
import pytest
import scipy.ndimage
import torch

from neuralhelm import Acquisition, simulate_scattering
from neuralhelm.datasets import make_scattering, scattering
from neuralhelm.datasets.families import FAMILIES

SMALL = Acquisition(frequencies=[1, 2], n_sources=5, n_receivers=6, grid_size=30)


def make(family="squares", count=10, **options):
    return make_scattering(family, count, **{"acquisition": SMALL, "random_state": 3, "verbose": False} | options)


def media(family, count=60):
    return np.stack([FAMILIES[family](np.random.default_rng(seed), (80, 80)) for seed in range(count)])


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(scattering, "_MOST_IN_A_CHUNK", 3)


@pytest.mark.parametrize("family", FAMILIES)
def test_data_are_those_of_the_sharp_media_and_images_are_blurred(family):
    (X, y), sharp = make(family, 2), make(family, 2, blur=0)[1]
    np.testing.assert_allclose(X, simulate_scattering(sharp, SMALL), atol=1e-4 * abs(X).max())
    np.testing.assert_allclose(y[1], scipy.ndimage.gaussian_filter(sharp[1], 0.75, mode="constant"), atol=1e-6)
    assert (X.dtype, y.dtype) == (np.complex64, np.float32)
    assert not np.array_equal(y[0], y[1])


@pytest.mark.parametrize(("family", "areas"), [("squares", {9, 25, 100}), ("triangles", {6, 15, 55})])
def test_shapes_have_the_papers_sizes(family, areas):
    pairs_to_fours = [{0}]
    for _ in range(4):
        pairs_to_fours.append({total + area for total in pairs_to_fours[-1] for area in areas})
    found = set((media(family).sum((1, 2)) / 0.2).round().astype(int))
    assert found <= set.union(*pairs_to_fours[2:])
    assert len(found) > 15


def test_the_other_families_have_their_stated_sizes():
    np.testing.assert_allclose(media("ten-squares").sum((1, 2)), 10 * 100 * 0.2)
    np.testing.assert_allclose(media("twenty-squares").sum((1, 2)), 20 * 100 * 0.2)
    assert set((media("gaussians").sum((1, 2)) / (0.2 * 8 * np.pi)).round(1)) == {2, 3, 4}
    assert 0.8 < media("shepp-logan").max((1, 2)).min() <= 1
    assert 0.5 < abs(media("grf-0.01")).max() <= 0.611
    assert 2.3 < media("cylinders").max() <= 2.5
    blurred = scipy.ndimage.gaussian_filter(media("squares", 1500), 0.75, axes=(1, 2))
    assert blurred.var() == pytest.approx(7.1e-4, rel=0.06)


@pytest.mark.parametrize("family", ["squares", "grf-0.04"])
def test_the_data_do_not_depend_on_jobs_threads_or_count(family, monkeypatch):
    X, y = make(family)
    monkeypatch.setattr(scattering, "_MOST_IN_A_CHUNK", 3)
    in_workers = make(family, n_jobs=2)
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)
    for other in (in_workers, make(family, 12)):
        np.testing.assert_array_equal(other[0][:10], X)
        np.testing.assert_array_equal(other[1][:10], y)
    assert not np.array_equal(make(family, random_state=4)[1], y)


def test_torchs_threads_are_left_as_they_were():
    threads = torch.get_num_threads()
    make()
    assert torch.get_num_threads() == threads
    # This fails in MKL once torch.set_num_threads has been called.
    assert torch.linalg.solve(torch.eye(300).repeat(4, 1, 1), torch.ones(4, 300)).eq(1).all()


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("seed", [3, None])
def test_an_interrupted_run_resumes(tmp_path, monkeypatch, seed):
    begun, make_samples = [], scattering._make_samples

    def interrupt_once(*arguments):
        begun.append(arguments[-1].start)
        if len(begun) == 3:
            raise KeyboardInterrupt
        return make_samples(*arguments)

    monkeypatch.setattr(scattering, "_make_samples", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        make(path=tmp_path / "set", random_state=seed)
    assert not (tmp_path / "set/X.npy").exists()
    make(path=tmp_path / "set", random_state=seed)
    X, y = make(path=tmp_path / "set", random_state=seed)
    assert begun == [0, 3, 6, 6, 9]
    assert isinstance(X, np.memmap)
    assert not X.flags.writeable
    expected = make(random_state=json.loads((tmp_path / "set/progress.json").read_text())["settings"]["random_state"])
    np.testing.assert_array_equal(np.load(tmp_path / "set/X.npy"), expected[0])
    np.testing.assert_array_equal(y, expected[1])


def test_a_folder_with_other_data_is_left_alone(tmp_path):
    np.save(tmp_path / "y.npy", [1])
    with pytest.raises(FileExistsError, match="not this job's"):
        make(path=tmp_path)
    assert np.load(tmp_path / "y.npy") == 1
    X = np.array(make(path=tmp_path / "set")[0])
    with pytest.raises(ValueError, match="another blur and family"):
        make("blob", blur=0, path=tmp_path / "set")
    np.testing.assert_array_equal(np.load(tmp_path / "set/X.npy"), X)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("X.npy", lambda text: text[:-9], "missing or damaged"),
        ("progress.json", lambda text: text[:-9], "damaged"),
        ("progress.json", lambda text: text.replace(b'format": 1', b'format": 2'), "upgrade"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, file, damage, message):
    make(path=tmp_path)
    (tmp_path / file).write_bytes(damage((tmp_path / file).read_bytes()))
    with pytest.raises(ValueError, match=message):
        make(path=tmp_path)


def test_names_are_read_as_people_type_them():
    np.testing.assert_array_equal(make("Ten Squares", 1)[1], make("ten_squares", 1)[1])
    with pytest.raises(ValueError, match="family must be one of 'squares'"):
        make("circles")


def test_too_many_samples_are_refused(tmp_path):
    with pytest.raises(MemoryError, match="without a path"):
        make(count=10**12)
    with pytest.raises(OSError, match="GB free"):
        make(count=10**14, path=tmp_path)


def test_a_rare_medium_that_is_too_slow_is_refused_before_any_is_simulated(tmp_path):
    coarse = Acquisition(frequencies=4.5, n_sources=2, n_receivers=2, grid_size=24)
    make(count=100, acquisition=coarse, random_state=0)
    with pytest.raises(ValueError, match="too coarse"):
        make(count=400, acquisition=coarse, random_state=0, path=tmp_path)
    assert not any(tmp_path.iterdir())

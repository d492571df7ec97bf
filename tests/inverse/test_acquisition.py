import copy
import pickle

import numpy as np
import pytest

from neuralhelm import Acquisition


def test_default_is_the_papers_ring():
    acquisition, angles = Acquisition(), 2 * np.pi * np.arange(80) / 80
    assert acquisition.frequencies.tolist() == [2.5, 5, 10]
    np.testing.assert_array_equal(acquisition.axes, [np.linspace(-0.5, 0.5, 80)] * 2)
    np.testing.assert_allclose(acquisition.sources @ [1j, 1], np.exp(1j * angles))
    np.testing.assert_allclose(acquisition.receivers @ [1j, 1], 0.5 * np.exp(1j * angles))
    assert acquisition.points_per_wavelength == pytest.approx(7.9)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"source_angles": [0.1, 0.7], "receiver_angles": [1, 2, 3], "mask": [[1, 0, 1], [1, 1, 0]]},
        {"source_positions": [3, 1], "grid_size": (20, 30), "extent": (1, 2), "frequencies": 2},
    ],
)
def test_copies_are_equal(options):
    acquisition = Acquisition(**options)
    for twin in (
        Acquisition.from_json(acquisition.to_json()),
        copy.deepcopy(acquisition),
        pickle.loads(pickle.dumps(acquisition)),
    ):
        assert len({twin, acquisition}) == 1
        np.testing.assert_array_equal(twin.sources, acquisition.sources)
        np.testing.assert_array_equal(twin.mask, acquisition.mask)
    assert acquisition != Acquisition(**options, background_speed=2)


def test_it_cannot_be_changed():
    positions = np.array([[1.0, 2.0]])
    acquisition = Acquisition(receiver_positions=positions)
    positions[:] = acquisition.receivers[:] = 0
    assert acquisition.receivers.tolist() == [[1, 2]]
    with pytest.raises(AttributeError):
        acquisition.frequencies = [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frequencies": [10, 5]}, "ascending"),
        ({"frequencies": []}, "one or more"),
        ({"frequencies": [0, 1]}, "above zero"),
        ({"n_sources": 0}, "n_sources must be an integer"),
        ({"n_receivers": 3, "receiver_angles": [0, 1]}, "n_receivers is 3, but 2"),
        ({"receiver_angles": [0, 90, 180]}, "radians"),
        ({"receiver_angles": [0], "receiver_positions": [[1, 1]]}, "not both"),
        ({"source_positions": [[1, 2, 3]]}, r"\(y, x\) pairs"),
        ({"source_type": "plane", "source_radius": 2}, "no position"),
        ({"grid_size": 1}, "at least 2"),
        ({"grid_size": 80.0}, "integer"),
        ({"extent": 1000}, "unit of extent"),
        ({"radius": np.nan}, "finite"),
        ({"mask": np.ones((3, 80))}, "mask must have shape"),
        ({"mask": np.zeros((80, 80))}, "at least one"),
        ({"mask": np.full((80, 80), 0.5)}, "True for the pairs"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Acquisition(**options)

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from neuralhelm import Acquisition

# Version 0.2.0 wrote these from the options below.
SAVED = {kind: Path(__file__).with_name(f"acquisition_of_{kind}s.json").read_text() for kind in ("plane", "point")}
OPTIONS = {
    "plane": {
        "frequencies": [1.5, 3],
        "source_angles": [0.1, 0.7, 2.9],
        "n_receivers": 4,
        "radius": 0.6,
        "grid_size": (12, 16),
        "extent": (0.75, 1),
        "background_speed": 1.25,
        "mask": [[1, 0, 1, 1], [1, 1, 0, 1], [1, 1, 1, 1]],
    },
    "point": {"frequencies": [2], "n_sources": 3, "source_radius": 2, "n_receivers": 4, "grid_size": 12},
}


def edited(kind, *deleted, **changes):
    settings = {name: value for name, value in json.loads(SAVED[kind]).items() if name not in deleted}
    return Acquisition.from_json(json.dumps(settings | changes))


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


@pytest.mark.parametrize("kind", SAVED)
def test_saved_files_open_whole(kind):
    saved, made = Acquisition.from_json(SAVED[kind]), Acquisition(**OPTIONS[kind])
    assert saved.to_json() == SAVED[kind].strip()
    for name in ("frequencies", "sources", "receivers", "mask", "image_shape", "extent", "background_speed"):
        np.testing.assert_allclose(getattr(saved, name), getattr(made, name), atol=1e-15)
    assert saved.source_type == kind


@pytest.mark.parametrize(
    ("kind", "name", "value", "replaces"),
    [
        ("plane", "radius", 0.9, "receiver_positions"),
        ("plane", "source_angles", [1, 2, 3], "source_directions"),
        ("plane", "source_radius", 3, "source_directions"),
        ("plane", "source_type", "point", "source_directions"),
        ("plane", "source_positions", [[1, 1], [2, 2], [3, 3]], "source_directions"),
        ("point", "radius", 0.9, "receiver_positions"),
        ("point", "source_radius", 3, "source_positions"),
        ("point", "source_angles", [1, 2, 3], "source_positions"),
        ("point", "receiver_angles", [0, 1, 2, 3], "receiver_positions"),
    ],
)
def test_an_edit_is_refused_beside_a_list_and_honoured_in_its_place(kind, name, value, replaces):
    with pytest.raises(ValueError, match=f"{name}.*{replaces}"):
        edited(kind, **{name: value})
    acquisition = edited(kind, replaces, n_receivers=4, **{name: value})
    places = (acquisition.sources if name.startswith("source") else acquisition.receivers) @ [1j, 1]
    found = {"radius": abs(places), "angles": np.angle(places), "positions": acquisition.sources}
    if name == "source_type":
        assert acquisition.source_type == value
    else:
        np.testing.assert_allclose(found[name.split("_")[-1]], value)


def test_an_edit_that_agrees_changes_nothing():
    assert edited("plane", radius=0.6, source_angles=[0.1, 0.7, 2.9]) == edited("plane", "n_sources")
    assert edited("point", radius=0.5, source_radius=2, grid_size=12.0) == edited("point")
    assert Acquisition(radius=2, source_type="point", receiver_positions=[[1, 1]]).sources[0].tolist() == [0, 2]


def test_other_slips_in_an_edit_are_named():
    with pytest.raises(ValueError, match="n_sources contradicts"):
        edited("plane", n_sources=5)
    with pytest.raises(TypeError, match="'raduis' is not an option"):
        edited("plane", raduis=1)
    with pytest.raises(ValueError, match="of length 1"):
        edited("plane", source_directions=[[0, 2], [1, 0], [0, 1]])
    with pytest.raises(ValueError, match="extent is given twice"):
        Acquisition.from_json(SAVED["point"].replace("{", '{"extent": 2,'))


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

import numpy as np
import pytest
import torch
from cylinders import band_errors

from neuralhelm import Acquisition, simulate_scattering
from neuralhelm.imaging.symmetries import find_symmetries

OFFSETS = (np.arange(8) - np.arange(8)[:, None]) % 8


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 8),
        ({"source_type": "point", "radius": 2}, 8),
        ({"n_sources": 6}, 4),
        ({"n_sources": 5}, 2),
        ({"grid_size": (12, 16)}, 4),
        ({"extent": (1, 0.9)}, 4),
        ({"receiver_angles": np.linspace(-1, 1, 8)}, 2),
        ({"receiver_angles": np.linspace(0, 1, 8)}, 1),
        ({"mask": abs(OFFSETS - 4) < 3}, 8),
        ({"mask": OFFSETS < 3}, 4),
    ],
)
def test_each_symmetry_maps_a_medium_and_its_data_alike(options, count, rng):
    acquisition = Acquisition(**{"frequencies": 1.5, "n_sources": 8, "n_receivers": 8, "grid_size": 16} | options)
    symmetries = find_symmetries(acquisition, acquisition.mask, acquisition.image_shape)
    assert len({tuple(symmetry.pixels.tolist()) for symmetry in symmetries}) == len(symmetries) == count
    medium = torch.from_numpy(rng.random(acquisition.image_shape))
    data = torch.from_numpy(simulate_scattering(medium, acquisition))
    for symmetry in symmetries:
        moved = symmetry.of_images(medium)
        assert torch.equal(symmetry.of_images(moved, undo=True), medium)
        found, expected = symmetry.of_data(data).numpy(), simulate_scattering(moved, acquisition)
        assert band_errors(np.nan_to_num(found), np.nan_to_num(expected)).max() < 1e-3

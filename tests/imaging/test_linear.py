import numpy as np
import pytest
from cylinders import bump, on_pixels, series_data

from neuralhelm import Acquisition, filtered_back_projection

CENTRE = np.array([0.12, -0.05])


@pytest.mark.parametrize(
    "options",
    [{}, {"source_type": "point", "radius": 3}, {"mask": np.random.default_rng(0).random((32, 32)) < 0.7}],
)
def test_a_weak_scatterer_comes_back_in_its_own_units(options):
    acquisition = Acquisition(frequencies=[2, 4], n_sources=32, n_receivers=32, grid_size=32, **options)
    profile = bump(0.01, 0.25)
    truth, data = on_pixels(acquisition, profile, CENTRE), series_data(acquisition, profile, 0.25, CENTRE, 40)
    image = filtered_back_projection(np.where(acquisition.mask, data, np.nan), acquisition, regularisation=1e-3)
    assert np.linalg.norm(image - truth) < 0.05 * np.linalg.norm(truth)


def test_a_stack_gives_each_samples_image(ring, squares):
    images = filtered_back_projection(squares[0][:2], ring)
    np.testing.assert_array_equal(images[1], filtered_back_projection(squares[0][1], ring))
    assert np.corrcoef(images.ravel(), squares[1][:2].ravel())[0, 1] > 0.8


def test_no_scattering_gives_no_contrast(ring):
    assert not filtered_back_projection(np.zeros(ring.data_shape, complex), ring).any()


@pytest.mark.parametrize(("value", "message"), [(1.0, "complex"), (np.nan + 0j, "all NaN"), (np.inf + 0j, "infinity")])
def test_bad_data_are_named(ring, value, message):
    with pytest.raises(ValueError, match=message):
        filtered_back_projection(np.full(ring.data_shape, value), ring)

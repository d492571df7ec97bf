import io

import numpy as np
import pytest

from neuralhelm import Acquisition, NeuralHelmholtzPreconditioner, datasets, plot


def test_spectrum_of_a_plane_wave_is_where_its_wavenumber_is():
    z, x = np.indices((40, 65)) * np.array([2.0, 0.5])[:, None, None]
    field = np.exp(2j * np.pi * (0.05 * z - 8 / 32.5 * x))
    figure = plot.wave(np.ones((40, 65)), field.ravel(), history={"a": [1, 0.1]}, spacing=(2, 0.5))
    figure.savefig(io.BytesIO())
    image = figure.axes[2].images[0]
    (left, right, bottom, top), values = image.get_extent(), image.get_array()
    row, column = (np.array(np.unravel_index(values.argmax(), values.shape)) + 0.5) / values.shape
    assert (top + row * (bottom - top), left + column * (right - left)) == pytest.approx((0.05, -8 / 32.5))
    assert figure.axes[3].lines[0].get_ydata().tolist() == [1, 0.1]


def test_wave_refuses_a_field_of_another_shape():
    with pytest.raises(ValueError, match="as many values"):
        plot.wave(np.ones((4, 5)), np.ones((5, 4)))


def test_kernels_have_the_same_energy_in_both_domains():
    A = datasets.make_paper_problem([[0, 1]], 63).matrix
    figure = plot.kernels(NeuralHelmholtzPreconditioner(architecture="mgcfnn").fit(A), layer=3)
    figure.savefig(io.BytesIO())
    spectra, kernels = ([axes.images[0].get_array() for axes in row] for row in (figure.axes[:4], figure.axes[4:8]))
    assert [len(kernel) for kernel in kernels] == [5, 5, 31, 31]
    assert [(each**2).mean() for each in spectra] == pytest.approx([(each**2).sum() for each in kernels], rel=1e-4)
    with pytest.raises(ValueError, match="paper's networks"):
        plot.kernels(NeuralHelmholtzPreconditioner().fit(A))


def test_reconstruction_shows_truth_estimate_and_error(rng):
    truth, estimates = rng.random((6, 9)), rng.random((2, 6, 9))
    acquisition = Acquisition(grid_size=(6, 9), extent=(1, 1.6))
    figure = plot.reconstruction(truth, estimates, acquisition=acquisition, labels=["a", "$\\b$"])
    figure.savefig(io.BytesIO())
    images = [axes.images[0] for axes in figure.axes if axes.images]
    np.testing.assert_array_equal(
        [image.get_array() for image in images[3:]], [truth, estimates[1], estimates[1] - truth]
    )
    assert images[0].get_extent() == pytest.approx([-0.9, 0.9, -0.6, 0.6])
    with pytest.raises(ValueError, match="of one shape"):
        plot.reconstruction(truth, truth.T)


@pytest.mark.parametrize(("through", "node"), [(None, (1, 3, 2)), ((6.4, 0, 19), (3, 0, 5))])
def test_a_volume_is_cut_through_its_strongest_point_or_a_chosen_one(rng, through, node):
    speed, field = 1 + rng.random((4, 5, 6)), rng.random((4, 5, 6)) + 0j
    field[1, 3, 2] = 9j
    figure = plot.wave(speed, field.ravel(), history=[1, 0.1], spacing=(2, 3, 4), through=through)
    panels, (z, y, x) = [axes for axes in figure.axes if axes.images], node
    expected = [plane for grid in (speed, field.real) for plane in (grid[z], grid[:, y], grid[:, :, x])]
    assert [axes.images[0].get_array().tolist() for axes in panels] == [plane.tolist() for plane in expected]
    assert [axes.get_ylabel() + axes.get_xlabel() for axes in panels[:3]] == ["yx", "zx", "zy"]
    assert panels[2].images[0].get_extent() == [-1.5, 13.5, 7, -1]
    assert panels[2].get_title() == f"Speed at x = {4 * x}"


def test_what_has_no_place_in_a_picture_is_named():
    volume = np.ones((4, 5, 6))
    with pytest.raises(ValueError, match=r"from \(0, 0, 0\) to \(3, 4, 5\)"):
        plot.wave(None, volume, through=(0, 0, 6))
    with pytest.raises(ValueError, match="slices of a volume"):
        plot.wave(None, volume[0], through=(0, 0))
    with pytest.raises(ValueError, match="Images are 2-D"):
        plot.contrast(volume)

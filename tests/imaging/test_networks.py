import numpy as np
import pytest
import torch

from neuralhelm import Acquisition, simulate_scattering
from neuralhelm.imaging.networks.back_projection import BandProjection
from neuralhelm.imaging.networks.butterfly import morton_order
from neuralhelm.imaging.networks.design import INVERTER_ARCHITECTURES, Design
from neuralhelm.imaging.noise import Noise

CPU = torch.device("cpu")


def design(architecture, bands=3, side=80, levels=None, leaf_size=None, rank=3):
    return Design(architecture, None, (bands, side, side), (side, side), levels, leaf_size, rank, None).completed(CPU)


@pytest.mark.parametrize(
    ("chosen", "count"),
    [
        (design("widebnet"), 1_914_061),
        (design("switchless"), 1_914_061),
        (design("narrowbnet"), 1_241_293),
        (design("switchnet"), 3_191_416),
        (design("widebnet", rank=4), 3_231_949),
        (design("widebnet", 2, 20, 2, 5), 51_661),
        (design("widebnet", 3, 64, 4, 4), 1_775_821),
        (design("widebnet", 4, 320, 6, 5), 58_687_693),
    ],
)
def test_parameter_counts(chosen, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in chosen.build(None).parameters()) == count


def test_morton_order_lists_quadrants_recursively():
    assert morton_order(1, 2).tolist() == [0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15]
    assert morton_order(2, 1).tolist() == morton_order(1, 2).tolist()


@pytest.mark.parametrize("levels", [3, 4, 5, 6])
@pytest.mark.parametrize("architecture", ["widebnet", "narrowbnet", "switchless"])
def test_only_the_switch_lets_a_pixel_see_all_the_data(architecture, levels):
    network = design(architecture, 1, 2**levels, levels, 1, rank=1).build(torch.Generator().manual_seed(0))
    for parameter in network.parameters():
        parameter.detach().abs_()
    data = torch.full((1, 1, 2**levels, 2**levels), 1 + 1j, requires_grad=True)
    network(data)[0, 0, 0].backward()
    assert bool((data.grad != 0).all()) == (architecture != "switchless")


@pytest.mark.parametrize("architecture", INVERTER_ARCHITECTURES)
@pytest.mark.parametrize(("frequencies", "shape"), [([1.0], (7, 9)), ([0.3, 1, 1.1, 2, 5], (27, 22))])
def test_any_size_works_and_every_band_that_should_counts(architecture, frequencies, shape):
    acquisition = Acquisition(frequencies=frequencies, n_sources=5, n_receivers=13, grid_size=shape)
    chosen = Design(architecture, acquisition, acquisition.data_shape, shape, None, None, 3, None).completed(CPU)
    generator = torch.Generator().manual_seed(0)
    data = torch.randn(2, *acquisition.data_shape, dtype=torch.complex64, generator=generator, requires_grad=True)
    images = chosen.build(generator)(data)
    assert images.shape == (2, *shape)
    images[0].sum().backward()
    used = (data.grad != 0).flatten(2).any(2)
    assert not used[1].any()
    assert used[0].sum() == (1 if architecture in ("narrowbnet", "switchnet") else len(frequencies))


@pytest.mark.parametrize("source_type", ["plane", "point"])
def test_back_projection_focuses_on_a_small_scatterer(source_type):
    acquisition = Acquisition(
        frequencies=3, n_sources=24, n_receivers=24, grid_size=(21, 26), source_type=source_type, radius=2
    )
    contrast = np.zeros((21, 26))
    contrast[6, 15] = 0.01
    data = torch.from_numpy(simulate_scattering(contrast, acquisition))
    real, imaginary = BandProjection(acquisition, 0, 0, (32, 32), CPU)(data)[0, :, :, 4:6].unbind(2)
    assert divmod(int(real.argmax()), 32) == (6 + 5, 15 + 3)
    assert abs(imaginary[11, 18]) < 0.01 * real[11, 18]


def test_noise_has_the_stated_size():
    data, generator = torch.full((4000, 2, 3, 3), 0.6 + 0.8j), torch.Generator().manual_seed(0)
    ratio = Noise(0.5, "multiplicative", 0).add(data, generator) / data
    assert ratio.imag.abs().max() < 1e-6
    assert (ratio.real.mean(), ratio.real.std()) == pytest.approx((1, 0.5), abs=0.01)
    assert (Noise(0.5, "additive", 0).add(2 * data, generator) - 2 * data).std() == pytest.approx(0.5, abs=0.01)
    errors = (Noise(0, "additive", 0.2).miscalibrate(data, np.array([1.0, 2.0]), generator) / data).log()
    assert errors.imag.std((0, 2, 3)).tolist() == pytest.approx([0.05, 0.2], rel=0.05)
    assert errors.real.std((0, 2, 3)).tolist() == pytest.approx([0.005, 0.02], rel=0.05)

"""The turns and mirror images of the square that leave an acquisition as it is."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

from neuralhelm.scattering.acquisition import Acquisition

# Antennas this many shortest wavelengths apart count as one.
_SAME_PLACE = 1e-4


class Symmetry(NamedTuple):
    """Indices into flat images and flat bands: ``image[pixels]`` is the medium that gives ``band[entries]``."""

    pixels: torch.Tensor
    entries: torch.Tensor

    def of_data(self, data: torch.Tensor) -> torch.Tensor:
        return data.flatten(-2)[..., self.entries.to(data.device)].reshape(data.shape)

    def of_images(self, images: torch.Tensor, *, undo: bool = False) -> torch.Tensor:
        pixels = (self.pixels.argsort() if undo else self.pixels).to(images.device)
        return images.flatten(-2)[..., pixels].reshape(images.shape)


def find_symmetries(acquisition: Acquisition | None, measured: np.ndarray, shape: tuple[int, int]) -> list[Symmetry]:
    """The identity first, then those that keep the pixels, the antennas and which entries are `measured`."""
    pixels, entries = np.arange(shape[0] * shape[1]).reshape(shape), np.arange(measured[0].size)
    found = [Symmetry(torch.from_numpy(pixels.ravel()), torch.from_numpy(entries))]
    if acquisition is None:
        return found
    wavelength = 2 * np.pi / acquisition.wavenumbers[-1]
    # An error in a plane wave's direction moves its fronts by that much of the image's size.
    sources = acquisition.sources * (max(acquisition.extent) if acquisition.source_type == "plane" else 1)
    is_square = shape[0] == shape[1] and acquisition.extent[0] == acquisition.extent[1]
    moves = itertools.product((False, True)[: 1 + is_square], (1, -1), (1, -1))
    for swap, sign_y, sign_x in itertools.islice(moves, 1, None):
        # The moved medium holds at p what the first holds at `moved(p)`, and so for the data of antennas at p.
        to_sources, to_receivers = (
            _matching((places[:, ::-1] if swap else places) * (sign_y, sign_x), places, _SAME_PLACE * wavelength)
            for places in (sources, acquisition.receivers)
        )
        if to_sources is not None and to_receivers is not None:
            order = (to_sources[:, None] * len(to_receivers) + to_receivers).ravel()
            flat, flipped = measured.reshape(len(measured), -1), pixels[::sign_y, ::sign_x]
            if np.array_equal(flat[:, order], flat):
                found.append(
                    Symmetry(torch.from_numpy((flipped.T if swap else flipped).flatten()), torch.from_numpy(order))
                )
    return found


def _matching(moved: np.ndarray, places: np.ndarray, tolerance: float) -> np.ndarray | None:
    distances, indices = KDTree(places).query(moved)
    return indices if distances.max() <= tolerance else None

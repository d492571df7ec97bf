"""The Born adjoint of each band, as the fixed first layer of the default network."""

import numpy as np
import torch

from neuralhelm.scattering.acquisition import Acquisition
from neuralhelm.scattering.born import born_waves, ramp, source_headings
from neuralhelm.support.caching import cached_for_owner

# The sum over sources is taken under these harmonics of their angle. They keep what multiple scattering does to each
# direction, at almost no cost.
_ORDERS = np.arange(-2, 3)
CHANNELS = 2 * len(_ORDERS)
COARSEST = 2


def band_levels(acquisition: Acquisition) -> list[int]:
    """How often each band's pixels can be halved: its image holds wavenumbers up to twice its own."""
    phase_steps = 2 * acquisition.wavenumbers * max(acquisition.spacing)
    return np.floor(np.log2(1.1 * np.pi / phase_steps)).clip(0, COARSEST).astype(int).tolist()


class BandProjection:
    """Two real matrix products, which autocast can lower: over the receivers, then for each pixel over the sources."""

    def __init__(
        self, acquisition: Acquisition, band: int, level: int, padded_shape: tuple[int, ...], device: torch.device
    ) -> None:
        y, x = (
            (np.arange(0, padded, 2**level) + (2**level - n) / 2 - (padded - n) // 2) * h
            for padded, n, h in zip(padded_shape, acquisition.image_shape, acquisition.spacing, strict=True)
        )
        sources, receivers, _ = born_waves(acquisition, band, (y, x))
        harmonics = torch.from_numpy(np.exp(1j * _ORDERS * source_headings(acquisition)[:, None]))
        self._shape = len(y), len(x)
        self._ramp, self._receivers, self._sources = (
            values.to(device, torch.float32).contiguous()
            for values in (
                torch.from_numpy(ramp(acquisition)),
                torch.view_as_real(torch.stack([receivers.T, 1j * receivers.T], 1)).flatten(2).flatten(0, 1),
                torch.view_as_real(sources.T.conj()[:, :, None] * harmonics).flatten(2),
            )
        )

    def __call__(self, data: torch.Tensor) -> torch.Tensor:
        """From complex (sample, source, receiver) to real (sample, y, x, channel)."""
        parts = torch.view_as_real((data * self._ramp).contiguous()).view(-1, self._receivers.shape[1])
        sums = ((self._receivers @ parts.T).view(len(self._sources), 2 * len(data), -1) @ self._sources).float()
        real, imaginary = torch.view_as_complex(sums.view(*self._shape, 2, len(data), -1, 2)).unbind(2)
        return torch.view_as_real(real + 1j * imaginary).flatten(3).permute(2, 0, 1, 3)


@cached_for_owner
def band_projections(
    acquisition: Acquisition, padded_shape: tuple[int, ...], device: torch.device
) -> list[BandProjection]:
    """For an image that is centred in `padded_shape`."""
    levels = enumerate(band_levels(acquisition))
    return [BandProjection(acquisition, band, level, padded_shape, device) for band, level in levels]

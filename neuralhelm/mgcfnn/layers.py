"""The layers of the solve network. Calling one does the work that depends on the medium, and returns a linear map."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import nn

from neuralhelm.linalg.convolution import Convolution, mix_channels
from neuralhelm.linalg.dispatch import Map, is_tracked
from neuralhelm.support.memory import empty


def complex_parameter(outputs: int, channels: int, size: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(outputs, channels, size, size, 2))


def as_complex(parameter: torch.Tensor) -> torch.Tensor:
    return torch.view_as_complex(parameter if is_tracked(parameter) else parameter.detach())


class ConvolutionLayer(nn.Module):
    """``skip x + kernel * (gate x)``, the paper's equation 5."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.kernel, self.skip = complex_parameter(channels, channels, 5), complex_parameter(channels, channels, 1)

    def in_space(self) -> torch.Tensor:
        """The kernel, (outputs, channels, size, size), as a convolution centred on its middle."""
        return as_complex(self.kernel).flip(2, 3)

    def forward(self, gate: torch.Tensor) -> Map:
        return Convolution(as_complex(self.kernel), 2, gate, as_complex(self.skip)[..., 0, 0])


class FourierLayer(nn.Module):
    """The same with a wide kernel, applied by FFT.

    What is learned is a small spectrum. It is taken to space, tapered, and padded with zeros to the grid at hand, which
    interpolates it over all of that grid's frequencies: one set of weights serves any size.
    """

    def __init__(self, channels: int, modes: int) -> None:
        super().__init__()
        self.spectrum, self.skip = (
            complex_parameter(channels, channels, modes),
            complex_parameter(channels, channels, 1),
        )

    def in_space(self) -> torch.Tensor:
        """The kernel, (outputs, channels, size, size), as a convolution centred on its middle."""
        modes = self.spectrum.shape[2]
        offsets = torch.arange(modes, device=self.spectrum.device).to(self.spectrum) - modes // 2
        taper = torch.cos(torch.pi * offsets / (modes + 1)).sqrt()
        return torch.fft.fftshift(torch.fft.ifft2(as_complex(self.spectrum)), (2, 3)) * taper.outer(taper)

    def forward(self, gate: torch.Tensor) -> Map:
        kernel, skip, (ny, nx) = self.in_space(), Convolution(as_complex(self.skip)), gate.shape[1:]
        # Half a kernel of padding keeps waves from wrapping around.
        padded = [next_fast_len(n + kernel.shape[2] // 2 + 1, real=True) for n in (ny, nx)]
        spectra = spectrum_of(kernel, *padded)

        def apply(state: torch.Tensor) -> torch.Tensor:
            waves = torch.fft.ifft2(mix_channels(spectra, torch.fft.fft2(gate * state, s=padded)))
            return skip(state) + waves[..., :ny, :nx]

        return apply


def spectrum_of(kernel: torch.Tensor, ny: int, nx: int) -> torch.Tensor:
    """The FFT of a centred kernel padded with zeros, as two thin matrix products."""
    offsets = torch.arange(kernel.shape[-1], device=kernel.device) - kernel.shape[-1] // 2

    def transform(size: int) -> torch.Tensor:
        turns = torch.arange(size, device=kernel.device).outer(offsets) % size
        return torch.exp(-2j * torch.pi / size * turns.float())

    out = None if is_tracked(kernel) else empty((*kernel.shape[:-2], ny, nx), kernel.dtype, kernel.device)
    return torch.matmul(transform(ny) @ kernel, transform(nx).T, out=out)


class Transfer(nn.Module):
    """3 x 3 convolutions of stride two, to the next level and back. Coarse node i lies on fine node 2 i + 1.

    The four nodes of each 2 x 2 block count as channels, which makes both into 2 x 2 convolutions of stride one.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.restrict, self.prolong = (complex_parameter(channels, channels, 3) for _ in range(2))

    def forward(self) -> tuple[Map, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]]:
        down, up = (F.pad(as_complex(kernel), (0, 1, 0, 1)) for kernel in (self.restrict, self.prolong))
        gather = Convolution(_blocks_to_channels(down))
        scatter = Convolution(_blocks_to_channels(up.transpose(0, 1)).transpose(0, 1).flip(2, 3), 1)

        def restrict(fine: torch.Tensor) -> torch.Tensor:
            return gather(_blocks_to_channels(F.pad(fine, (0, 1, 0, 1))))

        def add_prolonged(coarse: torch.Tensor, fine: torch.Tensor) -> torch.Tensor:
            blocks = scatter(coarse).unflatten(1, (-1, 2, 2)).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)
            return fine + blocks[..., :-1, :-1]

        return restrict, add_prolonged


def _blocks_to_channels(values: torch.Tensor) -> torch.Tensor:
    return values.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 1, 3, 5, 2, 4).flatten(1, 3)

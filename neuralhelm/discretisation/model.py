"""The material properties at each node of the user's model."""

from dataclasses import dataclass

import torch

from neuralhelm.support.inputs import Numbers, device_of_tracked, read_positive, with_history
from neuralhelm.support.memory import CPU


@dataclass(frozen=True, eq=False)
class Model:
    """Float64 tensors of shape (nz, nx) or (nz, ny, nx). No `density` means a uniform one, and no `quality` no loss.

    They are on the CPU. `home` is where the user's tensors that require a gradient are.
    """

    speed: torch.Tensor
    density: torch.Tensor | None
    quality: torch.Tensor | None
    home: torch.device = CPU

    @classmethod
    def read(cls, speed: Numbers, density: Numbers | None, quality: Numbers | None) -> "Model":
        """Check and copy the user's arguments."""
        speeds = read_positive(speed, "speed")
        if speeds.ndim not in (2, 3) or not speeds.size:
            raise ValueError(
                "speed must be a 2-D array of shape (nz, nx), at least 1 x 1, or a 3-D one of shape (nz, ny, nx); "
                f"got shape {speeds.shape}."
            )
        return cls(
            with_history(speed, speeds),
            None if density is None else read_property(density, "density", speeds.shape),
            None if quality is None else read_property(quality, "quality", speeds.shape, allow_infinite=True),
            device_of_tracked(speed, density, quality),
        )

    @property
    def properties(self) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        return self.speed, self.density, self.quality

    @property
    def has_history(self) -> bool:
        return any(values is not None and values.requires_grad for values in self.properties)

    @property
    def requires_grad(self) -> bool:
        return torch.is_grad_enabled() and self.has_history

    def within(self, region: tuple[slice, ...]) -> "Model":
        density, quality = (None if each is None else each[region] for each in (self.density, self.quality))
        return Model(self.speed[region], density, quality)

    def shortest_wavelength(self, frequency: float) -> float:
        """Below a quality of 1/2 a wave decays faster than it turns, and the grid must resolve the decay instead."""
        speed = self.speed if self.quality is None else self.speed * (2 * self.quality).clamp(max=1)
        return speed.min().item() / frequency

    def surroundings(self, speed: torch.Tensor) -> "Model":
        """A model of this `speed`, whose density and quality are everywhere the median of those along the edges."""

        def uniform(values: torch.Tensor | None) -> torch.Tensor | None:
            if values is None:
                return None
            sides = [values.select(dim, edge).flatten() for dim in range(values.ndim) for edge in (0, -1)]
            return torch.cat(sides).median().expand(values.shape)

        return Model(speed, uniform(self.density), uniform(self.quality))

    def edge_difference(self, other: "Model", dim: int, edge: int) -> float:
        """The largest relative difference in wavenumber, or in the variation of density, on one side of two models."""

        def side(model: Model) -> torch.Tensor:
            speed = model.speed.select(dim, edge)
            loss = 0 if model.quality is None else 0.5 / model.quality.select(dim, edge)
            density = torch.ones_like(speed) if model.density is None else model.density.select(dim, edge)
            return torch.cat([(1 + 1j * loss) / speed, density / density.mean()])

        return (side(self) / side(other) - 1).abs().max().item()


def read_property(values: Numbers, name: str, shape: tuple[int, ...], *, allow_infinite: bool = False) -> torch.Tensor:
    """A positive number or array, as a tensor of the model's shape."""
    array = read_positive(values, name, allow_infinite=allow_infinite)
    if array.shape not in ((), shape):
        raise ValueError(f"{name} must be a number or have the shape of speed, {shape}; got shape {array.shape}.")
    return with_history(values, array).expand(shape)

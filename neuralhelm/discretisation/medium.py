"""Everything that defines a wave problem except its frequency, as the user gave it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import torch

from neuralhelm.discretisation.model import Model
from neuralhelm.support.inputs import Numbers

PerAxis = float | Sequence[float]


class MediumOptions(TypedDict, total=False):
    """The fields of `Medium` that have defaults, as the keywords of the functions that take one."""

    density: Numbers | None
    quality: Numbers | None
    boundary: str | Mapping[str, str]
    scheme: str
    layer_width: int | None
    bloch_phase: PerAxis


@dataclass(frozen=True, eq=False)
class Medium:
    """`HelmholtzProblem` documents these, and checks them. A saved survey records each field under its name."""

    speed: Numbers
    spacing: PerAxis
    density: Numbers | None = None
    quality: Numbers | None = None
    boundary: str | Mapping[str, str] = "pml"
    scheme: str = "accurate"
    layer_width: int | None = None
    bloch_phase: PerAxis = 0.0

    @classmethod
    def of(cls, caller: str, speed: Numbers, spacing: PerAxis, options: MediumOptions) -> "Medium":
        """From the arguments of the function `caller`, which refuses unknown keywords as any other would."""
        for name in options:
            if name not in MediumOptions.__annotations__:
                raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}")
        return cls(speed, spacing, **options)

    @property
    def tensors(self) -> list[torch.Tensor]:
        """Those of the material properties that were given as tensors."""
        return [each for each in (self.speed, self.density, self.quality) if isinstance(each, torch.Tensor)]

    def read_model(self) -> Model:
        return Model.read(self.speed, self.density, self.quality)

    def without_history(self) -> "Medium":
        """With the model in plain arrays, which any worker can be sent."""
        model = self.read_model()
        density, quality = (
            None if each is None else each.detach().contiguous().numpy() for each in (model.density, model.quality)
        )
        return dataclasses.replace(self, speed=model.speed.detach().numpy(), density=density, quality=quality)

"""A network with the units and the symmetries of its data: what a fitted inverter predicts with, and saves."""

import copy
import dataclasses
import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from neuralhelm.imaging.networks.design import Design
from neuralhelm.imaging.symmetries import Symmetry, find_symmetries
from neuralhelm.learning.weights import WeightFile
from neuralhelm.scattering.acquisition import Acquisition
from neuralhelm.scattering.samples import Units
from neuralhelm.support.memory import CPU
from neuralhelm.support.precision import single_precision

INVERTER = "inverter"

# Pixels that go through the network at once. On a CPU, more would fall out of the cache.
_PIXELS_AT_ONCE, _PIXELS_AT_ONCE_ON_GPU = 2**16, 2**21


@dataclass(frozen=True, eq=False)
class Imager:
    """With `symmetric`, the network learns from all the acquisition's symmetries, and predictions are their mean."""

    design: Design
    units: Units
    network: nn.Module
    symmetric: bool

    @cached_property
    def symmetries(self) -> list[Symmetry]:
        acquisition = self.design.acquisition if self.symmetric else None
        return find_symmetries(acquisition, self.units.measured, self.design.image_shape)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def copy_to(self, device: torch.device) -> "Imager":
        return dataclasses.replace(self, network=copy.deepcopy(self.network).to(device))

    @torch.no_grad()
    def predict(self, data: np.ndarray) -> np.ndarray:
        """From checked data, (sample, frequency, source, receiver), to contrasts."""
        images, views = np.empty((len(data), *self.design.image_shape)), self.symmetries
        pixels = _PIXELS_AT_ONCE if self.device == CPU else _PIXELS_AT_ONCE_ON_GPU
        step = math.ceil(pixels / (len(views) * math.prod(self.design.image_shape)))
        with single_precision(self.device):
            for first in range(0, len(data), step):
                batch = torch.from_numpy(self.units.data(data[first : first + step])).to(self.device)
                outputs = self.network(torch.cat([view.of_data(batch) for view in views])).split(len(batch))
                undone = [view.of_images(output, undo=True) for view, output in zip(views, outputs, strict=True)]
                images[first : first + step] = self.units.contrast(torch.stack(undone).mean(0).numpy(force=True))
        return images

    def to_file(self, extras: dict[str, Any]) -> WeightFile:
        """`extras` must be fit for JSON."""
        design, units = self.design, self.units
        record = {
            "design": vars(design) | {"acquisition": design.acquisition and design.acquisition.to_json()},
            "units": [units.band_sizes.tolist(), units.image_mean, units.image_deviation],
            "symmetric": self.symmetric,
            "extras": extras,
        }
        tensors = {f"network/{name}": value.detach().cpu() for name, value in self.network.state_dict().items()}
        # As tensors, these come under the file's checksum.
        tensors["record"] = torch.frombuffer(bytearray(json.dumps(record).encode()), dtype=torch.uint8)
        tensors["measured"] = torch.from_numpy(units.measured.astype(np.uint8))
        return WeightFile(INVERTER, tensors, {})

    @classmethod
    def from_file(cls, file: WeightFile) -> tuple["Imager", dict[str, Any]]:
        """An imager on the CPU, and its extras."""
        record = json.loads(file.tensors["record"].numpy().tobytes())
        fields, (sizes, mean, deviation) = record["design"], record["units"]
        fields |= {name: tuple(fields[name]) for name in ("data_shape", "image_shape")}
        fields["acquisition"] = fields["acquisition"] and Acquisition.from_json(fields["acquisition"])
        design = Design(**fields)
        network = design.build_on_cpu(0)
        weights = {name.removeprefix("network/"): value for name, value in file.tensors.items() if "/" in name}
        WeightFile(design.architecture, weights, {}).load_into(network)
        units = Units(file.tensors["measured"].numpy().astype(bool), np.array(sizes), mean, deviation)
        return cls(design, units, network, record["symmetric"]), record["extras"]

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds only CPU tensors, so that it opens on any machine."""
        return _unpickle, (self.to_file({}),)


def _unpickle(file: WeightFile) -> Imager:
    return Imager.from_file(file)[0]

"""Weight files: safetensors, which runs no code on loading, with the format's version and the network's name."""

import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import nn

from neuralhelm.support.files import replacing, require_writable

FORMAT_VERSION = 1


def checksum(arrays: Iterable[np.ndarray]) -> str:
    value = 0
    for array in arrays:
        value = zlib.crc32(array.tobytes(), value)
    return f"{value:08x}"


@dataclass(frozen=True)
class WeightFile:
    """The contents of a file. `notes` are free text about how the weights were made."""

    architecture: str
    tensors: Mapping[str, torch.Tensor]
    notes: Mapping[str, str]

    @property
    def checksum(self) -> str:
        return checksum(self.tensors[name].numpy(force=True) for name in sorted(self.tensors))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replace the file at `path` atomically."""
        require_writable(path, "The path")
        tensors = {name: value.detach().cpu().resolve_conj().contiguous() for name, value in self.tensors.items()}
        metadata = {
            **self.notes,
            "neuralhelm_format": str(FORMAT_VERSION),
            "architecture": self.architecture,
            "checksum": self.checksum,
        }
        with replacing(path) as file:
            file.write(safetensors.torch.save(tensors, metadata))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "WeightFile":
        if not Path(path).is_file():
            raise FileNotFoundError(f"There is no weight file at {os.fspath(path)!r}.")
        try:
            with safetensors.safe_open(path, "pt") as file:
                notes = dict(file.metadata() or {})
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise ValueError(f"{os.fspath(path)!r} is damaged, or is not a safetensors file: {error}") from error
        version, architecture = notes.pop("neuralhelm_format", None), notes.pop("architecture", None)
        if version is None or architecture is None:
            raise ValueError(f"{os.fspath(path)!r} is not a neuralhelm weight file.")
        if version != str(FORMAT_VERSION):
            raise ValueError(f"{os.fspath(path)!r} has format {version}; upgrade neuralhelm to read it.")
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError(f"{os.fspath(path)!r} is damaged: it holds NaN or infinity.")
        expected, weights = notes.pop("checksum", None), cls(architecture, tensors, notes)
        if any(tensor.dtype == torch.bfloat16 for tensor in tensors.values()) or weights.checksum != expected:
            raise ValueError(f"{os.fspath(path)!r} is damaged: its contents do not match its checksum.")
        return weights

    def load_into(self, network: nn.Module) -> None:
        """Give `network`, which may be on the meta device, single-precision copies of the weights."""
        wanted = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
        found = {name: tuple(tensor.shape) for name, tensor in self.tensors.items()}
        if wrong := sorted(name for name in wanted | found if wanted.get(name) != found.get(name)):
            raise ValueError(
                f"The weights do not fit the {self.architecture} network in {len(wrong)} tensors: {wrong[0]} has shape "
                f"{found.get(wrong[0])}, and the network needs {wanted.get(wrong[0])}."
            )
        network.load_state_dict(
            {name: tensor.to(torch.float32, copy=True) for name, tensor in self.tensors.items()}, assign=True
        )

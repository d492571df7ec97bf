"""The state of a training run, in a weight file, so that it can resume."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from neuralhelm.jobs.files import require_writable
from neuralhelm.learning.weights import WeightFile

CHECKPOINT = "training checkpoint"


@dataclass
class Progress:
    losses: list[float] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(frozen=True)
class Checkpoint:
    """`label` describes the run; a file with another label is refused rather than overwritten."""

    path: str | os.PathLike[str]
    label: str

    def __post_init__(self) -> None:
        require_writable(self.path, "checkpoint")

    def save(self, network: nn.Module, optimiser: torch.optim.Optimizer, progress: Progress) -> None:
        tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": torch.as_tensor(value) for name, value in state.items()}
        # As bits, because a loss may be NaN, which a weight file otherwise takes for damage.
        tensors["losses"] = torch.tensor(progress.losses, dtype=torch.float64).view(torch.int64)
        WeightFile(CHECKPOINT, tensors, {"label": self.label, "seconds": repr(progress.seconds)}).save(self.path)

    def restore(self, network: nn.Module, optimiser: torch.optim.Optimizer) -> Progress:
        """Put both back as they were saved, if they were."""
        if not Path(self.path).exists():
            return Progress()
        saved = WeightFile.load(self.path)
        if saved.architecture != CHECKPOINT or saved.notes.get("label") != self.label:
            raise ValueError(
                f"{os.fspath(self.path)!r} is not a checkpoint of this run. It holds "
                f"{saved.notes.get('label', f'weights for {saved.architecture}')}; "
                f"this run is {self.label}. Delete it, or name another."
            )
        weights: dict[str, torch.Tensor] = {}
        states: dict[int, dict[str, Any]] = {}
        for key, value in saved.tensors.items():
            match key.split("/"):
                case ["network", name]:
                    weights[name] = value
                case ["optimiser", index, name]:
                    states.setdefault(int(index), {})[name] = value
        network.load_state_dict(weights)
        optimiser.load_state_dict({**optimiser.state_dict(), "state": states})
        return Progress(saved.tensors["losses"].view(torch.float64).tolist(), float(saved.notes["seconds"]))

"""The state of a training run, in a weight file, so that it can resume."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from neuralhelm.learning.weights import WeightFile
from neuralhelm.support.files import require_writable
from neuralhelm.support.memory import CPU

CHECKPOINT = "training checkpoint"


@dataclass
class Progress:
    """`learning_rate` is the largest, as the latest step was given it. The earliest files did not keep it."""

    learning_rate: float | None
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
            tensors |= {
                f"optimiser/{index}/{name}": torch.as_tensor(value, device=CPU) for name, value in state.items()
            }
        # As bits, because a loss may be NaN, which a weight file otherwise takes for damage.
        tensors["losses"] = torch.tensor(progress.losses, dtype=torch.float64, device=CPU).view(torch.int64)
        notes = {"label": self.label, "seconds": repr(progress.seconds)}
        if progress.learning_rate is not None:
            notes["learning_rate"] = str(progress.learning_rate)
        WeightFile(CHECKPOINT, tensors, notes).save(self.path)

    def restore(
        self, network: nn.Module, optimiser: torch.optim.Optimizer, is_wanted: Callable[[Progress], bool]
    ) -> Progress | None:
        """Put both back as they were saved, if they were and that run is wanted."""
        if not Path(self.path).exists():
            return None
        saved = WeightFile.load(self.path)
        if saved.architecture != CHECKPOINT or saved.notes.get("label") != self.label:
            raise ValueError(
                f"{os.fspath(self.path)!r} is not a checkpoint of this run. It holds "
                f"{saved.notes.get('label', f'weights for {saved.architecture}')}; "
                f"this run is {self.label}. Delete it, or name another."
            )
        rate, losses = saved.notes.get("learning_rate"), saved.tensors["losses"].view(torch.float64).tolist()
        progress = Progress(None if rate is None else float(rate), losses, float(saved.notes["seconds"]))
        if not is_wanted(progress):
            return None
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
        return progress

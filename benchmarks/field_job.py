"""What every solver of the race for a field is given. The peers' Python reads it too, so it needs only NumPy."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Job:
    """A model at unit spacing. Each source is a sum of points: `positions` is (source, point, axis), in nodes."""

    speed: np.ndarray
    frequency: float
    layer_width: int
    positions: np.ndarray
    weights: np.ndarray
    density: np.ndarray | None = None
    quality: np.ndarray | None = None

    def save(self, folder: Path) -> None:
        np.savez(folder / "job.npz", **{name: value for name, value in vars(self).items() if value is not None})

    @classmethod
    def load(cls, folder: Path) -> "Job":
        with np.load(folder / "job.npz") as saved:
            return cls(**{name: value if value.ndim else value.item() for name, value in saved.items()})


def distance(field: np.ndarray, reference: np.ndarray) -> float:
    """Relative, in the 2-norm. It avoids BLAS, whose idle threads would spin against a solver's."""
    return float(np.sqrt(np.square(abs(field - reference)).sum() / np.square(abs(reference)).sum()))

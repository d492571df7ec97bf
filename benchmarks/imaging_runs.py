"""Trained inverters and test sets for the imaging benchmarks. Both are kept in a folder, so the scripts share them."""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from neuralhelm import Acquisition, WideBandInverter, datasets

ACQUISITION = Acquisition()
# Training samples on a CPU, where simulating takes a good part of the time. A GPU makes the paper's number.
CPU_SAMPLES = {"squares": 6000, "triangles": 6000, "gaussians": 2000, "blob": 1500, "grf-0.01": 2000}
OTHER_CPU_SAMPLES, GPU_SAMPLES = 3000, 21000
TRAINING_SEED, TEST_SEED = 0, 2027

# Table 1 of the WideBNet paper.
FAMILIES = ("squares", "triangles", "gaussians", "ten-squares", "blob", "shepp-logan", "grf-0.04", "grf-0.01")
PAPER = {
    architecture: dict(zip(FAMILIES, errors, strict=True))
    for architecture, errors in {
        "widebnet": (7.96e-3, 8.16e-3, 2.57e-3, 3.14e-2, 5.60e-4, 7.21e-3, 3.34e-3, 1.36e-2),
        "narrowbnet": (7.99e-3, 8.71e-3, 4.75e-3, 9.49e-2, 5.93e-4, 1.14e-2, 9.08e-3, 5.35e-2),
        "switchless": (1.54e-1, 1.38e-1, 1.13e-1, 4.03e-1, 2.63e-3, 3.14e-2, 2.13e-1, 4.70e-1),
        "switchnet": (1.90e-1, 6.38e-3, 2.42e-3, 9.00e-2, 6.91e-4, 8.65e-3, 9.18e-3, 5.77e-2),
        "unet": (1.37e-1, 1.48e-1, 6.24e-2, 1.07e-1, 4.32e-3, 3.83e-2, 1.24e-2, 4.44e-2),
    }.items()
}


def parser(description: str, picture: str | None = None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    add = result.add_argument
    add("--folder", type=Path, default=Path("imaging_runs"), help="where data and trained inverters are kept")
    add("--minutes", type=float, help="for each inverter, simulation included (default: 20, or 5 on a GPU)")
    add("--samples", type=int, help="training samples (default: by family and device)")
    add("--test-samples", type=int, default=200)
    if picture:
        add("--output", default=picture)
    return result


@dataclass(frozen=True)
class Runs:
    folder: Path
    minutes: float
    samples: int | None
    test_samples: int

    @classmethod
    def of(cls, options: argparse.Namespace) -> "Runs":
        minutes = options.minutes or (5 if torch.cuda.is_available() else 20)
        return cls(options.folder, minutes, options.samples, options.test_samples)

    def inverter(
        self, family: str, architecture: str = "auto", *, scheme: str = "accurate", clean: bool = False
    ) -> WideBandInverter:
        """With `clean`, as in the later papers: no noise, one simulator, and a blur of half a pixel."""
        on_cpu = CPU_SAMPLES.get(family, OTHER_CPU_SAMPLES)
        count = self.samples or (GPU_SAMPLES if torch.cuda.is_available() else on_cpu)
        name = _name(family, scheme, count, clean)
        saved = self.folder / f"{name}-{architecture}-{self.minutes:g}min.safetensors"
        if saved.exists():
            return WideBandInverter.load(saved)
        start = time.monotonic()
        X, y = self._data(family, count, scheme, clean, TRAINING_SEED, self.folder / name)
        if not (record := self.folder / name / "seconds").exists():
            record.write_text(repr(time.monotonic() - start))
        if (left := 60 * self.minutes - float(record.read_text())) <= 0:
            raise SystemExit(f"Simulating {name} used up the time. Raise --minutes, or lower --samples.")
        # The paper's networks are trained as the paper does, with no model error.
        options = {"model_error": 0} if clean or architecture != "auto" else {}
        inverter = WideBandInverter(
            architecture=architecture, acquisition=ACQUISITION, noise=float(not clean), max_time=left, random_state=0
        )
        inverter.set_params(**options).fit(X, y).save(saved)
        return inverter

    def test_set(self, family: str, *, scheme: str = "accurate", clean: bool = False) -> tuple[np.ndarray, np.ndarray]:
        path = self.folder / f"test-{_name(family, scheme, self.test_samples, clean)}"
        return self._data(family, self.test_samples, scheme, clean, TEST_SEED, path)

    def error(self, inverter: WideBandInverter, family: str, *, scheme: str = "accurate", noise: float = 1) -> float:
        """The mean squared error over the variance of the test images."""
        X, y = self.test_set(family, scheme=scheme)
        return 1 - inverter.score(noisy(X, noise), y)

    @staticmethod
    def _data(
        family: str, count: int, scheme: str, clean: bool, seed: int, path: Path
    ) -> tuple[np.ndarray, np.ndarray]:
        blur = 0.5 if clean else 0.75
        return datasets.make_scattering(family, count, scheme=scheme, blur=blur, random_state=seed, path=path)


def _name(family: str, scheme: str, count: int, clean: bool) -> str:
    return f"{family}-{scheme}-{count}" + "-clean" * clean


def noisy(X: np.ndarray, level: float = 1) -> np.ndarray:
    return X * (1 + level * np.random.default_rng(TEST_SEED).standard_normal(X.shape, np.float32))


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.2e}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)

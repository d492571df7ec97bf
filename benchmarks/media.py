"""The public models and images that the benchmarks run on. docs/benchmarks.md says where each file comes from."""

from pathlib import Path

import numpy as np

from neuralhelm.training.media import resample, to_unit_range

MODELS = ("marmousi", "marmousi_fine", "overthrust", "breast")
IMAGE_SETS = ("cifar_test", "cifar_train_0", "cifar_train_1", "stl")


def names(images: int) -> list[str]:
    return [*MODELS, *(f"{name}:{index}" for name in IMAGE_SETS for index in range(images))]


def load_speed(folder: Path, name: str, shape: tuple[int, int]) -> np.ndarray:
    """A model, or an image such as "stl:3", resampled to `shape`. Images become slowness from 0.25 to 1."""
    file, _, index = name.partition(":")
    with np.load(folder / f"{file}.npz") as data:
        if not index:
            return resample(data["speed"].astype(float), shape)
        return 1500 / (0.25 + 0.75 * resample(to_unit_range(data["images"][int(index)].astype(float)), shape))

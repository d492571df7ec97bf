"""The 3-D media that the race runs on, as keywords of `HelmholtzProblem`. The slowest speed is 1."""

from pathlib import Path

import numpy as np
from hard_matrices import noise

from neuralhelm.training.media import resample

SOURCES = """\
The public files are not in this repository. They are .npz files made from copies on GitHub, and hold `speed` as (z, x)
or (z, y, x). The two heads also hold `density`, `labels` and `label_attenuation_db_cm_500khz`.

  overthrust, marmousi      a slice of the SEG/EAGE Overthrust model (Aminzadeh, Brac and Kunz), and Marmousi2
                            (Martin, Wiley and Marfurt), from daniel-koehn/DENISE-Benchmark
  volve_migration_velocity  Equinor's Volve open data, from trhallam/segysak
  digibreast                DigiBreast (Deng and Fang 2015), from OpenJData/DigiBreast
  usc_head_atlas            Sanchez, Richards and Almli 2012, and Tran, Yan and Fang 2020, from fangq/mcx
  itrusst_bm7_skull         ITRUSST benchmark 7 (Aubry et al. 2022), from agencyenterprise/neurotechdevkit
"""
SLICES = "overthrust", "marmousi"
VOLUMES = {
    "volve": "volve_migration_velocity",
    "breast": "digibreast",
    "head": "usc_head_atlas",
    "skull": "itrusst_bm7_skull",
}
# ITRUSST 7's own grid of 0.5 mm, on which a wave of 500 kHz has six points in water. Its beam runs along x.
SKULL_SHAPE = 141, 141, 241
_HERTZ, _NEPERS_PER_METRE_IN_DB_PER_CM = 5e5, 100 * np.log(10) / 20

Shape = tuple[int, int, int]


def load(folders: list[Path], name: str, shape: Shape) -> dict[str, np.ndarray]:
    """Resampled to `shape`. Only the heads have a density and a quality."""
    if name in VOLUMES:
        medium = _volume(_find(folders, VOLUMES[name]), shape)
    elif name in SLICES:
        medium = {"speed": _slid(_find(folders, name), shape)}
    else:
        medium = {"speed": {"salt": _salt_dome, "ball": _ball}[name](shape)}
    return medium | {"speed": medium["speed"] / medium["speed"].min()}


def bowl(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """ITRUSST 4's source, on the skull resampled to `shape`: points in nodes, and the area that each stands for.

    Its radius and its aperture are both 64 mm, and its apex is at the middle of the face x = 0.
    """
    radius, height = 64 / 70 * (shape[0] - 1), 1 - np.cos(np.pi / 6)
    area = 2 * np.pi * radius**2 * height
    # A sunflower's spiral gives each point the same area, here that of a cell's face.
    index = np.arange(round(area))
    cosine, turn = 1 - height * (index + 0.5) / len(index), np.pi * (3 - np.sqrt(5)) * index
    sine = np.sqrt(1 - cosine**2)
    points = radius * np.column_stack([sine * np.cos(turn), sine * np.sin(turn), 1 - cosine])
    return points + np.array([shape[0] - 1, shape[1] - 1, 0]) / 2, np.full(len(index), area / len(index))


def _find(folders: list[Path], stem: str) -> Path:
    for folder in folders:
        for file in (*folder.glob(f"{stem}.npz"), *folder.glob(f"*/{stem}.npz")):
            return file
    raise SystemExit(f"{stem}.npz is in no folder given by --data, nor one level below.\n\n{SOURCES}")


def _places(shape: Shape) -> tuple[np.ndarray, ...]:
    return np.meshgrid(*(np.linspace(0, 1, n) for n in shape), indexing="ij", sparse=True)


def _salt_dome(shape: Shape) -> np.ndarray:
    """A rough body of salt in folded, tilted and faulted beds under water. It is the same model at every size."""
    z, y, x = _places(shape)
    folds = resample(noise((64, 64), 6, seed=3), shape[1:]) - 0.5
    level = z * (1 + 0.2 * folds + 0.1 * (x - 0.5)) + 0.05 * (y + 0.4 * z > 0.7) * (z > 0.15)
    beds = np.interp(level, np.linspace(0, 1.3, 36), np.random.default_rng(3).normal(0, 150, 36))
    speed = np.where(z < 0.08, 1500, (1600 + 2200 * level + beds).clip(1500, 4200))
    roughness = resample(noise((64, 64, 64), 5, seed=4), shape) - 0.5
    is_salt = ((z - 0.45) / 0.22) ** 2 + ((y - 0.5) / 0.3) ** 2 + ((x - 0.5) / 0.35) ** 2 + 1.5 * roughness < 1
    return np.where(is_salt, 4480, speed)


def _ball(shape: Shape) -> np.ndarray:
    """A refractive index of 1.5."""
    return np.where(sum((x - 0.5) ** 2 for x in _places(shape)) < 0.35**2, 1.0, 1.5)


def _slid(file: Path, shape: Shape) -> np.ndarray:
    """A window on half of a 2-D model, which slides by half its width as y grows."""
    with np.load(file) as saved:
        flat = saved["speed"].astype(float)
    width = flat.shape[1] // 2
    starts = np.linspace(0, width // 2, shape[1]).round().astype(int)
    return np.stack([resample(flat[:, start : start + width], shape[::2]) for start in starts], axis=1)


def _volume(file: Path, shape: Shape) -> dict[str, np.ndarray]:
    with np.load(file) as saved:
        speed = resample(saved["speed"].astype(float), shape)
        if "labels" not in saved:
            return {"speed": speed}
        density = resample(saved["density"] / 1000, shape)
        decay = resample(saved["label_attenuation_db_cm_500khz"][saved["labels"]], shape)
    with np.errstate(divide="ignore"):
        quality = np.pi * _HERTZ / (speed * decay * _NEPERS_PER_METRE_IN_DB_PER_CM)
    return {"speed": speed, "density": density, "quality": quality}

"""Data sets for learned imaging."""

import functools
import math
import re

import numpy as np
import scipy.ndimage
import torch

from neuralhelm.datasets.families import FAMILIES, PEAKS
from neuralhelm.scattering.acquisition import Acquisition, read_acquisition
from neuralhelm.scattering.simulation import SIMULATOR_SCHEMES, highest_contrast, require_resolved, simulate_scattering
from neuralhelm.support.chunks import fill_in_chunks, require_room
from neuralhelm.support.devices import is_worker, resolve_device
from neuralhelm.support.files import PathLike
from neuralhelm.support.folders import Folder, Output, locked_folder
from neuralhelm.support.inputs import require_choice, require_count, require_level
from neuralhelm.support.memory import CPU
from neuralhelm.support.seeds import Seed, read_seed

# The bytes of data in a chunk: enough to keep every thread, or a GPU, busy.
_CHUNK_BYTES, _MOST_IN_A_CHUNK = 10 * 2**20, 64
_CHUNK_BYTES_ON_GPU, _MOST_IN_A_CHUNK_ON_GPU = 2**28, 1024
# What single precision leaves of the data.
_ACCURACY = 1e-4


def make_scattering(
    family: str,
    n_samples: int,
    *,
    acquisition: Acquisition | None = None,
    scheme: str = "accurate",
    blur: float = 0.75,
    random_state: Seed = None,
    n_jobs: int | None = None,
    path: PathLike | None = None,
    device: str | torch.device = "auto",
    verbose: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Random media of one family, and their scattering data without noise.

    Parameters
    ----------
    family : str
        From the WideBNet paper: ``"squares"``, ``"triangles"``, ``"gaussians"``, ``"ten-squares"``, ``"shepp-logan"``,
        ``"grf-0.04"``, ``"grf-0.01"``, and ``"blob"``, which is a stand-in whose errors are not comparable with the
        paper's. From later work: ``"many-triangles"`` and ``"twenty-squares"``. Also ``"cylinders"``, of contrast up
        to 2.5.
    n_samples : int
    acquisition : Acquisition, default=Acquisition()
    scheme : {"accurate", "fourth-order", "second-order"}, default="accurate"
    blur : float, default=0.75
        The standard deviation, in pixels, of a Gaussian blur on y. The data are those of the sharp media.
    random_state : int, RandomState or Generator, optional
        Sample i depends only on this and on i, so a smaller set is the start of a larger one.
    n_jobs : int, optional
        Workers for joblib. On a CPU the data are the same for any number; one already uses all of torch's threads.
    path : folder, optional
        Write ``X.npy`` and ``y.npy`` there in chunks, and return them as read-only memory maps. The same call again
        resumes, or returns what is complete. A run waits for any other that is writing there.
    device : str or torch.device, default="auto"
    verbose : bool, default=True
        Whether to show a progress bar once a second has passed.

    Returns
    -------
    X : ndarray of shape (sample, frequency, source, receiver), complex64
    y : ndarray of shape (sample, ny, nx), float32

    Examples
    --------
    >>> acquisition = Acquisition(frequencies=[2, 4], n_sources=8, n_receivers=12, grid_size=32)
    >>> X, y = make_scattering("squares", 5, acquisition=acquisition, random_state=0, verbose=False)
    >>> X.shape, y.shape
    ((5, 2, 8, 12), (5, 32, 32))
    """
    family = re.sub("[ _]", "-", family.lower()) if isinstance(family, str) else family
    require_choice(family, "family", FAMILIES)
    require_choice(scheme, "scheme", SIMULATOR_SCHEMES)
    n_samples, blur = require_count(n_samples, "n_samples"), require_level(blur, "blur")
    acquisition = Acquisition() if acquisition is None else read_acquisition(acquisition)
    on_cpu = resolve_device(device) == CPU
    room, most = (_CHUNK_BYTES, _MOST_IN_A_CHUNK) if on_cpu else (_CHUNK_BYTES_ON_GPU, _MOST_IN_A_CHUNK_ON_GPU)
    outputs = {
        "X": Output((n_samples, *acquisition.data_shape), np.complex64),
        "y": Output((n_samples, *acquisition.image_shape), np.float32),
    }
    # What can be refused is, before a folder is made.
    folder = None if path is None else Folder(path)
    seed = read_seed(folder.settings.get("random_state") if folder and random_state is None else random_state)
    require_room(outputs, folder)
    _require_all_resolved(family, n_samples, seed, acquisition)
    with locked_folder(path, verbose=verbose) as folder:
        if folder:
            if random_state is None:  # Another run may have begun the folder meanwhile.
                seed = folder.settings.get("random_state", seed)
            settings = {"family": family, "n_samples": n_samples, "scheme": scheme, "blur": blur, "random_state": seed}
            folder.claim(settings | {"acquisition": _as_saved(acquisition, folder)}, outputs)
        X, y = fill_in_chunks(
            functools.partial(_make_samples, family, acquisition, scheme, blur, seed, device),
            outputs,
            chunk_size=min(math.ceil(room * n_samples / outputs["X"].nbytes), most),
            n_jobs=n_jobs,
            folder=folder,
            accuracy=_ACCURACY,
            unit="sample",
            verbose=verbose,
        )
    return X, y


def _as_saved(acquisition: Acquisition, folder: Folder) -> str:
    """Its JSON, in the folder's own words if they mean the same: another version may have written them."""
    saved = folder.settings.get("acquisition")
    return saved if saved and Acquisition.from_json(saved) == acquisition else acquisition.to_json()


def _medium(family: str, seed: int, row: int, acquisition: Acquisition) -> np.ndarray:
    return FAMILIES[family](np.random.default_rng([seed, row]), acquisition.image_shape)


def _require_all_resolved(family: str, count: int, seed: int, acquisition: Acquisition) -> None:
    """Refuse now, rather than after hours, a set in which a rare overlap would be too slow for the pixels."""
    require_resolved(0, 0, acquisition)
    for row in range(count if PEAKS[family] > highest_contrast(acquisition) else 0):
        require_resolved(0, _medium(family, seed, row, acquisition).max(), acquisition)


@functools.lru_cache(maxsize=1)
def _kept(acquisition: Acquisition) -> Acquisition:
    """A worker is sent a new copy with each chunk, and the simulator's set-up lasts only as long as its acquisition."""
    return acquisition


def _make_samples(
    family: str, acquisition: Acquisition, scheme: str, blur: float, seed: int, device: str | torch.device, rows: range
) -> tuple[np.ndarray, np.ndarray]:
    acquisition = _kept(acquisition) if is_worker() else acquisition
    media = np.stack([_medium(family, seed, row, acquisition) for row in rows])
    data = simulate_scattering(media, acquisition, scheme=scheme, device=device)
    return data, scipy.ndimage.gaussian_filter(media, blur, mode="constant", axes=(1, 2)).astype(np.float32)

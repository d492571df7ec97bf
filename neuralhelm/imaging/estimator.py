"""The estimator for the inverse problem: validation, conversion and fitted state."""

import copy
import dataclasses
import os
import time
import warnings
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from neuralhelm.imaging.checking import DataCheck, data_misfits
from neuralhelm.imaging.conventions import SAMPLES, likely_mix_up
from neuralhelm.imaging.imager import INVERTER, Imager
from neuralhelm.imaging.networks.design import BUTTERFLIES, INVERTER_ARCHITECTURES, Design
from neuralhelm.imaging.noise import NOISE_MODELS, Noise
from neuralhelm.imaging.training import History, Settings, Trainer
from neuralhelm.learning.weights import WeightFile
from neuralhelm.scattering.acquisition import Acquisition, read_acquisition
from neuralhelm.scattering.samples import Units, read_data, read_images, require_measured
from neuralhelm.support.devices import require_device, where_it_fits
from neuralhelm.support.files import PathLike
from neuralhelm.support.inputs import Numbers, read_array, require_choice, require_count, require_level
from neuralhelm.support.memory import CPU
from neuralhelm.support.seeds import Seed, read_seed

_DEFAULT_EPOCHS = 30
_GPU_BATCH = 64
# The time for finding the usual range of `check`, as a share of that for training.
_CHECKING_SHARE = 0.03
_LEARNING_RATES = {"projection": 4e-3} | dict.fromkeys(BUTTERFLIES, 6e-3)
_UNSEEN = "the training data had a measurement"


class WideBandInverter(RegressorMixin, BaseEstimator):
    """Learns to turn scattering data at several frequencies into an image of the contrast.

    Parameters
    ----------
    architecture : {"auto", "projection", "widebnet", "narrowbnet", "switchless", "switchnet", "unet"}, default="auto"
        ``"projection"`` back-projects each band and refines the result. It is far more accurate than the others,
        which are those of the WideBNet paper, but needs `acquisition`. ``"auto"`` is that if it can be, else WideBNet.
    acquisition : Acquisition, optional
    noise : float, default=1.0
        The level of the noise that is drawn afresh in each epoch. Give `fit` data without it.
    noise_model : {"multiplicative", "additive"}, default="multiplicative"
        The paper's ``X (1 + noise e)``, or ``X + noise rms e`` with each band's rms and complex e.
    model_error : float, default=0.5
        The rms error of phase, in radians at the highest frequency, that training also draws for each band, with a
        tenth as much error of gain. It lets the network read data that its own simulator did not make.
    symmetries : bool, default=True
        Whether to learn from, and average over, the turns and mirror images that leave the acquisition as it is.
    max_epochs : int, optional
        30 if there is no `max_time`.
    max_time : float, optional
        Seconds. The learning rate falls to zero at the nearer limit. Checking the data counts for at most half.
    validation_fraction : float, default=0.05
        The share of samples that is held out to choose the best weights, and to stop early.
    n_iter_no_change : int or None, default=10
        Stop after this many epochs, and at least 500 steps, with no gain on those samples.
    batch_size : int, optional
        By default 64 on a GPU. On a CPU it is 8 for ``"projection"``, and otherwise 32.
    learning_rate : float, optional
        By default 4e-3 for ``"projection"``, 6e-3 for the three butterflies, and otherwise 2e-3.
    levels, leaf_size : int, optional
        The butterflies' L and s. By default ``2**L * s`` just covers the longest axis of the data and the image.
    rank : int, default=3
        The butterflies' r, and SwitchNet's.
    width : int, optional
        Channels at the finest level. By default ``"projection"`` has 32, or 64 on a GPU, and ``"unet"`` has 8.
    warm_start : bool, default=False
        Whether `fit` goes on from the fitted network, in its units.
    random_state : int, RandomState or Generator, optional
        On one CPU, the same seed and number of epochs give the same model.
    device : str or torch.device, default="auto"
    verbose : bool, default=True
        Whether to show a progress bar.

    Attributes
    ----------
    architecture_ : str
    network_ : torch.nn.Module
        A copy of the network, on the CPU.
    n_parameters_ : int
    loss_curve_, validation_loss_curve_ : list of float
        For each epoch, the mean squared error over the variance of y, with noise.
    best_validation_loss_ : float or None
    n_iter_ : int
        The number of epochs.

    Examples
    --------
    >>> from neuralhelm import Acquisition, WideBandInverter, datasets
    >>> acquisition = Acquisition(frequencies=[1.5, 3], n_sources=16, n_receivers=16, grid_size=24)
    >>> X, y = datasets.make_scattering("squares", 110, acquisition=acquisition, random_state=0, verbose=False)
    >>> inverter = WideBandInverter(acquisition=acquisition, max_epochs=4, random_state=0, verbose=False)
    >>> inverter.fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.9
    True
    >>> inverter.predict(X[-1]).shape
    (24, 24)
    """

    _imager: Imager
    _history: History

    def __init__(
        self,
        *,
        architecture: str = "auto",
        acquisition: Acquisition | None = None,
        noise: float = 1.0,
        noise_model: str = "multiplicative",
        model_error: float = 0.5,
        symmetries: bool = True,
        max_epochs: int | None = None,
        max_time: float | None = None,
        validation_fraction: float = 0.05,
        n_iter_no_change: int | None = 10,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        levels: int | None = None,
        leaf_size: int | None = None,
        rank: int = 3,
        width: int | None = None,
        warm_start: bool = False,
        random_state: Seed = None,
        device: str | torch.device = "auto",
        verbose: bool = True,
    ) -> None:
        self.architecture = architecture
        self.acquisition = acquisition
        self.noise = noise
        self.noise_model = noise_model
        self.model_error = model_error
        self.symmetries = symmetries
        self.max_epochs = max_epochs
        self.max_time = max_time
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.levels = levels
        self.leaf_size = leaf_size
        self.rank = rank
        self.width = width
        self.warm_start = warm_start
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    @torch.inference_mode(False)
    def fit(self, X: Numbers, y: Numbers) -> Self:
        """Train. If this is interrupted, the estimator keeps the best weights so far.

        Parameters
        ----------
        X : complex array of shape (sample, frequency, source, receiver)
            The scattered field, with frequencies ascending. Missing measurements are NaN, at the same places in all
            samples. A memory map is read a batch at a time.
        y : array of shape (sample, ny, nx)
            The contrast.

        Warns
        -----
        UserWarning
            If the data fit the acquisition far better with another order of axes or time convention.
        """
        start = time.monotonic()
        require_device(self.device)
        acquisition = None if self.acquisition is None else read_acquisition(self.acquisition)
        architecture = self._architecture()
        max_time = self._time_limit()
        self._settings(architecture, CPU)  # Refuses a bad option before the data are read.
        data, single = read_data(X, "X", acquisition.data_shape if acquisition else None, "the acquisition's")
        if single or not len(data):
            raise ValueError(f"X must hold one or more samples along a first axis; got shape {np.shape(X)}.")
        images = read_images(y, "y", len(data), acquisition.image_shape if acquisition else None, "the acquisition's")
        sizes = {name: _optional_count(getattr(self, name), name) for name in ("levels", "leaf_size", "width")}
        rank = require_count(self.rank, "rank")
        design = Design(architecture, acquisition, data.shape[1:], images.shape[1:], rank=rank, **sizes)

        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        if is_warm:
            self._require_resumable(design, data)
        else:
            units, seed = (
                Units.of(data, images, acquisition.mask if acquisition else None),
                read_seed(self.random_state),
            )
            if acquisition and (change := likely_mix_up(units.data(data[:SAMPLES]), images[:SAMPLES], acquisition)):
                warnings.warn(f"X and y do not seem to match the acquisition. They do if {change}.", stacklevel=3)

        def train_on(device: torch.device) -> None:
            if is_warm:
                imager = dataclasses.replace(self._imager.copy_to(device), symmetric=bool(self.symmetries))
                history = copy.deepcopy(self._history)
            else:
                whole, history = design.completed(device), History(seed)
                whole.require_room(device)
                imager = Imager(whole, units, whole.build_on_cpu(seed).to(device), bool(self.symmetries))
            try:
                with torch.autocast(device.type, enabled=False):
                    trainer = Trainer(imager, data, images, self._settings(architecture, device), history)
                    begun = time.monotonic()
                    trainer.run(max_time and max(max_time - (begun - start), max_time / 2) / (1 + _CHECKING_SHARE))
                    trainer.measure_misfits(_CHECKING_SHARE * (time.monotonic() - begun), self.device)
            finally:
                if history.has_weights:
                    self._imager, self._history = imager, history

        where_it_fits(self.device, train_on)
        return self

    def predict(self, X: Numbers) -> np.ndarray:
        """The contrast, in the units of y.

        Parameters
        ----------
        X : complex array of shape (sample, frequency, source, receiver) or (frequency, source, receiver)
            Entries that were missing in training are ignored.

        Returns
        -------
        ndarray of shape (sample, ny, nx) or (ny, nx)
        """
        data, single = self._ready_for(X)
        images = where_it_fits(self.device, lambda device: self._imager_on(device).predict(data))
        return images[0] if single else images

    def check(self, X: Numbers) -> DataCheck:
        """How well the predicted images explain X, beside how well those of validation samples explained theirs.

        A network draws a confident picture even from data unlike any that it was trained on. This is how to tell.
        It needs the acquisition.
        """
        if self._fitted.design.acquisition is None:
            raise ValueError("check simulates data, so the inverter must be fitted with an acquisition.")
        data, single = self._ready_for(X)
        misfits = where_it_fits(self.device, lambda device: data_misfits(self._imager_on(device), data, self.device))
        usual = [(min(each), max(each)) for each in zip(*self._history.misfits, strict=True)]
        return DataCheck(float(misfits[0]) if single else misfits, *usual or (None, None))

    def score(self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None) -> float:
        """R^2 over all pixels: one less the mean squared error over the variance of y."""
        shape = self._fitted.design.image_shape
        predicted = self.predict(X)
        images = read_array(y, "y")[None] if predicted.ndim == 2 else y
        truth = read_images(images, "y", predicted.size // (shape[0] * shape[1]), shape, "the fitted")
        weights = np.ones(len(truth)) if sample_weight is None else read_array(sample_weight, "sample_weight")
        if weights.shape != (len(truth),):
            raise ValueError(
                f"sample_weight must have one number for each of {len(truth)} samples; got {weights.shape}."
            )
        return float(r2_score(truth.ravel(), predicted.ravel(), sample_weight=weights.repeat(truth[0].size)))

    def save(self, path: PathLike) -> None:
        """Write the fitted estimator to one safetensors file, atomically. The device is not saved."""
        options = {name: _for_json(value) for name, value in self.get_params().items() if name != "device"}
        if not isinstance(options["random_state"], int | None):
            options["random_state"] = self._fitted_history.seed
        self._fitted.to_file({"options": options, "history": vars(self._fitted_history)}).save(path)

    @classmethod
    def load(cls, path: PathLike, *, device: str | torch.device = "auto") -> Self:
        """Read a file from `save`, on any machine. No code in the file is run."""
        file = WeightFile.load(path)
        if file.architecture != INVERTER:
            raise ValueError(f"{os.fspath(path)!r} is not a saved inverter; it is for {file.architecture!r}.")
        imager, extras = Imager.from_file(file)
        options = extras["options"]
        options["acquisition"] = options["acquisition"] and Acquisition.from_json(options["acquisition"])
        inverter = cls(**options, device=device)
        inverter._imager, inverter._history = imager, History(**extras["history"])
        return inverter

    def __sklearn_is_fitted__(self) -> bool:
        return "_imager" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.allow_nan = False, True
        tags.target_tags.single_output, tags.target_tags.multi_output = False, True
        return tags

    @property
    def architecture_(self) -> str:
        return self._fitted.design.architecture

    @property
    def network_(self) -> torch.nn.Module:
        return self._fitted.copy_to(CPU).network

    @property
    def n_parameters_(self) -> int:
        return sum(parameter.numel() for parameter in self._fitted.network.parameters())

    @property
    def loss_curve_(self) -> list[float]:
        return list(self._fitted_history.losses)

    @property
    def validation_loss_curve_(self) -> list[float]:
        return list(self._fitted_history.validation_losses)

    @property
    def best_validation_loss_(self) -> float | None:
        return self._fitted_history.best_validation_loss

    @property
    def n_iter_(self) -> int:
        return len(self._fitted_history.losses)

    @property
    def _fitted(self) -> Imager:
        check_is_fitted(self)
        return self._imager

    @property
    def _fitted_history(self) -> History:
        check_is_fitted(self)
        return self._history

    def _ready_for(self, X: Numbers) -> tuple[np.ndarray, bool]:
        """Check X against what was fitted."""
        data, single = read_data(X, "X", self._fitted.design.data_shape, "the fitted")
        require_measured(data, "X", self._imager.units.measured, _UNSEEN)
        return data, single

    def _imager_on(self, device: torch.device) -> Imager:
        if device != self._imager.device:
            self._imager = self._imager.copy_to(device)
        return self._imager

    def _architecture(self) -> str:
        require_choice(self.architecture, "architecture", ("auto", *INVERTER_ARCHITECTURES))
        if self.architecture == "auto":
            return "widebnet" if self.acquisition is None else "projection"
        if self.architecture == "projection" and self.acquisition is None:
            raise ValueError('architecture="projection" needs an acquisition. Give one, or use "widebnet".')
        return self.architecture

    def _settings(self, architecture: str, device: torch.device) -> Settings:
        require_choice(self.noise_model, "noise_model", NOISE_MODELS)
        if require_level(self.validation_fraction, "validation_fraction") >= 1:
            raise ValueError(f"validation_fraction must be under 1; got {self.validation_fraction!r}.")
        batch_size = _GPU_BATCH if device != CPU else 8 if architecture == "projection" else 32
        rate = _LEARNING_RATES.get(architecture, 2e-3) if self.learning_rate is None else self.learning_rate
        epochs = _optional_count(self.max_epochs, "max_epochs")
        return Settings(
            Noise(require_level(self.noise, "noise"), self.noise_model, require_level(self.model_error, "model_error")),
            max_epochs=epochs or (_DEFAULT_EPOCHS if self.max_time is None else None),
            batch_size=_optional_count(self.batch_size, "batch_size") or batch_size,
            learning_rate=require_level(rate, "learning_rate"),
            validation_fraction=self.validation_fraction,
            patience=_optional_count(self.n_iter_no_change, "n_iter_no_change"),
            verbose=bool(self.verbose),
        )

    def _time_limit(self) -> float | None:
        if self.max_time is not None and not require_level(self.max_time, "max_time"):
            raise ValueError("max_time must be above zero, or None.")
        return self.max_time

    def _require_resumable(self, design: Design, data: np.ndarray) -> None:
        fitted = vars(self._imager.design)
        if changed := [name for name, value in vars(design).items() if value is not None and value != fitted[name]]:
            raise ValueError(
                f"A warm start must keep the {changed[0]}, which was {fitted[changed[0]]} and is now "
                f"{getattr(design, changed[0])}. Set warm_start=False to start again."
            )
        require_measured(data, "X", self._imager.units.measured, _UNSEEN)


def _optional_count(value: object, name: str) -> int | None:
    return None if value is None else require_count(value, name)


def _for_json(value: object) -> object:
    if isinstance(value, Acquisition):
        return value.to_json()
    return value.item() if isinstance(value, np.generic) else value

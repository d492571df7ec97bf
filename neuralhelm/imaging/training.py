"""Training an imager: epochs of noisy batches, a running mean of the weights, and keeping the best of those."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from neuralhelm.imaging.checking import data_misfits
from neuralhelm.imaging.imager import Imager
from neuralhelm.imaging.networks.layers import Blocks
from neuralhelm.imaging.networks.projection import Projection
from neuralhelm.imaging.noise import Noise
from neuralhelm.learning.loop import TrainingError, train, uninterrupted
from neuralhelm.scattering.simulation import can_simulate

_WEIGHT_DECAY = 0.02
# The running mean spans about this share of the steps so far, and at most this many.
_AVERAGED_SHARE, _MOST_AVERAGED = 0.05, 1000
_CALIBRATION_SAMPLES = 32
# Epochs of a small data set are too short to show whether it still learns.
_FEWEST_STEPS_WITHOUT_GAIN = 500
# No network that has learned anything, or nothing, has this standardised error.
_DIVERGED = 1e3
_FEWEST_MISFITS, _MOST_MISFITS = 4, 32
_SPLIT, _VALIDATION, _EPOCH = range(3)


@dataclass
class History:
    """Standardised mean squared errors, one of each for every epoch that was begun. `seed` fixes all that is drawn."""

    seed: int
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    best_validation_loss: float | None = None
    has_weights: bool = False
    # The misfits of `data_misfits` on validation samples, with the noise of training and without.
    misfits: list[list[float]] = field(default_factory=list)


@dataclass(frozen=True)
class Settings:
    noise: Noise
    max_epochs: int | None
    batch_size: int
    learning_rate: float
    validation_fraction: float
    patience: int | None
    verbose: bool


class Trainer:
    """It trains a copy of the imager's network. The imager's own always holds the best weights so far."""

    def __init__(
        self, imager: Imager, data: np.ndarray, images: np.ndarray, settings: Settings, history: History
    ) -> None:
        self._imager, self._data, self._images, self._settings = imager, data, images, settings
        self._history, self._device = history, imager.device
        # A sample's place in this order does not depend on how many follow it, so a warm start on more of them keeps
        # nearly the same ones out of training.
        order = np.random.default_rng([history.seed, _SPLIT]).random(len(data)).argsort()
        held_out = min(math.ceil(settings.validation_fraction * len(data)), len(data) - 1)
        self._validation, self._training = np.sort(order[:held_out]), order[held_out:]
        self._steps_per_epoch = math.ceil(len(self._training) / settings.batch_size)
        self._measured = torch.from_numpy(imager.units.measured).to(self._device)
        acquisition, bands = imager.design.acquisition, imager.design.data_shape[0]
        self._frequencies = acquisition.frequencies if acquisition else np.geomspace(0.5 ** min(bands - 1, 2), 1, bands)
        self._precision = _quick_precision(self._device)
        self._steps = 0
        self._pending: list[torch.Tensor] = []
        self._unfinished: torch.Tensor | None = None

        if isinstance(imager.network, Projection) and not history.losses:
            imager.network.calibrate(self._batch(self._training[:_CALIBRATION_SAMPLES], self._generator(_SPLIT))[0])
        self._network, self._mean = copy.deepcopy(imager.network), copy.deepcopy(imager.network)

    def run(self, max_time: float | None) -> None:
        epochs = self._settings.max_epochs
        self._history.best_validation_loss = self._validate() if self._history.losses else None
        try:
            train(
                self._network,
                lambda first_step: self._losses(),
                learning_rate=self._settings.learning_rate,
                max_steps=None if epochs is None else epochs * self._steps_per_epoch,
                max_time=max_time,
                parameter_groups=self._parameter_groups(),
                verbose=self._settings.verbose,
            )
            self._finish_step()
        finally:
            if self._pending:
                self._end_epoch()
        if not self._history.has_weights:
            raise TrainingError("Training diverged: no weights gave a sound error. Lower the learning rate.")

    def measure_misfits(self, seconds: float, device: Any) -> None:
        """On as many validation samples as there is time for, if the acquisition can be simulated."""
        acquisition, units, deadline = self._imager.design.acquisition, self._imager.units, time.monotonic() + seconds
        if acquisition is None or not can_simulate(acquisition):
            return
        generator, misfits = self._generator(_VALIDATION), []
        for first in range(0, min(len(self._validation), _MOST_MISFITS), _FEWEST_MISFITS):
            rows = self._validation[first : first + _FEWEST_MISFITS]
            noisy = self._batch(rows, generator)[0].numpy(force=True) * units.band_sizes[:, None, None]
            misfits += np.column_stack(
                [data_misfits(self._imager, data, device) for data in (noisy, self._data[rows])]
            ).tolist()
            if time.monotonic() > deadline:
                break
        self._history.misfits = misfits

    def _losses(self) -> Iterator[torch.Tensor]:
        settings, symmetries, idle_epochs = self._settings, self._imager.symmetries, 0
        patience = max(settings.patience or math.inf, _FEWEST_STEPS_WITHOUT_GAIN / self._steps_per_epoch)
        while idle_epochs < patience:
            epoch = len(self._history.losses)
            rng, generator = np.random.default_rng([self._history.seed, _EPOCH, epoch]), self._generator(_EPOCH, epoch)
            for rows in np.array_split(rng.permutation(self._training), self._steps_per_epoch):
                data, images = self._batch(rows, generator)
                data = settings.noise.miscalibrate(data, self._frequencies, generator)
                views = [symmetries[index] for index in rng.permutation(len(symmetries))]
                data = torch.cat(
                    [view.of_data(part) for view, part in zip(views, data.tensor_split(len(views)), strict=True)]
                )
                images = torch.cat(
                    [view.of_images(part) for view, part in zip(views, images.tensor_split(len(views)), strict=True)]
                )
                loss = self._loss(self._network, data, images)
                self._unfinished = loss.detach()
                yield loss
                self._finish_step()
            idle_epochs = 0 if self._end_epoch() else idle_epochs + 1

    def _batch(self, rows: np.ndarray, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Normalised data with fresh noise, and their images."""
        units = self._imager.units
        data, images = units.data(self._data[rows]), units.images(self._images[rows])
        noisy = self._settings.noise.add(torch.from_numpy(data).to(self._device), generator)
        return noisy * self._measured, torch.from_numpy(images).to(self._device)

    def _loss(self, network: nn.Module, data: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        # Within an application's own autocast, a cache would keep the first step's weights for ever.
        with torch.autocast(self._device.type, self._precision, enabled=bool(self._precision), cache_enabled=False):
            return F.mse_loss(network(data).float(), images)

    @torch.no_grad()
    def _finish_step(self) -> None:
        """Count the step just taken, and add its weights to the running mean."""
        if self._unfinished is None:
            return
        self._pending.append(self._unfinished)
        self._steps, self._unfinished = self._steps + 1, None
        span = min(max(_AVERAGED_SHARE * self._steps, 1), _MOST_AVERAGED)
        for mean, parameter in zip(self._mean.parameters(), self._network.parameters(), strict=True):
            mean.lerp_(parameter, 1 / span)

    def _end_epoch(self) -> bool:
        """Record it, and keep its weights if they are the best. Return whether they were."""
        history, loss = self._history, self._validate()
        training_loss = torch.stack(self._pending).mean().item()
        best = _DIVERGED if history.best_validation_loss is None else history.best_validation_loss
        is_best = training_loss < _DIVERGED and self._is_finite() if loss is None else loss < best
        with uninterrupted():
            history.losses.append(training_loss)
            self._pending.clear()
            if loss is not None:
                history.validation_losses.append(loss)
            if is_best:
                self._imager.network.load_state_dict(self._mean.state_dict())
                history.best_validation_loss, history.has_weights, history.misfits = loss, True, []
        return is_best

    def _is_finite(self) -> bool:
        return all(parameter.isfinite().all() for parameter in self._mean.parameters())

    @torch.no_grad()
    def _validate(self) -> float | None:
        """With the same noise every time."""
        if not len(self._validation):
            return None
        generator, parts = self._generator(_VALIDATION), math.ceil(len(self._validation) / self._settings.batch_size)
        batches = (self._batch(rows, generator) for rows in np.array_split(self._validation, parts))
        return sum(len(batch[0]) * self._loss(self._mean, *batch).item() for batch in batches) / len(self._validation)

    def _generator(self, *purpose: int) -> torch.Generator:
        seed = np.random.SeedSequence([self._history.seed, *purpose]).generate_state(1)
        return torch.Generator(self._device).manual_seed(int(seed[0]))

    def _parameter_groups(self) -> list[dict[str, Any]]:
        stacked: list[nn.Parameter] = []
        kernels: list[nn.Parameter] = []
        for module in self._network.modules():
            (stacked if isinstance(module, Blocks) else kernels).extend(module.parameters(recurse=False))
        shared = {"precision": self._precision, "decay": _WEIGHT_DECAY}
        return [{"params": stacked, "stacked": True, **shared}, {"params": kernels, "kernels": True, **shared}]


def _quick_precision(device: torch.device) -> torch.dtype | None:
    """bfloat16 where the hardware has it, which doubles the speed. Its rounding is far under any network's error."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else None
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None

"""The training loop."""

import contextlib
import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from neuralhelm.learning.checkpoint import Checkpoint, Progress
from neuralhelm.learning.optimiser import Soap
from neuralhelm.support.progress import progress_bar, say

_WARM_UP_STEPS, _WARM_UP_SHARE = 100, 0.2
_SECONDS_BETWEEN_CHECKPOINTS = 60
_MOST_BAD_STEPS = 10


class TrainingError(RuntimeError):
    """Training diverged."""


def train(
    network: nn.Module,
    losses: Callable[[int], Iterator[torch.Tensor]],
    *,
    learning_rate: float,
    max_steps: int | None = None,
    max_time: float | None = None,
    checkpoint: Checkpoint | None = None,
    parameter_groups: list[dict[str, Any]] | None = None,
    require_sound: Callable[[list[float]], None] = lambda history: None,
    verbose: bool = False,
) -> list[float]:
    """Lower each of ``losses(first_step)`` in turn by changing `network` in place, and return their values.

    The rate falls to zero as the nearer of `max_steps` and `max_time` (seconds) comes up. Gradients are scaled to unit
    length, so that no single example dominates; a step whose gradient is not finite is left out, and several in a row
    raise `TrainingError`. Training ends early if the losses do. `parameter_groups` are for `Soap`.
    `require_sound` raises `TrainingError` for losses that show harm.

    With a new `learning_rate`, a checkpoint resumes unless its run has ended or failed. Training then starts again.
    An ended run whose rate was not recorded is given back as it is, with a warning.
    """
    if max_steps is None and max_time is None:
        raise ValueError("Training needs a limit: give max_steps, max_time or both.")
    for name, limit in (("max_steps", max_steps), ("max_time", max_time), ("learning_rate", learning_rate)):
        if limit is not None and not 0 <= limit < math.inf:
            raise ValueError(f"{name} must be finite and not negative; got {limit!r}.")
    optimiser = Soap(parameter_groups or network.parameters(), learning_rate)

    def share_spent(run: Progress) -> float:
        spent = ((len(run.losses), max_steps), (run.seconds, max_time))
        return max(used / limit if limit > 0 else 1.0 for used, limit in spent if limit is not None)

    def is_worth_resuming(run: Progress) -> bool:
        has_ended = run.learning_rate is not None and share_spent(run) >= 1
        if run.learning_rate == learning_rate or not (has_ended or _has_failed(run.losses, require_sound)):
            return True
        if verbose:
            say(f"The checkpoint's run has ended or failed. Starting again at a learning rate of {learning_rate:g}.")
        return False

    progress = (checkpoint and checkpoint.restore(network, optimiser, is_worth_resuming)) or Progress(learning_rate)
    if checkpoint and progress.learning_rate is None and share_spent(progress) >= 1:
        warnings.warn(
            f"{str(checkpoint.path)!r} holds a finished run whose learning rate is unknown. These are its weights and "
            f"losses: nothing was trained at {learning_rate:g}. To train again, delete it or name another checkpoint.",
            stacklevel=2,
        )
        return progress.losses
    history, stream = progress.losses, losses(len(progress.losses))
    start, saved_at, steps_saved = time.monotonic() - progress.seconds, progress.seconds, len(history)

    def share_done() -> float:
        progress.seconds = time.monotonic() - start
        return share_spent(progress)

    if verbose and history:
        say(f"Resuming after step {len(history)}.")
    bar_format = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    bar = progress_bar(
        total=1.0, initial=min(share_done(), 1), desc="Training", delay=0, bar_format=bar_format, verbose=verbose
    )
    with bar, torch.enable_grad():
        try:
            while (done := share_done()) < 1:
                optimiser.zero_grad()
                if (loss := next(stream, None)) is None:
                    break
                loss.backward()
                warmth = max((len(history) + 1) / _WARM_UP_STEPS, done / _WARM_UP_SHARE)
                with uninterrupted():
                    _step(network, optimiser, learning_rate * min(warmth, 1, 1.3 * (1 - done)))
                    history.append(loss.item())
                    progress.learning_rate = learning_rate
                if _has_diverged(history):
                    # Keep weights that still gave a finite loss, for a lower rate to go on from.
                    if len(history) - _MOST_BAD_STEPS > steps_saved:
                        checkpoint = None
                    raise TrainingError("Training diverged: the loss is no longer finite. Lower the learning rate.")
                if verbose:
                    recent = [value for value in history[-200:] if math.isfinite(value)] or [math.nan]
                    bar.set_postfix(step=len(history), loss=f"{sum(recent) / len(recent):.3g}", refresh=False)
                    bar.update(done - bar.n)
                if checkpoint and progress.seconds > saved_at + _SECONDS_BETWEEN_CHECKPOINTS:
                    checkpoint.save(network, optimiser, progress)
                    saved_at, steps_saved = progress.seconds, len(history)
        finally:
            if checkpoint:
                checkpoint.save(network, optimiser, progress)
        bar.update(1 - bar.n)
    require_sound(history)
    return history


def _has_diverged(history: list[float]) -> bool:
    return len(history) >= _MOST_BAD_STEPS and not any(map(math.isfinite, history[-_MOST_BAD_STEPS:]))


def _has_failed(history: list[float], require_sound: Callable[[list[float]], None]) -> bool:
    try:
        require_sound(history)
    except TrainingError:
        return True
    return _has_diverged(history)


def _step(network: nn.Module, optimiser: Soap, rate: float) -> None:
    gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
    if 0 < (length := nn.utils.get_total_norm(gradients).item()) < math.inf:
        for gradient in gradients:
            gradient /= length
        for group in optimiser.param_groups:
            group["lr"] = rate
        optimiser.step()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back, so that the weights and the optimiser are never left half updated."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    held: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, frame: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if held:
        signal.raise_signal(signal.SIGINT)

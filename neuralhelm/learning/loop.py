"""The training loop."""

import math
import time
from collections.abc import Iterator

import torch
from torch import nn
from tqdm.auto import tqdm

from neuralhelm.learning.optimiser import Soap

_WARM_UP_STEPS = 100


def train(
    network: nn.Module,
    losses: Iterator[torch.Tensor],
    *,
    learning_rate: float,
    max_steps: int | None = None,
    max_time: float | None = None,
    verbose: bool = False,
) -> list[float]:
    """Lower each of `losses` in turn by changing `network` in place, and return their values.

    The rate falls to zero as the nearer of `max_steps` and `max_time` (seconds) comes up. Gradients are scaled to unit
    length, so that no single example dominates; a step whose gradient is not finite is left out.
    """
    if max_steps is None and max_time is None:
        raise ValueError("Training needs a limit: give max_steps, max_time or both.")
    for name, limit in (("max_steps", max_steps), ("max_time", max_time)):
        if limit is not None and not 0 <= limit < math.inf:
            raise ValueError(f"{name} must be finite and not negative, or None; got {limit!r}.")
    optimiser = Soap(network.parameters(), learning_rate)
    history: list[float] = []
    start = time.monotonic()

    def progress() -> float:
        spent = ((len(history), max_steps), (time.monotonic() - start, max_time))
        return max(used / limit if limit > 0 else 1.0 for used, limit in spent if limit is not None)

    bar_format = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=1.0, desc="Training", disable=not verbose, bar_format=bar_format) as bar, torch.enable_grad():
        while (done := progress()) < 1:
            optimiser.zero_grad()
            loss = next(losses)
            loss.backward()
            history.append(loss.item())
            gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
            if 0 < (length := nn.utils.get_total_norm(gradients).item()) < math.inf:
                for gradient in gradients:
                    gradient /= length
                optimiser.param_groups[0]["lr"] = learning_rate * min(
                    len(history) / _WARM_UP_STEPS, 1, 1.3 * (1 - done)
                )
                optimiser.step()
            if len(history) % 10 == 0:
                recent = [value for value in history[-500:] if math.isfinite(value)] or [math.nan]
                bar.set_postfix(step=len(history), loss=f"{sum(recent) / len(recent):.3f}", refresh=False)
                bar.update(done - bar.n)
        bar.update(1 - bar.n)
    return history

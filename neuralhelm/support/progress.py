"""Progress bars, which become a few plain lines in a log."""

import sys
from collections.abc import Iterable
from typing import Any

import tqdm.asyncio
import tqdm.auto

_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 3600.0


def progress_bar(iterable: Iterable[Any] | None = None, *, verbose: bool, **options: Any) -> Any:
    """A tqdm bar on standard error, or a widget in a notebook. `options` are tqdm's; `delay` is a second by default."""
    has_widgets = tqdm.auto.tqdm is not tqdm.asyncio.tqdm
    options = {"delay": 1, "disable": not verbose} | options
    if not verbose or has_widgets or sys.stderr.isatty():
        return tqdm.auto.tqdm(iterable, **options)
    return _Lines(iterable, mininterval=_FIRST_PAUSE / 2, miniters=0, leave=False, **options)


def say(message: str) -> None:
    """Print a line on standard error, clear of any bar."""
    tqdm.auto.tqdm.write(message, sys.stderr)


class _Lines(tqdm.tqdm):
    """A line after pauses that double, and one at the end."""

    mininterval: float

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        print(self, file=self.fp, flush=True)
        self.mininterval = min(2 * self.mininterval, _LONGEST_PAUSE)

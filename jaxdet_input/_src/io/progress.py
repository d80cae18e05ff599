"""Progress bars, on standard error."""

import sys
from collections.abc import Callable
from typing import Any

import tqdm

Advance = Callable[[int], object]  # Is told of the bytes or the records that were passed.


def unreported(amount: int) -> None:
    """Takes the place of an `Advance` where there is no bar."""


class _Bar(tqdm.tqdm):
    monitor_interval = 0  # tqdm would leave a thread behind.


def progress_bar(title: str, total: int | None, unit: str, **options: Any) -> tqdm.tqdm:
    """Returns a bar that updates less often in a log than in a terminal. `options` go to tqdm."""
    interval = 0.1 if sys.stderr.isatty() else 5
    return _Bar(
        desc=title, total=total, unit=unit, unit_scale=unit == "B", mininterval=interval, **options
    )

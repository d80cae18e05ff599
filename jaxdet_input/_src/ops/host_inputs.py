"""What an op asks of the host besides its own example. Each need gets one input for each row."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Window:
    """A stretch of the stream. Its input is whether the row's position lies in it.

    Attributes:
        stop: None is never.
        in_epochs: Whether `start` and `stop` count epochs, not positions.
        inside: If false, the window is all the rest.
    """

    start: float
    stop: float | None
    in_epochs: bool
    inside: bool = True

    def holds(self, positions: np.ndarray, epoch_length: int) -> np.ndarray:
        """For each position."""
        unit = epoch_length if self.in_epochs else 1
        held = positions >= round(self.start * unit)
        if self.stop is not None:
            held &= positions < round(self.stop * unit)
        return held == self.inside


@dataclasses.dataclass(frozen=True)
class Partner:
    """A second example, drawn uniformly by the row's position. Its input is a raw row.

    Attributes:
        name: Keys the draw.
        with_objects: Whether to draw again if it has none.
        windows: Outside any of these, the row stays blank and nothing is read.
    """

    name: str
    with_objects: bool = False
    windows: tuple[Window, ...] = ()


HostInput = Partner | Window

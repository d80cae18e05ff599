"""What an op can ask the host for besides its own example. Each gives one input per row."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Window:
    """A span of the stream. The op's input is whether the row's position lies in it.

    Attributes:
        stop: None if it has no end.
        in_epochs: Whether `start` and `stop` count epochs, not positions.
        inside: If false, the window is everything outside that span.
    """

    start: float
    stop: float | None
    in_epochs: bool
    inside: bool = True

    def holds(self, positions: np.ndarray, epoch_length: int) -> np.ndarray:
        unit = epoch_length if self.in_epochs else 1
        held = positions >= round(self.start * unit)
        if self.stop is not None:
            held &= positions < round(self.stop * unit)
        return held == self.inside


@dataclasses.dataclass(frozen=True)
class Partner:
    """A second example, drawn uniformly by the row's position. The op's input is a raw row.

    Attributes:
        name: Seeds the draw.
        with_objects: Whether to draw again if it has none.
        windows: Outside any of these, the row stays blank and nothing is read.
    """

    name: str
    with_objects: bool = False
    windows: tuple[Window, ...] = ()


HostInput = Partner | Window

"""What an op can ask the host for besides its own example. Each gives one input per row."""

import dataclasses

import jax
import numpy as np


@dataclasses.dataclass(frozen=True)
class Window:
    """A span of the stream. The op's input is whether the row's position lies in it."""

    start: float
    stop: float | None  # None if it has no end.
    in_epochs: bool  # Whether `start` and `stop` count epochs, not positions.
    inside: bool = True  # If false, the window is everything outside that span.

    def holds(self, positions: np.ndarray, epoch_length: int) -> np.ndarray:
        start, *stop = self.edges(epoch_length)
        held = positions >= start
        if stop:
            held &= positions < stop[0]
        return held == self.inside

    def edges(self, epoch_length: int) -> list[int]:
        """Returns the first position in the span and, if it ends, the first after it."""
        unit = epoch_length if self.in_epochs else 1
        return [round(edge * unit) for edge in (self.start, self.stop) if edge is not None]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Side:
    """The input of a `Window` for a batch that lies wholly inside it, or wholly outside."""

    inside: bool


@dataclasses.dataclass(frozen=True)
class Partner:
    """A second example, drawn uniformly by the row's position. The op's input is a raw row."""

    name: str  # Seeds the draw.
    with_objects: bool = False  # Whether to draw again if it has none.
    windows: tuple[Window, ...] = ()  # Outside any of these, the row is blank and nothing is read.


HostInput = Partner | Window

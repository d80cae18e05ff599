"""The order of a source that can only be read in sequence.

No function maps a position to its record here. `host/stream_reader.py` reads the source on one
thread, and notes its state after each batch. The position still gives the random keys.
"""

import dataclasses
import sys

import numpy as np

from jaxdet_input._src.sampling.mixed_order import MixedOrder
from jaxdet_input._src.sampling.order import Order, Pool


@dataclasses.dataclass(frozen=True)
class StreamOrder:
    """Stands in for an `Order`. Only reading tells a position's record, and where an epoch ends.

    Attributes:
        buffer_size: That of the pipeline's own shuffle buffer, or None if it has none.
        stride: One record in so many is used.
    """

    seed: int
    buffer_size: int | None
    stride: int
    num_epochs: int | None

    epoch_length = length = sys.maxsize
    lookahead = 512

    @property
    def pools(self) -> list[Pool]:
        return []

    def records(self, positions: np.ndarray) -> np.ndarray:
        """Returns a placeholder for each position."""
        return np.zeros(len(positions), np.int64)

    def fingerprint(self) -> str:
        """Identifies the order, whatever its number of epochs. Saved states hold this text."""
        name = "in sequence"
        if self.buffer_size:
            name += f", through a buffer of {self.buffer_size} with seed {self.seed}"
        return name if self.stride == 1 else f"{name}, 1 of {self.stride}"


AnyOrder = Order | MixedOrder | StreamOrder

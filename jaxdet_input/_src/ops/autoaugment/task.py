"""What a stage is to do to one example."""

from collections.abc import Callable

from flax import struct
from jaxtyping import Array, Float, Int

from jaxdet_input._src.scene.scene import Scene

GRAY = 128.0  # What shows where pixels were moved away or cut out.


@struct.dataclass
class Task:
    """A step with its random choices made. Region 0 is the picture, and the others are the boxes.

    Attributes:
        kind: Which of the stage's own variants.
        amount: How much of it: a signed length in the picture's pixels, a factor, and so on.
        starts: With `stops`, each region in whole pixels of the canvas.
        count: How many regions the step is for.
        order: The regions, with the chosen ones first and in a random order.
        spots: A random place in each region, as fractions of it.
    """

    kind: Int[Array, ""]
    amount: Float[Array, ""]
    starts: Float[Array, "regions 2"]
    stops: Float[Array, "regions 2"]
    count: Int[Array, ""]
    order: Int[Array, " regions"]
    spots: Float[Array, "regions 2"]

    def region(self, i: Array) -> tuple[Array, Array]:
        """Returns the start and the stop of the `i`th region in `order`."""
        return self.starts[self.order[i]], self.stops[self.order[i]]


# A stage gets a scene with a flat picture, whose colours are whole levels, and returns another.
StageFunction = Callable[[Scene, Task], Scene]

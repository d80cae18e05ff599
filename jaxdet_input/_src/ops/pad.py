"""Padding."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxdet_input._src.arguments import Natural
from jaxdet_input._src.errors import ConfigError
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.scene import Scene

__all__ = ["RandomAbsolutePadImage"]


class RandomAbsolutePadImage(GeometricOp):
    """Adds a random number of rows and of columns, split at random between the two sides.

    >>> RandomAbsolutePadImage(200, 200, pad_color=[0, 0, 0]).pad_color
    (0.0, 0.0, 0.0)

    Attributes:
        max_height_padding: Fewer rows than this are added.
        max_width_padding: Likewise for columns.
        pad_color: Red, green and blue from 0 to 255; by default the picture's mean.
    """

    max_height_padding: Natural = 0
    max_width_padding: Natural = 0
    pad_color: tuple[float, ...] = ()

    def validate(self) -> None:
        if len(self.pad_color) not in (0, 3):
            raise ConfigError(f"pad_color needs 3 values, but is {self.pad_color}.")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        for_size, for_start = jax.random.uniform(key, (2, 2), jnp.float32)
        most = self.max_height_padding, self.max_width_padding
        added = jnp.floor(for_size * np.array(most, np.float32))
        return scene.pad(
            scene.size + added.astype(jnp.int32),
            start=jnp.floor(for_start * added),
            fill=self.pad_color or scene.mean_color(),
            bound=(scene.bound[0] + most[0], scene.bound[1] + most[1]),
        )

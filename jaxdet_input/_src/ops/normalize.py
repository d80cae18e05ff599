"""The model's preprocessing of pixel values."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdet_input._src.arguments import Positive
from jaxdet_input._src.errors import ConfigError
from jaxdet_input._src.ops.base import Arguments

__all__ = ["Normalize"]


class Normalize(Arguments):
    """Computes `(image - mean) / std` on pixels from 0 to 255, for `Pipeline(normalize=...)`.

    >>> Normalize(mean=127.5, std=127.5)(jnp.array([0.0, 127.5, 255.0])).tolist()
    [-1.0, 0.0, 1.0]

    Attributes:
        mean: One value, or one per channel of the output.
        std: Likewise.
        bgr: Whether to reverse the channels first.
    """

    mean: tuple[float, ...] | float = 0.0
    std: tuple[Positive, ...] | float = 1.0
    bgr: bool = False

    def validate(self) -> None:
        for name in ("mean", "std"):
            if np.size(getattr(self, name)) not in (1, 3):
                raise ConfigError(f"{name} needs 1 or 3 values, but is {getattr(self, name)}.")

    def __call__(self, image: Float[Array, "*pixels 3"]) -> Float[Array, "*pixels 3"]:
        mean, std = (np.array(x, np.float32, ndmin=image.ndim) for x in (self.mean, self.std))
        return ((jnp.flip(image, -1) if self.bgr else image) - mean) / std

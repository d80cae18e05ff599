"""Follows which part of each stored image can reach the output, and at which resolution.

Only the host's trace of the ops has these values. In the device program they are None.
"""

import dataclasses
from typing import Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from jaxdet_input._src.core.boxes import floats

# How far interpolation reaches, and an accelerator's rounding may move a crop: in pixels of the
# picture, and then in stored ones.
_MARGIN, _STORED_MARGIN = 4, 3
_UNUSED = -1e9


@dataclasses.dataclass(eq=False)
class Unread:
    """Marks a picture whose canvas is as it was sent, so that a crop spares sending the rest.

    It is mutable, since an op that takes the picture's mean gets no new picture.
    """

    holds: bool = True


@struct.dataclass
class Needs:
    """What a scene needs of its own image, and of the partners that were joined to it.

    Attributes:
        table: For each block of rows, three `(y, x)` pairs: minus the window's start, its stop, and
            the *density*, or how many pixels of the picture a stored one became, where that was
            least. So a minimum narrows, and a maximum unites.
        block: That of the scene's own image.
    """

    table: Float[Array, "blocks 3 2"]
    block: Int[Array, ""]

    @classmethod
    def of_whole(cls, size: Array, block: Array, blocks: int) -> Self:
        """Returns the needs of a scene that no op has changed."""
        whole = jnp.stack([jnp.zeros(2, jnp.float32), floats(size), jnp.ones(2, jnp.float32)])
        unused = jnp.full((blocks, 3, 2), _UNUSED, jnp.float32)
        return cls(unused.at[block].set(whole), jnp.asarray(block))

    def within(self, to_stored: Array, size: Array) -> Self:
        """Narrows the window to what a picture of this size shows, and a margin."""
        linear, corner = to_stored[:, :2], to_stored[:, 2]
        margin = _MARGIN * (jnp.abs(linear) / floats(size)[None]).sum(1) + _STORED_MARGIN
        start, stop = corner + linear.clip(max=0).sum(1), corner + linear.clip(0).sum(1)
        return self._at_most(jnp.stack([margin - start, stop + margin, jnp.ones_like(start)]))

    def at_size(self, to_stored: Array, size: Array) -> Self:
        """Lowers the density to that of a picture of this size."""
        (a, b), (c, d) = to_stored[:, :2] / floats(size)[None]
        density = jnp.hypot(floats([d, b]), floats([c, a])) / jnp.abs(a * d - b * c).clip(1e-12)
        return self._at_most(jnp.full((3, 2), jnp.inf, jnp.float32).at[2].set(density))

    def joined(self, other: Self) -> Self:
        return dataclasses.replace(self, table=jnp.maximum(self.table, other.table))

    def _at_most(self, row: Array) -> Self:
        return dataclasses.replace(self, table=self.table.at[self.block].min(row))

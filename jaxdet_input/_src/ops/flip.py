"""Mirroring."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxdet_input._src.arguments import Fraction, Natural
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.scene import Scene

__all__ = ["RandomHorizontalFlip"]


class RandomHorizontalFlip(GeometricOp):
    """Mirrors the image from left to right.

    >>> RandomHorizontalFlip(probability=0.2).probability
    0.2

    Attributes:
        probability: How often it does.
        keypoint_flip_permutation: Each keypoint's mirror image; unused without keypoints.
    """

    probability: Fraction = 0.5
    keypoint_flip_permutation: tuple[Natural, ...] = ()

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return scene.flip(axis=1, when=jax.random.bernoulli(key, jnp.float32(self.probability)))

"""Flips and quarter turns."""

from jaxtyping import PRNGKeyArray

from jaxdet_input._src.core.arguments import Fraction, Natural
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.draws import chance
from jaxdet_input._src.scene.scene import Scene

__all__ = ["RandomHorizontalFlip", "RandomRotation90", "RandomVerticalFlip"]


class _RandomFlip(GeometricOp):
    probability: Fraction = 0.5
    keypoint_flip_permutation: tuple[Natural, ...] = ()

    def _flip(self, key: PRNGKeyArray, scene: Scene, axis: int) -> Scene:
        when = chance(key, self.probability)
        return scene.flip(axis, when=when, keypoint_permutation=self.keypoint_flip_permutation)


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors the image from left to right.

    >>> RandomHorizontalFlip(probability=0.2).probability
    0.2

    Attributes:
        probability: How often it flips.
        keypoint_flip_permutation: Each keypoint's mirror image. By default the dataset's own, or
            else it follows from left and right in their names.

    Unlike TFOD:
        A `probability` of 0 works, and so do keypoints with names but no permutation.
    """

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return self._flip(key, scene, axis=1)


class RandomVerticalFlip(_RandomFlip):
    """Mirrors the image from top to bottom. The arguments are those of `RandomHorizontalFlip`.

    >>> RandomVerticalFlip(probability=0.2).probability
    0.2

    Unlike TFOD:
        The keypoints' visibility is permuted with them.
    """

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return self._flip(key, scene, axis=0)


class RandomRotation90(GeometricOp):
    """Rotates the image by 90 degrees counter-clockwise.

    >>> RandomRotation90()
    RandomRotation90(probability=0.5, keypoint_rot_permutation=())

    Attributes:
        probability: How often it rotates.
        keypoint_rot_permutation: For each keypoint, the one whose place it takes, if they are
            named after the image's sides.

    Unlike TFOD:
        The keypoints' visibility is permuted with them.
    """

    probability: Fraction = 0.5
    keypoint_rot_permutation: tuple[Natural, ...] = ()

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        when = chance(key, self.probability)
        return scene.rotate90(when=when, keypoint_permutation=self.keypoint_rot_permutation)

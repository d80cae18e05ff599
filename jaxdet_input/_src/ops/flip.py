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
    """Mirrors the image from left to right, at random.

    **Keypoints.** A mirror turns a left eye into a right one, so the flip swaps such keypoints. It
    takes the pairs that the dataset declares, as YOLO's `flip_idx` does. Otherwise it finds them
    from names such as `left_eye` or `hip_r`, in the data or the label map. Without either, it needs
    a `keypoint_flip_permutation`.

    Args:
        probability: The probability of flipping.
        keypoint_flip_permutation: For each keypoint, the index of its mirror image. If it is empty,
            the pairs come from the dataset.

    Raises:
        ConfigError: When the pipeline runs, if it has keypoints whose pairs are unknown, if the
            permutation does not hold each keypoint once, or if it has DensePose points without
            `DensePose(symmetry=...)`.

    Unlike TFOD:
        A `probability` of 0 works, and so do keypoints with names but no permutation.

    Examples:
        >>> augment = [ops.RandomHorizontalFlip()]

        For keypoints without names that are a nose, a left eye and a right eye:

        >>> augment = [ops.RandomHorizontalFlip(keypoint_flip_permutation=[0, 2, 1])]
    """

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return self._flip(key, scene, axis=1)


class RandomVerticalFlip(_RandomFlip):
    """Mirrors the image from top to bottom, at random.

    Any mirror exchanges left and right, so this op swaps keypoints as `RandomHorizontalFlip` does.

    Args:
        probability: The probability of flipping.
        keypoint_flip_permutation: For each keypoint, the index of its mirror image. If it is empty,
            the pairs come from the dataset.

    Raises:
        ConfigError: When the pipeline runs, if it has keypoints whose pairs are unknown, if the
            permutation does not hold each keypoint once, or if it has DensePose points without
            `DensePose(symmetry=...)`.

    Unlike TFOD:
        The keypoints' visibility is permuted with them.

    Examples:
        Aerial images have no top and bottom, so flip them both ways:

        >>> augment = [ops.RandomHorizontalFlip(), ops.RandomVerticalFlip()]
    """

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return self._flip(key, scene, axis=0)


class RandomRotation90(GeometricOp):
    """Rotates the image by 90 degrees counter-clockwise, at random.

    Args:
        probability: The probability of rotating.
        keypoint_rot_permutation: The keypoints' order after the turn: keypoint `k` is then the
            former `keypoint_rot_permutation[k]`. It is needed only for keypoints that are named
            after the image's sides, such as a top left corner. If it is empty, they keep their
            order.

    Raises:
        ConfigError: When the pipeline runs, if the permutation does not hold each keypoint once.

    Unlike TFOD:
        The keypoints' visibility is permuted with them.

    Examples:
        With both flips, all eight orientations of an image are equally likely:

        >>> augment = [ops.RandomHorizontalFlip(), ops.RandomVerticalFlip(), ops.RandomRotation90()]
    """

    probability: Fraction = 0.5
    keypoint_rot_permutation: tuple[Natural, ...] = ()

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        when = chance(key, self.probability)
        return scene.rotate90(when=when, keypoint_permutation=self.keypoint_rot_permutation)

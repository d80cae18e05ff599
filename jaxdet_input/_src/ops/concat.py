"""Concatenation of the image with itself."""

from jaxtyping import PRNGKeyArray

from jaxdet_input._src.core.arguments import Fraction
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.draws import uniform
from jaxdet_input._src.scene.scene import Scene

__all__ = ["RandomSelfConcatImage"]


class RandomSelfConcatImage(GeometricOp):
    """Puts a copy of the image and its objects below it, beside it, or both, at random.

    An image can end up with four times its objects, so leave room for them in `max_boxes`.
    `Batch.to_original` maps the top left copy to the stored image.

    Args:
        concat_vertical_probability: The probability of a copy below the image.
        concat_horizontal_probability: The probability of a copy to its right, drawn independently.

    Unlike TFOD:
        Masks, keypoints and every other field of an object are repeated with its box.

    Examples:
        Stack half of the images on a copy of themselves:

        >>> stack = ops.RandomSelfConcatImage(
        ...     concat_vertical_probability=0.5, concat_horizontal_probability=0
        ... )
    """

    concat_vertical_probability: Fraction = 0.1
    concat_horizontal_probability: Fraction = 0.1

    @property
    def _most_copies(self) -> int:
        return 2 ** (
            bool(self.concat_vertical_probability) + bool(self.concat_horizontal_probability)
        )

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        draws = uniform(key, 2)
        probabilities = self.concat_vertical_probability, self.concat_horizontal_probability
        for axis, probability in enumerate(probabilities):
            if probability:
                scene = scene._doubled(axis, draws[axis] < probability)
        return scene

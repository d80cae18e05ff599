"""Ops that change classes. As in TFOD, they take class ids, which count from 1."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdet_input._src.core.arguments import Count, Fraction, Positive
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.draws import uniform
from jaxdet_input._src.scene.scene import Scene

__all__ = ["ConvertClassLogitsToSoftmax", "DropLabelProbabilistically", "RemapLabels"]


class DropLabelProbabilistically(Op):
    """Drops each object of one class with a given probability.

    If the probability is 1, the class's pixels in `Batch.segmentation` become ignored too, unless
    the dataset numbers its maps otherwise than its objects, as Pascal VOC does.

    Args:
        label: The class id. As in TFOD it counts from 1, so it is one more than the class's value
            in `Batch.labels`.
        drop_probability: The probability of dropping each such object.

    Examples:
        Drop half of the objects whose value in `Batch.labels` is 2:

        >>> augment = [ops.DropLabelProbabilistically(label=3, drop_probability=0.5)]
    """

    label: Count
    drop_probability: Fraction = 1.0

    def _absent_labels(self, before: frozenset[int]) -> frozenset[int]:
        return before | {self.label - 1} if self.drop_probability == 1 else before

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        if self.drop_probability == 1:
            scene = scene._with_map_labels(lambda own: jnp.where(own == self.label - 1, -1, own))
        spared = uniform(key, len(scene.labels)) >= self.drop_probability
        return scene.keep(spared | (scene.labels != self.label - 1))


class RemapLabels(Op):
    """Moves the objects of some classes into another class.

    Their pixels in `Batch.segmentation` change class too, unless the dataset numbers its maps
    otherwise than its objects, as Pascal VOC does. With `image_labels`, a class that an object is
    given no longer counts as absent from the image.

    Args:
        original_labels: The class ids to replace. As in TFOD they count from 1, so each is one more
            than the class's value in `Batch.labels`. They may exceed `num_classes`.
        new_label: The class id that those objects get, also counted from 1.

    Examples:
        Merge the second and the third class into the first:

        >>> augment = [ops.RemapLabels(original_labels=[2, 3], new_label=1)]
    """

    original_labels: tuple[Count, ...]
    new_label: Count

    def _absent_labels(self, before: frozenset[int]) -> frozenset[int]:
        return (before | {id_ - 1 for id_ in self.original_labels}) - self._added_labels

    @property
    def _added_labels(self) -> frozenset[int]:
        return frozenset([self.new_label - 1])

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        def remapped(labels: Array) -> Array:
            chosen = jnp.isin(labels + 1, np.array(self.original_labels, np.int32))
            return jnp.where(chosen, self.new_label - 1, labels)

        return scene.with_labels(remapped(scene.labels))._with_map_labels(remapped)


class ConvertClassLogitsToSoftmax(Op):
    """Treats the objects' stored class scores as logits, and turns them into probabilities.

    The scores are those that `Pipeline(use_multiclass_scores=True)` delivers, such as a teacher's
    in distillation.

    Args:
        temperature: The number that the logits are divided by before the softmax.

    Unlike TFOD:
        Without `use_multiclass_scores`, when no scores are delivered, it does nothing.

    Examples:
        >>> augment = [ops.ConvertClassLogitsToSoftmax(temperature=2)]
    """

    temperature: Positive = 1.0

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        logits = scene._objects.get("scores")
        if logits is None:
            return scene
        return scene._with_objects(scores=jax.nn.softmax(logits / self.temperature))

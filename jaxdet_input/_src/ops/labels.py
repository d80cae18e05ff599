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

    If that is 1, the class's pixels in `Batch.segmentation` become ignored.

    >>> DropLabelProbabilistically(label=3)
    DropLabelProbabilistically(label=3, drop_probability=1.0)

    Attributes:
        label: The class id, which is one more than its value in `Batch.labels`.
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
    """Moves the objects of some classes into another class, and their pixels in a map of labels.

    >>> RemapLabels(original_labels=[2, 3], new_label=1)
    RemapLabels(original_labels=(2, 3), new_label=1)

    Attributes:
        original_labels: Class ids, each one more than its value in `Batch.labels`. They may exceed
            `num_classes`.
        new_label: The id that they get.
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
    """Treats the objects' scores as logits, and turns them into probabilities.

    >>> ConvertClassLogitsToSoftmax(temperature=2)
    ConvertClassLogitsToSoftmax(temperature=2.0)

    Attributes:
        temperature: What the logits are divided by.

    Unlike TFOD:
        Without `use_multiclass_scores`, when no scores are delivered, it does nothing.
    """

    temperature: Positive = 1.0

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        logits = scene._objects.get("scores")
        if logits is None:
            return scene
        return scene._with_objects(scores=jax.nn.softmax(logits / self.temperature))

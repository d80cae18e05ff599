"""Checks that an op has the properties that the pipeline relies on."""

import copy
import dataclasses
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdet_input._src.core.arguments import checked
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.placement import split_over
from jaxdet_input._src.ops.base import ColorOp, Op
from jaxdet_input._src.ops.host_inputs import Partner
from jaxdet_input._src.ops.resize import FixedShapeResizer
from jaxdet_input._src.pipeline.pipeline import program_of
from jaxdet_input._src.sources.protocol import Source
from jaxdet_input._src.tools.contract import kinds, paint
from jaxdet_input._src.tools.contract.paint import assert_on_the_paint, require

_STEPS, _CANVAS = 4, (64, 64)


def check_op(op: Op, *, tight_boxes: bool = False) -> None:
    """Runs an op on generated images, and checks that it keeps the contract of ops.

    The library's own ops pass the same test. It needs no data and no accelerator, but it compiles
    the op several times. It checks that:

    - The op is a value: equal to its copy, and hashable.
    - Boxes, masks, keypoints and every other kind of annotation stay on the objects that are
      painted into the images. A `ColorOp` must change no annotation, and any other op must leave
      the colours recognisable.
    - Images without objects, or of one pixel, give no NaN and no reversed box.
    - The op draws only from its key, and gives the same result eagerly, under `jit` and under
      `vmap`.
    - The op lowers for a TPU without calling back to the host.

    Args:
        op: The op, with arguments that suit images of 40 to 64 pixels a side.
        tight_boxes: Whether each box must also be the exact bounds of its object, which does not
            hold after a crop.

    Raises:
        AssertionError: If the op breaks the contract. The message says how. An annotation that is
            off its object usually means that the op moved pixels with `Scene.repaint`, or passed
            too small a `bound`.
        ConfigError: If `op` is not an instance of `Op`.

    Examples:
        This op mirrors the pixels but not the objects, and fails. If it called `Scene.flip`
        instead, the check would return without an error:

        >>> class MirrorPixels(ops.GeometricOp):
        ...     def apply(self, key, scene):
        ...         return scene.repaint(lambda canvas, extent: canvas[:, ::-1])
        >>> jdi.testing.check_op(MirrorPixels())
        Traceback (most recent call last):
        AssertionError: a mask is off its object
    """
    contract = OpContract(checked("op", op, Op))
    contract.check_value()
    contract.check_lowering()
    contract.check_annotations(tight=tight_boxes)
    contract.check_awkward_examples()
    contract.check_transformations()


class OpContract:
    """Runs the checks on one op, which it compiles once."""

    def __init__(self, op: Op) -> None:
        source = [*map(kinds.with_all_kinds, paint.usual_examples())]
        self.op = op
        self.pipeline = paint.pipeline_with(op, source=source, canvas=_CANVAS, **kinds.arguments())
        self._is_mixed = any(isinstance(host_input, Partner) for host_input in op._host_inputs)

    def check_value(self) -> None:
        """Checks equality and hashing, which let states and descriptions tell recipes apart."""
        duplicate = copy.deepcopy(self.op)
        try:
            is_value = hash(duplicate) == hash(self.op) and duplicate == self.op
        except TypeError:
            is_value = False
        require(is_value, "the op is not a value: use tuples in place of lists, dicts and arrays")

    def check_lowering(self) -> None:
        """Checks that the op lowers for a TPU without callbacks, and draws only from its key."""

        def lowered() -> str:
            transform = jax.jit(dataclasses.replace(self.pipeline).transform)
            return transform.trace(self._rows[0]).lower(lowering_platforms=("tpu",)).as_text()

        text = lowered()
        require("callback" not in text, "the op calls back to the host")
        require(text == lowered(), "the op is not the same twice: draw only from `key`")

    def check_annotations(self, *, tight: bool) -> None:
        """Checks that all annotations stay on the painted objects."""
        if isinstance(self.op, ColorOp):
            for batch, plain in zip(self._batches, _batches_without_op(), strict=True):
                same = _close(dataclasses.replace(batch, image=plain.image), plain)
                require(same, "a ColorOp changed annotations: derive from GeometricOp")
            return
        mixed = self._is_mixed
        found = sum(assert_on_the_paint(batch, tight=tight, mixed=mixed) for batch in self._batches)
        require(found, "no object is left to check")
        for batch in self._batches:
            kinds.assert_kinds_follow(batch, mixed=mixed)

    def check_awkward_examples(self) -> list[Any]:
        """Checks empty and tiny images, and returns their batches."""
        batches = self._run(self._rows_of([*map(kinds.with_all_kinds, paint.awkward_examples())]))
        for batch in batches:
            finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(batch))
            require(finite, "a tiny or empty image gives NaN or infinity")
            ordered = (batch.boxes[..., 2:] > batch.boxes[..., :2])[batch.valid].all()
            require(ordered, "a box is reversed or has no area")
            invented = batch.valid[batch.record_index == 0].any() and not self._is_mixed
            require(not invented, "an image without objects got one")
        return batches

    def check_transformations(self) -> None:
        """Compares the row loop of a CPU with the `vmap` of an accelerator and an eager run."""
        raw, expected = self._rows[0], self._batches[0]
        require(_close(jax.jit(self.pipeline.transform)(raw), expected), "vmap changes the result")
        row = jax.tree.map(lambda x: jnp.asarray(x[1]), raw)
        eager = program_of(self.pipeline).transform_row(row)
        require(_close(eager, jax.tree.map(lambda x: x[1], expected)), "jit changes the result")

    @functools.cached_property
    def _rows(self) -> list[RawBatch]:
        return self._rows_of(self.pipeline.source)

    @functools.cached_property
    def _batches(self) -> list[Any]:
        return self._run(self._rows)

    def _rows_of(self, source: Source) -> list[RawBatch]:
        pipeline = dataclasses.replace(self.pipeline, source=source)
        with pipeline.host_batches(split_over(jax.local_devices()[:1])) as rows:
            return list(itertools.islice(rows, _STEPS))

    def _run(self, rows: list[RawBatch]) -> list[Any]:
        return [jax.device_get(self.pipeline.transform(raw)) for raw in rows]


@functools.cache
def _batches_without_op() -> list[Any]:
    return OpContract(FixedShapeResizer(64, 64))._batches


def _close(found: Any, expected: Any) -> bool:
    """Compares up to rounding, which may also flip a rare pixel of a mask or of a threshold."""
    pairs = zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True)
    return all(
        np.isclose(np.asarray(a, float), np.asarray(b, float), 1e-6, 0.02).mean() > 0.999
        for a, b in pairs
    )

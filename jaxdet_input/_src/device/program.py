"""The device half as one pure function."""

import collections
import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, PRNGKeyArray

from jaxdet_input._src.batch import Batch
from jaxdet_input._src.boxes import BoxFormat, BoxUnits, to_format, unit_in_pixels
from jaxdet_input._src.device.render import within
from jaxdet_input._src.errors import ConfigError
from jaxdet_input._src.ops.base import Op, name_of
from jaxdet_input._src.ops.resize import Resizer
from jaxdet_input._src.ops.scene import Scene, finish, scene_of
from jaxdet_input._src.raw_batch import Objects, RawBatch


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """Augments, resizes, normalises and encodes targets. The fields are `Pipeline`'s."""

    augment: tuple[Op, ...]
    resize: Resizer
    normalize: Callable[[Array], Array] | None
    pad_after_normalize: bool
    max_boxes: int
    num_classes: int | None
    one_hot: bool
    dtype: Any
    box_format: BoxFormat
    box_units: BoxUnits

    def __call__(self, raw: RawBatch) -> Batch:
        """Runs on arrays of any kind and with any leading axes, or on their tracers."""
        rows = raw.example_mask
        if isinstance(rows, jax.core.Tracer):
            sharding = jax.typeof(rows).sharding
            if not any(sharding.spec):  # Auto axes are the compiler's to partition.
                return self._on_rows(raw, in_turn=False)
            return self._on_shards(raw, sharding)
        sharding = getattr(rows, "sharding", None)
        if not isinstance(sharding, NamedSharding):
            return self._jitted(raw, None)
        with jax.set_mesh(cast(Mesh, sharding.mesh)):  # The trainer may have set another.
            return self._jitted(raw, sharding)

    @functools.cached_property
    def _jitted(self) -> Any:
        def transform(raw: RawBatch, sharding: NamedSharding | None) -> Batch:
            return self._on_shards(raw, sharding)

        return jax.jit(transform, static_argnames="sharding")

    def _on_shards(self, raw: RawBatch, sharding: NamedSharding | None) -> Batch:
        """Each device works on its own rows, so there can be no collective."""
        if sharding is None:
            return self._on_rows(raw, in_turn=jax.default_backend() == "cpu")
        device = sharding.mesh.abstract_mesh.abstract_device
        on_cpu = device is not None and device.device_kind == "cpu"
        return jax.shard_map(
            functools.partial(self._on_rows, in_turn=on_cpu),
            mesh=sharding.mesh,
            in_specs=sharding.spec,
            out_specs=sharding.spec,
            check_vma=False,
        )(raw)

    def _on_rows(self, raw: RawBatch, *, in_turn: bool) -> Batch:
        """A CPU renders faster when it takes one row at a time."""
        mapped: Callable[[RawBatch], Batch] = self._on_row
        for _ in raw.example_mask.shape:
            mapped = functools.partial(jax.lax.map, mapped) if in_turn else jax.vmap(mapped)
        return mapped(raw)

    def _on_row(self, row: RawBatch) -> Batch:
        scene = self._run_ops(row.key, scene_of(row))
        shape, true_shape = self.resize.output_shape, jnp.asarray(scene.size, jnp.int32)
        with jax.named_scope("render"):
            image, objects, to_stored = finish(scene, shape)
            image = self._pad_and_normalize(image, scene.size)
        with jax.named_scope("targets"):
            objects, num_cut = _first_live(objects, self.max_boxes)
            to_units = unit_in_pixels("true", shape, true_shape)
            to_units /= unit_in_pixels(self.box_units, shape, true_shape)
            classes = None
            if self.one_hot and self.num_classes is not None:
                classes = jax.nn.one_hot(objects.labels, self.num_classes, dtype=jnp.float32)
        return Batch(
            image=image,
            boxes=to_format(objects.boxes * to_units, self.box_format),
            labels=objects.labels,
            valid=objects.valid,
            classes=classes,
            weights=objects.weights,
            is_crowd=objects.is_crowd,
            difficult=objects.difficult,
            group_of=objects.group_of,
            area=objects.area,
            true_shape=true_shape,
            original_shape=row.original_shape,
            record_index=row.record_index,
            example_mask=row.example_mask,
            num_truncated=row.num_truncated + num_cut,
            key=jax.random.key_data(_named_key(row.key, "trainer")),
            extras=objects.extras | row.image_extras,
            _to_stored=to_stored,
            box_format=self.box_format,
            box_units=self.box_units,
            num_classes=self.num_classes,
        )

    def _run_ops(self, key: Array, scene: Scene) -> Scene:
        """Keys each op by its name and occurrence, so that adding one leaves the others' draws."""
        seen: collections.Counter[str] = collections.Counter()
        for op in (*self.augment, self.resize):
            name = name_of(type(op))
            with jax.named_scope(name):
                scene = op.apply(_named_key(key, f"{name}:{seen[name]}"), scene)
            if not isinstance(scene, Scene):
                raise ConfigError(f"{type(op).__name__}.apply must return a Scene, not {scene!r}.")
            seen[name] += 1
        return scene

    def _pad_and_normalize(self, image: Array, true_shape: Any) -> Array:
        shape = self.resize.output_shape

        def pad(image: Array) -> Array:
            if isinstance(true_shape, np.ndarray) and tuple(true_shape) == shape:
                return image
            inside = within(jnp.zeros(2, jnp.int32), jnp.asarray(true_shape), shape)
            return jnp.where(inside, image, np.array(self.resize.pad_value, image.dtype, ndmin=3))

        normalize = self.normalize or (lambda image: image)
        image = pad(normalize(image)) if self.pad_after_normalize else normalize(pad(image))
        return image.astype(self.dtype)


def _named_key(words: Array, name: str) -> PRNGKeyArray:
    """The host's words are well mixed already, so this needs no `fold_in`, which is a loop."""
    salt = np.frombuffer(hashlib.sha256(name.encode()).digest(), "<u4", count=2)
    return jax.random.wrap_key_data(words ^ salt, impl="threefry2x32")


def _first_live(objects: Objects, slots: int) -> tuple[Objects, Array]:
    """Moves the live objects to the front of `slots` slots, and counts those that do not fit."""
    order = jnp.argsort(~objects.valid, stable=True)[:slots]
    valid = objects.valid[order]

    def take(field: Array) -> Array:
        live = jnp.expand_dims(valid, range(1, field.ndim))
        return jnp.where(live, field[order], jnp.zeros((), field.dtype))

    kept = jax.tree.map(take, objects)
    kept = dataclasses.replace(kept, labels=jnp.where(valid, kept.labels, -1))
    return kept, jnp.maximum(objects.valid.sum(dtype=jnp.int32) - slots, 0)

"""What the target functions share: loops over a batch's rows and over a row's objects."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdet_input._src.core.batch import Batch, in_fractions, picture_window
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.scene import cpu

T = TypeVar("T")

_BLOCK = 8  # The objects that are worked on at once. Memory grows with this, and not with slots.


class Fields:
    """Lets the fields of a dataclass be read by name too, as in `targets["labels"]`."""

    def __getitem__(self, name: str) -> Any:
        if name not in (field.name for field in dataclasses.fields(self)):  # type: ignore[arg-type]
            raise KeyError(name)
        return getattr(self, name)


class Slots(NamedTuple):
    """A batch's objects, with boxes as `yxyx` fractions of the padded image."""

    boxes: Float[Array, "*B M 4"]
    labels: Int[Array, "*B M"]
    weights: Float[Array, "*B M"]
    is_object: Bool[Array, "*B M"]  # Whether a slot is something to detect.
    is_region: Bool[Array, "*B M"]  # Whether it is a crowd to ignore.


class Row(NamedTuple):
    """What the targets of a row follow from."""

    objects: Slots
    is_real: Bool[Array, " *B"]
    window: Int[Array, "*B 2 2"]  # The corners of the picture within the padding, in pixels.


def rows_of(batch: Batch, ignore_crowds: bool) -> Row:
    if not isinstance(batch, Batch):
        raise ConfigError(f"Targets are made from a Batch, not from a {type(batch).__name__}.")
    live = batch.valid & (batch.labels >= 0) & batch.example_mask[..., None]
    is_region = live & batch.is_crowd & ignore_crowds
    boxes = in_fractions(batch, batch.boxes)
    objects = Slots(boxes, batch.labels, batch.weights, live & ~is_region, is_region)
    return Row(objects, jnp.asarray(batch.example_mask), picture_window(batch))


def on_own_mesh(batch: Any) -> contextlib.AbstractContextManager[Any]:
    """Enters the mesh of a batch on explicit axes, which loops need, unless the caller has."""
    if not isinstance(batch, Batch) or not isinstance(rows := batch.example_mask, jax.Array):
        return contextlib.nullcontext()
    mesh = jax.typeof(rows).sharding.mesh
    if not mesh.explicit_axes or not jax.sharding.get_abstract_mesh().empty:
        return contextlib.nullcontext()
    if isinstance(rows, jax.core.Tracer):
        return jax.sharding.use_abstract_mesh(mesh)
    return jax.set_mesh(cast(Any, rows.sharding).mesh)


def over_rows(function: Callable[..., T], rows: Row, *more: Any) -> T:
    """Maps a function of one row over all leading axes. A lone row stays free to branch."""
    leading = rows.is_real.shape
    if math.prod(leading) == 1:
        row = jax.tree.map(lambda x: x.reshape(x.shape[len(leading) :]), (rows, *more))
        return jax.tree.map(lambda x: x.reshape(leading + x.shape), function(*row))
    for _ in leading:
        function = jax.vmap(function)
    return function(rows, *more)


def over_blocks(
    update: Callable[[T, Any], T], state: T, slots: Any, is_used: Bool[Array, " M"]
) -> T:
    """Folds blocks of a row's slots into `state`, and skips unused blocks where it can.

    The loop has a fixed length, since one that depended on the rows would make devices talk.

    Args:
        update: Takes the state and a block of `slots`. The last block is padded with zeros.
        slots: A pytree of arrays `[M, ...]`.
    """

    def in_blocks(values: Array) -> Array:
        padded = jnp.pad(values, [(0, -len(values) % _BLOCK)] + [(0, 0)] * (values.ndim - 1))
        return padded.reshape(-1, _BLOCK, *values.shape[1:])

    def step(state: T, inputs: tuple[Any, Array]) -> tuple[T, None]:
        block, used = inputs
        if may_skip:
            return jax.lax.cond(used.any(), update, lambda same, _: same, state, block), None
        return update(state, block), None

    may_skip = cpu.is_alone(is_used)
    # Within `shard_map`, the state must vary between devices from the start.
    state = jax.tree.map(lambda x: jnp.where(is_used.any(), x, x), state)
    return jax.lax.scan(step, state, jax.tree.map(in_blocks, (slots, is_used)))[0]


def slot_numbers(objects: Slots) -> Int[Array, " M"]:
    return jnp.arange(len(objects.labels), dtype=jnp.int32)

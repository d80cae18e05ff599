"""Decides which rows of a global batch this host loads, and sends them to its devices."""

import dataclasses
import math
import zlib
from collections.abc import Sequence
from typing import Any, Literal, cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, Sharding
from jax.sharding import PartitionSpec as P

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.raw_batch import RawBatch

Layout = Literal["global", "pmap"]


@dataclasses.dataclass(frozen=True, eq=False)
class Placement:
    """This host's rows of a global batch, and the devices that they go to."""

    sharding: NamedSharding  # Of every array of a delivered batch.
    batch_shape: tuple[int, ...]  # The leading axes of those arrays.
    rows: np.ndarray  # The rows that this host loads, one block of equal size after the other.
    blocks: dict[int, int]  # The block of each shard, by where it starts on the sharded axis.
    mesh: Mesh  # The devices of all hosts, in the pmap layout too.
    summary: str  # Equal on hosts that divide the batch in the same way.

    def send(self, raw: RawBatch) -> RawBatch:
        """Starts the transfer of this host's rows. Launches no program, so any thread may."""
        block_shape = self.sharding.shard_shape(self.batch_shape)

        def send_leaf(leaf: np.ndarray) -> jax.Array:
            count = len(leaf) // math.prod(block_shape)
            blocks = leaf.reshape(count, *block_shape, *leaf.shape[1:])
            return jax.make_array_from_callback(
                (*self.batch_shape, *leaf.shape[1:]),
                self.sharding,
                lambda index: blocks[self.blocks[_first_row(index)]],
            )

        return jax.tree.map(send_leaf, raw)

    def spec_of(self, arrays: Any, leading: tuple[int, ...] = ()) -> Any:
        """Returns the shapes of delivered arrays, after these leading axes, with their sharding."""

        def spec(leaf: Any) -> jax.ShapeDtypeStruct:
            shape, is_weak = (*leading, *leaf.shape), leaf.weak_type
            return jax.ShapeDtypeStruct(
                shape, leaf.dtype, sharding=self.sharding, weak_type=is_weak
            )

        return jax.tree.map(spec, arrays)


def place(
    sharding: Sharding | None,
    batch_size: int,
    layout: Layout = "global",
    microbatches: int | None = None,
) -> Placement:
    """Lays a global batch out over devices."""
    named = _named_sharding(sharding)
    mesh, spec = cast(Mesh, named.mesh), named.spec
    axes = spec[0] if len(spec) else None
    parts = _count_parts(named)
    _check_divides(batch_size, parts, microbatches)

    per_step = batch_size // (microbatches or 1)
    starts = _first_rows(named, per_step)
    if not starts:
        raise ConfigError(f"The sharding has no device of this host, {jax.process_index()}.")
    arrangement = zlib.crc32(repr((mesh.device_ids.tolist(), dict(mesh.shape), axes)).encode())
    summary = f"{layout} {microbatches or 1} x {parts} ({arrangement:08x})"
    # Devices that differ only on a model axis start at the same row, and share a block.
    distinct = sorted(set(starts.values()))
    block = np.add.outer(np.arange(microbatches or 1) * per_step, np.arange(per_step // parts))
    rows = np.add.outer(np.array(distinct, np.int64), block).ravel()
    accumulated = () if microbatches is None else (microbatches,)
    if layout == "global":
        by_row = NamedSharding(mesh, P(*[None] * len(accumulated), axes))
        blocks = {start: i for i, start in enumerate(distinct)}
        return Placement(by_row, (*accumulated, per_step), rows, blocks, mesh, summary)
    if len(distinct) < len(starts):
        raise ConfigError(
            f"layout='pmap' gives each device rows of its own, but {spec} repeats rows on the mesh "
            f"{dict(mesh.shape)}."
        )
    # pmap runs on the local devices in JAX's order, whatever the order of the mesh.
    devices = [device for device in jax.local_devices() if device in starts]
    batch_shape = len(devices), *accumulated, per_step // parts
    blocks = {i: i for i in range(len(devices))}
    return Placement(split_over(devices), batch_shape, rows, blocks, mesh, summary)


def _count_parts(sharding: NamedSharding) -> int:
    """Counts the distinct shards of the batch."""
    return sharding.num_devices // sharding.shard_shape((sharding.num_devices,))[0]


def _first_rows(sharding: NamedSharding, rows: int) -> dict[Any, int]:
    """Returns the row at which each local device's shard starts."""
    indices = sharding.addressable_devices_indices_map((rows,))
    return {device: _first_row(index) for device, index in indices.items()}


def _first_row(index: tuple[slice, ...] | None) -> int:
    """Returns where a shard starts on the one sharded axis."""
    return sum(part.start or 0 for part in index or ())


def _named_sharding(sharding: Sharding | None) -> NamedSharding:
    if sharding is None:
        mesh = jax.sharding.get_mesh()
        return split_over(jax.devices()) if mesh.empty else NamedSharding(mesh, P(mesh.axis_names))
    if not isinstance(sharding, NamedSharding) and len(getattr(sharding, "device_set", ())) == 1:
        return split_over(list(sharding.device_set))
    if not isinstance(sharding, NamedSharding):
        raise ConfigError(
            f"sharding must be like NamedSharding(mesh, P('data')), but is {sharding!r}."
        )
    if any(axes is not None for axes in tuple(sharding.spec)[1:]):
        raise ConfigError(
            f"Only the batch axis can be sharded, but the sharding has {sharding.spec}. Name one "
            "axis, as in P('data') or P(('replica', 'data')), with microbatches too."
        )
    return NamedSharding(sharding.mesh, P(*tuple(sharding.spec)[:1]))


def split_over(devices: Sequence[Any]) -> NamedSharding:
    """Returns the sharding that splits a batch over these devices."""
    return NamedSharding(Mesh(np.array(devices), "batch"), P("batch"))


def _check_divides(batch_size: int, parts: int, microbatches: int | None) -> None:
    unit = parts * (microbatches or 1)
    if batch_size % unit:
        nearest = {max(batch_size // unit, 1) * unit, (batch_size // unit + 1) * unit}
        each = f" in each of {microbatches} microbatches" if microbatches else ""
        raise ConfigError(
            f"A batch of {batch_size} does not divide over {parts} devices{each}. Pass "
            + " or ".join(f"batch_size={size}" for size in sorted(nearest))
            + " (--batch-size on the command line)."
        )

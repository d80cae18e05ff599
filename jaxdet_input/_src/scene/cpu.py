"""The workarounds for XLA's CPU compiler, which leave every result as it is.

Each names its gain: the device program's CPU time without it, over that with it, as
`benchmarks/cpu_tricks.py` measures it. One that gains less than 1.1 does not belong here.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

T = TypeVar("T")


def materialize(arrays: T) -> T:
    """Makes a CPU write the arrays to memory, where it would recompute them for each reader.

    Gain: 3.1.
    """
    return jax.jit(_materialize)(arrays)


@jax.custom_jvp
def _materialize(arrays: Any) -> Any:
    def through_idle_loop(arrays: Any) -> Any:
        # XLA fuses across a barrier, but keeps a loop whose condition is hidden behind one.
        never = jax.lax.optimization_barrier(jnp.bool_(False))
        cleared = functools.partial(jax.tree.map, jnp.zeros_like)
        return jax.lax.while_loop(lambda state: state[0], cleared, (never, arrays))[1]

    return jax.lax.platform_dependent(arrays, cpu=through_idle_loop, default=lambda same: same)


_materialize.defjvp(lambda arrays, tangents: (_materialize(*arrays), *tangents))


def map_rows(function: Callable[[Any], T], rows: Any) -> T:
    """Loops over the rows of a batch, which keeps one row's canvases in the CPU's cache.

    Gain over `vmap`: 2.0. Results in bfloat16 are stacked as integers, since XLA would
    convert the whole batch to float32 and back to write one row. Gain: 2.4.
    """
    dtypes: list[Any] = []

    def as_bits(row: Any) -> T:
        result = function(row)
        dtypes[:] = [jax.tree.map(lambda x: x.dtype, result)]
        return jax.tree.map(lambda x: x.view(jnp.uint16) if x.dtype == jnp.bfloat16 else x, result)

    return jax.tree.map(lambda x, dtype: x.view(dtype), jax.lax.map(as_bits, rows), dtypes[0])


def is_alone(array: Array) -> bool:
    """Tells whether an array is of one row, not under `vmap`, so that a branch can be skipped.

    Gain: 2.7.
    """
    calls, probe = [], jax.custom_batching.custom_vmap(lambda same: same)

    @probe.def_vmap
    def note(rows: int, batched: list[bool], same: Array) -> tuple[Array, bool]:
        calls.append(rows)
        return same, batched[0]

    probe(array)
    return not calls


def map_used_planes(function: Callable[..., T], planes: Array, *args: Array) -> T:
    """Computes `function(planes, *args)`, and skips the empty planes of masks, which most are.

    The function must treat each plane alone, and give zeros for an empty one. Under `vmap`, as on
    any accelerator, none can be skipped. Gain: 7.0.
    """
    one_by_one = jax.custom_batching.custom_vmap(functools.partial(_loop_over_planes, function))

    @one_by_one.def_vmap
    def together(rows: int, batched: list[bool], *arrays: Array) -> tuple[T, Any]:
        results = jax.vmap(function, [0 if each else None for each in batched])(*arrays)
        return results, jax.tree.map(lambda _: True, results)

    return one_by_one(planes, *args)


def _loop_over_planes(function: Callable[..., T], planes: Array, *args: Array) -> T:
    traced_once = jax.jit(function)

    def blank(one: Array) -> Array:  # Like the planes, which may vary over the axes of a mesh.
        return jnp.zeros_like(planes, one.dtype, (len(planes) * len(one), *one.shape[1:]))

    def step(state: tuple[Array, T]) -> tuple[Array, T]:
        left, results = state
        index = left.argmax()

        def put(whole: Array, one: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(whole, one, index * len(one), 0)

        result = traced_once(jax.lax.dynamic_slice_in_dim(planes, index, 1), *args)
        return left & (jnp.arange(len(left)) != index), jax.tree.map(put, results, result)

    blanks = jax.tree.map(blank, traced_once.eval_shape(planes[:1], *args))
    in_use = planes.max((1, 2)) > 0
    return jax.lax.while_loop(lambda state: state[0].any(), step, (in_use, blanks))[1]


def ignores_first_argument(traced: Any) -> bool:
    """Tells whether a jaxpr never reads its first argument.

    Where the ops ignore the pixels, `gather_grid` under `vmap` writes the whole batch in one pass,
    in place of `map_rows`. Gain: 1.4 in bfloat16.
    """
    first = traced.jaxpr.invars[0]
    return not any(operand is first for step in traced.eqns for operand in step.invars)


def gather_grid(canvas: Array, rows: Array, columns: Array) -> Array:
    """Reads the pixels at these rows and columns, in one gather that XLA fuses into its reader."""
    return canvas.at[rows[:, None], columns[None]].get(mode="clip", wrap_negative_indices=False)


def pixel_reader(canvas: Array, rows: Array, columns: Array) -> Callable[[int, int], Array]:
    """Returns a function that reads the pixels so far below and beside these, all channels at once.

    Gain over a gather for each channel: 1.5.
    """
    width, channels = canvas.shape[1:]
    canvas, first = materialize((canvas, rows * width + columns))
    pixels = canvas.reshape(-1, channels)
    return lambda below, beside: jnp.take(pixels, first + (below * width + beside), 0, mode="clip")


def sum_rows(weights: Array, pixels: Array) -> Float[Array, "width channels"]:
    """Sums weighted rows, by a product on a CPU, which is slow over a short last axis.

    Gain: 25.
    """
    return jax.lax.platform_dependent(
        weights,
        pixels,
        cpu=functools.partial(jnp.einsum, "h,hwc->wc"),
        default=lambda weights, pixels: (pixels * weights[:, None, None]).sum(0),
    )


def first_maximum(values: Float[Array, "few many"], axis: int) -> tuple[Array, Int[Array, " n"]]:
    """Returns `max` and `argmax`. A CPU vectorises neither `argmax` nor a reduction across rows.

    The values must be materialised, since each is compared with itself. Gain: 1.2.
    """

    def across_rows(values: Array) -> tuple[Array, Array]:
        highest = functools.reduce(jnp.maximum, values)
        first = jnp.zeros_like(highest, jnp.int32)
        for row in reversed(range(len(values))):
            first = jnp.where(values[row] == highest, row, first)
        return highest, first

    def along_rows(values: Array) -> tuple[Array, Array]:
        highest = values.max(1)
        places = jnp.arange(values.shape[1], dtype=jnp.float32)[None]  # Exact up to 2**24.
        first = jnp.where(values == highest[:, None], places, jnp.inf).min(1)
        return highest, first.astype(jnp.int32)

    return jax.lax.platform_dependent(
        values,
        cpu=along_rows if axis else across_rows,
        default=lambda values: (values.max(axis), jax.lax.argmax(values, axis, jnp.int32)),
    )


def or_planes(planes: Array) -> UInt8[Array, "height width"]:
    """Combines planes in one pass, where a CPU would reduce byte by byte. Gain: 1.13."""
    return functools.reduce(jnp.bitwise_or, planes)


def count_bits(planes: Array) -> Float[Array, " slots"]:
    """Counts each mask's pixels in floats, where a CPU would first store every bit as an integer.

    Gain: 1.2.
    """
    shifts = jnp.arange(8, dtype=jnp.uint8)[None, :, None, None]
    return ((planes[:, None] >> shifts) & 1).sum((2, 3), jnp.float32).ravel()

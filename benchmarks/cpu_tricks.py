"""Prints the gain of each workaround in `scene/cpu.py`, on a recipe that it is for.

A gain is the device program's CPU time with a plain stand-in for the workaround, over that with the
workaround. The two take turns on one batch. The data needs masks.
"""

import argparse
import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

import jaxdet_input as jdi
from jaxdet_input._src.scene import cpu
from jaxdet_input._src.scene.masks import bits_of
from jaxdet_input.targets import Anchors, MatchAnchors

_RECIPES = {
    "ssd": jdi.recipes.ssd(),
    "ssd in bfloat16": jdi.recipes.ssd() | {"dtype": jnp.bfloat16},
    "efficientdet in bfloat16": jdi.recipes.efficientdet() | {"dtype": jnp.bfloat16},
    "ssd with targets": jdi.recipes.ssd(size=640) | {"targets": MatchAnchors(Anchors())},
    "yolox": jdi.recipes.yolox(),
    "yolox's final epochs": jdi.recipes.yolox(final_epochs=300),
    "copy_paste": jdi.recipes.copy_paste(),
}
# The workaround, its stand-in, and the recipe.
CASES: list[tuple[str, Callable[..., Any], str]] = [
    ("materialize", lambda arrays: arrays, "ssd"),
    ("map_rows", lambda function, rows: jax.vmap(function)(rows), "ssd"),
    ("map_rows", jax.lax.map, "ssd in bfloat16"),
    ("is_alone", lambda array: False, "yolox's final epochs"),
    ("map_used_planes", lambda function, *arrays: function(*arrays), "copy_paste"),
    ("ignores_first_argument", lambda traced: False, "efficientdet in bfloat16"),
    ("pixel_reader", lambda canvas, y, x: _reader_by_channel(canvas, y, x), "yolox"),
    ("sum_rows", lambda weights, pixels: (pixels * weights[:, None, None]).sum(0), "ssd"),
    ("first_maximum", lambda x, axis: (x.max(axis), x.argmax(axis)), "ssd with targets"),
    ("or_planes", lambda planes: jnp.bitwise_or.reduce(planes, axis=0), "copy_paste"),
    ("count_bits", lambda planes: bits_of(planes).sum((1, 2)).astype(jnp.float32), "copy_paste"),
]


def gain(pipeline: jdi.Pipeline, name: str, stand_in: Callable[..., Any], turns: int) -> float:
    """Returns the median over the turns."""
    with pipeline.iterate(transform=False) as batches:
        raw = next(batches)
    plain = dataclasses.replace(pipeline)
    jax.clear_caches()
    with mock.patch.object(cpu, name, stand_in):
        jax.block_until_ready(plain.transform(raw))
    jax.block_until_ready(pipeline.transform(raw))

    def seconds(each: jdi.Pipeline) -> float:
        start = time.process_time()
        jax.block_until_ready(each.transform(raw))
        return time.process_time() - start

    return statistics.median(seconds(plain) / seconds(pipeline) for _ in range(turns))


def _reader_by_channel(canvas: Any, rows: Any, columns: Any) -> Callable[[int, int], Any]:
    def read(below: int, beside: int) -> Any:
        places = (canvas.at[rows + below, columns + beside, n] for n in range(canvas.shape[-1]))
        return jnp.stack([place.get(mode="clip") for place in places], -1)

    return read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", required=True)
    parser.add_argument("--label-map")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--turns", type=int, default=9)
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    source = jdi.open_source(args.input, label_map=args.label_map)
    for name, stand_in, recipe in CASES:
        pipeline = jdi.Pipeline(source, batch_size=args.batch_size, **_RECIPES[recipe])
        print(f"{name:24}{recipe:26}{gain(pipeline, name, stand_in, args.turns):6.2f}", flush=True)


if __name__ == "__main__":
    main()

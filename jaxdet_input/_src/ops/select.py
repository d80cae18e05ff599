"""Picks one of several scenes by a traced index, which needs them to have the same shapes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxdet_input._src.device.picture import Picture
from jaxdet_input._src.errors import ConfigError
from jaxdet_input._src.ops.scene import Scene


def select(index: Array, scenes: Sequence[Scene]) -> Scene:
    """`scenes[index]`. Nothing is rendered, unless they resample in different ways."""
    if len({(s._picture.colors, s._box_scale is None) for s in scenes}) > 1:
        raise ConfigError(
            "RGBtoGray and ScaleBoxesToPixelCoordinates change the form of the output, so they "
            "cannot apply to only some examples. For grey, there is RandomRGBtoGray."
        )
    pictures = _alike([scene._picture for scene in scenes])
    scenes = [dataclasses.replace(s, _picture=p) for s, p in zip(scenes, pictures, strict=True)]

    def pick(*leaves: Any) -> Any:
        is_static = all(isinstance(leaf, np.ndarray) for leaf in leaves)
        if all(leaf is leaves[0] or (is_static and (leaf == leaves[0]).all()) for leaf in leaves):
            return leaves[0]
        kind = jnp.float32 if len({leaf.dtype for leaf in leaves}) > 1 else leaves[0].dtype
        # Canvases, planes and slots all hold what counts at their start.
        shape = np.max([leaf.shape for leaf in leaves], 0).astype(int)
        grown = (jnp.pad(x, [(0, n) for n in shape - x.shape]) if x.ndim else x for x in leaves)
        return jax.lax.select_n(index, *(jnp.asarray(leaf, kind) for leaf in grown))

    return jax.tree.map(pick, *scenes)


def _alike(pictures: list[Picture]) -> list[Picture]:
    """The same pictures, with one set of static fields that is true of all."""
    samplings = {picture.view.sampling for picture in pictures if picture.view.resampled}
    is_mixed = not all(picture.view.resampled for picture in pictures)
    if len(samplings) > 1 or (is_mixed and not all(each.is_plain_bilinear for each in samplings)):
        pictures, samplings = [p.flat() if p.view.resampled else p for p in pictures], set()
    height, width = np.max([picture.bound for picture in pictures], 0).tolist()
    canvas = tuple(np.max([picture.canvas.shape[:2] for picture in pictures], 0).tolist())
    flags: dict[str, Any] = {
        "moved": any(picture.view.moved for picture in pictures) or canvas != (height, width),
        "padded": any(picture.view.padded for picture in pictures),
        "resampled": bool(samplings),
        "sampling": next(iter(samplings), pictures[0].view.sampling),
    }
    return [
        dataclasses.replace(p, view=dataclasses.replace(p.view, **flags), bound=(height, width))
        for p in pictures
    ]

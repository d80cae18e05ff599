"""Picks one of several scenes by a traced index, which needs them to have the same shapes."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.scene import cpu
from jaxdet_input._src.scene.needs import Unread
from jaxdet_input._src.scene.picture import Picture
from jaxdet_input._src.scene.scene import Scene


def select(index: Array, scenes: Sequence[Scene]) -> Scene:
    """Returns `scenes[index]`. Nothing is rendered, unless they resample in different ways."""
    return _select(index, _aligned(scenes))


def switch(index: Array | int, branches: Sequence[Callable[[], Scene]]) -> Scene:
    """Selects a branch. One example by itself, as on a CPU, computes only that one's pixels.

    With a static index the others are dead code. They are traced all the same, since the result
    must have the shapes that it would have with a traced one, or later ops would differ.
    """
    scenes = [branch() for branch in branches]
    aligned = _aligned(scenes)
    selected = _select(index, aligned)
    if isinstance(index, int) or _are_same([scene._picture.canvas for scene in aligned]):
        return selected
    if not cpu.is_alone(index):
        return selected
    leaves, structure = jax.tree.flatten(selected)
    places = [i for i, leaf in enumerate(jax.tree.leaves(aligned[0])) if leaf is not leaves[i]]

    def alone(number: int) -> dict[int, Array]:
        # Traced again, for its work to lie within the switch. The first traces gave the shapes.
        again = [*scenes[:number], branches[number](), *scenes[number + 1 :]]
        own = jax.tree.leaves(_aligned(again)[number])
        return {i: _grown(own[i], leaves[i].shape, leaves[i].dtype) for i in places}

    picked = jax.lax.switch(index, [functools.partial(alone, n) for n in range(len(branches))])
    return jax.tree.unflatten(structure, [picked.get(i, leaf) for i, leaf in enumerate(leaves)])


def _select(index: Array | int, aligned: Sequence[Scene]) -> Scene:
    def pick(*leaves: Any) -> Any:
        if _are_same(leaves):
            return leaves[0]
        kind = jnp.float32 if len({leaf.dtype for leaf in leaves}) > 1 else leaves[0].dtype
        shape = np.max([leaf.shape for leaf in leaves], 0).astype(int)
        if isinstance(index, int):
            return _grown(leaves[index], shape, kind)
        return jax.lax.select_n(index, *(_grown(leaf, shape, kind) for leaf in leaves))

    return jax.tree.map(pick, *aligned)


def _are_same(leaves: Sequence[Any]) -> bool:
    is_static = all(isinstance(leaf, np.ndarray) for leaf in leaves)
    return all(leaf is leaves[0] or (is_static and (leaf == leaves[0]).all()) for leaf in leaves)


def _grown(leaf: Any, shape: Any, kind: Any) -> Array:
    """Pads a leaf at its end, since canvases, planes and slots hold what counts at their start."""
    room = [(0, n) for n in np.subtract(shape, leaf.shape)]
    return jnp.asarray(jnp.pad(leaf, room) if room else leaf, kind)


def _aligned(scenes: Sequence[Scene]) -> list[Scene]:
    if len({(s._picture.colors, s._box_scale is None) for s in scenes}) > 1:
        raise ConfigError(
            "RGBtoGray and ScaleBoxesToPixelCoordinates change the form of the output, so they "
            "cannot apply to only some examples. For grey, there is RandomRGBtoGray."
        )
    pictures = _alike([scene._picture for scene in scenes])
    return [dataclasses.replace(s, _picture=p) for s, p in zip(scenes, pictures, strict=True)]


def _alike(pictures: list[Picture]) -> list[Picture]:
    """Gives the pictures one set of static fields that is true of all."""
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
    common: dict[str, Any] = {
        "bound": (height, width),
        "unread": Unread() if all(picture.is_unread for picture in pictures) else None,
    }
    return [
        dataclasses.replace(p, view=dataclasses.replace(p.view, **flags), **common)
        for p in pictures
    ]

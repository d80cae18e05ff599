"""Runs a list of ops, each with its own key and its own inputs from the host."""

import collections
import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.ops.base import Op, name_of
from jaxdet_input._src.ops.host_inputs import HostInput, Partner
from jaxdet_input._src.scene.scene import Scene


def run_ops(ops: Sequence[Op], words: Array, scene: Scene) -> Scene:
    """Runs the ops in order, taking their host inputs off the front of `scene._inputs`."""
    inputs = scene._inputs
    for name, op in _unique_names(ops):
        own, inputs = inputs[: len(op._host_inputs)], inputs[len(op._host_inputs) :]
        with jax.named_scope(name_of(type(op))):
            scene = op.apply(named_key(words, name), dataclasses.replace(scene, _inputs=own))
        if not isinstance(scene, Scene):
            raise ConfigError(f"{type(op).__name__}.apply must return a Scene, not {scene!r}.")
        scene = with_density(scene)
    return dataclasses.replace(scene, _inputs=inputs)


def with_density(scene: Scene) -> Scene:
    """Notes the scene's resolution, where the host follows its needs."""
    if scene._needs is None:
        return scene
    return dataclasses.replace(scene, _needs=scene._needs.at_size(scene._to_stored, scene.size))


def checked_inputs(op: Op, scene: Scene) -> tuple[Any, ...]:
    if len(scene._inputs) != len(op._host_inputs):
        raise ConfigError(
            f"{type(op).__name__} needs more than its own example. Put it in `augment` or a "
            "view, or in Maybe, OneOf, Chain or Schedule there, and transform that pipeline's "
            "raw batches."
        )
    return scene._inputs


def host_inputs_of(ops: Sequence[Op], prefix: str = "") -> tuple[HostInput, ...]:
    """Lists the host inputs of all the ops, and gives each partner a unique name."""
    inputs = []
    for name, op in _unique_names(ops):
        for each in op._host_inputs:
            if isinstance(each, Partner):
                each = dataclasses.replace(each, name=f"{prefix}{name}/{each.name}")
            inputs.append(each)
    return tuple(inputs)


def inputs_used(ops: Sequence[Op], words: Array) -> list[Any]:
    """Tells for each of `host_inputs_of(ops)` whether `run_ops` with this key data uses it."""
    named = ((name, op) for name, op in _unique_names(ops) if op._host_inputs)
    return [used for name, op in named for used in op._inputs_used(named_key(words, name))]


def named_key(words: Array, name: str) -> PRNGKeyArray:
    """Derives a key from well-mixed key data and a name, without `fold_in`, which is a loop."""
    salt = np.frombuffer(hashlib.sha256(name.encode()).digest(), "<u4", count=2)
    return jax.random.wrap_key_data(words ^ salt, impl="threefry2x32")


def inner_key_data(key: PRNGKeyArray, name: str) -> Array:
    """Derives key data for nested ops. The product keeps two levels' names from cancelling."""
    return jax.random.key_data(named_key(jax.random.key_data(key), name)) * np.uint32(0x9E3779B1)


def _unique_names(ops: Sequence[Op]) -> Iterator[tuple[str, Op]]:
    """Numbers the ops of each name, so that adding another op leaves their draws unchanged."""
    seen: collections.Counter[str] = collections.Counter()
    for op in ops:
        name = name_of(type(op))
        yield f"{name}:{seen[name]}", op
        seen[name] += 1

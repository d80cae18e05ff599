"""The AutoAugment op, which draws a row of a policy's table and runs it."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.ops.autoaugment.moves import move_picture
from jaxdet_input._src.ops.autoaugment.policies import POLICIES
from jaxdet_input._src.ops.autoaugment.steps import SIGNED, STAGES, Scope, tabulate
from jaxdet_input._src.ops.autoaugment.task import StageFunction, Task
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.draws import uniform, whole_between
from jaxdet_input._src.scene.levels import whole_levels
from jaxdet_input._src.scene.scene import Scene

# The canvas, the planes, and the scene's fields of these names: all that a stage changes.
State = tuple[Any, Any, dict[str, Any]]
_CHANGED = ("_objects", "_per_image", "_to_stored")


class AutoAugmentImage(GeometricOp):
    """Applies up to three steps, drawn from a policy that was learned on COCO (Zoph et al., 2019).

    The steps rotate, shear or shift the image or the content of its boxes, cut out grey patches, or
    change the colours. Shifts and patches are measured in pixels, up to 200, whatever the image's
    size. A box stays where it is when its content moves, even if all of that moves out of it.

    Its name in configs is `autoaugment_image`.

    Args:
        policy_name: `"v0"` is the paper's policy. `"v1"`, `"v2"` and `"v3"` come from other
            searches, and `"test"` always shifts and equalises.

    Unlike TFOD:
        It runs from a config. Masks, keypoints and additional channels move with the pixels, and a
        keypoint that leaves the image, or the box whose content moves, is hidden. An object that
        leaves the image is dropped, and does not become a strip along the edge. Boxes are not
        rounded to pixels. Contrast changes around the mean brightness, and not around the number of
        pixels over 256.

    Examples:
        >>> augment = [ops.RandomHorizontalFlip(), ops.AutoAugmentImage(policy_name="v0")]
    """

    _name = "autoaugment_image"

    policy_name: Literal["v0", "v1", "v2", "v3", "test"] = "v0"

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        table = tabulate(POLICIES[self.policy_name])
        used = np.flatnonzero(table.any((0, 1, 3)))
        # With the slots first, an object's draws do not depend on how many slots there are.
        draws = uniform(key, 2 + len(scene.valid), table.shape[1], len(used), 4)
        row = whole_between(draws[0, 0, 0, 0], 0, len(table)).astype(jnp.int32)
        steps = jnp.asarray(table[:, :, used])[row]
        return run(scene, [STAGES[i] for i in used], steps, jnp.moveaxis(draws[1:], 0, 2))


def run(
    scene: Scene,
    stages: Sequence[StageFunction],
    steps: Float[Array, "passes stages 4"],
    draws: Float[Array, "passes stages regions 4"],
) -> Scene:
    """Runs one row of a table. Each stage is compiled once, and a CPU skips those that are idle."""
    scene = scene.repaint(lambda canvas, extent: whole_levels(canvas))
    # Bytes are cheaper to pass on, but additional channels may have fractions.
    in_bytes = scene._picture.canvas.shape[-1] == scene._picture.colors

    def state_of(scene: Scene) -> State:
        canvas = scene._picture.canvas
        canvas = jnp.round(canvas).astype(jnp.uint8) if in_bytes else canvas
        return canvas, scene._picture.planes, {name: getattr(scene, name) for name in _CHANGED}

    def scene_in(state: State) -> Scene:
        canvas, planes, fields = state
        picture = dataclasses.replace(scene._picture, canvas=canvas, planes=planes)
        return dataclasses.replace(scene, _picture=picture, **fields)

    def act(stage: StageFunction, task: Task, state: State) -> State:
        return state_of(stage(scene_in(state), task))

    def one_pass(state: State, numbers: tuple[Array, Array]) -> tuple[State, None]:
        signed = np.array([stage in SIGNED for stage in stages])
        for column, stage in enumerate(stages):
            # Tasks are made all at once, which compiles faster, and again after the boxes move.
            if column == 0 or stages[column - 1] is move_picture:
                tasks = _tasks(scene_in(state), *numbers, signed)
            task = jax.tree.map(operator.itemgetter(column), tasks)
            acting = functools.partial(act, stage, task)
            state = jax.lax.cond(task.count > 0, acting, lambda same: same, state)
        return state, None

    return scene_in(jax.lax.scan(one_pass, state_of(scene), (steps, draws))[0])


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0))
def _tasks(scene: Scene, step: Array, draws: Float[Array, "regions 4"], signed: Array) -> Task:
    probability, scope, kind, amount = step
    rolls, pick = draws[:, 0], draws[0, 1]
    is_picture, is_box = jnp.arange(len(draws)) == 0, jnp.pad(scene.valid, (1, 0))
    is_picked = is_box & (jnp.arange(len(draws)) == jnp.where(is_box, rolls, 2).argmin())
    once = jnp.where(scope == Scope.ONE_BOX.value, is_picked, is_picture) & (rolls[0] < probability)
    chosen = jnp.where(scope == Scope.EACH_BOX.value, is_box & (3 * rolls < probability), once)

    # A region ends with the pixel that the box's far edge lies in, or else touches.
    extent = scene._picture.extent[None]
    boxes = jnp.concatenate([floats([[0, 0, 1, 1]]), scene.boxes.clip(0, 1)])
    first, last = jnp.split(jnp.floor(boxes * jnp.tile(extent, 2) + 1e-3), 2, 1)
    return Task(
        kind=kind.astype(jnp.int32),
        amount=jnp.where(signed & (pick < 0.5), -amount, amount),
        starts=first,
        stops=jnp.minimum(last + 1, extent),
        count=chosen.sum(dtype=jnp.int32),
        order=jnp.argsort(jnp.where(chosen, rolls, 2), stable=True).astype(jnp.int32),
        spots=draws[:, 2:],
    )

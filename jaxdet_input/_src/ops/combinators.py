"""Ops that run other ops: sometimes, one of several, or for a part of the training."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdet_input._src.core.arguments import Fraction, Natural, NonNegative
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.ops.base import Op, absent_after, copies_of, cuts_pixels, zoom_of
from jaxdet_input._src.ops.draws import uniform
from jaxdet_input._src.ops.host_inputs import HostInput, Partner, Side, Window
from jaxdet_input._src.ops.resize import Resizer
from jaxdet_input._src.ops.run import (
    checked_inputs,
    host_inputs_of,
    inner_key_data,
    inputs_used,
    run_ops,
)
from jaxdet_input._src.scene.scene import Scene
from jaxdet_input._src.scene.select import switch

__all__ = ["Chain", "Maybe", "OneOf", "Schedule"]


class _Branching(Op):
    """Runs one of several branches, with static shapes that fit the result of any of them."""

    @property
    @abc.abstractmethod
    def _branches(self) -> Sequence[Sequence[Op]]: ...

    @property
    def zoom(self) -> float:
        return max(map(zoom_of, self._branches))

    @property
    def _host_inputs(self) -> tuple[HostInput, ...]:
        return sum((host_inputs_of(ops, f"{i}/") for i, ops in enumerate(self._branches)), ())

    def _choice(self, key: PRNGKeyArray) -> Array | None:
        """Returns the number of the branch to run, if it is drawn."""
        return None

    def _inputs_used(self, key: PRNGKeyArray) -> list[Any]:
        choice = self._choice(key)
        return [
            used if choice is None else (choice == number) & used
            for number, ops in enumerate(self._branches)
            for used in inputs_used(ops, inner_key_data(key, str(number)))
        ]

    def _absent_labels(self, before: frozenset[int]) -> frozenset[int]:
        return frozenset.intersection(*(absent_after(ops, before) for ops in self._branches))

    @property
    def _added_labels(self) -> frozenset[int]:
        return frozenset(n for ops in self._branches for op in ops for n in op._added_labels)

    @property
    def _most_copies(self) -> int:
        return max(map(copies_of, self._branches))

    @property
    def _cuts_pixels(self) -> bool | None:
        found = [*map(cuts_pixels, self._branches)]
        return any(found) or (None if None in found else False)

    def validate(self) -> None:
        check_no_resizer([op for ops in self._branches for op in ops])

    def _run(self, index: Array | int, key: PRNGKeyArray, scene: Scene) -> Scene:
        def run(number: int) -> Scene:
            start = sum(len(host_inputs_of(ops)) for ops in self._branches[:number])
            own = dataclasses.replace(scene, _inputs=scene._inputs[start:])
            result = run_ops(self._branches[number], inner_key_data(key, str(number)), own)
            return dataclasses.replace(result, _inputs=())

        branches = [functools.partial(run, number) for number in range(len(self._branches))]
        return switch(index if isinstance(index, int) else index.astype(jnp.int32), branches)


class Chain(_Branching):
    """Runs several ops in order as one op, for example as a choice of `OneOf`.

    Args:
        ops: The ops, in order. An empty chain leaves the example as it is.

    Examples:
        Either zoom out and crop, or rotate, or do nothing:

        >>> zoom_and_crop = ops.Chain([ops.RandomZoomOut(), ops.RandomIoUCrop()])
        >>> augment = [ops.OneOf([zoom_and_crop, ops.RandomRotation(), ops.Chain([])])]
    """

    ops: tuple[Op, ...]

    @property
    def _branches(self) -> Sequence[Sequence[Op]]:
        return [self.ops]

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return self._run(0, key, scene)


class Maybe(_Branching):
    """Runs ops on a random share of the examples.

    **Cost.** An accelerator computes both branches for every example and keeps one result, so an op
    costs time even where it is off. A CPU computes only the chosen branch's pixels, unless
    `Pipeline.transform` runs within your own jitted step. The further images that an op such as
    `Mosaic` mixes in are read only for the examples that take its branch.

    Args:
        ops: One op, or several in order.
        probability: The probability that they run.
        otherwise: The ops for the other examples.

    Examples:
        Make a mosaic of half of the images, and crop the others:

        >>> augment = [ops.Maybe(ops.Mosaic(640), probability=0.5, otherwise=ops.RandomIoUCrop())]
    """

    ops: tuple[Op, ...]
    probability: Fraction = 0.5
    otherwise: tuple[Op, ...] = ()

    @property
    def _branches(self) -> Sequence[Sequence[Op]]:
        return self.ops, self.otherwise

    def _choice(self, key: PRNGKeyArray) -> Array:
        return (uniform(key) >= self.probability).astype(jnp.int32)

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return self._run(self._choice(key), key, scene)


class OneOf(_Branching):
    """Runs one of several ops, picked at random for each example.

    As with `Maybe`, an accelerator computes every choice and keeps one result.

    Args:
        ops: The choices. Use a `Chain` for a choice of several ops, or of none.
        weights: The relative probability of each choice. If it is empty, all are equally likely.

    Examples:
        Change the hue of three images in four, and make the others grey:

        >>> colors = [ops.RandomAdjustHue(0.1), ops.RandomRGBtoGray(probability=1)]
        >>> augment = [ops.OneOf(colors, weights=[3, 1])]
    """

    ops: tuple[Op, ...]
    weights: tuple[NonNegative, ...] = ()

    @property
    def _branches(self) -> Sequence[Sequence[Op]]:
        return [[op] for op in self.ops]

    def validate(self) -> None:
        super().validate()
        if not self.ops:
            raise ConfigError("ops needs at least one op.")
        if self.weights and (len(self.weights) != len(self.ops) or not any(self.weights)):
            raise ConfigError(
                f"weights needs a value for each of the {len(self.ops)} ops, and one above 0, but "
                f"is {self.weights}."
            )

    def _choice(self, key: PRNGKeyArray) -> Array:
        totals = np.cumsum(self.weights or [1] * len(self.ops))
        limits = np.array(totals[:-1] / totals[-1], np.float32)
        return (uniform(key) >= limits).sum()

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return self._run(self._choice(key), key, scene)


class Schedule(_Branching):
    """Runs ops for a part of the training only.

    Give that part either in epochs or in positions. A *position* is the number of examples that
    came before, so it is the step times the global batch size. Both count from 0. Each example's
    own position decides, so the switch holds after any resume, and may fall within a batch.

    **Cost.** A batch that lies wholly on one side of the switch runs that side alone, and the
    further images that the other side would mix in are neither read nor sent. Each side therefore
    compiles a program of its own, and so does a batch within which the switch falls.

    `Pipeline.describe` and the log warn of a schedule that has no length, or that switches after
    the data has ended. A sequential source allows only a schedule in positions.

    Args:
        ops: One op, or several in order.
        start_epoch: The first epoch with these ops. It may be fractional.
        stop_epoch: The first epoch without them. It may be fractional, and None means that they
            never stop.
        start_position: The position of the first example with these ops.
        stop_position: The position of the first example without them. None means that they never
            stop.
        otherwise: The ops for the rest of the training.

    Examples:
        Turn the mosaic off for the last 15 of 300 epochs:

        >>> augment = [ops.Schedule(ops.Mosaic(640), stop_epoch=285)]

        Start to distort colours at step 1,000, with batches of 64:

        >>> augment = [ops.Schedule(ops.RandomDistortColor(), start_position=1000 * 64)]
    """

    ops: tuple[Op, ...]
    _: dataclasses.KW_ONLY
    start_epoch: NonNegative = 0.0
    stop_epoch: NonNegative | None = None
    start_position: Natural = 0
    stop_position: Natural | None = None
    otherwise: tuple[Op, ...] = ()

    @property
    def _branches(self) -> Sequence[Sequence[Op]]:
        return self.ops, self.otherwise

    @property
    def _window(self) -> Window:
        if self.start_position or self.stop_position is not None:
            return Window(self.start_position, self.stop_position, in_epochs=False)
        return Window(self.start_epoch, self.stop_epoch, in_epochs=True)

    @property
    def _host_inputs(self) -> tuple[HostInput, ...]:
        inputs, split = list(super()._host_inputs), len(host_inputs_of(self.ops))
        for i, partner in enumerate(inputs):
            if isinstance(partner, Partner):  # It is read only while its branch runs.
                window = dataclasses.replace(self._window, inside=i < split)
                inputs[i] = dataclasses.replace(partner, windows=(*partner.windows, window))
        return self._window, *inputs

    def _inputs_used(self, key: PRNGKeyArray) -> list[Any]:
        return [True, *super()._inputs_used(key)]

    def validate(self) -> None:
        super().validate()
        window = self._window
        if not window.in_epochs and (self.start_epoch or self.stop_epoch is not None):
            raise ConfigError("give the part in epochs or in positions, not in both.")
        if window.stop is not None and window.start > window.stop:
            raise ConfigError(
                f"it would stop at {window.stop}, before it starts at {window.start}."
            )

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        is_on, *inputs = checked_inputs(self, scene)
        index = int(not is_on.inside) if isinstance(is_on, Side) else ~is_on
        return self._run(index, key, dataclasses.replace(scene, _inputs=tuple(inputs)))


def check_no_resizer(ops: Sequence[Op]) -> None:
    if any(isinstance(op, Resizer) for op in ops):
        raise ConfigError("a resizer goes in the pipeline's `resize`. Here, use ResizeImage.")

"""The ops of a pipeline: those that all its views share, and each further view's own."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from jaxtyping import Array

from jaxdet_input._src.core.arguments import checked
from jaxdet_input._src.core.errors import ConfigError, located
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.combinators import check_no_resizer
from jaxdet_input._src.ops.host_inputs import HostInput
from jaxdet_input._src.ops.run import (
    host_inputs_of,
    inner_key_data,
    inputs_used,
    named_key,
    run_ops,
)
from jaxdet_input._src.scene.scene import Scene

Ops = tuple[Op, ...]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """`Pipeline.augment` and `Pipeline.views`.

    A view's draws follow from its name, so that no view changes those of another, or of `ops`. A
    row's host inputs are those of `ops`, and then those of each view.
    """

    ops: Ops = ()
    views: Mapping[str, Ops] = dataclasses.field(default_factory=dict)

    @property
    def chains(self) -> list[Ops]:
        """Lists all the ops that the batch itself goes through, and those of each view."""
        return [self.ops, *(self.ops + own for own in self.views.values())]

    @property
    def every_op(self) -> Ops:
        return sum(self.views.values(), self.ops)

    @property
    def host_inputs(self) -> tuple[HostInput, ...]:
        of_views = (host_inputs_of(own, f"view {name}/") for name, own in self.views.items())
        return sum(of_views, host_inputs_of(self.ops))

    def inputs_used(self, words: Array) -> list[Any]:
        """Tells for each of `host_inputs` whether a row with this key data uses it."""
        of_views = (inputs_used(own, _words_of(name, words)) for name, own in self.views.items())
        return sum(of_views, inputs_used(self.ops, words))

    def inputs_of(self, view: str | None, inputs: tuple[Any, ...]) -> Iterator[Any]:
        """Yields those of a row's inputs that go into a view, or with None into the batch."""
        named = [(None, self.ops), *self.views.items()]
        owners = (name for name, ops in named for _ in host_inputs_of(ops))
        return (each for each, owner in zip(inputs, owners, strict=False) if owner in (None, view))

    def run(self, words: Array, scene: Scene) -> dict[str | None, Scene]:
        """Returns the scene of each view, after that of the batch itself, whose name is None."""
        shared = run_ops(self.ops, words, scene)
        scenes, inputs = dict[str | None, Scene]({None: shared}), shared._inputs
        for name, own in self.views.items():
            with located(f"The view {name!r}"):
                start = dataclasses.replace(shared, _inputs=inputs)
                scenes[name] = run_ops(own, _words_of(name, words), start)
            inputs = scenes[name]._inputs
        return scenes


def checked_views(views: Any) -> dict[str, Ops]:
    """Returns the views in the order of their names, which is that of a pytree."""
    views = {} if views is None else views
    if not isinstance(views, Mapping) or not all(isinstance(n, str) and n for n in views):
        raise ConfigError(
            f"views must map names to lists of ops, like {{'strong': [...]}}, but is {views!r:.80}."
        )
    found = {}
    for name in sorted(views):
        with located(f"The view {name!r}"):
            found[name] = checked("each op", views[name], tuple[Op, ...])
            check_no_resizer(found[name])
    return found


def _words_of(view: str, words: Array) -> Array:
    return inner_key_data(named_key(words, "views"), view)

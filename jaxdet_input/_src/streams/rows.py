"""Turns the elements of a stream into examples that can be stacked."""

from typing import Any

import jax
import numpy as np

from jaxdet_input._src.core.arguments import Natural, checked, to_python
from jaxdet_input._src.core.errors import ConfigError, DataError

Shape = tuple[int, ...]


def flat_shapes(shapes: Any) -> list[Shape]:
    """Lists the shapes in a tree of them, in the order of its leaves.

    >>> flat_shapes({"label": [], "image": (4, 3)}), flat_shapes([4, 3])
    ([(4, 3), ()], [(4, 3)])
    """

    def is_shape(node: Any) -> bool:
        if isinstance(node, list | tuple):
            return not any(isinstance(to_python(item), list | tuple | dict) for item in node)
        return not isinstance(node, dict)

    found = jax.tree.leaves(shapes, is_leaf=is_shape)
    if any(isinstance(shape, list | tuple) and None in shape for shape in found):
        raise ConfigError(f"shapes must be fully defined, but is {shapes!r}. Pad the data first.")
    return [checked("A size in shapes", shape, tuple[Natural, ...]) for shape in found]


class Splitter:
    """Splits an element into examples, as trees of new arrays, and checks that all are alike."""

    def __init__(self, enqueue_many: bool, shapes: list[Shape] | None) -> None:
        self._enqueue_many, self._shapes = enqueue_many, shapes
        self._structure: Any = None
        self._dtypes: list[np.dtype] = []

    def __call__(self, element: Any, number: int) -> list[Any]:
        named, structure = jax.tree.flatten_with_path(element)
        names = [f"example {number}{jax.tree_util.keystr(path)}" for path, _ in named]
        arrays = [_as_array(leaf) for _, leaf in named]
        if not arrays:
            raise DataError(f"Example {number} is {element!r}, but must hold at least one array.")
        if not self._enqueue_many:
            arrays = [array[None] for array in arrays]
        elif len({array.shape[:1] for array in arrays}) > 1 or not arrays[0].ndim:
            raise DataError(
                "With enqueue_many, all arrays of an element must share a first axis, but at "
                f"example {number} their shapes are {[array.shape for array in arrays]}."
            )
        if len(arrays[0]):
            self._check(number, structure, names, arrays)
        # Copies, because a view would keep the whole element in memory.
        return [
            jax.tree.unflatten(structure, [array[row, ...].copy() for array in arrays])
            for row in range(len(arrays[0]))
        ]

    def _check(
        self, number: int, structure: Any, names: list[str], arrays: list[np.ndarray]
    ) -> None:
        if self._shapes is None:
            self._shapes = [array.shape[1:] for array in arrays]
        if self._structure is None:
            if len(self._shapes) != len(arrays):
                raise ConfigError(
                    f"shapes must have an entry for each of the {len(arrays)} arrays of an "
                    f"example, but is {self._shapes}."
                )
            self._structure, self._dtypes = structure, [array.dtype for array in arrays]
        if structure != self._structure:
            raise DataError(
                f"Example {number} is a {structure}, but earlier ones are a {self._structure}. "
                "Give all examples the same fields."
            )
        leaves = zip(names, arrays, self._shapes, self._dtypes, strict=True)
        for name, array, shape, dtype in leaves:
            if (array.shape[1:], array.dtype) != (shape, dtype):
                raise DataError(
                    f"Cannot batch {name}: it is {array.dtype} of shape {array.shape[1:]}, but "
                    f"{dtype} of shape {shape} is expected. Pad, resize or cast it first."
                )


def _as_array(leaf: Any) -> np.ndarray:
    """Makes an array, of objects for text: NumPy's string types cut off trailing zero bytes."""
    array = np.asarray(leaf)
    return np.asarray(leaf, object) if array.dtype.kind in "SU" else array

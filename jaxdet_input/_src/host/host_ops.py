"""Runs a user's own functions on examples, before they are decoded."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.io.images import stored_size
from jaxdet_input._src.sampling.hashing import derive, key_data, root_key
from jaxdet_input._src.sources.protocol import SourceAdapter


class HostOp(NamedTuple):
    """A function of an example, and if it `is_random`, of a NumPy generator too."""

    name: str
    function: Callable[..., Any]
    is_random: bool
    numbers: list[float]  # Those that it was made with, for a resume to compare.


@dataclasses.dataclass(frozen=True)
class HostOps:
    """The ops of one pipeline, in order."""

    ops: tuple[HostOp, ...]
    must_keep_size: bool = False  # True with buckets, which are planned from the stored sizes.

    def run(self, example: Example, key: np.ndarray, source: SourceAdapter, index: int) -> Example:
        """Returns a record's example after the ops. `key` is the row's, two uint32.

        A random op's generator follows from the key and its place among the random ops, so adding
        another kind changes no draw. Batches depend on that.
        """
        high, low = key.tolist()
        source_id, number = example.source_id, 0
        # A source may hand out views of what it stores, and an op may write into them.
        example = dataclasses.replace(example, **_copied(vars(example)))
        for op in self.ops:
            arguments = []
            if op.is_random:
                words = np.array([high << 32 | low, number], np.uint64)
                arguments, number = [np.random.Generator(np.random.Philox(key=words))], number + 1
            before = example.image
            try:
                example = op.function(example, *arguments)
            except DataError as error:
                where = source.locate(index, source_id)
                raise type(error)(f"{where}: in the host op {op.name}: {error}") from error
            except Exception as error:
                where = source.locate(index, source_id)
                said = f"The host op {op.name} raised {error!r:.500} on {where}."
                raise RuntimeError(printable(said)) from error
            if fault := self._fault(before, example):
                where = source.locate(index, source_id)
                raise ConfigError(f"On {where}, the host op {op.name} {fault}")
        return example

    def run_fixed(self, example: Example, source: SourceAdapter, index: int) -> Example:
        """Runs the ops with draws that follow from the index alone, as a sample needs."""
        return self.run(example, fixed_key(index), source, index) if self.ops else example

    def _fault(self, image: Any, result: Any) -> str:
        if not isinstance(result, Example):
            return (
                f"returned a {type(result).__name__}, and not an Example. dataclasses.replace "
                "makes a changed one. To leave records out, filter the source."
            )
        if not self.must_keep_size or result.image is image:
            return ""
        try:
            old, new = stored_size(image), stored_size(result.image)
        except DataError:  # It comes again when the image is decoded.
            return ""
        if old == new:
            return ""
        return (
            f"changed the image's size from {old} to {new}, but buckets are planned from the "
            "stored sizes. Crop and resize in `augment`, or leave out buckets."
        )


def fixed_key(index: int) -> np.ndarray:
    """Returns a key for a record that is read outside the stream."""
    return key_data(derive(root_key(0, "sample"), np.array([index])))[0]


def _copied(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {name: _copied(each) for name, each in value.items()}
    return [*map(_copied, value)] if isinstance(value, list) else value

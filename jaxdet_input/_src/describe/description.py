"""The result of `describe`, as objects, as text and as JSON."""

import dataclasses
import functools
import math
import os
import reprlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from jaxdet_input._src.core.arguments import to_python
from jaxdet_input._src.core.messages import printable

# The length that Grain gives a dataset without an end.
ENDLESS = sys.maxsize

_PRINTED_INPUTS = 4
_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlist, _SHORT.maxdict = 120, 8, 8


@dataclasses.dataclass(frozen=True)
class Stage:
    """One step of a dataset or a pipeline, as `Description.stages` lists them.

    Attributes:
        name: The step's name in the library that it comes from, such as `"shuffle"`, or `"unknown"`
            for a step that is not recognised.
        arguments: The step's arguments, as JSON values. A function is given by its name.
        size: How many elements the step yields. It is `sys.maxsize` if there is no end, and None if
            the number is not known.
        runs_on: Where the step runs, such as `"host"` or `"devices"`, or None if that is not known.
        shapes: The type and shape of each field that the step yields, as far as they are known,
            such as `"uint8[8,64,64,3]"`.
        inputs: For a step that joins datasets, such as a mix or a zip, the stages of each of them.

    Examples:
        >>> import grain
        >>> stage = jdi.describe(grain.MapDataset.range(100).batch(8)).stages[-1]
        >>> print(stage)
        batch(batch_size=8, drop_remainder=False)
        >>> stage.name, stage.arguments["batch_size"], stage.size
        ('batch', 8, 13)
    """

    name: str
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    size: int | None = None
    runs_on: str | None = None
    shapes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    inputs: tuple[tuple["Stage", ...], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "arguments", _json_value(self.arguments))

    def __str__(self) -> str:
        arguments = (f"{key}={_SHORT.repr(value)}" for key, value in self.arguments.items())
        return f"{self.name}({', '.join(arguments)})"

    def to_dict(self) -> dict[str, Any]:
        """Converts the stage to values that `json.dumps` accepts.

        Returns:
            A dict with a key for each attribute. A `size` without an end is `"endless"`.
        """
        return {
            "name": self.name,
            "arguments": _json_value(self.arguments),
            "size": "endless" if self.size == ENDLESS else self.size,
            "runs_on": self.runs_on,
            "shapes": dict(self.shapes),
            "inputs": [[stage.to_dict() for stage in stages] for stages in self.inputs],
        }


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Description:
    """The stages of a dataset or a pipeline, as `describe` and `Pipeline.describe` return them.

    Print it to read it.

    Attributes:
        shuffled: Whether any stage shuffles, if only the names of files. None if only an unknown
            stage might.
        repeated: Whether any stage repeats the data. None if only an unknown stage might.
        batch_size: The batch size of the last stage that batches, or None if no known stage does.
        stages: A `Stage` for each step, from the source to the output.
        warnings: A sentence for each likely mistake. For a dataset, these are a shuffle buffer that
            is smaller than the data; a shuffle after a repeat, after a batch or within a fixed
            shard; and a repeat that `mp_prefetch` keeps from reshuffling.
        facts: Whatever else is known about the whole, by name, as JSON values. `Pipeline.describe`
            lists the facts of a pipeline.

    Examples:
        >>> description = jdi.Pipeline.from_config("demo/shapes.yaml").describe()
        >>> description.shuffled, description.repeated, description.batch_size
        (True, True, 16)
        >>> [stage.name for stage in description.stages[:4]]
        ['source', 'shuffle', 'repeat', 'decode']
        >>> description.facts["steps_per_epoch"]
        7
    """

    shuffled: bool | None
    repeated: bool | None
    batch_size: int | None
    stages: tuple[Stage, ...]
    warnings: tuple[str, ...] = ()
    facts: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "facts", _json_value(self.facts))

    def __repr__(self) -> str:
        answers = {True: "yes", False: "no", None: "unknown"}
        facts = {
            "shuffled": answers[self.shuffled],
            "repeated": answers[self.repeated],
            "batch_size": self.batch_size,
            **self.facts,
        }
        lines = [f"{name.replace('_', ' ')}: {_format(value)}" for name, value in facts.items()]
        lines += ["stages:", *_stage_lines(self.stages, "  ")]
        lines += [f"warning: {warning}" for warning in self.warnings]
        return "\n".join(map(printable, lines))

    def to_dict(self) -> dict[str, Any]:
        """Converts the description to values that `json.dumps` accepts.

        Returns:
            A dict with a key for each attribute, in which each stage is the result of
            `Stage.to_dict`.
        """
        return {
            "shuffled": self.shuffled,
            "repeated": self.repeated,
            "batch_size": self.batch_size,
            "stages": [stage.to_dict() for stage in self.stages],
            "warnings": list(self.warnings),
            "facts": _json_value(self.facts),
        }


def unknown_stage(kind: str, **fields: Any) -> Stage:
    """Returns the stage for a step of which only the type is known."""
    return Stage("unknown", {"type": kind}, **fields)


def joined(inputs: Sequence[Sequence[Stage]], stage: Stage) -> list[Stage]:
    """Returns the stages up to `stage`, given those of the datasets that it reads."""
    if len(inputs) == 1:
        return [*inputs[0], stage]
    return [dataclasses.replace(stage, inputs=tuple(map(tuple, inputs)))]


def _stage_lines(stages: Sequence[Stage], indent: str) -> Iterator[str]:
    size, shapes = None, None
    for number, stage in enumerate(stages, 1):
        notes = [f"on the {stage.runs_on}"] if stage.runs_on else []
        if stage.size != size:
            sizes = {None: "size unknown", ENDLESS: "endless", 1: "1 element"}
            notes.append(sizes.get(stage.size) or f"{stage.size:,} elements")
        yield f"{indent}{number}. {stage}" + (f"  [{', '.join(notes)}]" if notes else "")
        if stage.shapes and stage.shapes != shapes:
            yield f"{indent}   -> {_format(stage.shapes)}"
        for index, branch in enumerate(stage.inputs[:_PRINTED_INPUTS]):
            yield f"{indent}   input {index}:"
            yield from _stage_lines(branch, indent + "     ")
        if stage.inputs[_PRINTED_INPUTS:]:
            yield f"{indent}   and {len(stage.inputs) - _PRINTED_INPUTS} more"
        size, shapes = stage.size, stage.shapes or shapes


def _format(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {_format(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list):
        each = (" x ".join(map(str, v)) if isinstance(v, list) else str(v) for v in value)
        return ", ".join(each) or "none"
    return "none" if value is None else f"{value:,}" if type(value) is int else str(value)


def _json_value(value: Any) -> Any:
    """Copies a value as JSON types. Other objects are named, since a `repr` may be any size."""
    if isinstance(value, functools.partial):
        return _json_value(value.func)
    if hasattr(value, "__name__"):
        return value.__name__
    value = to_python(value)
    if isinstance(value, Mapping):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, int | float | str):
        return value
    return type(value).__name__


def batched_size(size: int | None, batch_size: int, drop_remainder: bool) -> int | None:
    """Returns the number of batches in `size` elements."""
    if size is None or size == ENDLESS:
        return size
    return size // batch_size if drop_remainder else -(-size // batch_size)


@runtime_checkable
class DescribesItself(Protocol):
    """A Grain dataset of this library, which can report its own stage."""

    def _stage(self, input_size: int | None) -> Stage: ...


@runtime_checkable
class HasStages(Protocol):
    """A Grain dataset of this library that has no parents, and reports all its stages."""

    def _stages(self) -> list[Stage]: ...

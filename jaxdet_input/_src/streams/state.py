"""The saved state of a shuffled stream. Its size does not depend on the buffer's."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

from jaxdet_input._src.core.arguments import to_python
from jaxdet_input._src.core.errors import StateError
from jaxdet_input._src.core.states import check_format
from jaxdet_input._src.streams.buffer import Mark, Policy

VERSION = 1
_COUNTS = ("epoch", "position", "mark_read", "mark_drawn")


def to_state(policy: Policy, epoch: int, position: int, mark: Mark) -> dict[str, Any]:
    """Returns the state of a stream that has yielded `position` rows of `epoch`."""
    return {
        "version": VERSION,
        **vars(policy),
        **dict(zip(_COUNTS, (epoch, position, mark.read, mark.drawn), strict=True)),
        "mark_input": copy.deepcopy(mark.input),
    }


def from_state(policy: Policy, state: Mapping[str, Any]) -> tuple[int, int, Mark]:
    """Checks that a state is of a stream with this policy; returns its epoch, position and mark."""
    settings = vars(policy)
    check_format(state, VERSION, [*settings, *_COUNTS, "mark_input"])
    if differences := [
        f"{name} was {state[name]!r} and is now {value!r}"
        for name, value in settings.items()
        if state[name] != value
    ]:
        raise StateError(
            f"The state belongs to another stream: {'; '.join(differences)}. Resume with the "
            "arguments that it was saved with."
        )
    epoch, position, read, drawn = counts = [to_python(state[name]) for name in _COUNTS]
    are_counts = all(type(count) is int and 0 <= count < sys.maxsize for count in counts)
    if not (are_counts and drawn <= position and 0 <= read - drawn <= policy.capacity):
        found = ", ".join(f"{name} is {state[name]!r}" for name in _COUNTS)
        raise StateError(f"The state is damaged: {found}. Restore it as get_state() gave it.")
    return epoch, position, Mark(state["mark_input"], read, drawn)

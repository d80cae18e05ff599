"""The iterator's saved state: a position, and the identity of the stream that it is in.

That is version 1, whose `recipe` is the text that `recipe.py` describes. A pipeline with buckets
writes version 2, which adds `window`: the `start`, `steps` and `batch_size` of the window that the
position lies in, and `rows`, a hash of how its positions were grouped, which is empty if none has
been delivered. A pipeline on a sequential source writes version 3, which adds `stream`: the
`epoch`, and the `state` of that pass's iterator, which is null at its start. `num_records` is 0.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jaxdet_input._src.core.errors import StateError
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.core.states import check_format, whole_number
from jaxdet_input._src.pipeline.recipe import Recipe
from jaxdet_input._src.sampling.buckets import Windows
from jaxdet_input._src.sampling.order import Span, StreamPoint

VERSION, VERSION_WITH_WINDOW, VERSION_WITH_STREAM = 1, 2, 3
_WINDOW_KEYS = {"start", "steps", "batch_size", "rows"}

_MEANINGS = {
    "num_records": "the number of records",
    "data": "the fingerprint of the data",
    "seed": "the seed",
    "order": "the order",
}


@dataclasses.dataclass(frozen=True)
class StreamIdentity:
    """What decides which record lies at each position. It includes no file path."""

    num_records: int
    data: str
    seed: int
    order: str


@dataclasses.dataclass(frozen=True)
class States:
    """Writes the states of a stream, and checks that a saved one belongs to it."""

    identity: StreamIdentity
    recipe: Recipe
    rows_of: Callable[[range], str]  # With buckets, hashes the grouping of a window.

    def write(self, span: Span) -> dict[str, Any]:
        """Returns the state of an iterator that has this span left."""
        position, windows = span.start, span.windows
        state = {"version": VERSION, "position": position, **dataclasses.asdict(self.identity)}
        state["recipe"] = self.recipe.text
        if span.point is not None:
            stream = copy.deepcopy(span.point._asdict())
            return state | {"version": VERSION_WITH_STREAM, "stream": stream}
        if windows is None:
            return state
        window = windows.around(position)
        is_inside = position in window[1:]
        return state | {
            "version": VERSION_WITH_WINDOW,
            "window": {
                "start": window.start if is_inside else position,
                "steps": windows.steps,
                "batch_size": windows.batch_size,
                "rows": self.rows_of(window) if is_inside else "",
            },
        }

    def read(self, state: Mapping[str, Any], span: Span) -> Span:
        """Returns what is left of an iterator's whole span, from a state's position on."""
        current, windows = self.write(Span(0, 0, 1, False)), span.windows
        version = state.get("version") if isinstance(state, Mapping) else None
        has_window, has_stream = version == VERSION_WITH_WINDOW, version == VERSION_WITH_STREAM
        keys = [*current, *["window"] * has_window, *["stream"] * has_stream]
        check_format(state, VERSION_WITH_STREAM, keys, oldest=VERSION)
        position = whole_number("position", state["position"])
        if differences := [
            f"{meaning} was {state[key]!r} and is now {current[key]!r}"
            for key, meaning in _MEANINGS.items()
            if state[key] != current[key]
        ]:
            remedy = ""
            if span.point is None:
                remedy = (
                    " To go on from its position in the new order all the same, restore "
                    f"{{**iterator.get_state(), 'position': {position}}}."
                )
            raise StateError(
                f"The state belongs to another stream: {'; '.join(differences)}. Resume with the "
                f"data and settings that it was saved with.{remedy}"
            )
        point = None if span.point is None else _point(state.get("stream"))
        origin = position
        if has_window:
            origin = self._origin(state["window"], position, windows, span.start)
        if changes := self.recipe.changes_since(str(state["recipe"])):
            warn(
                f"The recipe has changed since the state was saved: {'; '.join(changes)}. The same "
                "records follow, but the batches will differ.",
                stacklevel=3,
            )
        windows = windows and dataclasses.replace(windows, origin=origin)
        return dataclasses.replace(span, start=position, windows=windows, point=point)

    def _origin(self, saved: Any, position: int, windows: Windows | None, first: int) -> int:
        """Returns where the position's window starts, if its rest can be delivered as planned."""
        if not isinstance(saved, Mapping) or not _WINDOW_KEYS.issubset(saved):
            raise StateError(f"The state's window is malformed: {saved!r:.200}.")
        start = whole_number("window start", saved["start"])
        steps, size = (whole_number(name, saved[name], 1) for name in ("steps", "batch_size"))
        delivered = (position - start) % (steps * size)
        if not delivered or delivered % size:  # Only a position that was edited is between batches.
            return position
        origin = position - delivered
        if windows is None:
            cause = "this pipeline has no buckets, or only one shape"
        elif size != windows.batch_size:
            cause = f"the batch size was {size} and is now {windows.batch_size}"
        elif steps != windows.steps:
            cause = f"a window had {steps} steps and now has {windows.steps}"
        elif origin < first:
            cause = "the window begins before this iterator's epoch"
        elif origin == start and saved["rows"] not in ("", self._rows_from(origin, windows)):
            cause = (
                "its rows would now be grouped otherwise, since the buckets, the ops' sizes, the "
                "canvas or the end of the stream have changed"
            )
        else:
            return origin
        raise StateError(
            f"The state was saved {delivered // size} steps into a window of buckets, but {cause}. "
            "Resume with the settings that it was saved with, and change them between two windows. "
            f"To repeat those steps instead, restore {{**state, 'position': {origin}}}."
        )

    def _rows_from(self, origin: int, windows: Windows) -> str:
        window = dataclasses.replace(windows, origin=origin).around(origin)
        return self.rows_of(window) if window else "none"


def _point(saved: Any) -> StreamPoint:
    if not isinstance(saved, Mapping) or not {*StreamPoint._fields}.issubset(saved):
        raise StateError(f"The state's stream is malformed: {saved!r:.200}.")
    return StreamPoint(whole_number("epoch", saved["epoch"]), copy.deepcopy(saved["state"]))

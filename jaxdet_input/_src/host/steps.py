"""Decides what each step holds and in which form it is sent, alike on every host.

Hosts must launch the same program on the same shapes, and they do not talk. So a batch's *form* is
decided before a row is read, from its positions and from tables that all hosts have. The form is
the bucket or resizer, the side of each schedule, the canvas, the slots and the buffer for masks. It
reaches the devices as static parts of the `RawBatch`, and `jit` compiles once for each.

The host learns the output's sizes, and which partners `Maybe` will use, from the ops' own code.
`ops/on_host.py` traces that code, drops all that the result does not need, and runs the rest on the
CPU backend. The arguments that remain show whether a size depends on the boxes.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxdet_input._src.core.raw_batch import MaskTiles, RawBatch, Variant
from jaxdet_input._src.host.buckets import BucketPlanner
from jaxdet_input._src.host.options import ShapeOptions
from jaxdet_input._src.host.packing import Form, Room, blank_tiles, cut_canvas, pack_blocks
from jaxdet_input._src.host.partners import Partners
from jaxdet_input._src.host.rooms import Rooms
from jaxdet_input._src.host.rows import RowFormat
from jaxdet_input._src.ops.host_inputs import Partner
from jaxdet_input._src.ops.multiscale import MultiScale
from jaxdet_input._src.ops.on_host import OnHost
from jaxdet_input._src.sampling.buckets import Windows
from jaxdet_input._src.sampling.order import Span


class Step(NamedTuple):
    """One global batch, before it is loaded."""

    positions: np.ndarray  # In the order of its rows.
    form: Form
    sizes: np.ndarray | None = None  # With buckets, as in `WindowPlan`.


@dataclasses.dataclass(frozen=True, eq=False)
class Steps:
    """The steps of a pipeline, each a pure function of its span and its number."""

    options: ShapeOptions
    partners: Partners
    row_format: RowFormat
    rooms: Rooms
    planner: BucketPlanner | None
    skips_partners: bool = True  # Whether those that `Maybe` or `OneOf` passes over stay unread.
    other_draw: int = 0  # It changes the keys of the batch's own rows, for a preview.

    def with_windows(self, span: Span, origin: int, stop: int) -> Span:
        """Gives a span the windows of a stream from `origin` to `stop`, if there are buckets."""
        if not self.planner:
            return span
        steps = self.planner.window_steps
        windows = Windows(origin, stop, span.batch_size, steps, span.drop_remainder)
        return dataclasses.replace(span, windows=windows.through(span.start))

    def at(self, span: Span, step: int) -> Step:
        """Returns a step of the span. One past its end has positions that are never loaded."""
        first = span.start + step * span.batch_size
        positions, sizes, bucket = first + np.arange(span.batch_size), None, -1
        if step >= span.steps:
            return Step(positions.clip(span.limit), self.fullest_form)
        if self.planner and span.windows:
            window = span.windows.around(first)
            plan, number = self.planner.plan(window), (first - window.start) // span.batch_size
            positions, sizes = plan.positions[number], plan.sizes[number]
            bucket = plan.buckets[number]
        resizer, resize, partners = 0, self.options.resize, self.partners
        if isinstance(resize, MultiScale):
            length = partners.order.epoch_length
            resizer = resize._draw(partners.seed, first, span.batch_size, length)
        room = self._room(positions, span.limit)
        return Step(positions, self._form(resizer, bucket, room, partners.sides(positions)), sizes)

    def draw(self, positions: np.ndarray, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns what `Partners.draw` does, with blanks for the partners that no op will use."""
        records, keys = self.partners.draw(positions, stop, self._partners_used)
        keys[:, : positions.shape[1]] ^= np.uint32(self.other_draw)
        return records, keys

    def compiled(self) -> Self:
        """Compiles what `draw` needs, so that no loading thread does."""
        _ = self._partners_used
        return self

    def rows_of(self, window: range) -> str:
        """Returns a hash of how a window's positions are grouped into batches."""
        assert self.planner
        return self.planner.plan(window).digest

    @functools.cached_property
    def _partners_used(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """Compiles the draws that decide on partners. Returns None if none does."""
        is_partner = [isinstance(each, Partner) for each in self.partners.host_inputs]
        if not any(is_partner) or not self.skips_partners:
            return None

        def used(key: jax.Array) -> jax.Array:
            each = itertools.compress(self.options.augmentation.inputs_used(key), is_partner)
            return jnp.array(list(each))

        on_host = OnHost(used, np.zeros(2, np.uint32))
        if not on_host.reads:
            return None
        on_host.compile()
        return lambda keys: on_host(keys, len(keys))

    @functools.cached_property
    def fullest_form(self) -> Form:
        """Returns the form with the largest bucket, the most slots and every input."""
        return self._form(0, -1, self.rooms.crowded, (None,) * len(self.partners.host_inputs))

    def forms(self) -> Iterator[Form]:
        """Yields each form that a batch can have, unless a schedule switches within it."""
        resizers = range(len(self.options.resize._choices))
        buckets = range(len(self.planner.shapes)) if self.planner else [-1]
        phases = self.partners.phases[self.partners.phases < self.partners.order.length]
        sides = dict.fromkeys(map(self.partners.sides, phases[:, None]))
        rooms = dict.fromkeys([self.rooms.ordinary, self.rooms.crowded])
        return itertools.starmap(self._form, itertools.product(resizers, buckets, rooms, sides))

    def blank(self, form: Form) -> RawBatch:
        """Returns one padding row in this form, with its inputs."""
        blocks = len(self.partners.blocks)
        tiles = blank_tiles(blocks, form.room, self.row_format.canvas)
        return self.packed(self.row_format.blank(blocks), tiles, np.zeros(1, np.int64), form)

    def packed(
        self, raw: RawBatch, tiles: MaskTiles | None, positions: np.ndarray, form: Form
    ) -> RawBatch:
        """Returns the blocks of rows at these positions as one batch, ready to be sent."""
        own = self.partners.attach_inputs(pack_blocks(raw, tiles, form), positions, form.sides)
        return cut_canvas(own, form.canvas)

    def _form(self, resizer: int, bucket: int, room: Room, sides: tuple[bool | None, ...]) -> Form:
        rows, shape, canvas = self.row_format, None, self.row_format.canvas
        if planner := self.planner:
            shape, canvas = (
                tuple(each[bucket].tolist()) for each in (planner.shapes, planner.canvases)
            )
        return Form(Variant(rows.canvas, rows.slots, shape, resizer), canvas, room, sides)

    def _room(self, positions: np.ndarray, stop: int) -> Room:
        """Returns the room for the most crowded record that any host may load for this batch."""
        if (counts := self.rooms.counts) is None:
            return self.rooms.ordinary
        (records,), (keys,) = self.partners.draw(positions[None], stop)
        loaded = records[records >= 0].tolist()
        for row in np.flatnonzero((records >= 0) & (counts[records] == 0)):
            if (partner := self.partners.blocks[row // len(positions)]) and partner.with_objects:
                loaded += self.partners.redraws(keys[row])
        return self.rooms.of_objects(counts[loaded].max())

"""Works out which window of each image the ops will read, and how finely, without its pixels.

A row may hold only the window that its crop needs. The view then starts with an offset, and no op
knows. The host finds the window by tracing the ops with a few more values in the scene, which
`scene/needs.py` describes and the device program does not have.

- A crop narrows the window only until something reads the whole canvas: a rendering, a mean or a
  warp. So the result is that of the whole image, whatever the ops are.
- The library's crops that follow the boxes do not narrow it, since one rounding on an accelerator
  could make them take another candidate. Their `zoom` sizes the canvas instead.
- A window is found after its record is read, and not from the table of sizes, so that it holds for
  streams and after host ops. Each worker therefore traces the ops once.
"""

import dataclasses
import functools
import itertools
import threading
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.ops.augmentation import Augmentation
from jaxdet_input._src.ops.on_host import OnHost
from jaxdet_input._src.ops.resize import Resizer
from jaxdet_input._src.ops.run import run_ops
from jaxdet_input._src.ops.sizes import reads_pixels
from jaxdet_input._src.scene.start import scene_of, with_needs

_ROWS_AT_ONCE = 8
_TRACING = threading.Lock()


class Needed(NamedTuple):
    """What the output shows of some images. Each is `[rows, blocks, 2]`.

    Attributes:
        start: With `extent`, the window, in stored pixels. It is one pixel if the image is unused.
        density: The pixels of canvas that one stored pixel is worth, up to 1.
    """

    start: np.ndarray
    extent: np.ndarray
    density: np.ndarray


@dataclasses.dataclass(frozen=True)
class CropWindows:
    """Runs the ops' own arithmetic for it. If it is pickled, the other process traces that anew.

    Attributes:
        row: The shapes of one raw row, with all its inputs.
        needs_whole: Whether the output also has the whole image.
    """

    augmentation: Augmentation
    resize: Resizer
    row: RawBatch
    mirrored: tuple[int, ...]
    needs_whole: bool
    # JAX's draws depend on this setting, which a worker would not have.
    partitionable: bool = dataclasses.field(
        default_factory=lambda: jax.threefry_partitionable.value
    )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_on_host"}

    @property
    def are_known(self) -> bool:
        """Tells whether the needs follow from the draws, the sizes and the objects alone."""
        return not reads_pixels(self._on_host.reads)

    @property
    def need_objects(self) -> bool:
        reads = self._on_host.reads
        rows = [reads, *(each for each in reads.inputs if isinstance(each, RawBatch))]
        return any(jax.tree.leaves([(row.objects, row.per_image) for row in rows]))

    def __call__(self, rows: RawBatch, keys: np.ndarray, flags: list[Any]) -> Needed:
        """Returns what is needed if each of these rows is in every block.

        A block's window depends on no other block's row. Its density may, and is then an estimate.

        Args:
            rows: Their annotations and stored sizes. The pixels may be missing.
            keys: Those of the rows that the ops run on, which also decide the partners' draws.
            flags: As from `Partners.flags`.
        """
        with _TRACING, jax.threefry_partitionable(self.partitionable):
            (on_host := self._on_host).compile()
        fields = "original_shape", "objects", "per_image"
        own = dataclasses.replace(self.row, inputs=(), **{f: getattr(rows, f) for f in fields})
        inputs = tuple(own if flag is None else flag for flag in flags)
        table = on_host(dataclasses.replace(own, key=keys, inputs=inputs), len(keys))
        table, size = np.nan_to_num(table), rows.original_shape[:, None]
        start = np.floor(-table[:, :, 0]).clip(0, size - 1).astype(int)
        stop = np.ceil(table[:, :, 1]).clip(start + 1, size).astype(int)
        return Needed(start, stop - start, table[:, :, 2].clip(0, 1))

    @functools.cached_property
    def _on_host(self) -> OnHost:
        return OnHost(self._needs_of, self.row, _ROWS_AT_ONCE)

    def _needs_of(self, row: RawBatch) -> jax.Array:
        numbers = itertools.count()

        def numbered(each: Any) -> Any:
            if not isinstance(each, RawBatch):
                return each
            return dataclasses.replace(each, record_index=np.int32(next(numbers)))

        row = dataclasses.replace(numbered(row), inputs=tuple(map(numbered, row.inputs)))
        stored = with_needs(scene_of(row, self.mirrored), row, next(numbers))
        scenes = [*self.augmentation.run(row.key, stored).values(), *[stored] * self.needs_whole]
        ends = [run_ops([each], row.key, s)._needs for each in self.resize._choices for s in scenes]
        return jnp.stack([needs.table for needs in ends if needs]).max(0)

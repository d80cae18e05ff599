"""A tiny detector after CenterNet (Zhou et al., 2019): its model, targets, loss and decoding.

Each cell of a coarse grid scores every class for "an object's centre is here", and predicts that
object's box. All boxes are in `CONVENTION`, which the pipeline is asked to deliver.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

import jaxdet_input as jdi

CONVENTION: dict[str, Any] = {"box_format": "cxcywh", "box_units": "pixels"}
STRIDE = 16  # Pixels per cell.


class Maps(NamedTuple):
    """The model's output. `boxes` holds the offset to the centre and the log size, in cells."""

    logits: Float[Array, "B h w K"]
    boxes: Float[Array, "B h w 4"]


class Targets(NamedTuple):
    """What `Maps` should be, and how much each entry counts."""

    heat: Float[Array, "B h w K"]
    heat_weights: Float[Array, "B h w K"]
    boxes: Float[Array, "B h w 4"]
    box_weights: Float[Array, "B h w"]


class Detections(NamedTuple):
    """The best `n` detections of each image."""

    boxes: Float[Array, "B n 4"]
    scores: Float[Array, "B n"]
    labels: Int[Array, "B n"]


class Detector(nnx.Module):
    """Seven convolutions. It has no batch statistics, so masked rows affect no other row."""

    def __init__(self, num_classes: int, seed: int = 0) -> None:
        # Good enough for initial weights, and several times faster to compile than the default.
        rngs = nnx.Rngs(jax.random.key(seed, impl="unsafe_rbg"))
        widths = (16, 32, 48, 48, 48, 48)
        self.stem = nnx.Conv(3, widths[0], (4, 4), 4, rngs=rngs)
        self.convs = nnx.List(
            nnx.Conv(before, after, (3, 3), 1 if before == after else 2, rngs=rngs)
            for before, after in itertools.pairwise(widths)
        )
        self.norms = nnx.List(nnx.LayerNorm(width, rngs=rngs) for width in widths[1:])
        self.head = nnx.Conv(
            widths[-1], num_classes + 4, (1, 1), kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def __call__(self, image: Float[Array, "B H W 3"]) -> Maps:
        x = nnx.relu(self.stem(image.astype(jnp.float32)))
        for conv, norm in zip(self.convs, self.norms, strict=True):
            y = nnx.relu(norm(conv(x)))
            x = x + y if x.shape == y.shape else y
        x = self.head(x)
        # Scores start low, since nearly all cells are background.
        return Maps(logits=x[..., 4:] - 4.0, boxes=x[..., :4])


def targets(batch: jdi.Batch, shape: tuple[int, ...]) -> Targets:
    """Draws a batch's objects on a grid, for logits of the given shape.

    An object is a Gaussian that is 1 in the cell of its centre. A crowd is no object, and the
    cells under it are no background for its class.
    """
    _, rows, columns, num_classes = shape
    cells = _cell_centres(rows, columns)[None, :, :, None]  # Axes: image, y, x, object, xy.
    centre, size = jnp.split(batch.boxes[:, None, None] / STRIDE, 2, axis=-1)
    size = jnp.maximum(size, 1e-2)  # Empty slots hold zeros.
    is_object = (batch.valid & ~batch.is_crowd)[:, None, None]
    is_crowd = (batch.valid & batch.is_crowd)[:, None, None]
    is_class = jax.nn.one_hot(batch.labels, num_classes, dtype=bool)[:, None, None]

    peak = jnp.clip(jnp.floor(centre) + 0.5, cells[:, :1, :1], cells[:, -1:, -1:])
    distance = jnp.square((cells - peak) / (size / 6 + 0.25)).sum(-1)
    bumps = jnp.where(is_object, jnp.exp(-distance / 2), 0.0)
    heat = jnp.where(is_class, bumps[..., None], 0.0).max(-2)

    under_crowd = is_crowd & (jnp.abs(cells - centre) <= size / 2).all(-1)
    ignored = (under_crowd[..., None] & is_class).any(-2) & (heat < 1)
    counts = batch.example_mask[:, None, None, None] & ~ignored

    # A cell predicts the box of the object that is highest there. Each object weighs 1 in all.
    owns = jax.nn.one_hot(bumps.argmax(-1), bumps.shape[-1], dtype=bool)
    shares = jnp.where(owns & batch.example_mask[:, None, None, None], jnp.square(bumps), 0.0)
    shares /= jnp.maximum(shares.sum((1, 2), keepdims=True), 1e-6)
    encoded = jnp.concatenate(jnp.broadcast_arrays(centre - cells, jnp.log(size)), -1)
    boxes = jnp.where(owns[..., None], encoded, 0.0).sum(-2)
    return Targets(heat, counts.astype(jnp.float32), boxes, shares.sum(-1))


def loss(maps: Maps, batch: jdi.Batch) -> Float[Array, ""]:
    """CenterNet's focal loss on the scores, plus L1 on the boxes, per object in the batch."""
    wanted = targets(batch, maps.logits.shape)
    scores = nnx.sigmoid(maps.logits)
    focal = jnp.where(
        wanted.heat == 1,
        -((1 - scores) ** 2) * nnx.log_sigmoid(maps.logits),
        -((1 - wanted.heat) ** 4) * scores**2 * nnx.log_sigmoid(-maps.logits),
    )
    l1 = jnp.abs(maps.boxes - wanted.boxes).sum(-1)
    total = (focal * wanted.heat_weights).sum() + (l1 * wanted.box_weights).sum()
    return total / jnp.maximum(wanted.box_weights.sum(), 1.0)


def decode(maps: Maps, limit: int = 100) -> Detections:
    """The local maxima of the scores, best first. Slots left over have the score 0."""
    images, rows, columns, num_classes = maps.logits.shape
    is_peak = maps.logits == nnx.max_pool(maps.logits, (3, 3), padding="SAME")
    scores = jnp.where(is_peak, nnx.sigmoid(maps.logits), 0.0).reshape(images, -1)
    scores, best = jax.lax.top_k(scores, min(limit, scores.shape[1]))
    centres = _cell_centres(rows, columns)[None] + maps.boxes[..., :2]
    boxes = jnp.concatenate([centres, jnp.exp(maps.boxes[..., 2:])], -1).reshape(images, -1, 4)
    boxes = jnp.take_along_axis(boxes, best[..., None] // num_classes, axis=1)
    return Detections(boxes * STRIDE, scores, best % num_classes)


def optimizer(steps: int) -> optax.GradientTransformation:
    """AdamW, with a warm-up and a cosine decay that ends at `steps`."""
    schedule = optax.warmup_cosine_decay_schedule(1e-4, 5e-3, steps // 20, steps)
    return optax.chain(optax.clip_by_global_norm(5.0), optax.adamw(schedule, weight_decay=0.01))


def num_classes(pipeline: jdi.Pipeline) -> int:
    """The config's own number, or else that of the label map."""
    if pipeline.num_classes is not None:
        return pipeline.num_classes
    if (label_map := getattr(pipeline.source, "label_map", None)) is None:
        raise jdi.ConfigError("The detector needs a label map, or num_classes in the config.")
    return label_map.num_classes


def _cell_centres(rows: int, columns: int) -> Float[Array, "h w 2"]:
    """As (x, y), in cells."""
    return jnp.stack(jnp.meshgrid(jnp.arange(columns), jnp.arange(rows)), -1).astype(float) + 0.5

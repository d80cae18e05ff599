"""A tiny detector after CenterNet (Zhou et al., 2019): its model, loss and decoding.

Each cell of a coarse grid scores every class for "an object's centre is here", and predicts that
object's box. The pipeline makes the targets, with `targets=HEATMAPS`.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

import jaxdet_input as jdi

HEATMAPS = jdi.targets.CenterHeatmaps(stride=16, min_overlap=0.3)


class Maps(NamedTuple):
    """The model's output. `boxes` holds the offset to the centre and the log size, in cells."""

    logits: Float[Array, "B h w K"]
    boxes: Float[Array, "B h w 4"]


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


def loss(maps: Maps, wanted: jdi.targets.HeatmapTargets) -> Float[Array, ""]:
    """CenterNet's focal loss on the scores, plus twice the L1 of the boxes, per object."""
    scores = nnx.sigmoid(maps.logits)
    focal = jnp.where(
        wanted.heatmaps == 1,
        -((1 - scores) ** 2) * nnx.log_sigmoid(maps.logits),
        -((1 - wanted.heatmaps) ** 4) * scores**2 * nnx.log_sigmoid(-maps.logits),
    )
    boxes = jnp.concatenate([wanted.offsets - 0.5, jnp.log(jnp.maximum(wanted.sizes, 1e-2))], -1)
    l1 = jnp.abs(_at(maps.boxes, wanted.indices) - boxes).sum(-1)
    total = jnp.where(wanted.heatmap_mask, focal, 0).sum() + 2 * (l1 * wanted.weights).sum()
    return total / jnp.maximum(wanted.weights.sum(), 1.0)


def decode(maps: Maps, batch: jdi.Batch, limit: int = 100) -> Detections:
    """The local maxima of the scores, best first. Slots left over have the label -1."""
    is_peak = maps.logits == nnx.max_pool(maps.logits, (3, 3), padding="SAME")
    scores = jnp.where(is_peak, nnx.sigmoid(maps.logits), 0.0).reshape(len(is_peak), -1)
    scores, best = jax.lax.top_k(scores, min(limit, scores.shape[1]))
    y, x, labels = jnp.unravel_index(best, is_peak.shape[1:])
    cells = jnp.stack([y, x], -1)
    offsets, log_sizes = jnp.split(_at(maps.boxes, cells), 2, axis=-1)
    boxes = HEATMAPS.decode(cells, offsets + 0.5, jnp.exp(log_sizes), batch)
    return Detections(boxes, scores, jnp.where(scores > 0, labels, -1))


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


def _at(maps: Float[Array, "B h w C"], cells: Int[Array, "B n 2"]) -> Float[Array, "B n C"]:
    return jax.vmap(lambda one, yx: one[yx[:, 0], yx[:, 1]])(maps, cells)

"""Turns the boxes of a batch into the targets that a loss compares a model's output with.

A targets function is a JAX function of a `Batch`. Pass one as `Pipeline(targets=function)`, and it
runs on the devices as part of the pipeline, for every image shape and every view. Its result is
`Batch.targets`. You can also call it on a batch yourself, within your training step. Models, losses
and non-maximum suppression are left to you.

| Function | For | Result |
|---|---|---|
| `targets.MatchAnchors` | SSD, RetinaNet, Faster R-CNN's first stage | `targets.AnchorTargets` |
| `targets.CenterHeatmaps` | CenterNet | `targets.HeatmapTargets` |

`Pipeline.apply`, which is for inference, makes no targets. A run that is resumed with other targets
carries on, after a warning.

These functions have been lowered for a TPU and for CUDA, but compiled and run only on CPUs.

In the shapes below, `B` is the batch size, `A` the number of anchors, `K` the number of classes,
`P` the number of keypoints, and `M` the number of slots, which are the batch's fixed places for
objects.

### Your own targets function

Any JAX function of a `Batch` will do, and it may return any pytree of arrays. The pipeline calls it
on a batch of one image, so that no image's targets depend on its neighbours. Every array that it
returns must start with that batch axis, or the pipeline raises a `ConfigError`. Your function may
call those of this module.

Examples:
    >>> match = jdi.targets.MatchAnchors(jdi.targets.Anchors(levels=(5,)))
    >>> def with_counts(batch):
    ...     return {"anchors": match(batch), "count": batch.valid.sum(1)}
    >>> batch = jdi.Pipeline.from_config("demo/shapes.yaml", targets=with_counts).batch_at(0)
    >>> batch.targets["anchors"].labels.shape, batch.targets["count"].shape
    ((16, 324), (16,))
"""

from jaxdet_input._src.targets.anchors import AnchorGenerator, Anchors, GridAnchors, SSDAnchors
from jaxdet_input._src.targets.coder import BoxCoder
from jaxdet_input._src.targets.heatmaps import CenterHeatmaps, HeatmapTargets
from jaxdet_input._src.targets.matching import AnchorTargets, MatchAnchors

__all__ = [
    "AnchorGenerator",
    "AnchorTargets",
    "Anchors",
    "BoxCoder",
    "CenterHeatmaps",
    "GridAnchors",
    "HeatmapTargets",
    "MatchAnchors",
    "SSDAnchors",
]

"""Implements `Pipeline.describe`. It traces the device program, but does not compile it."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import grain
import jax
import numpy as np

from jaxdet_input._src.core.errors import listing
from jaxdet_input._src.core.fields import fields_in
from jaxdet_input._src.core.internals import sampler_facts
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.describe.description import ENDLESS, Description, Stage, batched_size
from jaxdet_input._src.device.program import Program
from jaxdet_input._src.device.unpack import unpack_row
from jaxdet_input._src.host.half import HostHalf
from jaxdet_input._src.host.picture_share import picture_share
from jaxdet_input._src.host.rows import row_shapes
from jaxdet_input._src.ops.base import Op, name_of
from jaxdet_input._src.ops.multiscale import MultiScale
from jaxdet_input._src.ops.run import run_ops
from jaxdet_input._src.pipeline import large_images
from jaxdet_input._src.pipeline.schedules import schedule_mistakes
from jaxdet_input._src.pipeline.sequential import describe_stream
from jaxdet_input._src.sampling.mixed_order import MixedOrder
from jaxdet_input._src.sampling.order import Order, OrderOptions, Span
from jaxdet_input._src.sampling.stream_order import StreamOrder
from jaxdet_input._src.scene.start import scene_of
from jaxdet_input._src.sources.stages import source_stages
from jaxdet_input._src.targets.anchors import AnchorGenerator
from jaxdet_input._src.targets.heatmaps import CenterHeatmaps
from jaxdet_input._src.targets.matching import MatchAnchors

_TARGET_ARGUMENTS = (
    *("max_boxes", "one_hot", "use_multiclass_scores", "merge_multiple_boxes", "box_format"),
    *("box_units", "masks", "keypoints", "retain_original_image", "dtype"),
)
_LOW_PICTURE_SHARE = 0.6
_STEPS_AVERAGED = 64


def describe_pipeline(
    options: OrderOptions, host: HostHalf, program: Program, span: Span, origin: Mapping[str, Any]
) -> Description:
    """Describes the parts in order. `origin` holds facts about the config that they came from."""
    order, rows = host.partners.order, options.batch_size
    row, share = row_shapes(host.steps.blank(host.steps.fullest_form)), picture_share(host, span)
    stages = source_stages(host.source.source)
    if isinstance(order, StreamOrder):
        drawn = describe_stream(stages, order, options)
    else:
        drawn = _describe_order(stages, order, options)
    size = order.length if span.point is None else drawn.stages[-1].size
    steps = batched_size(size, rows, span.drop_remainder)
    raw = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype), row)
    batching = {"batch_size": rows, "remainder": options.remainder}
    per_example = [
        *_bucket_stages(host),
        *(
            Stage("host_op", {"name": op.name, "random": op.is_random})
            for op in host.options.host_ops
        ),
        _decode_stage(host, row_shapes(host.row_format.blank(1))),
    ]
    on_host = [
        *drawn.stages,
        *(dataclasses.replace(stage, size=size) for stage in per_example),
        Stage("batch", batching, size=steps, shapes=_raw_shapes(raw)),
        Stage("transfer", {"prefetch": host.loading.prefetch}, size=steps),
    ]
    on_devices = [
        dataclasses.replace(stage, size=steps, runs_on="devices")
        for stage in _device_stages(program, raw)
    ]
    facts = {
        **({} if stages[-1].size in (None, ENDLESS) else {"records": stages[-1].size}),
        "classes": host.options.num_classes,
        **drawn.facts,
        **large_images.facts(host, drawn.shuffled),
        "canvas": host.row_format.canvas,
        "bytes_sent_per_step": _bytes_sent(host, span),
        **({"shapes": host.shapes} if len(host.shapes) > 1 else {}),
        "picture_share": share and round(share, 3),
    }
    return dataclasses.replace(
        drawn,
        batch_size=rows,
        stages=(*_on_host(on_host), *on_devices),
        warnings=(
            *drawn.warnings,
            *_warnings(bool(program.options.augmentation.every_op), drawn.shuffled, steps),
            *schedule_mistakes(host.partners),
            *_padding(host, share),
            *large_images.warnings(host, drawn.shuffled, program.options.dtype),
        ),
        facts=facts | dict(origin),
    )


def _describe_order(
    stages: list[Stage], order: Order | MixedOrder, options: OrderOptions
) -> Description:
    """Describes a source's stages, and how the pipeline draws from it."""
    is_uneven = isinstance(order, MixedOrder) and not order.is_even
    sampler = options.sampler
    shuffled = options.shuffle if sampler is None else sampler_facts(sampler).shuffle
    if isinstance(sampler, grain.samplers.SequentialSampler):
        shuffled = False
    return Description(
        shuffled=shuffled,
        repeated=is_uneven or order.length > order.epoch_length,
        batch_size=None,
        stages=(*stages, *_order_stages(options, order)),
        facts={
            "examples_per_epoch": order.epoch_length,
            "steps_per_epoch": options.span(0, min(order.epoch_length, order.length)).steps,
            **_shares(order),
        },
    )


def _on_host(stages: Iterable[Stage]) -> tuple[Stage, ...]:
    return tuple(
        dataclasses.replace(stage, runs_on="host", inputs=tuple(map(_on_host, stage.inputs)))
        for stage in stages
    )


def _order_stages(options: OrderOptions, order: Order | MixedOrder) -> Iterator[Stage]:
    if (n := options.sample_1_of_n_examples) > 1:
        size = sum(pool.size for pool in order.pools)
        yield Stage("sample_1_of_n_examples", {"n": n}, size=size)
    if options.sampler is not None:
        arguments = {"type": type(options.sampler).__name__}
        yield Stage("sampler", arguments, size=order.length)
        return
    if options.shuffle:
        yield Stage("shuffle", {"seed": options.seed}, size=order.epoch_length)
    if options.num_epochs != 1:
        epochs = {"num_epochs": options.num_epochs}
        yield Stage("repeat", epochs, size=order.length)


def _bucket_stages(host: HostHalf) -> Iterator[Stage]:
    if planner := host.planner:
        arguments = {"shapes": len(planner.shapes), "window": planner.window_steps}
        yield Stage("buckets", arguments)


def _bytes_sent(host: HostHalf, span: Span) -> int:
    """Returns the mean over the first steps, with every schedule as it is at the first."""
    steps = range(max(min(span.steps, _STEPS_AVERAGED), 1))
    sides = host.partners.sides(np.arange(span.batch_size))
    forms = collections.Counter(host.steps.at(span, n).form._replace(sides=sides) for n in steps)
    total = sum(
        count * leaf.nbytes
        for form, count in forms.items()
        for leaf in jax.tree.leaves(host.steps.blank(form))
    )
    return span.batch_size * total // len(steps)


def _decode_stage(host: HostHalf, row: RawBatch) -> Stage:
    options, loading = host.options, host.loading
    always = {
        "canvas": host.row_format.canvas,
        "max_input_boxes": host.row_format.slots,
        "unknown_classes": options.unknown_classes,
        "expand_labels_hierarchy": options.hierarchy is not None,
        "on_error": loading.on_error,
    }
    if_set = {
        "drop_crowd": options.drop_crowd,
        "accurate_jpeg": options.accurate_jpeg,
        "pixel_range": options.pixel_range and [*options.pixel_range],
        "crop_windows": host.row_format.has_windows,
        "partners": len(host.partners.blocks) - 1,
        "max_skipped_share": loading.on_error == "skip" and loading.max_skipped_share,
        "num_workers": loading.num_workers,
        "cache_mb": loading.cache_mb,
    }
    arguments = always | {name: value for name, value in if_set.items() if value}
    return Stage("decode", arguments, shapes=_raw_shapes(row))


def _device_stages(program: Program, raw: RawBatch) -> list[Stage]:
    batch, options = jax.eval_shape(program, raw), program.options
    stages, rows = [], len(raw.image)

    def trace(row: RawBatch) -> None:
        scene = scene_of(unpack_row(row), program.mirrored_keypoints)
        for op in options.augmentation.ops:
            scene = run_ops([op], row.key, scene)
            size = scene.size.tolist() if isinstance(scene.size, np.ndarray) else "??"
            shapes = {
                "image": _to_text(np.float32, rows, *size, scene._picture.canvas.shape[-1]),
                "boxes": _to_text(scene.boxes.dtype, rows, *scene.boxes.shape),
            }
            stages.append(Stage(name_of(type(op)), _arguments(op), shapes=shapes))

    jax.eval_shape(trace, row_shapes(raw))
    for name, ops in options.augmentation.views.items():
        shapes = _shapes({key: getattr(batch.views[name], key) for key in ("image", "boxes")})
        stages.append(Stage("view", {"name": name, "ops": _arguments(ops)}, shapes=shapes))
    resized = {"image": _to_text(np.float32, *batch.image.shape)}
    stages.append(Stage(name_of(type(options.resize)), _arguments(options.resize), shapes=resized))
    if (normalize := options.normalize) is not None:
        is_ours = dataclasses.is_dataclass(normalize)
        own = _arguments(normalize) if is_ours else {"function": normalize}
        own["pad_after_normalize"] = options.pad_after_normalize
        stages.append(Stage("normalize", own))
    targets = {name: _arguments(getattr(options, name)) for name in _TARGET_ARGUMENTS}
    stages.append(Stage("targets", targets, shapes=_shapes(vars(batch) | {"targets": None})))
    return [*stages, *_target_stages(options.targets, batch.targets)]


def _target_stages(function: Any, targets: Any) -> Iterator[Stage]:
    if function is None:
        return
    leaves = jax.tree.leaves_with_path({"targets": targets})
    shapes = _shapes({jax.tree_util.keystr(k, simple=True, separator="."): v for k, v in leaves})
    if isinstance(function, MatchAnchors | CenterHeatmaps):
        yield Stage(name_of(type(function)), _arguments(function), shapes=shapes)
    else:
        yield Stage("targets_function", {"function": function}, shapes=shapes)


def _shares(order: Order | MixedOrder) -> dict[str, list[float]]:
    """Returns the share of each source of a mix, and how often an epoch goes through it."""
    if not isinstance(order, MixedOrder) or len(shares := list(order.stream.shares())) == 1:
        return {}
    passes = [share * order.epoch_length / source.epoch_length for source, share in shares]
    return {
        "shares": [float(f"{float(share):.4g}") for _, share in shares],
        "passes_per_epoch": [float(f"{float(each):.4g}") for each in passes],
    }


def _warnings(augmented: bool, shuffled: bool | None, steps: int | None) -> Iterator[str]:
    if shuffled is False and augmented:
        yield "The data is augmented, as for training, but not shuffled."
    if steps == 0:
        yield "There is no batch: remainder='drop' leaves out examples that do not fill one."


def _padding(host: HostHalf, share: float | None) -> Iterator[str]:
    options = host.shape_options
    if share is None or share >= _LOW_PICTURE_SHARE or isinstance(options.resize, MultiScale):
        return
    sizes = host.output_sizes
    if options.buckets:
        remedy = "Give buckets more shapes, a longer window or a smaller multiple."
    elif sizes.needs_content:
        names = listing(sizes.ops_that_need_content()) or "these ops"
        remedy = f"buckets= would trim it, but cannot go with {names}."
    else:
        remedy = "Set buckets=8 to trim it."
    yield f"Only {share:.0%} of the output's pixels are picture, and the rest is padding. {remedy}"


def _arguments(value: Any) -> Any:
    """Converts dataclasses to dicts, recursively."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: _arguments(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {name_of(type(value)): fields} if isinstance(value, AnchorGenerator) else fields
    if not isinstance(value, tuple | list):
        return value
    return [
        {name_of(type(v)): _arguments(v)} if isinstance(v, Op) else _arguments(v) for v in value
    ]


def _raw_shapes(raw: RawBatch) -> dict[str, str]:
    """Returns the shapes of the largest arrays: the image and the fields that move with it."""
    arrays = raw.objects | raw.planes
    moving = [field for field in fields_in(arrays) if field.geometry]
    named = {"packed_" * ("planes" in f.shape) + f.name: arrays[f.name] for f in moving}
    if raw.mask_tiles:
        named |= {"mask_tile_index": raw.mask_tiles.index, "mask_tiles": raw.mask_tiles.tiles}
    return _shapes({"image": raw.image} | named)


def _shapes(fields: Mapping[str, Any]) -> dict[str, str]:
    extras = {f"extras.{name}": value for name, value in fields.get("extras", {}).items()}
    return {
        name: _to_text(value.dtype, *value.shape)
        for name, value in {**fields, **extras}.items()
        if hasattr(value, "shape") and not name.startswith("_")
    }


def _to_text(dtype: Any, *shape: object) -> str:
    return f"{np.dtype(dtype).name}[{','.join(map(str, shape))}]"

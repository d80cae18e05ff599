"""Lists the settings on which all hosts must agree before they take a step together."""

import dataclasses
from typing import Any

from jaxdet_input._src.host.agreement import check_agreement, hash_computation
from jaxdet_input._src.host.placement import Placement
from jaxdet_input._src.host.steps import Steps
from jaxdet_input._src.ops.color import RGBtoGray
from jaxdet_input._src.pipeline.options import Options
from jaxdet_input._src.pipeline.state import StreamIdentity
from jaxdet_input._src.sampling.order import Span


def check_hosts(
    identity: StreamIdentity, options: Options, steps: Steps, placement: Placement, span: Span
) -> None:
    """Checks that all hosts have the same settings, and the same `span` left to deliver."""
    order, rows, _, loading, output = options
    is_gray = any(isinstance(op, RGBtoGray) for op in output.augment)
    is_gray |= output.resize._is_gray and not output.pad_after_normalize
    channels = (1 if is_gray else 3) + rows.num_additional_channels
    settings = dataclasses.asdict(identity) | {
        "normalize": hash_computation(output.normalize, (*rows.largest_shape, channels)),
        "batch_size": order.batch_size,
        "remainder": order.remainder,
        "on_error": loading.on_error,
        "max_skipped_share": loading.max_skipped_share,
        "the layout": placement.summary,
        "the last position": span.stop,
        "canvas": steps.row_format.canvas,
        "max_input_boxes": steps.row_format.slots,
        "the optional fields": [*rows.optional_fields, output.retain_original_image],
        "the slots and tiles that are sent": [*steps.rooms.ordinary, *steps.rooms.crowded],
        "the fingerprint of the sizes and buckets": steps.planner and steps.planner.fingerprint,
    }
    position: Any = span.start
    if span.windows:
        position = f"{span.start} (window from {span.windows.around(span.start).start})"
    check_agreement(placement.mesh, settings, position)

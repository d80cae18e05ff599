"""Lists the settings on which all hosts must agree before they take a step together."""

import dataclasses
import json
import threading
from collections.abc import Callable
from typing import Any

from jaxdet_input._src.core.messages import LOG
from jaxdet_input._src.host.agreement import check_agreement
from jaxdet_input._src.host.placement import Placement
from jaxdet_input._src.host.steps import Steps
from jaxdet_input._src.pipeline.fingerprints import hash_values
from jaxdet_input._src.pipeline.options import Options
from jaxdet_input._src.pipeline.state import States
from jaxdet_input._src.sampling.order import Span

_RECIPE_PARTS = ("recipe", "normalize", "ops", "views", "classes", "content", "keypoints")


def check_hosts(
    states: States, options: Options, steps: Steps, placement: Placement, span: Span
) -> None:
    """Checks that all hosts have the same settings, and the same `span` left to deliver."""
    order, rows, _, loading, output = options
    recipe = states.recipe.parts
    settings = dataclasses.asdict(states.identity) | {
        **{name: recipe.get(name) for name in _RECIPE_PARTS},
        "batch_size": order.batch_size,
        "remainder": order.remainder,
        "on_error": loading.on_error,
        "max_skipped_share": loading.max_skipped_share,
        "the layout": placement.summary,
        "the last position": span.stop,
        "canvas": steps.row_format.canvas,
        "max_input_boxes": steps.row_format.slots,
        "the optional fields": [*rows.optional_fields, output.retain_original_image],
        "the type of segmentation maps": steps.row_format.map_dtype.__name__,
        "the slots and tiles that are sent": [*steps.rooms.ordinary, *steps.rooms.crowded],
        "the fingerprint of the sizes and buckets": steps.planner and steps.planner.fingerprint,
    }
    position: Any = span.start
    if span.windows:
        position = f"{span.start} (window from {span.windows.around(span.start).start})"
    if span.point:
        point = json.dumps(span.point, sort_keys=True, default=str)
        position = f"{span.start} (stream at {hash_values(point)})"
    check_agreement(placement.mesh, settings, position)


def warning_off_thread(program: Callable[[Any], Any], thread: int) -> Callable[[Any], Any]:
    """Returns the program, which logs once if another thread launches it."""
    is_logged = False

    def launch(raw: Any) -> Any:
        nonlocal is_logged
        if threading.get_ident() != thread and not is_logged:
            is_logged = True
            LOG.warning(
                "A background thread launches the device program, but the hosts of a pod must "
                "launch programs in the same order. Leave out Grain's prefetch, or prefetch "
                "to_iter_dataset(transform=False) and call pipeline.transform after it."
            )
        return program(raw)

    return launch

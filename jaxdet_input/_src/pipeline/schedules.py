"""Finds the schedules that do not fit a run, as when a recipe for 100 epochs is cut to 10."""

from collections.abc import Iterator

from jaxdet_input._src.host.partners import Partners
from jaxdet_input._src.ops.host_inputs import Window


def schedule_mistakes(partners: Partners) -> Iterator[str]:
    """Yields a warning for each schedule that has no length, or switches after the data ends."""
    order = partners.order
    for window in dict.fromkeys(each for each in partners.host_inputs if isinstance(each, Window)):
        unit, edges = "epoch" if window.in_epochs else "position", window.edges(order.epoch_length)
        if window.start == window.stop:
            yield (
                f"A Schedule never runs its ops, since it starts and stops at {unit} "
                f"{window.start:.12g}. For a short run of a recipe, lower final_epochs too."
            )
        elif max(edges) > order.length:
            late = window.start if edges[0] > order.length else window.stop
            yield (
                f"A Schedule switches at {unit} {late:.12g}, after the data has ended. If you "
                "changed num_epochs, move the switch too, or give num_epochs to the recipe."
            )

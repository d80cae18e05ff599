"""Lists how a source was made, for `describe`."""

from typing import Any

from jaxdet_input._src.describe.description import HasStages, Stage


def source_stages(source: Any) -> list[Stage]:
    """Returns the stages that a source reports, or else one that names its type."""
    if isinstance(source, HasStages):
        return source._stages()
    return [Stage("source", {"type": type(source).__name__}, size=len(source))]

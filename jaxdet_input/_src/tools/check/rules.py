"""What a check asks of each record."""

import dataclasses

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.forms import Keypoints
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.host.annotations import ObjectChecker
from jaxdet_input._src.host.options import Extras
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.pipeline.pipeline import Pipeline, host_of


@dataclasses.dataclass(frozen=True)
class Rules:
    """A pipeline's settings. Where one is None, the records may have it as they like.

    Attributes:
        optional_fields: Those that are asked for. None asks for all that a record has.
        hierarchy: The label map, if labels are expanded by it.
        obstacle: Why the pipeline cannot start. What follows from its sample is then unknown.
    """

    checker: ObjectChecker
    optional_fields: tuple[str, ...] | None = None
    max_boxes: int | None = None
    num_additional_channels: int | None = None
    merges_boxes: bool = False
    drop_crowd: bool = False
    hierarchy: LabelMap | None = None
    canvas: Size | None = None
    keypoints: Keypoints | None = None
    object_extras: Extras = dataclasses.field(default_factory=dict)
    image_extras: Extras = dataclasses.field(default_factory=dict)
    obstacle: str = ""

    @classmethod
    def of_config(cls, pipeline: Pipeline) -> "Rules":
        """Returns just what this pipeline asks."""
        host = host_of(pipeline)
        names = (
            "optional_fields",
            "max_boxes",
            "num_additional_channels",
            "drop_crowd",
            "hierarchy",
        )
        asked = {name: getattr(host.options, name) for name in names}
        try:
            _, row_format = host.sample, host.row_format  # The sample refuses a wrong label map.
            settled = ("canvas", "keypoints", "object_extras", "image_extras")
            asked |= {name: getattr(row_format, name) for name in settled}
        except DataError as error:
            asked["obstacle"] = str(error)
        return cls(host.checker, merges_boxes=pipeline.merge_multiple_boxes, **asked)

    @classmethod
    def of_data(cls, pipeline: Pipeline) -> "Rules":
        """What a pipeline would ask that wants all there is, and has room for it."""
        host = host_of(pipeline)
        try:
            sample = host.sample
        except DataError as error:
            return cls(host.checker, obstacle=str(error))
        if not sample.keypoint_counts:
            return cls(host.checker)
        return cls(host.checker, keypoints=sample.keypoints(Keypoints(), host.source.label_map))

    def asks_for(self, field: str, example: Example) -> bool:
        """Whether one of the `OPTIONAL_FIELDS` is to be checked in this example."""
        if self.optional_fields is not None:
            return field in self.optional_fields
        stored = getattr(example, field)
        return field in example.faults or (stored is not None and len(stored) > 0)

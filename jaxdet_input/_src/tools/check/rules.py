"""What a check asks of each record."""

import dataclasses

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.core.forms import Keypoints
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.host.annotations import ObjectChecker
from jaxdet_input._src.host.rows import Extras
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.pipeline.pipeline import Pipeline


@dataclasses.dataclass(frozen=True)
class Rules:
    """A pipeline's settings. Where one is None, the records may have it as they like.

    Attributes:
        fields: The optional fields that are asked for. None asks for all that a record has.
        hierarchy: The label map, if labels are expanded by it.
        obstacle: Why the pipeline cannot start. What follows from its sample is then unknown.
    """

    checker: ObjectChecker
    fields: tuple[str, ...] | None = None
    max_boxes: int | None = None
    num_additional_channels: int | None = None
    merges_boxes: bool = False
    drops_crowds: bool = False
    hierarchy: LabelMap | None = None
    canvas: Size | None = None
    keypoints: Keypoints | None = None
    object_extras: Extras = dataclasses.field(default_factory=dict)
    image_extras: Extras = dataclasses.field(default_factory=dict)
    obstacle: str = ""

    @classmethod
    def of_config(cls, pipeline: Pipeline) -> "Rules":
        """Just what this pipeline asks."""
        plan = pipeline._plan
        asked = {
            "masks": pipeline.masks,
            "keypoints": pipeline.keypoints,
            "scores": pipeline.use_multiclass_scores,
            "additional_channels": pipeline.num_additional_channels,
            "image_labels": pipeline.image_labels,
            "extras": pipeline.extras,
        }
        rules = cls(
            plan.checker,
            tuple(name for name in OPTIONAL_FIELDS if asked[name]),
            pipeline.max_boxes,
            pipeline.num_additional_channels,
            pipeline.merge_multiple_boxes,
            pipeline.drop_crowd,
            plan.label_map if pipeline.expand_labels_hierarchy else None,
        )
        try:
            _, row_format = plan._sample, plan.row_format  # The survey refuses a wrong label map.
        except DataError as error:
            return dataclasses.replace(rules, obstacle=str(error))
        names = ("canvas", "keypoints", "object_extras", "image_extras")
        return dataclasses.replace(rules, **{name: getattr(row_format, name) for name in names})

    @classmethod
    def of_data(cls, pipeline: Pipeline) -> "Rules":
        """What a pipeline would ask that wants all there is, and has room for it."""
        plan = pipeline._plan
        try:
            sample = plan._sample
        except DataError as error:
            return cls(plan.checker, obstacle=str(error))
        if not sample.keypoint_counts:
            return cls(plan.checker)
        return cls(plan.checker, keypoints=sample.keypoints(Keypoints(), plan.label_map))

    def asks_for(self, field: str, example: Example) -> bool:
        """Whether one of the `OPTIONAL_FIELDS` is to be checked in this example."""
        if self.fields is not None:
            return field in self.fields
        stored = getattr(example, field)
        return field in example.faults or (stored is not None and len(stored) > 0)

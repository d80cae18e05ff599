"""The settings that `check` applies to each record."""

from collections.abc import Sized

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.forms import Keypoints
from jaxdet_input._src.host.rows import RowFormat
from jaxdet_input._src.host.steps import Steps
from jaxdet_input._src.pipeline.pipeline import Pipeline, host_of

# A record may use their keys for extras of any type, so only a pipeline's settings ask for them.
_ALSO_EXTRAS = ("track_ids", "context_features")


class Rules:
    """The settings of a pipeline that records are checked against.

    Data without a config is checked as by a pipeline that asks for every field, and has room for
    every image and object.

    Attributes:
        optional_fields: The fields to check. None stands for all that a record has.
        row_format: The static shapes. None without a config, or if the pipeline cannot start.
        steps: The buckets and what is sent of a row. None if `row_format` is.
        start_error: Why the pipeline cannot start, if it cannot.
    """

    def __init__(self, pipeline: Pipeline, *, has_config: bool) -> None:
        host = host_of(pipeline)
        self.checker, self.options = host.checker, host.options
        self.merges_boxes = pipeline.merge_multiple_boxes
        self.optional_fields = host.options.optional_fields if has_config else None
        self.max_boxes = pipeline.max_boxes if has_config else None
        self.row_format: RowFormat | None = None
        self.steps: Steps | None = None
        self.keypoints: Keypoints | None = None
        self.start_error = ""
        try:
            sample = host.sample  # It refuses a wrong label map.
            if has_config:
                self.row_format, self.keypoints = host.row_format, host.row_format.keypoints
                self.steps = host.steps
            elif sample.keypoint_counts:
                self.keypoints = sample.keypoints(Keypoints(), host.source.label_map)
        except DataError as error:
            self.start_error = str(error)

    def asks_for(self, field: str, example: Example) -> bool:
        """Tells whether to check one of the `OPTIONAL_FIELDS` in this example."""
        if self.optional_fields is not None:
            return field in self.optional_fields
        if field in _ALSO_EXTRAS:
            return False
        stored = getattr(example, field)
        is_empty = stored is None or (isinstance(stored, Sized) and not len(stored))
        return field in example.faults or not is_empty

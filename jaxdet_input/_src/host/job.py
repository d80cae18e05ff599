"""The loading of one row."""

import collections
import dataclasses

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.ops.host_inputs import Partner


@dataclasses.dataclass(slots=True)
class Job:
    """A row and its record, which is -1 for padding. The other fields say how it went.

    Attributes:
        has_objects: Whether the record has one that the label map knows.
        counts: What had to change, by the kinds of a `Tally`.
    """

    row: int
    index: int
    partner: Partner | None = None
    source_id: str = ""
    has_objects: bool = False
    counts: dict[str, int] = dataclasses.field(default_factory=lambda: collections.defaultdict(int))
    error: DataError | None = None

    @property
    def requires_objects(self) -> bool:
        """Whether a record without any is to be drawn again."""
        return self.partner is not None and self.partner.with_objects

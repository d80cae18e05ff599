"""Class names, and the dataset's own ids for them."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import numpy.typing as npt

Relatives = Mapping[int, tuple[int, ...]]


@dataclasses.dataclass(frozen=True)
class LabelMap:
    """Relates labels, which count from zero, to class names and to the dataset's ids.

    A label is the id minus one. A gap in the ids stays a gap, with an empty name.

    >>> label_map = LabelMap(("cat", "", "dog"))
    >>> label_map.label_of("dog"), label_map.to_ids([2, 0, -1]).tolist()
    (2, [3, 1, -1])

    Attributes:
        names: The name of each label.
        aliases: Labels by other texts that records may use, such as `/m/01g317` for `person`.
        keypoint_names: The name of each keypoint, by its id. Classes share one numbering.
        ancestors: For a label, those of the classes that it is a kind of.
        descendants: For a label, those of its kinds.
    """

    names: tuple[str, ...]
    aliases: Mapping[str, int] = dataclasses.field(default_factory=dict, repr=False, hash=False)
    keypoint_names: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    ancestors: Relatives = dataclasses.field(default_factory=dict, repr=False, hash=False)
    descendants: Relatives = dataclasses.field(default_factory=dict, repr=False, hash=False)

    @property
    def num_classes(self) -> int:
        """The highest id."""
        return len(self.names)

    def label_of(self, text: str) -> int | None:
        """The label that a record's class text stands for, or None."""
        return self._labels.get(text)

    def to_ids(self, labels: npt.ArrayLike) -> np.ndarray:
        """The dataset's own ids of `labels`. The -1 of empty slots stays -1."""
        labels = np.asarray(labels)
        return np.where(labels < 0, -1, labels + 1)

    @functools.cached_property
    def _labels(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.names) if name} | dict(self.aliases)

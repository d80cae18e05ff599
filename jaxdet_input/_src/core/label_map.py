"""Class names, and the dataset's own ids for them."""

import dataclasses
import functools
import unicodedata
from collections.abc import Mapping

import numpy as np
import numpy.typing as npt

Relatives = Mapping[int, tuple[int, ...]]
ClassId = int | str

_MAX_SPARSE_ID = 100_000


@dataclasses.dataclass(frozen=True)
class LabelMap:
    """Relates labels, which count from 0, to class names and to the dataset's own class ids.

    You usually take it from `source.label_map`. Wherever a `label_map` is an argument, a list of
    names or the path of a `.pbtxt` file will do as well, so you seldom need to build one.

    A label is the class id minus one, unless `ids` says otherwise. A gap in the ids stays a gap,
    with an empty name.

    **Label map files.** A `.pbtxt` file is a label map of the TensorFlow Object Detection API. A
    class is named by its item's `display_name`, or else by its `name`, and records may use either.
    An item with the id 0 stands for the background, and is passed over. An object that has that
    item's name is an error even with `unknown_classes="drop"`, unless the name says `background`.

    Args:
        names: The name of each label, in order.
        aliases: Labels by other texts that records may use, such as `/m/01g317` for `person`.
        keypoint_names: The name of each keypoint, by its id. All classes share one numbering.
        ancestors: For a label, the labels of the classes that it is a kind of.
        descendants: For a label, the labels of the classes that are kinds of it.
        ids: The id of each label, for a dataset whose ids do not count from 1. They may be text.
        keypoint_flips: For a keypoint's name, the name of its mirror image, if the dataset declares
            that.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> source.label_map
        LabelMap(names=('circle', 'square', 'triangle'))

        This dataset has the ids 1 and 3.

        >>> label_map = jdi.LabelMap(("cat", "", "dog"))
        >>> label_map.num_classes, label_map.label_of("dog"), label_map.to_ids([0, 2]).tolist()
        (3, 2, [1, 3])
    """

    names: tuple[str, ...]
    aliases: Mapping[str, int] = dataclasses.field(default_factory=dict, repr=False, hash=False)
    keypoint_names: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    ancestors: Relatives = dataclasses.field(default_factory=dict, repr=False, hash=False)
    descendants: Relatives = dataclasses.field(default_factory=dict, repr=False, hash=False)
    ids: tuple[ClassId, ...] = dataclasses.field(default=(), repr=False)
    keypoint_flips: Mapping[str, str] = dataclasses.field(
        default_factory=dict, repr=False, hash=False
    )
    # What a file calls its id 0, unless that is plainly the background. No object may have it.
    _zero_names: tuple[str, ...] = dataclasses.field(default=(), repr=False, compare=False)

    @property
    def num_classes(self) -> int:
        """The number of labels, gaps included, which is the highest label plus one."""
        return len(self.names)

    def label_of(self, text: str) -> int | None:
        """Looks up the label of a class by its name.

        Args:
            text: A class's name or one of its `aliases`, spelled exactly.

        Returns:
            The label, or None if no class has that name.
        """
        return self._labels.get(text)

    def to_ids(self, labels: npt.ArrayLike) -> np.ndarray:
        """Converts labels to the dataset's own class ids, as a results file needs them.

        Args:
            labels: Labels of any shape, such as `Batch.labels` or a model's predictions.

        Returns:
            A NumPy array of the same shape, with the dtype `object` if any id is text. The label -1
            of padding stays -1. If `ids` is set, a label beyond it also gives -1.

        Examples:
            >>> label_map = jdi.LabelMap(("cat", "dog"), ids=(17, 18))
            >>> label_map.to_ids([[1, 0, -1]]).tolist()
            [[18, 17, -1]]
        """
        labels = np.asarray(labels)
        if not self.ids:
            return np.where(labels < 0, -1, labels + 1)
        is_text = any(isinstance(id_, str) for id_ in self.ids)
        ids = np.array([*self.ids, -1], object if is_text else np.int64)
        # A model may have more classes than the dataset. Those have no id.
        return ids[np.where((labels < 0) | (labels >= len(self.ids)), -1, labels).astype(int)]

    @functools.cached_property
    def _labels(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.names) if name} | dict(self.aliases)


def normalize_name(name: str) -> str:
    """Normalizes Unicode and white space, so that class names that look alike are equal.

    >>> normalize_name(" cafe\\u0301\\xa0noir") == "caf\\xe9 noir"
    True
    """
    return " ".join(unicodedata.normalize("NFC", name).split())


def numbered(names: Mapping[ClassId, str]) -> LabelMap:
    """Builds a label map from a dataset's class names by id.

    >>> numbered({1: "a", 3: "b"}).names, numbered({0: "a", 2: "b"}).to_ids([0, 2]).tolist()
    (('a', '', 'b'), [0, 2])
    """
    numbers = [id_ for id_ in names if isinstance(id_, int) and 0 <= id_ <= _MAX_SPARSE_ID]
    if len(numbers) < len(names):
        ids = sorted(names, key=lambda id_: (isinstance(id_, str), id_))
    else:
        ids = [*range(0 if 0 in names else 1, max(numbers, default=0) + 1)]
    counts_from_one = ids == [*range(1, len(ids) + 1)]
    in_order = tuple(names.get(id_, "") for id_ in ids)
    return LabelMap(in_order, ids=() if counts_from_one else tuple(ids))


@dataclasses.dataclass(frozen=True, eq=False)
class Relabeling:
    """Maps the labels that a dataset stores to those of the label map in use."""

    stored_names: tuple[str, ...]
    label_map: LabelMap
    table: np.ndarray

    @classmethod
    def of(
        cls, own: LabelMap, given: LabelMap | None, *, has_ids: bool = True, is_named: bool = True
    ) -> "Relabeling":
        """Matches the classes of a dataset to those that the user gave.

        Args:
            has_ids: Whether `to_ids` must keep leading to the ids of `own`.
            is_named: Whether to match by name, or else by position.
        """
        if given is None:
            return cls(own.names, own, np.arange(own.num_classes))
        if not is_named:
            count = max(own.num_classes, given.num_classes)
            own = LabelMap(tuple(map(str, range(count))), ids=tuple(range(count)))
        labels = {normalize_name(name): label for name, label in given._labels.items()}
        found = [given._labels.get(name, labels.get(normalize_name(name))) for name in own.names]
        if not is_named or given.names == own.names:  # Names need not be distinct.
            found = [i if i < given.num_classes else None for i in range(own.num_classes)]
        own_ids = own.to_ids(range(own.num_classes)).tolist()
        ids = {label: id_ for label, id_ in zip(found, own_ids, strict=True) if label is not None}
        if has_ids and given.to_ids(list(ids)).tolist() != list(ids.values()):
            all_ids = tuple(ids.get(label, -1) for label in range(given.num_classes))
            given = dataclasses.replace(given, ids=all_ids)
        if own.keypoint_names and not given.keypoint_names:
            given = dataclasses.replace(given, keypoint_names=own.keypoint_names)
        if own.keypoint_flips and not given.keypoint_flips:
            given = dataclasses.replace(given, keypoint_flips=own.keypoint_flips)
        return cls(own.names, given, np.array([-1 if i is None else i for i in found], np.int64))

    def objects(self, stored: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        """Returns an example's `labels` and `unknown_names`, given its stored labels."""
        labels = self.table[stored]
        pairs = zip(stored.tolist(), labels.tolist(), strict=True)
        return labels, tuple(self.stored_names[own] for own, label in pairs if label < 0)

    def known(self, stored: np.ndarray) -> list[int]:
        """Maps stored labels, leaving out the classes that the label map lacks."""
        return [label for label in self.table[stored].tolist() if label >= 0]

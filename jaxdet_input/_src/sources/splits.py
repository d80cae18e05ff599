"""Chooses among a dataset's splits."""

import dataclasses
import itertools
import posixpath
import re
from collections.abc import Collection
from typing import Any, Self

from jaxdet_input._src.core.errors import DamagedFileError, DataError, listing
from jaxdet_input._src.core.messages import warn

_VALIDATION = ("val", "valid", "validation", "eval")
# What else a config's split may be called, in the order of preference.
_STAND_INS = {"train": ("training", "trainval"), "eval": ("evaluation", "test", "testing")}
_WORDS = ("train", "training", "trainval", *_VALIDATION, "minival", *_STAND_INS["eval"])
_WORD = re.compile(rf"(?<![a-z])({'|'.join(_WORDS)})(?:set)?(?![a-z])")
_WORD_START = re.compile(r"(?<![a-z])(train|e?val|test)")


class SplitIfAny(str):
    """A config's `train` or `eval`: a split that is chosen only if the annotations have it."""


class TfdsSplit(str):
    """The text of a split that TFDS made as an object, as `tfds.even_splits` does."""

    instruction: Any

    @classmethod
    def of(cls, instruction: Any) -> Self:
        split = cls(instruction)
        split.instruction = instruction
        return split


@dataclasses.dataclass
class Report:
    """What opening a dataset has to say, besides its faults.

    Attributes:
        warnings: What the user must hear at once.
        decisions: Where the files allowed several readings, the one taken, and the evidence.
        no_random_access: Why the source can only be read in sequence, if so.
        damage: For a tool that reads what it can, the errors of the files that it cannot.
    """

    warnings: list[str] = dataclasses.field(default_factory=list)
    decisions: list[str] = dataclasses.field(default_factory=list)
    no_random_access: str = ""
    damage: list[str] | None = None

    def add_damage(self, message: str) -> None:
        """Raises the error of a damaged file, unless a tool collects those."""
        if self.damage is None:
            raise DamagedFileError(message) from None
        self.damage.append(message)

    def issue_warnings(self) -> None:
        """Warns the caller of whoever calls this."""
        for message in dict.fromkeys(self.warnings):
            warn(message, stacklevel=3)


def is_split_name(name: str) -> bool:
    """Tells whether a name is nothing but the usual word for a split."""
    return name.lower() in _WORDS


def has_word(name: str, word: str) -> bool:
    """Tells whether `word` occurs in `name` with no lower-case letter next to it.

    >>> has_word("instances_train2017.json", "train"), has_word("trainval", "train")
    (True, False)
    """
    return bool(re.search(rf"(?<![a-z]){re.escape(word)}(?![a-z])", name))


def splits_in(name: str) -> list[str]:
    """Returns the splits that a path names.

    A folder that is called just that decides, the outermost first. Otherwise the last part with
    such a word in it does.

    >>> splits_in("train_test/val/train/test_track"), splits_in("a_train/b_val")
    (['val'], ['val'])
    """
    parts = name.lower().split("/")
    exact = [part for part in parts if is_split_name(part)]
    return exact[:1] or next(filter(None, map(_WORD.findall, parts[::-1])), [])


def split_of(file: str) -> str:
    """Returns the word for a file's split, from its name or its two nearest folders', if any.

    >>> split_of("/data/Test/labels/boxes.csv"), split_of("/train/a/b/c.tar")
    ('test', '')
    """
    nearest_first = file.split("/")[:-4:-1]
    return next((words[0] for part in nearest_first if (words := splits_in(part))), "")


def without_split(path: str) -> str:
    """Returns a path in lower case, less its words for splits."""
    return _WORD.sub("", path.lower())


def other_splits(name: str) -> list[str]:
    """Returns the names that the other splits of `name` would have.

    >>> "data/test_labels.csv" in other_splits("data/train_labels.csv"), other_splits("all.csv")
    (True, [])
    """
    words = ("train", *_VALIDATION, "test")
    any_word = re.compile(rf"(?<![a-z])({'|'.join(words)})(?![a-z])")
    return [other for word in words if (other := any_word.sub(word, name)) != name]


def matching(names: Collection[str], split: str | None) -> list[str]:
    """Returns the names of files, folders or splits that belong to `split`, which may be none."""
    words = [] if split is None else [split, *(_VALIDATION if split in _VALIDATION else ())]
    if isinstance(split, SplitIfAny):
        words += _STAND_INS.get(split, ())
    # A folder that all the names are in tells them apart least.
    shared = posixpath.commonprefix([posixpath.dirname(name).split("/") for name in names])
    for word, skipped in itertools.product(words, (len(shared), 0)):
        if word in names:
            return [word]
        own = {name: name.split("/", skipped)[-1] for name in names}
        if chosen := [name for name in names if _belongs(own[name], word.lower())]:
            return chosen
    return []


def choose(names: Collection[str], split: str | None, where: str, report: Report) -> list[str]:
    """Returns the names that belong to `split`, or all if none is asked for or may be.

    Raises:
        DataError: If the user named a split that is not there.
    """
    if not (chosen := matching(names, split)):
        if split is not None and not isinstance(split, SplitIfAny):
            hint = " Only TFDS has slices; jdi.split divides any source." if "[" in split else ""
            raise DataError(f"{where} has no split {split!r}. Found: {listing(names)}.{hint}")
        report.warnings += _about_reading_all(names, split, where)
        return list(names)
    taken = {word for name in chosen for word in _WORD.findall(name.lower())}
    if isinstance(split, SplitIfAny) and not taken & {split, *_VALIDATION}:
        said = f"{where} has no split {split!r}, so {listing(chosen, 3)} stands in for it."
        overlaps = "trainval" in taken and matching(names, "val")
        if overlaps:
            report.warnings.append(f"{said} That includes the validation data, {overlaps[0]}.")
        else:
            report.decisions.append(said)
    return chosen


def _belongs(name: str, word: str) -> bool:
    return word in splits_in(name) if word in _WORDS else has_word(name.lower(), word)


def _about_reading_all(names: Collection[str], split: str | None, where: str) -> list[str]:
    """Returns a warning if all the names together are another split than `split`, or several."""
    if split is not None and (others := [name for name in names if splits_in(name)]):
        return [
            f"{where} has no split {split!r}, so all of it is read in its place, with "
            f"{listing(others, 3)}. Name other data for {split}, or choose with split=."
        ]
    splits = {word for name in names for word in _WORD_START.findall(name.lower())}
    if len(names) < 2 or len(splits) < 2:
        return []
    return [
        f"{where} holds several splits ({listing(sorted(splits))}), and all are read as one "
        "dataset. Pass split=, or a pattern, to choose one."
    ]

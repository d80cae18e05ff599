"""Chooses among a dataset's splits."""

import re
from collections.abc import Collection

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.messages import warn

_VALIDATION = ("val", "valid", "validation", "eval")
_SPLIT = re.compile(r"(?<![a-z])(train|e?val|test)")


class SplitIfAny(str):
    """A config's `train` or `eval`: a split that is chosen only if the annotations have it."""


def has_word(name: str, word: str) -> bool:
    """Tells whether `word` occurs in `name` with no lower-case letter next to it.

    >>> has_word("instances_train2017.json", "train"), has_word("trainval", "train")
    (True, False)
    """
    return bool(re.search(rf"(?<![a-z]){re.escape(word)}(?![a-z])", name))


def other_splits(name: str) -> list[str]:
    """Returns the names that the other splits of `name` would have.

    >>> "data/test_labels.csv" in other_splits("data/train_labels.csv"), other_splits("all.csv")
    (True, [])
    """
    words = ("train", *_VALIDATION, "test")
    any_word = re.compile(rf"(?<![a-z])({'|'.join(words)})(?![a-z])")
    return [other for word in words if (other := any_word.sub(word, name)) != name]


def choose(names: Collection[str], split: str | None, where: str) -> list[str]:
    """Returns the names of files, folders or splits that belong to `split`."""
    words = [] if split is None else [split, *(_VALIDATION if split in _VALIDATION else ())]
    if isinstance(split, SplitIfAny):
        words += ["test"] if split == "eval" else ["training", "trainval"]
    for word in words:
        if word in names:
            return [word]
        if chosen := [name for name in names if has_word(name.lower(), word.lower())]:
            return chosen
    if split is not None and not isinstance(split, SplitIfAny):
        raise DataError(f"{where} has no split {split!r}. Found: {listing(names)}.")
    warn_if_mixed([name.lower() for name in names], where)
    return list(names)


def warn_if_mixed(names: Collection[str], where: str) -> None:
    """Warns if the names are of several splits."""
    if len(names) > 1 and len(splits := {s for name in names for s in _SPLIT.findall(name)}) > 1:
        warn(
            f"{where} holds several splits ({listing(sorted(splits))}), and all are read as "
            "one dataset. Pass split=, or a pattern, to choose one.",
            stacklevel=5,
        )

"""Reads `split: {train: 0.9, val: 0.1}`, and keeps the two splits of a config from overlapping.

In a `Config.source`, the mapping is `shares`, and a section's choice among its names is `part`.
`split` is always the dataset's own split.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxdet_input._src.config.base import Config, Deferred, inherited_keys, value_of
from jaxdet_input._src.core.errors import ConfigError, listing, located
from jaxdet_input._src.sources.derived.split import split
from jaxdet_input._src.sources.protocol import Source
from jaxdet_input._src.sources.splits import SplitIfAny, matching


class _Division(NamedTuple):
    paths: Any
    split: str | None
    shares: dict[str, float] | None
    seed: int


def part_of(source: Source, config: Config) -> Source:
    """Returns the config's part of a source, or all of it if there are no shares."""
    if not (shares := value_of(config.source, "shares")):
        return source
    named, seed = value_of(config.source, "part"), value_of(config.source, "split_seed") or 0
    found = [named] if named in shares else matching(shares, named or SplitIfAny(config.split))
    with located(str(config.path)):
        if len(found) != 1:
            raise ConfigError(
                f"split has the parts {listing(shares)}, but {named or config.split!r} is not one. "
                f"Name the part in the {config.split} section, as in source: {{split: NAME}}."
            )
        return split(source, shares, seed=seed)[found[0]]


def has_shares(source: Deferred) -> bool:
    """Tells whether a source, or any source of its mix, is divided."""
    return any("shares" in each for each in _leaves(source))


def check_divisions(train: Deferred, evaluation: Deferred, file: str) -> None:
    """Raises a `ConfigError` if the splits divide the same data differently, or only one does."""
    leaves = [[*_leaves(source)] for source in (train, evaluation)]
    keys = {key for own in leaves for each in own for key in each}
    if "shares" not in keys:
        if "split_seed" in keys:
            raise ConfigError(f"{file} has a split_seed, but no shares under split.")
        return
    for ours in map(_division, leaves[0]):
        for theirs in map(_division, leaves[1]):
            common = [path for path in ours.paths if path in theirs.paths]
            if common and (ours.shares or theirs.shares) and _may_overlap(ours, theirs):
                raise ConfigError(
                    f"{file}: train and eval both read {common[0]}, but do not divide it alike, so "
                    "eval would have training records. Give it the same shares and split_seed in "
                    "both."
                )


def _leaves(source: Deferred) -> Iterator[Deferred]:
    """Yields the source, or each source of its mix with the keys that it inherits."""
    if "mix" not in source:
        yield source
        return
    for entry in source["mix"]():
        yield from _leaves(inherited_keys(source) | entry)


def _division(source: Deferred) -> _Division:
    path, shares = value_of(source, "path"), value_of(source, "shares")
    own_split = value_of(source, "split") or ("train" if shares else None)
    paths = path if isinstance(path, list) else [path]
    return _Division(paths, own_split, shares, value_of(source, "split_seed") or 0)


def _may_overlap(first: _Division, second: _Division) -> bool:
    names = first.split, second.split
    are_other_splits = all(name and name.isidentifier() for name in names) and len({*names}) == 2
    return first != second and not are_other_splits

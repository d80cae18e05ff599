"""Divides a source into parts for training and validation."""

import functools
import itertools
import math
from collections.abc import Mapping

import numpy as np

from jaxdet_input._src.core.arguments import Share, checked
from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.sampling.hashing import derive, root_key
from jaxdet_input._src.sources.derived.part import Part
from jaxdet_input._src.sources.derived.source import DerivedSource, as_derived
from jaxdet_input._src.sources.protocol import Source


def split(
    source: Source, shares: Mapping[str, float], *, seed: int = 0
) -> dict[str, DerivedSource]:
    """Divides a source at random into parts, such as a training and a validation set.

    The parts are disjoint, cover the source, and have at least one record each. Records are picked
    by a hash of their index and of `seed`, so nothing is read, and every host and every run gets
    the same parts.

    **When to use `select` instead.** Records that are added at the end of the source move few of
    the others to another part, but records added anywhere else move many. Similar images, such as
    the frames of one video, also land in different parts. In both cases, divide the records by
    their ids with `select`.

    **Mixes.** Each source of a mix is divided by itself, and keeps its weight. If the same images
    are in two of the sources, divide first and mix afterwards.

    Args:
        source: A source with random access.
        shares: Each part's name and its share of the records. The shares must add up to 1.
        seed: Picks the records of each part. Keep it when you change the pipeline's seed.

    Returns:
        A dict with a source for each name. A part's records keep their order, and are numbered anew
        from 0. Each part has `label_map`, `source_ids(indices)`, `locate(index)` and
        `origins(indices)`, as the result of `mix` has. `origins` gives the number of each record's
        source in a mix, or 0 if `source` is not a mix.

    Raises:
        ConfigError: If an argument is invalid, or the source has no random access.
        DataError: If there are fewer records than parts.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> parts = jdi.split(source, {"train": 0.9, "val": 0.1})
        >>> len(parts["train"]), len(parts["val"])
        (90, 10)
        >>> parts["val"].source_ids([0, 1, 2])
        ['shapes-7', 'shapes-12', 'shapes-13']
    """
    shares, seed = checked_shares(shares), checked("seed", seed, int)
    derived, names = as_derived(source, "split"), sorted(shares)
    if max(map(len, derived._parts)) < len(names):
        raise DataError(f"split cannot make {len(names)} parts of {len(derived)} records.")

    @functools.cache
    def numbers_of(part: Part) -> np.ndarray:
        """Returns each record's place among `names`. Saved states depend on it."""
        stored = np.arange(len(part)) if part.kept is None else part.kept
        # By a hash of each index, so that records added at the end move few of the others.
        ranks = np.argsort(derive(root_key(seed, "split"), stored), kind="stable")
        numbers = np.empty(len(part), np.int32)
        counts = _counts([shares[name] for name in names], len(part))
        numbers[ranks] = np.repeat(np.arange(len(names)), counts)
        return numbers

    def taken(name: str) -> DerivedSource:
        result = derived._map_parts(lambda part: part.subset(numbers_of(part) == names.index(name)))
        return result._with_step("split", part=name, share=shares[name], seed=seed)

    return {name: taken(name) for name in shares}


def checked_shares(shares: Mapping[str, float]) -> dict[str, float]:
    """Returns the shares as floats, or raises a `ConfigError` unless they make up a whole."""
    example = "like {'train': 0.9, 'val': 0.1}"
    if not isinstance(shares, Mapping) or not all(isinstance(name, str) for name in shares):
        raise ConfigError(f"split takes names and shares, {example}, but got {shares!r:.200}.")
    shares = {name: checked(f"The share of {name!r}", shares[name], Share) for name in shares}
    if not math.isclose(total := sum(shares.values()), 1, abs_tol=1e-6):
        raise ConfigError(f"The shares must add up to 1, {example}, but add up to {total:g}.")
    return shares


def _counts(shares: list[float], size: int) -> np.ndarray:
    """Rounds shares to numbers of records. Where there are enough, each gets at least one."""
    ends = [round(end * size) for end in itertools.accumulate(shares[:-1])]
    counts = np.diff(np.clip([0, *ends, size], 0, size))
    for number in np.flatnonzero(counts == 0) if size >= len(shares) else ():
        counts[counts.argmax()] -= 1
        counts[number] = 1
    return counts

"""Repeats some records, and leaves out others. Each function reads the annotations of all."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdet_input._src.core.arguments import Share, checked
from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.messages import LOG, printable
from jaxdet_input._src.sampling.repeats import FACTOR_ONE, lvis_factor
from jaxdet_input._src.sources.derived.part import Part
from jaxdet_input._src.sources.derived.scan import read_with_progress
from jaxdet_input._src.sources.derived.source import DerivedSource, as_derived
from jaxdet_input._src.sources.protocol import Source, SourceAdapter


def repeat_rare(source: Source, threshold: float = 0.001) -> DerivedSource:
    """Makes a `Pipeline` draw images with rare classes more often, by LVIS's repeat factors.

    A class that is in the share `f` of the images has the factor `max(1, sqrt(threshold / f))`, and
    an image has the largest of its classes' factors. An image with the factor 2.3 comes twice in
    each epoch, and a third time in 3 epochs of 10. Every epoch is as long as the sum of the
    factors, rounded down. In Detectron2, which tosses a coin for each image, epochs differ in
    length.

    Classes are counted over the source that is given. After `drop_empty`, the empty images do not
    count. In a mix, all records count alike, whatever the weights, and the weights still hold
    afterwards. If no class is rare, a warning is logged.

    Args:
        source: A source with random access. The annotations of all its records are read.
        threshold: The share of the images below which a class is rare, above 0 and at most 1.

    Returns:
        A source of the same records, with the same length and indices. The repeats show only in
        what a pipeline draws. The source has `label_map`, `source_ids(indices)`, `locate(index)`
        and `origins(indices)`, as the result of `mix` has. `origins` gives the number of each
        record's source in a mix, or 0 if `source` is not a mix.

    Raises:
        ConfigError: If an argument is invalid, or the source has no random access or already has
            repeat factors.
        DataError: If the source is empty, or a file cannot be read.

    Examples:
        One image in 16 has class 1, which gives it the factor `sqrt(0.25 * 16) = 2`.

        >>> image, box = np.zeros((32, 32, 3), np.uint8), [[0, 0, 1, 1]]
        >>> examples = [jdi.Example(image, box, [label]) for label in [0] * 15 + [1]]
        >>> source = jdi.repeat_rare(examples, threshold=0.25)
        >>> pipeline = jdi.Pipeline(source, batch_size=8, resize=ops.FixedShapeResizer(32, 32))
        >>> len(source), pipeline.describe().facts["examples_per_epoch"]
        (16, 17)
    """
    threshold = checked("threshold", threshold, Share)
    derived = as_derived(source, "repeat_rare")
    if any(part.factors is not None for part in derived._parts):
        raise ConfigError("The source already repeats its rare classes. Use repeat_rare once.")
    classes = {part: part.classes() for part in derived._parts}
    present, counts = np.unique(
        np.concatenate([found.labels for found in classes.values()]), return_counts=True
    )
    by_class = np.array(
        [lvis_factor(n, len(derived), threshold) for n in counts.tolist()], np.int64
    )
    if not (by_class > FACTOR_ONE).any():
        LOG.warning(
            "repeat_rare changes nothing: no class is in less than %g of the %d records. Raise the "
            "threshold.",
            threshold,
            len(derived),
        )

    def repeated(part: Part) -> Part:
        factors, found = np.full(len(part), FACTOR_ONE), classes[part]
        np.maximum.at(factors, found.records, by_class[np.searchsorted(present, found.labels)])
        return dataclasses.replace(part, factors=factors)

    return derived._map_parts(repeated)._with_step("repeat_rare", threshold=threshold)


def drop_empty(source: Source, *, ignore_crowds: bool = False) -> DerivedSource:
    """Keeps the records that have at least one object of a known class.

    Weights and repeat factors still hold for the records that are kept.

    Args:
        source: A source with random access. The annotations of all its records are read.
        ignore_crowds: Whether a record that has only crowds counts as empty, as in Detectron2.

    Returns:
        A source of the records that are kept, numbered anew from 0. It has `label_map`,
        `source_ids(indices)`, `locate(index)` and `origins(indices)`, as the result of `mix` has.
        `origins` gives the number of each record's source in a mix, or 0 if `source` is not a mix.

    Raises:
        ConfigError: If an argument is invalid, or the source has no random access.
        DataError: If no record is left of the source, or of one of the sources of a mix, or if a
            file cannot be read.

    Examples:
        >>> image, box = np.zeros((32, 32, 3), np.uint8), [[0, 0, 1, 1]]
        >>> source = [
        ...     jdi.Example(image, source_id="empty"),
        ...     jdi.Example(image, box, [0], source_id="object"),
        ...     jdi.Example(image, box, [0], is_crowd=[True], source_id="crowd"),
        ... ]
        >>> [example.source_id for example in jdi.drop_empty(source)]
        ['object', 'crowd']
        >>> [example.source_id for example in jdi.drop_empty(source, ignore_crowds=True)]
        ['object']
    """
    ignore_crowds = checked("ignore_crowds", ignore_crowds, bool)

    def stays(part: Part) -> np.ndarray:
        found = part.classes(ignore_crowds)
        return found.is_bad | (np.bincount(found.records, minlength=len(part)) > 0)

    shown = {"ignore_crowds": True} if ignore_crowds else {}
    return _subset(source, stays, "drop_empty", "Is it the right label map?", **shown)


def select(source: Source, predicate: Callable[[Example], Any]) -> DerivedSource:
    """Keeps the records for which `predicate(example)` is true.

    Every record is read during the call. Weights and repeat factors still hold for the records that
    are kept. An exception of the predicate is passed on, with a note that names the record.

    Args:
        source: A source with random access.
        predicate: A function that gets each `Example` once, in order, with its image still encoded.
            It must give the same answers on every host.

    Returns:
        A source of the records that are kept, numbered anew from 0. It has `label_map`,
        `source_ids(indices)`, `locate(index)` and `origins(indices)`, as the result of `mix` has.
        `origins` gives the number of each record's source in a mix, or 0 if `source` is not a mix.

    Raises:
        ConfigError: If `source` is not a source with random access, or `predicate` is not callable.
        DataError: If no record is left of the source, or of one of the sources of a mix, or if a
            file cannot be read.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> circle = source.label_map.names.index("circle")
        >>> with_circles = jdi.select(source, lambda example: circle in example.labels)
        >>> len(source), len(with_circles)
        (100, 50)
    """
    if not callable(predicate):
        raise ConfigError(f"predicate must be a function of an Example, but is {predicate!r:.200}.")

    def stays(part: Part) -> np.ndarray:
        found = np.ones(len(part), bool)
        examples = read_with_progress(
            part.__getitem__, range(len(part)), part.source.default_readers
        )
        for index, example in enumerate(examples):
            if example is None:
                continue
            try:
                found[index] = bool(predicate(example))
            except Exception as error:
                where = SourceAdapter(part).locate(index, example.source_id)
                error.add_note(f"Raised by the predicate on {printable(where)}.")
                raise
        return found

    # By name, since a lambda would keep the source from being pickled.
    name = getattr(predicate, "__name__", type(predicate).__name__)
    return _subset(source, stays, "select", "Check the predicate.", predicate=name)


def _subset(
    source: Source, stays: Callable[[Part], np.ndarray], name: str, hint: str, **shown: Any
) -> DerivedSource:
    def kept(part: Part) -> Part:
        if not len(subset := part.subset(stays(part))):
            raise DataError(f"{part.where}{name} leaves none of {len(part)} records. {hint}")
        return subset

    whole = as_derived(source, name)
    result = whole._map_parts(kept)._with_step(name, **shown)
    LOG.info("%s leaves out %d of %d records.", name, len(whole) - len(result), len(whole))
    return result

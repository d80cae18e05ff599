"""Mixes several sources into one."""

import dataclasses
from collections.abc import Sequence

from jaxdet_input._src.core.arguments import NonNegative, checked
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.label_map_file import as_label_map
from jaxdet_input._src.sources.derived.classes import Renumbering, common_label_map
from jaxdet_input._src.sources.derived.source import DerivedSource, Mixture, as_derived
from jaxdet_input._src.sources.paths import PathLike
from jaxdet_input._src.sources.protocol import Source


def mix(
    sources: Sequence[Source],
    weights: Sequence[float] | None = None,
    *,
    label_map: PathLike | LabelMap | Sequence[str] | None = None,
) -> DerivedSource:
    """Combines sources into one, from which a `Pipeline` draws each in a fixed share.

    The sources take turns evenly, and not at random, so every batch is close to the shares. Each
    source goes through its records without replacement, and then starts over in a fresh order, at
    its own pace. An epoch has as many examples as the sources have together. No record is read
    here.

    **Classes** are matched by name, or by any alias that a label map has for them. The mix's label
    map has the first source's classes, with their labels unchanged, and then the new names of the
    others. Scores, the labels of whole images, segmentation maps, the class hierarchy and named
    keypoints are renumbered to match.

    - If no source has a label map, labels stay as they are.
    - If only some have one, the mix is refused, unless `label_map` says which classes the others
      already follow.
    - Names that differ only in case, spaces, `-` or `_` are refused, unless `label_map` has both of
      them, or has one as an alias of the other.
    - A class that `label_map` lacks is an unknown class. Its objects are an error, or are dropped
      by a pipeline with `unknown_classes="drop"`.

    **How exact the shares are.** In any run of consecutive examples, the count from each of `k`
    sources differs from its share by less than `ceil(log2(k))`. Two sources are thus less than one
    example off. With `Buckets`, that holds for each whole window of examples that is regrouped, and
    not for single batches. A mix keeps its weights when it is filtered, or is part of another mix.

    **Every source counts, however small its share.** A pipeline samples each source to choose its
    default `canvas` and its room for objects, and each source must pass the checks for bad data by
    itself.

    Args:
        sources: A list of sources with random access, mixed or rebalanced ones included.
        weights: A weight for each source. Only their ratios matter, and 0 leaves out a source's
            records, though not its classes. By default the shares follow the sources' sizes, so
            that an epoch is exactly one pass over each source, as evaluation needs.
        label_map: The classes of the mix, as a `LabelMap`, the path of one, or a list of names. By
            default, the classes of all the sources.

    Returns:
        A source of all the records, one source after the other. Besides `len` and indexing, it has
        these members.

        - `label_map` is the `LabelMap` of the mix, or None.
        - `origins(indices)` tells for each record index, such as those of `Batch.record_index`,
          which source it is from, as a place in `sources`. The result is an array of the same
          shape, in which the -1 of padding stays -1.
        - `source_ids(indices)` gives the image ids as a flat list, with `""` for padding.
        - `locate(index)` names the file that holds a record, and the record's place there.

    Raises:
        ConfigError: If an argument is invalid, a source has no random access, or the classes cannot
            be matched by name.
        DataError: If a source is empty.

    Examples:
        Three quarters of each batch come from the first source.

        >>> labels = "demo/shapes.pbtxt"
        >>> first = jdi.open_source("demo/shapes.tfrecord-00000-of-00002", label_map=labels)
        >>> second = jdi.open_source("demo/shapes.tfrecord-00001-of-00002", label_map=labels)
        >>> source = jdi.mix([first, second], weights=[3, 1])
        >>> pipeline = jdi.Pipeline(source, batch_size=16, resize=ops.FixedShapeResizer(64, 64))
        >>> with pipeline.host_batches() as batches:
        ...     indices = next(batches).record_index
        >>> np.bincount(source.origins(indices)).tolist()
        [12, 4]

        A label map with aliases merges classes.

        >>> aliases = {"circle": 0, "square": 1, "triangle": 1}
        >>> merged = jdi.mix([first], label_map=jdi.LabelMap(("round", "angular"), aliases))
        >>> np.bincount(np.concatenate([example.labels for example in first])).tolist()
        [40, 38, 38]
        >>> np.bincount(np.concatenate([example.labels for example in merged])).tolist()
        [40, 76]
    """
    if not isinstance(sources, list | tuple) or not sources or isinstance(sources[0], Example):
        raise ConfigError(f"mix takes a list of sources, but got {sources!r:.200}.")
    members = [as_derived(source, "mix") for source in sources]
    if weights is not None:
        weights = checked("weights", weights, tuple[NonNegative, ...])
        if len(weights) != len(members) or not any(weights):
            raise ConfigError(
                f"mix needs a weight for each of its {len(members)} sources, and one above 0, but "
                f"got {list(weights)}."
            )
    drawn = tuple(number for number in range(len(members)) if weights is None or weights[number])
    if label_map is None:
        classes = common_label_map(_label_maps(members))
    else:
        classes = as_label_map(label_map)
        flips = [own.keypoint_flips for each in members if (own := each.label_map)]
        if any(flips) and not classes.keypoint_flips and all(each == flips[0] for each in flips):
            classes = dataclasses.replace(classes, keypoint_flips=flips[0])
    mixture = Mixture(
        tuple(_member(members[number], number, classes) for number in drawn),
        drawn,
        None if weights is None else tuple(filter(None, weights)),
    )
    return DerivedSource(mixture, classes)._with_step("mix", weights=mixture.weights)


def _label_maps(members: list[DerivedSource]) -> list[LabelMap | None]:
    """Returns each source's. Where some have none, one that a Grain dataset inherited gives way."""
    label_maps = [member.label_map for member in members]
    if None not in label_maps:
        return label_maps
    inherits = (all(p.source.has_inherited_names() for p in each._parts) for each in members)
    return [
        None if is_inherited else own
        for own, is_inherited in zip(label_maps, inherits, strict=True)
    ]


def _member(source: DerivedSource, number: int, common: LabelMap | None) -> DerivedSource:
    own = source.label_map
    renumberings: tuple[Renumbering, ...] = ()
    if own and common and (own.names, own.keypoint_names) != (common.names, common.keypoint_names):
        renumberings = (Renumbering.between(own, common, number),)
    return source._map_parts(
        lambda part: dataclasses.replace(
            part,
            renumberings=part.renumberings + renumberings,
            where=f"source {number} of the mix, {part.where}",
        )
    )

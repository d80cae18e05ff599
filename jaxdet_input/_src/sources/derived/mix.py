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

    The sources take turns evenly, so every batch is within a few rows of the shares. Each goes
    through its records without replacement, and starts over in a fresh order at its own pace. An
    epoch has as many examples as the sources have together. No record is read here.

    >>> cats, dogs = [Example(b"", source_id="cat")] * 3, [Example(b"", source_id="dog")] * 2
    >>> pets = mix([cats, dogs], weights=[1, 4])
    >>> len(pets), pets.source_ids([0, 4]), pets.origins([0, 4]).tolist()
    (5, ['cat', 'dog'], [0, 1])

    Args:
        sources: Any sources, mixed or rebalanced ones included.
        weights: One for each source; only their ratios matter, and 0 leaves a source out. Without
            them, each epoch has each record once, as evaluation needs.
        label_map: The classes of the mix. Those that it lacks are unknown classes, and a source
            without a label map must already follow it. By default the classes of the first source,
            followed by the new names of the others.

    Returns:
        A source of all the records, one source after the other, with `label_map`,
        `source_ids(indices)` and `origins(indices)`.

    Raises:
        ConfigError: If an argument is invalid, or the classes cannot be matched by name.
        DataError: If a source is empty.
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

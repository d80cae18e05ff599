"""Opens the data that a config names: mixed, rebalanced, or as it is."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from jaxdet_input._src.config.base import Config, Deferred, inherited_keys, value_of
from jaxdet_input._src.config.shares import has_shares, part_of
from jaxdet_input._src.core.errors import ConfigError, located
from jaxdet_input._src.sources.derived.mix import mix
from jaxdet_input._src.sources.derived.rebalance import drop_empty, repeat_rare
from jaxdet_input._src.sources.formats.records.frames import with_every_frame
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.sources.protocol import Source
from jaxdet_input._src.sources.tiles.source import tile


def open_data(config: Config, path: Any, label_map: Any) -> Source:
    """Opens the config's source. Eval takes each record once, so it has no weights or repeats.

    `path` replaces the config's data, and so a YAML file's whole mix. `label_map` replaces the
    config's, but not one that a source of a mix has to itself.
    """
    source: Source
    if members := _mix_members(config, path, label_map):
        sources = [open_data(member, None, None) for member in members]
        weights = [_value(member, "weight") for member in members]
        if config.split == "eval" or weights[0] is None:
            weights = []
        names = _value(config, "label_map") if label_map is None else label_map
        with located(str(config.path)):
            source = mix(sources, weights or None, label_map=names)
    else:
        if path is not None and "shares" not in config.source and has_shares(config.source):
            raise ConfigError(
                f"{config.path} divides sources of its mix, which the input replaces. Put the "
                "shares beside `mix`, where they apply to the input too."
            )
        source = open_source(**config.source_arguments(path, label_map))
        # Shares must divide the same records for both splits, or their parts would overlap.
        if config.split == "eval" and not config.source.keys() & {"frames", "shares"}:
            source = with_every_frame(source)
        source = tiles_of(part_of(source, config), config)
    if options := _value(config, "drop_empty"):
        source = drop_empty(source, **{} if options is True else vars(options))
    if config.split == "train" and (threshold := _value(config, "repeat_rare")):
        source = repeat_rare(source, threshold)
    return source


def tiles_of(source: Source, config: Config) -> Source:
    """Cuts a source into tiles, if the config says so."""
    if (tiling := _value(config, "tile")) is None:
        return source
    with located(str(config.path)):
        return tile(source, **vars(tiling))


def each_source(
    config: Config, path: Any, label_map: Any
) -> Iterator[tuple[Config, dict[str, Any]]]:
    """Yields each source of a mix, or the only source, with its arguments of `open_source`."""
    members = _mix_members(config, path, label_map)
    if not members:
        yield config, config.source_arguments(path, label_map)
    for member in members:
        yield from each_source(member, None, None)


def ignored_in(config: Config, path: Any) -> list[str]:
    """Lists the fields that have no effect on the split, if `path` replaces the config's data."""
    names = [*config.ignored]
    if "weights" in config.source and (config.split == "eval" or len(_as_list(path)) == 1):
        names.append(f"{config.split}_input_reader.sample_from_datasets_weights")
    if config.split == "eval":
        entries = [config.source, *(_value(config, "mix") or () if path is None else ())]
        names += [f"source.{k}" for k in ("weight", "repeat_rare") if any(k in e for e in entries)]
        if any("drop_empty" in e and e["drop_empty"]() is None for e in entries):
            names.append("source.drop_empty")  # It is at the top level, where it is for training.
    return names


def _mix_members(config: Config, path: Any, label_map: Any) -> list[Config]:
    """Returns a config for each source of the mix, or an empty list if there is no mix."""
    entries: list[Deferred] = []
    if weights := _value(config, "weights"):
        entries = _weighted_paths(config, weights, path, label_map)
    elif path is None:
        entries = _value(config, "mix") or []
    shared = inherited_keys(config.source)
    if label_map is not None:
        shared["label_map"] = lambda: label_map
    members = [dataclasses.replace(config, source={**shared, **entry}) for entry in entries]
    # As in TFOD, a source of weight 0 is not even opened.
    drawn = [member for member in members if _value(member, "weight") != 0]
    if members and not drawn:
        raise ConfigError(f"{config.path}: every weight is 0, which leaves no data.")
    return drawn


def _weighted_paths(
    config: Config, weights: tuple[float, ...], path: Any, label_map: Any
) -> list[Deferred]:
    """Pairs each `input_path` with its weight, which is how TFOD writes a mix."""
    paths = _as_list(config.source_arguments(path, label_map)["path"])
    if path is not None and len(paths) == 1:
        return []
    if len(paths) != len(weights):
        raise ConfigError(
            f"{config.path} has {len(weights)} sample_from_datasets_weights, but there are "
            f"{len(paths)} input paths. Give one path or pattern for each weight; on the command "
            "line, put patterns in quotes."
        )
    pairs = zip(paths, weights, strict=True)
    return [{"path": _constant(each), "weight": _constant(weight)} for each, weight in pairs]


def _value(config: Config, key: str) -> Any:
    return value_of(config.source, key)


def _constant(value: Any) -> Any:
    return lambda: value


def _as_list(path: Any) -> list[Any]:
    return list(path) if isinstance(path, list | tuple) else [] if path is None else [path]

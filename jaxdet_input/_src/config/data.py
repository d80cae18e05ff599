"""Opens the data that a config names: mixed, rebalanced, or as it is."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from jaxdet_input._src.config.base import MIXING_KEYS, Config, Deferred
from jaxdet_input._src.core.errors import ConfigError, listing, located
from jaxdet_input._src.sources.derived.mix import mix
from jaxdet_input._src.sources.derived.rebalance import drop_empty, repeat_rare
from jaxdet_input._src.sources.derived.split import split
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.sources.protocol import Source
from jaxdet_input._src.sources.splits import SplitIfAny, matching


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
        source = open_source(**config.source_arguments(path, label_map))
        if shares := _value(config, "shares"):
            with located(str(config.path)):
                name = _part_name(config, shares)
                source = split(source, shares, seed=_value(config, "split_seed") or 0)[name]
    if _value(config, "drop_empty"):
        source = drop_empty(source)
    if config.split == "train" and (threshold := _value(config, "repeat_rare")):
        source = repeat_rare(source, threshold)
    return source


def each_source_arguments(config: Config, path: Any, label_map: Any) -> Iterator[dict[str, Any]]:
    """Yields the arguments of `open_source` for each source of a mix, or for the only source."""
    members = _mix_members(config, path, label_map)
    if not members:
        yield config.source_arguments(path, label_map)
    for member in members:
        yield from each_source_arguments(member, None, None)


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


def _part_name(config: Config, shares: dict[str, float]) -> str:
    """Returns the part that a section names, or else the one that is called like the split."""
    named = _value(config, "split")
    found = [named] if named in shares else matching(shares, named or SplitIfAny(config.split))
    if len(found) != 1:
        raise ConfigError(
            f"split has the parts {listing(shares)}, but {named or config.split!r} is not one. "
            f"Name the part in the {config.split} section, as in source: {{split: NAME}}."
        )
    return found[0]


def _mix_members(config: Config, path: Any, label_map: Any) -> list[Config]:
    """Returns a config for each source of the mix, or an empty list if there is no mix."""
    entries: list[Deferred] = []
    if weights := _value(config, "weights"):
        entries = _weighted_paths(config, weights, path, label_map)
    elif path is None:
        entries = _value(config, "mix") or []
    shared = {k: read for k, read in config.source.items() if k not in ("path", *MIXING_KEYS)}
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
    return config.source[key]() if key in config.source else None


def _constant(value: Any) -> Any:
    return lambda: value


def _as_list(path: Any) -> list[Any]:
    return list(path) if isinstance(path, list | tuple) else [] if path is None else [path]

"""Every use of a private part of JAX, Grain or `datasets`. A test watches each.

Grain is imported only when needed, since it imports Orbax, which takes seconds.
"""

import copy
import importlib
import re
import sys
import traceback
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr
from jax.interpreters import partial_eval

from jaxdet_input._src.core.messages import warn

_ABSENT = object()
FUNCTION_KINDS = ("Map", "MapWithIndex", "RandomMap", "Filter")
_PACK = "length_struct num_packing_bins seed shuffle_bins"

# A class's name less "MapDataset" or "IterDataset": its stage, and its arguments, each either a
# name or `name=path.of.attributes`.
_GRAIN_DATASETS = {
    "Source": ("source", ""),
    "Range": ("range", "start stop step"),
    "TFRecord": ("tfrecord", "path"),
    "Parquet": ("parquet", "paths"),
    "_WithSeed": ("seed", "seed=seed_rng_seed"),
    "Shuffle": ("shuffle", "seed"),
    "WindowShuffle": ("window_shuffle", "window_size seed"),
    "Repeat": ("repeat", "num_epochs reseed_each_epoch"),
    "Batch": ("batch", "batch_size drop_remainder"),
    "Rebatch": ("rebatch", "batch_size drop_remainder"),
    "Slice": ("slice", "start stop step"),
    "Reindex": ("reindex", ""),
    "Limit": ("limit", "count"),
    "Map": ("map", "transform"),
    "MapWithIndex": ("map_with_index", "transform"),
    "RandomMap": ("random_map", "transform seed seed=rng_pool.seed"),
    "FlatMap": ("flat_map", "transform"),
    "Filter": ("filter", "transform=filter_fn transform=transform_cls_name"),
    "Mixed": ("mix", "weights=proportions weights=selection_map.proportions"),
    "Concatenate": ("concatenate", ""),
    "Zip": ("zip", ""),
    "Interleave": ("interleave", "cycle_length"),
    "Cache": ("cache", ""),
    "FirstFitPack": ("first_fit_pack", _PACK),
    "BestFitPack": ("best_fit_pack", _PACK),
    "ConcatThenSplit": ("concat_then_split", "length_struct=config.length_struct"),
    "Prefetch": (
        "to_iter_dataset",
        "num_threads=read_options.num_threads "
        "prefetch_buffer_size=read_options.prefetch_buffer_size",
    ),
    "ThreadPrefetch": ("thread_prefetch", "prefetch_buffer_size"),
    "ProcessPrefetch": ("mp_prefetch", "per_worker_buffer_size=buffer_size"),
}
# Iterators that keep no copy of their input's state, which a new order would outdate.
_PASS_THROUGH_ITERATORS = re.compile(
    r"_?(Map|MapWithIndex|RandomMap|Filter|Batch|Limit|Mixed|Zip|Repeat|ThreadPrefetch)"
    r"DatasetIterator|_ShuffledIterator"
)


class SamplerFacts(NamedTuple):
    """The arguments that a sampler was made with. None means unknown."""

    num_records: int | None
    shard_options: Any
    shuffle: bool | None
    seed: int | None
    num_epochs: int | None


class Unsharded:
    """A base for samplers. Grain's `DataLoader` looks here if it is given no shard options."""

    @property
    def _shard_options(self) -> Any:
        return importlib.import_module("grain").sharding.NoSharding()


class KeepsElementSpec:
    """A base for Grain datasets whose elements are like those of their one parent."""

    _MUTATES_ELEMENT_SPEC = False

    @property
    def _element_spec(self: Any) -> Any:
        return importlib.import_module("grain").experimental.get_element_spec(self.parents[0])


class HasElementSpec:
    """A base for Grain datasets that tell the shapes of their elements in a method `_spec`."""

    @property
    def _element_spec(self: Any) -> Any:
        return self._spec()


def key_value_store() -> tuple[Any, int, int]:
    """Returns the store of `jax.distributed` or None, this host's number, and that of hosts."""
    state = jax._src.distributed.global_state
    return (state.client, state.process_id, state.num_processes) if state.client else (None, 0, 1)


def without_dead_code(traced: ClosedJaxpr) -> tuple[ClosedJaxpr, list[bool]]:
    """Returns a jaxpr with only what its results need, and which of the arguments it kept."""
    # An equation without a result, such as a debug print, would be kept for its effect.
    steps = [step for step in traced.jaxpr.eqns if step.outvars]
    quiet = traced.jaxpr.replace(eqns=steps, effects={e for step in steps for e in step.effects})
    jaxpr, is_kept = partial_eval.dce_jaxpr(quiet, [True] * len(traced.out_avals))
    return ClosedJaxpr(jaxpr, traced.consts), is_kept


def use_executor(iterator: Any, executor: Executor) -> None:
    """Makes a `to_iter_dataset` iterator that has not started run on these threads."""
    iterator._executor = executor


def check_open(iterator: Any) -> None:
    """Raises Grain's own error if its iterator was closed."""
    iterator._assert_not_closed()


def sampler_facts(sampler: Any) -> SamplerFacts:
    """Reads the arguments of a Grain sampler, or as many of them as any other sampler has."""
    size, shuffle, seed = (_attribute(sampler, name) for name in ("num_records", "shuffle", "seed"))
    shuffle = shuffle if isinstance(shuffle, bool) else None
    shards = getattr(sampler, "_shard_options", None)
    return SamplerFacts(size, shards, shuffle, seed, _attribute(sampler, "num_epochs", 1))


def loader_parts(loader: Any) -> list[Any]:
    """Returns the source, the sampler, the shard options and the operations of a `DataLoader`."""
    names = "data_source", "sampler", "shard_options", "operations"
    return [_attribute(loader, name) for name in names]


def dataset_kind(dataset: Any) -> str:
    """Returns the short class name of a Grain dataset. A subclass may do anything, so gets `""`."""
    name = type(dataset).__name__.removesuffix("MapDataset").removesuffix("IterDataset")
    return name if type(dataset).__module__.startswith("grain.") else ""


def dataset_call(dataset: Any) -> tuple[str, dict[str, Any]]:
    """Returns the name and the arguments of the call that made a dataset, as far as they show."""
    name, spec = _GRAIN_DATASETS.get(dataset_kind(dataset), ("unknown", ""))
    arguments: dict[str, Any] = {}
    for key, _, path in (item.partition("=") for item in spec.split()):
        value = _attribute(dataset, path or key, _ABSENT)
        if value is not _ABSENT and (value is not None or key not in arguments):
            arguments[key] = value
    return name, arguments


def dataset_content(dataset: Any) -> Any:
    """Returns what a source or an interleave wraps, which is not among its `parents`."""
    return _attribute(dataset, "source" if dataset_kind(dataset) == "Source" else "datasets")


def dataset_input(dataset: Any, index: int) -> tuple[Any, int] | None:
    """Returns the dataset or source that a `MapDataset` reads for an index, and the index there.

    Returns None for a class that does more than pick an element and call a function on it.
    """
    match dataset_kind(dataset):
        case "Source":
            return dataset._source, index % len(dataset)
        case "Mixed" | "Concatenate":
            number, within = dataset._selection_map[index]
            return dataset.parents[number], within
        case "Slice":
            index = dataset._sliced_index(index)
        case "Reindex":
            index = int(dataset._reindexed_index(index))
        case "Shuffle" | "WindowShuffle":
            index = dataset._shuffled_index(index)
        case "Repeat":
            index = index if dataset._reseed_each_epoch else index % len(dataset.parents[0])
        case kind if kind not in (*FUNCTION_KINDS, "_WithSeed"):
            return None
    return dataset.parents[0], index


def dataset_result(dataset: Any, element: Any, index: int) -> Any:
    """Calls the function of a dataset of the `FUNCTION_KINDS`, as Grain does at this index.

    Returns None for an element that a filter drops.
    """
    kind = dataset_kind(dataset)
    if kind == "Filter":
        return element if dataset._filter_fn(element) else None
    if kind == "MapWithIndex":
        return dataset._map_fn(index, element)
    if kind == "Map":
        return dataset._map_fn(element)
    if (pool := getattr(dataset, "_rng_pool", None)) is None:  # An `IterDataset` has only a seed.
        pool = importlib.import_module("grain").experimental.RngPool(dataset._seed)
    rng = pool.acquire_rng(index)
    result = dataset._map_fn(element, rng)
    pool.release_rng(rng)
    return result


def is_called_by_grain() -> bool:
    """Tells whether the caller's caller is the constructor of a Grain dataset."""
    return sys._getframe(2).f_code.co_qualname in ("IterDataset.__init__", "MapDataset.__init__")


def rewind(iterator: Any, state: Any) -> None:
    """Restores an iterator that may have been used."""
    upstream = [iterator]
    for each in upstream:
        upstream += getattr(each, "_parents", ())
        # Grain's interleave would go on saying, in its states, that these inputs have ended.
        if ended := getattr(each, "_exhausted_iterator_state", None):
            ended[:] = [None] * len(ended)
    iterator.set_state(copy.deepcopy(state))


def repeat_step() -> int | None:
    """Returns by how many passes the calling `set_state` advances, or None for a restore.

    `RepeatIterDataset` starts an epoch by restoring its first state, which calls for a new order.
    Anyone else who restores that state must get the old one. Grain passes nothing that tells the
    two apart, so this looks for the caller: the nearest `__next__` on the stack.
    """
    between = []
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        owner, _, method = frame.f_code.co_qualname.rpartition(".")
        if method == "__next__":
            break
        if method == "set_state":
            between.append(owner)
    if (owner, method) != ("_RepeatDatasetIterator", "__next__"):
        return None
    if obstacles := [name for name in between if not _PASS_THROUGH_ITERATORS.fullmatch(name)]:
        warn(
            f"RepeatIterDataset repeats shuffle_buffer's order, because {obstacles[0]} between "
            "them could not restore a new one. Repeat right after the shuffle, or pass "
            "reshuffle_each_iteration=False.",
            stacklevel=1,
        )
    return 0 if obstacles else 1


def _attribute(instance: Any, path: str, default: Any = None) -> Any:
    for name in path.split("."):
        instance = getattr(instance, f"_{name}", getattr(instance, name, _ABSENT))
    return default if instance is _ABSENT else instance


def selection_of(dataset: Any) -> Any:
    """Returns the rows of its table that a `datasets.Dataset` has, or None for all in order."""
    return None if dataset._indices is None else dataset._indices.column(0).to_numpy()


def version_of(dataset: Any) -> str:
    """Returns a text that changes with a `datasets.Dataset`, and may without it changing."""
    return dataset._fingerprint

"""The stages of a Grain dataset.

Grain keeps most arguments in private attributes. One that a release renames is left out, and a
class that it renames is unknown.
"""

from typing import Any

import grain

from jaxdet_input._src.pipeline.description import ENDLESS, Stage, joined, unknown_stage
from jaxdet_input._src.streams.shuffle_batch import ShuffleBatch
from jaxdet_input._src.streams.shuffle_buffer import ShuffleBuffer

_PACK = "length_struct num_packing_bins seed shuffle_bins"
# A class's name less "MapDataset" or "IterDataset": its stage, and its arguments, each either a
# name or `name=path.of.attributes`.
_KNOWN = {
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
_PLUMBING = ("WithOptions", "_MpContext", "_LazyWorkerSlice", "_Output")
_KEEP_SIZE = (
    *("seed", "map", "map_with_index", "random_map", "cache", "window_shuffle"),
    *("to_iter_dataset", "thread_prefetch", "mp_prefetch"),
)
_ABSENT = object()


def grain_stages(dataset: Any) -> list[Stage]:
    """The stages of a `MapDataset` or an `IterDataset`, from its source on."""
    kind = _kind(dataset)
    if kind == "Interleave":
        return _interleaved(dataset)
    if kind == "Source" and isinstance(source := attribute(dataset, "source"), grain.MapDataset):
        return grain_stages(source)
    # A subclass need not have called Grain's constructor.
    inputs = [grain_stages(parent) for parent in getattr(dataset, "parents", ())]
    if kind in _PLUMBING:
        return inputs[0]
    sizes = [stages[-1].size for stages in inputs]
    if isinstance(dataset, ShuffleBuffer | ShuffleBatch):
        return joined(inputs, _own_stage(dataset, sizes[0]))
    name, spec = _KNOWN.get(kind, ("unknown", ""))
    arguments = _arguments(dataset, spec)
    if kind == "Source":
        arguments["type"] = type(source).__name__
    size = _size(dataset, name, arguments, sizes)
    if name == "unknown":
        return joined(inputs, unknown_stage(type(dataset).__name__, size=size))
    return joined(inputs, Stage(name, arguments, size=size))


def attribute(instance: Any, path: str, default: Any = None) -> Any:
    """The value at a dotted path, each part of which may be private."""
    for name in path.split("."):
        instance = getattr(instance, f"_{name}", getattr(instance, name, _ABSENT))
    return default if instance is _ABSENT else instance


def batched_size(size: int | None, batch_size: int, drop_remainder: bool) -> int | None:
    """The number of batches in `size` elements."""
    if size is None or size == ENDLESS:
        return size
    return size // batch_size if drop_remainder else -(-size // batch_size)


def _kind(dataset: Any) -> str:
    """Empty for anyone's class but Grain's, since a subclass may do anything."""
    cls = type(dataset)
    name = cls.__name__.removesuffix("MapDataset").removesuffix("IterDataset")
    return name if cls.__module__.startswith("grain.") else ""


def _arguments(dataset: Any, spec: str) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for item in spec.split():
        name, _, path = item.partition("=")
        value = attribute(dataset, path or name, _ABSENT)
        if value is not _ABSENT and (value is not None or name not in arguments):
            arguments[name] = value
    return arguments


def _size(
    dataset: Any, name: str, arguments: dict[str, Any], sizes: list[int | None]
) -> int | None:
    # A MapDataset's length counts the gaps that these two leave.
    if None in sizes or name in ("filter", "flat_map"):
        is_endless = name == "repeat" and arguments.get("num_epochs") is None
        return ENDLESS if is_endless else None
    if isinstance(dataset, grain.MapDataset):
        # Grain divides an endless length as it does any other.
        return ENDLESS if ENDLESS in sizes and len(dataset) > 2**40 else len(dataset)
    size = min(filter(None, sizes), default=0)
    match name, arguments:
        case "batch", {"batch_size": rows, "drop_remainder": drop}:
            return batched_size(size, rows, drop)
        case "repeat", {"num_epochs": epochs}:
            return min(size * (epochs or ENDLESS), ENDLESS)
        case "limit", {"count": count}:
            return min(size, count)
    return size if name in _KEEP_SIZE else None


def _interleaved(dataset: Any) -> list[Stage]:
    arguments = _arguments(dataset, _KNOWN["Interleave"][1])
    datasets = attribute(dataset, "datasets")
    if not isinstance(datasets, list | tuple):
        # Looking at one of the datasets would run the user's code.
        inputs = [grain_stages(datasets)] if isinstance(datasets, grain.MapDataset) else []
        return [*joined(inputs, Stage("interleave", arguments)), unknown_stage("inner datasets")]
    if datasets and all(_kind(worker) == "ProcessPrefetch" for worker in datasets):
        *stages, last = grain_stages(datasets[0])
        arguments = {"num_workers": len(datasets), **last.arguments}
        # Each worker runs the stages alone, so it may have a remainder or a limit of its own.
        is_exact = len(datasets) == 1 or len({stage.size for stage in stages}) == 1
        size = last.size if is_exact or last.size == ENDLESS else None
        return [*stages, Stage(last.name, arguments, size=size)]
    inputs = [grain_stages(inner) for inner in datasets]
    sizes = [stages[-1].size for stages in inputs]
    size = None if None in sizes else min(sum(filter(None, sizes)), ENDLESS)
    return joined(inputs, Stage("interleave", arguments, size=size))


def _own_stage(dataset: ShuffleBuffer | ShuffleBatch, size: int | None) -> Stage:
    if not isinstance(dataset, ShuffleBatch):
        spec = (
            "buffer_size=policy.capacity seed=policy.seed "
            "reshuffle_each_iteration=policy.reshuffle_each_iteration"
        )
        return Stage("shuffle_buffer", _arguments(dataset, spec), size=size)
    policy = dataset.policy
    arguments = {
        **_arguments(policy, "batch_size capacity min_after_dequeue seed enqueue_many"),
        **_arguments(dataset, "num_threads shapes allow_smaller_final_batch"),
    }
    rows = None if policy.enqueue_many else size
    size = batched_size(rows, policy.batch_size, not dataset.allow_smaller_final_batch)
    return Stage("shuffle_batch", arguments, size=size)

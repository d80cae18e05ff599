"""Lists the stages of a Grain dataset. A class or argument that Grain renames is unknown."""

from typing import Any

import grain

from jaxdet_input._src.core.internals import dataset_call, dataset_content, dataset_kind
from jaxdet_input._src.describe import description
from jaxdet_input._src.describe.description import ENDLESS, Stage, joined, unknown_stage

_HIDDEN = ("WithOptions", "_MpContext", "_LazyWorkerSlice", "_Output")
_KEEP_SIZE = (
    *("seed", "map", "map_with_index", "random_map", "cache", "window_shuffle"),
    *("to_iter_dataset", "thread_prefetch", "mp_prefetch"),
)


def grain_stages(dataset: Any) -> list[Stage]:
    kind = dataset_kind(dataset)
    if isinstance(dataset, description.HasStages):
        return dataset._stages()
    if kind == "Interleave":
        return _interleave_stages(dataset)
    source = dataset_content(dataset) if kind == "Source" else None
    if isinstance(source, grain.MapDataset | description.HasStages):
        return grain_stages(source)
    # A subclass need not have called Grain's constructor.
    inputs = [grain_stages(parent) for parent in getattr(dataset, "parents", ())]
    if kind in _HIDDEN:
        return inputs[0]
    sizes = [stages[-1].size for stages in inputs]
    if isinstance(dataset, description.DescribesItself):
        return joined(inputs, dataset._stage(sizes[0]))
    name, arguments = dataset_call(dataset)
    if kind == "Source":
        arguments["type"] = type(source).__name__
    size = _size(dataset, name, arguments, sizes)
    if name == "unknown":
        return joined(inputs, unknown_stage(type(dataset).__name__, size=size))
    return joined(inputs, Stage(name, arguments, size=size))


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
            return description.batched_size(size, rows, drop)
        case "repeat", {"num_epochs": epochs}:
            return min(size * (epochs or ENDLESS), ENDLESS)
        case "limit", {"count": count}:
            return min(size, count)
    return size if name in _KEEP_SIZE else None


def _interleave_stages(dataset: Any) -> list[Stage]:
    _, arguments = dataset_call(dataset)
    datasets = dataset_content(dataset)
    if not isinstance(datasets, list | tuple):
        # Looking at one of the datasets would run the user's code.
        inputs = [grain_stages(datasets)] if isinstance(datasets, grain.MapDataset) else []
        return [*joined(inputs, Stage("interleave", arguments)), unknown_stage("inner datasets")]
    if datasets and all(dataset_kind(worker) == "ProcessPrefetch" for worker in datasets):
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

"""Lists the stages of a Grain `DataLoader`: its source, its sampler and its operations."""

from typing import Any

import grain

from jaxdet_input._src.core.internals import loader_parts, sampler_facts
from jaxdet_input._src.describe.description import ENDLESS, Stage, batched_size, unknown_stage
from jaxdet_input._src.describe.grain_datasets import grain_stages
from jaxdet_input._src.sampling.sampler import EpochSampler

_TRANSFORMS = {
    grain.transforms.Map: "map",
    grain.transforms.RandomMap: "random_map",
    grain.transforms.TfRandomMap: "random_map",
    grain.transforms.Filter: "filter",
    grain.experimental.FlatMapTransform: "flat_map",
}


def loader_stages(loader: grain.DataLoader) -> list[Stage]:
    source, sampler, shards, operations = loader_parts(loader)
    stages = grain_stages(grain.MapDataset.source(source)) + _sampler_stages(sampler, shards)
    workers = loader.multiprocessing_options.num_workers
    for operation in operations or ():
        # Each worker batches alone, so there may be a remainder for each.
        stages.append(_operation_stage(operation, stages[-1].size, exact=workers <= 1))
    if workers:
        stages.append(Stage("mp_prefetch", {"num_workers": workers}, size=stages[-1].size))
    return stages


def _sampler_stages(sampler: Any, shards: grain.sharding.ShardOptions) -> list[Stage]:
    kind = type(sampler)
    if kind not in (EpochSampler, grain.samplers.IndexSampler, grain.samplers.SequentialSampler):
        return [unknown_stage(kind.__name__), *_shard_stages(shards, None)]
    size, own_shards, shuffle, seed, epochs = sampler_facts(sampler)
    stages = []
    # IndexSampler cuts out its shard before all else. Other samplers' output is dealt out in turn.
    shards_first = kind is grain.samplers.IndexSampler and own_shards.shard_count > 1
    if shards_first:
        stages += _shard_stages(own_shards, size)
        size = stages[-1].size
    if shuffle:
        stages.append(Stage("shuffle", {"sampler": kind.__name__, "seed": seed}, size=size))
    else:
        stages.append(Stage("in_order", {"sampler": kind.__name__}, size=size))
    if epochs != 1:
        size = _shard_size(len(sampler), shards) if shards_first else len(sampler)
        stages.append(Stage("repeat", {"num_epochs": epochs}, size=size))
    return stages if shards_first else stages + _shard_stages(shards, size)


def _shard_stages(shards: grain.sharding.ShardOptions, size: int | None) -> list[Stage]:
    if shards.shard_count == 1:
        return []
    arguments = {"num_shards": shards.shard_count, "index": shards.shard_index}
    return [Stage("shard", arguments, size=_shard_size(size, shards))]


def _shard_size(size: int | None, shards: grain.sharding.ShardOptions) -> int | None:
    if size is None or size == ENDLESS:
        return size
    each, rest = divmod(size, shards.shard_count)
    return each + (shards.shard_index < rest and not shards.drop_remainder)


def _operation_stage(operation: Any, size: int | None, exact: bool) -> Stage:
    if isinstance(operation, grain.transforms.Batch):
        rows, drop = operation.batch_size, operation.drop_remainder
        size = batched_size(size, rows, drop) if exact or size == ENDLESS else None
        return Stage("batch", {"batch_size": rows, "drop_remainder": drop}, size=size)
    for base, name in _TRANSFORMS.items():
        if isinstance(operation, base):
            size = None if name in ("filter", "flat_map") else size
            return Stage(name, {"transform": operation}, size=size)
    return unknown_stage(getattr(operation, "__name__", type(operation).__name__))

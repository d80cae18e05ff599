"""Works out whether stages shuffle, repeat and batch, and finds the usual mistakes."""

import dataclasses
from collections.abc import Sequence

from jaxdet_input._src.describe.description import ENDLESS, Description, Stage

_SHUFFLES = ("shuffle", "shuffle_buffer", "shuffle_batch", "window_shuffle", "shuffle_and_repeat")
_REPEATS = ("repeat", "shuffle_and_repeat")
_BATCHES = ("batch", "padded_batch", "rebatch", "map_and_batch", "shuffle_batch")
_BUFFER_ARGUMENTS = ("buffer_size", "capacity", "window_size")
_SAME_ORDER_WARNING = (
    "repeat comes after mp_prefetch, whose workers start shuffle_buffer from the same pass each "
    "time: every epoch has the same order. Repeat before mp_prefetch."
)


@dataclasses.dataclass
class _Flow:
    """What is true of the elements that leave a stage."""

    shuffled: bool = False
    reshuffled: bool = False
    repeated: bool = False
    batched: bool = False
    fixed_shard: bool = False
    has_unknown_stage: bool = False
    counts_passes: bool = False
    counts_in_workers: bool = False
    batch_size: int | None = None
    epoch_size: int | None = None


def summarize(stages: Sequence[Stage]) -> Description:
    warnings: list[str] = []
    flow = _trace(stages, warnings)
    otherwise = None if flow.has_unknown_stage else False
    return Description(
        shuffled=flow.shuffled or otherwise,
        repeated=flow.repeated or otherwise,
        batch_size=flow.batch_size,
        stages=tuple(stages),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _trace(stages: Sequence[Stage], warnings: list[str]) -> _Flow:
    flow = _Flow()
    for stage in stages:
        name, arguments = stage.name, stage.arguments
        if stage.inputs:
            flow = _merge([_trace(branch, warnings) for branch in _data_inputs(stage)])
        if name in _SHUFFLES:
            warnings += _shuffle_warnings(stage, flow)
            if _buffer_size(stage) != 1:
                flow.shuffled = True
                flow.reshuffled |= arguments.get("reshuffle_each_iteration") is not False
        if name in _REPEATS and arguments.get("num_epochs", arguments.get("count")) not in (0, 1):
            flow.repeated = True
            warnings += [_SAME_ORDER_WARNING] * flow.counts_in_workers
        flow.counts_passes |= name == "shuffle_buffer" and arguments["reshuffle_each_iteration"]
        flow.counts_in_workers |= name == "mp_prefetch" and flow.counts_passes
        if name in _BATCHES:
            flow.batched, flow.batch_size = True, arguments.get("batch_size")
        elif name in ("unbatch", "flat_map"):
            flow.batched, flow.batch_size = False, None
        flow.reshuffled &= name != "cache"
        flow.fixed_shard |= _is_shard(stage) and not flow.reshuffled
        flow.has_unknown_stage |= name == "unknown"
        flow.epoch_size = _epoch_size(stage, flow)
    return flow


def _data_inputs(stage: Stage) -> Sequence[Sequence[Stage]]:
    """Returns the inputs without zipped constants and counters, which tf.data makes by repeat."""
    data = [s for s in stage.inputs if [each.name for each in s[:2]] != ["from_tensors", "repeat"]]
    return data if data and stage.name == "zip" else stage.inputs


def _merge(flows: list[_Flow]) -> _Flow:
    flags = [field.name for field in dataclasses.fields(_Flow) if field.type is bool]
    merged = _Flow(**{flag: any(getattr(flow, flag) for flow in flows) for flag in flags})
    if len(batch_sizes := {flow.batch_size for flow in flows if flow.batched}) == 1:
        (merged.batch_size,) = batch_sizes
    # Enough to tell that a buffer is too small, however the datasets are joined.
    merged.epoch_size = min((flow.epoch_size for flow in flows if flow.epoch_size), default=None)
    return merged


def _epoch_size(stage: Stage, flow: _Flow) -> int | None:
    """Returns how many elements leave `stage` in one pass over the data."""
    if not flow.repeated or stage.size is None:
        return stage.size
    if flow.epoch_size is None:
        return None
    rows = flow.batch_size if stage.name in _BATCHES else stage.arguments.get("num_shards")
    return min(-(-flow.epoch_size // (rows or 1)), stage.size)


def _buffer_size(stage: Stage) -> int | None:
    """Returns the buffer's size, or None if it holds all the data (negative in tf.data)."""
    size = next(filter(None, map(stage.arguments.get, _BUFFER_ARGUMENTS)), 0)
    return size if size > 0 else None


def _is_shard(stage: Stage) -> bool:
    if stage.name == "slice":
        return stage.arguments.get("step", 1) > 1
    return stage.name == "shard" and stage.arguments.get("num_shards") != 1


def _shuffle_warnings(shuffle: Stage, flow: _Flow) -> list[str]:
    found = []
    buffer, size = _buffer_size(shuffle), flow.epoch_size
    if buffer and size and buffer < size:
        data = "endless" if size == ENDLESS else f"{'at least ' * flow.repeated}{size:,} elements"
        found.append(
            f"has a buffer of {buffer:,}, smaller than the data ({data}): early elements come "
            "early. Enlarge the buffer, or shuffle indices instead."
        )
    if flow.repeated:
        found.append(
            "comes after a repeat: epochs blur, so an element can come twice before another has "
            "come once. Shuffle first."
        )
    if flow.batched and not shuffle.arguments.get("enqueue_many"):
        found.append(
            "comes after a batch: it moves whole batches, whose members never change. Shuffle "
            "first."
        )
    if flow.fixed_shard:
        found.append(
            "works within a fixed shard: a worker sees the same part of the data in every epoch, "
            "and the order depends on the number of workers. Shuffle first, with the same seed "
            "everywhere."
        )
    return [f"{shuffle.name} {mistake}" for mistake in found]

"""Lists the stages of a `tf.data.Dataset`.

Whoever has such a dataset has loaded TensorFlow, so it is looked up, and never imported. It keeps
arguments in private attributes: one that a release renames is left out.
"""

import re
import sys
from typing import Any

from jaxdet_input._src.describe.description import ENDLESS, Stage, joined, unknown_stage

_BATCH = "batch_size drop_remainder"
_INTERLEAVE = "map_func cycle_length block_length num_parallel_calls"
_FILES = "filenames compression_type num_parallel_reads"
# Maps a class's name, without "Dataset" and a version, to its stage and its arguments.
_KNOWN = {
    "Range": ("range", "start stop step"),
    "Tensor": ("from_tensors", ""),
    "TensorSlice": ("from_tensor_slices", ""),
    "Random": ("random", "seed"),
    "TFRecord": ("tfrecord", _FILES),
    "TextLine": ("text_lines", _FILES),
    "FixedLengthRecord": ("fixed_length_records", f"{_FILES} record_bytes"),
    "Csv": ("csv", _FILES),
    "Shuffle": ("shuffle", "buffer_size seed reshuffle_each_iteration"),
    "ShuffleAndRepeat": ("shuffle_and_repeat", "buffer_size count seed"),
    "GlobalShuffle": ("shuffle", "seed reshuffle_each_iteration"),
    "Repeat": ("repeat", "count"),
    "Batch": ("batch", _BATCH),
    "ParallelBatch": ("batch", f"{_BATCH} num_parallel_calls"),
    "PaddedBatch": ("padded_batch", _BATCH),
    "MapAndBatch": ("map_and_batch", f"map_func {_BATCH}"),
    "Rebatch": ("rebatch", _BATCH),
    "Unbatch": ("unbatch", ""),
    "Window": ("window", "size shift stride drop_remainder"),
    "GroupByWindow": ("group_by_window", "key_func reduce_func"),
    "Shard": ("shard", "num_shards index"),
    "Take": ("take", "count"),
    "TakeWhile": ("take_while", "predicate"),
    "Skip": ("skip", "count"),
    "Map": ("map", "map_func"),
    "ParallelMap": ("map", "map_func num_parallel_calls"),
    "Scan": ("scan", "scan_func"),
    "Filter": ("filter", "predicate"),
    "Unique": ("unique", ""),
    "IgnoreErrors": ("ignore_errors", ""),
    "FlatMap": ("flat_map", "map_func"),
    "Interleave": ("interleave", _INTERLEAVE),
    "ParallelInterleave": ("interleave", _INTERLEAVE),
    "DirectedInterleave": ("choose_from_datasets", "stop_on_empty_dataset"),
    "Zip": ("zip", ""),
    "Concatenate": ("concatenate", ""),
    "Cache": ("cache", "filename"),
    "Prefetch": ("prefetch", "buffer_size"),
    "AssertCardinality": ("assert_cardinality", "expected_cardinality"),
}
_HIDDEN = ("Options", "Restructured", "Normalized", "DenseToRagged")
# Where TensorFlow's attribute is not the argument's name.
_ATTRIBUTES = {
    "batch_size": ("_batch_size", "_batch_size_t", "_batch_sizes"),
    "drop_remainder": ("_drop_remainder", "_drop_remainder_t"),
}
# What a function inside a stage may do to the datasets that it makes.
_INNER = ("Shuffle", "ShuffleAndRepeat", "Repeat", "Batch", "ParallelBatch", "PaddedBatch")


def is_tf_dataset(dataset: Any) -> bool:
    data = getattr(sys.modules.get("tensorflow"), "data", None)
    return data is not None and isinstance(dataset, _tf().compat.v2.data.Dataset)


def tf_stages(dataset: Any) -> list[Stage]:
    cls = type(dataset)
    is_tensorflows = cls.__module__.startswith("tensorflow.")
    if is_tensorflows and any(base.__name__ == "DatasetV1Adapter" for base in cls.__mro__):
        return tf_stages(dataset._dataset)
    kind = _kind(cls.__name__) if is_tensorflows else ""
    name, spec = _KNOWN.get(kind, ("unknown", ""))
    # A reader of files, and a mix, are made of further datasets that the user never wrote.
    parents = [] if "filenames" in spec else getattr(dataset, "_data_inputs", dataset._inputs())
    if is_tf_dataset(files := getattr(dataset, "_filenames", None)) and not _file_names(files):
        parents = [files]
        spec = spec.removeprefix("filenames")
    elif kind == "Zip" and _is_counter(parents[0]) and len(parents) == 2:
        name, parents = "enumerate", parents[1:]
    inputs = [tf_stages(parent) for parent in parents]
    if kind in _HIDDEN or _is_implicit_map(dataset):
        return inputs[0]
    fields: dict[str, Any] = {"size": _size(dataset), "shapes": _shapes(dataset.element_spec)}
    if name == "unknown":
        return joined(inputs, unknown_stage(cls.__name__, **fields))
    arguments = {
        argument: _value(getattr(dataset, attribute))
        for argument in spec.split()
        for attribute in _ATTRIBUTES.get(argument, (f"_{argument}",))
        if hasattr(dataset, attribute)
    }
    if "seed" in arguments:
        arguments["seed"] = _seed(dataset._seed, getattr(dataset, "_seed2", None))
    stages = joined(inputs, Stage(name, _decode_defaults(name, arguments), **fields))
    return stages + _inner_stages(dataset, name)


def _tf() -> Any:
    return sys.modules["tensorflow"]


def _kind(name: str) -> str:
    return re.sub(r"Dataset(V\d+)?$", "", name.lstrip("_"))


def _is_counter(dataset: Any) -> bool:
    """Tells whether this is the nameless range that `enumerate` zips with its input."""
    is_nameless = _kind(type(dataset).__name__) == "Variant"
    return is_nameless and _shapes(dataset.element_spec) == {"element": "int64[]"}


def _is_implicit_map(dataset: Any) -> bool:
    """Tells whether this is the map that `unbatch` and `rebatch` put before themselves."""
    function = _value(getattr(dataset, "_map_func", None))
    return getattr(function, "__qualname__", "") == "normalize_to_dense.<locals>.normalize"


def _file_names(files: Any) -> list[Any] | None:
    """Returns the names in a dataset of file names, or None unless it is a plain list."""
    files = getattr(files, "_dataset", files)
    if _kind(type(files).__name__) != "TensorSlice":
        return None
    names = _tf().get_static_value(files._tensors[0])
    return None if names is None else names.tolist()


def _value(value: Any) -> Any:
    if is_tf_dataset(value):
        return _file_names(value)
    if _tf().is_tensor(value):
        value = _tf().get_static_value(value)
    elif hasattr(value, "function"):
        return getattr(value, "_func", None)
    return value.tolist() if hasattr(value, "tolist") else value


def _seed(first: Any, second: Any) -> int | None:
    """Returns the stage's seed. TensorFlow keeps it after the global one, or two zeros for none."""
    if second is None or _value(first) == _value(second) == 0:
        return None
    # In a graph, the seed lies behind the choice that keeps it from reading as "no seed".
    if _value(second) is None and second.op.type.startswith("Select"):
        second = second.op.inputs[-1]
    return _value(second)


def _decode_defaults(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Undoes TensorFlow's codes for arguments that were left out."""
    if name.endswith("repeat") and arguments.get("count") == -1:
        arguments["count"] = None
    if isinstance(sizes := arguments.get("batch_size"), list):
        arguments["batch_size"] = sizes[0] if len(set(sizes)) == 1 else None
    return arguments


def _inner_stages(dataset: Any, outer: str) -> list[Stage]:
    """Finds the shuffles, repeats and batches in the function of a stage such as `interleave`."""
    wrapper = getattr(dataset, "_reduce_func", getattr(dataset, "_map_func", None))
    if wrapper is None or outer not in ("flat_map", "interleave", "group_by_window"):
        return []
    stages = []
    for op in wrapper.function.graph.get_operations():
        if "Dataset" in op.type and _kind(op.type) in _INNER:
            name, spec = _KNOWN[_kind(op.type)]
            given = dict(zip((arg.name for arg in op.op_def.input_arg), op.inputs, strict=False))
            arguments = {key: _value(given[key]) for key in spec.split() if key in given}
            if "seed" in given:
                arguments["seed"] = _seed(given["seed"], given["seed2"])
            stages.append(Stage(name, {**_decode_defaults(name, arguments), "inside": outer}))
    return stages


def _size(dataset: Any) -> int | None:
    # In graph mode, asking would add to the user's graph, and take a session to answer.
    if not (_tf().executing_eagerly() and hasattr(dataset._variant_tensor, "numpy")):
        return None
    size = int(dataset.cardinality())
    return {-1: ENDLESS, -2: None}.get(size, size)


def _shapes(spec: Any, path: str = "") -> dict[str, str]:
    if isinstance(spec, dict | tuple):
        keys = spec if isinstance(spec, dict) else range(len(spec))
        parts = (_shapes(spec[key], f"{path}/{key}") for key in keys)
        return {name: shape for part in parts for name, shape in part.items()}
    text = type(spec).__name__
    if hasattr(spec, "dtype") and hasattr(spec, "shape"):
        sizes = ["..."] if spec.shape.rank is None else spec.shape.as_list()
        text = f"{spec.dtype.name}[{','.join('?' if n is None else str(n) for n in sizes)}]"
    return {path[1:] or "element": text}

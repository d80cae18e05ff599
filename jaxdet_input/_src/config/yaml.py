"""A YAML config holds the arguments of a `Pipeline`, for training and for evaluation.

`Pipeline.from_config` and the commands read a file as YAML if its name ends in `.yaml` or `.yml`.
The repository's `configs/` folder has complete configs to copy and change.

```yaml
version: 1
source: {label_map: demo/shapes.pbtxt}
batch_size: 16
resize:
  fixed_shape_resizer: {height: 64, width: 64}
normalize: {mean: [123.7, 116.3, 103.5], std: [58.4, 57.1, 57.4]}
train:
  source: demo/shapes.tfrecord-*
  dtype: bfloat16
  augment:
    - random_horizontal_flip
    - random_crop_image: {min_area: 0.5}
eval:
  source: demo/shapes-val.tfrecord-*
```

### Keys and sections

Every argument of `Pipeline` except `sampler` is a key. Only `batch_size` and `resize` are required.
`version` is the version of this format, which is 1, and may be left out. A key that is unknown or
given twice is a `ConfigError` that names the line. Relative paths start at the YAML file's folder.

The top level is shared by both splits, and the sections `train` and `eval` hold what differs. A key
in a section replaces the top level's value as a whole. The exception is `source`, which is merged
key by key: in the config above, both splits keep the label map.

By default, evaluation is one padded epoch in stored order, without augmentation. It therefore does
not inherit the following from the top level. To change one of them, set it in the `eval` section.

| At the top level | In evaluation |
|---|---|
| `augment`, `views` | There are none |
| `shuffle`, `num_epochs`, `remainder` | They are `false`, `1` and `pad` |
| `host_ops` | Only the `Map`s run, and not the `RandomMap`s |
| The source's `drop_empty`, and `keep_empty` of its `tile` | Images without objects are kept |

### The source

`source` is a path or a pattern, a list of them, or a mapping with the following keys.

| Key | Meaning |
|---|---|
| `path` | The data, as for `open_source` |
| `label_map`, `format`, `images`, `exif` | The arguments of `open_source` |
| `box_format`, `yolo_rows`, `frames` | The arguments of `open_source` |
| `parse` | The name of your function for `open_source`, as described under "Your own code" |
| `split` | One of the dataset's own splits, or shares to divide it into |
| `split_seed` | The seed of that division, by default 0 |
| `mix` | A list of sources, in place of `path` |
| `drop_empty` | `true` or `{ignore_crowds: true}`, to apply `drop_empty` |
| `repeat_rare` | A threshold, to apply `repeat_rare`. Evaluation ignores it |
| `tile` | A size, or the arguments of `tile`, such as `{size: 1024, overlap: 0.25}` |

The data is divided by shares first. Then come `tile`, `drop_empty` and `repeat_rare`, in that
order. A `tile` in a section replaces the top level's `tile` as a whole.

**The dataset's own splits.** Without `split`, each split of the config looks for its counterpart in
the dataset, so one `path` can serve both.

- Training takes `train`, or else `training` or `trainval`. If `trainval` is taken although there is
  a validation split, you get a warning.
- Evaluation takes `eval`, `val`, `valid` or `validation`, or else `evaluation`, `test` or
  `testing`.
- If the data has no splits, all of it is read. If it has only other splits, all of it is read with
  a warning. The files or the folder that a config names are read whatever they are called.

**Sequence examples.** Without `frames`, training draws one frame of each sequence in each epoch,
and evaluation reads every frame. A source that is divided by shares draws frames in evaluation too,
so that both splits divide the same records.

**Replacing the data.** `input=` of `Pipeline.from_config`, or `--input`, replaces `path` or the
whole `mix`. The keys that describe the old data are then ignored: `format`, a `split` that is a
name, and, if the config has a path, `images`, `box_format`, `yolo_rows` and `parse`. Likewise,
`label_map=` replaces the config's label map, but not one that a source of a mix has to itself.

### A validation split from shares

For data without a validation split, give `split` the shares that the function `split` takes.

```yaml
source:
  path: demo/shapes.tfrecord-*
  label_map: demo/shapes.pbtxt
  split: {train: 0.9, val: 0.1}
  split_seed: 0
batch_size: 8
resize:
  fixed_shape_resizer: {height: 64, width: 64}
```

Training and evaluation each take the part that has one of the usual names listed above. For a part
with another name, say so in the section, as in `eval: {source: {split: held_out}}`.

- If the dataset has splits of its own, its training split is divided. To divide another, make the
  source a `mix` of one, name that split with `split` inside it, and put the shares beside `mix`.
- The shares also apply to data that is passed as `input=`. They do not apply in a section that
  replaces the top level's `path`.
- A config whose two splits read the same path, but do not divide it alike, is refused, because
  evaluation would then see training records.

### Mixes

`mix` takes the place of `path`, and lists sources that are written like `source` itself. Give every
one a `weight`, or none.

```yaml
source:
  label_map: demo/shapes.pbtxt
  drop_empty: true
  mix:
    - {path: demo/shapes.tfrecord-00000-of-00002, weight: 3, repeat_rare: 0.9}
    - {path: demo/shapes.tfrecord-00001-of-00002, weight: 1}
batch_size: 8
resize:
  fixed_shape_resizer: {height: 64, width: 64}
```

- The sources inherit the keys beside `mix`, and a `label_map` there is also that of the whole mix.
- `drop_empty` and `repeat_rare` are not inherited. They apply where they stand: to one source, or
  to the whole mix.
- Evaluation takes each record once, so it ignores the weights.
- A source of weight 0 is not opened in either split, so its classes are not added to the mix.

### Ops and views

An op is written as its class's name in snake case, with its arguments, if any, below or beside it:
`ops.RandomCropImage` is `random_crop_image`. `resize` holds one resizer, and `augment` a list of
ops. An argument that holds ops, as `ops` of `ops.Maybe` or `partner_ops` of `ops.Mosaic` does, is
such a list again. `views` maps the name of each view to its list of ops.

```yaml
source: {path: demo/shapes.tfrecord-*, label_map: demo/shapes.pbtxt}
batch_size: 8
resize:
  fixed_shape_resizer: {height: 64, width: 64}
augment:
  - schedule:
      stop_epoch: 285
      ops:
        - maybe: {probability: 0.5, ops: [mosaic: {size: 64}]}
  - one_of: {ops: [random_horizontal_flip, random_vertical_flip]}
views:
  strong:
    - random_hsv_gains
```

### Annotations, extras and buckets

Where `Pipeline` takes an object of settings, YAML takes that object's arguments as a mapping.

| Key | Values | Arguments of |
|---|---|---|
| `normalize` | `{mean: 127.5, std: 127.5}` | `ops.Normalize` |
| `masks` | `true`, or `{size: 28, relative_to: box}` | `Masks` |
| `keypoints` | `true`, or `{count: 17}` | `Keypoints` |
| `dense_pose` | `true`, or `{symmetry: UV_symmetry_transforms.mat}` | `DensePose` |
| `buckets` | `8`, `[[800, 1344], [1344, 800]]`, or `{shapes: 4, window: 16}` | `Buckets` |

`extras` maps the name of each extra field to its shape and type, as in
`extras: {camera: {shape: [2], dtype: int32}}`. The default is a scalar of `float32`. A field of
`Points`, which move with the image, is written as `extras: {corners: {points: 4}}`.

### Targets

`targets` is `match_anchors` or `center_heatmaps`, with the arguments of `targets.MatchAnchors` or
`targets.CenterHeatmaps`. The value of `anchors` holds the arguments of `targets.Anchors`, as in
`anchors: {levels: [3, 4, 5]}`. For `targets.SSDAnchors` or `targets.GridAnchors`, it names
`ssd_anchors` or `grid_anchors` instead.

```yaml
source: {path: demo/shapes.tfrecord-*, label_map: demo/shapes.pbtxt}
batch_size: 8
resize:
  fixed_shape_resizer: {height: 64, width: 64}
train:
  targets:
    match_anchors:
      anchors: {ssd_anchors: {strides: [16, 32, 64]}}
      coder: {scales: [1, 1, 1, 1]}
```

### Your own code

A config never imports anything. It can only name code that your program has defined or imported
before the config is read.

- **Ops.** Your subclass of `ops.Op` is known by its name in snake case, like the built-in ops. On
  the command line, `jaxdet-input --ops FILE.py COMMAND` first runs the file that defines it.
- **Host ops.** `host_ops: [cutout]` names your subclass `Cutout` of Grain's `Map` or `RandomMap`,
  and arguments are written as for ops. Two modules must not define the same name. `--ops FILE.py`
  serves for these too.
- **Row parsers.** The source's `parse: my_module.parse_row` names a function in a module that is
  imported already. Its name must contain `parse`, so that a config cannot call just any function.
"""

import dataclasses
import glob
import inspect
import re
import sys
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import yaml

from jaxdet_input._src.config.base import Config, Deferred, DropEmpty, Split
from jaxdet_input._src.config.host_ops import parse_host_ops, without_random
from jaxdet_input._src.config.shares import check_divisions
from jaxdet_input._src.config.yaml_targets import parse_targets
from jaxdet_input._src.core.arguments import Natural, NonNegative, Share, build, checked
from jaxdet_input._src.core.buckets import as_buckets
from jaxdet_input._src.core.errors import ConfigError, located, unknown
from jaxdet_input._src.core.forms import DensePose, Points
from jaxdet_input._src.core.limits import MAX_CONFIG_BYTES
from jaxdet_input._src.io.bounded_yaml import BoundedLoader, explained
from jaxdet_input._src.io.files import File, as_file
from jaxdet_input._src.io.text import CURLY_QUOTE, read_text
from jaxdet_input._src.ops.augmentation import checked_views
from jaxdet_input._src.ops.base import Op, op_class, registered
from jaxdet_input._src.ops.normalize import Normalize
from jaxdet_input._src.ops.resize import Resizer
from jaxdet_input._src.sources.derived.split import checked_shares
from jaxdet_input._src.sources.folders import join
from jaxdet_input._src.sources.request import checked_frames
from jaxdet_input._src.sources.tiles.grid import Tiling

VERSION = 1

_SOURCE_KEYS = ("path", "label_map", "format", "images", "split", "exif", "box_format", "yolo_rows")
# Only training takes these keys from the top level. Eval has these values instead.
_EVAL_DEFAULTS = {
    "augment": (),
    "views": None,
    "shuffle": False,
    "num_epochs": 1,
    "remainder": "pad",
}
_MIXING_TYPES = {"weight": NonNegative, "drop_empty": bool | DropEmpty, "repeat_rare": Share | None}


class _Mapping(dict[Any, Any]):
    """A dict that knows the file and line of each key."""

    where: dict[Any, str]

    def check_keys(self, kind: str, known: Collection[str]) -> None:
        for key in self:
            if key not in known:
                raise ConfigError(f"{self.where[key]}: {unknown(kind, key, known)}")

    def section(self, key: str) -> "_Mapping":
        section = _Mapping() if self.get(key) is None else self[key]
        if not isinstance(section, _Mapping):
            raise ConfigError(f"{self.where[key]}: {key} must hold keys, but is {section!r:.80}.")
        return section

    def parse(self, key: str, parser: Callable[[Any], Any]) -> Any:
        with located(self.where[key]):
            return parser(self[key])


class _Loader(BoundedLoader):
    def construct_located_mapping(self, node: yaml.MappingNode) -> _Mapping:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value} is given more than once", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        mapping = _Mapping(self.construct_mapping(node, deep=True))
        mapping.where = {self.construct_object(k): self._place(k, value) for k, value in node.value}
        return mapping

    def _place(self, key: yaml.Node, value: yaml.Node) -> str:
        """Names a key's line, or the very place of a curly quote, which is hard to see."""
        for node in (key, *(value.value if isinstance(value, yaml.SequenceNode) else [value])):
            if isinstance(node.value, str) and CURLY_QUOTE.match(node.value):
                mark = node.start_mark
                return (
                    f"{self.name}, line {mark.line + 1}, column {mark.column + 1} (a curly quote)"
                )
        return f"{self.name}, line {key.start_mark.line + 1}"


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_located_mapping)
# YAML 1.1 takes 1e-3 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789"
)


def read_yaml(path: File, split: Split, annotations: dict[str, Any]) -> Config:
    """Reads one split: the top level, overridden by its `train:` or `eval:` section."""
    root = _load(path)
    if str(root.get("version", VERSION)) != str(VERSION):
        raise ConfigError(
            f"{root.where['version']}: this release reads version {VERSION}, not "
            f"{root['version']!r}. Upgrade jaxdet_input."
        )
    keys = annotations.keys() - {"sampler"}
    root.check_keys("key", {*keys, "version", "train", "eval"})
    sections = {name: root.section(name) for name in ("train", "eval")}
    for section in sections.values():
        section.check_keys("key", keys)

    pipeline: Deferred = {}
    for level in (root, sections[split]):
        for key in level.keys() & keys - {"source"}:
            parse = _PARSERS.get(key, partial(checked, key, annotation=annotations[key]))
            if key == "dense_pose":
                parse = partial(_parse_dense_pose, path.parent)
            pipeline[key] = partial(level.parse, key, parse)
        if level is root and split == "eval":
            pipeline |= {key: partial(_EVAL_DEFAULTS.get, key) for key in _EVAL_DEFAULTS}
            if "host_ops" in pipeline:
                pipeline["host_ops"] = partial(without_random, pipeline["host_ops"])
    ignored = tuple(key for key in root if key in _EVAL_DEFAULTS and split == "eval")
    source_of = partial(_split_source, root, path.parent)
    if _mentions_shares([root.get("source"), *(each.get("source") for each in sections.values())]):
        check_divisions(source_of("train"), source_of("eval"), str(path))
    return Config(path, split, pipeline, source_of(split), ignored)


def _split_source(root: _Mapping, folder: File, split: Split) -> Deferred:
    """Reads the top level's source, overridden by a section's."""
    source = _source(root, folder, drops_empty=split == "train")
    own = _source(root.section(split), folder, drops_empty=True)
    if "path" in own and "path" in source:  # These belong to the data that it replaces.
        source = {key: read for key, read in source.items() if key not in ("mix", "shares")}
    elif "split" in own and _mentions_shares(root.get("source")):
        own["part"] = own.pop("split")
    return source | own


def _mentions_shares(value: Any) -> bool:
    """Looks for shares or their seed without reading a source, since that may be overridden."""
    if isinstance(value, dict):
        is_own = isinstance(value.get("split"), dict) or "split_seed" in value
        return is_own or _mentions_shares(value.get("mix"))
    return isinstance(value, list) and any(map(_mentions_shares, value))


def _load(path: File) -> _Mapping:
    text = read_text(path, MAX_CONFIG_BYTES)
    try:
        loader = _Loader(text)
        loader.name = str(path)
        root = loader.get_single_data()
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(explained(path, text, error)) from None
    if not isinstance(root, _Mapping):
        raise ConfigError(f"{path} must hold keys such as batch_size, but holds {root!r:.80}.")
    return root


def _source(level: _Mapping, folder: File, *, drops_empty: bool, in_mix: bool = False) -> Deferred:
    def resolve(value: Any, *, is_pattern: bool) -> Any:
        if is_pattern and isinstance(value, list):
            return [resolve(item, is_pattern=True) for item in value]
        if not isinstance(value, str) or "://" in value or value.startswith("tfds:"):
            return value
        if re.search(r"[\\\x00-\x1f]", value):
            raise ConfigError(f"the path {value!r} has backslashes. Use forward slashes.")
        if CURLY_QUOTE.match(value):
            raise ConfigError(f"the path {value} has curly quotes. Use straight ones.")
        path = Path(str(as_file(value)))
        if not isinstance(folder, Path):
            return str(path if path.is_absolute() else folder / value)
        is_glob = is_pattern and re.search(r"[*?[]", value) and not (folder / path).exists()
        return str(Path(glob.escape(str(folder)) if is_glob else folder, path))

    as_pattern = partial(resolve, is_pattern=True)
    if not isinstance(source := level.get("source"), _Mapping):
        return {"path": partial(level.parse, "source", as_pattern)} if source else {}
    mixing_keys = ("mix", "split_seed", "drop_empty", "repeat_rare", *["weight"] * in_mix)
    source.check_keys("source key", (*_SOURCE_KEYS, "parse", "frames", "tile", *mixing_keys))
    as_path = partial(resolve, is_pattern=False)
    parsers: dict[str, Callable[[Any], Any]] = {"path": as_pattern, "parse": _function}
    parsers |= {"label_map": as_path, "images": as_path}
    as_text = partial(checked, "The value", annotation=str | None)
    parsers |= {k: partial(checked, k, annotation=t) for k, t in _MIXING_TYPES.items()}
    parsers["frames"] = checked_frames
    parsers["tile"] = partial(_parse_tile, drops_empty=drops_empty)
    parsers["split_seed"] = partial(checked, "split_seed", annotation=int)
    found: Deferred = {k: partial(source.parse, k, parsers.get(k, as_text)) for k in source}
    if isinstance(source.get("split"), dict):
        del found["split"]
        found["shares"] = partial(source.parse, "split", checked_shares)
    if "drop_empty" in found and not drops_empty:
        found["drop_empty"] = lambda: None
    return found | (_mix(source, folder, drops_empty=drops_empty) if "mix" in source else {})


def _mix(source: _Mapping, folder: File, *, drops_empty: bool) -> dict[str, Any]:
    """Reads `mix`, a list of sources written like `source`. Its `path` lists all of theirs."""

    def entries() -> list[Deferred]:
        where, found = source.where["mix"], []
        if "path" in source or not isinstance(source["mix"], list) or not source["mix"]:
            raise ConfigError(
                f"{where}: mix takes the place of path, and lists sources: put a dash before each."
            )
        for entry in source["mix"]:
            level = _Mapping(source=entry)
            level.where = {"source": where}
            found.append(_source(level, folder, drops_empty=drops_empty, in_mix=True))
            if "path" not in found[-1]:
                raise ConfigError(f"{where}: source {len(found) - 1} of the mix has no path.")
        if len({"weight" in entry for entry in found}) > 1:
            raise ConfigError(f"{where}: give every source of the mix a weight, or none.")
        return found

    def paths() -> list[Any]:
        each = [entry["path"]() for entry in entries()]
        return [path for own in each for path in (own if isinstance(own, list) else [own])]

    return {"mix": entries, "path": paths}


def _parse_tile(value: Any, *, drops_empty: bool) -> Tiling | None:
    """Parses a size, or `tile`'s arguments. Eval keeps empty tiles, unless its own section says."""
    if value is None or value is False:
        return None
    tiling = build(Tiling, value if isinstance(value, dict) else {"size": value})
    return tiling if drops_empty else dataclasses.replace(tiling, keep_empty=True)


def _function(name: Any) -> Any:
    """Finds `module.function`. A config imports nothing, so the program must have the module."""
    module, _, attribute = str(name).rpartition(".")
    found = getattr(sys.modules.get(module or "__main__"), attribute, None)
    # Any other function of one argument could do harm with a row that the config's author made.
    if name is not None and (not inspect.isfunction(found) or "parse" not in attribute.lower()):
        raise ConfigError(
            f"parse must be like my_module.parse_row, a function with parse in its name, but is "
            f"{name!r:.80}. Import its module before the config is read."
        )
    return found


def _parse_op(entry: Any) -> Op:
    """Parses `name` or `name: {arguments}`."""
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, dict) or len(entry) != 1:
        raise ConfigError(
            f"an op is a name with its arguments indented below it, but found {entry!r:.200}."
        )
    ((name, arguments),) = entry.items()
    if name not in registered():
        raise ConfigError(
            f"{unknown('op', name, registered())} If it is your own, import its module first, or "
            "run jaxdet-input --ops FILE.py COMMAND."
        )
    return _construct(op_class(name), arguments)


def _construct(cls: Any, arguments: Any) -> Any:
    if not isinstance(arguments, dict | None):
        raise ConfigError(f"{cls.__name__} takes named arguments, but got {arguments!r:.200}.")
    values = dict(arguments or {})
    for field in dataclasses.fields(cls):
        if field.type in (tuple[Op, ...], tuple[Resizer, ...]) and field.name in values:
            inner = values[field.name]
            values[field.name] = _parse_ops([inner] if isinstance(inner, str | dict) else inner)
    return build(cls, values)


def _parse_ops(entries: Any, name: str = "augment") -> list[Op]:
    if not isinstance(entries, list | None):
        raise ConfigError(f"{name} must be a list: put a dash before each op.")
    return [_parse_op(entry) for entry in entries or ()]


def _parse_views(entries: Any) -> dict[str, Any]:
    if not isinstance(entries, dict | None):
        raise ConfigError("views must hold names, each with its list of ops indented below it.")
    views = {}
    for name, ops in (entries or {}).items():
        with located(f"The view {name!r}"):
            views[checked("its name", name, str)] = _parse_ops(ops, "it")
    return checked_views(views)


def _parse_dense_pose(folder: File, value: Any) -> bool | DensePose:
    form = checked("dense_pose", value, bool | DensePose)
    if isinstance(form, bool) or form.symmetry is None:
        return form
    return dataclasses.replace(form, symmetry=join(str(folder), str(as_file(form.symmetry))))


def _parse_extras(entries: Any) -> dict[str, jax.ShapeDtypeStruct | Points]:
    def spec(shape: Any = (), dtype: str = "float32") -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(checked("shape", shape, tuple[Natural, ...]), jnp.dtype(dtype))

    try:
        return {
            name: Points(entry["points"]) if [*entry] == ["points"] else spec(**entry)
            for name, entry in dict(entries or {}).items()
        }
    except (TypeError, ValueError):
        raise ConfigError(
            f"extras must be like `name: {{shape: [2], dtype: int32}}` or "
            f"`name: {{points: 4}}`, but is {entries!r:.200}."
        ) from None


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "augment": _parse_ops,
    "views": _parse_views,
    "host_ops": parse_host_ops,
    "resize": _parse_op,
    "normalize": lambda arguments: None if arguments is None else _construct(Normalize, arguments),
    "extras": _parse_extras,
    "buckets": as_buckets,
    "targets": parse_targets,
}

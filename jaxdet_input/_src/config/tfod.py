"""A `pipeline.config` of the TensorFlow Object Detection API (TFOD) is read as it is.

`Pipeline.from_config` and the commands take any file that is not named `.yaml` or `.yml` for a TFOD
config. The split `"train"` gives what TFOD's `train_input` gives, and `"eval"` what `eval_input`
gives. `Batch.as_tfod` returns a batch under TFOD's keys. Relative paths start at the working
directory, as in TFOD. Of several eval readers, `reader=` picks one, and `Pipeline.eval_readers`
lists them.

All of TFOD's 39 augmentations, its five resizers and every step of its `transform_input_data` are
supported. The steps come in TFOD's order: additional channels, augmentation, the model's
preprocessing and the resizer, one-hot classes, merged boxes, and the cut to `max_number_of_boxes`.

### What each field becomes

Every TFOD config sets `one_hot=True`, `image_labels=True` and `unknown_classes="drop"`. Any
argument can be overridden in `Pipeline.from_config`.

| In `model` | Argument of `Pipeline` |
|---|---|
| `num_classes` | `num_classes` |
| `image_resizer` | `resize`: the op of that name, with `half_pixel_centers=False` |
| `feature_extractor` | `normalize`, from its `type` and from CenterNet's means and deviations |
| `ssd`, which normalises before it pads | `pad_after_normalize=True` |
| `context_config` | The count and the length in `context_features` |

For a feature extractor of your own, pass `normalize=`, since its preprocessing is not known.

| In `train_config` | Argument of `Pipeline` |
|---|---|
| `batch_size` | `batch_size` |
| `data_augmentation_options` | `augment`: the ops of those names, with `half_pixel_centers=False` |
| `use_bfloat16` | `dtype` |
| `merge_multiple_label_boxes` | `merge_multiple_boxes` |
| `use_multiclass_scores` | `use_multiclass_scores` |
| `retain_original_images` | `retain_original_image` |

| In `eval_config` | Argument of `Pipeline` |
|---|---|
| `batch_size` | `batch_size`, rounded up to a multiple of the number of devices |
| `force_no_resize` | `resize=ops.IdentityResizer()` |
| `retain_original_images` | `retain_original_image` |
| `retain_original_image_additional_channels` | `retain_original_image` |
| `image_classes_field_map_empty_to_ones` | `no_image_labels_means_all` |

| In the split's input reader | Argument of `Pipeline` |
|---|---|
| `input_path`, `label_map_path` | `source`, from `open_source` |
| `sample_from_datasets_weights` | A `mix` as the `source`, with a weight for each `input_path` |
| `input_type`, `frame_index` | `frames` of `open_source` in training. Evaluation has all frames |
| `shuffle`, `shuffle_buffer_size` | `shuffle`, `shuffle_buffer_size` |
| `num_epochs`, `drop_remainder` | `num_epochs`, `remainder`. Evaluation is one padded epoch |
| `sample_1_of_n_examples` | `sample_1_of_n_examples` |
| `max_number_of_boxes` | `max_boxes` |
| `num_additional_channels` | `num_additional_channels` |
| `expand_labels_hierarchy` | `expand_labels_hierarchy` |
| `load_instance_masks` | `masks=True`. For large images, pass `masks=Masks(28, "box")` |
| `num_keypoints` | `keypoints=Keypoints(count)` |
| `keypoint_type_weight`, `use_keypoint_label_map` | `weights` and `from_label_map` of `Keypoints` |
| `load_keypoint_depth_features` | `keypoint_depths` |
| `load_track_id` | `track_ids` |
| `load_dense_pose` | `dense_pose=True`. To flip, pass a `DensePose` with its `symmetry` table |
| `load_context_features` | `context_features` |

**Weights and `input=`.** Several paths in `input=` take the `sample_from_datasets_weights` in turn,
and a single path is read without them. Evaluation takes each record once, so it ignores the
weights. A path of weight 0 is not opened in either split.

**Ignored fields.** The other fields of the model, of `train_config` and of `eval_config` belong to
the trainer and are ignored, and so are tf.data's settings of buffers and threads.
`Pipeline.describe` lists the ignored fields of a config. An unknown field of an input reader, a
near miss of a field above in `train_config` or `eval_config`, and `external_input_reader` are each
a `ConfigError`.

### Targets from a config

`Pipeline.from_config(path, targets=True)`, or `--targets` on the command line, also builds the
targets that the config's model is trained with. As in TFOD, crowds are then plain objects.

- **SSD, RetinaNet and EfficientDet** get `targets.MatchAnchors`, from `multiscale_anchor_generator`
  or `ssd_anchor_generator`, `argmax_matcher`, `iou_similarity`, `faster_rcnn_box_coder` and
  `negative_class_weight`. `ssd_anchor_generator` follows the backbone's feature maps, which are
  known for MobileNet, MobileDet, Inception and the pooling pyramid (PPN) extractors.
- **Faster R-CNN and Mask R-CNN** get `targets.MatchAnchors` for the first stage only, from
  `grid_anchor_generator` or `multiscale_anchor_generator`, and `clip_anchors_to_image`.
- **CenterNet** gets `targets.CenterHeatmaps`, from `min_box_overlap_iou` and
  `keypoint_label_to_std`, with `mask_keypoint_peaks=True`.

Any other generator, matcher, coder or CenterNet task, such as DeepMAC's masks, is a `ConfigError`
that names it. Pass such targets yourself, as `targets=`.

### Differences from TFOD

The differences of single ops are in the reference of each op. All others are listed here.

**Order and sampling**

- Records are shuffled exactly, and not through a buffer. Only compressed files use
  `shuffle_buffer_size`. Evaluation is in stored order, unless its reader says `shuffle: true`.
- With `sample_from_datasets_weights` and `num_epochs`, the shares hold to the end. TFOD goes on
  with the other sources when one has ended.
- A frame of a sequence is drawn among those that `region/is_annotated` marks, if there are any.
  TFOD draws any frame, so one without annotations trains as background.
- In evaluation, `sample_1_of_n_examples` takes every n-th frame. TFOD takes every n-th sequence.

**Images**

- Images are always padded to a static shape, and `Batch.true_shape` has their size without the
  padding. In TFOD, shapes vary with some resizers. `buckets=` trims most of the padding. Where the
  resizer has no upper bound, the shape is `max_size`, which by default follows from the data.
- Nearest-neighbour resizing, of masks too, takes the exact pixel. In TFOD, rounding sometimes takes
  the pixel before it.
- A pad colour or a mean may have only three values, and the additional channels then get 0. TFOD
  needs a value for each channel.
- Additional channels are always part of `image`. `image_additional_channels` is delivered only when
  it is retained, whereas TFOD otherwise delivers it unresized.

**Objects and classes**

- When boxes are dropped or merged, all their fields go with them, and a merged box has the fields
  of the first. TFOD leaves some behind: `is_crowd`, `difficult`, `group_of`, `area`, the weights
  and the keypoints' visibility.
- `expand_labels_hierarchy` repeats boxes with their masks, keypoints and scores, and TFOD without.
- Without stored scores, `use_multiclass_scores` takes the one-hot labels. TFOD's are off by one.
- `keypoint_type_weight` and `use_keypoint_label_map` work. In TFOD, the first fails and the second
  is ignored.
- `mask_type` and `load_multiclass_scores` are not needed, since the records tell what they hold.
- DensePose points follow every op. In TFOD, they follow only some crops and pads, and the
  horizontal flip.

**Fields of a batch**

- `num_groundtruth_boxes` and `valid_context_size` count what is delivered. In TFOD, they may exceed
  `max_number_of_boxes` and `max_num_context_features`.
- `groundtruth_area` is the box's area if the record stores none. In TFOD, it is then 0.
- `hash` is the record's index, from which `source.source_ids` gives the id. In TFOD, it is a hash
  of the source id, and `include_source_id` adds the id itself.
- `load_context_image_ids` adds nothing to a batch, since text cannot go to the devices. The ids are
  in the `image_extras` of each `Example`.

**Bad data and bad configs**

- Boxes without area or outside the image are repaired or refused. TFOD passes them on.
- A class id above `num_classes` is a `DataError`, unless an op remaps or drops the class. TFOD
  gives it a one-hot row of zeros.
- Context features of another length than `context_feature_length` are an error. TFOD cuts or pads
  them.
- More DensePose points than there is room for are an error. TFOD cuts those beyond 336.
- A field that is given twice, a range whose ends are reversed, and a probability above 1 are each a
  `ConfigError` that names the line. TFOD accepts them, and takes the last of a repeated field.

**Targets**

- An object that overlaps no anchor is matched with none. In TFOD, it takes the first anchor.
- Faster R-CNN's anchors that cross the image's edge stay in training, with the label -2 (ignored),
  so that shapes are static. TFOD removes them.
- Without `pad_to_max_dimension`, anchors in the padding are ignored. TFOD then has no padding, and
  so no such anchors.
- For CenterNet, `heatmap_mask` and `keypoint_mask` mask the padding. In TFOD, the loss does that.
- Only a keypoint's own cell gets an offset. With `offset_peak_radius`, TFOD also gives offsets to
  the cells around it.

Examples:
    >>> pipeline = jdi.Pipeline.from_config(
    ...     "configs/faster_rcnn_1024.config",
    ...     input="demo/shapes.tfrecord-*",  # These three replace the config's own.
    ...     label_map="demo/shapes.pbtxt",
    ...     batch_size=8,
    ... )
    >>> pipeline.num_classes, pipeline.max_boxes, pipeline.one_hot
    (90, 100, True)
"""

import dataclasses
import difflib
import functools
from collections.abc import Callable
from typing import Any

from jaxdet_input._src.config import tfod_fields as fields
from jaxdet_input._src.config.base import Config, Split
from jaxdet_input._src.config.tfod_preprocess import normalization_of
from jaxdet_input._src.config.tfod_targets import TARGET_FIELDS, targets_of
from jaxdet_input._src.core.arguments import Count, Natural, NonNegative, build
from jaxdet_input._src.core.errors import located, unknown
from jaxdet_input._src.core.forms import Keypoints
from jaxdet_input._src.core.messages import LOG
from jaxdet_input._src.io.files import File
from jaxdet_input._src.io.textproto import Node, read_textproto
from jaxdet_input._src.ops.base import Op, op_class, registered
from jaxdet_input._src.ops.resize import IdentityResizer, Resizer

_WEIGHTS = "sample_from_datasets_weights"


def read_tfod(path: File, split: Split, which_reader: str | int | None) -> Config:
    """Reads the arguments that reproduce TFOD's `train_input` or `eval_input`."""
    root = read_textproto(path)
    model = _model(root)
    root.check_names(fields.SECTIONS)
    settings = root.block(f"{split}_config")
    reader = _reader(root, split, which_reader)
    _check_typos(settings, fields.SETTINGS[split])
    records = reader.block("tf_record_input_reader")
    records.check_names(["input_path"])

    pipeline = {
        "resize": lambda: _resizer(model, settings),
        "normalize": lambda: normalization_of(model, is_rgb=_is_rgb(model, settings, reader)),
        "pad_after_normalize": lambda: model.name == "ssd",
        "num_classes": lambda: model.get("num_classes", Count),
        "one_hot": lambda: True,
        "unknown_classes": lambda: "drop",
        # The field of this name in train_config is deprecated, and TFOD ignores it too.
        "max_boxes": lambda: reader.get("max_number_of_boxes", Count, 100),
        "sample_1_of_n_examples": lambda: reader.get("sample_1_of_n_examples", Natural, 1) or 1,
        "masks": lambda: reader.get("load_instance_masks", bool, False),
        "keypoints": lambda: _keypoints(reader),
        "keypoint_depths": lambda: (
            reader.get("load_keypoint_depth_features", bool, False) and bool(_keypoints(reader))
        ),
        "track_ids": lambda: reader.get("load_track_id", bool, False),
        "dense_pose": lambda: reader.get("load_dense_pose", bool, False),
        "context_features": lambda: _context_shape(model, reader),
        "num_additional_channels": lambda: reader.get("num_additional_channels", Natural, 0),
        "expand_labels_hierarchy": lambda: reader.get("expand_labels_hierarchy", bool, False),
        "image_labels": lambda: True,
        "shuffle_buffer_size": lambda: reader.get("shuffle_buffer_size", Natural, 0) or None,
    }
    if split == "train":
        pipeline |= {
            "batch_size": lambda: settings.get("batch_size", Count, 32),
            "augment": lambda: list(map(_parse_op, settings.all("data_augmentation_options"))),
            "shuffle": lambda: reader.get("shuffle", bool, True),
            "num_epochs": lambda: reader.get("num_epochs", Natural, 0) or None,
            "remainder": lambda: "drop" if reader.get("drop_remainder", bool, True) else "pad",
            "dtype": lambda: "bfloat16" if settings.get("use_bfloat16", bool) else "float32",
            "merge_multiple_boxes": lambda: settings.get("merge_multiple_label_boxes", bool, False),
            "use_multiclass_scores": lambda: settings.get("use_multiclass_scores", bool, False),
            "retain_original_image": lambda: settings.get("retain_original_images", bool, False),
        }
    else:
        pipeline |= {
            "batch_size": lambda: settings.get("batch_size", Count, 1),
            "shuffle": lambda: reader.get("shuffle", bool, False),
            "num_epochs": lambda: 1,
            "retain_original_image": lambda: (
                settings.get("retain_original_images", bool, True)
                or settings.get("retain_original_image_additional_channels", bool, False)
            ),
            "no_image_labels_means_all": lambda: settings.get(
                "image_classes_field_map_empty_to_ones", bool, True
            ),
        }
    source: dict[str, Callable[[], Any]] = {
        "path": lambda: [field.path() for field in records.all("input_path")],
        "label_map": lambda: (
            (field.path() or None) if (field := reader.one("label_map_path")) else None
        ),
    }
    if _has_one_frame(reader, split):
        source["frames"] = lambda: reader.get("frame_index", Natural)
    if reader.all(_WEIGHTS):
        source["weights"] = lambda: reader.repeated(_WEIGHTS, NonNegative)
    ignored = _ignored_fields(model, settings, reader, split)
    of_targets = tuple(f"model.{model.name}.{name}" for name in TARGET_FIELDS)
    targets = functools.partial(targets_of, model, split)
    return Config(path, split, pipeline, source, ignored, targets, of_targets)


def _ignored_fields(model: Node, settings: Node, reader: Node, split: Split) -> tuple[str, ...]:
    train_only = fields.TRAIN_READER_FIELDS if split == "eval" else []
    no_effect = [*fields.IGNORED_READER_FIELDS, "shuffle_buffer_size", *train_only]
    no_effect += [] if _has_one_frame(reader, split) else ["frame_index"]
    used = fields.SETTINGS[split]
    names = [f"{reader.name}.{f.name}" for f in reader.children if f.name in no_effect]
    names += [f"{settings.name}.{f.name}" for f in settings.children if f.name not in used]
    has_context = reader.get("load_context_features", bool, False)
    read = [*fields.MODEL_FIELDS, *["context_config"] * has_context]
    unused = [f.name for f in model.children if f.name not in read]
    names += [f"model.{model.name}.{name}" for name in unused]
    return tuple(dict.fromkeys(names))


def _model(root: Node) -> Node:
    if root.one("model") is None:
        raise root.error("there is no `model` block. Is this a TFOD pipeline config?")
    block = root.block("model")
    if len(block.children) != 1:
        raise block.error("model must hold one block, such as ssd, faster_rcnn or center_net.")
    return block.children[0]


def reader_names(root: Node) -> list[str | int]:
    """Returns each eval reader's name, or its index if it has no unique name."""
    names = [reader.get("name", str, "") for reader in root.all("eval_input_reader")]
    return [name if name and names.count(name) == 1 else i for i, name in enumerate(names)] or [0]


def _reader(root: Node, split: Split, which: str | int | None) -> Node:
    name = f"{split}_input_reader"
    if split == "eval":
        names = reader_names(root)
        if which not in (None, *names, *range(len(names))):
            raise root.error(f"there is no eval reader {which!r}. There are: {names}.")
        if which is None and len(names) > 1:
            LOG.warning(
                "%s has the eval readers %s. Without `reader`, it is the first.", root.where, names
            )
        index = names.index(which) if isinstance(which, str) else which or 0
        root = dataclasses.replace(root, children=tuple(root.all(name)[index : index + 1]))
    elif which is not None:
        raise root.error("`reader` picks one of several eval readers, so it needs split='eval'.")
    reader = root.block(name)
    if field := reader.one("external_input_reader"):
        raise field.error(
            f"`{field.name}` is not supported, and ignoring it would change the data."
        )
    reader.check_names([*fields.TRANSLATED_READER_FIELDS, *fields.IGNORED_READER_FIELDS])
    return reader


def _has_one_frame(reader: Node, split: Split) -> bool:
    """Tells whether `frame_index` picks a frame. Otherwise training draws one, and eval has all."""
    field = reader.one("input_type")
    kind = _enum_name(field.name, field.value()) if field else "TF_EXAMPLE"
    if field and kind not in (known := fields.ENUMS["input_type"].values()):
        raise field.error(str(unknown("input_type", kind, known)))
    is_used = split == "train" and kind == "TF_SEQUENCE_EXAMPLE"
    return is_used and reader.get("frame_index", int, -1) != -1


def _context_shape(model: Node, reader: Node) -> tuple[int, int] | None:
    if not reader.get("load_context_features", bool, False):
        return None
    context = model.block("context_config")
    count = context.get("max_num_context_features", Count, 2000)
    return count, context.get("context_feature_length", Count, 2057)


def _resizer(model: Node, settings: Node) -> Op:
    if settings.get("force_no_resize", bool, False):
        return IdentityResizer()
    if model.one("image_resizer") is None:
        raise model.error(f"{model.name} has no image_resizer.")
    return _parse_op(model.block("image_resizer"), resizer=True)


def _keypoints(reader: Node) -> Keypoints | bool:
    if not (count := reader.get("num_keypoints", Natural, 0)):
        return False
    weights = reader.repeated("keypoint_type_weight", NonNegative)
    by_name = reader.get("use_keypoint_label_map", bool, False)
    with located(reader.where):
        return Keypoints(count, weights=weights, from_label_map=by_name)


def _is_rgb(model: Node, settings: Node, reader: Node) -> bool:
    """Tells whether the model's preprocess gets three channels. SSD's runs before the resizer."""
    steps = settings.all("data_augmentation_options")
    resizers = model.block("image_resizer").children
    if model.name == "ssd" or settings.get("force_no_resize", bool, False):
        resizers = ()
    return not (
        reader.get("num_additional_channels", Natural, 0)
        or any(step.all("rgb_to_gray") for step in steps)
        or any(resizer.get("convert_to_grayscale", bool, False) for resizer in resizers)
    )


def _enum_name(field: str, value: Any) -> Any:
    return fields.ENUMS.get(field, {}).get(value, value) if type(value) is int else value


def _check_typos(block: Node, names: list[str]) -> None:
    """Rejects near misses of `names`. Any other field belongs to the trainer."""
    for field in block.children:
        if field.name not in names and difflib.get_close_matches(field.name, names, cutoff=0.85):
            raise field.error(str(unknown(f"{block.name} field", field.name, names)))


def _parse_op(holder: Node, *, resizer: bool = False) -> Op:
    if len(holder.children) != 1:
        raise holder.error(
            f"{holder.name} must hold exactly one option, but holds {len(holder.children)}. "
            f"Give each option a {holder.name} block of its own."
        )
    step = holder.block(holder.children[0].name)
    known = {name: cls for name, cls in registered().items() if issubclass(cls, Resizer) == resizer}
    if step.name not in known:
        raise step.error(str(unknown("resizer" if resizer else "augmentation", step.name, known)))
    cls = op_class(step.name)
    names = {field.name for field in dataclasses.fields(cls)}
    step.check_names(names)
    arguments = step.value()
    if cls.__module__.startswith("jaxdet_input."):  # A user's `method` may well be a number.
        arguments = {name: _enum_name(name, value) for name, value in arguments.items()}
    if "half_pixel_centers" in names:
        arguments.setdefault("half_pixel_centers", False)
    with located(step.where):
        return build(cls, arguments)

"""Translates a TFOD `pipeline.config`."""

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

"""Translates a TFOD `pipeline.config`."""

import dataclasses
import difflib
from typing import Any

from jaxdet_input._src.arguments import Count, Natural, build
from jaxdet_input._src.config import tfod_fields as fields
from jaxdet_input._src.config.base import Config, Split
from jaxdet_input._src.config.textproto import Field, read_textproto
from jaxdet_input._src.config.tfod_preprocess import preprocess_of
from jaxdet_input._src.errors import located, unknown
from jaxdet_input._src.files import File
from jaxdet_input._src.ops.base import Op, registered
from jaxdet_input._src.ops.resize import Resizer


def read_tfod(path: File, split: Split) -> Config:
    """The arguments that give what TFOD's `train_input` or `eval_input` gives."""
    root = read_textproto(path)
    model = _model(root)
    root.check_names(fields.SECTIONS)
    settings = root.block(f"{split}_config")
    reader = _reader(root, split)
    _refuse(settings, fields.UNSUPPORTED_SETTINGS[split])
    _refuse_typos(settings, [*fields.SETTINGS[split], *fields.UNSUPPORTED_SETTINGS[split]])
    records = reader.block("tf_record_input_reader")
    records.check_names(["input_path"])

    pipeline = {
        "resize": lambda: _op(_required(model, "image_resizer"), resizer=True),
        "normalize": lambda: preprocess_of(model),
        "pad_after_normalize": lambda: model.name == "ssd",
        "num_classes": lambda: model.get("num_classes", Count),
        "one_hot": lambda: True,
        "unknown_classes": lambda: "drop",
        # The field of this name in train_config is deprecated, and TFOD ignores it too.
        "max_boxes": lambda: reader.get("max_number_of_boxes", Count, 100),
        "sample_1_of_n_examples": lambda: reader.get("sample_1_of_n_examples", Natural, 1) or 1,
        "masks": lambda: reader.get("load_instance_masks", bool, False),
        "keypoints": lambda: reader.get("num_keypoints", Natural, 0) > 0,
    }
    if split == "train":
        pipeline |= {
            "batch_size": lambda: settings.get("batch_size", Count, 32),
            "augment": lambda: [_op(step) for step in settings.all("data_augmentation_options")],
            "shuffle": lambda: reader.get("shuffle", bool, True),
            "num_epochs": lambda: reader.get("num_epochs", Natural, 0) or None,
            "remainder": lambda: "drop" if reader.get("drop_remainder", bool, True) else "pad",
            "dtype": lambda: "bfloat16" if settings.get("use_bfloat16", bool) else "float32",
        }
    else:
        pipeline |= {
            "batch_size": lambda: settings.get("batch_size", Count, 1),
            "shuffle": lambda: reader.get("shuffle", bool, False),
            "num_epochs": lambda: 1,
        }
    source = {
        "path": lambda: [field.path() for field in records.all("input_path")],
        "label_map": lambda: (
            (field.path() or None) if (field := reader.one("label_map_path")) else None
        ),
    }
    return Config(path, split, pipeline, source)


def _model(root: Field) -> Field:
    if root.one("model") is None:
        raise root.error("there is no `model` block. Is this a TFOD pipeline config?")
    block = root.block("model")
    if len(block.children) != 1:
        raise block.error("model must hold one block, such as ssd, faster_rcnn or center_net.")
    return block.children[0]


def _reader(root: Field, split: Split) -> Field:
    name = f"{split}_input_reader"
    if split == "eval" and len(readers := root.all(name)) > 1:
        raise readers[1].error("several eval readers are not supported yet. Keep one per config.")
    reader = root.block(name)
    reader.check_names([*fields.READER_FIELDS, *fields.UNSUPPORTED_READER_FIELDS])
    _refuse(reader, fields.UNSUPPORTED_READER_FIELDS)
    return reader


def _required(parent: Field, name: str) -> Field:
    if parent.one(name) is None:
        raise parent.error(f"{parent.name} has no {name}.")
    return parent.block(name)


def _refuse(block: Field, harmless_values: dict[str, Any]) -> None:
    """Refuses fields that would change the data, unless they have the value that does nothing."""
    for field in block.children:
        if field.name in harmless_values and field.value() != harmless_values[field.name]:
            shown = " ".join([field.name + ":" * bool(field.tokens), *field.tokens])
            raise field.error(f"`{shown}` is not supported, and ignoring it would change the data.")


def _refuse_typos(block: Field, names: list[str]) -> None:
    """Other fields of the block are the trainer's, but one that is nearly ours is a mistake."""
    for field in block.children:
        if field.name not in names and difflib.get_close_matches(field.name, names, cutoff=0.85):
            raise field.error(str(unknown(f"{block.name} field", field.name, names)))


def _op(holder: Field, *, resizer: bool = False) -> Op:
    if len(holder.children) != 1:
        raise holder.error(
            f"{holder.name} must hold exactly one option, but holds {len(holder.children)}. "
            f"Give each option a {holder.name} block of its own."
        )
    step = holder.block(holder.children[0].name)
    ours = {name: cls for name, cls in registered().items() if issubclass(cls, Resizer) == resizer}
    theirs = fields.RESIZERS if resizer else fields.AUGMENTATIONS
    if step.name not in ours:
        if step.name in theirs:
            raise step.error(f"{step.name} is not supported yet. There are: {', '.join(ours)}.")
        kind = "resizer" if resizer else "augmentation"
        raise step.error(str(unknown(kind, step.name, {*ours, *theirs})))
    cls = ours[step.name]
    names = {field.name for field in dataclasses.fields(cls)}
    unsupported = fields.UNSUPPORTED_RESIZER_FIELDS if resizer else {}
    step.check_names([*names, *unsupported])
    _refuse(step, unsupported)
    arguments = {name: value for name, value in step.value().items() if name in names}
    if "half_pixel_centers" in names:
        arguments.setdefault("half_pixel_centers", False)
    with located(step.where):
        return build(cls, arguments)

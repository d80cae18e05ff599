"""Translates the anchor generator, the matcher and the box coder of a TFOD model."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from jaxdet_input._src.config.base import KeypointNames, Split
from jaxdet_input._src.core.arguments import Count, Fraction, NonNegative, Positive
from jaxdet_input._src.core.errors import listing, located
from jaxdet_input._src.io.files import as_file
from jaxdet_input._src.io.label_map_file import read_label_map
from jaxdet_input._src.io.textproto import Node
from jaxdet_input._src.targets.anchors import (
    AnchorGenerator,
    Anchors,
    GridAnchors,
    Level,
    SSDAnchors,
)
from jaxdet_input._src.targets.coder import BoxCoder
from jaxdet_input._src.targets.heatmaps import CenterHeatmaps
from jaxdet_input._src.targets.matching import MatchAnchors

# The fields of a model that the targets come from.
TARGET_FIELDS = (
    *("anchor_generator", "matcher", "box_coder", "similarity_calculator", "negative_class_weight"),
    *("first_stage_anchor_generator", "clip_anchors_to_image", "object_center_params"),
    *("keypoint_estimation_task", "keypoint_label_map_path"),
)
_BY_HAND = "Pass the targets yourself, as in from_config(..., targets=MatchAnchors(...))."
_OTHER_TASKS = (
    *("mask_estimation_task", "deepmac_mask_estimation", "densepose_estimation_task"),
    *("track_estimation_task", "temporal_offset_task"),
)
# The backbones whose first feature map has a stride of 16, and each further one twice that.
_STRIDE_16 = re.compile(
    r"(embedded_)?ssd_(mobilenet_(v[12]|v3_large|v3_small|edgetpu)|mobiledet_\w+|inception_v2"
    r"|\w+_ppn)(_keras)?"
)
_INCEPTION_V3 = {"strides": (8, 16, 32, 64, 128, 256), "margins": (26, 42, 74, 74, 74, 74)}
_MAX_LAYERS = 16


def targets_of(model: Node, split: Split, keypoint_names: KeypointNames) -> Any:
    """Returns the function that makes a model's targets. As in TFOD, crowds are plain objects."""
    if model.name == "ssd":
        return _ssd(model)
    if model.name == "faster_rcnn":
        return _first_stage(model, split)
    if model.name == "center_net":
        return _center_net(model, keypoint_names)
    raise model.error(f"the targets of {model.name} are not supported. {_BY_HAND}")


def _ssd(model: Node) -> MatchAnchors:
    _refuse(model, "use_confidences_as_targets")
    _choice(model, "similarity_calculator", "iou_similarity")
    coder = _choice(model, "box_coder", "faster_rcnn_box_coder")
    scales = {"y_scale": 10, "x_scale": 10, "height_scale": 5, "width_scale": 5}
    coder.check_names(scales)
    matcher = _choice(model, "matcher", "argmax_matcher")
    thresholds = {"positive_iou": "matched_threshold", "negative_iou": "unmatched_threshold"}
    flags = ["ignore_thresholds", "negatives_lower_than_unmatched", "force_match_for_each_row"]
    matcher.check_names([*thresholds.values(), *flags, "use_matmul_gather"])
    _refuse(matcher, "negatives_lower_than_unmatched", unless=True)
    is_open = matcher.get("ignore_thresholds", bool, False)
    arguments: dict[str, Any] = {
        k: 0 if is_open else matcher.get(v, Fraction, 0.5) for k, v in thresholds.items()
    }
    arguments |= {
        "anchors": _anchors(model, "anchor_generator"),
        "best_anchor": matcher.get("force_match_for_each_row", bool, False),
        "coder": {"scales": [coder.get(name, Positive, scales[name]) for name in scales]},
        "background_weight": model.get("negative_class_weight", NonNegative, 1),
    }
    with located(matcher.where):
        return MatchAnchors(**arguments, ignore_crowds=False, ignore_padding=_never_pads(model))


def _first_stage(model: Node, split: Split) -> MatchAnchors:
    """Returns the targets of the region proposal network, whose thresholds TFOD fixes."""
    clips = split == "eval" or model.get("clip_anchors_to_image", bool, False)
    return MatchAnchors(
        _anchors(model, "first_stage_anchor_generator"),
        positive_iou=0.7,
        negative_iou=0.3,
        coder=BoxCoder(),
        ignore_crowds=False,
        outside="clip" if clips else "ignore",
        ignore_padding=_never_pads(model),
    )


def _never_pads(model: Node) -> bool:
    """Tells whether TFOD's model gets each image in its own size, without our padding."""
    resizer = model.block("image_resizer")
    pads = resizer.block("keep_aspect_ratio_resizer").get("pad_to_max_dimension", bool, False)
    return not pads and not resizer.all("fixed_shape_resizer")


def _anchors(model: Node, name: str) -> AnchorGenerator:
    readers: dict[str, tuple[Any, Callable[[Node, Node], dict[str, Any]]]] = {
        "multiscale_anchor_generator": (Anchors, _multiscale),
        "ssd_anchor_generator": (SSDAnchors, _ssd_anchors),
        "grid_anchor_generator": (GridAnchors, _grid),
    }
    # SSD's anchors are fractions of the image and Faster R-CNN's pixels, so each lacks one kind.
    del readers["grid_anchor_generator" if model.name == "ssd" else "ssd_anchor_generator"]
    generator = _choice(model, name, *readers)
    cls, read = readers[generator.name]
    arguments = read(generator, model) | {
        "aspect_ratios": generator.repeated("aspect_ratios", Positive)
    }
    with located(generator.where):
        return cls(**arguments)


def _multiscale(generator: Node, model: Node) -> dict[str, Any]:
    names = ["min_level", "max_level", "anchor_scale", "aspect_ratios", "scales_per_octave"]
    generator.check_names([*names, "normalize_coordinates"])
    is_ssd = model.name == "ssd"
    if generator.get("normalize_coordinates", bool, True) != is_ssd:
        raise generator.error(f"{model.name} needs normalize_coordinates: {str(is_ssd).lower()}.")
    low, high = generator.get("min_level", Level, 3), generator.get("max_level", Level, 7)
    if low > high:
        raise generator.error(f"min_level ({low}) must not exceed max_level ({high}).")
    return {
        "levels": tuple(range(low, high + 1)),
        "scale": generator.get("anchor_scale", Positive, 4),
        "scales_per_octave": generator.get("scales_per_octave", Count, 2),
        "offset": None if is_ssd else 0.5,
        "pad_to_multiple": _multiple(model),
    }


def _ssd_anchors(generator: Node, model: Node) -> dict[str, Any]:
    names = ["num_layers", "min_scale", "max_scale", "scales", "aspect_ratios"]
    names += ["interpolated_scale_aspect_ratio", "reduce_boxes_in_lowest_layer"]
    pairs = ["base_anchor_{}", "{}_stride", "{}_offset"]
    generator.check_names([*names, *(name for pair in pairs for name in _both(pair))])
    extractor, layers = model.block("feature_extractor"), generator.get("num_layers", Count, 6)
    if layers > _MAX_LAYERS:
        raise generator.error(f"num_layers must be at most {_MAX_LAYERS}, but is {layers:,}.")
    maps: dict[str, Any] = {"strides": tuple(16 * 2**layer for layer in range(layers))}
    if (backbone := extractor.get("type", str, "")) == "ssd_inception_v3":
        maps = {name: values[:layers] for name, values in _INCEPTION_V3.items()}
    elif not _STRIDE_16.fullmatch(backbone):
        raise extractor.error(
            f"the feature maps of {backbone!r}, which ssd_anchor_generator follows, are not "
            f"known. {_BY_HAND}"
        )

    def per_layer(pair: str) -> list[tuple[float, ...]]:
        heights, widths = (generator.repeated(name, float) for name in _both(pair))
        if len(heights) != len(widths):
            raise generator.error("{} and {} must have as many values.".format(*_both(pair)))
        return list(zip(heights, widths, strict=True))

    return maps | {
        "min_scale": generator.get("min_scale", Positive, 0.2),
        "max_scale": generator.get("max_scale", Positive, 0.95),
        "scales": generator.repeated("scales", Positive),
        "interpolated_aspect_ratio": max(
            generator.get("interpolated_scale_aspect_ratio", float, 1), 0
        ),
        "reduce_first_map": generator.get("reduce_boxes_in_lowest_layer", bool, True),
        "base_size": [generator.get(name, Positive, 1) for name in _both("base_anchor_{}")],
        "steps": per_layer("{}_stride"),
        "offsets": per_layer("{}_offset"),
        "pad_to_multiple": _multiple(model),
    }


def _grid(generator: Node, model: Node) -> dict[str, Any]:
    pairs = ["{}", "{}_stride", "{}_offset"]
    generator.check_names(["scales", "aspect_ratios", *(n for pair in pairs for n in _both(pair))])
    stride = model.block("feature_extractor").get("first_stage_features_stride", Count, 16)
    for name in _both("{}_stride"):
        if (own := generator.get(name, Count, 16)) != stride:
            raise generator.error(
                f"{name} is {own}, but first_stage_features_stride is {stride}, so the anchors "
                "would not lie on the feature map. Make them equal."
            )
    return {
        "scales": generator.repeated("scales", Positive),
        "base_size": [generator.get(name, Positive, 256) for name in _both("{}")],
        "stride": stride,
        "offset": [generator.get(name, float, 0) for name in _both("{}_offset")],
    }


def _multiple(model: Node) -> int:
    default = 1 if model.name == "ssd" else 32
    return model.block("feature_extractor").get("pad_to_multiple", Count, default)


def _center_net(model: Node, keypoint_names: KeypointNames) -> CenterHeatmaps:
    centres = model.block("object_center_params")
    _refuse(centres, "use_labeled_classes")
    for field in (*model.children, *centres.children):
        if field.name in (*_OTHER_TASKS, "keypoint_weights_for_center"):
            raise field.error(
                f"the targets of {field.name} are not supported. For the rest, pass "
                "targets=CenterHeatmaps(ignore_crowds=False)."
            )
    overlap = centres.get("min_box_overlap_iou", float, 0.7)
    stds = tuple(_keypoint_stds(model, keypoint_names)) or (1.0,)
    with located(centres.where):
        return CenterHeatmaps(
            min_overlap=overlap, ignore_crowds=False, keypoint_stds=stds, mask_keypoint_peaks=True
        )


def _keypoint_stds(model: Node, keypoint_names: KeypointNames) -> Iterator[float]:
    """Yields each keypoint's factor, by the data's names or else those of the model's label map."""
    tasks = model.all("keypoint_estimation_task")
    entries = [entry for task in tasks for entry in task.all("keypoint_label_to_std")]
    if not entries or (names := keypoint_names()) is None:
        return
    path = field.path() if (field := model.one("keypoint_label_map_path")) else ""
    stds = {entry.get("key", str, ""): entry.get("value", Positive, 1) for entry in entries}
    if not stds.keys() & set(names) and path and "PATH_TO_BE_CONFIGURED" not in path:
        names = read_label_map(as_file(path)).keypoint_names
    if not stds.keys() & set(names):
        raise entries[0].error(
            f"keypoint_label_to_std goes by name, but the keypoints are called "
            f"{listing(names, 4) or 'nothing'}. Set keypoint_label_map_path, or pass "
            "keypoints=Keypoints(names=...)."
        )
    yield from (stds.get(name, 1.0) for name in names)


def _choice(model: Node, name: str, *supported: str) -> Node:
    """Returns the one block within a field, if it is of a supported kind."""
    holder = model.block(name)
    if len(holder.children) != 1:
        raise holder.error(f"{name} must hold one block, such as {supported[0]}.")
    if (kind := holder.children[0].name) not in supported:
        raise holder.children[0].error(
            f"{kind} is not supported as the {name} of {model.name}, only {listing(supported)}. "
            + _BY_HAND
        )
    return holder.block(kind)


def _refuse(block: Node, name: str, *, unless: bool = False) -> None:
    if block.get(name, bool, unless) != unless:
        raise block.all(name)[0].error(
            f"`{name}: {str(not unless).lower()}` is not supported. {_BY_HAND}"
        )


def _both(pattern: str) -> tuple[str, str]:
    return pattern.format("height"), pattern.format("width")

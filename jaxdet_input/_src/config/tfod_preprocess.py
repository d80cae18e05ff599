"""The pixel preprocessing of TFOD's feature extractors, which configs imply but do not state."""

import re

import numpy as np

from jaxdet_input._src.core.errors import located
from jaxdet_input._src.io.textproto import Node
from jaxdet_input._src.ops.normalize import Normalize

_MINUS_ONE_TO_ONE = Normalize(mean=127.5, std=127.5)
_VGG = Normalize(mean=(123.68, 116.779, 103.939))
_VGG_BGR = Normalize(mean=(103.939, 116.779, 123.68), bgr=True)
_IMAGENET = Normalize(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))

_BY_TYPE = {
    r"(ssd|faster_rcnn)_resnet(50|101|152)(_v1)?(_fpn|_ppn)?(_keras)?": _VGG,
    r"ssd_efficientnet-b[0-7]_bifpn_keras": _IMAGENET,
    r"(embedded_)?ssd_mobilenet_v[12](_fpn|_ppn|_mnasfpn)?(_keras)?": _MINUS_ONE_TO_ONE,
    r"ssd_mobilenet_(v3_large|v3_small|edgetpu)": _MINUS_ONE_TO_ONE,
    r"ssd_mobiledet_(cpu|dsp|edgetpu|gpu)": _MINUS_ONE_TO_ONE,
    r"ssd_(inception_v[23]|pnasnet|spaghettinet)": _MINUS_ONE_TO_ONE,
    r"faster_rcnn_(p?nas|inception_v2|inception_resnet_v2(_keras)?)": _MINUS_ONE_TO_ONE,
    # CenterNet's, which come after the means and deviations that its config states.
    r"hourglass_(10|20|32|52|104)": Normalize(),
    r"resnet_v2_(50|101)|mobilenet_v2(_fpn(_sep_conv)?)?": _MINUS_ONE_TO_ONE,
    r"resnet_v1_(18|34|50|101)_fpn": _VGG_BGR,
}


def normalization_of(model: Node, *, is_rgb: bool) -> Normalize:
    """Returns what the model's `preprocess` does to pixel values."""
    extractor = model.block("feature_extractor")
    name = extractor.get("type", str, "")
    backbone = next((v for pattern, v in _BY_TYPE.items() if re.fullmatch(pattern, name)), None)
    if backbone is None:
        raise extractor.error(
            f"the preprocessing of the feature extractor {name!r} is not known. Pass it, as in "
            "from_config(..., normalize=ops.Normalize(mean=127.5, std=127.5)), or normalize=None."
        )
    if model.name != "center_net":
        # Backbones with a mean for each colour leave an image that is not RGB as it is.
        return backbone if is_rgb or backbone == _MINUS_ONE_TO_ONE else Normalize()
    means, stds = (
        tuple(field.value() for field in extractor.all(key))
        for key in ("channel_means", "channel_stds")
    )
    bgr = extractor.get("bgr_ordering", bool, False)
    with located(extractor.where):
        # CenterNet always has three means, so it gives a grey image three channels.
        stated = Normalize(mean=means or (0.0,) * (1 if is_rgb else 3), std=stds or 1.0, bgr=bgr)
    if backbone == Normalize():
        return stated
    if max(len(means), len(stds)) > 3:
        raise extractor.error(f"{name!r} takes three channels, but there are means for more.")
    return _compose(stated, backbone)


def _compose(first: Normalize, second: Normalize) -> Normalize:
    mean, std = (np.broadcast_to(x, 3)[:: -1 if second.bgr else 1] for x in (first.mean, first.std))
    mean, std = mean + std * second.mean, std * second.std
    return Normalize(mean=tuple(mean), std=tuple(std), bgr=first.bgr != second.bgr)

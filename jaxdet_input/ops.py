"""Augmentations, resizers and normalisation, and the classes to write your own with."""

# Each family lists its public names in `__all__`, so a new op touches only its own file.
# ruff: noqa: F403
from jaxdet_input._src.ops.affine import *
from jaxdet_input._src.ops.aspect import *
from jaxdet_input._src.ops.autoaugment import *
from jaxdet_input._src.ops.base import *
from jaxdet_input._src.ops.boxes import *
from jaxdet_input._src.ops.color import *
from jaxdet_input._src.ops.combinators import *
from jaxdet_input._src.ops.concat import *
from jaxdet_input._src.ops.crop import *
from jaxdet_input._src.ops.crop_pad import *
from jaxdet_input._src.ops.flip import *
from jaxdet_input._src.ops.iou_crop import *
from jaxdet_input._src.ops.jpeg import *
from jaxdet_input._src.ops.labels import *
from jaxdet_input._src.ops.mixing import *
from jaxdet_input._src.ops.multiscale import *
from jaxdet_input._src.ops.noise import *
from jaxdet_input._src.ops.normalize import *
from jaxdet_input._src.ops.pad import *
from jaxdet_input._src.ops.photometric import *
from jaxdet_input._src.ops.resize import *
from jaxdet_input._src.ops.scale import *
from jaxdet_input._src.scene.scene import *

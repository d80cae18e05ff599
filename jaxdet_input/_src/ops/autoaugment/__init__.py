"""AutoAugment for detection (Zoph et al., 2019)."""

from jaxdet_input._src.ops.autoaugment.op import AutoAugmentImage

__all__ = ["AutoAugmentImage"]

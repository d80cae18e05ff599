"""Functions of a `Batch` that give what a loss needs, for `Pipeline(targets=...)` or your step."""

from jaxdet_input._src.targets.anchors import AnchorGenerator, Anchors, GridAnchors, SSDAnchors
from jaxdet_input._src.targets.coder import BoxCoder
from jaxdet_input._src.targets.heatmaps import CenterHeatmaps, HeatmapTargets
from jaxdet_input._src.targets.matching import AnchorTargets, MatchAnchors

__all__ = [
    "AnchorGenerator",
    "AnchorTargets",
    "Anchors",
    "BoxCoder",
    "CenterHeatmaps",
    "GridAnchors",
    "HeatmapTargets",
    "MatchAnchors",
    "SSDAnchors",
]

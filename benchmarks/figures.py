"""The figures that follow from the turns of beside_peers.py, their targets, and their table."""

import dataclasses
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from suite import CENTERNET, CONFIGS, EFFICIENTDET, SSD300, SSD640

# What each contender reported for one config. Our parts count as contenders.
Turn = Mapping[str, Any]

CPU, SPEED = "cpu_ms_per_image", "images_per_s"
TITLES = {
    "decode": "bare decoding",
    "host": "host half",
    "cached": "cached host half",
    "whole": "whole",
    "tfod": "TFOD",
    "tf_data": "tf.data",
    "grain": "Grain",
}


@dataclasses.dataclass(frozen=True)
class Figure:
    """A number for each turn, and the bounds that its median should keep, by config."""

    title: str
    of: Callable[[Turn], float]
    least: Mapping[str, float] = dataclasses.field(default_factory=dict)
    most: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def verdict(self, config: str, median: float) -> str:
        if (bound := self.least.get(config)) is not None:
            return f"{bound:g} or more: {'met' if median >= bound else 'missed'}"
        if (bound := self.most.get(config)) is not None:
            return f"{bound:g} or less: {'met' if median <= bound else 'missed'}"
        return ""


def cost(name: str) -> Figure:
    return Figure(f"{TITLES[name]}, CPU ms/image", lambda turn: turn[name][CPU])


def ratio(over: str, under: str, key: str, **bounds: Mapping[str, float]) -> Figure:
    title = f"{TITLES[over]} / {TITLES[under]}, {'CPU' if key == CPU else 'images/s'}"
    return Figure(title, lambda turn: turn[over][key] / turn[under][key], **bounds)


def over_bandwidth_bound(turn: Turn) -> float:
    """The device program's time, over that of reading its input and writing its output."""
    return turn["copy"]["bytes_per_s"] / turn["device"]["bytes_per_image"] / turn["device"][SPEED]


FIGURES = [
    *map(cost, TITLES),
    ratio("tfod", "host", CPU, least={SSD300: 2.5, SSD640: 2.5, EFFICIENTDET: 5, CENTERNET: 8}),
    ratio("tf_data", "host", CPU, least={SSD300: 1.2, SSD640: 2.5}),
    ratio("grain", "host", CPU),
    ratio("host", "decode", CPU, most=dict.fromkeys(CONFIGS, 1.15)),
    ratio("tfod", "cached", CPU, least=dict.fromkeys(CONFIGS, 15)),
    ratio("whole", "tfod", SPEED, least={SSD300: 2, SSD640: 1, EFFICIENTDET: 2.5, CENTERNET: 2.5}),
    ratio("whole", "tf_data", SPEED, least={SSD300: 1}),
    ratio("whole", "grain", SPEED),
]
ACCELERATOR_FIGURES = [
    Figure("device program, images/s", lambda turn: turn["device"][SPEED], least={SSD300: 20_000}),
    Figure("device copy, GB/s", lambda turn: turn["copy"]["bytes_per_s"] / 1e9),
    Figure("device program / bandwidth bound", over_bandwidth_bound, most={SSD640: 3}),
    ratio("whole", "decode", SPEED, least=dict.fromkeys(CONFIGS, 0.9)),
]


def table(config: str, turns: Sequence[Turn]) -> Iterator[str]:
    """Ratios are taken within a turn, and then their median, so that drift in speed cancels."""
    heads = [*(f"turn {n + 1}" for n in range(len(turns))), "median", "least", "most"]
    yield f"{config:34}{''.join(f'{head:>9}' for head in heads)}  target"
    for figure in FIGURES + (ACCELERATOR_FIGURES if "copy" in turns[0] else []):
        values = [figure.of(turn) for turn in turns]
        median = statistics.median(values)
        cells = [*values, median, min(values), max(values)]
        numbers = "".join(f"{value:9.{2 if median < 100 else 0}f}" for value in cells)
        yield f"{figure.title:34}{numbers}  {figure.verdict(config, median)}".rstrip()

"""Defines each step of a policy, and turns a policy into a table of numbers for a few stages.

Under `vmap` every branch runs, so there is none for each row of a policy. A row is laid out over
passes through the same stages instead, and a stage that has no step in a pass does nothing.
"""

import dataclasses
import enum
import math
from collections.abc import Callable

import numpy as np

from jaxdet_input._src.ops.autoaugment import paints
from jaxdet_input._src.ops.autoaugment.moves import Move, move_in_boxes, move_picture
from jaxdet_input._src.ops.autoaugment.paints import Hole, Tone, change_tone, cut_out
from jaxdet_input._src.ops.autoaugment.policies import Policy
from jaxdet_input._src.ops.autoaugment.task import StageFunction

# In this order, policy v0 takes a single pass.
STAGES = (move_picture, move_in_boxes, cut_out, change_tone, paints.saturate, paints.sharpen)
SIGNED = (move_picture, move_in_boxes)


class Scope(enum.IntEnum):
    """Where a step acts. For `EACH_BOX`, each is chosen with a third of the probability."""

    PICTURE, EACH_BOX, ONE_BOX = range(3)


@dataclasses.dataclass(frozen=True)
class _StepSpec:
    stage: StageFunction
    kind: int = 0
    amount: Callable[[int], float] = float
    scope: Scope = Scope.PICTURE


def _up_to(most: float) -> Callable[[int], float]:
    return lambda level: most * level / 10


def _factor(level: int) -> float:
    return 0.1 + 0.18 * level


def _posterize_step(level: int) -> int:
    """Returns the step that keeps 1 to 4 bits. TensorFlow shifts by at most 7, so one stays."""
    return 256 >> max(4 * level // 10, 1)


_SPECS = {
    "rotate": _StepSpec(move_picture, Move.ROTATE, _up_to(math.radians(30))),
    "shear_x": _StepSpec(move_picture, Move.SHEAR_X, _up_to(0.3)),
    "shear_y": _StepSpec(move_picture, Move.SHEAR_Y, _up_to(0.3)),
    "translate_x": _StepSpec(move_picture, Move.TRANSLATE_X, _up_to(250)),
    "translate_y": _StepSpec(move_picture, Move.TRANSLATE_Y, _up_to(250)),
    "shear_x_in_boxes": _StepSpec(move_in_boxes, Move.SHEAR_X, _up_to(0.3), Scope.EACH_BOX),
    "shear_y_in_boxes": _StepSpec(move_in_boxes, Move.SHEAR_Y, _up_to(0.3), Scope.EACH_BOX),
    "translate_y_in_boxes": _StepSpec(move_in_boxes, Move.TRANSLATE_Y, _up_to(120), Scope.EACH_BOX),
    "cutout": _StepSpec(cut_out, Hole.SQUARE, _up_to(100)),
    "cutout_in_boxes": _StepSpec(cut_out, Hole.SQUARE, _up_to(50), Scope.EACH_BOX),
    "cutout_at_box": _StepSpec(cut_out, Hole.SHARE, _up_to(0.75), Scope.ONE_BOX),
    "autocontrast": _StepSpec(change_tone, Tone.AUTOCONTRAST),
    "brightness": _StepSpec(change_tone, Tone.BRIGHTNESS, _factor),
    "contrast": _StepSpec(change_tone, Tone.CONTRAST, _factor),
    "equalize": _StepSpec(change_tone, Tone.EQUALIZE),
    "equalize_in_boxes": _StepSpec(change_tone, Tone.EQUALIZE, scope=Scope.EACH_BOX),
    "posterize": _StepSpec(change_tone, Tone.POSTERIZE, _posterize_step),
    "solarize": _StepSpec(change_tone, Tone.SOLARIZE, lambda level: 256 * level // 10),
    "solarize_add": _StepSpec(change_tone, Tone.SOLARIZE_ADD, _up_to(110)),
    "color": _StepSpec(paints.saturate, amount=_factor),
    "sharpness": _StepSpec(paints.sharpen, amount=_factor),
}


def tabulate(policy: Policy) -> np.ndarray:
    """Returns each step's probability, scope, kind and amount, as `[rows, passes, stages, 4]`."""
    table = np.zeros((len(policy), max(map(len, policy)), len(STAGES), 4), np.float32)
    for row, steps in enumerate(policy):
        pass_index, last = 0, -1
        for name, probability, level in steps:
            spec = _SPECS[name]
            column = STAGES.index(spec.stage)
            pass_index, last = pass_index + (column <= last), column
            table[row, pass_index, column] = probability, spec.scope, spec.kind, spec.amount(level)
    return table[:, table.any((0, 2, 3))]

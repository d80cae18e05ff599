"""Finds the records and keys of a host's rows and their partners, for many steps at a time."""

import functools

import numpy as np

from jaxdet_input._src.host.steps import Step, Steps
from jaxdet_input._src.io.threads import ThreadPool
from jaxdet_input._src.sampling.order import Span

_MOST_STEPS = 64


class Draws:
    """Looks up the steps of one span, and plans each window of buckets before it is needed.

    A window covers the rows of all hosts, so on a large pod its plan takes longer than a step.
    """

    def __init__(self, steps: Steps, span: Span, rows: np.ndarray) -> None:
        most = min(span.windows.steps if span.windows else span.steps, span.steps, _MOST_STEPS)
        self._count = count = max(min(steps.partners.order.lookahead // len(rows), most), 1)
        self.pool = planning = ThreadPool(1, "plan")

        @functools.lru_cache(maxsize=4)
        def group(number: int) -> tuple[list[Step], np.ndarray, np.ndarray]:
            found = [steps.at(span, number * count + step) for step in range(count)]
            if span.windows and span.windows.steps > 1:
                # The planner keeps the result. An error comes again when the step is loaded.
                planning.submit(steps.at, span, (number + 1) * count - 1 + span.windows.steps)
            positions = np.stack([step.positions[rows] for step in found])
            return found, *steps.draw(positions, span.limit)

        self._group = group

    def at(self, step: int) -> tuple[Step, np.ndarray, np.ndarray]:
        """Returns a step, with each row's record and key."""
        found, records, keys = self._group(step // self._count)
        return found[step % self._count], records[step % self._count], keys[step % self._count]

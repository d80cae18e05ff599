"""Examines every record on a pool of threads, and collects the findings in their order."""

import contextlib
import itertools
import sys
from typing import Any

from jaxdet_input._src.io.progress import progress_bar
from jaxdet_input._src.io.threads import map_ahead
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.tools.check.faults import Fault, Faults
from jaxdet_input._src.tools.check.record import Findings, examine
from jaxdet_input._src.tools.check.rules import Rules
from jaxdet_input._src.tools.check.statistics import Statistics

_TASK = 8  # Records.


def check_records(
    source: SourceAdapter, rules: Rules, faults: Faults, threads: int
) -> dict[str, Any]:
    """Adds to `faults`, and returns the figures."""
    statistics, obstacle = Statistics(len(source), rules.checker.label_map), rules.obstacle
    fields = rules.optional_fields
    needed = source if fields is None else source.with_fields(fields)

    def task(start: int) -> list[Findings]:
        return [examine(needed, index, rules) for index in range(len(source))[start:][:_TASK]]

    delay = 0 if sys.stderr.isatty() else 5  # A log hears only of a slow one.
    with (
        progress_bar("Checking", len(source), " records", delay=delay) as progress,
        contextlib.closing(map_ahead(task, range(0, len(source), _TASK), threads)) as tasks,
    ):
        for index, found in enumerate(itertools.chain.from_iterable(tasks)):
            statistics.add(index, found)
            for fault in found.faults:
                faults.add(fault)
                if obstacle.startswith((f"{fault.where}:", f"{fault.where},")):
                    obstacle = ""  # It is this record's fault.
            progress.update()
    if obstacle:
        faults.add(Fault("unusable_data", obstacle))
    for fault in statistics.faults(source.with_fields(())):
        faults.add(fault)
    return statistics.figures()

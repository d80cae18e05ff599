"""Examines every record on a pool of threads, and collects the findings in their order."""

import collections
import contextlib
import sys
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from jaxdet_input._src.check.census import Census
from jaxdet_input._src.check.faults import Fault, Faults
from jaxdet_input._src.check.record import Findings, examine
from jaxdet_input._src.check.rules import Rules
from jaxdet_input._src.example import Source, narrowed
from jaxdet_input._src.progress import progress_bar

_TASK = 8  # Records.


def check_source(source: Source, rules: Rules, faults: Faults, threads: int) -> dict[str, Any]:
    """Adds to `faults`, and returns the figures."""
    census, obstacle = Census(len(source), rules.screen.label_map), rules.obstacle
    needed = source if rules.fields is None else narrowed(source, rules.fields)
    delay = 0 if sys.stderr.isatty() else 5  # A log hears only of a slow one.
    with (
        progress_bar("Checking", len(source), " records", delay=delay) as progress,
        contextlib.closing(_findings(needed, rules, threads)) as findings,
    ):
        for index, found in enumerate(findings):
            census.add(index, found)
            for fault in found.faults:
                faults.add(fault)
                if obstacle.startswith((f"{fault.where}:", f"{fault.where},")):
                    obstacle = ""  # It is this record's fault.
            progress.update()
    if obstacle:
        faults.add(Fault("unusable_data", obstacle))
    for fault in census.faults(narrowed(source, ())):
        faults.add(fault)
    return census.figures()


def _findings(source: Source, rules: Rules, threads: int) -> Generator[Findings, None, None]:
    def task(start: int) -> list[Findings]:
        return [examine(source, index, rules) for index in range(len(source))[start:][:_TASK]]

    pending: collections.deque[Future[list[Findings]]] = collections.deque()
    pool = ThreadPoolExecutor(threads, "jaxdet-input-check")
    try:
        for start in range(0, len(source), _TASK):
            pending.append(pool.submit(task, start))
            if len(pending) > 4 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)

"""What `check` returns."""

import functools
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.io.files import write_atomically
from jaxdet_input._src.tools.check import page, text
from jaxdet_input._src.tools.check.faults import LEVELS, Fault, Faults

LISTED = 10


class CheckReport:
    """The faults and the figures of a dataset. It prints as text, and is HTML in a notebook.

    Attributes:
        figures: The counts, the sizes and the classes, under the keys of `check --json`.
        totals: The number of findings at each level: `"error"`, `"counted"` and `"note"`.
        counts: The number of findings of each kind that has any.
    """

    def __init__(
        self,
        title: str,
        figures: dict[str, Any],
        faults: Faults,
        draw_pictures: Callable[[], Sequence[page.Illustration]],
    ) -> None:
        self.figures, self.counts = figures, faults.counts()
        self.totals: dict[str, int] = {level: faults.total(level) for level in LEVELS}
        self._title, self._faults, self._pictures = title, faults, functools.cache(draw_pictures)
        weakref.finalize(self, faults.close)

    @functools.cached_property
    def findings(self) -> list[Fault]:
        """Returns every case, the most severe kind first.

        Each has a `level`, a `kind`, a `message`, `where` it is, the `record`'s index or None, and
        the indices of the `objects` in that record.
        """
        return [fault for kind in self.counts for fault in self._faults.of(kind)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one HTML page, with plots and with pictures of faulty records."""
        content = page.page(self._title, self.figures, self._faults, self._pictures())
        write_atomically(Path(path), content)

    def __repr__(self) -> str:
        return "\n".join(lines_of(self, LISTED))

    def _repr_html_(self) -> str:
        return page.fragment(self._title, self.figures, self._faults, self._pictures())


def lines_of(report: CheckReport, limit: int | None) -> Iterator[str]:
    """Yields the report as text, with up to `limit` findings of each kind."""
    yield printable(f"Check of {report._title}")
    yield from map(printable, text.lines(report.figures, report._faults, limit))


def json_of(report: CheckReport) -> Iterator[str]:
    """Yields the report as one JSON object, in pieces."""
    return text.json_pieces(report.figures, report._faults)

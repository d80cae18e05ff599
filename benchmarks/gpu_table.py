"""Judges the results of gpu_check.py, and writes them as one Markdown table."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from figures import ACCELERATOR_FIGURES, SPEED, over_bandwidth_bound

# What each job of one case reported, by the job's name. One that failed has only an "error".
Row = Mapping[str, Any]

JOBS = ("compare", "repeat", "speed")
MOST_GREY_LEVELS, MOST_BOX_ERROR = 1, 1e-4
MOST_TIPPED = 1e-3  # Where an op takes the nearest pixel, rounding may pick its neighbour.


def _rate(part: str) -> Callable[[Any], str]:
    return lambda report: f"{report[part][SPEED]:,.0f}"


_COLUMNS: list[tuple[str, str, Callable[[Any], str]]] = [
    ("Pixels", "compare", lambda found: f"{found['pixels']:.2f}"),
    ("Boxes", "compare", lambda found: f"{found['boxes']:.0e}"),
    ("Rest", "compare", lambda found: "DIFFERS" if found["other_fields"] else "same"),
    ("Rerun", "repeat", lambda found: "same" if found["rerun"] else "DIFFERS"),
    ("Resume", "repeat", lambda found: "same" if found["resume"] else "DIFFERS"),
    ("Batch", "speed", lambda report: str(report["batch_size"])),
    ("Program", "speed", _rate("device")),
    ("/ bound", "speed", lambda report: f"{over_bandwidth_bound(report):.1f}"),
    ("Transfer", "speed", _rate("transfer")),
    ("Decoding", "speed", _rate("decode")),
    ("Host", "speed", _rate("host")),
    ("Whole", "speed", _rate("whole")),
    ("Workers", "speed", _rate("workers")),
    ("In next", "speed", lambda report: f"{report['waited']['in_next']:.1%}"),
    ("To ready", "speed", lambda report: f"{report['waited']['until_ready']:.1%}"),
]
_LEGEND = (
    "Pixels and boxes are the largest differences from the CPU, in grey levels and in fractions of "
    "the output. Speeds are images per second. The last two are shares of a trainer's time."
)


def report(machine: Mapping[str, Any], rows: Mapping[str, Row]) -> str:
    """Returns the table, with the machine above it, and the targets and the failures below."""
    on_gpu = machine["backend"] != "cpu"
    title = (
        f"{machine['device']}, {machine['cores']} cores, JAX {machine['jax']}. "
        f"A copy on the device moves {machine['bytes_per_s'] / 1e9:,.0f} GB/s."
    )
    if not on_gpu:
        title = f"NO GPU: this is a smaller run on the CPU, and says nothing of a GPU.\n{title}"
    rows = {case: _with_copy(row, machine) for case, row in rows.items()}
    failed = [f"FAILED {case}: {why}" for case, row in rows.items() for why in failures(row)]
    parts = [title, _table(rows), _LEGEND, "\n".join(_targets(rows)) if on_gpu else ""]
    return "\n\n".join(filter(None, [*parts, "\n".join(failed) or "All checks passed."])) + "\n"


def failures(row: Row) -> Iterator[str]:
    """Yields each check that a case failed or did not finish. A missed speed is not one."""
    for job in JOBS:
        if error := row.get(job, {"error": "has not run"}).get("error"):
            yield f"{job} {error}"
    if found := _result(row, "compare"):
        is_tipped = found["takes_nearest"] and found["pixels_over_1"] <= MOST_TIPPED
        if found["pixels"] > MOST_GREY_LEVELS and not is_tipped:
            yield f"{found['pixels_over_1']:.1e} of the values are off by more than a grey level"
        if found["boxes"] > MOST_BOX_ERROR:
            yield f"a box is off by {found['boxes']:.1e}"
        if found["other_fields"]:
            yield f"these fields differ from the CPU's: {', '.join(found['other_fields'])}"
    yield from (f"a {kind} differs" for kind, same in _result(row, "repeat").items() if not same)


def _result(row: Row, job: str) -> Mapping[str, Any]:
    return {} if "error" in row.get(job, {}) else row.get(job, {})


def _with_copy(row: Row, machine: Mapping[str, Any]) -> Row:
    return {**row, "speed": {**row["speed"], "copy": machine}} if _result(row, "speed") else row


def _table(rows: Mapping[str, Row]) -> str:
    lines = [["Case", *(title for title, _, _ in _COLUMNS)]]
    for case, row in rows.items():
        cells = (cell(row[job]) if _result(row, job) else "-" for _, job, cell in _COLUMNS)
        lines.append([case, *cells])
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    padded = ([case.ljust(first), *map(str.rjust, cells, widths)] for case, *cells in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def _targets(rows: Mapping[str, Row]) -> Iterator[str]:
    yield "The targets for an H100:"
    for figure in ACCELERATOR_FIGURES:
        for case, row in rows.items():
            measured = _result(row, "speed")
            if measured and (verdict := figure.verdict(case, figure.of(measured))):
                yield f"- {case}: {figure.title} is {figure.of(measured):,.2f}; {verdict}"

"""Reads and decodes a whole dataset, and lists its faults and its figures.

With a config, its settings apply: num_classes, max_boxes, masks, keypoints and the rest. With data
alone, all that the records hold is checked. The exit status is 1 if there are errors.
"""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from jaxdet_input._src.check import text
from jaxdet_input._src.check.census import Census
from jaxdet_input._src.check.faults import LEVEL_OF, Faults
from jaxdet_input._src.check.opening import open_leniently
from jaxdet_input._src.check.page import Exhibit, page
from jaxdet_input._src.check.record import examine
from jaxdet_input._src.check.rules import Rules
from jaxdet_input._src.check.run import check_source
from jaxdet_input._src.cli.options import count
from jaxdet_input._src.cli.stored import draw_stored, stored_names
from jaxdet_input._src.cli.subject import Subject, add_subject_arguments
from jaxdet_input._src.errors import ConfigError, DataError
from jaxdet_input._src.example import Source
from jaxdet_input._src.files import write_atomically
from jaxdet_input._src.host.survey import fetch
from jaxdet_input._src.threads import usable_cores

_LISTED, _PICTURES, _REMOTE_THREADS = 10, 48, 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subject_arguments(parser)
    parser.add_argument(
        "--all", action="store_true", help=f"list every case, not the first {_LISTED} of each kind"
    )
    parser.add_argument("--json", action="store_true", help="print one object, with every case")
    parser.add_argument(
        "--report", type=Path, metavar="FILE.html", help="write a page with plots and pictures"
    )
    parser.add_argument("--strict", action="store_true", help="fail on counted cases too")
    parser.add_argument("--threads", type=count, metavar="N", help="(default: one per core)")


def run(args: argparse.Namespace) -> int:
    subject = Subject(args)
    if args.report:
        if args.report.suffix.lower() not in (".html", ".htm") or args.report.is_dir():
            raise ConfigError(f"The report must be an .html file, but is {args.report}.")
        args.report.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Faults()) as faults:
        figures, exhibits = Census(0, None).figures(), []
        source = subject.open_all(lambda arguments: open_leniently(arguments, faults))
        if source is not None:
            pipeline = subject.pipeline(source)
            rules = Rules.of_config(pipeline) if subject.config else Rules.of_data(pipeline)
            fewest = _REMOTE_THREADS if getattr(source, "is_remote", False) else 1
            threads = args.threads or max(usable_cores(), fewest)
            figures = check_source(source, rules, faults, threads)
            if args.report:
                exhibits = list(itertools.islice(_exhibits(source, rules, faults), _PICTURES))
        if args.json:
            sys.stdout.writelines(text.json_pieces(figures, faults))
        else:
            print(text.printable(f"Check of {subject}"))
            for line in text.lines(figures, faults, None if args.all else _LISTED):
                print(text.printable(line))
        if args.report:
            write_atomically(args.report, page(str(subject), figures, faults, exhibits))
            print(text.printable(f"Wrote {args.report}"), file=sys.stderr)
        return int(bool(faults.total("error") or (args.strict and faults.total("counted"))))


def _exhibits(source: Source, rules: Rules, faults: Faults) -> Iterator[Exhibit]:
    """Some records of each kind of fault, the gravest kind first."""
    kinds, shown = faults.counts(), set[int | None]([None])
    share = max(_PICTURES // max(len(kinds), 1), 2)
    order = list(LEVEL_OF)
    for kind in kinds:
        new = (fault for fault in faults.of(kind) if fault.record not in shown)
        for fault in itertools.islice(new, share):
            shown.add(index := fault.record or 0)
            cases = examine(source, index, rules).faults
            cases += [] if any(case.kind == kind for case in cases) else [fault]
            cases.sort(key=lambda case: order.index(case.kind))
            with contextlib.suppress(DataError):  # There is no picture to show.
                example = fetch(source, index)
                picture = draw_stored(
                    example,
                    rules.screen.label_map or stored_names(source, [index]),
                    masks=rules.asks_for("masks", example),
                    keypoints=rules.asks_for("keypoints", example),
                    marked={each for case in cases for each in case.objects},
                )
                yield picture, cases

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

from jaxdet_input._src.cli.options import count
from jaxdet_input._src.cli.subject import DataOrConfig, add_target_arguments
from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.io.files import write_atomically
from jaxdet_input._src.io.threads import usable_cores
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.tools.check import text
from jaxdet_input._src.tools.check.faults import LEVEL_OF, Faults
from jaxdet_input._src.tools.check.opening import open_leniently
from jaxdet_input._src.tools.check.page import Illustration, page
from jaxdet_input._src.tools.check.record import examine
from jaxdet_input._src.tools.check.rules import Rules
from jaxdet_input._src.tools.check.run import check_records
from jaxdet_input._src.tools.check.statistics import Statistics
from jaxdet_input._src.tools.preview.examples import draw_stored, stored_names

_LISTED, _PICTURES, _REMOTE_THREADS = 10, 48, 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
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
    target = DataOrConfig(args)
    if args.report:
        if args.report.suffix.lower() not in (".html", ".htm") or args.report.is_dir():
            raise ConfigError(f"The report must be an .html file, but is {args.report}.")
        args.report.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Faults()) as faults:
        figures, illustrations = Statistics(0, None).figures(), []
        opened = target.open_all(lambda arguments: open_leniently(arguments, faults))
        if opened is not None:
            pipeline, source = target.pipeline(opened), SourceAdapter(opened)
            rules = Rules.of_config(pipeline) if target.config else Rules.of_data(pipeline)
            fewest = _REMOTE_THREADS if source.is_remote else 1
            threads = args.threads or max(usable_cores(), fewest)
            figures = check_records(source, rules, faults, threads)
            if args.report:
                illustrations = list(
                    itertools.islice(_illustrations(source, rules, faults), _PICTURES)
                )
        if args.json:
            sys.stdout.writelines(text.json_pieces(figures, faults))
        else:
            print(text.printable(f"Check of {target}"))
            for line in text.lines(figures, faults, None if args.all else _LISTED):
                print(text.printable(line))
        if args.report:
            write_atomically(args.report, page(str(target), figures, faults, illustrations))
            print(text.printable(f"Wrote {args.report}"), file=sys.stderr)
        return int(bool(faults.total("error") or (args.strict and faults.total("counted"))))


def _illustrations(source: SourceAdapter, rules: Rules, faults: Faults) -> Iterator[Illustration]:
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
                example = source[index]
                picture = draw_stored(
                    example,
                    rules.checker.label_map or stored_names(source, [index]),
                    masks=rules.asks_for("masks", example),
                    keypoints=rules.asks_for("keypoints", example),
                    marked={each for case in cases for each in case.objects},
                )
                yield picture, cases

"""Reads and decodes a whole dataset, and lists its faults and its figures.

With a config, its settings apply: num_classes, max_boxes, masks, keypoints and the rest. With data
alone, all that the records hold is checked. The exit status is 1 if there are errors.
"""

import argparse
import contextlib
import sys
from pathlib import Path

from jaxdet_input._src.cli.options import add_target_arguments, count, target_of
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.io.files import write_atomically
from jaxdet_input._src.tools.check import text
from jaxdet_input._src.tools.check.faults import Faults
from jaxdet_input._src.tools.check.page import page
from jaxdet_input._src.tools.check.run import check

_LISTED = 10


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
    target = target_of(args)
    if args.report:
        if args.report.suffix.lower() not in (".html", ".htm") or args.report.is_dir():
            raise ConfigError(f"The report must be an .html file, but is {args.report}.")
        args.report.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Faults()) as faults:
        figures, illustrations = check(target, faults, args.threads, bool(args.report))
        if args.json:
            sys.stdout.writelines(text.json_pieces(figures, faults))
        else:
            print(printable(f"Check of {target}"))
            for line in text.lines(figures, faults, None if args.all else _LISTED):
                print(printable(line))
        if args.report:
            write_atomically(args.report, page(str(target), figures, faults, illustrations))
            print(printable(f"Wrote {args.report}"), file=sys.stderr)
        return int(bool(faults.total("error") or (args.strict and faults.total("counted"))))

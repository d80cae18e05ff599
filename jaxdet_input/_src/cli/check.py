"""Reads and decodes a whole dataset, and lists its faults and its figures.

With a config, its settings apply: num_classes, max_boxes, masks, keypoints and the rest. With data
alone, all that the records hold is checked. The exit status is 1 if there are errors.
"""

import argparse
import sys
from pathlib import Path

from jaxdet_input._src.cli.options import add_target_arguments, count, target_arguments
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.tools.check.report import LISTED, json_of, lines_of
from jaxdet_input._src.tools.check.run import check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
    parser.add_argument(
        "--all", action="store_true", help=f"list every case, not the first {LISTED} of each kind"
    )
    parser.add_argument("--json", action="store_true", help="print one object, with every case")
    parser.add_argument(
        "--report", type=Path, metavar="FILE.html", help="write a page with plots and pictures"
    )
    parser.add_argument("--strict", action="store_true", help="fail on counted cases too")
    parser.add_argument("--threads", type=count, metavar="N", help="(default: one per core)")


def run(args: argparse.Namespace) -> int:
    if args.report:
        if args.report.suffix.lower() not in (".html", ".htm") or args.report.is_dir():
            raise ConfigError(f"The report must be an .html file, but is {args.report}.")
        args.report.parent.mkdir(parents=True, exist_ok=True)
    report = check(args.paths, threads=args.threads, **target_arguments(args))
    if args.json:
        sys.stdout.writelines(json_of(report))
    else:
        sys.stdout.writelines(
            f"{line}\n" for line in lines_of(report, None if args.all else LISTED)
        )
    if args.report:
        report.save(args.report)
        print(printable(f"Wrote {args.report}"), file=sys.stderr)
    return int(bool(report.totals["error"] or (args.strict and report.totals["counted"])))

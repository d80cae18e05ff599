"""Reads a whole dataset, and lists what is wrong with it and what it holds.

It decodes every image and mask. It prints the image sizes, the objects per
image, the max_boxes that fits every record, and the objects and images of each
class. Then come the findings, each with its file, its record and its likely
cause. With data alone, all that the records hold is checked. With a config,
its settings apply, such as num_classes, max_boxes and masks.

A finding has one of three levels. The reference of CheckReport has all kinds.
  error    A pipeline refuses the data, or skips the record.
  counted  A pipeline changes or leaves out something, and says so once.
  note     A pipeline takes the data as it is, but it may be a mistake.

The exit status is 1 if there is an error, with --strict also if there is a
counted finding, and otherwise 0.

--json prints one object with these keys, and all keys of CheckReport.figures.
  version  The version of this layout, which is 1.
  totals   The number of findings at each level.
  counts   The number of findings of each kind that has any.
  faults   Every finding, with level, kind, message, where, record and objects.

examples:
  jaxdet-input check "demo/shapes.tfrecord-*" --label-map demo/shapes.pbtxt
  jaxdet-input check demo/shapes.yaml --split eval --report report.html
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
        "--all",
        action="store_true",
        help=f"list every finding, and not only the first {LISTED} of each kind",
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, with every finding"
    )
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE.html",
        help="also write an HTML page, with plots and with pictures of faulty records",
    )
    parser.add_argument("--strict", action="store_true", help="exit with 1 on counted findings too")
    parser.add_argument(
        "--threads",
        type=count,
        metavar="N",
        help="the number of threads (default: one per core, and at least 32 for remote data)",
    )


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

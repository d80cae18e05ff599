"""Dispatches to a subcommand, and turns the user's mistakes into messages."""

import argparse
import os
import runpy
import sys
import warnings
from collections.abc import Sequence

import jaxdet_input
from jaxdet_input._src.cli import bench, check, convert, demo, describe, index, preview
from jaxdet_input._src.core.errors import ConfigError, DataError, StateError
from jaxdet_input._src.core.messages import printable

_COMMANDS = {
    "demo": demo,
    "describe": describe,
    "check": check,
    "preview": preview,
    "convert": convert,
    "bench": bench,
    "index": index,
}


def parsers() -> dict[str, argparse.ArgumentParser]:
    """Returns the parser of each subcommand by its name, and that of the whole under `""`."""
    parser = argparse.ArgumentParser(
        prog="jaxdet-input",
        description="The input pipeline for object detection in JAX.",
        epilog="Bad input gives one line on stderr and the exit status 1. Ctrl-C gives 130.",
    )
    parser.add_argument("--version", action="version", version=jaxdet_input.__version__)
    parser.add_argument(
        "--ops",
        action="append",
        default=[],
        metavar="FILE.py",
        help="runs this file first, so that configs can name the ops and host ops that it defines",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(
            name,
            help=summary,
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
    return {"": parser, **commands.choices}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    args = parsers()[""].parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _report(f"warning: {message}")
            # The name tells a file's ops from others'. The globals keep its host ops alive.
            args.globals = [
                runpy.run_path(path, run_name=os.path.realpath(path)) for path in args.ops
            ]
            return _COMMANDS[args.command].run(args) or 0
    except (ConfigError, DataError, StateError, OSError) as error:
        _report(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        _report("Interrupted.")
        return 130


def _report(text: str) -> None:
    print(printable(text), file=sys.stderr)

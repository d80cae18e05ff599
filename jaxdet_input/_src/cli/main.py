"""Dispatches to a subcommand, and turns the user's mistakes into messages."""

import argparse
import sys
import warnings
from collections.abc import Sequence

import jaxdet_input
from jaxdet_input._src.cli import bench, convert, demo, describe, index, preview
from jaxdet_input._src.errors import ConfigError, DataError, StateError

_COMMANDS = {
    "demo": demo,
    "describe": describe,
    "preview": preview,
    "bench": bench,
    "index": index,
    "convert": convert,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(
        prog="jaxdet-input", description="The input pipeline for object detection in JAX."
    )
    parser.add_argument("--version", action="version", version=jaxdet_input.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(commands.add_parser(name, help=summary, description=module.__doc__))
    args = parser.parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            _COMMANDS[args.command].run(args)
    except (ConfigError, DataError, StateError, OSError) as error:
        _say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        _say("Interrupted.")
        return 130
    return 0


def _say(text: str) -> None:
    print(text, file=sys.stderr)

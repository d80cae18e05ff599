"""Measures the speed of a config's pipeline, and of each of its parts.

Run it on the training host, to find out what limits the input. It prints
images per second and CPU milliseconds per image for each of these parts.
  bare decoding   Decoding images that are held in memory, and nothing else.
  host half       All work on the host: reading, checking, parsing, decoding.
  from the cache  The host half in its second epoch, if there is a cache.
  device program  The work on the devices, on batches that are there already.
  whole pipeline  Both together, as in training but without a model.

Bare decoding uses as many threads as the host half. The parts take turns, and
each figure is the median of the rounds, after warming up.

example:
  jaxdet-input bench demo/shapes.yaml --rounds 1
"""

import argparse
import json

from jaxdet_input._src.cli.options import add_config_arguments, count, given, pipeline_of
from jaxdet_input._src.tools.bench import measure

_TITLES = {
    "decode": "bare decoding",
    "host": "host half",
    "cached": "from the cache",
    "device": "device program",
    "whole": "whole pipeline",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--batches", type=count, default=12, help="the batches to time in each round (default: 12)"
    )
    parser.add_argument(
        "--rounds", type=count, default=7, help="how often to time each part (default: 7)"
    )
    parser.add_argument(
        "--threads",
        dest="num_threads",
        metavar="THREADS",
        type=count,
        help="the number of decoding threads (default: the config's, or one per core)",
    )
    parser.add_argument(
        "--workers",
        dest="num_workers",
        metavar="WORKERS",
        type=count,
        help="the number of worker processes that share those threads (default: the config's)",
    )
    parser.add_argument(
        "--cache-mb",
        type=count,
        help="also time the second epoch, with a cache of decoded images of this many MiB",
    )
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")


def run(args: argparse.Namespace) -> None:
    overrides = given(args, "num_threads", "num_workers", "cache_mb")
    report = measure(pipeline_of(args, num_epochs=None, **overrides), args.batches, args.rounds)
    if args.json:
        print(json.dumps(report))
        return
    print(
        f"Batch {report['batch_size']}, {report['threads']} threads, canvas "
        f"{report['canvas'][0]} x {report['canvas'][1]}, {report['devices']} x {report['backend']}"
    )
    print(f"{'':16}{'images/s':>10}{'CPU ms/image':>14}")
    for name, title in _TITLES.items():
        if figures := report.get(name):
            print(f"{title:16}{figures['images_per_s']:10.0f}{figures['cpu_ms_per_image']:14.2f}")
    print(f"The host half takes {report['host_over_decode']:.2f} times the CPU of bare decoding.")
    print(f"Peak memory: {report['peak_rss_mb']:.0f} MB")

"""Prints what each standard recipe costs, in CPU time per image, beside bare decoding.

The data needs masks. Decoding, the host half and the whole pipeline take turns, as in
`jaxdet-input bench`.
"""

import argparse

from recipe_cases import busiest

import jaxdet_input as jdi
from jaxdet_input._src.tools.bench import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=jdi.recipes.__all__)
    parser.add_argument("--input", required=True)
    parser.add_argument("--label-map")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--batches", type=int, default=6, help="per round")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    source = jdi.open_source(args.input, label_map=args.label_map)
    print("| Recipe | Output | Decoding, ms | Host half / decoding | Whole / decoding | MB sent |")
    print("|---|---|--:|--:|--:|--:|")
    for name in args.recipes:
        pipeline = jdi.Pipeline(source, batch_size=args.batch_size, **busiest(name))
        report = measure(pipeline, args.batches, args.rounds)
        decode, whole = (report[part]["cpu_ms_per_image"] for part in ("decode", "whole"))
        sent = pipeline.describe().facts["bytes_sent_per_step"] / args.batch_size / 1e6
        cells = (
            f"{decode:.1f} | {report['host_over_decode']:.1f} | {whole / decode:.1f} | {sent:.1f}"
        )
        print(f"| `{name}` | {pipeline.resize.output_shape[0]} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

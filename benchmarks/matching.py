"""Compares the matching of RetinaNet's 51,150 anchors with TFOD's assigner, and prints its memory.

Both get the same objects in 100 slots, and take turns. TFOD gets them padded, as on a TPU, and
without the empty slots. Each ratio is the median of the turns' ratios of CPU time.
"""

import argparse
import dataclasses
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import jaxdet_input as jdi

SIDE, SLOTS = 640, 100
MATCH = jdi.targets.MatchAnchors(jdi.targets.Anchors(scales_per_octave=2), ignore_crowds=False)
FORMS = ("padded", "unpadded")
# As in the device program on a CPU, which works through a batch row by row.
BY_ROW = jax.jit(lambda batch: jax.lax.map(MATCH, batch))
AT_ONCE = jax.jit(MATCH)


def filled(batch: jdi.Batch) -> jdi.Batch:
    """Returns the batch with all slots taken, by objects from all of its rows."""
    picks = np.random.default_rng(0).integers(batch.valid.sum(), size=batch.valid.shape)
    names = ("boxes", "labels", "weights", "valid")
    fields = {name: getattr(batch, name)[batch.valid][picks] for name in names}
    fields["boxes"] *= np.linspace(0.9, 1, SLOTS, dtype=np.float32)[:, None]  # No two are the same.
    return dataclasses.replace(batch, **fields)


def turn(batch: jdi.Batch, path: Path, peer: subprocess.Popen[str]) -> list[float]:
    """Returns our CPU seconds, by row and at once, and TFOD's for each form."""
    assert peer.stdin and peer.stdout
    seconds = []
    for function in (BY_ROW, AT_ONCE):
        start = time.process_time()
        targets = jax.block_until_ready(function(batch))
        seconds.append(time.process_time() - start)
    matched = int((np.asarray(targets.matches) >= 0).sum())
    for form in FORMS:
        print(path, form, file=peer.stdin, flush=True)
        theirs, count = peer.stdout.readline().split()
        if abs(int(count) - matched) > 0.001 * matched:
            sys.exit(f"TFOD matched {count} anchors, and we {matched}.")
        seconds.append(float(theirs))
    return seconds


def scratch_mb(pipeline: jdi.Pipeline, slots: int) -> list[float]:
    """Returns what XLA sets aside for a batch, besides input and output."""
    (spec,) = dataclasses.replace(pipeline, max_boxes=slots).specs()
    analyses = (function.lower(spec).compile().memory_analysis() for function in (BY_ROW, AT_ONCE))
    return [each.temp_size_in_bytes / 1e6 for each in analyses if each]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", required=True, help="a dataset with boxes")
    parser.add_argument("--tfod-python", required=True)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--turns", type=int, default=9)
    args = parser.parse_args()
    resize = jdi.ops.FixedShapeResizer(SIDE, SIDE)
    pipeline = jdi.Pipeline(
        jdi.open_source(args.input), batch_size=args.batch_size, resize=resize, max_boxes=SLOTS
    )
    stored = jax.device_get(pipeline.batch_at(0))
    anchors = MATCH.anchors.boxes(SIDE, SIDE) / np.float32(SIDE)
    command = [args.tfod_python, str(Path(__file__).with_name("peer_tfod_assigner.py"))]
    print(f"{len(anchors):,} anchors, {SLOTS} slots\n")
    print("| Objects per image | Ours | CPU ms per image | / TFOD padded | / TFOD unpadded |")
    print("|--:|---|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer,
    ):
        for number, batch in enumerate((stored, filled(stored))):
            path = Path(folder, f"{number}.npz")
            np.savez(
                path, anchors=anchors, boxes=batch.boxes, labels=batch.labels, valid=batch.valid
            )
            placed = jax.device_put(batch)
            times = np.array([turn(placed, path, peer) for _ in range(args.turns + 1)])[1:].T
            for name, ours in zip(("by row", "at once"), times, strict=False):
                cells = [f"{batch.valid.sum(1).mean():.0f}", name]
                cells.append(f"{np.median(ours) / args.batch_size * 1e3:.1f}")
                for theirs in times[2:]:
                    spread = np.quantile(ours / theirs, [0.5, 0, 1])
                    cells.append("{:.2f} ({:.2f}-{:.2f})".format(*spread))
                print(f"| {' | '.join(cells)} |", flush=True)
    print("\n| Slots | All IoUs, MB | Scratch by row, MB | At once, MB |\n|--:|--:|--:|--:|")
    for slots in (SLOTS, 10 * SLOTS):
        whole = 4 * args.batch_size * len(anchors) * slots / 1e6
        print(
            "| {} | {:.0f} | {:.0f} | {:.0f} |".format(slots, whole, *scratch_mb(pipeline, slots))
        )


if __name__ == "__main__":
    main()

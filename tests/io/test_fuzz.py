"""Any input to our own parsers gives a result or one of our errors, in bounded time and memory.

`test_damage.py` changes good files. These inputs are built from each grammar, with right checksums,
so that they get past the first check. Set JAXDET_INPUT_DAMAGE=20 for twenty times as many.
"""

import collections
import contextlib
import gzip
import logging
import os
import random
import resource
import struct
import sys
import warnings
from pathlib import Path

import pytest
from annotated import JPEG, write
from forks import exit_status, forked
from helpers import NAMES, record, small_pipeline

import jaxdet_input as jdi
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.io import textproto
from jaxdet_input._src.io.label_map_file import read_label_map
from jaxdet_input._src.sources.formats.records import compressed, tf_example, tfrecord
from jaxdet_input._src.sources.formats.records.tf_features import TFExample

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MORE = int(os.environ.get("JAXDET_INPUT_DAMAGE", 1))
MOST_BYTES, MOST_SECONDS = 512 * 2**20, 120 * MORE
OURS = (jdi.DataError, jdi.ConfigError)

FLOATS = [0, 0.25, 0.5, 1, -0.01, -1, 2.5, 640, 1e-40, 3e38, float("inf"), float("nan")]
INTS = [0, 1, 2, 3, -1, 255, 2**31, 2**63 - 1, -(2**63)]
NUMBERS = [*map(str, FLOATS + INTS), "1e999", "0,5", "1,", "0x1f", "1_0", "٣", "9" * 5000, "-", "."]


def soup(rng, pieces, most):
    """Random pieces, now and then one of them many times over."""
    chosen = rng.choices(pieces, k=rng.randrange(most))
    return [
        piece * (min(20_000, 10**6 // len(piece)) if rng.random() < 0.002 else 1)
        for piece in chosen
    ]


def text_format(rng):
    values = [*NUMBERS, '"a"', "'b'", '"\\101"', '"\\xff"', '"\\777"', '"\\U00110000"', '"\\N{x}"']
    values += [
        '"\\ud800"',
        '"\\u12"',
        '"a" "b"',
        "true",
        "{}",
        "[]",
        "[1, 2]",
        "{id: 1 label: 'k'}",
    ]
    names = ["id", "id", "name", "display_name", "keypoints", "ancestor_ids", "frequency"]
    fields = [f"{name}: {value} " for name in names for value in values]
    signs = [*"{}<>[]:,;#\"'\\\n\0“\xa0", "item {", "a {", "a: ["]
    items = ["item { id: 1 ", *soup(rng, fields + signs * 3, 4), "}", *soup(rng, signs, 2)]
    Path("a").write_text("".join(items))
    textproto.read_textproto(Path("a")).value()
    read_label_map(Path("a"))


def framing(rng):
    def header(length):
        packed = struct.pack("<Q", length)
        return packed + struct.pack("<I", tfrecord._checksum(packed))

    lengths = [0, 1, 5, 2**20, 2**29, 2**29 + 1, 2**63, 2**64 - 1]
    pieces = [*map(header, lengths), *[tfrecord.frame(RECORD)] * 12, tfrecord.frame(b""), b"\0"]
    content = b"".join(soup(rng, [*pieces, rng.randbytes(rng.randint(1, 20))], 5))
    content = content[: rng.choice([None, None, rng.randint(0, len(content))])]
    Path("a").unlink(missing_ok=True)
    Path("a").write_bytes(content)
    Path("b").write_bytes(gzip.compress(content, 1)[: rng.choice([None, rng.randrange(99)])])
    with contextlib.suppress(*OURS):
        for *_, read in compressed.stream(Path("b"), lambda _: None):
            read()
    source = jdi.open_source("a", format="tfrecord")
    source[rng.randrange(len(source))]


RECORD = record()
KEYS = [
    *TFExample.FromString(RECORD).features.feature,
    *(f"image/object/{key}" for key in ("area", "weight", "is_crowd", "mask", "mask/weight", "x")),
    *(f"image/object/keypoint/{key}" for key in ("x", "y", "visibility", "text")),
    *(f"image/class/{key}" for key in ("text", "label", "confidence")),
    "image/object/class/multiclass_scores",
    *("image/neg_category_ids", "image/additional_channels/encoded", "image/filename"),
]


def example(rng):
    message = TFExample.FromString(RECORD)
    kinds = {"float_list": FLOATS, "int64_list": INTS, "bytes_list": [b"", b"red", b"\xff", JPEG]}
    count = rng.choice([0, 1, 3, 3, 3, 6, 9])
    keys = rng.sample(sorted(KEYS), rng.randint(1, 2))
    keys += ["image/object/keypoint/x", "image/object/keypoint/y"] * (rng.random() < 0.2)
    for key in keys:
        message.features.feature[key].Clear()
        (kind,) = rng.choices(list(kinds), [3, 2, 1])
        getattr(message.features.feature[key], kind).value.extend(rng.choices(kinds[kind], k=count))
    content = message.SerializeToString(deterministic=True)
    if rng.random() < 0.2:
        place = rng.randrange(len(content))
        junk = b"".join(soup(rng, [b"\xff", b"\x0a", b"\x0b", b"\x12\x00", rng.randbytes(2)], 6))
        content = content[:place] + junk + content[place + rng.randrange(4) :]
    label_map = rng.choice([None, jdi.LabelMap(NAMES)])
    load(tf_example.TfodParser(label_map).example(content, OPTIONAL_FIELDS, lambda: 0), rng)


def yolo_rows(rng):
    def row():
        count = rng.choice([4, 4, 4, 6, 8, 10, rng.randrange(12)])
        words = [rng.choice(NUMBERS) if rng.random() < 0.1 else "0.5" for _ in range(count)]
        label = rng.choice(["0", "1", "1", rng.choice(NUMBERS)])
        return rng.choice([" ", " ", " ", ",", "\t"]).join([label, *words]).encode()

    junk = soup(rng, [b"\n", b"\r", b"#", b"\xff", b"\0", b"\xef\xbb\xbf", b" 0.5", b","], 2)
    declared = rng.choice(["names: [a, b]", "", "kpt_shape: [2, 3]", "kpt_shape: [1, 2]"])
    rows = b"\n".join(row() for _ in range(rng.randint(1, 2))) + b"".join(junk)
    files = {"data.yaml": f"train: images\n{declared}", "labels/a.txt": rows, "images/a.jpg": JPEG}
    write(Path(), files)
    load(jdi.open_source("data.yaml")[0], rng)


ROWS = []


def load(example, rng):
    """Takes an example as far as a row, whose boxes must then be fit to train on."""
    rows = rng.choice(ROWS)
    raw = rows.blank(1)
    rows.write_image(example, raw, 0, rows.write_objects(example, raw, 0, collections.Counter()))
    boxes = raw.objects["boxes"][raw.objects["valid"]]
    assert ((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= 1)).all()


def fuzz(parse, cases, folder):
    os.chdir(folder)
    logging.disable()
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", RuntimeWarning)
    asked = [{}, {"masks": True, "image_labels": True}, {"keypoints": jdi.Keypoints(count=2)}]
    asked += [{"use_multiclass_scores": True}, {"num_additional_channels": 1}]
    hosts = [small_pipeline(num_classes=3, **each)._host for each in asked]
    ROWS[:] = [host.row_format for host in hosts]
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MOST_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS,) * 2)
    refused = 0
    for seed in range(cases):
        try:
            parse(random.Random(seed))
        except OURS as error:
            assert str(error).isprintable()
            refused += 1
        except BaseException as error:
            error.add_note(f"Seed {seed}.")
            raise
    assert 0.05 * cases < refused < 0.95 * cases, refused


@pytest.mark.parametrize(
    ("parse", "cases"), [(text_format, 2000), (framing, 400), (example, 2000), (yolo_rows, 500)]
)
def test_a_parser(parse, cases, tmp_path):
    with forked(fuzz, parse, cases * MORE, tmp_path) as process:
        process.join(2 * MOST_SECONDS)
        assert exit_status(process) == 0

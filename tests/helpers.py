"""Generated data and small tools for the tests."""

import dataclasses
import io
import itertools
import os
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import jax
import numpy as np
import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.device.unpack import unpack_row
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.formats.records.tf_features import TFExample
from jaxdet_input._src.sources.writer.annotations import serialize

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not (SHARED / "data").is_dir(), reason="needs ../shared")
IS_THOROUGH = os.environ.get("JAXDET_INPUT_SLOW_TESTS") == "1"
slow = pytest.mark.skipif(not IS_THOROUGH, reason="runs with JAXDET_INPUT_SLOW_TESTS=1")
on_1_and_8_devices = pytest.mark.parametrize("devices", [1, 8])

ARGUMENTS = [field.name for field in dataclasses.fields(jdi.Pipeline)]
NAMES = ("red", "green", "blue")
AUGMENT = (ops.RandomHorizontalFlip(), ops.SSDRandomCrop())


def main(arguments):
    """Runs the installed `jaxdet-input` command in this process, and returns its exit status."""
    return entry_points(group="console_scripts")["jaxdet-input"].load()(arguments)


def over(devices):
    """Splits the batch over so many devices. An accelerator's host lends what it lacks."""
    found = jax.devices() if jax.device_count() >= devices else jax.devices("cpu")
    return NamedSharding(Mesh(np.array(found[:devices]), "data"), P("data"))


def encode(pixels, format="PNG", **options):
    buffer = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer, format, **options)
    return buffer.getvalue()


def painted(index, size=None):
    """A black image of some size. Object `k` is a rectangle that is 255 in channel `k` alone."""
    rng = np.random.default_rng(index)
    size = np.array(size or rng.integers(40, 65, 2))
    pixels = np.zeros((*size, 3), np.uint8)
    boxes = []
    for channel in range(3):
        extent = rng.integers(size // 4, size // 2)
        top, left = start = rng.integers(0, size - extent + 1)
        bottom, right = start + extent
        pixels[top:bottom, left:right, channel] = 255
        boxes.append(np.array([top, left, bottom, right]) / np.tile(size, 2))
    return jdi.Example(pixels, boxes, [0, 1, 2], source_id=f"image-{index}")


def examples(count):
    return [painted(index) for index in range(count)]


def small_pipeline(source=None, **arguments):
    defaults = {"batch_size": 8, "resize": ops.FixedShapeResizer(16, 16), "max_boxes": 4}
    return jdi.Pipeline(examples(20) if source is None else source, **defaults | arguments)


def record(index=0, **features):
    """A serialized tf.Example. A keyword like `object__area` sets `image/object/area`."""
    example = painted(index)
    example = jdi.Example(
        encode(example.image), example.boxes, example.labels, source_id=example.source_id
    )
    message = TFExample.FromString(serialize(example, jdi.LabelMap(NAMES)))
    for name, values in features.items():
        key = "image/" + name.replace("__", "/")
        message.features.feature.pop(key, None)
        if values is not None:
            kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
            getattr(message.features.feature[key], kind).value.extend(values)
    return message.SerializeToString(deterministic=True)


def write_tfrecord(path, records):
    path.write_bytes(b"".join(map(tfrecord.frame, records)))
    return path


def write_array_record(path, records):
    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
    for each in records:
        writer.write(each)
    writer.close()
    return path


def flip_byte(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0xFF
    path.write_bytes(content)


def take(batches, count):
    return [jax.device_get(batch) for batch in itertools.islice(batches, count)]


def unpacked_masks(raw, row):
    """The mask of each slot of a raw row, on its canvas."""
    planes = jax.jit(unpack_row)(jax.tree.map(lambda leaf: leaf[row], raw)).planes["masks"]
    return np.unpackbits(np.asarray(planes), 0, bitorder="little").astype(bool)


def assert_same(found, expected):
    """Bit for bit."""
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def assert_close(found, expected):
    """The same records and draws, up to rounding."""

    def check(a, b):
        np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), atol=0.02, rtol=1e-6)

    jax.tree.map(check, found, expected)


def python(*arguments, **options):
    """Runs Python as a user would: with one device, and with the helpers importable."""
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")} | options.pop("env", {})
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300, **options)

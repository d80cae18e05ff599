"""A resume that changes what the batches mean is noticed, and no other is."""

import argparse
import functools
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from annotated import JPEG, PIXELS, POLYGON, annotation, coco, image, write
from helpers import (
    FIXTURES,
    NAMES,
    encode,
    examples,
    over,
    painted,
    python,
    record,
    small_pipeline,
    write_tfrecord,
)

import jaxdet_input as jdi
from jaxdet_input import ops

SOURCE = examples(8)
GAIN = 2


def state_of(source=SOURCE, **arguments):
    with small_pipeline(source, **arguments).host_batches(over(1)) as batches:
        return json.loads(json.dumps(batches.get_state() | {"position": 3}))


def resume(state, source=SOURCE, **arguments):
    """Warnings are errors in the tests, so this also asserts that there is none."""
    with small_pipeline(source, **arguments).host_batches(over(1)) as batches:
        batches.set_state(state)
        assert batches.position == state["position"]


def warns(words):
    return pytest.warns(UserWarning, match=f"recipe has changed.*{words}")


class Shift:
    def __init__(self, mean):
        self.mean = mean

    def __call__(self, image):
        return image - self.mean


def colors(value):
    return np.full((1, 1, 3), value, np.float32)


def with_global(value):
    return eval("lambda image: image - MEAN", {"MEAN": value})


def closing_over(mean):
    return lambda image: image - mean


def one_pixel(value):
    mean = np.zeros((16, 16, 3), np.float32)
    mean[8, 8, 1] = value
    return closing_over(mean)


NORMALIZERS = {
    "array": lambda value: closing_over(colors(value)),
    "device array": lambda value: closing_over(jnp.asarray(colors(value))),
    "one pixel of a mean image": one_pixel,
    "list": lambda value: lambda image: image - np.float32([[[value] * 3]]),
    "global": with_global,
    "default": lambda value: lambda image, mean=value: image - mean,
    "object": lambda value: Shift(colors(value)),
    "method": lambda value: Shift(value).__call__,
    "jitted": lambda value: jax.jit(closing_over(colors(value))),
    "partial": lambda value: functools.partial(jnp.add, colors(1 + value * 1e-6)),
    "nested": lambda value: lambda image: closing_over(value)(image),
    "operator": lambda value: (lambda x: x - 9) if value == 1 else (lambda x: x + 9),
    "operands": lambda value: (lambda x: x - 9) if value == 1 else (lambda x: 9 - x),
    "axis": lambda value: functools.partial(
        lambda axes, x: jnp.flip(x, axes[0]), np.array([value])
    ),
}


@pytest.mark.parametrize("kind", NORMALIZERS)
def test_other_numbers_in_normalize(kind):
    make = NORMALIZERS[kind]
    state = state_of(normalize=make(1))
    resume(state, normalize=make(1))
    with warns("normalize computes something else"):
        resume(state, normalize=make(2))


def test_what_normalize_can_reach_but_does_not_use_may_change():
    def normalize(**flags):
        args = argparse.Namespace(mean=colors(9), **flags)
        return lambda image: image - args.mean

    resume(state_of(normalize=normalize(steps=5)), normalize=normalize(steps=7))


def test_the_numbers_of_a_users_op():
    class Mapped(ops.ColorOp):
        function: object = None
        table: object = None

        def apply(self, key, scene):
            return scene.recolor(lambda pixels: self.function(pixels) + offset)

    def augment(mean=1, entry=1):
        table = np.zeros(5000)
        table[2500] = entry
        return [ops.Maybe([Mapped(closing_over(colors(mean)), table)])]

    offset = 0
    state = state_of(augment=augment())
    resume(state, augment=augment())
    for changed in (augment(mean=2), augment(entry=2)):
        with warns("your own ops"):
            resume(state, augment=changed)
    offset = 1
    with warns("your own ops"):
        resume(state, augment=augment())


def test_a_global_counts_only_if_an_op_reads_it(monkeypatch):
    class Shifted(ops.ColorOp):
        step: float = 1.0

        def apply(self, key, scene):
            return scene.recolor(lambda pixels: pixels + self.step * GAIN)

    monkeypatch.setitem(globals(), "step", 5)
    state = state_of(augment=[Shifted()])
    monkeypatch.setitem(globals(), "step", 6)
    resume(state, augment=[Shifted()])
    monkeypatch.setitem(globals(), "GAIN", 3)
    with warns("your own ops"):
        resume(state, augment=[Shifted()])


def test_another_process_writes_the_same_state():
    script = """
import json, sys
sys.path.insert(0, "tests/pipeline")
from test_changed_recipe import NORMALIZERS, state_of
print(json.dumps([state_of(normalize=make(1)) for make in NORMALIZERS.values()]))
"""
    done = python("-c", script, cwd=FIXTURES.parent.parent, env={"PYTHONHASHSEED": "5"})
    assert json.loads(done.stdout) == [state_of(normalize=f(1)) for f in NORMALIZERS.values()]


@pytest.mark.parametrize(
    "wrap", [lambda source: source, lambda source: jdi.mix([SOURCE, source], label_map=NAMES)]
)
def test_class_texts_that_lead_to_other_labels(wrap, tmp_path):
    path = write_tfrecord(tmp_path / "data", map(record, range(4)))

    def opened(**aliases):
        return wrap(jdi.open_source(path, label_map=jdi.LabelMap(NAMES, aliases)))

    state = state_of(opened())
    resume(state, opened(red=0))
    with warns("label map gives other labels"):
        resume(state, opened(red=1, green=0))


def test_another_hierarchy_counts_only_if_it_is_used(tmp_path):
    path = write_tfrecord(tmp_path / "data", map(record, range(4)))
    old, new = (
        jdi.open_source(path, label_map=jdi.LabelMap(NAMES, ancestors={0: (parent,)}))
        for parent in (1, 2)
    )
    resume(state_of(old), new)
    with warns("label map gives other labels"):
        resume(state_of(old, expand_labels_hierarchy=True), new, expand_labels_hierarchy=True)


def dataset(root, files=(), categories=("cat", "dog"), exif="auto", indent=None, **fields):
    objects = [annotation(**{"segmentation": [POLYGON], "area": 9} | fields)]
    named = [{"id": id_, "name": name} for id_, name in enumerate(categories, 1)]
    text = coco(objects, [image(), image(id=8, file_name="b.jpg")], named)
    content = {"a.json": json.dumps(json.loads(text), indent=indent), "a.jpg": JPEG, "b.jpg": JPEG}
    write(root, {name: each for name, each in (content | dict(files)).items() if each})
    return jdi.open_source(root / "a.json", label_map=["cat", "dog"], exif=exif)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"categories": ("dog", "cat")}, "label map gives other labels"),
        ({"iscrowd": 1}, "annotations"),
        ({"area": 10}, "annotations"),
        ({"segmentation": [POLYGON[::-1]]}, "annotations"),
        ({"exif": "apply"}, "exif"),
        ({"files": {"b.jpg": encode(255 - PIXELS, "JPEG")}}, "the images"),
        ({"files": {"b.jpg": None}}, "the images"),
    ],
)
def test_a_dataset_that_was_edited_beside_its_boxes(change, words, tmp_path):
    state = state_of(dataset(tmp_path / "old"), masks=True)
    resume(state, dataset(tmp_path / "moved and reformatted", indent=2), masks=True)
    with warns(words):
        resume(state, dataset(tmp_path / "new", **change), masks=True)


class Named(list):
    fingerprint = "the same"


def test_the_defaults_that_follow_from_the_data():
    state = state_of(Named([painted(0, (40, 60))] * 4))
    with warns("canvas was 64x64 and is now 64x128"):
        resume(state, Named([painted(0, (40, 100))] * 4))
    crowd = jdi.Example(painted(0, (40, 60)).image, [[0, 0, 1, 1]] * 200, [0] * 200)
    with warns("max_input_boxes was 256 and is now 400"):
        resume(state, Named([crowd] * 4))


def test_keypoints_in_another_order():
    def source(*names):
        points = {"keypoints": [[[0.5, 0.5]] * 2], "keypoint_names": names}
        return Named([jdi.Example(PIXELS, [[0, 0, 1, 1]], [0], **points)] * 4)

    with warns("keypoints"):
        resume(state_of(source("a", "b"), keypoints=True), source("b", "a"), keypoints=True)


def test_a_state_is_at_hand_when_the_data_is_gone(tmp_path):
    source = dataset(tmp_path / "data")
    expected = state_of(source, normalize=Shift(1)) | {"position": 0}
    with small_pipeline(source, normalize=Shift(1)).host_batches(over(1)) as batches:
        shutil.rmtree(tmp_path / "data")
        assert batches.get_state() == expected


def stored_case(root):
    """The arguments of the fixture, which has every word of the recipe's text."""

    class Brighter(ops.ColorOp):
        amount: float = 1.0

        def apply(self, key, scene):
            return scene.recolor(lambda pixels: pixels + self.amount)

    grey = encode(
        np.full((40, 80), 9, np.uint8), "BMP"
    )  # No encoder's release changes these bytes.
    source = dataset(root, {"a.jpg": grey, "b.jpg": grey}, keypoints=[9, 11, 2])
    normalize = closing_over(colors(128))
    arguments = {"normalize": normalize, "augment": [Brighter(2)], "keypoints": True, "masks": True}
    return {"source": source, **arguments}


def test_the_fixture_with_every_word_restores_in_silence_and_so_does_its_hash_alone(tmp_path):
    state, case = json.loads((FIXTURES / "v1/recipe_state.json").read_text()), stored_case(tmp_path)
    assert state == state_of(**case)
    resume(state | {"recipe": state["recipe"].split()[0]}, **case)
    resume(state | {"recipe": state["recipe"] + " later=1"}, **case)

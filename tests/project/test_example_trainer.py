"""The trainer in `examples/`. Set JAXDET_INPUT_SLOW_TESTS=1 for the run that learns the shapes."""

import dataclasses
import functools
import json
import os
import re
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forks import AS_USERS, run_script
from helpers import ROOT, assert_same, main, painted, python, slow, small_pipeline
from trainer import EXAMPLES, STEPS, checkpoint, tiny_config, train

import jaxdet_input as jdi
from jaxdet_input import ops

sys.path.insert(0, str(ROOT / "examples"))

import detector
import teacher_student
from evaluate import evaluate

pytestmark = pytest.mark.xdist_group("trainer")

ENV = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(EXAMPLES)])}
COMPILED = ("(transform)", "(_step)")


def signal_at(step, number):
    """Makes the process send itself a signal as it takes the batch of a step."""
    take = jdi.BatchIterator.__next__

    def take_and_signal(self):
        if self.get_state()["position"] == (step - 1) * 8:
            os.kill(os.getpid(), number)
        return take(self)

    jdi.BatchIterator.__next__ = take_and_signal


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return tiny_config(tmp_path_factory.mktemp("demo"))


def interrupted(config, workdir, step, number):
    return run_script(*train(config, workdir), before=functools.partial(signal_at, step, number))


def metrics_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def uninterrupted(config):
    workdir = config.parent / "uninterrupted"
    metrics = metrics_of(run_script(*train(config, workdir)))
    before, last = (checkpoint(workdir, step) for step in (STEPS - 1, STEPS))
    assert (metrics["images"], last["data"]["position"]) == (10, STEPS * 8)
    changed = jax.tree.map(np.not_equal, before["state"]["params"], last["state"]["params"])
    assert jax.tree.all(jax.tree.map(np.any, changed))
    return metrics, last


def test_sigterm_and_sigkill_change_nothing_in_the_weights(config, uninterrupted, tmp_path):
    stopped = interrupted(config, tmp_path, 3, signal.SIGTERM)
    assert stopped.returncode == 143, stopped.stderr
    assert checkpoint(tmp_path, 3)["data"]["position"] == 3 * 8

    killed = interrupted(config, tmp_path, 8, signal.SIGKILL)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert "resumed from step 3" in killed.stdout

    # Step 6 was being saved in the background, so the kill may or may not have cut that short.
    finished = python(*train(config, tmp_path), env=ENV)  # No fork: it has its own hash seed.
    assert {"resumed from step 4", "resumed from step 6"} & set(finished.stdout.splitlines())
    assert_same((metrics_of(finished), checkpoint(tmp_path, STEPS)), uninterrupted)


def forbid_compiling_between_steps():
    take, taken = jdi.BatchIterator.__next__, []

    def take_and_note(self):
        taken.append(self.position)
        return take(self)

    def listen(event, *_, fun_name="", **__):
        if "backend_compile" in event and 0 < len(taken) <= STEPS and fun_name.endswith(COMPILED):
            raise AssertionError(f"{fun_name} is compiled at step {len(taken)}")

    jdi.BatchIterator.__next__ = take_and_note
    jax.monitoring.register_event_duration_secs_listener(listen)


def test_with_buckets_every_shape_is_compiled_before_the_first_step(config, tmp_path):
    text = re.sub(r"  - random_crop.*\n", "", config.read_text())
    shaped = config.with_name("shaped.yaml")
    resizer = "keep_aspect_ratio_resizer: {min_dimension: 28, max_dimension: 64}"
    shaped.write_text(re.sub("fixed_shape.*", resizer, text))
    done = run_script(
        *train(shaped, tmp_path), "--buckets", 2, before=forbid_compiling_between_steps
    )
    assert metrics_of(done)["images"] == 10
    assert re.search(r"compiling for \d+ x \d+, 64 x 64\n", done.stdout)


def two_devices():
    jax.config.update("jax_num_cpu_devices", 2)


def test_the_pmap_version_trains_and_evaluates(config):

    done = run_script(EXAMPLES / "train_pmap.py", config, "--steps", 3, before=two_devices)
    assert metrics_of(done)["images"] == 10
    assert 0 < float(done.stdout.splitlines()[0].removeprefix("step 3: loss ")) < 10


def test_the_teacher_and_student_train_and_evaluate(config):
    arguments = "--steps", 3, "--labelled", 0.5
    done = run_script(EXAMPLES / "teacher_student.py", config, *arguments, before=two_devices)
    assert metrics_of(done)["images"] == 10


def test_a_perfect_teacher_gives_the_strong_view_its_own_boxes():
    views = {"strong": [ops.RandomHorizontalFlip(), ops.RandomZoomOut()]}
    convention = {"box_format": "cxcywh", "box_units": "true"}
    weak = small_pipeline(augment=teacher_student.WEAK, views=views, **convention).batch_at(0)
    found = detector.Detections(weak.boxes, weak.valid.astype(float), weak.labels)
    guessed, strong = jax.device_get(
        (jax.jit(teacher_student.pseudo_labelled)(weak, found), weak.views["strong"])
    )
    assert_same((guessed.valid, guessed.labels), (strong.valid, strong.labels))
    np.testing.assert_allclose(guessed.boxes[:, :3], strong.boxes[:, :3], atol=1e-4)


@pytest.mark.parametrize(("shift", "least", "most"), [(0.0, 0.999, 1.0), (0.5, 0.0, 0.1)])
def test_the_pipelines_own_boxes_score_1_and_shifted_ones_do_not(shift, least, most):
    pipeline = small_pipeline(
        augment=[ops.RandomHorizontalFlip()],
        resize=ops.KeepAspectRatioResizer(24, 32),
        box_format="cxcywh",
    )

    def detect(batch):
        boxes = batch.boxes.at[..., 0].add(shift * batch.boxes[..., 2])
        # Padding rows claim an object too, which must not count.
        is_claimed = batch.valid | ~batch.example_mask[:, None]
        return detector.Detections(boxes, is_claimed.astype(float), jnp.maximum(batch.labels, 0))

    metrics = evaluate(pipeline, jax.jit(detect))
    assert metrics.pop("images") == 20
    assert all(least <= value <= most for value in metrics.values()), metrics


@pytest.fixture(scope="module")
def batch():
    """Six images, in the first of which object 0 is a crowd, and two padding rows."""
    boxes = [[0.05, 0.1, 0.45, 0.4], [0.6, 0.55, 0.95, 1.0], [0.0, 0.7, 0.2, 0.9]]
    source = [
        jdi.Example(painted(i).image, boxes[:n], [2, 0, 0][:n], is_crowd=[i == 0, 0, 0][:n])
        for i, n in enumerate([3, 3, 2, 1, 0, 3])
    ]
    resize = ops.FixedShapeResizer(96, 120)
    options = {"shuffle": False, "num_epochs": 1, "num_classes": 3, "box_units": "pixels"}
    pipeline = small_pipeline(source, resize=resize, targets=detector.HEATMAPS, **options)
    return jax.device_get(pipeline.batch_at(0))


GRID = (8, 6, 8, 3)


def test_targets_decode_to_their_boxes(batch):
    wanted, boxes = batch.targets, np.zeros((*GRID[:3], 4), np.float32)
    for row, slot in np.argwhere(wanted.weights):
        y, x = wanted.indices[row, slot]
        boxes[row, y, x] = *(wanted.offsets[row, slot] - 0.5), *np.log(wanted.sizes[row, slot])
    maps = detector.Maps(wanted.heatmaps - 0.99, boxes)
    found = jax.device_get(jax.jit(detector.decode)(maps, batch))
    for row, objects in enumerate(batch.valid & ~batch.is_crowd):
        kept = found.scores[row] > 0.5
        decoded = np.column_stack([found.labels[row], found.boxes[row]])[kept]
        stored = np.column_stack([batch.labels[row], batch.boxes[row]])[objects]
        np.testing.assert_allclose(sorted(decoded.tolist()), sorted(stored.tolist()), atol=1e-3)


def test_the_loss_ignores_crowds_masked_rows_and_empty_slots(batch):
    maps = detector.Maps(np.zeros(GRID, np.float32), np.zeros((*GRID[:3], 4), np.float32))

    @jax.jit
    def loss_and_gradient(maps, batch):
        return jax.value_and_grad(detector.loss)(maps, detector.HEATMAPS(batch))

    batch = dataclasses.replace(batch, example_mask=np.arange(8) < 5)
    loss, gradient = jax.device_get(loss_and_gradient(maps, batch))

    assert gradient.logits[1:5].all()
    assert not gradient.logits[5:].any() and not gradient.boxes[5:].any()
    under_crowd = np.zeros(GRID[1:], bool)
    under_crowd[0:3, 0:3, 2] = True  # The box ends where the fourth column begins.
    np.testing.assert_array_equal(gradient.logits[0] == 0, under_crowd)

    littered = dataclasses.replace(
        batch,
        boxes=np.where(batch.valid[..., None], batch.boxes, 40),
        labels=np.maximum(batch.labels, 0),
    )
    assert loss_and_gradient(maps, littered)[0] == loss


def test_the_demo_holds_out_other_images_than_it_trains_on(config):
    held_out = jdi.Pipeline.from_config(config, "eval").source
    training = jdi.open_source(str(config.parent / "shapes.tfrecord-*"))
    assert (len(training), len(held_out)) == (20, 100)
    assert not {each.image for each in training} & {each.image for each in held_out}


@slow
@pytest.mark.parametrize("mosaic", [False, True])
def test_it_learns_the_shapes_with_flips_and_crops_on(mosaic, tmp_path):
    assert main(["demo", "--out", str(tmp_path), "--records", "2000"]) == 0
    config = tmp_path / "shapes.yaml"
    kinds = {type(op) for op in jdi.Pipeline.from_config(config).augment}
    assert kinds == {ops.RandomHorizontalFlip, ops.RandomCropImage}
    if mosaic:  # For all steps. The crop brings the shapes back to about their size.
        steps = "mosaic: {size: 192}\n  - random_size_crop: {min_size: 160, max_size: 240}"
        config.write_text(re.sub("random_crop_image.*", steps, config.read_text()))
    command = [sys.executable, EXAMPLES / "train.py", config, "--workdir", tmp_path / "run"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | ENV | AS_USERS)
    print(done.stdout)
    assert metrics_of(done)["mAP@0.5"] >= 0.8
    # The score survives wrong boxes in half of the images, but the loss then stays above 2.
    assert float(re.findall(r"loss (.*)", done.stdout)[-1]) < 1

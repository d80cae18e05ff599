"""`CocoEvaluator`, beside pycocotools on the original JSON."""

import contextlib
import dataclasses
import gzip
import json
import pickle
import shutil
import socket

import containers
import grain
import jax
import numpy as np
import pytest
import scored
from annotated import HEIGHT, JPEG, WIDTH, annotation, coco, write
from forks import exit_status, forked
from helpers import NAMES, SHARED, examples, needs_shared, over, record, write_tfrecord
from pycocotools import mask as coco_mask
from scored import RECORDS, assert_equal_figures, pipeline_on, predict, pycocotools

import jaxdet_input as jdi
from jaxdet_input._src.evaluation.objects import run_lengths
from jaxdet_input.evaluation import CocoEvaluator

pytestmark = [
    pytest.mark.xdist_group("evaluation"),
    pytest.mark.filterwarnings("ignore:.*but max_boxes is 4"),
    # `pytest.warns` repeats the warning of pycocotools without its module.
    pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning"),
]
REAL = SHARED / "data/coco/annotations"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return scored.write_dataset(tmp_path_factory.mktemp("coco"))


@pytest.fixture(scope="module")
def source(path):
    return jdi.open_source(path)


@pytest.fixture(scope="module")
def batches(source):
    return list(pipeline_on(source).iterate(over(2)))


def filled(source, batches, predict=predict):
    evaluator = CocoEvaluator(source)
    for batch in batches:
        evaluator.add(batch, *predict(batch))
    return evaluator


def itself(batch):
    return batch.boxes, batch.valid, batch.labels


def by_hand(source, batches):
    """COCO's results, as a user would write them without the evaluator."""
    results = []
    for batch in batches:
        boxes, scores, labels = map(np.asarray, predict(batch))
        xywh, ids = (
            np.asarray(jax.jit(lambda b, x: b.to_original(x, format="xywh"))(batch, boxes)),
            source.source_ids(batch.record_index),
        )
        results += [
            {"image_id": int(ids[row]), "category_id": int(source.label_map.to_ids(labels[row, k]))}
            | {"bbox": xywh[row, k].tolist(), "score": float(scores[row, k])}
            for row, k in np.argwhere(labels >= 0)
        ]
    return results


def test_the_figures_equal_pycocotools_on_the_original_json(path, source, batches, capsys):
    found, scorer = filled(source, batches).compute(), pycocotools(path, by_hand(source, batches))
    assert list(found)[:12] == [
        *("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
    ]
    assert_equal_figures(found, scorer)
    assert scorer.stats.min() > 0.05 and scorer.stats.max() < 0.95
    person, kite, _ = scorer.eval["precision"][..., 0, -1].mean((0, 1))
    assert found["AP_per_class"] == pytest.approx({"person": person, "kite": kite})
    assert [found[f"num_{name}"] for name in ("images", "missing", "repeated")] == [RECORDS, 0, 0]
    assert json.dumps(found) and not capsys.readouterr().out


def test_the_ground_truth_scores_1_unless_the_batch_has_cut_it(source, batches):
    whole = filled(source, pipeline_on(source, max_boxes=8).iterate(over(1)), itself).compute()
    assert (whole["AP50"], whole["AR10"]) == pytest.approx((1, 1))
    assert filled(source, batches, itself).compute()["AR100"] < 0.95


@pytest.mark.parametrize("options", [{}, {"id_type": str}, {"shrink": 2}])
def test_the_results_file_has_the_datasets_own_ids_and_pixels(options, tmp_path):
    source = jdi.open_source(path := scored.write_dataset(tmp_path, **options))
    evaluator = filled(source, pipeline_on(source).iterate(over(1)))
    evaluator.write_results(results := tmp_path / "new/results.json")
    assert_equal_figures(found := evaluator.compute(), pycocotools(path, results))
    assert found["AP"] > 0.2


@pytest.mark.parametrize("form", ["grain", "part", "parquet", "tar"])
def test_any_source_of_shrunk_images_gives_the_annotations_pixels(form, tmp_path):
    if form in ("parquet", "tar"):
        rows = [containers.row(width=2 * WIDTH, height=2 * HEIGHT)]
        source = jdi.open_source(containers.stored(form, tmp_path, train=rows))
    else:
        write(tmp_path, {"a.json": coco([annotation()]), "a.jpg": JPEG})
        content = json.loads((tmp_path / "a.json").read_text())
        content["images"][0] |= {"width": 2 * WIDTH, "height": 2 * HEIGHT}
        (tmp_path / "a.json").write_text(json.dumps(content))
        wrap = grain.MapDataset.source if form == "grain" else jdi.drop_empty
        source = wrap(jdi.open_source(tmp_path / "a.json"))
    evaluator = filled(source, pipeline_on(source).iterate(over(1)), itself)
    evaluator.write_results(tmp_path / "results.json")
    (entry,) = json.loads((tmp_path / "results.json").read_text())
    assert entry["bbox"] == pytest.approx([8, 10, 32, 20], abs=1e-3)


def test_the_masks_of_shrunk_images_are_drawn_at_the_annotations_size(tmp_path):
    path = scored.write_dataset(tmp_path, shrink=2)
    assert_shapes_equal_pycocotools(path, "masks", tmp_path / "results.json")


def test_boxes_in_another_convention_are_reported(source, batches):
    def scaled(factors):
        return filled(
            source, batches, lambda b: (b.boxes * np.float32([[factors]]), *itself(b)[1:])
        )

    with pytest.warns(UserWarning, match="detections have a negative height or width"):
        assert scaled([1, 1, -1, -1]).compute()["AP50"] == 0
    for factor in (64, 1 / 64):
        with pytest.warns(UserWarning, match="Are they in the batch's box_units"):
            scaled([factor] * 4).compute()

    def one_astray(batch):
        boxes, scores, labels = map(np.array, predict(batch))
        boxes[:, 0] += 9
        return boxes, scores, labels

    assert filled(source, batches, one_astray).compute()["AP"] > 0  # Without a warning.


def test_a_pipeline_that_joins_images_is_reported(source):
    pipeline = dataclasses.replace(pipeline_on(source), augment=[jdi.ops.Mosaic(64)])
    with pytest.warns(UserWarning, match="joins several images") as caught:
        CocoEvaluator(pipeline)
    assert caught[0].filename == __file__


def shapes_of(batch, kind):
    """Keyword arguments of `add`: the batch's own masks or keypoints, a little off."""
    if kind == "keypoints":
        shift = np.random.default_rng(0).normal(0, 0.008, batch.keypoints.shape)
        return {kind: np.asarray(batch.keypoints) + shift}
    return {kind: np.asarray(batch.masks) * 0.9}


SHAPES = {
    "masks": ("segm", {"masks": True}),
    "box_masks": ("segm", {"masks": jdi.Masks(size=14, relative_to="box")}),
    "keypoints": ("keypoints", {"keypoints": True}),
}


def assert_shapes_equal_pycocotools(path, kind, results):
    iou_type, arguments = SHAPES[kind]
    resize = jdi.ops.KeepAspectRatioResizer(96, 96)
    pipeline = jdi.Pipeline(jdi.open_source(path), batch_size=8, resize=resize, **arguments)
    evaluator = CocoEvaluator(pipeline.source, iou_type)
    for batch in pipeline.epoch(0, over(1)):
        scores = np.random.default_rng(1).random(batch.labels.shape).round(1)
        boxes = batch.boxes if kind == "box_masks" else None
        evaluator.add(batch, boxes, scores, batch.labels, **shapes_of(batch, kind))
    evaluator.write_results(results)
    assert_equal_figures(found := evaluator.compute(), pycocotools(path, results, iou_type))
    assert 0.1 < found["AP"] < 0.99
    return found


@pytest.mark.parametrize("kind", SHAPES)
def test_masks_and_keypoints_equal_pycocotools(path, kind, tmp_path):
    assert assert_shapes_equal_pycocotools(path, kind, tmp_path / "results.json")["AP50"] > 0.8


def test_masks_are_encoded_as_pycocotools_would_from_the_pasted_whole(batches, source, tmp_path):
    batch, evaluator = batches[0], CocoEvaluator(source, "segm")
    masks = np.random.default_rng(0).random((8, 2, 6, 5)) * 0.7
    masks[:, 1] = 0
    evaluator.add(batch, None, np.ones((8, 2)), np.zeros((8, 2), int), masks=masks)
    with pytest.warns(UserWarning, match="never added"):
        evaluator.write_results(tmp_path / "results.json")
    entries = json.loads((tmp_path / "results.json").read_text())
    for id_, pasted in zip(
        source.source_ids(batch.record_index), batch.masks_to_original(masks), strict=True
    ):
        own = [coco_mask.decode(e["segmentation"]) for e in entries if e["image_id"] == int(id_)]
        assert (np.array(own) != (pasted >= 0.5)).mean() < 1e-4
    for mask in (np.ones((3, 4), bool), np.zeros((3, 4), bool), np.eye(3, 4, dtype=bool)[::-1]):
        expected = coco_mask.encode(np.asfortranarray(mask))["counts"].decode()
        assert run_lengths(mask, (0, 0), (3, 4))["counts"] == expected


@needs_shared
def test_real_coco_equals_pycocotools(tmp_path):
    source = jdi.open_source(path := REAL / "instances_train2017.json")
    batches = list(pipeline_on(source, max_boxes=64).iterate(over(1)))
    found = filled(source, batches).compute()
    assert_equal_figures(found, pycocotools(path, by_hand(source, batches)))
    assert filled(source, batches, itself).compute()["AP"] == pytest.approx(1)
    assert_shapes_equal_pycocotools(path, "box_masks", tmp_path / "masks.json")
    people = REAL / "person_keypoints_train2017.json"
    assert_shapes_equal_pycocotools(people, "keypoints", tmp_path / "people.json")


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="starts a pod of CPUs")
@pytest.mark.parametrize("data", ["generated", pytest.param("real", marks=needs_shared)])
def test_four_processes_each_get_what_pycocotools_gives(data, tmp_path):
    if data == "real":
        shutil.copytree(REAL.parent, tmp_path / "coco")
    path = (
        tmp_path / "coco/annotations/instances_train2017.json"
        if data == "real"
        else scored.write_dataset(tmp_path)
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with contextlib.ExitStack() as stack:
        hosts = [stack.enter_context(forked(scored.host, path, port, 4, n)) for n in range(4)]
        assert list(map(exit_status, hosts)) == [0] * 4
    first, *others = (pickle.loads(path.with_name(f"{n}.pickle").read_bytes()) for n in range(4))
    assert others == [first] * 3
    assert first.pop("error").startswith("Cannot write")
    found = first["sharded"]
    assert list(first.values()) == [found] * 6
    assert (found["num_missing"], found["num_repeated"]) == (0, 0)
    assert_equal_figures(found, pycocotools(path, path.with_name("results.json")))
    source = jdi.open_source(path)
    assert_equal_figures(
        found, pycocotools(path, by_hand(source, pipeline_on(source).iterate(over(1))))
    )


@pytest.mark.parametrize("layout", [{"layout": "pmap"}, {"microbatches": 2}])
def test_any_layout_gives_the_same(layout, source, batches):
    found = filled(source, pipeline_on(source).iterate(over(2), **layout)).compute()
    assert found == filled(source, batches).compute()


def test_a_converted_dataset_and_a_part_of_one_give_the_same_as_their_json(
    path, source, batches, tmp_path
):
    jdi.convert(path, tmp_path / "converted")
    converted = jdi.open_source(tmp_path / "converted")
    assert (
        filled(converted, pipeline_on(converted).iterate(over(2))).compute()
        == filled(source, batches).compute()
    )
    part = jdi.drop_empty(source)
    evaluator = filled(part, pipeline_on(part).iterate(over(2)))
    evaluator.write_results(tmp_path / "results.json")
    assert_equal_figures(evaluator.compute(), pycocotools(path, tmp_path / "results.json"))


@pytest.mark.parametrize("kind", ["list", "map", "stream", "compressed"])
def test_every_kind_of_source_and_a_pipeline_that_samples_it(kind, tmp_path):
    dataset = grain.MapDataset.source(examples(10))
    source = {"list": examples(10), "map": dataset, "stream": dataset.to_iter_dataset()}.get(kind)
    if source is None:
        content = write_tfrecord(tmp_path / "plain", map(record, range(10))).read_bytes()
        (tmp_path / "eval.tfrecord.gz").write_bytes(gzip.compress(content))
        source = jdi.open_source(tmp_path / "eval.tfrecord.gz", label_map=NAMES)
    pipeline = pipeline_on(source, shuffle=False, sample_1_of_n_examples=3)
    batches = list(pipeline.iterate(over(1)))
    found = filled(pipeline, batches, itself).compute()
    assert (found["AP"], found["num_images"], found["APl"]) == (pytest.approx(1), 4, -1)
    with pytest.warns(UserWarning, match="6 of 10 records were never added"):
        assert filled(source, batches, itself).compute()["AR100"] == pytest.approx(0.4)


def test_records_that_come_twice_or_never_are_named(source, batches):
    evaluator, expected = filled(source, batches), filled(source, batches).compute()
    evaluator.add(batches[0], *itself(batches[0]))
    with pytest.warns(UserWarning, match=r"8 of 22 records were added more than once.* image id"):
        assert evaluator.compute() == expected | {"num_repeated": 8}
    evaluator.reset()
    with pytest.warns(UserWarning, match=r"22 of 22 records were never added.*json, image id 1,"):
        found = evaluator.compute()
    assert (found["AP"], found["num_missing"]) == (0, RECORDS)


def test_an_unreadable_record_is_left_out_and_named():
    source = examples(8)
    source[2] = dataclasses.replace(source[2], image=b"no image")
    batches = pipeline_on(source, on_error="skip").iterate(over(1))
    with pytest.warns(UserWarning, match="1 of 8 records cannot be read.*record 2 of the source"):
        found = filled(source, batches, itself).compute()
    assert (found["AP"], found["num_images"], found["num_unreadable"]) == (pytest.approx(1), 7, 1)


def test_empty_slots_are_skipped_and_unusable_detections_are_counted(source, batches):
    evaluator = CocoEvaluator(source)
    for batch in batches:
        boxes, scores, labels = (np.concatenate([x, x[:, :4]], 1) for x in predict(batch))
        boxes[:, -1], scores[:, -4:], labels[:, -4:] = np.nan, (9, -np.inf, 9, 9), (0, 0, 9, 0)
        evaluator.add(batch, boxes, scores, labels, valid=np.tile(np.arange(16) != 12, (8, 1)))
    with pytest.warns(UserWarning) as caught:
        assert evaluator.compute() == filled(source, batches).compute()
    assert [str(each.message) for each in caught] == [
        "22 detections hold NaN or infinity, and are left out.",
        "22 detections have a label above 8, the dataset's last, and are left out.",
    ]
    assert {each.filename for each in caught} == {__file__}


def test_only_the_best_hundred_of_a_class_are_kept(path, source, batches, tmp_path):
    def many(batch):
        return [np.tile(x, (1, 40, 1)[: x.ndim]) for x in predict(batch)]

    (evaluator := filled(source, batches, many)).write_results(tmp_path / "results.json")
    assert_equal_figures(evaluator.compute(), pycocotools(path, by_hand(source, batches) * 40))
    assert len(json.loads((tmp_path / "results.json").read_text())) <= 200 * RECORDS


def test_whole_pixels_meet_a_threshold_exactly():
    example = jdi.Example(np.zeros((333, 333, 3), np.uint8), np.array([[7, 7, 39, 39]]) / 333, [0])
    truth = CocoEvaluator([example])._truth.records[0].objects
    assert (truth.boxes.tolist(), truth.areas.tolist()) == ([[7, 7, 32, 32]], [32**2])


def test_an_object_without_a_mask_is_a_region_to_ignore():
    example = examples(1)[0]
    source = [dataclasses.replace(example, masks=[example.image[..., 0], None, None])]
    (batch,) = pipeline_on(source, masks=True).iterate(over(1))
    evaluator = CocoEvaluator(source, "segm")
    evaluator.add(batch, *itself(batch), box_masks=np.ones((8, 4, 2, 2), bool))
    assert evaluator.compute()["AP_per_class"] == {"label 0": pytest.approx(1)}


def test_mistakes_are_named(source, batches, tmp_path):
    batch, evaluator = batches[0], CocoEvaluator(source)
    boxes, scores, labels = predict(batch)
    points = np.zeros((8, 12, 5, 2))
    endless = grain.MapDataset.source(examples(2)).repeat().to_iter_dataset()
    stream = grain.MapDataset.source(examples(2)).to_iter_dataset()
    plain = list(pipeline_on(examples(8)).iterate(over(1)))
    without_masks = CocoEvaluator(examples(8), "segm")
    without_masks.add(plain[0], *itself(plain[0]), masks=np.ones((8, 4, 2, 2)))
    twice = jdi.mix([source, source])
    mistakes = {
        r"boxes must have shape \[8, 12, 4\]": lambda: evaluator.add(
            batch, boxes[:, 1:], scores, labels
        ),
        "labels must be integers": lambda: evaluator.add(batch, boxes, labels, scores),
        "integers from 0, but are None": lambda: evaluator.add(batch, boxes, scores, None),
        "integers from 0, but are array": lambda: evaluator.add(
            batch, boxes, scores, np.full((8, 12), "kite")
        ),
        "has values from 255 to 255": lambda: without_masks.add(
            plain[0], *itself(plain[0]), masks=np.full((8, 4, 2, 2), 255, np.uint8)
        ),
        "pipeline has no data": lambda: CocoEvaluator(pipeline_on(None)),
        "pass shuffle=False": lambda: CocoEvaluator(pipeline_on(stream, sample_1_of_n_examples=3)),
        "must be a Batch, but is a dict": lambda: evaluator.add({}, boxes, scores, labels),
        "add runs on the host": lambda: jax.jit(evaluator.add)(batch, boxes, scores, labels),
        "needs masks or else box_masks": lambda: CocoEvaluator(source, "segm").add(
            batch, boxes, scores, labels
        ),
        "detections have 5 keypoints, but there are 17": lambda: CocoEvaluator(
            source, "keypoints"
        ).add(batch, None, scores, labels, keypoints=points),
        "objects have 17 keypoints, but there are 5": CocoEvaluator(
            source, "keypoints", keypoint_sigmas=[1] * 5
        ).compute,
        "iou_type must be 'bbox' or": lambda: CocoEvaluator(source, "boxes"),
        "never ends": lambda: CocoEvaluator(endless),
        "not among those to evaluate": filled(
            examples(1), [dataclasses.replace(batch, record_index=batch.record_index + 1)]
        ).compute,
        "from another source": filled(source, plain).compute,
        "has no masks to compare with": without_masks.compute,
        "Several records have the image id 1, ": lambda: filled(
            twice, pipeline_on(twice).iterate(over(1))
        ).write_results(tmp_path / "results.json"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((jdi.ConfigError, jdi.DataError), match=message):
            mistake()

"""A generated COCO dataset, predictions on its batches, and pycocotools' own figures for them."""

import contextlib
import io
import json
import pickle

import jax
import numpy as np
from helpers import encode
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import jaxdet_input as jdi
from jaxdet_input.evaluation import CocoEvaluator

CLASSES = {1: "person", 4: "kite", 9: "boat"}
RECORDS = 22


def write_dataset(folder, id_type=int, shrink=1):
    """Ids that are out of order, crowds, empty images, and boxes that reach past the edge."""
    rng, images, annotations = np.random.default_rng(0), [], []
    for number in range(RECORDS):
        height, width = (2 * rng.integers(70, 110, 2)).tolist()
        id_ = id_type(1000 - 37 * number if number % 2 else number + 1)
        images.append({"id": id_, "file_name": f"{number}.png", "height": height, "width": width})
        pixels = np.zeros((height // shrink, width // shrink, 3), np.uint8)
        (folder / f"{number}.png").write_bytes(encode(pixels))
        for _ in range(number % 7):
            w, h = rng.uniform(10, 138, 2).round(2).tolist()
            x, y = rng.uniform(0, [width - w + 2, height - h + 2]).round(2).tolist()
            points = np.c_[rng.uniform([x, y], [x + w, y + h], (17, 2)), rng.integers(0, 3, 17)]
            points = (points * (points[:, 2:] > 0) * (rng.random() > 0.2)).astype(int)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": id_,
                    "bbox": [x, y, w, h],
                    "area": w * h * 0.9,
                }
                | {"category_id": id_type(rng.choice([1, 4])), "iscrowd": int(rng.random() < 0.15)}
                | {
                    "segmentation": [[x, y, x + w, y, x, y + h]],
                    "keypoints": points.ravel().tolist(),
                }
                | {"num_keypoints": int((points[:, 2] > 0).sum())}
            )
    categories = [{"id": id_type(id_), "name": name} for id_, name in CLASSES.items()]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (path := folder / "instances.json").write_text(json.dumps(document))
    return path


def pipeline_on(source, **arguments):
    """It cuts objects, and its ops must be undone."""
    defaults = {"batch_size": 8, "max_boxes": 4, "num_epochs": 1, "box_format": "cxcywh"}
    defaults |= {"resize": jdi.ops.KeepAspectRatioResizer(64, 64)}
    return jdi.Pipeline(source, augment=[jdi.ops.RandomHorizontalFlip()], **defaults | arguments)


@jax.jit
def predict(batch):
    """Each object three times, more and more displaced. Scores tie, and a few labels are wrong."""

    def of_row(index, boxes, labels):
        keys = jax.random.split(jax.random.fold_in(jax.random.key(0), index), 3)
        boxes, labels = jax.numpy.tile(boxes, (3, 1)), jax.numpy.tile(labels, 3)
        spread = np.repeat(np.float32([0.04, 0.1, 0.4]), len(boxes) // 3)[:, None]
        boxes += (
            spread * boxes[:, [2, 3, 2, 3]] * jax.random.uniform(keys[0], boxes.shape, minval=-1)
        )
        is_wrong = jax.random.bernoulli(keys[1], 0.2, labels.shape) & (labels >= 0)
        scores = jax.random.uniform(keys[2], labels.shape).round(1)
        return boxes, scores, jax.numpy.where(is_wrong, 3 * (labels == 0).astype(np.int32), labels)

    for _ in batch.example_mask.shape:
        of_row = jax.vmap(of_row)
    return of_row(batch.record_index, batch.boxes, batch.labels)


def pycocotools(path, results, iou_type="bbox"):
    """Runs it directly, on the original JSON and a results file or a list."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(str(path))
        scorer = COCOeval(
            truth, truth.loadRes(results if isinstance(results, list) else str(results)), iou_type
        )
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer


def assert_equal_figures(found, scorer):
    np.testing.assert_allclose(list(found.values())[: len(scorer.stats)], scorer.stats, atol=1e-9)


def host(path, port, hosts, number):
    """One of several processes. Each way of adding must give the same."""
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        hosts,
        number,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    pipeline, found = pipeline_on(jdi.open_source(path)), {}
    evaluator = CocoEvaluator(pipeline.source)
    mesh = Mesh(np.array(jax.devices()).reshape(2, -1), ("model", "data"))  # Hosts share rows.

    def own_rows(values):
        shards = sorted(values.addressable_shards, key=lambda shard: shard.index[0].start)
        return np.concatenate([shard.data for shard in shards])

    ways = {
        "sharded": (P(("model", "data")), lambda values: values),
        "own rows": (P(("model", "data")), own_rows),
        "shared rows": (P("data"), lambda values: values),
        "own shared rows": (P("data"), own_rows),
        "replicated": (P("data"), lambda values: jax.device_put(values, NamedSharding(mesh, P()))),
        "by slot": (P("data"), lambda x: jax.device_put(x, NamedSharding(mesh, P(None, "model")))),
    }
    with jax.set_mesh(mesh):
        for name, (spec, change) in ways.items():
            evaluator.reset()
            for batch in pipeline.iterate(NamedSharding(mesh, spec)):
                evaluator.add(batch, *map(change, predict(batch)))
            found[name] = evaluator.compute()
        evaluator.write_results(path.with_name("results.json"))
        try:
            evaluator.write_results(path / "results.json")
        except jdi.ConfigError as error:
            found["error"] = str(error)
    path.with_name(f"{number}.pickle").write_bytes(pickle.dumps(found))
    jax.distributed.shutdown()

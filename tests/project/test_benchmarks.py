"""The benchmark's arithmetic, turns and data, with made-up timings."""

import collections
import dataclasses
import json
import re
import sys

import numpy as np
import pytest
from annotated import DATASETS, annotation, coco, write
from forks import run_script
from helpers import NAMES, ROOT, SHARED, needs_shared, record, small_pipeline, write_tfrecord

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.tools.demo import write_demo

sys.path.append(str(ROOT / "benchmarks"))

import beside_peers
import figures
import plot_performance
import prepare
import shapes
import suite
from peer import Job

COSTS = {"decode": 2, "host": 2.5, "cached": 0.5, "whole": 4, "tf_data": 5, "grain": 6, "tfod": 10}


def turn(**costs):
    return {
        name: {"cpu_ms_per_image": cost, "images_per_s": 2000 / cost}
        for name, cost in (COSTS | costs).items()
    }


def rows(lines):
    return {line[:34].strip(): " ".join(line[34:].split()) for line in lines}


def test_ratios_are_taken_within_turns_and_then_judged_by_their_median():
    turns = [turn(host=2, tfod=12), turn(host=4, tfod=8), turn(host=8, tfod=18)]
    found = rows(figures.table(suite.SSD300, turns))
    # The ratio of the medians would be 3, and would meet the target.
    assert found["TFOD / host half, CPU"] == "6.00 2.00 2.25 2.25 2.00 6.00 2.5 or more: missed"
    assert found["whole / TFOD, images/s"] == "3.00 2.00 4.50 3.00 2.00 4.50 2 or more: met"
    assert found["host half / bare decoding, CPU"].endswith("2.00 1.00 4.00 1.15 or less: missed")
    assert found["Grain / host half, CPU"] == "3.00 1.50 0.75 1.50 0.75 3.00"
    assert not any("device" in title for title in found)


def test_the_figures_of_shapes_come_as_a_table(tmp_path, monkeypatch, capsys):
    path = write_tfrecord(tmp_path / "a.record", map(record, range(4)))
    monkeypatch.setattr(shapes, "RECIPES", {"eval": shapes.RECIPES["retinanet eval"]})
    monkeypatch.setattr(sys, "argv", ["", "--input", str(path), "--only", "picture_share"])
    shapes.main()
    without, bucketed = (line.split("|") for line in capsys.readouterr().out.splitlines()[2:])
    assert (float(without[2]) < 0.5 < float(bucketed[2]), bucketed[4]) == (True, " >= 0.92 ")


def test_the_bandwidth_bound_is_the_time_to_move_an_images_bytes():
    device = {"images_per_s": 100_000, "bytes_per_image": 5e6}
    found = rows(
        figures.table(suite.SSD640, [turn() | {"device": device, "copy": {"bytes_per_s": 1e12}}])
    )
    assert found["device program / bandwidth bound"] == "2.00 2.00 2.00 2.00 3 or less: met"


def test_contenders_run_back_to_back_and_take_turns_at_going_first():
    order = []

    def contender(name):
        return lambda config: order.append(name + config) or {name: len(order)}

    found = list(beside_peers.take_turns([*map(contender, "abc")], "12", 2))
    assert " ".join(order) == "a1 b1 c1 a2 b2 c2 b1 c1 a1 b2 c2 a2"
    assert found[2] == ("1", {"a": 9, "b": 7, "c": 8})


def test_a_run_saves_and_prints_every_turn_with_the_faster_grain(tmp_path, monkeypatch, capsys):
    def run(command, env=None):
        line = " ".join(map(str, command))
        if "jaxdet_input bench" in line:
            return turn(device=1) | {"backend": "cpu"}
        assert env["CUDA_VISIBLE_DEVICES"] == ""
        return turn(tfod=3 if "--workers" in line else 9)["tfod"] | {"versions": {}}

    monkeypatch.setattr(beside_peers, "run", run)
    programs = [f"--{name}={sys.executable}" for name in ("tfod", "tf-python", "grain-python")]
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), *programs, "--turns=2"])
    beside_peers.main()
    saved, printed = json.loads((tmp_path / "turns.json").read_text()), capsys.readouterr().out
    assert [*saved["turns"]] == [*suite.CONFIGS]
    costs = [each["grain"]["cpu_ms_per_image"] for each in saved["turns"][suite.CENTERNET]]
    assert costs == [3, 3]
    assert printed.count("TFOD / cached host half") == 4
    assert "unmeasured" in printed
    assert len(plot_performance.plot(saved).getcolors()) > 4


@pytest.mark.parametrize(
    ("script", "message"), [("echo no such module >&2; exit 3", "no such module"), ("echo", "JSON")]
)
def test_a_contender_that_fails_ends_the_run_with_its_message(script, message):
    assert suite.run(["sh", "-c", "echo noise; echo [1]"]) == [1]
    with pytest.raises(SystemExit, match=f"(?s)sh -c '?{re.escape(script)}.*{message}"):
        suite.run(["sh", "-c", script])


@pytest.mark.parametrize(("stored", "counts"), [(3, [4, 3, 3]), (12, [1] * 10)])
def test_records_are_repeated_or_cut_to_the_count(tmp_path, stored, counts):
    shards = [tmp_path / f"{n}.tfrecord" for n in range(4)]
    prepare.write_repeated(map(record, range(stored)), shards, 10)
    source = jdi.open_source(shards)
    found = collections.Counter(source[index].source_id for index in range(len(source)))
    assert found == {f"image-{index}": count for index, count in enumerate(counts)}
    assert all(shard.stat().st_size for shard in shards)


def test_a_missing_input_names_its_variable(tmp_path):
    folder, labels = suite.Folder(tmp_path / "bench"), tmp_path / "labels.pbtxt"
    missing = {
        "BENCH_LABEL_MAP": [labels],
        "BENCH_CONFIGS": [tmp_path / config.file for config in suite.CONFIGS.values()],
        "BENCH_RECORDS": [],
    }
    for variable, files in missing.items():
        with pytest.raises((jdi.ConfigError, jdi.DataError), match=variable):
            prepare.prepare(folder, str(tmp_path / "none-*"), labels, tmp_path)
        for file in files:
            file.touch()


def test_the_peers_get_the_pipelines_arguments_or_refuse_its_ops(tmp_path):
    labels = tmp_path / "labels.pbtxt"
    labels.write_text("".join(f"item {{id: {n + 1} name: '{x}'}}" for n, x in enumerate(NAMES)))
    prepare.write_repeated([record()], [tmp_path / "a.tfrecord"], 1)
    pipeline = small_pipeline(
        jdi.open_source(tmp_path / "a.tfrecord", label_map=labels),
        augment=[ops.RandomHorizontalFlip(0.25), ops.RandomCropImage(min_area=0.6)],
        normalize=ops.Normalize(mean=(1, 2, 3), std=4),
    )
    prepare.job_of(pipeline).save(tmp_path / "job.json")
    job = Job.load(tmp_path / "job.json")
    assert (job.size, job.flip, job.mean, job.std) == (16, 0.25, [1, 2, 3], [4, 4, 4])
    assert [crop.min_area for crop in job.crops] == [0.6]
    assert job.labels == {"red": 0, "green": 1, "blue": 2}
    with pytest.raises(jdi.ConfigError, match="RandomVerticalFlip"):
        prepare.job_of(dataclasses.replace(pipeline, augment=[ops.RandomVerticalFlip()]))


@needs_shared
def test_every_contender_gets_the_published_configs_in_float32(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "RECORDS", suite.SHARDS)
    folder, data = suite.Folder(tmp_path), SHARED / "data"
    records, labels = data / "tfrecord/coco_train.record-*", "label_maps/mscoco_label_map.pbtxt"
    prepare.prepare(folder, str(records), data / labels, data / "configs")
    assert [Job.load(folder.job(name)).size for name in suite.CONFIGS] == [300, 640, 512, 512]
    for name in suite.CONFIGS:
        pipeline = jdi.Pipeline.from_config(
            folder.config(name), input=folder.pattern, label_map=folder.label_map
        )
        assert np.dtype(pipeline.dtype) == np.float32


def test_the_benchmark_of_sources_reports_every_case(tmp_path):
    demo = write_demo(tmp_path, records=4).parent
    data = "--input", demo / "shapes.tfrecord-*", "--label-map", demo / "shapes.pbtxt"
    done = run_script(ROOT / "benchmarks/sources.py", *data, "--turns", 1, "--steps", 1)
    assert done.stdout.count(" ratio ") == 7 and "Unpacking alone" in done.stdout, done.stderr


def test_the_benchmarks_of_formats_report_every_case(tmp_path):
    objects = [annotation(area=640, iscrowd=0, segmentation=[[8, 10, 40, 10, 40, 30]])]
    write(
        tmp_path,
        DATASETS["coco"] | {"a.json": coco(objects), "a.jpg": DATASETS["coco"]["train/a.jpg"]},
    )
    sizes = "--records", 4, "--turns", 1, "--steps", 1
    done = run_script(ROOT / "benchmarks/formats.py", "--input", tmp_path / "a.json", *sizes)
    assert done.stdout.count(" ratio ") == 6, done.stderr
    sizes = "--images", 5, "--boxes", 20, "--labels", 9
    done = run_script(ROOT / "benchmarks/open_images.py", *sizes)
    assert done.stdout.count("at the peak") == 2, done.stderr


def test_the_benchmark_of_evaluation_gets_the_figures_of_pycocotools(tmp_path):
    objects = [annotation(area=640, iscrowd=0)]
    write(tmp_path, {"a.json": coco(objects), "a.jpg": DATASETS["coco"]["train/a.jpg"]})
    sizes = "--images", 3, "--turns", 1
    done = run_script(ROOT / "benchmarks/evaluation.py", "--input", tmp_path / "a.json", *sizes)
    assert "Ratio: " in done.stdout, done.stderr
    assert float(done.stdout.split()[-1]) < 1e-9

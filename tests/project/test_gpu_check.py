"""`make gpu-check`: one real case, and made-up results and jobs for all that can go wrong."""

import copy
import dataclasses
import json
import sys

import jax
import numpy as np
import pytest
from helpers import ARGUMENTS, ROOT, SHARED, needs_shared, small_pipeline

import jaxdet_input as jdi

sys.path.append(str(ROOT / "benchmarks"))

import gpu_check
import gpu_jobs
import gpu_table
import suite

H100 = {"backend": "gpu", "device": "H100", "cores": 16, "jax": "0", "bytes_per_s": 3e12}
SPEEDS = {"device": 15_000, "transfer": 9e3, "decode": 5e3, "host": 4900, "whole": 4800}
GOOD = {
    "compare": {"pixels": 0.01, "pixels_over_1": 0, "boxes": 1e-7, "other_fields": []}
    | {"takes_nearest": False},
    "repeat": {"rerun": True, "resume": True},
    "speed": {
        name: {"images_per_s": speed, "bytes_per_image": 1e8}
        for name, speed in (SPEEDS | {"workers": 4700}).items()
    }
    | {"batch_size": 128, "waited": {"in_next": 0.01, "until_ready": 0.02}},
}
# Stands in for gpu_jobs.py. The case decides how a job ends.
JOBS = f"""
import json, os, sys, time
job, case = [*sys.argv[2:], None][:2]
if (job, case) == ("compare", "detr"):
    print("out of memory", file=sys.stderr, flush=True)
    os._exit(9)
if (job, case) == ("compare", "yolox"):
    time.sleep(600)
print("a library's chatter")
print(json.dumps({GOOD | {"prepare": H100}!r}[job]))
"""


def test_a_case_runs_on_the_cpu_and_says_so(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert gpu_check.main(["--cases", suite.SSD300, "--out", str(tmp_path)]) == 0
    table = (tmp_path / "table.md").read_text()
    assert capsys.readouterr().out.endswith(table)
    assert table.startswith("NO GPU")
    assert "H100" not in table
    row = json.loads((tmp_path / "results.json").read_text())["rows"][suite.SSD300]
    assert row["repeat"] == {"rerun": True, "resume": True}
    assert row["compare"]["pixels"] <= 1
    assert all(row["speed"][part]["images_per_s"] > 0 for part in SPEEDS)


def test_a_job_that_dies_or_hangs_costs_only_its_own_cells(tmp_path, monkeypatch, capsys):
    (tmp_path / "jobs.py").write_text(JOBS)
    monkeypatch.setattr(gpu_check, "_JOBS_SCRIPT", tmp_path / "jobs.py")
    options = ["--out", str(tmp_path), "--seconds", "15", "--side-by-side", "3"]
    assert gpu_check.main([*options, "--cases", "yolox", "detr", "ssd"]) == 1
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert rows["ssd"] == GOOD
    assert rows["yolox"]["speed"] == rows["detr"]["speed"] == GOOD["speed"]
    assert (tmp_path / "detr-compare.log").read_text() == "out of memory\n"
    printed = capsys.readouterr().out
    assert "FAILED detr: compare ended with status 9" in printed
    assert "FAILED yolox: compare ran out of time" in printed


def test_each_result_is_saved_as_it_comes(tmp_path, monkeypatch):
    run = gpu_check.Run(tmp_path, tmp_path, ["ssd", "detr"])
    run.machine = H100
    monkeypatch.setattr(run, "execute", lambda words, until: GOOD[words[0]])
    run.record("compare", "ssd", 1)
    saved = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert saved == {"ssd": {"compare": GOOD["compare"]}, "detr": {}}
    assert "FAILED detr: compare has not run" in (tmp_path / "table.md").read_text()


@pytest.mark.parametrize(
    ("job", "change", "message"),
    [
        ("compare", {"pixels": 1.5, "pixels_over_1": 1e-6}, "more than a grey level"),
        ("compare", {"pixels": 9, "pixels_over_1": 0.01, "takes_nearest": True}, "a grey level"),
        ("compare", {"boxes": 2e-4}, "a box is off by 2.0e-04"),
        ("compare", {"other_fields": ["labels"]}, "differ from the CPU's: labels"),
        ("repeat", {"rerun": False}, "a rerun differs"),
        ("repeat", {"resume": False}, "a resume differs"),
    ],
)
def test_each_fault_fails_the_check(job, change, message):
    (failure,) = gpu_table.failures(GOOD | {job: GOOD[job] | change})
    assert message in failure


def test_a_few_nearest_pixels_may_be_their_neighbours():
    tipped = GOOD["compare"] | {"pixels": 40, "pixels_over_1": 1e-5, "takes_nearest": True}
    assert not [*gpu_table.failures(GOOD | {"compare": tipped})]


def test_a_missed_speed_is_reported_but_is_no_failure():
    report = gpu_table.report(H100, {suite.SSD300: GOOD, suite.SSD640: GOOD})
    verdicts = [line for line in report.splitlines() if line.startswith("- ")]
    assert ["missed" in line for line in verdicts] == [True, False, False, False]
    assert "images/s is 15,000" in verdicts[0]
    assert "bandwidth bound is 2.00" in verdicts[1]
    assert report.endswith("All checks passed.\n")


def test_differences_are_in_grey_levels_and_fractions():
    normalize = jdi.ops.Normalize(std=50)
    pipeline = small_pipeline(normalize=normalize, box_units="pixels")
    expected = jax.device_get(pipeline.batch_at(0))
    same = gpu_jobs.differences(pipeline, expected, expected)
    assert same == {"pixels": 0, "pixels_over_1": 0, "boxes": 0, "other_fields": []}
    found = copy.deepcopy(expected)
    found.image[0, 0, 0, 0] += 0.04
    found.boxes[0, 0, 0] += 1
    found.labels[0, 0] += 1
    assert gpu_jobs.differences(pipeline, found, expected) == {
        "pixels": pytest.approx(2, abs=1e-3),
        "pixels_over_1": 1 / expected.image.size,
        "boxes": pytest.approx(1 / max(expected.image.shape[1:3])),
        "other_fields": ["labels"],
    }
    broken = dataclasses.replace(expected, image=np.full_like(expected.image, np.nan))
    assert gpu_jobs.differences(pipeline, broken, expected)["pixels"] > 255


def test_the_cases_are_four_configs_and_every_recipe():
    configs = {path.stem for path in (ROOT / "benchmarks/configs").iterdir()}
    assert len(configs) == 4
    assert {*gpu_check.CASES} == configs | {*jdi.recipes.__all__}


@needs_shared
@pytest.mark.parametrize("case", suite.CONFIGS)
def test_a_config_gives_the_pipeline_of_the_published_one(case):
    source = small_pipeline().source
    published = SHARED / "data/configs" / suite.CONFIGS[case].file
    paths = ROOT / f"benchmarks/configs/{case}.config", published
    ours, theirs = (jdi.Pipeline.from_config(path, source=source) for path in paths)
    assert [name for name in ARGUMENTS if getattr(ours, name) != getattr(theirs, name)] == []

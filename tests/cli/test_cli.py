import gc
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from annotated import DATASETS, write
from helpers import ROOT, flip_byte, main, python, record, write_tfrecord
from large import as_tiff
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input._src.cli import describe, preview
from jaxdet_input._src.tools.demo import write_demo

CONFIG = """
source: {path: PATH_TO_BE_CONFIGURED/train.record}
batch_size: 8
resize: {fixed_shape_resizer: {height: 32, width: 32}}
normalize: {mean: 127.5, std: 127.5}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shard in range(2):
        write_tfrecord(tmp_path / f"{shard}.record", map(record, range(5)))
    (tmp_path / "config.yaml").write_text(CONFIG)
    return tmp_path


def test_the_wheel_runs_the_demo_outside_the_checkout_without_tensorflow(folder):
    build = f"from flit_core import buildapi; print(buildapi.build_wheel({str(folder)!r}))"
    with zipfile.ZipFile(folder / python("-c", build, cwd=ROOT).stdout.strip()) as wheel:
        assert "jaxdet_input/py.typed" in wheel.namelist()
        wheel.extractall(folder / "site")
    program = """
import sys, jaxdet_input
from importlib.metadata import entry_points
(command,) = entry_points(group="console_scripts", name="jaxdet-input")
assert command.load()(["demo"]) == 0
assert "/site/" in jaxdet_input.__file__
assert not [name for name in sys.modules if name.startswith("tensorflow")]
"""
    done = python("-c", program, env={"PYTHONPATH": str(folder / "site")})
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("identical to the uninterrupted run") == 7
    assert np.asarray(Image.open("demo/batch.png")).std() > 30


def test_the_demo_as_a_yolo_folder_holds_the_same_examples(demo_folder):
    config = write_demo(Path("yolo"), format="yolo")
    assert write_demo(Path("yolo"), format="yolo") == config
    for split in ("train", "eval"):
        folder, records = (
            jdi.Pipeline.from_config(path, split).source
            for path in (config, demo_folder / "shapes.yaml")
        )
        assert (len(folder), folder.label_map.names) == (100, records.label_map.names)
        for index in range(100):
            assert folder[index].image == records[index].image
            assert folder[index].labels.tolist() == records[index].labels.tolist()
            np.testing.assert_allclose(folder[index].boxes, records[index].boxes, atol=2e-6)


@pytest.mark.parametrize("name", ["data.yaml", "images/train/00000.jpg", "labels/val/cat.txt"])
def test_the_demo_leaves_a_yolo_dataset_of_the_users_alone(name, capsys):
    (own := Path("mine", name)).parent.mkdir(parents=True)
    own.write_text("mine")
    assert main(["demo", "--format", "yolo", "--out", "mine"]) == 1
    assert f"holds other data already, such as {own}" in capsys.readouterr().err
    assert [path.read_text() for path in Path("mine").rglob("*.*")] == ["mine"]


def test_bench_reports_each_part(capsys):
    command = ["bench", "config.yaml", "--input", "*.record", "--batches", "2", "--rounds", "1"]
    assert main([*command, "--json", "--split", "eval", "--threads", "3", "--cache-mb", "9"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["device"].pop("bytes_per_image") > 3 * report["canvas"][0] * report["canvas"][1]
    assert (report["threads"], report["batch_size"]) == (3, 8)
    for part in ("decode", "host", "cached", "device", "whole"):
        assert report[part].keys() == {"images_per_s", "cpu_ms_per_image"}
        assert min(report[part].values()) > 0
    assert main(command) == 0
    assert "CPU ms/image" in capsys.readouterr().out


@pytest.mark.parametrize("tile", ["", ", tile: 24"])
def test_bench_takes_tiles_and_deep_images(tile, folder, capsys):
    deep = as_tiff(np.ones((40, 40, 5), np.float32))
    write_tfrecord(folder / "deep.record", [record(encoded=[deep])] * 8)
    text = CONFIG.replace("PATH_TO_BE_CONFIGURED/train.record", f"deep.record{tile}")
    (folder / "deep.yaml").write_text(text + "pixel_range: [0, 2]")
    assert main(["bench", "deep.yaml", "--batches", "2", "--rounds", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["decode"]["images_per_s"] > 0


def test_index_takes_files_or_a_config(capsys):
    assert main(["index", "0.record"]) == 0
    assert "5 records in 1 files: 1 indexed now" in capsys.readouterr().out
    assert main(["index", "config.yaml", "--input", "*.record"]) == 0
    assert "10 records in 2 files: 1 indexed now, 1 up to date" in capsys.readouterr().out


def test_index_takes_a_mix_and_a_yolo_yaml(folder, capsys):
    write(
        folder,
        DATASETS["yolo"] | {"mix.yaml": "source: {mix: [{path: 0.record}, {path: 1.record}]}"},
    )
    assert main(["index", "mix.yaml"]) == main(["index", "data.yaml"]) == 0
    out = capsys.readouterr().out
    assert (out.count("1 indexed now"), out.count("needs no index")) == (2, 1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("preview absent.config", "Cannot read absent.config"),
        ("preview config.yaml", "--input"),
        ("bench 0.record", "not UTF-8"),
        ("preview 0.record --input 1.record", "are for a config"),
        ("preview config.yaml 0.record", "after --input"),
        ("preview config.yaml --input 0.record --split val", "split"),
        ("preview config.yaml --input 0.record --split eval --step 9", "ends with step 0"),
        ("preview 0.record --format cocoa", "format"),
        (f"preview 0.record --step {10**20}", "at most"),
        ("check config.yaml", "--input"),
        ("check 0.record --report 0.record", ".html"),
        ("check 0.record --report 0.record/r.html", "0.record"),
        ("preview config.yaml --input absent*", "No file matches"),
        ("preview config.yaml --input 0.record --label-map config.yaml", "config.yaml, line 2"),
        ("preview config.yaml --input 0.record --out p.txt", ".png"),
        ("preview config.yaml --input 0.record --out 0.record/p.png", "0.record"),
        ("preview config.yaml --input 1.record", "1.record, record 0"),
        ("bench config.yaml --input 1.record --rounds 1", "1.record, record 0"),
        ("index config.yaml", "--input"),
        ("index", "Name the files"),
    ],
)
def test_bad_input_gets_one_line(command, message, folder, capsys):
    flip_byte(folder / "1.record", 100)
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert message in line


def test_ctrl_c_gets_no_traceback(monkeypatch, capsys):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(preview, "preview", interrupt)
    assert main(["preview", "config.yaml", "--input", "0.record"]) == 130
    assert capsys.readouterr().err == "Interrupted.\n"


def test_the_host_ops_of_a_file_outlive_a_garbage_collection(monkeypatch, capsys):
    Path("mine.py").write_text(
        "import grain\n"
        "class KeptAlive(grain.transforms.Map):\n"
        "    def map(self, example): return example\n"
    )
    Path("config.yaml").write_text(f"{CONFIG}host_ops: [kept_alive]")
    run = describe.run
    monkeypatch.setattr(describe, "run", lambda args: (gc.collect(), run(args))[1])
    assert main(["--ops", "mine.py", "describe", "config.yaml", "--input", "*.record"]) == 0
    assert "KeptAlive" in capsys.readouterr().out


def test_a_config_may_name_the_ops_of_a_file(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "from jaxdet_input import ops\n"
        "class FromAFile(ops.ColorOp):\n"
        "    def apply(self, key, scene): return scene\n"
    )
    write_tfrecord(tmp_path / "a.record", [record()])
    config = tmp_path / "a.yaml"
    config.write_text(
        "{source: a.record, batch_size: 8, resize: fixed_shape_resizer, augment: [from_a_file]}"
    )
    assert main(["describe", str(config)]) == 1
    assert "--ops FILE.py COMMAND" in capsys.readouterr().err
    assert main(["--ops", str(tmp_path / "mine.py"), "describe", str(config)]) == 0
    assert "from_a_file()" in capsys.readouterr().out

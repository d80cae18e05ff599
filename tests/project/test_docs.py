"""Runs the examples in the README and the manual, on the demo's data."""

import importlib
import re
import shlex
import shutil
from pathlib import Path

import pytest
import tfds_data
from annotated import DATASETS, JPEG, assert_is_the_dog, coco, write
from containers import as_dataset, objects, row, stored, write_tar
from helpers import ROOT, main

import jaxdet_input as jdi
from jaxdet_input._src.sources.registry import FORMAT_NAMES
from jaxdet_input._src.tools.demo import write_demo

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```(python|yaml|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\S*jaxdet-input (.*)", re.MULTILINE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("demo")).parent


@pytest.mark.parametrize(
    "page", [page for page in PAGES if _BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, demo, optimised, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo, "demo")
    Path("configs").symlink_to(ROOT / "configs")
    names = {"__name__": "example"}
    for language, code in _BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "yaml":
            Path("example.yaml").write_text(code)
            for split in ("train", "eval"):
                assert jdi.Pipeline.from_config("example.yaml", split).batch_at(0).valid.any()
        else:
            for command in _COMMAND.findall(code):
                assert main(shlex.split(command, comments=True)) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_table_of_formats_has_every_format_and_each_example_opens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    for name, folder in {"coco": "coco", "voc": "VOC2012", "yolo": "yolo", "csv": "pets"}.items():
        write(tmp_path / folder, DATASETS[name])
    jdi.convert("coco", "converted")
    segment = {"id": 1, "category_id": 2, "bbox": [8, 10, 32, 20]}
    panoptic = coco([{"image_id": 7, "file_name": "a.png", "segments_info": [segment]}])
    write(tmp_path / "coco", {"annotations/panoptic_train.json": panoptic})
    dota = {"labelTxt/a.txt": "8 10 40 10 40 30 8 30 dog 0", "images/a.jpg": JPEG}
    write(tmp_path / "DOTA/train", dota)
    (shard,) = jdi.convert("coco", "records", to="tfrecord")._shards
    shutil.copy(shard.path, "train.record-0")
    shutil.copy("records/label_map.pbtxt", "labels.pbtxt")
    tfds_data.prepare(
        tmp_path / "tfds", "coco", {"objects": tfds_data.objects()}, {"objects": tfds_data.one()}
    )
    boxes = "ImageID,LabelName,XMin,XMax,YMin,YMax\na,dog,0.1,0.5,0.25,0.75\n"
    write(tmp_path / "open-images", {"train-bbox.csv": boxes, "train/a.jpg": JPEG})
    stored("parquet", tmp_path / "cppe-5", train=[row()])
    stored("imagefolder", tmp_path / "photos", train=[row()])
    for number in range(2):
        write_tar(tmp_path / f"shards/train-00000{number}.tar", [row()])
    dataset = as_dataset([row(objects=objects([8, 10, 40, 30], label="dog"))])

    page = (ROOT / "docs/datasets.md").read_text()
    table = re.findall(r"(?m)^\|.*\| (?:`(\w+)` )?\| `(jdi\.open_source.*)` \|$", page)
    assert {format for format, _ in table} == {"", *FORMAT_NAMES}
    for _, example in table:
        assert_is_the_dog(eval(example, {"jdi": jdi, "dataset": dataset}))


def test_the_generated_pages_are_up_to_date(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    for path, text in importlib.import_module("generate").pages().items():
        assert path.read_text() == text, "Run: python docs/generate.py --gallery"

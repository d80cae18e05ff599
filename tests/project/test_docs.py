"""Runs the examples in the README and the manual, on the demo's data, and checks their links."""

import inspect
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import gallery
import hooks
import pytest
import tfds_data
from annotated import DATASETS, JPEG, assert_is_the_dog, coco, write
from containers import as_dataset, objects, row, stored, write_tar
from helpers import ROOT, main
from manual import PAGES, TUTORIAL, activated, blocks
from public_names import MEMBERS, NAMES

import jaxdet_input as jdi
from jaxdet_input._src.config import yaml
from jaxdet_input._src.sources.registry import FORMAT_NAMES

# These need Google Cloud. test_slice_scripts.py and test_gke.py check them as far as is possible.
_IN_THE_CLOUD = re.compile(r"\bgcloud |\bkubectl |^tpu_scripts/\w+\.sh", re.MULTILINE)
_WITH_EXAMPLES = [page for page in PAGES if page != TUTORIAL and blocks(page.read_text())]


def name_of(page):
    return str(page.relative_to(ROOT))


def run_command(program, *arguments):
    if program == "jaxdet-input" and "--ops" not in arguments:  # Or the ops are defined twice.
        assert main(list(arguments)) == 0
    elif program == "make":
        subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
    else:
        assert program in ("python", "jaxdet-input"), f"Nothing tests the command {program}."
        env = activated(Path(sys.executable).parent)
        subprocess.run([program, *arguments], env=env, check=True, timeout=300)


@pytest.mark.parametrize("page", _WITH_EXAMPLES, ids=name_of)
@pytest.mark.usefixtures("beside_the_demo", "own_ops", "optimised")
def test_the_examples_run(page, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    for folder in ("examples", "tpu_scripts"):
        Path(folder).symlink_to(ROOT / folder)
    names = {"__name__": "example"}
    for language, file, text in blocks(page.read_text()):
        if file:
            Path(file).write_text(text)
        if language == "yaml":
            for split in ("train", "eval"):
                assert jdi.Pipeline.from_config(file, split).batch_at(0).valid.any()
        elif language == "python" and not file:
            exec(compile(text, page.name, "exec"), names)
        elif language == "sh" and _IN_THE_CLOUD.search(text):
            subprocess.run(["bash", "-n"], input=text, text=True, check=True)
        elif language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run_command(*shlex.split(line, comments=True))
        else:
            assert file or language == "text", f"Nothing tests a block of {language!r}."


@pytest.mark.usefixtures("beside_the_demo")
@pytest.mark.parametrize("module", [yaml, jdi.ops], ids=["configs", "ops"])
def test_the_yaml_in_the_reference_loads(module):
    defaults = {
        "source": "{path: demo/shapes.tfrecord-*, label_map: demo/shapes.pbtxt}",
        "batch_size": 8,
        "resize": "fixed_shape_resizer",
    }
    examples = [block.text for block in blocks(inspect.getdoc(module)) if block.language == "yaml"]
    assert examples
    for text in examples:
        lacking = [f"{k}: {v}\n" for k, v in defaults.items() if not re.search(f"(?m)^{k}:", text)]
        Path("example.yaml").write_text(text + "".join(lacking))
        assert len(jdi.Pipeline.from_config("example.yaml").source)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor and anchor not in NAMES:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_names_that_pages_mention_exist():
    public = {path.removeprefix("jaxdet_input.") for path in NAMES | MEMBERS}
    text = "".join(page.read_text() for page in PAGES)
    mentioned = set(re.findall(r"`((?:ops|recipes|testing)\.\w+)(?<!\.py)[`(]", text))
    assert len(mentioned) > 40 and mentioned <= public
    for owner, member in re.findall(r"`(Pipeline|Batch|BatchIterator|Scene)\.(\w+)", text):
        cls = getattr(jdi, owner, jdi.ops.Scene)
        assert hasattr(cls, member) or member in cls.__annotations__, f"{owner}.{member}"


def test_every_public_name_is_in_the_reference():
    """`make docs` checks the same on the built site, for the members of classes too."""
    pages = [hooks.on_page_markdown(page.read_text()) for page in PAGES]
    assert not set(NAMES) - set(re.findall(r"(?m)^::: (\S+)", "\n".join(pages)))


def test_the_written_pages_stay_short():
    assert sum(len(page.read_text().split()) for page in PAGES if page != gallery.PAGE) <= 20_000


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

    page = (ROOT / "docs/guides/data.md").read_text()
    table = re.findall(r"(?m)^\|.*\| (?:`(\w+)` )?\| `(jdi\.open_source.*)` \|$", page)
    assert {format for format, _ in table} == {"", *FORMAT_NAMES}
    for _, example in table:
        assert_is_the_dog(eval(example, {"jdi": jdi, "dataset": dataset}))


def test_the_gallery_is_up_to_date():
    assert gallery.PAGE.read_text() == gallery.page(), "Run: python docs/scripts/gallery.py"

"""Users' text stays one plain line in every error, warning, log and file."""

import logging
import traceback
from pathlib import Path

import pytest
from annotated import JPEG, annotation, coco, image, write
from helpers import main, over, record, small_pipeline, write_tfrecord

import jaxdet_input as jdi

ODD = "a\n\r\x1b[2J\x9b\x85\u2028\u202eb"
ESCAPED = r"a\n\r\x1b[2J\x9b\x85\u2028\u202eb"


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = [image(id=id_, file_name=f"{id_}.jpg") for id_ in range(4)]
    images.append(image(id=ODD, file_name=f"{ODD}.jpg"))
    objects = [annotation(image_id=0)] * 5 + [annotation(image_id=1, bbox=[1, 1, 0, 0])]
    text = coco(objects, images, [{"id": 2, "name": ODD}])
    files = {f"{id_}.jpg": JPEG for id_ in range(4)} | {f"{ODD}.jpg": "no image", "a.json": text}
    write(tmp_path / ODD, files)


def is_plain(text):
    return all(line.isprintable() and not line.endswith("/a") for line in text.split("\n"))


def test_errors_warnings_and_logs_of_a_run(caplog):
    source = jdi.open_source(ODD)
    with pytest.raises(jdi.DataError) as error:
        small_pipeline(source, max_boxes=8).batch_at(0, over(1))
    with pytest.warns(UserWarning, match="max_boxes") as warned, caplog.at_level(logging.WARNING):
        next(small_pipeline(source, on_error="skip", batch_size=5).host_batches(over(1)))
    messages = [str(error.value), str(warned[0].message), *caplog.messages]
    assert len(messages) >= 4
    assert all(message.isprintable() and ESCAPED in message for message in messages)


def test_warnings_on_opening():
    for name in ("a.record", f"{ODD}.record"):
        write_tfrecord(Path(name), [record()] * (name == "a.record"))
    with pytest.warns(UserWarning, match="Empty shards") as warned:
        jdi.open_source("*.record")
    assert ESCAPED in str(warned[0].message)
    assert warned[0].filename == __file__


def test_the_note_on_a_users_own_error():
    class Failing(list):
        def locate(self, index):
            return ODD

        def __getitem__(self, index):
            raise KeyError(index)

    with pytest.raises(KeyError) as error:
        small_pipeline(Failing([0])).host_batches()
    assert f"Raised by {ESCAPED}." in "".join(traceback.format_exception(error.value))


def test_the_limit_on_skipping_keeps_its_own_lines():
    for id_ in (2, 3):
        Path(ODD, f"{id_}.jpg").unlink()
    with pytest.raises(jdi.DataError, match="3 of 5 records") as error:
        small_pipeline(jdi.open_source(ODD), on_error="skip").host_batches()
    assert len(str(error.value).splitlines()) == 4 and is_plain(str(error.value))


@pytest.mark.filterwarnings("default::UserWarning")
def test_commands_and_the_files_that_they_write(capsys, monkeypatch):
    monkeypatch.setenv("JAXDET_INPUT_CACHE", str(Path(f"cache{ODD}").absolute()))
    out = Path(f"out{ODD}")
    assert main(["convert", ODD, str(out), "--on-error", "skip", "--to", "tfrecord"]) == 0
    (skipped,) = (out / "skipped.txt").read_text().splitlines()
    assert skipped.isprintable() and skipped.count("a.json") == 1
    assert is_plain((out / "label_map.pbtxt").read_text())
    assert jdi.open_source(out).label_map.names == ("", ODD)
    config = out / "a.yaml"
    config.write_text("source: .\nbatch_size: 8\nresize: fixed_shape_resizer")
    assert main(["index", str(out)]) == main(["describe", str(config)]) == 0
    assert main(["check", ODD]) == 1
    printed = capsys.readouterr()
    assert printed.out.count(ESCAPED) >= 5
    assert is_plain(printed.out) and is_plain(printed.err.replace("\r", ""))

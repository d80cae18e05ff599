"""`convert` leaves a whole dataset or none, and removes nothing but an earlier conversion."""

import gzip
import os
import resource
import signal
from pathlib import Path

import pytest
from converting import convert, full
from forks import exit_status, forked
from helpers import record, write_tfrecord

import jaxdet_input as jdi
from jaxdet_input._src.sources.formats.records import tfrecord
from jaxdet_input._src.sources.writer.folder import Destination

pytestmark = pytest.mark.filterwarnings("default::UserWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tfrecord(tmp_path / "in.record", map(record, range(40)))
    assert convert("old", [full()]) == 0
    return tmp_path


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("in.record old", "Pass --overwrite"),
        ("in.record link", "Pass --overwrite"),
        ("in.record in.record --overwrite", "is a file"),
        ("in.record . --overwrite", "current folder"),
        ("in.record mine --overwrite", "did not write, and never replaces: data.tfrecord-00000"),
        ("in.record annotated --overwrite", "never replaces: notes.txt"),
        ("old old --overwrite", "would replace the input"),
        ("link/data* in.record old/../old --overwrite", "would replace the input"),
        ("in.record old --overwrite --label-map old/label_map.pbtxt", "would replace the input"),
        ("in.record in.record/out", "Cannot write"),
        ("in.record gs://bucket/out", "local folder"),
        ("absent.record out", "absent.record"),
        ("absent.yaml out", "Cannot read absent.yaml"),
        ("old/label_map.pbtxt out", "Name the data itself"),
        ("in.record out.json", "ends in .json, but convert writes a folder"),
        ("in.record out.tfrecord.gz", "ends in .gz"),
        ("in.record out.tfrecord@4", "--shards"),
    ],
)
def test_a_refusal_changes_nothing(command, message, capsys):
    Path("link").symlink_to("old")
    Path("mine").mkdir()
    Path("mine/data.tfrecord-00000-of-00001").write_text("mine")
    assert convert("annotated", [full()]) == 0
    Path("annotated/notes.txt").write_text("mine")
    before = everything()
    assert convert(command) == 1
    assert message in capsys.readouterr().err
    assert everything() == before


def test_it_takes_an_empty_folder_makes_parents_and_overwrites_when_told():
    Path("empty").mkdir()
    Path("link").symlink_to("old")
    for destination in ("empty", "a/b/c", "link --overwrite --to tfrecord --shards 2"):
        assert convert(f"in.record {destination}") == 0
    assert [len(jdi.open_source(path)) for path in ("empty", "a/b/c", "old")] == [40] * 3
    assert Path("link").is_symlink()
    assert not list(Path().rglob(".*"))


def test_it_yields_to_another_conversion_and_to_files_that_appear_meanwhile(capsys):
    with pytest.raises(jdi.ConfigError, match="notes"), Destination("old", True).writing() as new:
        assert convert("in.record old --overwrite") == 1
        assert new.exists()
        Path("old/notes").write_text("mine")
    assert "Another conversion is writing" in capsys.readouterr().err
    assert Path("old/notes").exists()


@pytest.mark.parametrize("kind", ["array_record", "tfrecord"])
@pytest.mark.parametrize("destination", ["new", "old --overwrite"])
def test_a_full_disk_leaves_things_as_they_were(kind, destination, capsys):
    before, limits = everything(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        status = convert(f"in.record {destination} --to {kind}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert "File too large" in capsys.readouterr().err
    assert everything() == before


@pytest.mark.parametrize("step", ["0.partial", "old", "new"])
def test_ctrl_c_at_any_rename_leaves_things_as_they_were(step, monkeypatch):
    before, rename, steps = everything(), Path.rename, [step]

    def interrupted(path, target):
        if path.name in steps:
            steps.clear()
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    assert convert("in.record old --overwrite") == 130
    assert everything() == before


def killed_in_the_last_shard(folder):
    def frame(data, frame=tfrecord.frame):
        if b"image-35" in data:
            os.kill(os.getpid(), signal.SIGKILL)
        return frame(data)

    os.chdir(folder)
    tfrecord.frame = frame
    convert("in.record old --overwrite --to tfrecord --shards 4")


def test_a_kill_leaves_nothing_that_looks_complete_and_the_next_run_tidies_up(folder):
    before = everything()
    with forked(killed_in_the_last_shard, folder) as process:
        assert exit_status(process) == -signal.SIGKILL
    assert before.items() < everything().items()
    left = everything().keys() - before.keys()
    assert {path.parts[0] for path in left} == {".old.jaxdet-partial"}
    assert {path.suffix for path in left if path.is_file() and path.name != "lock"} == {".partial"}
    assert convert("in.record old --overwrite") == 0
    assert len(jdi.open_source("old")) == 40
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_skipping_keeps_the_records_before_a_cut_and_the_files_after_it(pack, capsys):
    whole = Path("in.record").read_bytes()
    Path("cut.record").write_bytes(pack(whole[:-50]))
    assert convert("cut.record in.record out") == 1
    assert "--on-error skip" in capsys.readouterr().err
    assert convert("cut.record in.record out --on-error skip") == 0
    assert len(jdi.open_source("out")) == 39 + 40
    (line,) = Path("out/skipped.txt").read_text().splitlines()
    assert "cut.record, record 39" in line and "truncated" in line


def test_skipping_never_leaves_out_a_file_that_cannot_be_opened(capsys):
    Path("packed.record").write_bytes(gzip.compress(Path("in.record").read_bytes()))
    Path("other.record").write_bytes(b"neither of the two containers")
    assert convert("packed.record other.record out --on-error skip") == 1
    assert "other.record, record 0" in capsys.readouterr().err
    assert not Path("out").exists()

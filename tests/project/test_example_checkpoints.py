"""The trainer on a pod of two processes, killed in the middle of a save."""

import functools
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import portpicker
import pytest
from forks import run_script
from gcs_emulator import HANG_UP, Emulator
from helpers import ROOT, assert_same, python
from trainer import STEPS, checkpoint, tiny_config, train

pytestmark = pytest.mark.xdist_group("checkpoints")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return tiny_config(tmp_path_factory.mktemp("demo"))


def on_a_pod(config, workdir, before=None):
    """Returns the result of process 0."""
    pod = ["--coordinator", f"127.0.0.1:{portpicker.pick_unused_port()}", "--num-processes", 2]
    run = functools.partial(run_script, *train(config, workdir), *pod, "--process-id")
    with ThreadPoolExecutor(2) as pool:
        return next(iter(list(pool.map(functools.partial(run, before=before), range(2)))))


@pytest.fixture(scope="module")
def whole(config):
    done = on_a_pod(config, workdir := config.parent / "whole")
    assert done.returncode == 0, done.stderr
    return workdir


def assert_resumes(done, workdir, whole, broken, step):
    assert done.returncode == 0, done.stderr
    assert f"Checkpoint {broken} is not whole" in done.stderr
    assert f"resumed from step {step}" in done.stdout
    assert_same(checkpoint(workdir, STEPS), checkpoint(whole, STEPS))


def in_a_bucket(gcs, config, workdir):
    return python(*train(config, workdir), env=gcs.environment())


def test_in_a_bucket(config, whole, tmp_path, monkeypatch):
    (other := tmp_path / "bucket/run/2017/image.jpg").parent.mkdir(parents=True)
    other.touch()
    local_pod = [ROOT / "tpu_scripts/local_pod.py", "--cpu-devices", 1, "--", sys.executable]
    command = [sys.executable, *map(str, [*local_pod, *train(config, "gs://bucket/run")])]

    def kill(method, name):
        if method != "GET" and name.startswith("run/6/state/d/"):
            os.killpg(pod.pid, signal.SIGKILL)
            return HANG_UP

    with Emulator(tmp_path).running() as gcs:
        for name, value in gcs.environment().items():
            monkeypatch.setenv(name, value)
        gcs.before_request = kill
        with subprocess.Popen(command, start_new_session=True) as pod:
            assert pod.wait(300) == -signal.SIGKILL
        gcs.before_request = None
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert_resumes(done, tmp_path / "bucket/run", whole, broken=6, step=4)
    assert other.exists()


def die_in_a_rename(pod):
    """The folder of step 2 moves file by file, and the pod dies when half of them have."""
    (pod / f"{os.getpid()}.pid").touch()
    rename = os.rename

    def one_by_one(source, target):
        if Path(target).name != "2":
            return rename(source, target)
        files = sorted(filter(Path.is_file, Path(source).rglob("*")))
        for file in files[: len(files) // 2]:
            moved = Path(target) / file.relative_to(source)
            moved.parent.mkdir(exist_ok=True, parents=True)
            rename(file, moved)
        for process in pod.glob("*.pid"):
            if int(process.stem) != os.getpid():
                os.kill(int(process.stem), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)

    os.rename = one_by_one


def test_on_a_mounted_bucket_in_the_very_first_save(config, whole, tmp_path):
    killed = on_a_pod(config, tmp_path / "run", functools.partial(die_in_a_rename, tmp_path))
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    done = on_a_pod(config, tmp_path / "run")
    assert "Checkpoint 2 is not whole" in done.stderr and "resumed" not in done.stdout
    assert_same(checkpoint(tmp_path / "run", STEPS), checkpoint(whole, STEPS))
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == ["8", "9"]


def test_a_checkpoint_that_lacks_its_weights_gives_way_to_the_one_before(config, whole, tmp_path):
    workdir = shutil.copytree(whole, tmp_path / "run")
    shutil.rmtree(workdir / "9/state/ocdbt.process_0/d")
    assert_resumes(on_a_pod(config, workdir), workdir, whole, broken=9, step=8)


@pytest.mark.parametrize("name", ["9/data/metadata", "9/state/ocdbt.process_0/d/"])
def test_a_refused_read_deletes_nothing(name, config, whole, tmp_path):
    workdir = shutil.copytree(whole, tmp_path / "bucket/run")
    before = {*workdir.rglob("[89]/**/*")}
    with Emulator(tmp_path).running() as gcs:
        gcs.before_read = lambda read: 403 * (name in read)
        done = in_a_bucket(gcs, config, "gs://bucket/run")
    assert done.returncode == 1 and "is not whole" not in done.stderr
    assert {*workdir.rglob("[89]/**/*")} >= before


def test_a_run_that_was_copied_into_a_bucket_without_commit_files_resumes(config, whole, tmp_path):
    shutil.copytree(whole, tmp_path / "bucket/run", ignore=shutil.ignore_patterns("commit_*"))
    with Emulator(tmp_path).running() as gcs:
        done = in_a_bucket(gcs, config, "gs://bucket/run")
    assert done.returncode == 0 and "resumed from step 9" in done.stdout, done.stderr


def test_a_missing_bucket_is_named_before_the_first_step(config, tmp_path):
    with Emulator(tmp_path).running() as gcs:
        done = in_a_bucket(gcs, config, "gs://typo/run")
    assert done.returncode == 1 and "error: Cannot write to the workdir gs://typo" in done.stderr


def test_a_folder_that_orbax_would_take_for_a_step_is_refused_and_stays(config, whole, tmp_path):
    workdir = shutil.copytree(whole, tmp_path / "run")
    (other := workdir / "2017/image.jpg").parent.mkdir()
    other.touch()
    done = run_script(*train(config, workdir))
    assert done.returncode == 1 and "2017 is no checkpoint" in done.stderr
    assert other.exists()


def test_if_no_checkpoint_can_be_restored_all_stay(config, whole, tmp_path):
    workdir = shutil.copytree(whole, tmp_path / "run")
    for step in "89":
        shutil.rmtree(workdir / step / "data")
    before = sorted(workdir.rglob("*"))
    done = run_script(*train(config, workdir))
    assert done.returncode == 1 and "data" in done.stderr
    assert sorted(workdir.rglob("*")) == before

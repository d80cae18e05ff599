"""`examples/train_tfds.py`, killed on two processes and resumed on one and on four."""

import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import portpicker
import pytest
from forks import run_script
from helpers import ROOT

import jaxdet_input as jdi
from jaxdet_input._src.tools.demo import write_demo

SAVED, KILLED, LAST = 3, 5, 8


def kill_after_saving(workdir):
    """Makes the process die within a later step, once the checkpoint is complete."""
    take = jdi.BatchIterator.__next__

    def take_or_die(self):
        if self.position == (KILLED - 1) * 8:
            while not Path(workdir, str(SAVED)).exists():
                time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGKILL)
        return take(self)

    jdi.BatchIterator.__next__ = take_or_die


def train(data, workdir, processes, before=None):
    """Returns the exit status and the output of process 0."""
    command = [ROOT / "examples/train_tfds.py", data, "--workdir", workdir, "--size", 32]
    command += ["--steps", LAST, "--checkpoint-every", SAVED, "--cpu-devices", 4 // processes]
    pod = ["--coordinator", f"127.0.0.1:{portpicker.pick_unused_port()}"]
    pod += ["--num-processes", processes]

    def run(host):
        own = [*pod, "--process-id", host] if processes > 1 else []
        return run_script(*command, *own, before=before)

    with ThreadPoolExecutor(processes) as pool:
        return next(iter(list(pool.map(run, range(processes)))))


def steps_of(done):
    found = re.findall(r"^step (\d+): (records .*, pixels \d+), loss (.*)", done.stdout, re.M)
    return {int(step): (batch, float(loss)) for step, batch, loss in found}


def test_a_killed_run_resumes_on_another_number_of_processes(tmp_path):
    demo, data = write_demo(tmp_path, records=40).parent, tmp_path / "tfds"
    inputs = demo / "shapes.tfrecord-*", demo / "shapes.pbtxt"
    prepared = run_script(ROOT / "examples/prepare_tfds.py", *inputs, data)
    assert prepared.returncode == 0, prepared.stderr
    whole = train(data, tmp_path / "whole", 1)
    assert list(expected := steps_of(whole)) == list(range(1, LAST + 1)), whole.stderr

    killed = train(data, tmp_path / "1", 2, partial(kill_after_saving, tmp_path / "1"))
    assert killed.returncode == -signal.SIGKILL and list(steps_of(killed)) == [1, 2, 3, 4]
    shutil.copytree(tmp_path / "1", tmp_path / "4")
    for processes in (1, 4):
        resumed = train(data, tmp_path / str(processes), processes)
        assert f"resumed from step {SAVED}" in resumed.stdout, resumed.stderr
        assert list(steps_of(resumed)) == list(range(SAVED + 1, LAST + 1))
        for step, (batch, loss) in (steps_of(killed) | steps_of(resumed)).items():
            assert (batch, loss) == (expected[step][0], pytest.approx(expected[step][1], abs=0.01))

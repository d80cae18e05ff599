"""Worker processes give what threads give, name what goes wrong, and never outlive the trainer."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading

import pytest
from helpers import ROOT, assert_same, examples, over, small_pipeline, take
from loading import demanding, everything

import jaxdet_input as jdi
from jaxdet_input._src.host.row_arrays import RowArrays
from jaxdet_input._src.host.workers import Workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers need Linux")


def workers_of(batches):
    return batches._prefetcher._tasks.workers._processes


def test_batches_counts_and_states_are_those_of_threads():
    with demanding().host_batches(over(1)) as batches:
        next(batches)
        state = batches.get_state()
    pipeline = demanding(num_workers=2, num_threads=3, num_readers=4, cache_mb=8)
    assert_same(everything(pipeline, state), everything(demanding(), state))
    assert pipeline.source.reads <= 12  # The sample's alone.
    assert 2 in pipeline._host.cache


def test_after_a_worker_dies_the_same_batch_comes_again():
    expected = take(small_pipeline().host_batches(), 6)
    with small_pipeline(num_workers=1, prefetch=1).host_batches() as batches:
        found = [next(batches)]
        (first,) = workers_of(batches)
        first.kill()
        with pytest.raises(RuntimeError, match=rf"process {first.pid} was killed.*out of memory"):
            for _ in range(5):
                found.append(next(batches))
        assert batches.position == 8 * len(found)
        found += take(batches, 6 - len(found))
        (second,) = workers_of(batches)
    assert_same(found, expected)
    assert second.poll() is not None


def test_errors_cross_over_with_their_cause():
    class StubbornError(Exception):
        def __init__(self, one, other):
            super().__init__(f"{one} and {other}")

    class Failing(list):
        trainer = os.getpid()

        def __getitem__(self, index):
            if os.getpid() != self.trainer and index < 4:
                if index == 3:
                    os._exit(7)
                raise [jdi.DataError("worn"), KeyError("lost"), StubbornError("this", "that")][
                    index
                ]
            return super().__getitem__(index)

    loader = small_pipeline(Failing(examples(8)))._host.loader
    raw = loader.row_format.blank(4)
    raw.record_index[:] = range(4)
    rows, jobs = RowArrays(raw), loader.jobs(raw.record_index, raw.record_index)
    with contextlib.closing(Workers(loader, 1, 1, 1)) as workers:
        workers.fill(rows, jobs[:1])
        assert str(jobs[0].error) == "record 0 of the source: worn"
        with pytest.raises(KeyError, match=r"(?s)lost.*record 1 .*in __getitem__"):
            workers.fill(rows, jobs[1:2])
        with pytest.raises(RuntimeError, match="StubbornError: this and that"):
            workers.fill(rows, jobs[2:3])
        with pytest.raises(RuntimeError, match=r"exited with status 7.*records 3\."):
            workers.fill(rows, jobs[3:])


def test_a_source_that_cannot_be_pickled_is_named():
    source = type("Locked", (list,), {})(examples(20))
    source.lock = threading.Lock()
    pipeline = small_pipeline(source, num_workers=2)
    with pytest.raises(jdi.ConfigError, match=r"can be pickled.*lock"):
        next(pipeline.host_batches())
    assert pipeline.batch_at(0).example_mask.all()  # One batch starts no worker.


_TRAINER = """
import sys
from helpers import examples, small_pipeline

class Own(list):
    pass

batches = small_pipeline(Own(examples(20)), num_workers=1).host_batches()
for _ in sys.stdin:
    for _ in range(4):
        next(batches)
    print(batches._prefetcher._tasks.workers._processes[0].pid, flush=True)
"""


def test_a_worker_needs_no_main_guard_survives_sigterm_and_ends_with_the_trainer(tmp_path):
    (tmp_path / "trainer.py").write_text(_TRAINER)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    with subprocess.Popen([sys.executable, tmp_path / "trainer.py"], env=env, **options) as trainer:
        try:
            print(file=trainer.stdin)
            worker = int(trainer.stdout.readline())
            os.kill(worker, signal.SIGTERM)
            print(file=trainer.stdin)
            assert int(trainer.stdout.readline()) == worker
        finally:
            trainer.kill()
        # The worker holds the same pipe, which therefore ends only when the worker does.
        assert select.select([trainer.stdout], [], [], 60)[0]
        assert trainer.stdout.read() == ""


_STUCK_TRAINER = """
import ctypes, os, time
from helpers import examples, small_pipeline

class Stuck(list):
    trainer = os.getpid()
    def __getitem__(self, index):
        if os.getpid() != self.trainer:
            print("stuck", flush=True)
            ctypes.PyDLL(None).sleep(600)  # It keeps the GIL.
        return super().__getitem__(index)

batches = small_pipeline(Stuck(examples(20)), num_workers=1, num_threads=1).host_batches()
batches.start_prefetch()
print("started", flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("last_word", ["started", "stuck"])
def test_a_worker_ends_with_a_killed_trainer_while_it_starts_or_hangs(last_word):
    command = [sys.executable, "-c", _STUCK_TRAINER]
    with subprocess.Popen(
        command, cwd=ROOT / "tests", stdout=subprocess.PIPE, bufsize=0
    ) as trainer:
        try:
            assert f"{last_word}\n".encode() in iter(trainer.stdout.readline, b"")
        finally:
            trainer.kill()
        assert select.select([trainer.stdout], [], [], 60)[0]
        assert trainer.stdout.read(1) == b""


def test_workers_need_no_memfd_create_and_outlive_the_thread_that_asked_first(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with small_pipeline(num_workers=1).host_batches() as batches:
        (first := threading.Thread(target=next, args=(batches,))).start()
        first.join()
        assert_same(take(batches, 5), take(small_pipeline().host_batches(), 6)[1:])

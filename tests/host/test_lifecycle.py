"""Threads start late, stay within bounds, and always end."""

import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grain
import pytest
from forks import AS_USERS, exit_status, forked
from helpers import ROOT, assert_same, examples, over, python, small_pipeline, take

import jaxdet_input as jdi
from jaxdet_input._src.core import limits

PIPELINE = small_pipeline(num_threads=4)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    gc.collect()
    before = set(threading.enumerate())
    gc.disable()  # Dropping an iterator must be enough.
    yield lambda: set(threading.enumerate()) - before
    gc.enable()
    assert set(threading.enumerate()) <= before


class Watched(list):
    """Counts reads once `reads` is set to 0, and calls `hook` before each."""

    reads = hook = None

    def __init__(self, items):
        super().__init__(items)
        self.changed = threading.Condition()

    def __getitem__(self, index):
        if self.hook:
            self.hook(index)
        if self.reads is not None:
            with self.changed:
                self.reads += 1
                self.changed.notify_all()
        return super().__getitem__(index)

    def wait_for(self, reads, timeout=60):
        with self.changed:
            return self.changed.wait_for(lambda: self.reads >= reads, timeout)


def test_a_break_ends_the_threads(no_thread_is_left):
    for _ in PIPELINE:
        assert no_thread_is_left()
        break
    assert not no_thread_is_left()


def test_an_exception_in_the_trainer_ends_the_threads(no_thread_is_left):
    with pytest.raises(ZeroDivisionError), PIPELINE.iterate() as batches:
        for _ in batches:
            raise ZeroDivisionError
    assert not no_thread_is_left()
    assert batches.get_state()["position"] == 8
    with pytest.raises(ValueError, match="closed"):
        next(batches)


def test_the_end_of_the_data_ends_the_threads(no_thread_is_left):
    batches = PIPELINE.epoch(0)
    assert not no_thread_is_left()
    assert len(list(batches)) == 3
    assert not no_thread_is_left()
    assert next(batches, None) is None


def test_prefetch_runs_while_the_trainer_works_and_is_bounded():
    source = Watched(examples(20))
    with small_pipeline(source, prefetch=3, num_threads=16).iterate() as batches:
        source.reads = 0
        next(batches)
        assert source.wait_for(4 * 8)
        assert not source.wait_for(4 * 8 + 1, timeout=0.3)
        assert batches.get_state()["position"] == 8


@pytest.mark.parametrize("error", [jdi.DataError("worn out"), OSError("worn out")])
def test_after_an_error_the_same_batch_comes_again(error, no_thread_is_left):
    def fail(index):
        if index == 11:
            raise type(error)(*error.args)

    source = Watched(examples(20))
    batches = small_pipeline(source, shuffle=False).iterate()
    source.hook = fail
    next(batches)
    for _ in range(2):
        with pytest.raises(type(error), match="record 11"):
            next(batches)
        assert batches.get_state()["position"] == 8
        assert not no_thread_is_left()
    source.hook = None
    assert_same(take(batches, 2), take(small_pipeline(shuffle=False), 3)[1:])
    batches.close()


def test_a_source_cannot_end_the_stream_by_accident():
    source = Watched(examples(20))
    batches = small_pipeline(source).iterate()
    source.hook = lambda index: next(iter(()))
    with pytest.raises(RuntimeError, match="StopIteration"):
        next(batches)


_TRAINER = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs start deaf to it.
from helpers import small_pipeline
batches = iter(small_pipeline())
next(batches)
print("running", flush=True)
"""


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("1 / 0", 1)])
def test_python_exits_with_an_open_iterator(ending, status):
    done = python("-c", _TRAINER + ending, env=AS_USERS)
    assert done.returncode == status
    assert done.stderr.count("Traceback") == status


_SLOW_SOURCE = """
import atexit, threading
from helpers import examples, small_pipeline

class Slow(list):
    reads = None
    def __getitem__(self, index):
        if self.reads is not None:
            self.reads += 1
            begun.set()
            started.wait()
            batches._prefetcher._tasks.cancelled.wait(10)
        return super().__getitem__(index)

begun, started, source = threading.Event(), threading.Event(), Slow(examples(20))
batches = small_pipeline(source, num_threads=1).host_batches()
source.reads = 0
atexit.register(lambda: print(source.reads))
batches.start_prefetch()
started.set()
begun.wait()
"""


def test_exit_does_not_work_through_the_queue():
    assert python("-c", _SLOW_SOURCE).stdout == "1\n"


def test_ctrl_c_ends_the_trainer():
    command = [sys.executable, "-c", _TRAINER + "for batch in batches: pass"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT / "tests", **options) as trainer:
        try:
            assert trainer.stdout.readline() == "running\n"
            trainer.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in trainer.communicate(timeout=60)[1]
        finally:
            trainer.kill()


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def drained_by_threads(iterator):
    with ThreadPoolExecutor(4) as pool:
        return [each for part in pool.map(list, [iterator] * 4) for each in part]


def test_threads_that_share_an_iterator_get_each_batch_once(frequent_switches):
    pipeline = small_pipeline(batch_size=2, num_epochs=10, num_threads=3)
    with pipeline.host_batches(over(1)) as batches:
        found = drained_by_threads(batches)
        assert batches.position == 200
    expected = take(pipeline.host_batches(over(1)), None)
    assert_same(*(sorted(raws, key=lambda raw: raw.key.tolist()) for raws in (found, expected)))


def test_threads_may_share_a_shuffle_buffer(frequent_switches):
    shuffled = iter(jdi.shuffle_buffer(grain.MapDataset.range(3000), 50, seed=0))
    assert sorted(drained_by_threads(shuffled)) == list(range(3000))
    assert shuffled.get_state()["position"] == 3000


@pytest.mark.parametrize("readers", [0, 2])
def test_closing_gives_up_on_a_read_that_hangs(readers, no_thread_is_left, monkeypatch, caplog):
    monkeypatch.setattr(limits, "CLOSE_SECONDS", 0.05)
    source, begun, released = Watched(examples(20)), threading.Event(), threading.Event()
    batches = small_pipeline(source, num_readers=readers).host_batches()
    source.hook = lambda index: begun.set() or released.wait(60)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(next, batches)
        assert begun.wait(60)
        batches.close()
        with pytest.raises(ValueError, match="closed"):
            waiting.result(60)
    assert batches.position == 0
    assert "threads behind" in caplog.text
    released.set()
    for thread in no_thread_is_left():
        thread.join()


_HANGING_SOURCE = """
import signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
from helpers import examples, small_pipeline
from jaxdet_input._src.core import limits
limits.CLOSE_SECONDS = 0.1

class Hanging(list):
    hangs = sys.argv[1] == "sample"
    def __getitem__(self, index):
        if self.hangs:
            sys.stdout.write("hung\\n"), sys.stdout.flush()
            threading.Event().wait()
        return super().__getitem__(index)

source = Hanging(examples(20))
batches = small_pipeline(source, num_readers=2 * source.hangs).host_batches()
source.hangs = True
if sys.argv[1] == "step":
    batches.start_prefetch()
    threading.Event().wait()
next(batches)
"""


@pytest.mark.parametrize("where", ["sample", "next", "step"])
def test_one_ctrl_c_ends_a_run_whose_source_hangs(where):
    command = [sys.executable, "-c", _HANGING_SOURCE, where]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT / "tests", **options) as trainer:
        try:
            assert trainer.stdout.readline() == "hung\n"
            trainer.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in trainer.communicate(timeout=60)[1]
        finally:
            trainer.kill()


def fork_with_an_open_iterator():
    pipeline = small_pipeline(num_workers=1)
    with pipeline.host_batches() as batches:
        found = [next(batches)]
        if not (child := os.fork()):
            status = 1
            try:
                for use in (next, lambda each: each.set_state(each.get_state())):
                    with pytest.raises(RuntimeError, match="forked child"):
                        use(batches)
                batches.close()
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert_same(found + take(batches, 5), take(small_pipeline().host_batches(), 6))


@pytest.mark.skipif(sys.platform != "linux", reason="workers need Linux")
def test_in_a_forked_child_an_iterator_raises_and_leaves_its_parents_workers_alone():
    with forked(fork_with_an_open_iterator) as process:
        assert exit_status(process) == 0

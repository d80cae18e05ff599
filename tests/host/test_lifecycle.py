"""Threads start late, stay within bounds, and always end."""

import gc
import signal
import subprocess
import sys
import threading

import pytest
from forks import AS_USERS
from helpers import ROOT, assert_same, examples, python, small_pipeline, take

import jaxdet_input as jdi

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

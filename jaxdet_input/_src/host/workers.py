"""Loads rows in other processes, for hosts with more cores than one GIL can keep busy.

Each of the prefetcher's threads hands its rows to a thread of a worker, through a *lane*: a socket
and a few rows of shared memory. So the workers hold no position, and all of them share a batch.

The workers of Grain's `mp_prefetch` would not do. They copy each batch into fresh shared memory,
which costs over half as much as decoding it. They also hold whole batches each, could share no
cache, and outlive a trainer that is killed.
"""

import contextlib
import ctypes
import dataclasses
import itertools
import math
import mmap
import multiprocessing
import os
import pickle
import queue
import signal
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection

import cloudpickle
import jax
import numpy as np

from jaxdet_input._src.core.errors import ConfigError, listing
from jaxdet_input._src.core.limits import CLOSE_SECONDS
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.loader import Job, Loader
from jaxdet_input._src.host.row_arrays import RowArrays
from jaxdet_input._src.host.rows import RowFormat
from jaxdet_input._src.io.threads import ThreadPool

_CLOSE_ON_EXEC = 1


class Workers:
    """A pool of processes that end on `close`, or when this process ends in any way."""

    def __init__(self, loader: Loader, num_workers: int, num_lanes: int, rows: int) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._free: queue.SimpleQueue[_Lane] = queue.SimpleQueue()
        # Linux kills a worker when the thread that started it ends, which the caller's may do.
        self._parent = ThreadPool(1, "workers")
        with contextlib.ExitStack() as inherited, contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            setup = inherited.enter_context(os.fdopen(_memory_file(b"jaxdet-input-loader"), "wb"))
            setup.write(_pickled(loader))
            setup.flush()
            memory = _memory_file(b"jaxdet-input-rows")
            inherited.callback(os.close, memory)
            shared = shared_rows(memory, loader.row_format, num_lanes * rows)
            pipes = [multiprocessing.Pipe() for _ in range(num_lanes)]
            sockets = [inherited.enter_context(end).fileno() for _, end in pipes]
            for worker in range(num_workers):
                files = [setup.fileno(), memory, *sockets[worker::num_workers]]
                self._processes.append(
                    self._parent.submit(_start, files, num_lanes * rows).result()
                )
            for lane, process in zip(range(num_lanes), itertools.cycle(self._processes)):
                self._free.put(_Lane(pipes[lane][0], process, lane * rows))
            on_failure.pop_all()
        self._shared = RowArrays(shared)

    def fill(self, rows: RowArrays, jobs: Sequence[Job]) -> None:
        """Loads rows as `Loader.fill` does, but in a worker."""
        if not (jobs := [job for job in jobs if job.index >= 0]):
            return
        lane, raw = self._free.get(), rows.raw
        try:
            results = lane.run(jobs, [raw.key[job.row].tolist() for job in jobs])
            for place, (job, result) in enumerate(zip(jobs, results, strict=True), lane.first_row):
                job.index, job.source_id, job.has_objects = result[:3]
                job.counts, job.causes, job.error = result[3:]
                raw.record_index[job.row] = job.index
                if job.error is None:
                    rows[job.row] = self._shared[place]
        finally:
            self._free.put(lane)

    def close(self) -> None:
        """Kills the processes, which have nothing to save. A `fill` that waits then raises."""
        for process in self._processes:
            process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A dead mount delays even a kill.
            for process in self._processes:
                process.wait(CLOSE_SECONDS)
        self._parent.shutdown()


def shared_rows(file: int, row_format: RowFormat, count: int) -> RawBatch:
    """Returns a batch that is mapped from a file, at the same offsets in every process."""
    one, structure = jax.tree.flatten(row_format.blank(1))
    sizes = [math.ceil(count * array.nbytes / mmap.PAGESIZE) * mmap.PAGESIZE for array in one]
    os.ftruncate(file, sum(sizes))
    memory = mmap.mmap(file, sum(sizes))
    arrays = [
        np.ndarray((count, *array.shape[1:]), array.dtype, memory, start)
        for array, start in zip(one, itertools.accumulate(sizes, initial=0), strict=False)
    ]
    return jax.tree.unflatten(structure, arrays)


@dataclasses.dataclass(frozen=True)
class _Lane:
    socket: Connection
    process: subprocess.Popen[bytes]
    first_row: int

    def run(self, jobs: Sequence[Job], keys: list[list[int]]) -> list[tuple]:
        try:
            records = [(job.index, job.partner, job.visit, job.record, job.draw) for job in jobs]
            self.socket.send((self.first_row, records, keys))
            reply = self.socket.recv_bytes()
        except (EOFError, OSError):
            raise RuntimeError(self._exit_message(jobs)) from None
        if isinstance(results := pickle.loads(reply), Exception):
            raise results
        return results

    def _exit_message(self, jobs: Sequence[Job]) -> str:
        status = self.process.wait()
        if status >= 0:
            cause = f"exited with status {status}. What it printed is above"
        elif status == -signal.SIGKILL:
            cause = "was killed, most likely because the host ran out of memory"
        else:
            cause = f"ended by signal {-status} ({signal.strsignal(-status)})"
        return (
            f"The worker process {self.process.pid} {cause}. Its work included the records "
            f"{listing(job.index for job in jobs)}. No batch is lost: the next call starts new "
            "workers, and num_workers=0 loads in this process."
        )


def _memory_file(name: bytes) -> int:
    """Opens a file in memory. The Pythons of conda and uv may lack `os.memfd_create`."""
    if (file := ctypes.CDLL(None, use_errno=True).memfd_create(name, _CLOSE_ON_EXEC)) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return file


def _pickled(loader: Loader) -> bytes:
    try:
        return cloudpickle.dumps(loader)
    except Exception as error:
        raise ConfigError(
            f"num_workers needs a source, a sampler and host_ops that can be pickled, but: {error}"
        ) from error


def _start(files: list[int], rows: int) -> subprocess.Popen[bytes]:
    """Starts a worker without `multiprocessing`, which would run the trainer's script again."""
    arguments = map(str, [os.getpid(), rows, *files])
    return subprocess.Popen(
        [sys.executable, "-Pm", "jaxdet_input._src.host.worker", *arguments],
        stdin=subprocess.DEVNULL,
        pass_fds=files,
        # An accelerator serves one process.
        env=os.environ
        | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,  # Ctrl-C is for the trainer.
    )

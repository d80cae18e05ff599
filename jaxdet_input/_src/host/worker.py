"""The program of a worker process, which `workers.py` starts and talks to."""

import contextlib
import ctypes
import mmap
import os
import pickle
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import cloudpickle

from jaxdet_input._src.host.loader import Job, Loader
from jaxdet_input._src.host.memory import retain_freed_memory
from jaxdet_input._src.host.row_arrays import RowArrays
from jaxdet_input._src.host.workers import shared_rows

_PR_SET_PDEATHSIG = 1


class _Worker:
    def __init__(self, loader: Loader, memory: int, rows: int) -> None:
        self._loader, readers = loader, loader.options.num_readers
        self._shared = shared_rows(memory, loader.row_format, rows)
        self._parts = RowArrays(self._shared)
        self._readers = ThreadPoolExecutor(readers) if readers else None

    def serve(self, socket: Connection) -> None:
        """Answers requests, and ends the whole process once the trainer is gone."""
        try:
            with contextlib.suppress(EOFError, OSError):
                while True:
                    socket.send_bytes(self._reply(socket.recv()))
        finally:
            os._exit(1)

    def _reply(self, request: tuple) -> bytes:
        try:
            return pickle.dumps(self._load(*request))
        except BaseException as error:
            where = f"In worker process {os.getpid()}:\n{traceback.format_exc()}"
            with contextlib.suppress(Exception):  # Not every exception survives pickling.
                error.add_note(where)
                if isinstance(pickle.loads(reply := cloudpickle.dumps(error)), Exception):
                    return reply
            return pickle.dumps(RuntimeError(where))

    def _load(self, first_row: int, records: list[tuple], keys: list[list[int]]) -> list[tuple]:
        jobs = [Job(row, *record) for row, record in enumerate(records)]
        raw = self._loader.row_format.blank(len(jobs), self._shared.image[first_row:][: len(jobs)])
        raw.key[:] = keys
        reads = {}
        if self._readers:
            reads = {job.row: self._readers.submit(self._loader.read, job) for job in jobs}
        self._loader.fill(raw, jobs, reads, threading.Event())
        loaded = RowArrays(raw)
        for job in jobs:
            if job.error is None:  # The image is in its place already, and NumPy sees that.
                self._parts[first_row + job.row] = loaded[job.row]
        return [
            (job.index, job.source_id, job.has_objects, dict(job.counts), job.causes, job.error)
            for job in jobs
        ]


def _end_with(trainer: int) -> None:
    """Has the kernel kill this process with its parent, even in a read that hangs with the GIL."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != trainer:  # It died while this process was starting.
        os._exit(1)


def main(trainer: int, rows: int, setup: int, memory: int, *sockets: int) -> None:
    """Runs a worker for a process id. `rows` counts the shared rows; the rest are descriptors."""
    _end_with(trainer)
    # A preempted trainer needs a few more batches, until all hosts agree to save.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with mmap.mmap(setup, 0, access=mmap.ACCESS_READ) as pickled:
        worker = _Worker(pickle.loads(pickled), memory, rows)
    os.close(setup)
    retain_freed_memory()
    for socket in sockets:
        threading.Thread(target=worker.serve, args=(Connection(socket),)).start()
    threading.Event().wait()  # Thread pools take no work once the main thread has ended.


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

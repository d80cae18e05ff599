"""Processes that start with the dependencies imported, which saves each about three seconds.

They share one hash seed and skip Python's shutdown, so tests of either need `helpers.python`.
"""

import contextlib
import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

# For a process that is no fork: undoes the quick compilation that `conftest.py` sets up.
AS_USERS = {"XLA_FLAGS": "", "JAX_DISABLE_MOST_OPTIMIZATIONS": "0"}
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["flax.nnx", "grain", "optax", "orbax.checkpoint", "pytest"])


@contextlib.contextmanager
def forked(function, *arguments):
    """Yields a process that calls the function, and kills it afterwards."""
    process = CONTEXT.Process(target=_call, args=(function, arguments, dict(os.environ)))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def exit_status(process):
    """Waits for it. None means that the process hangs."""
    process.join(300)
    return process.exitcode


def run_script(script, *arguments, before=None):
    """Like `helpers.python(script, *arguments)`. The process calls `before` first."""
    command = [str(each) for each in (script, *arguments)]
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        with forked(_run, command, before, outputs) as process:
            status = exit_status(process)
        return subprocess.CompletedProcess(command, status, *(o.read_text() for o in outputs))


def _call(function, arguments, env):
    gc.freeze()  # A collection would copy the parent's memory.
    os.environ.clear()
    os.environ.update(env)
    function(*arguments)


def _run(command, before, outputs):
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    if before:
        before()
    sys.argv = command
    sys.path.insert(0, str(Path(command[0]).parent))
    runpy.run_path(command[0], run_name="__main__")

#!/usr/bin/env python3
"""Runs a program as a pod of CPU processes on this machine, connected over loopback.

Each process gets `--coordinator`, `--num-processes`, `--process-id` and `--cpu-devices` after its
own arguments. SIGTERM is passed on to all of them, like the notice of a preemption. The exit status
is that of the first to fail.
"""

import argparse
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence

TERMINATED = 128 + signal.SIGTERM
# How long the others may go on after a crash, and after one has checkpointed on SIGTERM.
SECONDS_AFTER_CRASH, SECONDS_AFTER_TERMINATION = 1, 60


def main() -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", "--processes", type=int, default=2, help="by default 2")
    parser.add_argument("--cpu-devices", type=int, default=2, help="per process; by default 2")
    parser.add_argument("--dry-run", action="store_true", help="prints the commands, and runs none")
    parser.add_argument("program", nargs="+", help="after '--', as in: python examples/train.py")
    args = parser.parse_args()
    if min(args.processes, args.cpu_devices) < 1:
        parser.error("--processes and --cpu-devices must be at least 1")
    if "--distributed" in args.program:
        parser.error("--distributed looks for a real pod. Leave it out")

    shared = [*args.program, "--coordinator", f"127.0.0.1:{free_port()}"]
    shared += ["--num-processes", str(args.processes), "--cpu-devices", str(args.cpu_devices)]
    commands = [[*shared, "--process-id", str(index)] for index in range(args.processes)]
    if args.dry_run:
        print(*map(shlex.join, commands), sep="\n")
        return 0
    try:
        return run(commands)
    except OSError as error:
        sys.exit(f"Cannot run {args.program[0]}: {error.strerror}.")
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def free_port() -> int:
    """One that is free now, so that several pods can share a machine."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run(commands: Sequence[Sequence[str]]) -> int:
    """Runs the commands at once, and leaves none of them behind."""
    processes: list[subprocess.Popen[bytes]] = []

    def pass_on(*_: object) -> None:
        for process in processes:
            process.terminate()

    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONUNBUFFERED": "1"}
    try:
        for command in commands:
            processes.append(subprocess.Popen(command, env=environment))
        signal.signal(signal.SIGTERM, pass_on)
        return first_failure(processes)
    finally:
        for process in processes:
            process.kill()  # JAX catches SIGTERM, and would wait for the lost peer.
            process.wait()


def first_failure(processes: Sequence[subprocess.Popen[bytes]]) -> int:
    """Waits for all to end, or for a while after one fails. A crash outranks a termination."""
    status, deadline = 0, float("inf")
    while time.monotonic() < deadline:
        codes = [process.poll() for process in processes]
        for code in filter(None, codes):
            failure = code if code > 0 else 128 - code
            if status in (0, TERMINATED) and failure != status:
                status = failure
                grace = SECONDS_AFTER_TERMINATION if status == TERMINATED else SECONDS_AFTER_CRASH
                deadline = time.monotonic() + grace
        if None not in codes:
            break
        time.sleep(0.05)
    return status


if __name__ == "__main__":
    sys.exit(main())

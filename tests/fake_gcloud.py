"""Stands in for `gcloud compute tpus`, with the workers in folders of `$CLOUD`.

Its ssh follows the source of gcloud 588. It runs on all workers at once and waits for all. It takes
255 for a lost connection and tries 10 times, and it exits with the status of the failed worker that
has the lowest number. As with OpenSSH, a command that a signal killed gives 255.

`states` and `health` hold the answers to come, of which the last one stays. A file in a worker's
folder makes something happen: `drop` ends the connection, `reboot` also kills its processes, and
`vanish` does so for good.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LOST, ATTEMPTS = 255, 10
CLOUD = Path(os.environ.get("CLOUD", ""))
FLAGS = {
    "queued-resources list": "--format",
    "queued-resources create": "name --node-id --accelerator-type --runtime-version --spot!",
    "queued-resources delete": "name --force!",
    "tpu-vm describe": "name --format",
    "tpu-vm scp": "source target --worker --scp-flag",
    "tpu-vm ssh": "name --worker --command --ssh-flag",
}


def parse(words):
    is_alpha = words[0] == "alpha"
    compute, tpus, group, verb, *rest = words[is_alpha:]
    assert (compute, tpus) == ("compute", "tpus")
    with (CLOUD / "calls").open("a") as calls:
        print(group, verb, *rest, file=calls)
    flags = FLAGS[f"{group} {verb}"].split()
    flags += ["--autocheckpoint-enabled!", "--provisioning-model"] * (is_alpha and verb == "create")
    parser = argparse.ArgumentParser("gcloud", allow_abbrev=False)
    for flag in [*flags, "--zone", "--project", "--quiet!"]:
        action = "store_true" if "!" in flag else "append" if "-flag" in flag else "store"
        parser.add_argument(flag.rstrip("!"), action=action)
    return verb, parser.parse_args(rest)


def next_of(name):
    first, *rest = (CLOUD / name).read_text().split("\n")
    (CLOUD / name).write_text("\n".join(rest or [first]))
    return first


def relay(source, target, is_over):
    with source:
        os.set_blocking(source.fileno(), False)
        while (data := source.read()) != b"" and not is_over.is_set():
            os.write(target, data) if data else time.sleep(0.005)


def connect(home, command, options):
    """Returns the status of one ssh."""
    if (home / "vanish").exists():
        return LOST if "ConnectTimeout" in options else hang()
    env = {name: value for name, value in os.environ.items() if not name.startswith("SLICE_")}
    env |= {"HOME": str(home), "HOSTNAME": home.name}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    shell = subprocess.Popen(
        ["bash", "-c", command], 0, cwd=home, env=env, start_new_session=True, **pipes
    )
    is_over = threading.Event()
    with ThreadPoolExecutor() as pool:
        streams = (shell.stdout, 1), (shell.stderr, 2)
        relays = [pool.submit(relay, *pair, is_over) for pair in streams]
        while shell.poll() is None or not all(each.done() for each in relays):
            for event in filter(Path.exists, map(home.joinpath, ["drop", "reboot", "vanish"])):
                is_over.set()
                if event.name != "drop":
                    signal_session(shell.pid, signal.SIGKILL)
                    (home / "mounted").unlink(missing_ok=True)
                if event.name != "vanish":
                    event.unlink()
                return LOST if "ServerAliveInterval" in options else hang()
            time.sleep(0.005)
    return LOST if shell.returncode < 0 else shell.returncode


def signal_session(session, number):
    """Signals each process group of a session, the leader's first."""
    groups = {session: None}
    for process in (int(each.name) for each in Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(process) == session:
                groups[os.getpgid(process)] = None
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, number)


def hang():
    os.write(2, b"ssh would wait for ever here.\n")
    os._exit(99)


def on_workers(run):
    def with_retries(home):
        return next((status for _ in range(ATTEMPTS) if (status := run(home)) != LOST), LOST)

    with ThreadPoolExecutor() as pool:
        statuses = list(pool.map(with_retries, sorted(CLOUD.glob("worker?"))))
    return next(filter(None, statuses), 0)


def main():
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    verb, args = parse(sys.argv[1:])
    if verb == "list":
        if (state := next_of("states")) == "error":
            return 1
        print("pod-2\tACTIVE\t" + f"\npod\t{state}" * bool(state))
    elif verb == "describe":
        print(next_of("health"))
    elif verb == "create":
        states = os.environ.get("NEW_STATES", "WAITING_FOR_RESOURCES\nerror\nACTIVE")
        if (CLOUD / "states").read_text() or not states:
            return 1
        (CLOUD / "states").write_text(states)
        for index in range(2):
            (CLOUD / f"worker{index}").mkdir(exist_ok=True)
    elif verb == "delete":
        for home in CLOUD.glob("worker?"):
            shutil.rmtree(home)
        (CLOUD / "states").write_text("")
    elif "REPAIRING" in (CLOUD / "health").read_text().split("\n")[0]:
        return LOST
    elif verb == "scp":
        copy = ["cp", args.source, args.target.partition(":")[2]]
        return on_workers(lambda home: connect(home, shlex.join(copy), str(args.scp_flag)))
    else:
        return on_workers(lambda home: connect(home, args.command, str(args.ssh_flag)))
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""The scripts for a TPU slice, against a fake gcloud whose workers are local folders."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest
from fake_gcloud import signal_session
from helpers import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workers run Linux")

SCRIPTS = ROOT / "tpu_scripts"
SLICE = ("--name", "pod", "--zone", "zone-a", "--type", "v5litepod-16", "--bucket", "gs://data/")
AWKWARD = ["a  b", "it's", '"', "$(touch x)", "`touch x`", "$HOME", "*", "~", "", "a\\&\nb\n", "é;"]

# The scripts see these programs and the fakes, and no others: no real gcloud, sudo or curl.
TOOLS = "bash cat comm cp dirname flock git gzip id mkdir mktemp mv rm sed sort tail tar touch tr"
FAKES = {
    "gcloud": f'exec {shlex.join([sys.executable, "-S", str(ROOT / "tests/fake_gcloud.py")])} "$@"',
    "gcsfuse": """
        [[ $1 == --version ]] || printf %s "${*: -2:1}" >"$HOME/mounted"
        [[ $1 != --version ]] || echo "gcsfuse version ${HAS_GCSFUSE:-3.10.1} (Go version go1.26)"
        """,
    "mountpoint": "[[ -e $HOME/mounted ]]",
    "findmnt": 'cat "$HOME/mounted"',
    "sleep": "",
    **{name: f'echo {name} "$@" >>"$HOME/log"' for name in ("python3", "sudo", "curl")},
}


class Cloud:
    """A checkout of the scripts, and all that they can reach."""

    def __init__(self, folder, programs):
        self.folder, self.checkout = folder, folder / "my checkout"
        self.env = {"PATH": str(programs), "CLOUD": str(folder), "HOME": str(folder)}
        shutil.copytree(SCRIPTS, self.checkout / "tpu_scripts")
        subprocess.run(["git", "init", "-q", self.checkout], env=self.env, check=True)
        (folder / "calls").touch()
        (folder / "health").write_text("READY HEALTHY")
        self.set_states("")

    def set_states(self, *states):
        (self.folder / "states").write_text("\n".join(states))

    def run(self, script, *arguments, status=0, options=SLICE, **env):
        command = [self.checkout / "tpu_scripts" / script, *options, *arguments]
        done = subprocess.run(
            command,
            env=self.env | env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stderr
        return done

    def start(self, script, *arguments):
        with (self.folder / "stderr").open("w") as stderr:
            # A pytest that runs in the background ignores SIGINT, and so would the script.
            command = [shutil.which("env"), "--default-signal=INT"]
            command += [self.checkout / "tpu_scripts" / script, *SLICE, *arguments]
            return subprocess.Popen(command, env=self.env, stderr=stderr, start_new_session=True)

    def calls(self, verb=""):
        lines = (self.folder / "calls").read_text().splitlines()
        return [line for line in lines if re.match(rf"(queued-resources|tpu-vm) {verb}", line)]

    def on_workers(self, path):
        return [(self.folder / f"worker{index}" / path).read_text() for index in range(2)]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    for name in TOOLS.split():
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
    for name, body in FAKES.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def cloud(tmp_path, programs):
    return Cloud(tmp_path, programs)


@pytest.fixture
def ready(cloud):
    for script in ("create.sh", "install.sh", "mount.sh"):
        cloud.run(script)
    return cloud


@pytest.mark.parametrize("spot", [[], ["--spot", "--provisioning-model=spot"]])
def test_create_requests_a_slice_once_and_waits(cloud, spot):
    for _ in range(2):
        assert "pod is ACTIVE" in cloud.run("create.sh", "--project=mine", *spot[:1]).stderr
    (request,) = cloud.calls("create")
    assert request.split()[2:] == [
        *("pod", "--node-id=pod", "--accelerator-type=v5litepod-16"),
        *("--runtime-version=v2-alpha-tpuv5-lite", *spot, "--autocheckpoint-enabled"),
        *("--zone=zone-a", "--project=mine", "--quiet"),
    ]


def test_create_can_do_without_the_notice(cloud):
    assert "--no-notice" in cloud.run("create.sh", status=1, NEW_STATES="").stderr
    assert cloud.run("create.sh", "--no-notice", "--dry-run").stdout.startswith("gcloud compute")
    cloud.run("create.sh", "--no-notice")
    assert "autocheckpoint" not in cloud.calls("create")[-1]


@pytest.mark.parametrize("state", ["FAILED", "WAITING_FOR_RESOURCES"])
def test_create_does_not_wait_for_ever(cloud, state):
    assert state in cloud.run("create.sh", "--wait", "100", status=1, NEW_STATES=state).stderr


def test_create_requests_nothing_while_gcloud_fails(cloud):
    cloud.set_states("error")
    cloud.run("create.sh", status=1)
    assert cloud.calls() == cloud.calls("list")


def test_delete_deletes_what_is_there(ready):
    for _ in range(2):
        ready.run("delete.sh")
    assert ready.calls("delete") == ["queued-resources delete pod --force --zone=zone-a --quiet"]


def test_install_copies_the_checkout_without_ignored_files(cloud):
    for name, text in {".gitignore": "big", "big": "", "gone": "", "my model.py": "new"}.items():
        (cloud.checkout / name).write_text(text)
    subprocess.run(["git", "add", "gone"], cwd=cloud.checkout, env=cloud.env, check=True)
    (cloud.checkout / "gone").unlink()
    cloud.run("create.sh")
    cloud.run("install.sh")
    assert cloud.on_workers("jaxdet-checkout/my model.py") == ["new", "new"]
    assert not (cloud.folder / "worker0/jaxdet-checkout/big").exists()
    assert all(
        "-c constraints.txt -e .[tpu,examples,gcs]" in log for log in cloud.on_workers("log")
    )


def test_install_removes_what_left_the_checkout_but_not_what_a_run_wrote(cloud):
    (old := cloud.checkout / "old é.py").touch()
    cloud.run("create.sh")
    cloud.run("install.sh")
    (worker := cloud.folder / "worker0/jaxdet-checkout").joinpath("results").touch()
    old.rename(cloud.checkout / "new.py")
    cloud.run("install.sh")
    assert {path.name for path in worker.iterdir()} == {"new.py", "results", "tpu_scripts"}


def test_mount_keeps_the_same_bucket_and_refuses_another(ready):
    ready.run("mount.sh", HAS_GCSFUSE="3.2.0")
    assert "already holds data" in ready.run("mount.sh", "--bucket=other", status=1).stderr
    assert ready.on_workers("mounted") == ["data", "data"]
    assert "curl" not in ready.on_workers("log")[0]


@pytest.mark.parametrize(("version", "is_old"), [("2.12.0", 1), ("3.7.3", 1), ("3.8.0", 0)])
def test_mount_replaces_a_gcsfuse_that_reads_far_ahead(ready, version, is_old):
    (ready.folder / "worker1/mounted").unlink()
    ready.run("mount.sh", HAS_GCSFUSE=version)
    assert ["gcsfuse_3.8.0" in log for log in ready.on_workers("log")] == [False, is_old]


@pytest.mark.parametrize("script", ["launch.sh", "relaunch.sh"])
def test_arguments_arrive_unchanged(ready, script):
    mount = "/mnt/it's $(touch x)"
    record = r'printf "%s\0" "$JAXDET_INPUT_CACHE" "$@" >seen'
    ready.run(script, "--mount", mount, "--", "bash", "-c", record, "--dry-run", "--", *AWKWARD)
    expected = "\0".join([f"{mount}/jaxdet_input_cache", "--", *AWKWARD, ""])
    assert ready.on_workers("jaxdet-checkout/seen") == [expected, expected]
    assert not list(ready.folder.rglob("x"))


def test_launch_needs_the_mount_only_with_a_bucket(ready):
    (ready.folder / "worker1/mounted").unlink()
    assert "Run mount.sh" in ready.run("launch.sh", "--", "bash", "-c", ":", status=1).stderr
    ready.run("launch.sh", "--", "bash", "-c", "exit 7", options=SLICE[:4], status=7)


def test_a_launch_holds_the_workers_lock(ready):
    probe = 'flock -n "$HOME/.jaxdet-launch.lock" bash -c : || echo held'
    assert ready.run("launch.sh", "--", "bash", "-c", probe).stdout == "held\nheld\n"


def on_worker(index, code, otherwise=":"):
    """A program that notes each of its runs, and does something else on one worker."""
    script = f"printf . >>~/runs; if [[ $HOME == *{index} ]]; then {code}; else {otherwise}; fi"
    return "--", "bash", "-c", script


def until(condition):
    return f"until [[ {condition} ]] || ((SECONDS > 120)); do :; done"


@pytest.mark.parametrize("script", ["launch.sh", "relaunch.sh"])
@pytest.mark.parametrize(
    ("crash", "status"), [("kill -KILL $$", 137), ("kill -SEGV $$", 139), ("exit 255", 254)]
)
def test_a_crash_runs_once_and_its_status_outranks_that_of_its_peers(ready, script, crash, status):
    peer = until("$(cat $CLOUD/worker1/.jaxdet-launches/*/status 2>&-)") + "; kill -ABRT $$"
    ready.run(script, *on_worker(1, crash, peer), status=status)
    assert ready.on_workers("runs") == [".", "."]


def test_the_program_outlives_a_lost_connection_and_is_not_run_again(ready):
    code = f"touch ~/drop; {until('! -e ~/drop')}; echo on >&2; echo on; exit 7"
    ready.run("launch.sh", *on_worker(1, code), status=7)
    assert ready.on_workers("runs") == [".", "."]
    (log,) = ready.folder.glob("worker1/.jaxdet-launches/*/stdout")
    assert log.read_text() == "on\n"


def test_what_the_program_wrote_without_a_connection_is_shown(ready):
    done = ready.run("launch.sh", *on_worker(1, "touch ~/drop; echo boom >&2; exit 1"), status=1)
    assert "boom" in done.stderr


def test_a_launch_that_waits_says_how_to_stop_the_earlier_one(ready):
    ready.run("launch.sh", *on_worker(1, f"({until('-z .')}) & :"))
    with ready.start("launch.sh", "--", "bash", "-c", ":") as launch:
        while not (found := re.search(r"kill -- -(\d+)\n", (ready.folder / "stderr").read_text())):
            assert launch.poll() is None
            time.sleep(0.01)
        os.killpg(int(found[1]), signal.SIGTERM)
        assert launch.wait(120) == 0


@pytest.mark.parametrize("event", ["vanish", "reboot"])
def test_a_lost_worker_neither_hangs_nor_passes_for_a_crash_of_its_peers(ready, event):
    has_reported = until("$(cat $CLOUD/stderr) == *'worker1 runs'*")
    program = on_worker(1, f"{has_reported}; touch ~/{event}; {until('-z .')}", "kill -ABRT $$")
    with ready.start("launch.sh", *program) as launch:
        assert launch.wait(120) == 255
    assert "Lost touch with the program on worker1." in (ready.folder / "stderr").read_text()
    assert ready.on_workers("runs") == [".", "."]
    ready.run("install.sh", status=255 * (event == "vanish"))


def wait_for(*files):
    for _ in range(12_000):
        if all(file.exists() for file in files):
            return
        time.sleep(0.01)
    raise TimeoutError(files)


SAVES_ON_SIGTERM = f"trap 'touch ~/saved; exit 143' TERM; echo $$ >~/ready; {until('-z .')}"


def test_the_program_can_save_when_a_shutdown_signals_all_processes(ready):
    with ready.start("launch.sh", *on_worker(1, SAVES_ON_SIGTERM)) as launch:
        wait_for(ready.folder / "worker1/ready")
        while not (program := (ready.folder / "worker1/ready").read_text()):
            time.sleep(0.01)
        session = os.getsid(int(program))
        signal_session(session, signal.SIGHUP)
        signal_session(session, signal.SIGTERM)
        assert launch.wait(120) == 143
    assert (ready.folder / "worker1/saved").exists()


@pytest.mark.parametrize("script", ["launch.sh", "relaunch.sh"])
@pytest.mark.parametrize("wrapper", [[], ["bash", "-c", '"$@"; :', "-"]], ids=["", "wrapped"])
def test_ctrl_c_sends_the_program_sigterm(ready, script, wrapper):
    with ready.start(script, "--", *wrapper, "bash", "-c", SAVES_ON_SIGTERM) as launch:
        wait_for(*(ready.folder / f"worker{index}/ready" for index in range(2)))
        os.killpg(launch.pid, signal.SIGINT)
        assert launch.wait(120) == 130
    wait_for(*(ready.folder / f"worker{index}/saved" for index in range(2)))


def test_without_a_mount_the_indexes_are_in_the_bucket(cloud):
    done = cloud.run("relaunch.sh", "--no-mount", "--", "bash", "-c", "echo $JAXDET_INPUT_CACHE")
    assert done.stdout == "gs://data/jaxdet_input_cache\n" * 2
    assert not list(cloud.folder.glob("worker?/mounted"))


def test_relaunch_waits_out_maintenance(ready):
    health = r"READY UNHEALTHY_MAINTENANCE\n" + r"REPAIRING\n" * 30 + "READY HEALTHY"
    code = f"[[ $(<~/runs) == .. ]] || {{ printf '{health}' >$CLOUD/health; exit 134; }}"
    ready.run("relaunch.sh", "--max-relaunches=1", *on_worker(0, code))
    assert (ready.on_workers("runs"), len(ready.calls("create"))) == (["..", ".."], 1)


def failing(times, status, states):
    """A program that on worker 0 fails so many times, and leaves the slice in these states."""
    code = f"""
        [[ $HOME == *0 ]] || exit 0
        printf . >>"$CLOUD/runs"
        runs=$(<"$CLOUD/runs")
        ((${{#runs}} > {times})) && exit 0
        touch "$CLOUD/my checkout/edited"
        printf '{states}' >"$CLOUD/states"
        exit {status}"""
    return "--", "bash", "-c", code


PREEMPTION = r"ACTIVE\nerror\nSUSPENDING SERVICE\nSUSPENDING SERVICE\nSUSPENDED SERVICE"


@pytest.mark.parametrize(
    ("times", "status", "states", "ends_with", "runs", "slices"),
    [
        pytest.param(0, 0, "", 0, 1, 1, id="finishes"),
        pytest.param(2, 143, PREEMPTION, 0, 3, 3, id="preempted"),
        pytest.param(1, 1, PREEMPTION, 0, 2, 2, id="preempted with the status of a crash"),
        pytest.param(9, 134, PREEMPTION, 75, 3, 3, id="always preempted"),
        pytest.param(1, 143, "ACTIVE", 0, 2, 1, id="maintenance"),
        pytest.param(9, 3, "ACTIVE", 3, 1, 1, id="crashes"),
        pytest.param(9, 143, "SUSPENDING USER", 143, 1, 1, id="being deleted"),
        pytest.param(9, 143, "", 143, 1, 1, id="deleted"),
    ],
)
def test_relaunch(cloud, times, status, states, ends_with, runs, slices):
    program = failing(times, status, states)
    cloud.run("relaunch.sh", "--spot", "--max-relaunches=2", *program, status=ends_with)
    assert len((cloud.folder / "runs").read_text()) == runs
    assert ["--spot" in call for call in cloud.calls("create")] == [True] * slices
    assert cloud.on_workers("mounted") == ["data", "data"]
    assert not (cloud.folder / "worker0/jaxdet-checkout/edited").exists()


@pytest.mark.parametrize(
    ("states", "status", "requests"), [("", 1, 1), ("FAILED", 1, 1), ("SUSPENDED SERVICE", 75, 2)]
)
def test_relaunch_repeats_only_a_request_that_was_preempted(cloud, states, status, requests):
    cloud.run("relaunch.sh", "--max-relaunches=1", "--", "x", status=status, NEW_STATES=states)
    assert (len(cloud.calls("create")), cloud.calls("ssh")) == (requests, [])


@pytest.mark.parametrize(
    ("script", "arguments", "message"),
    [
        ("create.sh", ["--type=v9-8"], "Pass --runtime"),
        ("relaunch.sh", ["--type=v9-8", "--dry-run", "--", "x"], "Pass --runtime"),
        ("create.sh", ["--wait", "1+1"], "whole number"),
        ("create.sh", ["--project", "--dry-run"], "needs a value"),
        ("delete.sh", ["--dryrun"], "Unknown option"),
        ("delete.sh", ["--name", "a b"], "--name takes"),
        ("delete.sh", ["--zone="], "SLICE_ZONE"),
        ("mount.sh", ["--bucket", "gs://data/coco"], "name alone"),
        ("launch.sh", ["--"], "Name the program"),
    ],
)
def test_bad_options_reach_no_gcloud(cloud, script, arguments, message):
    assert message in cloud.run(script, *arguments, status=1).stderr
    assert not cloud.calls()


def test_a_dry_run_prints_the_command_that_would_run(ready):
    program = ("--", "bash", "-c", r'printf "%s\0" "$@"', *AWKWARD)
    printed = ready.run("launch.sh", "--dry-run", *program).stdout
    pasted = subprocess.check_output(["bash", "-c", printed], env=ready.env, text=True)
    assert pasted == ready.run("launch.sh", *program).stdout == "\0".join([*AWKWARD[1:], ""]) * 2


def test_the_manuals_commands_run_dry(cloud):
    page = (ROOT / "docs/guides/tpu.md").read_text().replace("\\\n", "")
    env = dict(pair.split("=") for pair in re.findall(r"\bSLICE_\w+=[\w-]+", page))
    seen = set()
    for script, rest in re.findall(r"^tpu_scripts/(\w+\.sh)(.*)", page, re.MULTILINE):
        arguments = shlex.split(rest, comments=True)
        done = cloud.run(script, "--dry-run", *arguments, options=(), **env)
        assert done.stdout.startswith(("gcloud compute tpus ", "gcloud alpha compute tpus "))
        assert cloud.run(script, "--help").stdout.startswith(f"Usage: {script}")
        seen.add(script.removesuffix(".sh"))
    assert seen == {"create", "install", "mount", "launch", "relaunch", "delete"}
    assert not cloud.calls()

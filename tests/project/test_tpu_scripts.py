"""The Cloud TPU tooling, against a fake gcloud whose workers are local folders."""

import importlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import jax
import pytest
import yaml
from forks import AS_USERS
from helpers import ROOT, assert_same, examples, over, record, small_pipeline, write_tfrecord

import jaxdet_input as jdi

SCRIPTS = ROOT / "tpu_scripts"
SLICE = ("--name", "pod", "--zone", "zone-a", "--type", "v5litepod-16", "--bucket", "gs://data/")
AWKWARD = ["a  b", "it's", '"', "$(touch x)", "`touch x`", "$HOME", "*", "~", "", "a\\&\nb\n", "é;"]

# The scripts see these programs and the fakes, and no others: no real gcloud, sudo or curl.
TOOLS = "bash cat cp dirname flock git gzip id mkdir mktemp rm sed tar touch tr"
FAKES = {
    # `states` holds the answers to come, of which the last one stays.
    "gcloud": r"""
        echo "${*:3}" >>"$CLOUD/calls"
        case "$3 $4" in
          "queued-resources list")
            states=$(<"$CLOUD/states") state=${states%%$'\n'*}
            echo "${states#*$'\n'}" >"$CLOUD/states"
            [[ $state != error ]] || exit 1
            printf 'pod-2\tACTIVE\t\n'
            [[ -z $state ]] || printf 'pod\t%s\n' "$state" ;;
          "queued-resources create")
            [[ -z $(<"$CLOUD/states") && ${NEW_STATES-set} ]] || exit 1
            printf '%b' "${NEW_STATES:-WAITING_FOR_RESOURCES\nerror\nACTIVE}" >"$CLOUD/states"
            mkdir -p "$CLOUD"/worker{0,1} ;;
          "queued-resources delete") rm -rf "$CLOUD"/worker? && : >"$CLOUD/states" ;;
          "tpu-vm scp") for HOME in "$CLOUD"/worker?; do cp "$5" "$HOME/${6#*:}" || exit; done ;;
          "tpu-vm ssh")
            status=0
            for HOME in "$CLOUD"/worker?; do
              (cd && unset "${!SLICE_@}" && bash -c "${7#--command=}") || status=$?
            done
            exit $status ;;
          *) exit 2 ;;
        esac""",
    "gcsfuse": """
        [[ $1 == --help ]] || printf %s "${*: -2:1}" >"$HOME/mounted"
        [[ $1 != --help || $OLD_GCSFUSE ]] || echo --metadata-cache-negative-ttl-secs""",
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

    def calls(self, verb=""):
        lines = (self.folder / "calls").read_text().splitlines()
        return [line for line in lines if re.match(rf"(queued-resources|tpu-vm) {verb}", line)]

    def on_workers(self, path):
        return [(self.folder / f"worker{index}" / path).read_text() for index in range(2)]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    fakes = dict(FAKES)
    for name in TOOLS.split():
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
    if not shutil.which("flock"):  # macOS lacks it, and only workers need it.
        fakes["flock"] = ""
    for name, body in fakes.items():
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


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module


@pytest.mark.parametrize("spot", [[], ["--spot"]])
def test_create_requests_a_slice_once_and_waits(cloud, spot):
    for _ in range(2):
        assert "pod is ACTIVE" in cloud.run("create.sh", "--project=mine", *spot).stderr
    (request,) = cloud.calls("create")
    assert request.split()[2:] == [
        *("pod", "--node-id=pod", "--accelerator-type=v5litepod-16"),
        *("--runtime-version=v2-alpha-tpuv5-lite", *spot, "--zone=zone-a", "--project=mine"),
        "--quiet",
    ]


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


def test_mount_keeps_the_same_bucket_and_refuses_another(ready):
    ready.run("mount.sh", OLD_GCSFUSE="1")
    assert "already holds data" in ready.run("mount.sh", "--bucket=other", status=1).stderr
    assert ready.on_workers("mounted") == ["data", "data"]
    assert "curl" not in ready.on_workers("log")[0]


def test_mount_replaces_an_old_gcsfuse(ready):
    (ready.folder / "worker1/mounted").unlink()
    ready.run("mount.sh", OLD_GCSFUSE="1")
    assert ["gcsfuse.deb" in log for log in ready.on_workers("log")] == [False, True]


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


@pytest.mark.skipif(not shutil.which("flock"), reason="needs flock")
def test_a_launch_holds_the_workers_lock(ready):
    probe = 'flock -n "$HOME/.jaxdet-launch.lock" bash -c : || echo held'
    assert ready.run("launch.sh", "--", "bash", "-c", probe).stdout == "held\nheld\n"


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
        pytest.param(9, 255, PREEMPTION, 75, 3, 3, id="always preempted"),
        pytest.param(1, 143, "ACTIVE", 0, 2, 1, id="maintenance"),
        pytest.param(9, 3, "ACTIVE", 3, 1, 1, id="crashes"),
        pytest.param(9, 255, "SUSPENDING USER", 255, 1, 1, id="being deleted"),
        pytest.param(9, 255, "", 255, 1, 1, id="deleted"),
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
    page = (ROOT / "docs/tpu.md").read_text().replace("\\\n", "")
    env = dict(pair.split("=") for pair in re.findall(r"\bSLICE_\w+=[\w-]+", page))
    seen = set()
    for script, rest in re.findall(r"^tpu_scripts/(\w+\.sh)(.*)", page, re.MULTILINE):
        arguments = shlex.split(rest, comments=True)
        done = cloud.run(script, "--dry-run", *arguments, options=(), **env)
        assert done.stdout.startswith("gcloud compute tpus ")
        assert cloud.run(script, "--help").stdout.startswith(f"Usage: {script}")
        seen.add(script.removesuffix(".sh"))
    assert seen == {"create", "install", "mount", "launch", "relaunch", "delete"}
    assert not cloud.calls()
    for rest in re.findall(r"^\S*python tpu_scripts/local_pod.py(.*)", page, re.MULTILINE):
        assert "--process-id 1" in local_pod("--dry-run", *shlex.split(rest)).stdout


def test_the_jobset_agrees_with_itself():
    (job,) = yaml.safe_load((SCRIPTS / "jobset.yaml").read_text())["spec"]["replicatedJobs"]
    job = job["template"]["spec"]
    pod = job["template"]["spec"]
    (container,) = pod["containers"]
    x, y = map(int, pod["nodeSelector"]["cloud.google.com/gke-tpu-topology"].split("x"))
    hosts = x * y // container["resources"]["limits"]["google.com/tpu"]
    assert job["parallelism"] == job["completions"] == hosts
    crash = job["podFailurePolicy"]["rules"][-1]["onExitCodes"]
    assert crash["containerName"] == container["name"] and 143 in crash["values"]
    env = {entry["name"]: entry["value"] for entry in container["env"]}
    assert env["JAXDET_INPUT_CACHE"].startswith(container["volumeMounts"][0]["mountPath"])
    assert (ROOT / container["args"][0]).exists()


def local_pod(*arguments):
    command = [sys.executable, SCRIPTS / "local_pod.py", *arguments]
    env = os.environ | AS_USERS
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)


def test_a_crash_ends_the_local_pod():
    code = "import signal, sys; sys.exit(3) if sys.argv[-1] == '2' else signal.pause()"
    assert local_pod("-n", "3", "--", sys.executable, "-c", code).returncode == 3


def test_the_local_pod_passes_sigterm_on():
    code = (
        "import os, signal; signal.pthread_sigmask(signal.SIG_BLOCK, [15]); os.write(1, b'up\\n'); "
        "signal.sigwait([15]); os.write(1, b'saved\\n'); exit(143)"
    )
    command = [sys.executable, SCRIPTS / "local_pod.py", "--", sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as pod:
        assert [pod.stdout.readline() for _ in range(2)] == ["up\n"] * 2
        pod.send_signal(signal.SIGTERM)
        assert (pod.stdout.read(), pod.wait()) == ("saved\n" * 2, 143)


def test_the_self_check_passes_on_a_local_pod(tmp_path):
    data = write_tfrecord(tmp_path / "data.tfrecord", map(record, range(10)))
    config = tmp_path / "config.yaml"
    config.write_text("{batch_size: 4, resize: {fixed_shape_resizer: {height: 8, width: 8}}}")
    check = (SCRIPTS / "self_check.py", config, "--input", data, "--steps=6")
    done = local_pod("--", sys.executable, *check)
    assert done.returncode == 0, done.stderr
    assert "2 hosts, 4 devices" in done.stdout
    assert re.findall(r"^(\w+).*: ok$", done.stdout, re.M) == ["order", "resume", "throughput"]


def test_the_self_check_needs_no_data(load, monkeypatch):
    self_check = load("self_check")
    monkeypatch.setattr(sys, "argv", ["self_check.py", "--batch-size=8"])
    with self_check.pipeline_of(self_check.parse_arguments()).host_batches() as batches:
        assert next(batches).true_shape.tolist() == [[480, 640]] * 8


def test_the_self_check_notices_faults(load, monkeypatch, capsys):
    self_check, pipeline = load("self_check"), small_pipeline()
    assert self_check.check_order(pipeline, 6) is None
    other_order = small_pipeline(sampler=jdi.EpochSampler(20, seed=1))
    assert "holds record" in self_check.check_order(other_order, 1)
    assert "repeats" in self_check.check_order(small_pipeline(sample_1_of_n_examples=2), 2)
    monkeypatch.setattr(jdi.BatchIterator, "set_state", lambda self, state: None)
    assert not self_check.verdict("resume", self_check.check_resume(pipeline))
    assert "resume: FAILED" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("ROOT %psum.7 = f32[1,8]{1,0:T(1,128)} all-reduce(%x), channel_id=1", ["all-reduce"]),
        ("%a = (f32[2], f32[8]) all-gather-start(%x), dimensions={0}", ["all-gather-start"]),
        ("p = f32[2] collective-permute(x)", ["collective-permute"]),
        ("%s = (f32[8], u32[], token[]) send(%x, %t), is_host_transfer=true", ["send"]),
        ('%c = f32[] custom-call(%x), custom_call_target="py_callback"', ["py_callback"]),
        ('%c = s32[8] custom-call(%x), custom_call_target="AssumeGatherIndicesInBound"', []),
        ('%all-reduce = f32[] reduce(%x), metadata={op_name="a send(x) callback"}', []),
    ],
)
def test_communication_is_found_in_hlo(load, line, found):
    assert load("hlo").communication(f"ENTRY %main {{\n  {line}\n}}") == found


@pytest.mark.parametrize(
    ("result", "slices", "is_found"),
    [
        ("f32[8,640,640]", "1,1", True),
        ("f32[3276800]", "1", True),
        ("u8[8,13,640,640]", "1,13,1", True),
        ("u8[8,100,112,112]", "1,1,1,1", True),
        ("u8[8,100,112,1024]", "1,1,1,1024", False),  # Whole rows.
        ("u8[8,13,640,640]", "1,13,640,1", False),  # Whole columns.
        ("f32[8,200,17,2]", "1,1,1,2", False),  # Keypoints.
    ],
)
def test_gathers_of_single_pixels_are_found_in_hlo(load, result, slices, is_found):
    text = f"""%fused (p: f32[8]) -> f32[8] {{
      %gather.1 = {result}{{2,1,0:T(8,128)}} gather(%p, %i), offset_dims={{}}, \
slice_sizes={{{slices}}}, metadata={{op_name="jit(f)/mosaic/gather" stack_frame_id=3}}
      %gather.2 = {result} all-gather(%p), metadata={{op_name="a gather(x)"}}
    }}"""
    found = [(each.shape, each.origin) for each in load("hlo").pixel_gathers(text, 8)]
    assert found == [(result, "jit(f)/mosaic/gather")] * is_found


BUFFERS = """HloModule jit_transform, entry_computation_layout={(f32[8,30]{1,0})->f32[8,30]{1,0}}

%fused.1 (p: u8[8,30]) -> f32[8,30] {
  ROOT %within = f32[8,30]{1,0} convert(%p), metadata={op_name="within"}
}

%body (p: (f32[8,30])) -> (f32[8,30]) {
  %sum = f32[8,30]{1,0} add(%x, %x), metadata={op_name="loop"}
  ROOT %tuple = (f32[8,30]{1,0}) tuple(%sum)
}

ENTRY %main (x: f32[8,30]) -> (f32[8,30], f32[240]) {
  %x = f32[8,30]{1,0} parameter(0)
  %a = f32[8,30]{1,0:T(8,128)S(1)} fusion(%x), calls=%fused.1, metadata={op_name="hue"}
  %small = f32[8,29]{1,0} fusion(%x), calls=%fused.1
  %bytes = u8[8,300]{1,0} fusion(%x), calls=%fused.1
  %start = (f32[8,30]{1,0}, f32[8,30]{1,0:S(1)}, u32[]) copy-start(%a)
  %done = f32[8,30]{1,0} copy-done(%start)
  %loop = (f32[8,30]{1,0}) while(%t), condition=%go, body=%body
  %pair = (f32[9,30]{1,0}, f32[8,30]{1,0}) fusion(%x), calls=%fused.1, metadata={op_name="two"}
  %second = f32[8,30]{1,0} get-tuple-element(%pair), index=1
  %image = f32[8,30]{1,0} copy(%a)
  %flat = f32[240]{0} bitcast(%image)
  ROOT %results = (f32[8,30]{1,0}, f32[240]{0}) tuple(%second, /*index=1*/%flat)
}"""


def test_float_buffers_are_those_that_reach_memory_on_the_way(load):
    found = load("hlo").float_buffers(BUFFERS, 240)
    assert [(each.shape, each.origin, each.on_die) for each in found] == [
        ("f32[8,30]", "loop", False),
        ("f32[8,30]", "hue", True),
        ("f32[8,30]", "copy-done", False),
        ("f32[9,30]", "two", False),
    ]


def test_the_compile_check_lets_only_a_warp_gather_pixels(load, monkeypatch):
    check = load("compile_check")
    monkeypatch.setattr(check, "ROWS_PER_CHIP", 1)

    class Shuffle(jdi.ops.ColorOp):
        def apply(self, key, scene):
            return scene.recolor(lambda pixels: pixels.ravel()[pixels.astype("int32")])

    augment = [jdi.ops.RandomAffine(output_size=100), Shuffle()]
    report = check.check(check.lower(small_pipeline(augment=augment), over(8)))
    assert "random_affine/warp" in report.findings()
    assert [each.split("/")[-2] for each in report.problems[1:]] == ["shuffle"]


def test_the_compile_check_lowers_the_iterators_program(load, monkeypatch):
    check = load("compile_check")
    monkeypatch.setattr(check, "ROWS_PER_CHIP", 1)
    pipeline, sharding = small_pipeline(examples(8)), over(8)
    lowered = check.lower(pipeline, sharding)
    with pipeline.iterate(sharding, transform=False) as raw, pipeline.iterate(sharding) as batches:
        assert_same(lowered.compile()(next(raw)), jax.device_get(next(batches)))
    # On a CPU it gathers, one row at a time, which the check must not take for a TPU's program.
    assert check.check(lowered).problems == ["lacks matrix products over all of a chip's rows"]
    monkeypatch.setattr(check, "MAX_TEMPORARY_BYTES", 1)
    assert "GB or more" in check.check(lowered).problems[-1]


@pytest.mark.parametrize("config", sorted((ROOT / "configs").iterdir()), ids=lambda path: path.name)
def test_the_compile_check_reads_every_config(load, config):
    check = load("compile_check")
    assert [check.pipeline_of(config, split).canvas for split in check.SPLITS] == [(640, 640)] * 2


def test_the_compile_check_refuses_a_network(load, cloud):
    # There is no unshare on this PATH, and `touch` would stand in for Python.
    done = cloud.run("compile_check.sh", "touch", "started", options=(), status=1)
    assert "Refusing" in done.stderr and not (cloud.folder / "started").exists()
    has_routes = load("compile_check").has_routes
    assert has_routes(cloud.folder)
    for table, expected in {"Iface\n": False, "Iface\neth0\t00000000\n": True}.items():
        (cloud.folder / "route").write_text(table)
        assert has_routes(cloud.folder) == expected

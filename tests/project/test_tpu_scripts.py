"""The local pod, the self-check and the compile check."""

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
from forks import AS_USERS
from helpers import ROOT, assert_same, examples, over, record, small_pipeline, write_tfrecord

import jaxdet_input as jdi

SCRIPTS = ROOT / "tpu_scripts"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module


def local_pod(*arguments):
    command = [sys.executable, SCRIPTS / "local_pod.py", *arguments]
    env = os.environ | AS_USERS
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)


def test_the_manuals_local_pods_run_dry():
    page = (ROOT / "docs/guides/tpu.md").read_text().replace("\\\n", "")
    for rest in re.findall(r"^\S*python tpu_scripts/local_pod.py(.*)", page, re.MULTILINE):
        assert "--process-id 1" in local_pod("--dry-run", *shlex.split(rest)).stdout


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


def test_the_compile_check_refuses_a_network(load, tmp_path):
    for name in ("bash", "dirname", "touch"):  # No unshare, and `touch` would stand in for Python.
        (tmp_path / name).symlink_to(shutil.which(name))
    command, env = [SCRIPTS / "compile_check.sh", "touch", "started"], {"PATH": str(tmp_path)}
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "Refusing" in done.stderr
    assert not (tmp_path / "started").exists()
    has_routes = load("compile_check").has_routes
    assert has_routes(tmp_path)
    for table, expected in {"Iface\n": False, "Iface\neth0\t00000000\n": True}.items():
        (tmp_path / "route").write_text(table)
        assert has_routes(tmp_path) == expected

"""Follows the tutorial in an empty folder, and compares what happens with what the page says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from manual import follow_tutorial
from PIL import Image


def steps(output):
    """Returns the loss and the records of each step that a run printed."""
    found = re.findall(r"step (\d+): loss (\S+), records (.*)", output)
    return {int(step): (float(loss), records) for step, loss, records in found}


def assert_the_tutorial_holds(folder, programs, env=()):
    ran = follow_tutorial(folder, programs, env)
    for (done, shown), status in zip(ran, [0, 0, 0, 137, 0], strict=True):
        assert done.returncode == status, done.stderr
        for line in shown.splitlines():
            if done is not ran[0][0] and not re.match(r"step|mAP|Killed|\.\.\.", line):
                assert line in done.stdout
        printed = steps(done.stdout)
        assert all(printed[step][1] == records for step, (_, records) in steps(shown).items())

    killed, resumed = (done.stdout for done, _ in ran[-2:])
    assert (max(steps(killed)), min(steps(resumed))) == (400, 400)
    assert steps(resumed)[400][1] == steps(killed)[400][1]
    assert steps(resumed)[400][0] == pytest.approx(steps(killed)[400][0], abs=0.002)
    assert float(re.search(r"mAP (\S+)", resumed)[1]) > 0.8
    for picture in ("preview.png", "detected.png"):
        assert Image.open(folder / picture).width > 900


def test_the_tutorial(tmp_path):
    assert_the_tutorial_holds(tmp_path, Path(sys.executable).parent)


@pytest.mark.skipif("JAXDET_INPUT_INSTALL_TESTS" not in os.environ, reason="make test-install")
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_tutorial_when_installed(origin, tmp_path):
    programs, folder = tmp_path / "venv/bin", tmp_path / "empty"
    folder.mkdir()
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    url = f"git+file://localhost{ROOT}"  # An older pip refuses a URL without a host.
    if origin == "wheel":
        subprocess.run(
            [programs / "pip", "wheel", "-q", "--no-deps", ROOT], cwd=tmp_path, check=True
        )
        url = next(tmp_path.glob("*.whl")).as_uri()
    # Without the constraints, as users install it.
    subprocess.run(
        [programs / "pip", "install", "-q", f"jaxdet_input[examples] @ {url}"], check=True
    )
    assert_the_tutorial_holds(folder, programs, {"PYTHONPATH": ""})

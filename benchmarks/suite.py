"""What `make bench` measures, where its files are, and how it runs a command."""

import dataclasses
import json
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

RECORDS, SHARDS, BATCH_SIZE = 2000, 8, 32
SSD300 = "ssd_mobilenet_v2_oid_v4"
SSD640 = "ssd_resnet50_v1_fpn_640x640"
EFFICIENTDET = "ssd_efficientdet_d0_512x512"
CENTERNET = "centernet_hourglass104_512x512"


@dataclasses.dataclass(frozen=True)
class Config:
    """One of TFOD's published configs.

    Attributes:
        batches: How many are timed in a turn. TFOD has eight in flight and finishes them in
            bursts, so this is a multiple of eight.
    """

    file: str
    batches: int


CONFIGS = {
    SSD300: Config(f"{SSD300}.config", 48),
    SSD640: Config(f"{SSD640}_coco17_tpu-8.config", 32),
    EFFICIENTDET: Config(f"{EFFICIENTDET}_coco17_tpu-8.config", 32),
    CENTERNET: Config(f"{CENTERNET}_coco17_tpu-8.config", 32),
}


@dataclasses.dataclass(frozen=True)
class Folder:
    """The files that prepare.py writes."""

    path: Path

    @classmethod
    def at(cls, path: str) -> "Folder":
        return cls(Path(path))

    @property
    def shards(self) -> list[Path]:
        return [self.path / f"train.record-{n:05}-of-{SHARDS:05}" for n in range(SHARDS)]

    @property
    def pattern(self) -> str:
        return str(self.path / f"train.record-?????-of-{SHARDS:05}")

    @property
    def label_map(self) -> Path:
        return self.path / "label_map.pbtxt"

    def config(self, name: str) -> Path:
        return self.path / f"{name}.config"

    def job(self, name: str) -> Path:
        return self.path / f"{name}.job.json"


def run(command: Sequence[object], env: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The JSON that a command prints last. Ends this process if the command fails."""
    words = [*map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, env=env, check=False)
    if not done.returncode:
        try:
            return json.loads(done.stdout.strip().rpartition("\n")[2])
        except json.JSONDecodeError:
            sys.exit(f"{shlex.join(words)} did not end with a line of JSON:\n{done.stdout}")
    sys.exit(f"{shlex.join(words)} failed with status {done.returncode}:\n{done.stderr}")

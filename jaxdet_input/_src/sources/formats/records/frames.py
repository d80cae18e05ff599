"""Sources whose records are frames of `tf.SequenceExample`s: all of them, or one of each."""

import copy
import dataclasses
from typing import Any

import numpy as np

from jaxdet_input._src.describe.description import Stage
from jaxdet_input._src.io.files import File
from jaxdet_input._src.sources.derived.table_scan import counts_of
from jaxdet_input._src.sources.formats.records.source import RecordSource
from jaxdet_input._src.sources.formats.records.tf_features import Features
from jaxdet_input._src.sources.formats.records.tf_sequence import count_frames, frame_of
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.sources.request import Frames
from jaxdet_input._src.sources.sharded import Shard


def with_frames(source: RecordSource, frames: Frames | None) -> RecordSource:
    """Returns the source that `open_source(frames=...)` describes."""
    if frames == "random":
        source = copy.copy(source)
        source._has_sequences = True
    return source if frames in (None, "random") else FrameSource(source, frames)


def with_every_frame(source: Any) -> Any:
    """Replaces a source that draws frames by one that has them all. Any other stays as it is."""
    draws_frames = isinstance(source, RecordSource) and source._has_sequences
    return FrameSource(source, "all") if draws_frames else source


class FrameSource(RecordSource):
    """Gives each frame as a plain `tf.Example`. Reading one reads its whole sequence."""

    def __init__(self, sequences: RecordSource, frames: Any) -> None:
        counts = np.ones(len(sequences), np.int64)
        if frames == "all":

            def count(index: int) -> int:
                return sequences._parse(index, lambda record: count_frames(Features(record)))

            # A bad record stays as one frame, and is named when that is read.
            counts = np.maximum(counts_of(SourceAdapter(sequences), "frames", count), 1)
        first = 0 if frames == "all" else frames
        parts = zip(sequences._shards, np.split(counts, sequences._starts[1:-1]), strict=True)
        shards = [_FrameShard(shard, np.cumsum(own), first) for shard, own in parts]
        super().__init__(shards, sequences.label_map, sequences._parser)
        self._sequences, self._frames, self._has_sequences = sequences, frames, False
        self.decisions = sequences.decisions

    def _sample_digest(self) -> bytes:
        return f"{self._sequences.fingerprint} frames {self._frames}".encode()

    def _stages(self) -> list[Stage]:
        return [Stage("source", {"type": "RecordSource", "frames": self._frames}, size=len(self))]

    def _cache_key(self) -> Any:
        return self._sequences._cache_key()

    def _stated_sizes(self) -> None:
        return None


@dataclasses.dataclass(frozen=True, eq=False)
class _FrameShard:
    shard: Shard
    ends: np.ndarray  # The number of frames up to the end of each sequence.
    first: int  # The frame of a sequence that they start with.
    digest = b""

    @property
    def path(self) -> File:
        return self.shard.path

    def __len__(self) -> int:
        return int(self.ends[-1])

    def locate(self, index: int) -> str:
        record, frame = self._find(index)
        return f"{self.shard.locate(record)}, frame {frame}"

    def read(self, index: int) -> bytes:
        record, frame = self._find(index)
        return frame_of(Features(self.shard.read(record)), frame).serialize()

    def _find(self, index: int) -> tuple[int, int]:
        record = int(np.searchsorted(self.ends, index, "right"))
        return record, self.first + index - (int(self.ends[record - 1]) if record else 0)

"""Reads a prepared dataset's splits and features, with TFDS's own code, which it imports.

TFDS is given the files' text, and no path. Its `builder_from_directory` would reach a bucket with
a client of its own, and import the module of each feature, which may need TensorFlow.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow_datasets as tfds
from google.protobuf import json_format

from jaxdet_input._src.core.errors import ConfigError, DataError, listing
from jaxdet_input._src.sources.folders import text_of
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import SplitIfAny, TfdsSplit

_SPLIT_NAME = re.compile(r"(?:^|(?<=\+))\s*([\w-]+)")


class ShardPart(NamedTuple):
    """The records of one file that a split takes, and how many the metadata gives the file."""

    name: str
    records: range
    length: int


class Metadata:
    """What `dataset_info.json` and `features.json` say.

    Attributes:
        name: The dataset's name, without its config.
        features: TFDS's `Feature` message of each leaf, by its key in the records.
    """

    def __init__(self, info_file: str, features_file: str, folder: str) -> None:
        self._folder, info, features = folder, _load(info_file), _load(features_file)
        try:
            message = _parsed(info, tfds.core.proto.dataset_info_pb2.DatasetInfo())
            self.name, self._format = message.name, message.file_format or "tfrecord"
            template = tfds.core.ShardedFileTemplate(
                data_dir=".", dataset_name=self.name, filetype_suffix=self._format
            )
            self._splits = tfds.core.SplitDict.from_proto(message.splits, template)
            self._files = {name: [*map(str, each.filepaths)] for name, each in self._splits.items()}
            if "type" in features:  # As TFDS wrote them before 4.5.
                root = tfds.features.FeatureConnector.from_json(features).to_proto()
            else:
                root = _parsed(features, tfds.core.proto.feature_pb2.Feature())
        except (json_format.Error, AttributeError, LookupError, TypeError, ValueError) as error:
            raise DataError(f"The TFDS metadata in {folder} is damaged: {error!r:.300}.") from None
        self.features = dict(leaves_of(root))

    def shard_parts(self, request: Request) -> list[ShardPart]:
        """Returns what the request's split takes of each file, in the split's order."""
        if self._format not in ("tfrecord", "array_record"):
            raise DataError(
                f"{self.name} is stored as {self._format}. Prepare it with "
                "--file_format=array_record."
            )
        split = request.split
        if isinstance(split, TfdsSplit):
            return self._sliced(split.instruction)
        if split == "all" or (split and not isinstance(split, SplitIfAny) and {*split} & {*"[+"}):
            return self._sliced(_SPLIT_NAME.sub(lambda name: self._named(name[1], request), split))
        return [
            ShardPart(file, range(length), length)
            for name in request.choose(self._splits, self._folder)
            for file, length in zip(
                self._files[name], self._splits[name].shard_lengths, strict=True
            )
        ]

    def _named(self, name: str, request: Request) -> str:
        """Returns the dataset's own name of a split, such as `validation` for `val`."""
        if name == "all":
            return name
        first, *others = request.on_trial(split=name).choose(self._splits, self._folder)
        if others:
            raise DataError(f"In {self._folder}, {name!r} may be {listing([first, *others])}.")
        return first

    def _sliced(self, split: Any) -> list[ShardPart]:
        try:
            found = self._splits[split].file_instructions
        except (KeyError, NotImplementedError, TypeError, ValueError) as error:
            cause = str(error).strip().splitlines()[-1]
            raise ConfigError(
                f"TFDS cannot take the split {split!r} of {self._folder}: {cause}. A slice is like "
                "train[:80%], train[100:200] or train[:80%]+validation."
            ) from None
        return [
            ShardPart(
                each.filename, range(each.skip, each.skip + each.take), each.examples_in_shard
            )
            for each in found
            if each.take > 0
        ]


def _load(file: str) -> Any:
    try:
        return json.loads(text_of(file))
    except json.JSONDecodeError as error:
        raise DataError(f"{file} is not valid JSON: {error}.") from None


def _parsed(content: Any, message: Any) -> Any:
    """Fills a message. A later TFDS may have written fields that this one lacks."""
    return json_format.ParseDict(content, message, ignore_unknown_fields=True)


def leaves_of(feature: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the features that hold values, each with its key in the records."""
    if feature.HasField("sequence"):
        yield from leaves_of(feature.sequence.feature, key)
    elif feature.HasField("features_dict"):
        for name, child in sorted(feature.features_dict.features.items()):
            yield from leaves_of(child, f"{key}/{name}" if key else name)
    else:
        yield key, feature

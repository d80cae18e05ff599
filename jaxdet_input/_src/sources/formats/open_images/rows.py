"""Parses a CSV file of boxes or of image-level labels into flat arrays, which are cached.

Version 1 of the index is a `_Stored` as MessagePack, with little-endian arrays.
"""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from jaxdet_input._src.core.errors import DamagedFileError, DataError, listing
from jaxdet_input._src.io.arrow import open_binary, pyarrow
from jaxdet_input._src.io.files import File, as_file, stamped
from jaxdet_input._src.io.indexes import Indexer
from jaxdet_input._src.io.progress import Advance
from jaxdet_input._src.sources.formats.open_images.files import (
    BOX_COLUMNS,
    CORNERS,
    LABEL_COLUMNS,
    Header,
    header_of,
)
from jaxdet_input._src.sources.unread_formats import refuse_unread_format

_BLOCK_BYTES = 2**22
_ARRAYS = {"id_ends": "<i8", "starts": "<i8", "classes": "<i4", "flags": "u1", "boxes": "<f4"}
_ARRAYS |= {"hashes": "<u8", "by_hash": "<i4"}


class _Stored(msgspec.Struct):
    names: list[str]
    digest: bytes
    nameless: int
    ids: memoryview
    arrays: dict[str, memoryview]


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """The rows of one file, grouped by image. Images are in the order of their first rows.

    Attributes:
        names: The distinct values of `LabelName`.
        nameless: How many rows had values but no `ImageID`, and were left out.
        ids: The images' ids as UTF-8, one after the other. `id_ends` has a 0 and where each ends.
        starts: Each image's first row, and then the number of rows.
        classes: For each row, its place in `names`.
        flags: For each row, `IsGroupOf` of a box, or whether an image-level label is present.
        boxes: For each row, `(ymin, xmin, ymax, xmax)`. Empty in a file of labels.
        hashes: 64 bits of each id, ascending, to join two files by. `by_hash` has their images.
    """

    file: str
    names: list[str]
    digest: bytes
    nameless: int
    ids: np.ndarray
    id_ends: np.ndarray
    starts: np.ndarray
    classes: np.ndarray
    flags: np.ndarray
    boxes: np.ndarray
    hashes: np.ndarray
    by_hash: np.ndarray

    def __len__(self) -> int:
        return len(self.starts) - 1

    def id_of(self, image: int) -> str:
        return self.ids[self.id_ends[image] : self.id_ends[image + 1]].tobytes().decode()

    def of_image(self, image: int) -> slice:
        """Returns an image's rows. The image -1 has none."""
        return slice(*self.starts[image : image + 2].tolist()) if image >= 0 else slice(0)

    def find(self, other: "Rows") -> np.ndarray:
        """Returns for each image of another file its number in this one, or -1."""
        found = np.full(len(other), -1, np.int32)
        places = np.searchsorted(self.hashes, other.hashes).clip(max=len(self) - 1)
        is_here = self.hashes[places] == other.hashes
        found[other.by_hash[is_here]] = self.by_hash[places[is_here]]
        return found


def read_rows(file: str) -> Rows:
    """Returns a file's rows, from the cache if they are there."""
    (index,) = INDEXER.open([stamped(as_file(file))])
    return decode(file, index.content)


def decode(file: str, content: memoryview) -> Rows:
    stored = msgspec.msgpack.decode(content, type=_Stored)
    arrays = {name: np.frombuffer(stored.arrays[name], dtype) for name, dtype in _ARRAYS.items()}
    arrays |= {"ids": np.frombuffer(stored.ids, np.uint8), "boxes": arrays["boxes"].reshape(-1, 4)}
    return Rows(file, stored.names, stored.digest, stored.nameless, **arrays)


def _scan(file: File, advance: Advance) -> bytes:
    arrays, ids, names, nameless = _grouped(file, advance)
    lengths = pyarrow("compute").compute.binary_length(ids).to_numpy()
    arrays["id_ends"] = np.concatenate([[0], lengths.cumsum()])
    text = memoryview(ids.buffers()[2] or b"").cast("B")[: lengths.sum()]
    pyarrow().default_memory_pool().release_unused()  # It would keep a quarter of a GB.
    hashes = bytearray()
    for start, stop in itertools.pairwise(arrays["id_ends"].data):
        hashes += hashlib.blake2b(text[start:stop], digest_size=8).digest()
    arrays["by_hash"] = np.argsort(keys := np.frombuffer(hashes, "<u8"), kind="stable")
    arrays["hashes"] = keys[arrays["by_hash"]]
    views = {
        name: np.asarray(arrays[name], dtype).ravel().view(np.uint8).data
        for name, dtype in _ARRAYS.items()
    }
    digest = hashlib.sha256(ascii(names).encode())
    for view in (text, *views.values()):
        digest.update(view)
    return msgspec.msgpack.encode(_Stored(names, digest.digest(), nameless, text, views))


def _grouped(file: File, advance: Advance) -> tuple[dict[str, np.ndarray], Any, list[str], int]:
    """Returns the arrays of `Rows`, its ids as an Arrow array, its `names` and `nameless`."""
    compute, header = pyarrow("compute").compute, _checked_header(str(file))
    has_boxes, ids, names = CORNERS[0] in header.names, _Numbering(), _Numbering()
    flags, boxes, nameless = bytearray(), bytearray(), 0
    for batch in _batches(file, header, advance):
        id_, name = (compute.utf8_trim_whitespace(batch[key]) for key in BOX_COLUMNS[:2])
        kept, is_filled = (compute.binary_length(each).to_numpy() > 0 for each in (id_, name))
        nameless += int((is_filled & ~kept).sum())
        ids.add(id_.filter(kept))
        names.add(name.filter(kept))
        keys = batch.schema.names[2:]
        numbers = np.stack([batch[key].to_numpy(zero_copy_only=False) for key in keys], 1)[kept]
        boxes += numbers[:, :-1].tobytes()
        flags += (numbers[:, -1] >= 0.5).tobytes()
    (distinct, images), (labels, classes) = ids.finish(), names.finish()
    arrays = {"classes": classes, "flags": np.frombuffer(flags, np.uint8)}
    arrays["boxes"] = np.frombuffer(boxes, np.float32).reshape(len(images), 4 * has_boxes)
    if (images[1:] < images[:-1]).any():
        order = np.argsort(images, kind="stable")
        arrays = {name: values[order] for name, values in arrays.items()}
    arrays["starts"] = np.concatenate([[0], np.bincount(images).cumsum()])
    return arrays, distinct, labels.to_pylist(), nameless


class _Numbering:
    """Numbers the distinct texts of a column that comes in pieces, as they first appear."""

    def __init__(self) -> None:
        self._texts, self._places, self._count = list[Any](), [np.zeros(0, np.int32)], 0

    def add(self, texts: Any) -> None:
        encoded = texts.dictionary_encode()
        self._texts.append(encoded.dictionary.cast("large_string"))
        self._places.append(encoded.indices.to_numpy() + self._count)
        self._count += len(encoded.dictionary)

    def finish(self) -> tuple[Any, np.ndarray]:
        """Returns the distinct texts, and each row's place among them."""
        arrow = pyarrow()
        texts = arrow.concat_arrays([arrow.array([], "large_string"), *self._texts])
        encoded, places = texts.dictionary_encode(), np.concatenate(self._places)
        self._texts, self._places = [], []
        return encoded.dictionary, encoded.indices.to_numpy()[places]


def _checked_header(file: str) -> Header:
    header = header_of(file)
    names = header.names if header else []
    needed = LABEL_COLUMNS if "Confidence" in names and not {*CORNERS} & {*names} else BOX_COLUMNS
    if not header or not {*needed} <= {*names}:
        refuse_unread_format(file)
        missing = listing(name for name in needed if name not in names)
        raise DataError(
            f"{file}, line {header.line + 1 if header else 1}: the header lacks {missing}. It "
            f"should have {','.join(needed)}."
        )
    for name in needed:
        if names.count(name) > 1:
            raise DataError(f"{file}, line {header.line + 1}: {name} is there twice.")
    return header


def _batches(file: File, header: Header, advance: Advance) -> Iterator[Any]:
    """Yields record batches of the two columns of text, and then those of numbers."""
    arrow, names = pyarrow("csv"), header.names
    numbers = [*CORNERS, "IsGroupOf"] if CORNERS[0] in names else ["Confidence"]
    types = dict.fromkeys(BOX_COLUMNS[:2], "string") | dict.fromkeys(numbers, "float32")
    has_commas = header.delimiter == ";" and any(
        "," in row.get(k, "") for row in header.rows for k in numbers
    )
    options = {
        "read_options": arrow.csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=header.line + 1,
            column_names=names,
        ),
        "parse_options": arrow.csv.ParseOptions(
            delimiter=header.delimiter,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        "convert_options": arrow.csv.ConvertOptions(
            column_types=types,
            include_columns=[*types],
            include_missing_columns=True,
            decimal_point="," if has_commas else ".",
        ),
    }
    with open_binary(file) as opened:
        try:
            passed = 0
            for batch in arrow.csv.open_csv(opened, **options) if header.rows else ():
                yield batch
                advance((reached := opened.tell()) - passed)
                passed = reached
        except arrow.ArrowInvalid as error:
            said = re.sub(r"CSV column #(\d+)", lambda found: names[int(found[1])], str(error))
            raise DamagedFileError(
                f"{file}: {said:.300}. Mend or delete that row, or download the file again."
            ) from None


INDEXER = Indexer("Reading Open Images", "arrays", b"JDOI", _scan)

"""Finds the image files of Open Images. A whole download is not listed, only sampled."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.io.files import as_file, for_each
from jaxdet_input._src.io.remote import SCHEME
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.columns import StringList
from jaxdet_input._src.sources.folders import is_image, name_of, parent, stem
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import split_of

_SAMPLE_SIZE, _FIRST_TRY, _MOST = 64, 4, 0.9
_SPELLINGS = {"val": ("validation",), "validation": ("val",)}
_PIECES = "0123456789abcdef"  # The train split also comes as `train_0/` to `train_f/`.


@dataclasses.dataclass(frozen=True)
class Images:
    """Where the images are: as `ID.jpg` in a folder or its pieces, or else in the `listed` files.

    Attributes:
        present: If only some images were downloaded, their numbers.
        listed: The file of each of those.
    """

    folder: str
    is_in_pieces: bool = False
    present: np.ndarray | None = None
    listed: StringList | None = None

    def path(self, record: int, id_: str) -> str:
        if self.listed is not None:
            return self.listed[record]
        return f"{self.folder}{f'_{id_[0]}' if self.is_in_pieces else ''}/{id_}.jpg"


def find_images(
    request: Request, boxes: str, id_of: Callable[[int], str], groups: Sequence[np.ndarray]
) -> Images:
    """Finds the images of a file of boxes.

    Args:
        groups: The images' numbers, in groups of which each must be nearly whole to need no list.
    """
    samples = [[id_of(group[i]) for i in spread(len(group), _SAMPLE_SIZE)] for group in groups]
    folders, places = request.folders, []
    for images in _places(request, boxes):
        places.append(images)
        if all(_is_nearly_whole(images, sample) for sample in samples if sample):
            return images
    count = sum(map(len, groups))
    for images in places:
        depth = 0 if boxes.startswith(f"{images.folder}/") else 1  # Not into other datasets.
        below = (
            _pieces(images.folder) if images.is_in_pieces else folders.walk(images.folder, depth)
        )
        listed = (file for folder in below for file in folders.files(folder))
        files = {key: f for f in listed if is_image(f) for key in (stem(f), name_of(f))}
        if present := [number for number in range(count if files else 0) if id_of(number) in files]:
            names = StringList()
            for number in present:
                names.append(files[id_of(number)])
            return Images(images.folder, images.is_in_pieces, np.array(present), names)
    tried = listing((images.folder for images in places), 5)
    raise DataError(
        f"{boxes}: none of its images, such as {id_of(0)}.jpg, is in {tried}. Pass their folder "
        "as images=FOLDER."
    )


def _places(request: Request, boxes: str) -> Iterator[Images]:
    """Yields the folders that may hold the images, those named for the split first."""
    split, here = split_of(boxes), parent(boxes)
    words = dict.fromkeys([split, *_SPELLINGS.get(split, ())] if split else ())
    bases = [request.images] if request.images else [here, parent(here), parent(parent(here))]
    inner = [
        f"{each}{word}" for word in words for each in ("", "images/", "OpenImages/", "Dataset/")
    ]
    inner += [f"{word}/{each}" for word in words for each in ("data", "images")]
    named = [f"{base}/{name}" for base in bases for name in inner]
    general = [f"{base}{name}" for base in bases[:2] for name in ("/data", "/images", "")]
    yield from (Images(folder) for folder in named if _is_a("directory", folder))
    for base in filter(request.folders.is_readable, bases):
        below = {*request.folders.subfolders(base)}
        whole = (f"{base}/{word}" for word in words)
        yield from (Images(each, True) for each in whole if below & {*_pieces(each)})
    yield from (Images(folder) for folder in dict.fromkeys(general) if _is_a("directory", folder))


def _pieces(folder: str) -> list[str]:
    return [f"{folder}_{each}" for each in _PIECES]


def _is_nearly_whole(images: Images, ids: Sequence[str]) -> bool:
    def found(ids: Sequence[str]) -> int:
        paths = [images.path(0, id_) for id_ in ids]
        is_remote = images.folder.startswith(SCHEME)
        return sum(for_each(functools.partial(_is_a, "file"), paths, at_once=is_remote))

    return bool(found(ids[:_FIRST_TRY])) and found(ids) >= _MOST * len(ids)


def _is_a(kind: str, path: str) -> bool:
    """Tells whether a path is a `"file"` or a `"directory"`. One that is forbidden is neither."""
    with contextlib.suppress(OSError, ValueError):
        if isinstance(file := as_file(path), Path):
            return file.is_file() if kind == "file" else file.is_dir()
        return file.kind() == kind
    return False

"""Finds the image files that annotations name, in the folders near them."""

import re
from collections.abc import Sequence

from jaxdet_input._src.core.errors import listing
from jaxdet_input._src.io.remote import SCHEME
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.folders import join, name_of, parent, read_all, stem
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.table import Table

_IMAGE_FOLDERS = ("images", "Images", "JPEGImages", "imgs", "img", "data")
_SAMPLE_SIZE = 32


class ImageSearch:
    """Chooses the folder, and how much of a name's own path to keep, by a sample of the names.

    Args:
        annotated_in: The file or folder of annotations, near which the images are sought.
        maps_in: A folder of segmentation maps, which may have the images' names.
    """

    def __init__(
        self, request: Request, annotated_in: str, names: Sequence[str], maps_in: str = ""
    ) -> None:
        self._request, self._folders, self._where = request, request.folders, annotated_in
        self._sample = [*dict.fromkeys(names[index] for index in spread(len(names), _SAMPLE_SIZE))]
        self._records: dict[str, tuple[str, int]] = {}  # By file, if names lose their folders.
        levels = [[request.images]] if request.images else self._folders_by_level()
        levels = [[folder for folder in level if folder != maps_in] for level in levels]
        # Names that are absolute paths come last, so that a copy of a dataset uses its own images.
        choices = [(n, f, p) for p in (0, 2, 1) for n, level in enumerate(levels) for f in level]
        self._choice, most, furthest = (request.images or parent(annotated_in), 0), 0, len(levels)
        for level, folder, parts in [*choices, (len(levels), "", 0)]:
            is_open = most < len(self._sample) and level <= furthest
            if is_open and (found := len(self._found_in(folder, parts))) > most:
                self._choice, most = (folder, parts), found
                if most > len(self._sample) / 2:  # A fuller folder further up is another version.
                    furthest = level
        if most and not request.images:
            self._note_other_version(levels)

    def path(self, name: str) -> str:
        """Returns the file of a name, or where that should be."""
        return self._folders.find(path := _path_in(name, *self._choice)) or path

    def matches(self, name: str) -> list[str]:
        """Lists the images that fit a name equally well."""
        return self._folders.matches(_path_in(name, *self._choice))

    def refuse_if_ambiguous(self, name: str, table: Table, record: int) -> None:
        """Makes a record an error if its name fits several files, or its file several names."""
        if len(files := self.matches(name)) > 1:
            table.add_error(record, several_images(name, files))
        elif files and self._choice[1]:
            first, earlier = self._records.setdefault(files[0], (name, record))
            for each in (record, earlier) if first != name else ():
                table.add_error(
                    each,
                    f"{first!r} and {name!r} both lead to {files[0]}. Pass the folder that has "
                    "their subfolders as images=FOLDER.",
                )

    def _found_in(self, folder: str, parts: int) -> dict[str, str]:
        files = {name: self._folders.find(_path_in(name, folder, parts)) for name in self._sample}
        return {name: file for name, file in files.items() if file}

    def _folders_by_level(self) -> list[list[str]]:
        """Lists the folders that may hold the images: beside the annotations, and two levels up.

        Those named after the annotations come first, since splits may share file names.
        """
        here, title = parent(self._where), stem(self._where)
        words = [title, *re.split(r"[-_. ]", title)[::-1], title.partition("_")[2], name_of(here)]
        levels = []
        for base in (here, parent(here), parent(parent(here))):
            general, found = [*(f"{base}/{name}" for name in _IMAGE_FOLDERS), base], []
            for word in filter(None, words):
                found += [f"{base}/{word}/images", *(f"{folder}/{word}" for folder in general)]
            found = [*dict.fromkeys([*found, base, *general])]
            levels.append([*filter(self._folders.is_readable, found)])
        return levels

    def _note_other_version(self, levels: list[list[str]]) -> None:
        """Reports a folder of the same rank that has the same names: `imgs` beside `images`."""
        folder, parts = self._choice
        own = self._found_in(folder, parts)
        for name in _IMAGE_FOLDERS if name_of(folder) in _IMAGE_FOLDERS else ():
            other = f"{parent(folder)}/{name}"
            if other == folder or not any(other in level for level in levels):
                continue
            if (found := self._found_in(other, parts)).keys() == own.keys():
                first = next(iter(own))
                said = f"The images are read from {folder}, though {other} has the same names"
                if len({*read_all([own[first], found[first]])}) == 1:
                    self._request.decide(f"{said}: {name_of(own[first])} is the same in both.")
                else:
                    self._request.report.warnings.append(
                        f"{said}, and {name_of(own[first])} differs. Choose with images=FOLDER."
                    )


def several_images(name: str, files: Sequence[str]) -> str:
    """Returns the cause for a record whose image may be any of several."""
    return (
        f"the name {name!r} fits several images in {parent(files[0])}: "
        f"{listing(map(name_of, files))}. Give the file's whole name, with its extension."
    )


def _path_in(name: str, folder: str, parts: int) -> str:
    """Joins `folder` and the last `parts` parts of `name`, or all of them if `parts` is 0."""
    name = name.replace("\\", "/")
    if not folder:
        return join("/", name)
    return join(folder, "/".join(name.removeprefix(SCHEME).split("/")[-parts:]).lstrip("/"))

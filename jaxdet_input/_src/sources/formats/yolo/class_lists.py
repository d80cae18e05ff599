"""Joins the lists of classes that the folders of a YOLO dataset may each have."""

from collections.abc import Iterator

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.io.bounded_yaml import YAML_SUFFIXES
from jaxdet_input._src.sources.folders import name_of, parent, suffix
from jaxdet_input._src.sources.formats.yolo.layout import Layout
from jaxdet_input._src.sources.formats.yolo.names import Names, listed_in
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import other_splits

Labels = dict[int, int]  # By the class number in a row.


def classes_of(
    layout: Layout, request: Request, faults: list[str]
) -> tuple[Names, dict[str, Labels]]:
    """Returns the dataset's classes, and for each folder of label files what its numbers mean."""
    declared = layout.declared or Names({})
    folders = [*dict.fromkeys(parent(label) for _, label in layout.pairs if label)]
    others = [*map(parent, layout.others), *(s for f in folders for s in request.siblings(f))]
    others += [f"{parent(f)}/{name}" for f in folders for name in other_splits(name_of(f))]
    own = {f: _list_of(f, request) for f in dict.fromkeys([*folders, *others])}
    lists = sorted({n.file: n for n in own.values() if n}.values(), key=lambda names: names.file)
    if suffix(declared.file) in YAML_SUFFIXES:  # It is what the dataset's own trainer goes by.
        faults += _renumbered(
            declared, [names for names in lists if names in map(own.get, folders)]
        )
        lists = []
    differing = [names for names in lists if names.classes != declared.classes]
    if not differing:
        same = {number: number for number in declared.classes}
        return declared, dict.fromkeys(folders, same)

    # Each split must get the same order, so that goes by all the lists and not by the split's.
    is_common = declared.classes and all(declared.file != names.file for names in lists)
    ordered = [declared] * bool(is_common) + sorted(lists, key=lambda names: -len(names.classes))
    joined = [*ordered[0].classes.values()]
    labels = {name: label for label, name in reversed([*enumerate(joined)])}
    for name in (name for names in ordered for name in names.classes.values()):
        if labels.setdefault(name, len(joined)) == len(joined):
            joined.append(name)
    whole = dict(enumerate(joined))

    def labels_of(folder: str) -> Labels:
        agree = all(names.classes.items() <= whole.items() for names in lists)
        if not (names := own[folder]) and not is_common and not agree:
            raise DataError(
                f"{folder} has no classes.txt, and those of other folders differ: "
                f"{listing(names.file for names in lists)}. Copy the right one there."
            )
        classes = names.classes if names else declared.classes if is_common else whole
        return {n: n if whole.get(n) == name else labels[name] for n, name in classes.items()}

    request.decide(
        f"Folders have different lists of classes, such as {differing[0].file}. Each numbers its "
        f"own rows, and they are joined by name: {listing(joined)}."
    )
    return Names(whole), {folder: labels_of(folder) for folder in folders}


def _list_of(folder: str, request: Request) -> Names | None:
    """Finds the list nearest to a folder of labels, within the folder that the user named."""
    while not (names := listed_in(request.folders, folder)):
        folder = parent(folder)
        if not any(f"{folder}/".startswith(f"{path}/") for path in request.paths):
            return None
    return names


def _renumbered(declared: Names, lists: list[Names]) -> Iterator[str]:
    """Yields a fault for each list that gives a class another number than `data.yaml` does."""
    numbers = {name: number for number, name in declared.classes.items()}
    for names in lists:
        for number, name in names.classes.items():
            if name in numbers and declared.classes.get(number) != name:
                yield (
                    f"{names.file} gives {name!r} the number {number}, but {declared.file}, which "
                    f"is followed, gives it {numbers[name]}. Remove the one that is stale."
                )
                break

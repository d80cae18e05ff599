"""Joins the lists of classes that the folders of a YOLO dataset may each have."""

import functools
from collections.abc import Iterable, Iterator, Mapping

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.io.bounded_yaml import YAML_SUFFIXES
from jaxdet_input._src.sources.folders import name_of, parent, suffix
from jaxdet_input._src.sources.formats.yolo.layout import Layout
from jaxdet_input._src.sources.formats.yolo.names import Names, names_near
from jaxdet_input._src.sources.request import Request
from jaxdet_input._src.sources.splits import other_splits

Labels = dict[int, int]  # By the class number in a row.


def classes_of(
    layout: Layout, request: Request, faults: list[str]
) -> tuple[Names, dict[str, Labels]]:
    """Returns the dataset's classes, and for each folder of label files what its numbers mean."""
    declared = layout.declared or Names({})
    folders = [*dict.fromkeys(parent(label) for _, label in layout.pairs if label)]
    own = _lists_by_folder(folders, map(parent, layout.others), declared, request)
    is_inside = all(f"{folder}/".startswith(f"{parent(declared.file)}/") for folder in own)
    is_common = bool(declared.classes) and (is_inside or declared not in own.values())
    for folder, names in [*own.items()] if is_common else ():
        # A `data.yaml` is what the dataset's own trainer goes by.
        if suffix(declared.file) in YAML_SUFFIXES or not _share_a_name(names, declared):
            faults += _contradictions(declared, names) if folder in folders else ()
            del own[folder]
    faults[:] = dict.fromkeys(faults)
    lists = sorted({n.file: n for n in own.values()}.values(), key=lambda names: names.file)
    if not (differing := [names for names in lists if names.classes != declared.classes]):
        same = {number: number for number in declared.classes}
        return declared, dict.fromkeys(folders, same)

    # Each split must get the same order, so that goes by all the lists and not by the split's.
    ordered = [declared] * is_common + sorted(lists, key=lambda names: -len(names.classes))
    whole, labels = _joined(ordered)
    agree = all(names.classes.items() <= whole.items() for names in lists)

    def labels_of(folder: str) -> Labels:
        if folder not in own and not is_common and not agree:
            raise DataError(
                f"{folder} has no classes.txt, and those of other folders differ: "
                f"{listing(names.file for names in lists)}. Copy the right one there."
            )
        classes = own.get(folder, declared if is_common else Names(whole)).classes
        return {n: n if whole.get(n) == name else labels[name] for n, name in classes.items()}

    request.decide(
        f"Folders have different lists of classes, such as {differing[0].file}. Each numbers its "
        f"own rows, and they are joined by name: {listing(whole.values())}."
    )
    return declared._replace(classes=whole), {folder: labels_of(folder) for folder in folders}


def _lists_by_folder(
    folders: list[str], others: Iterable[str], declared: Names, request: Request
) -> dict[str, Names]:
    """Finds the list of each folder of labels that has one, in this split and in the others."""

    @functools.cache
    def nearest(folder: str) -> Names | None:
        is_declared = declared.file and folder == parent(declared.file)
        names = declared if is_declared else names_near(request.folders, [folder])
        if names and any(names.classes.values()):
            return names
        above = parent(folder)
        is_named = any(f"{above}/".startswith(f"{path}/") for path in request.paths)
        is_part = "labels" in (name_of(folder).lower(), name_of(above).lower())
        return nearest(above) if (is_named or is_part) and above != folder else None

    own = {f: names for f in dict.fromkeys([*folders, *others]) if (names := nearest(f))}
    for folder in filter(own.__contains__, folders):
        beside = (f"{parent(folder)}/{name}" for name in other_splits(name_of(folder)))
        for other in filter(request.folders.has_content, [*request.siblings(folder), *beside]):
            if (names := nearest(other)) and _share_a_name(names, own[folder]):
                own[other] = names
    return own


def _share_a_name(names: Names, other: Names) -> bool:
    return not {*names.classes.values()}.isdisjoint(other.classes.values())


def _joined(lists: list[Names]) -> tuple[dict[int, str], Mapping[str, int]]:
    """Returns the first list, extended by the others' new names, and each name's label."""
    whole = dict(lists[0].classes)
    labels = {name: label for label, name in reversed(whole.items())}
    end = max(whole) + 1
    for name in (name for names in lists for name in names.classes.values()):
        if name not in labels:
            whole[end], labels[name], end = name, end, end + 1
    return whole, labels


def _contradictions(declared: Names, names: Names) -> Iterator[str]:
    """Yields a fault if a folder's list is not followed, but may be the one its rows use."""
    numbers = {name: number for number, name in declared.classes.items()}
    said = f"but {declared.file}, which is followed,"
    for number, name in names.classes.items():
        if name in numbers and declared.classes.get(number) != name:
            yield (
                f"{names.file} gives {name!r} the number {number}, {said} gives it "
                f"{numbers[name]}. Remove the one that is stale."
            )
            return
    if suffix(declared.file) not in YAML_SUFFIXES:
        yield f"{names.file} lists classes, {said} has none of them. Remove the one that is stale."

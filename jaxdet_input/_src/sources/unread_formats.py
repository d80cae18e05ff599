"""Recognises formats that are not read, so that an error can say what the files are."""

import contextlib
import re
import zlib

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.files import as_file, read_range
from jaxdet_input._src.io.pillow import HEIC, HEIC_START
from jaxdet_input._src.sources.folders import Folders, is_image, suffix

_TO_COCO = "which is not read. Export or convert it to COCO JSON"
DOTA = "DOTA's labelTxt, of rotated boxes. Open its folder with format='dota'"
DOTA_ROW = r"(-?[\d.]+ +){8}[A-Za-z][\w-]*( +\d)? *"
CVAT = "CVAT's own XML, which is not read. Export the task as COCO, Pascal VOC or YOLO"
LABEL_STUDIO = f"Label Studio's own export, {_TO_COCO}"
KITTI = f"a KITTI label file, {_TO_COCO}"
KITTI_ROW = r"[A-Za-z_]+( +-?[\d.]+){14,15} *"
_ARROW = (
    "an Arrow file, as `datasets` saves them. Load it with datasets.load_from_disk, and pass the "
    "dataset"
)

# By a regular expression for how a file begins. The first that matches is taken.
_FORMATS = {
    r"version https://git-lfs": "a Git LFS pointer, and not the data. Run `git lfs pull`",
    r"ARROW1|\xff{4}.{4}\x10\0{5}": _ARROW,
    r"BZh\d1AY|\xfd7zXZ|\(\xb5/\xfd": "compressed with bzip2, xz or zstd. Take that off first",
    r"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
    r'\s*\{.*"shapes"\s*:': f"LabelMe's JSON, {_TO_COCO}",
    r'\s*\[\s*\{[^}]*"score"': "a list of detections in COCO's results format, and no dataset",
    r'\s*\[\s*\{.*"(result|rectanglelabels)"': LABEL_STUDIO,
    r"\s*(<\?xml[^>]*>\s*)?<annotations>": CVAT,
    rf"imagesource:|{DOTA_ROW}[\r\n]": DOTA,
    rf"{KITTI_ROW}[\r\n]": KITTI,
    HEIC_START.decode(): HEIC,
}
# Formats that are read, but whose files are known by their names.
_MISNAMED = {
    r"PAR1": "a Parquet file. Pass format='parquet'",
    r".{257}ustar": "a tar archive. If it is a WebDataset shard, pass format='webdataset'",
    r"\{[^\n]*\}\s*\n\s*\{": "JSON Lines. If each line is an image, pass format='imagefolder'",
}
_START_BYTES = 2**14
_FILES_OF_A_KIND, _MAX_FILES = 2, 32


def refuse_unread_format(file: str, *, by_name_too: bool = True) -> None:
    """Raises an error that names a file's format, if it is a known one that is not read.

    Args:
        by_name_too: Whether to name those that would be read under another name.
    """
    start = read_range(as_file(file), 0, _START_BYTES)
    with contextlib.suppress(zlib.error):
        start = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, _START_BYTES)
    text = start.removeprefix(b"\xef\xbb\xbf").decode("latin-1") + "\n"
    for pattern, format in ((_MISNAMED if by_name_too else {}) | _FORMATS).items():
        if re.match(pattern, text, re.DOTALL):
            raise DataError(f"{file} is {format}.")


def unread_format_in(folders: Folders, root: str) -> str:
    """Returns a sentence and a space on the first such file among a few of each kind, if any."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for folder in folders.walk(root, 2):
        for file in folders.files(folder):
            if not is_image(file):
                kinds.setdefault((folder, suffix(file)), []).append(file)
    files = [file for files in kinds.values() for file in files[:_FILES_OF_A_KIND]]
    # An archive is often the download that the rest came from.
    for file in sorted(files, key=lambda f: suffix(f) in (".zip", ".tar", ".gz"))[:_MAX_FILES]:
        try:
            refuse_unread_format(file)
        except DataError as error:
            return f"{error} "
    return ""

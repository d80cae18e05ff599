"""Objects in Cloud Storage, with as much of `pathlib.Path` as the library uses."""

import contextlib
import dataclasses
import posixpath
from typing import Any

from jaxdet_input._src.io.gcs_client import client

SCHEME = "gs://"


@dataclasses.dataclass(frozen=True, order=True)
class RemotePath:
    """A `gs://` path. Its methods raise `OSError`, once a transient error has been retried."""

    url: str
    # The object's size and generation, if a listing has told them.
    stamp: tuple[int, int] | None = dataclasses.field(default=None, compare=False)
    # Whether it has `Content-Encoding: gzip`. It is then served whole, whatever range is asked for.
    is_gzipped: bool = dataclasses.field(default=False, compare=False)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(SCHEME + posixpath.normpath(f"{self.url.removeprefix(SCHEME)}/{name}"))

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    @property
    def parent(self) -> "RemotePath":
        return self / ".."

    def read_bytes(self, start: int | None = None, stop: int | None = None) -> bytes:
        """Reads the object, or a range of it, in one request."""
        return self.read_with_generation(start or 0, stop)[0]

    def read_with_generation(self, start: int, stop: int | None) -> tuple[bytes, int | None]:
        """Reads as `read_bytes` does, and also returns the generation that answered, if told."""
        with client() as gcs:
            return gcs.download(self.url, start, stop)

    def write_bytes(self, content: bytes) -> None:
        """Replaces the object, which Cloud Storage does atomically."""
        with client() as gcs:
            gcs.fs.pipe_file(self.url, content)

    def kind(self) -> str | None:
        """Returns `"file"`, `"directory"`, or None if the path does not exist."""
        with client() as gcs, contextlib.suppress(FileNotFoundError):
            return gcs.fs.info(self.url)["type"]
        return None

    def stamped(self) -> "RemotePath":
        if self.stamp is not None:
            return self
        with client() as gcs:
            return _from_info(gcs.fs.info(self.url))

    def files(self) -> list["RemotePath"]:
        """Lists the objects directly in this folder."""
        with client() as gcs:
            return [
                _from_info(info) for info in gcs.fs.ls(self.url, True) if info["type"] == "file"
            ]

    def entries(self) -> dict[str, tuple[int, int] | None]:
        """Lists this folder by name, with each object's `stamp`, and None for a subfolder."""
        with client() as gcs:
            infos = {SCHEME + info["name"].rstrip("/"): info for info in gcs.fs.ls(self.url, True)}
        infos.pop(self.url, None)  # A file lists itself, and so does a folder's placeholder.
        return {
            posixpath.basename(url): _from_info(info).stamp if info["type"] == "file" else None
            for url, info in infos.items()
        }

    def matches(self) -> list["RemotePath"]:
        """Lists the objects that this path matches as a glob."""
        with client() as gcs, contextlib.suppress(FileNotFoundError):
            found = gcs.fs.glob(self.url, detail=True).values()
            return [_from_info(info) for info in found if info["type"] == "file"]
        return []


def _from_info(info: dict[str, Any]) -> RemotePath:
    stamp = int(info["size"]), int(info.get("generation") or 0)
    return RemotePath(SCHEME + info["name"], stamp, info.get("contentEncoding") == "gzip")

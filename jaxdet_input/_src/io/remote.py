"""Objects in Cloud Storage, through gcsfs, with as much of `pathlib.Path` as the library uses."""

import asyncio
import contextlib
import dataclasses
import functools
import os
import posixpath
from collections.abc import Iterator
from typing import Any

from jaxdet_input._src.core.errors import ConfigError

SCHEME = "gs://"


@dataclasses.dataclass(frozen=True, order=True)
class RemotePath:
    """A `gs://` path. Its methods raise `OSError`, after gcsfs has tried six times."""

    url: str
    # The object's size and generation, if a listing has told them.
    stamp: tuple[int, int] | None = dataclasses.field(default=None, compare=False)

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
        part = f"bytes={start}-{'' if stop is None else stop - 1}"
        with _client() as gcs:
            # gcsfs's asynchronous form, since the blocking one takes 40% more CPU time.
            headers = {"Range": part} if start or stop else {}
            reading = gcs._call("GET", gcs.url(self.url), headers=headers)
            request = asyncio.run_coroutine_threadsafe(reading, gcs.loop)
            try:
                headers, content = request.result()
            finally:
                request.cancel()
        generation = headers.get("x-goog-generation")
        return content, None if generation is None else int(generation)

    def write_bytes(self, content: bytes) -> None:
        """Replaces the object, which Cloud Storage does atomically."""
        with _client() as gcs:
            gcs.pipe_file(self.url, content)

    def kind(self) -> str | None:
        """Returns `"file"`, `"directory"`, or None if the path does not exist."""
        with _client() as gcs, contextlib.suppress(FileNotFoundError):
            return gcs.info(self.url)["type"]
        return None

    def stamped(self) -> "RemotePath":
        if self.stamp is not None:
            return self
        with _client() as gcs:
            return _from_info(gcs.info(self.url))

    def files(self) -> list["RemotePath"]:
        """Lists the objects directly in this folder."""
        with _client() as gcs:
            return [_from_info(info) for info in gcs.ls(self.url, True) if info["type"] == "file"]

    def entries(self) -> dict[str, tuple[int, int] | None]:
        """Lists this folder by name, with each object's `stamp`, and None for a subfolder."""
        with _client() as gcs:
            infos = {SCHEME + info["name"].rstrip("/"): info for info in gcs.ls(self.url, True)}
        infos.pop(self.url, None)  # A file lists itself, and so does a folder's placeholder.
        return {
            posixpath.basename(url): _from_info(info).stamp if info["type"] == "file" else None
            for url, info in infos.items()
        }

    def matches(self) -> list["RemotePath"]:
        """Lists the objects that this path matches as a glob."""
        with _client() as gcs, contextlib.suppress(FileNotFoundError):
            found = gcs.glob(self.url, detail=True).values()
            return [_from_info(info) for info in found if info["type"] == "file"]
        return []


def _from_info(info: dict[str, Any]) -> RemotePath:
    return RemotePath(SCHEME + info["name"], (int(info["size"]), int(info.get("generation") or 0)))


@contextlib.contextmanager
def _client() -> Iterator[Any]:
    try:
        yield _file_system(os.environ.get("STORAGE_EMULATOR_HOST"), os.getpid())
    except FileNotFoundError:
        raise FileNotFoundError(2, "No such object") from None
    except (ConfigError, OSError):
        raise
    except Exception as error:  # gcsfs lets those of aiohttp and google-auth through.
        raise OSError(f"{type(error).__name__}: {error}") from error


@functools.lru_cache(maxsize=1)
def _file_system(emulator: str | None, process_id: int) -> Any:
    """Returns one client per process, since a client does not survive a fork."""
    if emulator:
        # Nothing may then ask a metadata server, and ArrayRecord's own client must follow too.
        os.environ["GCSFS_NO_TELEMETRY"] = "1"
        url = emulator if "://" in emulator else f"http://{emulator}"
        os.environ["CLOUD_STORAGE_EMULATOR_ENDPOINT"] = url
    try:
        # Not the package's default class, which also needs the Storage Control API.
        from gcsfs.core import GCSFileSystem
    except ImportError:
        raise ConfigError(
            "gs:// paths need gcsfs. Install the extra: pip install '.[gcs]'"
        ) from None
    options = {"token": "anon"} if emulator else {}
    return GCSFileSystem(use_listings_cache=False, skip_instance_cache=True, **options)

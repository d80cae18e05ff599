"""The client for Cloud Storage: gcsfs, and plain kept connections for reads that succeed.

There is a read for each record, and one costs gcsfs over twice the CPU time. So a read's first try
is made directly, with gcsfs's credentials, and gcsfs does all retries.
"""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxdet_input._src.core import limits
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.io.connections import Answer, Connections

_PAST_THE_END = 416
# These and all from 500 on may pass: an expired token, a timeout, too many requests.
_TRANSIENT = (401, 408, 429)


class Download(NamedTuple):
    """Some bytes of an object, and its generation if the server told it."""

    content: bytes
    generation: int | None


class Client:
    """Thread-safe. `fs` is the gcsfs file system."""

    def __init__(self, fs: Any) -> None:
        from gcsfs import retry

        self.fs, self._errors = fs, retry
        self._address_of = functools.lru_cache(4096)(fs.url)
        # What fsspec's configuration may add, such as a proxy, only gcsfs knows how to honour.
        is_plain = not (fs.session_kwargs or fs.requester_pays or ".mtls." in fs.base)
        self._connections = Connections(fs.base, limits.SILENCE_SECONDS) if is_plain else None

    def download(self, url: str, start: int, stop: int | None) -> Download:
        """Reads from `start` to `stop`, or as far as the object goes."""
        part = f"bytes={start}-{'' if stop is None else stop - 1}"
        address, asked = self._address_of(url), {"Range": part} if start or stop else {}
        try:
            if answer := self._try_directly(address, asked):
                status, headers, content = answer
                self._errors.validate_response(status, content, url)
            else:
                headers, content = self.fs.call("GET", address, headers=asked)
        except self._errors.HttpError as error:
            if error.code != _PAST_THE_END:
                raise
            return Download(b"", None)
        if "content-range" not in headers:  # An object that is stored gzipped comes whole.
            content = content[start:stop]
        generation = headers.get("x-goog-generation")
        return Download(content, None if generation is None else int(generation))

    def _try_directly(self, address: str, asked: dict[str, str]) -> Answer | None:
        """Returns the answer, or None if gcsfs may do better."""
        if not self._connections:
            return None
        try:
            self.fs.credentials.apply(headers := dict(asked))
            answer = self._connections.get(address, headers)
        except Exception:  # If it lasts, gcsfs meets it too, and names it.
            return None
        is_refused = 400 <= answer.status < 499 and answer.status not in _TRANSIENT
        return answer if answer.status in (200, 206) or is_refused else None


@contextlib.contextmanager
def client() -> Iterator[Client]:
    """Yields this process's client, and turns its errors into an `OSError` that names the cause."""
    try:
        yield _client_for(os.environ.get("STORAGE_EMULATOR_HOST"), os.getpid())
    except FileNotFoundError:
        raise FileNotFoundError(2, "No such object") from None
    except ConfigError:
        raise
    except Exception as error:  # gcsfs lets those of aiohttp and google-auth through.
        raise OSError(_cause_of(error)) from error


def lacks_gcs_extra(package: str) -> ConfigError:
    return ConfigError(f"gs:// paths need {package}. Install the extra: pip install '.[gcs]'")


def _cause_of(error: Exception) -> str:
    text = str(error).strip()
    if isinstance(error, TimeoutError):
        return f"no answer for {limits.SILENCE_SECONDS:g} s, in each of several tries"
    if text.startswith("Forbidden:"):  # Then come the address and, on a new line, the reason.
        reason = text.partition("\n")[2].rstrip(".")
        return f"permission denied (403): {reason}. Reading needs the role Storage Object Viewer"
    if getattr(error, "code", None) == 401:
        return f"{text}. Sign in with `gcloud auth application-default login`"
    return text if isinstance(error, OSError) and text else f"{type(error).__name__}: {text}"


@functools.lru_cache(maxsize=1)
def _client_for(emulator: str | None, process_id: int) -> Client:
    """Returns one client per process, since a client does not survive a fork."""
    if emulator:
        os.environ["GCSFS_NO_TELEMETRY"] = "1"  # Nothing may then ask a metadata server.
    try:
        from aiohttp import ClientTimeout

        # Not the package's default class, which also needs the Storage Control API.
        from gcsfs.core import GCSFileSystem
    except ImportError:
        raise lacks_gcs_extra("gcsfs") from None
    seconds = limits.SILENCE_SECONDS
    return Client(
        GCSFileSystem(
            use_listings_cache=False,
            skip_instance_cache=True,
            requests_timeout=ClientTimeout(sock_connect=seconds, sock_read=seconds),
            **({"token": "anon"} if emulator else {}),
        )
    )

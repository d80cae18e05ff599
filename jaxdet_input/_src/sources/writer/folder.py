"""The folder that a dataset is written to. It appears whole, or not at all."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxdet_input._src.core.errors import ConfigError, FileAccessError, listing
from jaxdet_input._src.io.files import File, as_file
from jaxdet_input._src.sources.formats.records.converted import own_files


class Destination:
    """A new or empty folder, or with `overwrite` one that holds only an earlier conversion."""

    def __init__(self, path: str, overwrite: bool) -> None:
        file = as_file(path)
        if not isinstance(file, Path):
            raise ConfigError(f"Cannot write to {file}. Convert to a local folder, and copy that.")
        self.path, self._overwrite = Path(os.path.realpath(file)), overwrite
        if self.path.is_mount() or self.path == Path.cwd():
            raise ConfigError(
                f"{self.path} is the current folder or a mount point, which cannot be replaced in "
                "one step. Name a new folder inside it."
            )
        self._work = self.path.with_name(f".{self.path.name}.jaxdet-partial")
        self._check_free()

    def check_apart_from(self, inputs: Sequence[File]) -> None:
        """Raises if writing would remove one of `inputs`."""
        for file in inputs:
            real = Path(os.path.realpath(str(file)))
            if real.is_relative_to(self.path) or real.is_relative_to(self._work):
                raise ConfigError(
                    f"Writing {self.path} would replace the input {file}. Name another folder."
                )

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a hidden folder to write into, which replaces the destination on success."""
        new, old = self._work / "new", self._work / "old"
        try:
            with self._locked():
                for left_by_a_kill in filter(Path.exists, (new, old)):
                    shutil.rmtree(left_by_a_kill)
                new.mkdir()
                yield new
                for path in (*new.iterdir(), new):
                    _flush(path)
                self._check_free()  # Hours may have passed.
                self._swap(new, old)
        except OSError as error:
            raise FileAccessError(
                f"Cannot write {self.path}: {error.strerror or error}. It is as it was."
            ) from error

    def _swap(self, new: Path, old: Path) -> None:
        try:
            with contextlib.suppress(FileNotFoundError):
                self.path.rename(old)
            new.rename(self.path)
        finally:
            if old.exists() and not self.path.exists():
                old.rename(self.path)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Holds a lock. It ends with its process, so a killed conversion blocks no later one."""
        self._work.mkdir(parents=True, exist_ok=True)
        with (self._work / "lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConfigError(f"Another conversion is writing {self.path}.") from None
            except OSError:
                pass  # Some cluster file systems have no locks.
            try:
                yield
            finally:
                shutil.rmtree(self._work, ignore_errors=True)

    def _check_free(self) -> None:
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise ConfigError(f"{self.path} is a file. Name a folder to write the dataset into.")
        found, ours = list(self.path.iterdir()), own_files(self.path)
        if others := sorted(f.name for f in found if f.name not in ours or f.is_dir()):
            raise ConfigError(
                f"{self.path} holds files that convert did not write, and never replaces: "
                f"{listing(others, 5)}. Name a new folder."
            )
        if found and not self._overwrite:
            raise ConfigError(
                f"{self.path} already holds a dataset. Pass --overwrite to replace it, or in "
                "Python overwrite=True."
            )


def _flush(path: Path) -> None:
    """Syncs to disk, against a power cut, and since some file systems report a full disk late."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

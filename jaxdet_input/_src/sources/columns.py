"""Lists of bytes, names and text that take little more memory than their content."""

import array
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence

from jaxdet_input._src.sources.texts import Texts


class BytesList:
    """A list of byte strings in one buffer."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._ends = array.array("q", [0])

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> bytes:
        return bytes(self._data[self._ends[index] : self._ends[index + 1]])

    @property
    def has_content(self) -> bool:
        return bool(self._data)

    def checksum(self, order: Iterable[int], ignored: bytes = b"") -> int:
        """Returns a CRC-32 of the entries in this order, without the `ignored` bytes."""
        crc = 0
        for index in order if self.has_content else ():
            crc = zlib.crc32(self.get(index).translate(None, ignored) + b";", crc)
        return crc

    def append(self, entry: bytes) -> None:
        """Adds an entry, which may be any buffer."""
        self._data += entry
        self._ends.append(len(self._data))

    def put(self, index: int, entry: bytes) -> None:
        """Adds an entry beyond the last, after empty ones. A rare field so costs others nothing."""
        self.extend((), index - len(self))
        self.append(entry)

    def get(self, index: int) -> bytes:
        """Returns an entry, which is empty beyond the last."""
        return self[index] if index < len(self) else b""

    def extend(self, entries: Sequence[bytes], count: int) -> None:
        """Adds some entries, and then empty ones up to `count`."""
        for entry in entries:
            self.append(entry)
        self._ends.fromlist([len(self._data)] * (count - len(entries)))


class StringList:
    """A list of strings in one buffer. File names that are not UTF-8 survive."""

    def __init__(self) -> None:
        self._encoded = BytesList()

    def __len__(self) -> int:
        return len(self._encoded)

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> str:
        return self._encoded[index].decode(errors="surrogatepass")

    def append(self, text: str) -> None:
        self._encoded.append(text.encode(errors="surrogatepass"))


class TextColumn:
    """The text of those objects or images that have any.

    Attributes:
        names: All the names that it has, in the order in which they came.
    """

    def __init__(self) -> None:
        self.names: dict[str, None] = {}
        self._encoded = BytesList()

    def put(self, index: int, texts: Texts) -> None:
        """Adds the text of an entry beyond the last."""
        if texts:
            self.names |= dict.fromkeys(texts)
            self._encoded.put(index, json.dumps(texts).encode())

    def get(self, index: int) -> Texts:
        return json.loads(self._encoded.get(index) or b"{}")

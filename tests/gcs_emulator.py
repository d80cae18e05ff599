"""As much of Cloud Storage's JSON interface as the clients use, serving a local folder.

Run as `gcs_emulator.py FOLDER DELAY_SECONDS`, it prints its address and serves until killed.
"""

import contextlib
import itertools
import json
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit


class Emulator(ThreadingHTTPServer):
    """Each subfolder of `root` is a bucket. `before_read(name)` may return an error status."""

    request_queue_size = 256
    before_read = None

    def __init__(self, root, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.delay = Path(root), delay
        self.reads = []  # The name and the number of bytes of each.
        self.url = f"http://127.0.0.1:{self.server_port}"

    @contextlib.contextmanager
    def running(self):
        thread = threading.Thread(target=self.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield self
        finally:
            self.shutdown()
            self.server_close()
            thread.join()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # Clients hang up when they like.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def parse_request(self):
        """The stock parser would take a good part of the CPU from the benchmark's client."""
        self.requestline = self.raw_requestline.decode().strip()
        self.command, self.path, self.request_version = self.requestline.split()
        lines = (line.decode().partition(":") for line in iter(self.rfile.readline, b"\r\n"))
        headers = itertools.takewhile(lambda parts: parts[1], lines)
        self.headers = {name.title(): value.strip() for name, _, value in headers}
        self.close_connection = False
        return True

    def do_GET(self):
        time.sleep(self.server.delay)
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        api = re.fullmatch(r"(?:/download)?/storage/v1/b/([^/]+)(/o/?)?(.*)", url.path)
        bucket, name = api[1], unquote(api[3])
        folder = self.server.root / bucket
        if not folder.is_dir() or (name and not (folder / name).is_file()):
            self._json({"error": {"code": 404, "message": "No such object"}}, 404)
        elif "generation" in query and query["generation"] != _generation(folder / name):
            self._json({"error": {"code": 404, "message": "No such generation"}}, 404)
        elif not name:
            self._json(self._listing(folder, query) if api[2] else {"name": bucket})
        elif query.get("alt") != "media":
            self._json(self._metadata(folder, name))
        else:
            self._media(folder, name)

    def do_POST(self):
        """A multipart upload: the metadata, then the content."""
        body = self.rfile.read(int(self.headers["Content-Length"]))
        boundary = b"\n--" + self.headers["Content-Type"].split('"')[1].encode()
        _, metadata, content, _ = (
            part.partition(b"\n\n")[2] for part in (b"\n" + body).split(boundary)
        )
        folder, name = self.server.root / self.path.split("/")[5], json.loads(metadata)["name"]
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        self._json(self._metadata(folder, name))

    def _media(self, folder, name):
        if self.server.before_read and (status := self.server.before_read(name)):
            return self._json({"error": {"code": status, "message": "As the test wishes"}}, status)
        status = (folder / name).stat()
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        start = int(first) if first else max(status.st_size - int(last), 0)
        stop = min(int(last) + 1, status.st_size) if first and last else status.st_size
        if "Range" in self.headers and start >= stop:
            return self._json({"error": {"code": 416, "message": "Not satisfiable"}}, 416)
        self.server.reads.append((name, stop - start))
        self.send_response_only(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", stop - start)
        self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{status.st_size}")
        self.send_header("x-goog-generation", status.st_mtime_ns)
        self.end_headers()
        if stop > start:
            with (folder / name).open("rb") as file:
                self.connection.sendfile(file, start, stop - start)

    def _listing(self, folder, query):
        prefix, items, prefixes = query.get("prefix", ""), [], set()
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder).as_posix()
            if path.is_file() and name.startswith(prefix):
                head, slash, _ = name.removeprefix(prefix).partition("/")
                if slash and query.get("delimiter"):
                    prefixes.add(f"{prefix}{head}/")
                else:
                    items.append(self._metadata(folder, name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}

    def _metadata(self, folder, name):
        status = (folder / name).stat()
        return {
            "kind": "storage#object",
            "bucket": folder.name,
            "name": name,
            "size": str(status.st_size),
            "generation": str(status.st_mtime_ns),
        }

    def _json(self, content, status=200):
        body = json.dumps(content).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


def _generation(file):
    return str(file.stat().st_mtime_ns)


if __name__ == "__main__":
    emulator = Emulator(sys.argv[1], float(sys.argv[2]))
    print(emulator.url, flush=True)
    emulator.serve_forever()

"""As much of Cloud Storage's JSON interface as the clients use, serving a local folder.

Run as `gcs_emulator.py FOLDER DELAY_SECONDS [PEM_FILE]`, it prints its address and serves until
killed, over TLS if it has a key and a certificate.
"""

import contextlib
import email
import gzip
import itertools
import json
import re
import socket
import ssl
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

HANG_UP, CUT_SHORT = "hang up", "cut short"
PAGE = 1000
MESSAGES = {
    401: "Invalid Credentials",
    403: "Caller does not have storage.objects.get access to the Google Cloud Storage object.",
    404: "No such object",
    412: "At least one of the pre-conditions you specified did not hold.",
    416: "Request range not satisfiable",
}
# Parsing these takes a part of a client's time.
USUAL_HEADERS = {
    "X-GUploader-UploadID": "A" * 100,
    "Content-Type": "application/octet-stream",
    "Content-Disposition": "attachment",
    "Cache-Control": "no-cache, no-store, max-age=0, must-revalidate",
    "Pragma": "no-cache",
    "Expires": "Mon, 01 Jan 1990 00:00:00 GMT",
    "Date": "Mon, 01 Jan 2024 00:00:00 GMT",
    "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT",
    "ETag": "CJf0o9Wz5IMDEAE=",
    "X-Goog-Metageneration": "1",
    "X-Goog-Storage-Class": "STANDARD",
    "Vary": "Origin, X-Origin",
    "Server": "UploadServer",
}
_FOLDER = ".placeholder"  # The file that stands for an object whose name ends in a slash.


class Emulator(ThreadingHTTPServer):
    """Each subfolder of `root` is a bucket.

    `before_read(name)` may return an error status, `HANG_UP` or `CUT_SHORT` for a download, and
    `before_request(method, name)` a status or `HANG_UP` for any request. With a `token`, requests
    must bear it. The objects named in `gzipped` are stored with `Content-Encoding: gzip`.
    """

    request_queue_size = 256
    before_read = before_request = token = None
    gzipped = ()

    def __init__(self, root, delay=0.0, pem=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.delay, self.writing = Path(root), delay, threading.Lock()
        self.reads = []  # The name and the number of bytes of each.
        self.connections = []
        self.url = f"{'https' if pem else 'http'}://127.0.0.1:{self.server_port}"
        if pem:
            (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)

    @contextlib.contextmanager
    def running(self):
        thread = threading.Thread(target=self.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield self
        finally:
            self.shutdown()
            self.close_connections()
            self.server_close()
            thread.join()

    def environment(self):
        """What keeps all of Orbax's clients anonymous, and away from any other server."""
        return {
            "STORAGE_EMULATOR_HOST": self.url,
            "TENSORSTORE_GCS_HTTP_URL": self.url,
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.root / "none.json"),
            "FSSPEC_GCS_TOKEN": "anon",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }

    def close_connections(self):
        """As the service does with those that have been idle."""
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError | ssl.SSLError):  # Clients hang up.
            super().handle_error(request, client_address)


class _Refusal(Exception):
    """Holds a status, or `HANG_UP`."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections.append(self.connection)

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
        if "Expect" in self.headers:
            self.handle_expect_100()
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            if self.path.startswith("/batch/"):
                return self._batch()
            self._locate(self.command, self.path)
            {"GET": self._get, "DELETE": self._delete}.get(self.command, self._upload)()
        except _Refusal as refusal:
            (status,) = refusal.args
            if status == HANG_UP:
                self.close_connection = True
            else:
                error = {"code": status, "message": MESSAGES.get(status, "Try again later")}
                self._json({"error": error}, status)

    do_POST = do_PUT = do_DELETE = do_GET

    def _locate(self, method, path):
        url, server = urlsplit(path), self.server
        self.query = dict(parse_qsl(url.query))
        api = re.fullmatch(r"(?:/download|/upload)?/storage/v1/b/([^/]+)(/o/?)?(.*)", url.path)
        self.bucket, self.is_bucket = server.root / api[1], not api[2]
        self.name = unquote(api[3]) or self.query.get("name", "")
        if server.token and self.headers.get("Authorization") != f"Bearer {server.token}":
            raise _Refusal(401)
        if server.before_request and (status := server.before_request(method, self.name)):
            raise _Refusal(status)
        if not self.bucket.is_dir():
            raise _Refusal(404)

    def _file(self, name):
        return self.bucket / (name + _FOLDER * name.endswith("/"))

    def _check_conditions(self, must_exist=True):
        file = self._file(self.name)
        generation = str(file.stat().st_mtime_ns) if file.is_file() else "0"
        if self.query.get("generation", generation) != generation:
            raise _Refusal(404)
        if must_exist and generation == "0":
            raise _Refusal(404)
        if self.query.get("ifGenerationMatch", generation) != generation:
            raise _Refusal(412)
        return generation

    def _get(self):
        if not self.name:
            return self._json({"name": self.bucket.name} if self.is_bucket else self._listing())
        if self._check_conditions() == self.query.get("ifGenerationNotMatch"):
            return self._send(304, {})
        if self.query.get("alt") != "media":
            return self._json(self._metadata(self.name))
        self._media(self._file(self.name))

    def _media(self, file):
        fault = self.server.before_read and self.server.before_read(self.name)
        if fault and fault != CUT_SHORT:
            raise _Refusal(fault)
        status = file.stat()
        headers = USUAL_HEADERS | {"x-goog-generation": status.st_mtime_ns}
        if self.name in self.server.gzipped:  # It is unpacked on the way, and a range is ignored.
            content = gzip.decompress(file.read_bytes())
            chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(content), content)
            return self._send(200, headers | {"Transfer-Encoding": "chunked"}, chunks)
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        start = int(first) if first else max(status.st_size - int(last), 0)
        stop = min(int(last) + 1, status.st_size) if first and last else status.st_size
        if is_ranged := "Range" in self.headers:
            if start >= stop:
                raise _Refusal(416)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
        self.server.reads.append((self.name, stop - start))
        with file.open("rb") as opened:
            opened.seek(start)
            content = opened.read((stop - start) // (2 if fault else 1))
        self._send(206 if is_ranged else 200, headers | {"Content-Length": stop - start}, content)
        self.close_connection = bool(fault)

    def _upload(self):
        """The object appears whole or not at all. A resumable upload must come in one piece."""
        kind, content = self.query["uploadType"], self.body
        if len(content) < int(self.headers.get("Content-Length", 0)):
            raise _Refusal(HANG_UP)
        if kind == "multipart":
            boundary = b"\n--" + self.headers["Content-Type"].split('"')[1].encode()
            parts = (b"\n" + self.body).split(boundary)
            _, metadata, content, _ = (part.partition(b"\n\n")[2] for part in parts)
            self.name = json.loads(metadata)["name"]
        elif kind == "resumable" and "upload_id" not in self.query:
            name = quote(self.name or json.loads(self.body)["name"])
            location = f"{self.server.url}{self.path}&upload_id=1&name={name}"
            return self._send(200, {"Location": location})
        with self.server.writing:
            self._check_conditions(must_exist=False)
            self._file(self.name).parent.mkdir(parents=True, exist_ok=True)
            (partial := self.server.root / uuid.uuid4().hex).write_bytes(content)
            partial.replace(self._file(self.name))
            self._json(self._metadata(self.name))

    def _delete(self):
        self._remove()
        self._send(204, {})

    def _remove(self):
        with self.server.writing:
            self._check_conditions()
            self._file(self.name).unlink()

    def _batch(self):
        """Only deletions come in batches."""
        head = f"Content-Type: {self.headers['Content-Type']}\n\n".encode()
        answers = []
        for part in email.message_from_bytes(head + self.body).get_payload():
            try:
                self._locate(*part.get_payload().split()[:2])
                self._remove()
                status, body = "204 No Content", ""
            except _Refusal as refusal:
                status, body = f"{refusal} Error", json.dumps({"error": {"code": refusal.args[0]}})
            answers.append(
                f"--answers\r\nContent-Type: application/http\r\nContent-ID: "
                f"<response-{part['Content-ID'][1:]}\r\n\r\nHTTP/1.1 {status}\r\n\r\n{body}\r\n"
            )
        content = "".join([*answers, "--answers--\r\n"]).encode()
        self._send(200, {"Content-Type": "multipart/mixed; boundary=answers"}, content)

    def _listing(self):
        prefix, found = self.query.get("prefix", ""), {}
        first, end = self.query.get("startOffset", ""), self.query.get("endOffset")
        with self.server.writing:
            for path in filter(Path.is_file, self.bucket.rglob("*")):
                name = path.relative_to(self.bucket).as_posix().removesuffix(_FOLDER)
                if name.startswith(prefix) and first <= name and (not end or name < end):
                    head, slash, _ = name.removeprefix(prefix).partition("/")
                    if slash and self.query.get("delimiter"):
                        found[f"{prefix}{head}/"] = None
                    else:
                        found[name] = self._metadata(name)
        names = sorted(name for name in found if name >= self.query.get("pageToken", ""))
        count = min(int(self.query.get("maxResults", PAGE)), PAGE)
        return {
            "kind": "storage#objects",
            "items": [found[name] for name in names[:count] if found[name]],
            "prefixes": [name for name in names[:count] if not found[name]],
        } | ({"nextPageToken": names[count]} if names[count:] else {})

    def _metadata(self, name):
        status = self._file(name).stat()
        return {
            "kind": "storage#object",
            "bucket": self.bucket.name,
            "name": name,
            "size": str(status.st_size),
            "generation": str(status.st_mtime_ns),
        } | ({"contentEncoding": "gzip"} if name in self.server.gzipped else {})

    def _json(self, content, status=200):
        self._send(status, {"Content-Type": "application/json"}, json.dumps(content).encode())

    def _send(self, status, headers, content=b""):
        self.send_response_only(status)
        length = {} if "Transfer-Encoding" in headers else {"Content-Length": len(content)}
        for name, value in (length | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


if __name__ == "__main__":
    emulator = Emulator(sys.argv[1], float(sys.argv[2]), *sys.argv[3:])
    print(emulator.url, flush=True)
    emulator.serve_forever()

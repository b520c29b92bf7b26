"""A real S3 server on loopback, and a proxy in front of it that counts and drops."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import unquote

import pytest

from tests.support.engine import wait_for

WEED = shutil.which("weed")
needs_s3_server = pytest.mark.skipif(WEED is None, reason="needs SeaweedFS's weed on PATH")

BUCKET = "dumps"
ADMIN = ("ADMINKEY0001", "admin-secret-0001")
READER = ("READERKEY0002", "reader-secret-0002")
"""May list the bucket, and read only what is under `half/rank0/`."""
NO_LISTING = ("OBJECTKEY0003", "object-secret-0003")

_IDENTITIES = [
    ("admin", ADMIN, ["Admin", "Read", "Write", "List"]),
    ("reader", READER, [f"List:{BUCKET}", f"Read:{BUCKET}/half/rank0/*"]),
    ("no-listing", NO_LISTING, [f"Read:{BUCKET}"]),
]
_PORTS = [
    f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in sockets]


class Server:
    def __init__(self, port):
        import s3fs

        self.port = port
        self.client = s3fs.S3FileSystem(
            key=ADMIN[0],
            secret=ADMIN[1],
            endpoint_url=f"http://127.0.0.1:{port}",
            skip_instance_cache=True,
            config_kwargs={"retries": {"total_max_attempts": 1}},
        )

    def put(self, objects):
        def put_one(key):
            # The server now and then answers one of several uploads with "please try again".
            wait_for(lambda: self._takes(key, objects[key]), seconds=30)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put_one, objects))

    def _takes(self, key, data):
        with suppress(OSError):
            return self.client.call_s3("put_object", Bucket=BUCKET, Key=key, Body=data)
        return None

    def upload(self, folder, prefix):
        files = filter(Path.is_file, folder.rglob("*"))
        self.put({f"{prefix}/{path.relative_to(folder)}": path.read_bytes() for path in files})
        return f"s3://{BUCKET}/{prefix}"

    def is_ready(self):
        with suppress(Exception):  # each of its parts starts in turn
            with suppress(FileExistsError):
                self.client.call_s3("create_bucket", Bucket=BUCKET)
            return self._takes("ready", b"ready" * 1000)
        return False


def keep_to_loopback(monkeypatch, port, credentials=ADMIN):
    """Leave botocore one endpoint, and none of the user's settings or the metadata service."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        **dict(zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), credentials, strict=False)),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@contextmanager
def running_server():
    ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    # Not pytest's folder: the path of a Unix socket must be short.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as monkeypatch:
        identities = [
            {"name": name, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": may}
            for name, (key, secret), may in _IDENTITIES
        ]
        Path(folder, "s3.json").write_text(json.dumps({"identities": identities}))
        keep_to_loopback(monkeypatch, ports["-s3.port"], ())
        command = [
            *(WEED, f"-logdir={folder}", "server", f"-dir={folder}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"),
            *("-volume.max=32", "-volume.minFreeSpace=0", "-s3", "-s3.port.iceberg=0"),
            *(f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")),
            f"-s3.config={folder}/s3.json",
            *(f"{flag}={port}" for flag, port in ports.items()),
        ]
        log = Path(folder, "log")
        with log.open("w") as file:
            process = subprocess.Popen(command, cwd=folder, stdout=file, stderr=file)
        try:
            server = Server(ports["-s3.port"])
            wait_for(lambda: process.poll() is not None or server.is_ready())
            assert process.poll() is None, log.read_text()
            yield server
        finally:
            process.kill()
            process.wait()


class Proxy(ThreadingHTTPServer):
    """Passes requests on to the server. `drop(key)` says whether to cut an object off halfway."""

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream_port = upstream_port
        self.reset()
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.drop = lambda key: False
        self.reads = []
        """The key and the size of each read of an object."""
        self.listings = []

    def bytes_read(self, part=""):
        return sum(size for key, size in self.reads if part in key)


class _Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        upstream.request(self.command, self.path, headers=dict(self.headers))
        answer = upstream.getresponse()
        body = answer.read()
        upstream.close()
        key = unquote(self.path.partition("?")[0]).removeprefix(f"/{BUCKET}").lstrip("/")
        if key:
            self.server.reads.append((key, len(body)))
        else:
            self.server.listings.append(self.path)
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        if not answer.getheader("Content-Length"):
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.server.drop(key) else body)

    do_HEAD = do_GET

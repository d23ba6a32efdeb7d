"""Debian's docker-registry on loopback, behind a proxy that counts requests and can misbehave."""

import http.client
import json
import shutil
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import httpx2
import pytest

from tests.support.processes import _once_up, free_port, running


class _Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        front = self.server.front
        front.requests.append(self.path)
        if front.login and self.headers["Authorization"] != f"Basic {front.login}":
            return self._reply(401, {"WWW-Authenticate": 'Basic realm="tests"'}, "UNAUTHORIZED")
        if front.is_limited and "/manifests/" in self.path:
            return self._reply(429, {"Retry-After": "0"}, "TOOMANYREQUESTS")
        with closing(http.client.HTTPConnection(front.behind)) as connection:
            accept = ", ".join(self.headers.get_all("Accept", []))
            connection.request("GET", self.path, headers={"Accept": accept})
            reply = connection.getresponse()
            body = reply.read()
        self._start(reply.status, dict(reply.getheaders()))
        self.wfile.write(body[: len(body) // 2])
        if front.held and self.path.endswith(front.held):
            front.is_holding.set()
            front.go_on.wait()
        with suppress(OSError):
            self.wfile.write(body[len(body) // 2 :])
        return None

    def _reply(self, status, headers, code):
        self._start(status, headers | {"Content-Type": "application/json"})
        self.wfile.write(json.dumps({"errors": [{"code": code, "message": "no"}]}).encode())

    def _start(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def handle(self):
        """Refuse a TLS greeting at once, as the real registry does."""
        if self.rfile.peek(1).startswith(b"G"):
            super().handle()
        else:
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    def log_message(self, *_):
        pass


class Registry:
    """One test's view of the registry."""

    def __init__(self, behind, address):
        self.behind, self.address, self._prefix = behind, address, uuid4().hex[:8]
        self.requests = []
        self.login = None
        """If set, the Base64 of the user and the password that every request needs."""
        self.is_limited = False
        self.held = None
        """The digest of a layer whose second half waits for `go_on`."""
        self.is_holding, self.go_on = threading.Event(), threading.Event()

    def push(self, image, name="image:latest"):
        """Upload a `SmallImage`, and return its reference."""
        repository, _, tag = f"{self._prefix}/{name}".partition(":")
        with httpx2.Client(
            base_url=f"http://{self.behind}/v2/", verify=False, trust_env=False
        ) as client:
            for digest, blob in image.blobs.items():
                if blob.startswith(b'{"schemaVersion"'):
                    url = f"{repository}/manifests/{tag if digest == image.digest else digest}"
                    headers = {"Content-Type": json.loads(blob)["mediaType"]}
                else:
                    upload = client.post(f"{repository}/blobs/uploads/").headers["Location"]
                    url, headers = f"{upload}&digest={digest}", {}
                client.put(url, content=blob, headers=headers).raise_for_status()
        return f"{self.address}/{repository}:{tag}"

    def downloads(self, layer):
        return sum(path.endswith(layer["digest"]) for path in self.requests)


@contextmanager
def docker_registry(folder):
    """Yields the address of a real registry."""
    program = shutil.which("docker-registry") or pytest.skip("see .ci/install-images")
    address, config, log = f"127.0.0.1:{free_port()}", folder / "config.yml", folder / "log"
    settings = {"version": 0.1, "storage": {"inmemory": {}}, "http": {"addr": address}}
    config.write_text(json.dumps(settings))
    with running([program, "serve", config], log) as process:
        _once_up(f"http://{address}", "/v2/", process, log)
        yield address


@contextmanager
def proxied(behind):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Proxy) as server:
        server.front = Registry(behind, f"127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.front
        finally:
            server.front.go_on.set()
            server.shutdown()

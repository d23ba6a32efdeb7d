"""A stand-in for the Hugging Face Hub on loopback, for the real huggingface_hub client."""

import base64
import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub import constants

USER, TOKEN = "me", "hf_standin"
"""The one account. It may write to its own repositories, and open pull requests anywhere."""


@dataclass
class Repository:
    private: bool = False
    gated: bool = False
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)
    pull_requests: list = field(default_factory=list)

    def files(self, revision="main"):
        return self.commits[self.refs.get(revision, revision)]

    def commit(self, files, ref="main", parent="main"):
        """`files` maps paths to bytes, or to values that are stored as JSON."""
        sha = hashlib.sha1(repr((files, len(self.commits))).encode()).hexdigest()
        added = {
            path: content if isinstance(content, bytes) else json.dumps(content, indent=2).encode()
            for path, content in files.items()
        }
        self.commits[sha] = (self.files(parent) if self.refs else {}) | added
        self.refs[ref] = sha
        return sha


class Refusal(Exception):
    def __init__(self, status, code=""):
        self.status, self.code = status, code


class Hub(ThreadingHTTPServer):
    """`failures` maps a part of a URL's path to the status that it gets instead of an answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.failures, self.requests = {}, {}, []

    def add(self, repo_id, files, **options):
        self.repos[repo_id] = Repository(**options)
        self.repos[repo_id].commit(files)
        return self.repos[repo_id]

    def stop(self):
        self.shutdown()
        self.server_close()


@contextmanager
def stand_in_hub(monkeypatch, folder):
    """A running Hub that the client uses, with an empty cache and no stored token."""
    hub = Hub()
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    patches = {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(folder / "hub-cache"),
        "HF_TOKEN_PATH": str(folder / "no-token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in patches.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", hub.url)
    # The client waits for many seconds between its retries.
    no_waiting = SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None})
    monkeypatch.setattr("huggingface_hub.utils._http.time", no_waiting)
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    try:
        yield hub
    finally:
        hub.stop()


_REPO = r"([^/]+/[^/]+)"


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        url = urlsplit(self.path)
        self.query = parse_qs(url.query)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.logged_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        self.server.requests.append((self.command, url.path))
        self.extra, status = {}, 200
        try:
            content = self._route(url.path)
        except Refusal as refusal:
            status, content = refusal.status, {"error": refusal.code or "refused"}
            self.extra |= {"X-Error-Code": refusal.code} if refusal.code else {}
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **self.extra}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = _answer

    def log_message(self, *args):
        pass

    def _route(self, path):
        for part, status in self.server.failures.items():
            if part in path:
                raise Refusal(status)
        routes = {
            "/api/whoami-v2": self._whoami,
            "/api/repos/create": self._create,
            f"/api/models/{_REPO}(?:/revision/(.+))?": self._info,
            f"/api/models/{_REPO}/tree/(.+)": self._tree,
            f"/api/models/{_REPO}/discussions": self._discussions,
            f"/api/models/{_REPO}/preupload/(.+)": self._preupload,
            f"/api/models/{_REPO}/commit/(.+)": self._commit,
            "/((?:datasets/)?[^/]+/[^/]+)/resolve/([^/]+)/(.+)": self._resolve,
        }
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, path):
                return route(*(unquote(group) for group in match.groups() if group))
        raise Refusal(404)

    def _open(self, repo_id, revision="main"):
        repo = self.server.repos.get(repo_id)
        if repo is None or (repo.private and not self.logged_in):
            raise Refusal(404, "RepoNotFound") if self.logged_in else Refusal(401)
        sha = repo.refs.get(revision, revision)
        if sha not in repo.commits:
            raise Refusal(404, "RevisionNotFound")
        return repo, sha

    def _require_login(self):
        if not self.logged_in:
            raise Refusal(401)

    def _whoami(self):
        self._require_login()
        return {"name": USER}

    def _create(self):
        self._require_login()
        asked = json.loads(self.body)
        if asked["organization"] != USER:
            raise Refusal(403)
        repo_id = f"{USER}/{asked['name']}"
        private = asked.get("private") or asked.get("visibility") == "private"
        self.server.add(repo_id, {".gitattributes": b""}, private=private)
        return {"url": f"{self.server.url}/{repo_id}"}

    def _info(self, repo_id, revision="main"):
        repo, sha = self._open(repo_id, revision)
        return {"id": repo_id, "sha": sha, "siblings": [{"rfilename": p} for p in repo.files(sha)]}

    def _tree(self, repo_id, revision):
        repo, sha = self._open(repo_id, revision)
        return [
            {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for path, data in repo.files(sha).items()
        ]

    def _resolve(self, repo_id, revision, path):
        repo, sha = self._open(repo_id, revision)
        if repo.gated and not self.logged_in:
            raise Refusal(401, "GatedRepo")
        self.extra["X-Repo-Commit"] = sha
        if path not in repo.files(sha):
            raise Refusal(404, "EntryNotFound")
        self.extra["ETag"] = f'"{hashlib.sha1(repo.files(sha)[path]).hexdigest()}"'
        return repo.files(sha)[path]

    def _discussions(self, repo_id):
        discussions = [
            {
                "title": title,
                "num": number,
                "createdAt": "2026-01-02T03:04:05.000Z",
                "status": "open",
                "repo": {"name": repo_id, "type": "model"},
                "isPullRequest": True,
            }
            for number, title in enumerate(self._open(repo_id)[0].pull_requests, 1)
        ]
        return {"count": len(discussions), "start": 0, "discussions": discussions}

    def _preupload(self, repo_id, revision):
        self._require_login()
        self._open(repo_id, revision)
        if not repo_id.startswith(f"{USER}/") and "create_pr" not in self.query:
            raise Refusal(403)
        mode = {"uploadMode": "regular", "shouldIgnore": False}
        return {"files": [{"path": f["path"], **mode} for f in json.loads(self.body)["files"]]}

    def _commit(self, repo_id, revision):
        repo, head = self._open(repo_id, revision)
        header, *added = (json.loads(line)["value"] for line in self.body.splitlines())
        files = {file["path"]: base64.b64decode(file["content"]) for file in added}
        parent, ref = header.get("parentCommit", head), revision
        if "create_pr" in self.query:
            repo.pull_requests.append(header["summary"])
            ref = f"refs/pr/{len(repo.pull_requests)}"
        elif parent != head:
            raise Refusal(412)
        sha, url = repo.commit(files, ref, parent), f"{self.server.url}/{repo_id}"
        return {
            "commitUrl": f"{url}/commit/{sha}",
            "commitOid": sha,
            "pullRequestUrl": f"{url}/discussions/{len(repo.pull_requests)}",
        }

"""W&B's real client resumes a run only online, so here it talks to a stand-in for its server."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

PROJECT = {"id": "p", "name": "overt", "entity": {"id": "e", "name": "lab"}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        sent = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body)
        self.server.rows += sent.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
        data = self.answer(sent["query"], sent.get("variables")) if "query" in sent else {}
        content = json.dumps({"data": data}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    def answer(self, query, variables):
        rows, ids = self.server.rows, self.server.ids
        if "UpsertBucket" in query:
            ids.add(name := variables.get("name") or variables["id"])
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": PROJECT}}}
        if "RunResumeStatus" in query and variables["name"] in ids:
            counts = {"historyLineCount": len(rows), "eventsLineCount": 0, "logLineCount": 0}
            texts = {"config": "{}", "wandbConfig": '{"t": 1}', "eventsTail": "[]"}
            last = {"summaryMetrics": rows[-1], "historyTail": json.dumps(rows[-1:])}
            return {"model": PROJECT | {"bucket": counts | texts | last}}
        if "CreateRunFiles" in query:
            return {"createRunFiles": {"files": []}}
        return {"viewer": {"id": "u", "entity": "lab"}} if "viewer" in query else {}

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_the_same_command_adds_no_run_and_no_row(overt_cli, monkeypatch, task, tmp_path):
    command = ("score", "--references", "--tasks", task, "--output", "a", "--tracker", "wandb")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.rows, server.ids = [], set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", url := f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        assert "wandb login" in overt_cli(*command).err
        monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
        for _ in range(2):
            assert f"Logged to wandb: {url}/lab/overt/runs/" in (err := overt_cli(*command).err), (
                err
            )
        server.shutdown()
    assert (len(server.ids), [json.loads(row)["add/pass@1"] for row in server.rows]) == (1, [1])

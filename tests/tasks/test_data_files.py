import gzip
import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from overt.errors import InputError, MachineError
from overt.tasks import data
from overt.tasks.builtin.humaneval import HumanEval
from overt.tasks.data import DataFile
from overt.tasks.downloads import HubFile
from tests.support.hub import stand_in_hub
from tests.support.scoring_tasks import load

CONTENT = gzip.compress(b'{"task_id": 1}\n\n{"task_id": 2}\n', mtime=0)
ROWS = [{"task_id": 1}, {"task_id": 2}]


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path == "/moved":
            self.send_response(302)
            self.send_header("Location", "/rows.jsonl.gz")
            self.end_headers()
        elif self.path == "/torn":
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(CONTENT[:9])
        elif self.path == "/flaky":
            self.send_flaky(len(self.server.asked))
        else:
            super().do_GET()

    def send_flaky(self, attempt):
        """A refusal, then nine bytes at a time from where the client asks."""
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(429 if attempt == 1 else 206 if start else 200)
        self.send_header("Retry-After", "0")
        self.send_header("Content-Length", 0 if attempt == 1 else len(CONTENT) - start)
        self.end_headers()
        self.wfile.write(b"" if attempt == 1 else CONTENT[start : start + 9])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr("overt.tasks.downloads._FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("OVERT_DATA_DIR", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "cache"


@pytest.fixture
def server(tmp_path):
    put(tmp_path / "served/rows.jsonl.gz")
    put(tmp_path / "served/other", b"something else")
    handler = partial(Handler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.asked = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def file(server):
    url = f"{server.url}/rows.jsonl.gz"
    return DataFile("bench/rows.jsonl.gz", url, hashlib.sha256(CONTENT).hexdigest())


def put(path, content=CONTENT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def test_a_file_is_downloaded_once_through_a_redirect(file, server):
    moved = replace(file, url=f"{server.url}/moved")
    assert list(moved.stream(None)) == list(moved.stream(None)) == ROWS
    assert server.asked == ["/moved", "/rows.jsonl.gz"]


@pytest.mark.parametrize("place", ["bench/rows.jsonl.gz", "rows.jsonl.gz"])
def test_the_data_folder_comes_before_the_cache(file, server, cache, tmp_path, place):
    put(cache / file.path)
    mine = put(tmp_path / "mine" / place)
    assert file.locate(str(tmp_path / "mine")) == mine
    assert server.asked == []


def test_the_flag_wins_over_the_variable(file, tmp_path, monkeypatch):
    by_flag, by_variable = (put(tmp_path / name / file.path) for name in ("flag", "variable"))
    monkeypatch.setenv("OVERT_DATA_DIR", str(tmp_path / "variable"))
    assert file.locate(load("starter").settings.data_dir) == by_variable
    assert file.locate(load("starter", data_dir=tmp_path / "flag").settings.data_dir) == by_flag


def test_a_changed_file_in_the_data_folder_is_refused_and_kept(file, server, tmp_path):
    changed = put(tmp_path / "mine" / file.path, b"edited")
    with pytest.raises(InputError, match=f"not the published file.*{file.sha256}"):
        file.locate(str(tmp_path / "mine"))
    assert changed.read_bytes() == b"edited"
    assert server.asked == []


def test_a_damaged_cache_is_replaced_with_a_warning(file, cache, caplog):
    put(cache / file.path, CONTENT[:9])
    assert list(file.stream(None)) == ROWS
    assert "is not used" in caplog.text


def test_a_data_folder_that_does_not_exist_is_an_error(file, tmp_path):
    with pytest.raises(InputError, match=r"OVERT_DATA_DIR is .*nowhere, which is not a folder"):
        file.locate(str(tmp_path / "nowhere"))


@pytest.mark.parametrize(
    ("path", "cause"), [("/missing", "404"), ("/other", "sha256"), ("/torn", "peer closed")]
)
def test_a_bad_download_is_not_kept_and_says_what_to_put_where(file, server, cache, path, cause):
    with pytest.raises(MachineError, match=cause) as caught:
        replace(file, url=server.url + path).locate(None)
    assert f"save {server.url}{path} as {cache / file.path}" in caught.value.hint
    left = [path.name for path in (cache / "bench").iterdir()]
    assert left == ["rows.jsonl.gz.part"] * (path == "/torn")


def test_a_download_is_retried_and_goes_on_in_the_next_command(file, server, caplog, monkeypatch):
    monkeypatch.setattr("overt.tasks.downloads._SECONDS_BETWEEN_REPORTS", 0)
    caplog.set_level("INFO", "overt")
    flaky = replace(file, url=f"{server.url}/flaky")
    with pytest.raises(MachineError, match="peer closed"):
        flaky.locate(None)
    assert list(flaky.stream(None)) == ROWS
    assert len(server.asked) == 1 + -(-len(CONTENT) // 9)
    assert "answered 429 Too Many Requests; trying again" in caplog.text
    assert "bench/rows.jsonl.gz: 0.0 of 0.0 MB" in caplog.text


def test_a_file_of_the_hub_comes_through_its_client(file, tmp_path, monkeypatch):
    with stand_in_hub(monkeypatch, tmp_path) as hub:
        hub.add("datasets/lab/bench", {}).commits["a" * 40] = {"rows.jsonl.gz": CONTENT}
        hosted = replace(file, on_hub=(HubFile("lab/bench", "a" * 40, "rows.jsonl.gz"), 1))
        assert hosted.locate(None).read_bytes() == CONTENT
        hub.requests.clear()
        assert (hosted.locate(None).read_bytes(), hub.requests) == (CONTENT, [])


def test_without_a_network_the_hint_names_the_data_folder(file, server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(MachineError, match="cannot download") as caught:
        file.locate(str(tmp_path))
    assert caught.value.hint == f"save {file.url} as {tmp_path / file.path}"


def test_offline_mode_asks_no_server(file, server, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(MachineError, match="HF_HUB_OFFLINE"):
        file.locate(None)
    assert server.asked == []


def test_humaneval_is_found_in_the_human_eval_package():
    assert HumanEval.data.local_copy(None).parts[-3:-1] == ("human_eval", "data")

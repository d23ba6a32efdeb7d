"""Overt starts a real llama-server for the 135M model."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import psutil
import pytest

import overt
from overt.models.model import Model, parts_of
from tests.support.processes import program, wait_until

pytestmark = pytest.mark.slow

SMALL = "--threads 1 --ctx-size 2048 --parallel 2"


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    folder = Path(program("llama-server", "llamacpp")).parent
    from tests.support.gguf import smol_folder, write_gguf

    path = write_gguf(smol_folder(), tmp_path_factory.mktemp("smol") / "smol.gguf")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{os.environ['PATH']}:{folder}")
        yield path
    path.unlink()


def test_a_gguf_file_is_scored_resumed_and_repeated(gguf, overt_cli, tmp_path):
    command = ["run", "--model", gguf, "--backend", "llamacpp", "--server_args", SMALL]
    command += ["--tasks", "starter", "--max_new_tokens", 24, "--output", tmp_path / "a"]
    started = ["is ready at" in overt_cli(*command, "--limit", n).err for n in (1, 1, 2)]
    assert started == [True, False, True]
    run = overt.Run(tmp_path / "a")
    assert len(list(run.verdicts())) == 2
    assert run.record.model.fingerprint
    assert run.record.libraries["llamacpp"]
    assert run.record.settings["context_size"].value == 1024
    assert run.record.settings["server_command"].value.endswith(SMALL)
    again = overt_cli("run", "--like", tmp_path / "a", "--output", tmp_path / "b")
    assert "2 of 2 samples identical" in again.out + again.err


def test_a_sweep_finds_gguf_files_beside_its_own(gguf, overt_cli, tmp_path):
    for name in ("q4", "q8"):
        (tmp_path / f"{name}.gguf").symlink_to(gguf)
    (tmp_path / "grid.yaml").write_text(
        f"{{backend: llamacpp, server_args: {SMALL}, tasks: starter, limit: 1, max_new_tokens: 4,"
        " grid: {temperature: [0.2, 0.8], model: q*.gguf}}"
    )
    result = overt_cli("sweep", tmp_path / "grid.yaml", "--output", tmp_path / "grid")
    assert (result.code, result.err.count("is ready at")) == (0, 2), result.err
    assert len(list((tmp_path / "grid").glob("*/run.json"))) == 4


def test_the_key_guards_it_and_its_variables_are_removed(gguf, monkeypatch, caplog):
    monkeypatch.setenv("LLAMA_ARG_CHAT_TEMPLATE", "gemma")
    settings = {"backend": "llamacpp", "device": "cpu", "max_requests": 1, "server_args": "-t 1"}
    with Model.from_pretrained(gguf, **settings) as model:
        assert model.generate("def add(a, b):", max_new_tokens=5)[0].text == "\n    return a + b"
        assert model.explain()["context_size"].value == 8192
        server = parts_of(model)[1]._process
        with server.client(60) as client:
            assert "<|im_start|>" in client.get("/props").json()["chat_template"]
        with httpx2.Client(base_url=server.url, trust_env=False, timeout=60) as stranger:
            for route in ("/completion", "/v1/chat/completions", "/tokenize", "/apply-template"):
                assert stranger.post(route, json={}).status_code == 401
            assert stranger.get("/slots").status_code == stranger.get("/props").status_code == 401
    assert "starts without LLAMA_ARG_CHAT_TEMPLATE" in caplog.text


def test_a_damaged_file_gives_the_servers_own_error(gguf, overt_cli, tmp_path):
    with gguf.open("rb") as whole:
        (tmp_path / "half.gguf").write_bytes(whole.read(8 << 20))
    result = overt_cli("generate", "a", "--model", tmp_path / "half.gguf", "--backend", "llamacpp")
    assert result.code == 1
    assert "model is corrupted or incomplete" in result.err


def test_it_ends_after_overt_is_killed(gguf):
    command = [sys.executable, "-m", "overt", "generate", "1, 2, 3,", "--model", gguf]
    command += ["--backend", "llamacpp", "--server_args", SMALL, "--max_new_tokens", "1000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "is ready at" in line)
        family = psutil.Process(process.pid).children(recursive=True)
        [server] = [child for child in family if child.name() == "llama-server"]
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: not server.is_running(), "the server's end", 30)

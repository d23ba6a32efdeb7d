"""Runs, sweeps and models whose server Overt starts, with a stand-in program."""

import json
import logging
import signal
import subprocess
import sys
import threading
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

import overt
from overt.backends.interface import Job
from overt.errors import InputError, ServerError
from overt.models.model import Model, parts_of
from overt.models.spec import specify
from overt.records import Message, Request
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Layer
from tests.support.endpoints import serving
from tests.support.hub import stand_in_hub
from tests.support.model_folders import GPT2, model_folder
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow

TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


def alive(starts):
    def runs(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for start in starts() for pid in start["pids"] if runs(pid)]


def written_under(folder):
    return "".join(p.read_text(errors="replace") for p in folder.rglob("*") if p.is_file())


@pytest.fixture
def run(overt_cli, model, task, tmp_path, starts):
    def run(*flags, backend="vllm"):
        command = ["run", "--model", model, "--tasks", task, "--backend", backend]
        return overt_cli(*command, "--output", tmp_path / "a", "--generation_only", *flags)

    return run


@pytest.mark.parametrize("backend", ["vllm", "sglang"])
def test_a_run_stores_the_command_and_no_secret(run, starts, tmp_path, backend):
    result = run("--server_args", "--hf-token=hf_private --seed 1", backend=backend)
    assert result.code == 0, result.err
    [start], stored = starts(), overt.Run(tmp_path / "a")
    assert len(list(stored.completions())) == len(list(stored.prompts())) == 2
    assert stored.record.libraries[backend] == "9.9.9"
    command = stored.record.settings["server_command"].value
    assert "--host 127.0.0.1 --port PORT --served-model-name model --dtype bfloat16" in command
    assert command.endswith("'--hf-token=<hidden>' --seed 1")
    assert start["argv"][-3:] == ["--hf-token=hf_private", "--seed", "1"]
    assert stored.record.settings["max_requests"].value == 256
    assert start["key"] not in str(start["argv"])
    for secret in (start["key"], "hf_private"):
        assert secret not in written_under(tmp_path) + result.out + result.err
    assert not alive(starts)


def test_only_missing_samples_start_a_server(run, starts, tmp_path):
    assert run("--limit", 1).code == run("--limit", 1).code == 0
    assert run("--limit", 1, "--generation_only=false").code == 0
    assert len(starts()) == 1
    assert overt.Run(tmp_path / "a").record.settings["context_size"].value == 4096
    assert run("--server_args", "--gpu-memory-utilization 0.5").code == 0
    first, second = starts()
    assert first["key"] != second["key"]
    assert second["argv"][-1] == "0.5"
    assert len(list(overt.Run(tmp_path / "a").completions())) == 2


def test_a_resume_that_could_change_a_text_is_refused_before_a_start(run, starts, monkeypatch):
    assert run("--limit", 1).code == 0
    assert (
        'server_args was "", and is "--enforce-eager"'
        in run("--server_args", "--enforce-eager").err
    )
    assert 'precision was "bfloat16"' in run("--precision", "float16").err
    monkeypatch.setenv("VLLM_USE_DEEP_GEMM", "0")
    assert 'server_environment was null, and is {"VLLM_USE_DEEP_GEMM": "0"}' in run().err
    assert len(starts()) == 1


def test_a_repeat_takes_numbers_from_a_record_but_no_files(run, overt_cli, starts, tmp_path):
    assert run("--server_args", "--max-model-len 4k").code == 0
    repeated = overt_cli("run", "--like", tmp_path / "a", "--output", tmp_path / "b")
    assert "2 of 2 samples identical" in repeated.out + repeated.err
    assert starts()[1]["argv"][-2:] == ["--max-model-len", "4k"]
    record = tmp_path / "a" / "run.json"
    record.write_text(record.read_text().replace("--max-model-len 4k", "--middleware my.code"))
    refused = overt_cli("run", "--like", tmp_path / "a", "--output", tmp_path / "c")
    assert "pass --server_args '--middleware my.code' if you trust them" in refused.err
    assert len(starts()) == 2


def test_compare_tries_each_runs_own_arguments(run, overt_cli, starts, tmp_path):
    scored = "--generation_only=false"
    assert run(scored, "--temperature", 0.5).code == 0
    assert run(scored, "--server_args", "--tokenizer t", "--output", tmp_path / "b").code == 0
    runs = ["compare", tmp_path / "a", tmp_path / "b", "--attribute"]
    result = overt_cli(*runs, "--server_args", "--tokenizer t", "--output", tmp_path / "c")
    assert result.code == 0, result.err
    assert sorted("--tokenizer" in start["argv"] for start in starts()[2:]) == [False, True]


def test_a_sweep_checks_without_a_server_and_starts_one_for_each_model(
    overt_cli, model, task, starts, tmp_path
):
    other = model_folder(tmp_path / "other")
    (other / "pytorch_model.bin").write_text("other weights")
    grid = {"temperature": [0.2, 0.8], "model": [str(model), str(other)]}

    def sweep(**more):
        content = {"tasks": str(task), "backend": "vllm", "generation_only": True}
        (tmp_path / "grid.json").write_text(json.dumps(content | {"grid": grid | more}))
        return overt_cli("sweep", tmp_path / "grid.json", "--output", tmp_path / "grid")

    assert "4 of 8 cells cannot run" in sweep(server_args=["--seed 1", "--dtype half"]).err
    assert not starts()
    assert sweep().code == sweep().code == 0
    assert [start["argv"][2] for start in starts()] == grid["model"]
    assert not alive(starts)


def test_devices_split_the_model_and_start_no_cluster(run, starts, monkeypatch):
    monkeypatch.setattr("overt.runs.pipeline.resources.local_cluster", None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    assert run("--devices", "0,2").code == 0
    [start] = starts()
    assert start["env"]["CUDA_VISIBLE_DEVICES"] == "4,6"
    assert "--tensor-parallel-size 2" in " ".join(start["argv"])


def test_a_server_that_dies_at_start_gives_its_own_errors(run, starts, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "fails")
    result = run()
    assert result.code == 1
    assert (
        "vllm ended while it started, with the code 1\n"
        "  ValueError: the KV cache is too small\n  RuntimeError: the engine failed"
    ) in result.err
    assert "api_key=<hidden>" in Path(result.err.split()[-1]).read_text()
    assert starts()[0]["key"] not in written_under(tmp_path)
    assert not alive(starts)


def test_a_server_that_dies_later_leaves_samples_pending(run, starts, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "dies")
    result = run("--max_requests", 1, "--max_retries", 0)
    assert result.code == 1
    assert "in use, with the code 3\n  torch.OutOfMemoryError: CUDA out of memory" in result.err
    assert [c.problem_id for c in overt.Run(tmp_path / "a").completions()] == ["first"]
    assert not alive(starts)
    monkeypatch.delenv("FAULT")
    assert run().code == 0
    assert len(list(overt.Run(tmp_path / "a").completions())) == 2


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["kill", "Ctrl-C"])
def test_the_server_and_its_worker_end_with_overt(model, starts, tmp_path, monkeypatch, ending):
    monkeypatch.setenv("FAULT", "hangs")
    command = [sys.executable, "-m", "overt", "generate", "a", "--model", model]
    with subprocess.Popen([*command, "--backend", "sglang"], stderr=subprocess.DEVNULL) as process:
        wait_until(starts, "the server's start")
        assert len(alive(starts)) == 2
        process.send_signal(ending)
    wait_until(lambda: not alive(starts), "the server's end", 30)
    assert not list((tmp_path / "tmp").iterdir())


def test_the_server_outlives_its_starting_thread_and_ends_with_the_model(model, starts):
    models = []
    thread = threading.Thread(
        target=lambda: models.append(Model.from_pretrained(model, backend="vllm"))
    )
    thread.start()
    thread.join()
    assert models[0].generate("a")[0].text == "    return 'model'\n"
    with pytest.raises(InputError, match="server is already running"):
        overt.evaluate(models[0], "humaneval", devices=["0", "1"])
    models[0].close()
    assert (len(starts()), alive(starts)) == (1, [])


def test_progress_is_shown_and_close_ends_a_start(model, starts, monkeypatch, caplog):
    monkeypatch.setenv("FAULT", "hangs")
    monkeypatch.setattr("overt.backends.launch.process._SECONDS_BETWEEN_LINES", 0)
    caplog.set_level(logging.INFO, "overt")
    backend = specify(model, None, [Layer("argument", "", {"backend": "vllm"})]).open()

    def close_once_shown():
        wait_until(lambda: "s: INFO: arguments" in caplog.text, "a line of progress")
        backend.close()

    threading.Thread(target=close_once_shown).start()
    with pytest.raises(ServerError, match="ended while it started"):
        backend.load()
    assert not alive(starts)


@pytest.mark.parametrize(("fault", "holds"), [("", True), ("varies", False)])
def test_the_batch_invariant_mode_is_probed(model, starts, monkeypatch, fault, holds):
    monkeypatch.setenv("FAULT", fault)
    monkeypatch.setattr("overt.backends.launch.engines.compute_capability", lambda _: 9)
    with Model.from_pretrained(model, backend="vllm") as loaded:
        fact = loaded.explain()["batch_invariant"]
    assert starts()[0]["env"]["VLLM_BATCH_INVARIANT"] == "1"
    assert (fact.value, "a probe" in fact.note) == (holds, True)


@pytest.mark.parametrize(("backend", "name"), [("vllm", "adapter"), ("sglang", "model:adapter")])
def test_requests_name_the_adapter(model, starts, tmp_path, backend, name):
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text('{"r": 8}')
    with Model.from_pretrained(model, backend=backend, peft_model=adapter) as loaded:
        assert loaded.generate("a")[0].text == f"    return {name!r}\n"
        assert loaded.explain()["peft_fingerprint"].value
    assert f"adapter={adapter}" in starts()[0]["argv"]


def test_the_hubs_model_and_adapter_are_pinned_to_their_commits(starts, tmp_path, monkeypatch):
    with stand_in_hub(monkeypatch, tmp_path / "hub") as hub:
        hub.add("owner/model", {"config.json": GPT2, "model.safetensors": "weights"})
        adapter = {"adapter_config.json": {"r": 100}, "adapter_model.safetensors": "weights"}
        hub.add("owner/adapter", adapter | {"optimizer.pt": "not needed"})
        settings = {"backend": "vllm", "peft_model": "owner/adapter", "token": "hf_private"}
        with Model.from_pretrained("owner/model", **settings) as loaded:
            entries, commit = loaded.explain(), parts_of(loaded)[0].commit
    [start] = starts()
    values = dict(pairwise(start["argv"]))
    assert (values["serve"], values["--revision"]) == ("owner/model", commit)
    folder = Path(values["--lora-modules"].removeprefix("adapter="))
    assert folder.name == entries["peft_commit"].value
    assert {path.name for path in folder.iterdir()} == adapter.keys()
    assert values["--max-lora-rank"] == "128"
    assert start["env"]["HF_TOKEN"] == "hf_private"
    assert "hf_private" not in str(entries)


def test_a_session_of_many_callers_refuses_tools_and_reports_a_death(model, starts):
    chat = [{"role": "user", "content": "a"}]
    with Model.from_pretrained(model, backend="vllm") as loaded:
        with pytest.raises(InputError, match=r"(?s)no parser for this model.*--tool-call-parser"):
            loaded.generate(chat, tools=TOOLS)
        job = Job(loaded.generation_config, DecodeSettings(), has_many_callers=True)
        request = Request("serve", "0", (Message("user", "a"),), (0,), tools=TOOLS)
        with (
            pytest.raises(ServerError, match="code 137, killed perhaps for lack of memory"),
            parts_of(loaded)[1].session(job) as session,
        ):
            assert isinstance(session.submit(request)[0].exception(), InputError)
            psutil.Process(starts()[0]["pids"][0]).kill()
            wait_until(session.advance, "the error", 30)


def test_an_endpoint_splits_its_server_over_cards_and_starts_it_again_after_its_death(
    starts, model, tmp_path, monkeypatch
):
    monkeypatch.setenv("FAULT", "dies")
    flags = ["--model", model, "--backend", "vllm", "--devices", "0,1", "--max_retries", 0]
    with serving(tmp_path / "out", *flags) as served:

        def complete(prompt):
            return served.post("/completions", json={"prompt": prompt})

        assert complete("def first").json()["choices"][0]["text"] == "    return 'model'\n"
        assert complete("def second").status_code == 502
        wait_until(lambda: complete("def first").status_code == 200, "the new server")
    assert "CUDA out of memory" in served.log.read_text()
    assert len(starts()) == 2
    assert alive(starts) == []
    record = overt.Run(served.folder).record
    assert "--tensor-parallel-size 2" in record.settings["server_command"].value
    assert record.libraries["vllm"] == "9.9.9"


def test_outside_a_run_only_a_started_server_takes_devices(starts, model, overt_cli):
    command = ["generate", "def first", "--model", model, "--devices", "0,1"]
    assert "Overt starts no server" in overt_cli(*command).err
    assert "remove one" in overt_cli(*command, "--backend", "vllm", "--device", "cpu").err
    assert overt_cli(*command, "--backend", "vllm").code == 0
    assert [start["env"]["CUDA_VISIBLE_DEVICES"] for start in starts()] == ["0,1"]

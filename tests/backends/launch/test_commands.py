"""The commands that `overt config show` prints for a server that Overt would start."""

import json
from importlib.resources import files

import gguf
import pytest

from tests.support.model_folders import model_folder


@pytest.fixture
def shown(overt_cli, starts):
    def shown(model, backend, *flags):
        result = overt_cli("config", "show", model, "--backend", backend, "--json", *flags)
        assert (result.code, starts()) == (0, []), result.err
        return json.loads(result.out)["settings"]

    return shown


def metadata_file(path, context=131_072, **sampling):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(["a", "b"])
    writer.add_token_types([1, 1])
    writer.add_context_length(context)
    writer.add_chat_template("{{ tools }}")
    for name, value in sampling.items():
        getattr(writer, f"add_sampling_{name}")(value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("backend", "own"),
    [("vllm", "--generation-config vllm"), ("sglang", "--sampling-defaults openai")],
)
def test_settings_become_flags(shown, model, backend, own):
    flags = ["--precision", "fp16", "--trust_remote_code", "--devices", "0,1,2,3"]
    settings = shown(model, backend, *flags, "--server_args", "--pipeline-parallel-size 2")
    command = settings["server_command"]["value"]
    assert command.startswith("CUDA_VISIBLE_DEVICES=0,1,2,3 ")
    for part in (own, "--dtype float16 --trust-remote-code", "--tensor-parallel-size 2"):
        assert part in command


@pytest.mark.parametrize(
    ("backend", "flags", "message"),
    [
        ("vllm", ["--server_args", "--dtype=half"], "pass --precision"),
        ("vllm", ["--server_args", "--trust_remote"], "pass --trust_remote_code"),
        ("vllm", ["--server_args", "--override-generation-config.top_k 3"], "such as --top_p"),
        ("vllm", ["--server_args", "--host 0.0.0.0"], "Overt chooses the address"),
        ("vllm", ["--server_args", "--api-key sk-private"], "Overt chooses the address"),
        ("vllm", ["--server_args", "--hf-token 'sk-private"], "no closing quotation"),
        ("vllm", ["--server_args", "sk-private"], "does not begin with a flag"),
        ("vllm", ["--server_args", "--hf-token '<hidden>'"], "never stored"),
        ("vllm", ["--server_args", "-pp 2", "--devices", "0,1,2"], "a multiple of 2 cards"),
        ("vllm", ["--devices", "cpu,cpu"], "cannot be started on cpu, cpu"),
        ("vllm", ["--automodel_kwargs", '{"a": 1}'], "flags go into --server_args"),
        ("vllm", ["--api_key_env", "MY_KEY"], "pass --base_url"),
        ("sglang", ["--server_args", "--tp 2"], "pass --devices"),
        ("torch", ["--server_args", "--seed 1"], "Overt starts no server"),
        ("llamacpp", ["--server_args", "--temp 0.1"], "each request states them all"),
        ("llamacpp", ["--server_args", "--context-shift"], "never drops"),
        ("llamacpp", ["--server_args", "-np 4", "--max_requests", 2], "asks for 4 slots"),
        ("llamacpp", ["--server_args", "-c lots"], "no whole number"),
        ("llamacpp", ["--precision", "float16"], "a GGUF file has its own"),
    ],
)
def test_what_a_started_server_cannot_take(overt_cli, model, tmp_path, backend, flags, message):
    model = metadata_file(tmp_path / "a.gguf") if backend == "llamacpp" else model
    result = overt_cli("config", "show", model, "--backend", backend, *flags)
    assert message in result.err
    assert "sk-private" not in result.out + result.err


def test_a_missing_program_is_named(overt_cli, model, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = overt_cli("generate", "a", "--model", model, "--backend", "sglang")
    assert (result.code, "there is no sglang on the PATH" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("template", "model_type", "vllm", "sglang"),
    [
        ("qwen3", "qwen3_moe", ("qwen3", "hermes"), ("qwen3", "qwen")),
        ("qwen3_instruct_2507", "qwen3", (None, "hermes"), (None, "qwen")),
        ("qwen3_thinking_2507", "qwen3", ("deepseek_r1", "hermes"), ("deepseek-r1", "qwen")),
        ("qwen3_5_think", "qwen3_5", ("qwen3", "qwen3_coder"), ("qwen3", "qwen3_coder")),
        ("qwen3_5_nothink", "qwen3_5", (None, "qwen3_coder"), (None, "qwen3_coder")),
        ("deepseek_r1_distill", "qwen2", ("deepseek_r1", None), ("deepseek-r1", None)),
        ("glm4moe", "glm4_moe", ("glm45", "glm45"), ("glm45", "glm")),
        ("glm4_7", "glm4_moe", ("glm45", "glm47"), ("glm45", "glm47")),
        ("gptoss", "gpt_oss", ("openai_gptoss", "openai"), ("gpt-oss", "gpt-oss")),
        ("llama3_1", "llama", (None, "llama3_json"), (None, "llama3")),
        ("smollm2", "llama", (None, None), (None, None)),
    ],
)
def test_parsers_follow_from_real_templates(shown, tmp_path, template, model_type, vllm, sglang):
    source = (files("trl") / "chat_templates" / f"{template}.jinja").read_text()
    tokenizer = {"chat_template": source, "added_tokens_decoder": {"7": {"content": "</think>"}}}
    model = model_folder(tmp_path / "m", {"model_type": model_type}, tokenizer_config=tokenizer)
    for backend, (reasoning, tools) in {"vllm": vllm, "sglang": sglang}.items():
        settings = shown(model, backend)
        assert settings["reasoning_parser"]["value"] == reasoning
        assert settings["tool_parser"]["value"] == tools
        command = settings["server_command"]["value"]
        assert (f"--tool-call-parser {tools}" in command) == bool(tools)
        assert (f"--reasoning-parser {reasoning}" in command) == bool(reasoning)


def test_server_args_choose_another_parser(shown, model):
    settings = shown(model, "vllm", "--server_args", "--tool_call_parser=pythonic")
    assert settings["tool_parser"].items() >= {"value": "pythonic", "origin": "server_args"}.items()
    assert "--enable-auto-tool-choice" in settings["server_command"]["value"]


@pytest.mark.parametrize(
    ("config", "capability", "switch", "note"),
    [
        ({"num_experts": 8, "quantization_config": {"quant_method": "fp8"}}, 9, None, "is asked"),
        ({"text_config": {"layer_types": ["linear_attention"]}}, 9, None, "recurrent layers"),
        ({"quantization_config": {"quant_method": "gptq"}}, 9, None, "gptq weights"),
        ({}, 7, None, "from Ampere on"),
        ({}, 9, "0", "turns the batch-invariant mode off"),
        ({}, 0, "1", "is asked"),
    ],
)
def test_where_the_invariant_mode_is_asked_for(
    shown, tmp_path, monkeypatch, config, capability, switch, note
):
    monkeypatch.setattr("overt.backends.launch.engines.compute_capability", lambda _: capability)
    if switch:
        monkeypatch.setenv("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", switch)
    settings = shown(model_folder(tmp_path / "m", config), "sglang")
    assert note in settings["batch_invariant"]["note"]
    is_asked = "--enable-deterministic-inference" in settings["server_command"]["value"]
    assert is_asked == (note == "is asked")


@pytest.mark.parametrize(
    ("trained", "flags", "ending", "each"),
    [
        (131_072, [], "--parallel 2 --ctx-size 65536", "32,768 tokens, of the model's 131,072"),
        (2048, [], "--parallel 8 --ctx-size 16384", "2,048 tokens"),
        (2048, ["--max_requests", 32], "--parallel 32 --ctx-size 65536", "2,048 tokens"),
        (131_072, ["--server_args", "-c 100000"], "--parallel 1 -c 100000", "100,000 tokens"),
        (131_072, ["--server_args", "-np 3"], "--ctx-size 98304 -np 3", "32,768 tokens"),
    ],
)
def test_llamacpp_gets_its_slots_and_their_context(shown, tmp_path, trained, flags, ending, each):
    settings = shown(metadata_file(tmp_path / "a.gguf", trained), "llamacpp", *flags)
    assert settings["server_command"]["value"].endswith(ending)
    assert each in settings["server_slots"]["note"]
    assert settings["max_requests"]["value"] == settings["server_slots"]["value"]


def test_sampling_in_a_gguf_file_is_the_models_layer(shown, overt_cli, tmp_path):
    file = metadata_file(tmp_path / "a.gguf", temp=0.6, top_k=20, penalty_repeat=1.05, mirostat=2)
    settings = shown(file, "llamacpp")
    wanted = {"do_sample": True, "temperature": 0.6, "top_k": 20, "repetition_penalty": 1.05}
    assert {name: settings[name]["value"] for name in wanted} == wanted
    assert settings["temperature"]["origin"] == "the GGUF metadata"
    warnings = overt_cli("config", "show", file, "--backend", "llamacpp").err
    assert "mirostat in the GGUF metadata" in warnings.replace('"', "")
    assert not shown(file, "llamacpp", "--generation_config", "none")["do_sample"]["value"]


def test_files_that_cannot_run(overt_cli, model, tmp_path):
    file = metadata_file(tmp_path / "a.gguf")
    assert "pass --backend llamacpp" in overt_cli("generate", "a", "--model", file).err
    file.write_bytes(file.read_bytes()[:60])
    for name, message in {file: "cut short", model: "only GGUF", "b.gguf": "no GGUF file"}.items():
        assert message in overt_cli("generate", "a", "--model", name, "--backend", "llamacpp").err


@pytest.mark.parametrize("backend", ["llamacpp", "vllm"])
def test_a_name_that_only_a_running_server_knows(overt_cli, backend):
    result = overt_cli("config", "show", "my-model", "--backend", backend)
    assert (result.code, "Request" in result.out) == (0, True)
    assert "a run would be refused" in result.err
    assert "pass --base_url" in result.err


def test_the_fingerprint_covers_every_shard(tmp_path):
    from overt.checkpoints.gguf_file import open_gguf

    first = open_gguf(str(metadata_file(tmp_path / "a-00001-of-00002.gguf")))
    metadata_file(tmp_path / "a-00002-of-00002.gguf", 1)
    before = first.record().fingerprint
    metadata_file(tmp_path / "a-00002-of-00002.gguf", 2)
    assert first.record().fingerprint != before

"""Each flag of bigcode-evaluation-harness is honoured or refused."""

import fnmatch
import json
import re
from pathlib import Path

import pytest

from overt.cli.bigcode_flags import FLAGS
from overt.runs.bigcode.defaults import ORIGIN
from overt.runs.bigcode.tasks import HARNESS_TASKS, choose_tasks
from overt.tasks.registry import task_names
from tests.support.bigcode_command import command, only_run, read, written
from tests.support.generated_docs import DOCS
from tests.support.scripted import write_model
from tests.support.stand_ins import MODEL, VllmStandIn


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture
def bigcode(overt_cli, scripted, model, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    first = ["--model", model, "--tasks", "humaneval", "--limit", 2, "--generation_only"]
    return command(overt_cli, *first)


def settings():
    return only_run().record.settings


def test_the_flags_and_defaults_are_those_in_a_file_of_that_harness(data_dir):
    theirs = read(data_dir / "generations/bigcode-harness-maxtext/mbpp/evaluation_results.json")
    typed = ("tasks", "allow_code_execution", "save_generations", "save_references")
    assert list(FLAGS) == list(theirs["config"])
    assert {name: flag.default for name, flag in FLAGS.items() if name not in typed} == {
        name: value for name, value in theirs["config"].items() if name not in typed
    }


def test_the_defaults_are_applied_and_shown_with_their_source(bigcode, scripted):
    shown = bigcode().err
    defaults = {"do_sample": True, "temperature": 0.2, "top_k": 0, "top_p": 0.95, "max_length": 512}
    [job] = scripted.jobs
    assert {name: getattr(job.config, name) for name in defaults} == defaults
    assert job.config.max_new_tokens is None
    for name in (*defaults, "seed", "n_samples", "precision", "modeltype"):
        assert re.search(rf"^ +{name} .*{ORIGIN}", shown, re.M), name
    assert not job.decoding.clean_up_tokenization_spaces


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        ("--do_sample False", "do_sample", False),
        ("--do_sample=f", "do_sample", False),
        ("--no_do_sample", "do_sample", False),
        ("--do_sample", "do_sample", True),
        ("--temperature 0", "do_sample", False),
        ("--temperature 0.8", "temperature", 0.8),
        ("--temp 0.8", "temperature", 0.8),
        ("--top-k 5", "top_k", 5),
        ("--top_p 1", "top_p", 1),
        ("--n_samples 3", "n_samples", 3),
        ("--seed 7", "seed", 7),
        ("--batch_size 4", "batch_size", 4),
        ("--max_length_generation 650", "max_length", 650),
        ("--max_length 650", "max_length", 650),
        ("--max_new_tokens 9", "max_new_tokens", 9),
        ("--precision bf16", "precision", "bfloat16"),
        ("--modeltype seq2seq", "modeltype", "seq2seq"),
        ("--revision main", "revision", "main"),
        ("--trust_remote_code", "trust_remote_code", True),
        ("--limit_start 3", "limit_start", 3),
        ("--clean_up_tokenization_spaces", "clean_up_tokenization_spaces", True),
        ("--clean_up", "clean_up_tokenization_spaces", True),
        ("--clean_up_tokenization_spaces=False", "clean_up_tokenization_spaces", False),
        ('--automodel_kwargs {"a":{"b":1}}', "automodel_kwargs", {"a": {"b": 1}}),
        ("--max_memory_per_gpu auto", "automodel_kwargs", {"device_map": "auto"}),
        ("--load_in_8bit", "automodel_kwargs", {"quantization_config": {"load_in_8bit": True}}),
        ("--load_in_4bit", "precision", "float16"),
    ],
)
def test_a_flag_becomes_a_setting(bigcode, flags, name, value):
    bigcode(*flags.split())
    assert (settings()[name].value, settings()[name].source) == (value, "argument")


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ("--left_padding", "--left_padding"),
        ("--postprocess", "--postprocess"),
        ("--eos </s>", "--eos_token_id"),
        ("--max_memory_per_gpu 20GB", "max_memory"),
        ("--load_in_8bit --load_in_4bit", "both"),
        ('--max_memory_per_gpu auto --automodel_kwargs {"device_map":"cpu"}', "device_map"),
        ("--automodel_kwargs {", "--automodel_kwargs"),
        ("--load_in_8bit --automodel_kwargs [1]", "JSON object"),
        ("--precision int8", "precision"),
        ("--modeltype masked", "modeltype"),
        ("--do_sample maybe", "neither true nor false"),
        ("--do_sample True --temperature 0", "greedy"),
        ("--top_p 7", "at most 1"),
        ("--n_samples 0", "n_samples"),
        ("--limit -1", "limit"),
        ("--limit_start 164", "only 164 problems"),
        ("--save_every_k_tasks x", "invalid int"),
        ("--prompt octocoder", "prompt has no effect on humaneval"),
        ("--instruction_tokens a,b,c", "instruction_tokens has no effect on humaneval"),
        ("--load_data_path d.json", "load_data_path has no effect on humaneval"),
        ("--tasks instruct-humaneval --instruction_tokens a,b", "three texts"),
        ("--load_generations_path g.json", "do not go together"),
        ("--check_references", "do not go together"),
        ("--load_generations_intermediate_paths a b", "2 files for 1 tasks"),
        ("--peft_model ./absent", "absent"),
        ("--tasks ,", "no task"),
        ("--tasks humanevl", "did you mean humaneval"),
        ("--tasks humaneval,conala", "conala\n  fix:    pass --tasks humaneval"),
        ("--tasks ds1000-*", "ds1000-all-completion"),
        ("--temprature 1", "did you mean --temperature"),
        ("--save_gen", "ambiguous"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_work(bigcode, scripted, flags, told):
    assert told in bigcode(*flags.split(), code=2).err
    assert (scripted.loads, written()) == (0, [])


def test_scoring_needs_the_permission_and_a_task(overt_cli, scripted):
    assert "--allow_code_execution" in command(overt_cli)("--tasks", "humaneval", code=2).err
    assert "--tasks" in command(overt_cli)("--allow_code_execution", code=2).err


def test_a_temperature_beside_greedy_decoding_is_named_as_idle(bigcode, scripted):
    told = bigcode("--do_sample", "False", "--temperature", 0.2, "--top_p", 0.9).err
    assert "greedy, without temperature or top_p" in told
    assert not scripted.jobs[0].config.do_sample


def test_a_limit_of_zero_takes_all_problems(bigcode):
    bigcode("--limit", 0, "--limit_start", 160)
    assert len(read("generations_humaneval.json")) == 4


def test_the_models_file_gives_only_what_that_harness_does_not_pass(bigcode, model, scripted):
    own = {"temperature": 0.9, "top_k": 20, "prefix": "x", "repetition_penalty": 1.1}
    write_model(model, do_sample=True, max_new_tokens=2048, **own)
    told = bigcode().err
    config = scripted.jobs[0].config
    assert [getattr(config, name) for name in own] == [0.2, 0, "", 1.1]
    assert (config.max_length, config.max_new_tokens) == (512, None)
    assert "--max_new_tokens 2048" in told
    assert "sets repetition_penalty" in told


def test_a_chosen_config_lies_between_the_defaults_and_the_flags(bigcode, tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps({"temperature": 0.7, "top_p": 0.5}))
    bigcode("--generation_config", tmp_path / "mine.json", "--top_p", 0.6)
    values = [settings()[name].value for name in ("max_length", "temperature", "top_p")]
    assert values == [512, 0.7, 0.6]


def test_the_tokenizers_end_token_also_ends_a_text(bigcode, model, scripted):
    tokens = {"eos_token": "<end>", "added_tokens_decoder": {"9": {"content": "<end>"}}}
    (model / "tokenizer_config.json").write_text(json.dumps(tokens))
    bigcode("--eos", "<end>", "--use_auth_token")
    assert list(scripted.jobs[0].config.eos_token_id) == [2, 9]


def test_the_prefix_is_sent_and_is_left_out_of_the_generations(bigcode):
    bigcode("--prefix", "<| file ext=.py |>\n")
    assert next(only_run().prompts()).text.startswith("<| file ext=.py |>\nfrom typing import")
    assert read("generations_humaneval.json")[0][0].startswith("from typing import")


def test_instruction_tokens_frame_the_prompt_and_stop_the_text(bigcode, scripted):
    bigcode("--tasks", "instruct-humaneval", "--instruction_tokens", "<user>,,<assistant>\n")
    prompt = next(only_run().prompts()).text
    assert prompt.startswith("<user>Write a function has_close_elements")
    assert "<assistant>\nfrom typing import List" in prompt
    assert list(scripted.jobs[0].config.stop_strings[-2:]) == ["<user>", "<assistant>\n"]


def test_the_prompt_format_and_the_descriptions_reach_the_task(bigcode, data_dir):
    pack = ["--prompt", "octocoder", "--tasks"]
    bigcode(*pack, "humanevalexplaindescribe-python", "--output", "first")
    described = "generations_humanevalexplaindescribe-python.json"
    bigcode(*pack, "humanevalexplainsynthesize-python", "--load_data_path", described)
    prompt = next(only_run().prompts()).text
    assert prompt.startswith("Question: Write functional code in Python")
    assert read(described)[0][0] in prompt


def test_a_pattern_selects_among_the_tasks_of_that_harness_alone():
    assert choose_tasks("pal-gsm8k-*, mbp?") == [
        "pal-gsm8k-greedy",
        "pal-gsm8k-majority_voting",
        "mbpp",
    ]
    assert "multiple-mbpp-js" in task_names()
    assert choose_tasks("multiple-*js") == ["multiple-js"]
    assert choose_tasks("cruxeval-*,humanevalplus@v0.1.9") == ["cruxeval-*", "humanevalplus@v0.1.9"]


def test_each_task_of_a_pattern_gets_its_file(bigcode):
    bigcode("--tasks", "humaneval,humaneval-un*,humaneval")
    assert written() == ["generations_humaneval-unstripped.json", "generations_humaneval.json"]


def test_the_manual_lists_the_tasks_that_overt_lacks():

    section = (DOCS / "bigcode.md").read_text().split("## Tasks that Overt lacks")[1]
    patterns = re.findall(r"`(.+?)`", "".join(re.findall(r"^\|.*", section, re.M)))
    listed = {name for pattern in patterns for name in fnmatch.filter(HARNESS_TASKS, pattern)}
    assert listed == set(HARNESS_TASKS) - set(task_names())


def test_a_server_gets_the_defaults_and_is_asked_again_next_time(overt_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--tasks", "humaneval", "--limit", 1, "--generation_only", "--backend", "vllm"]
    with VllmStandIn() as server:
        bigcode = command(overt_cli, "--model", MODEL, "--base_url", server.url, *flags)
        bigcode("--max_new_tokens", 30, "--limit_start", 23)
        bigcode("--max_new_tokens", 30, "--limit_start", 23)
    sent = [(body["temperature"], body["top_p"]) for body in server.bodies if "top_p" in body]
    assert sent == [(0.2, 0.95)] * 2
    assert len(list(Path("runs").iterdir())) == 2

"""The protocols `evalplus` and `evalplus-api`, byte for byte against the evalplus package."""

import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from overt.backends.chat.template import ChatTemplate
from overt.models.spec import specify
from overt.records import Message
from overt.runs.pipeline.resolve import resolve_tasks
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Layer
from overt.tasks.answers import code_of
from overt.tasks.prompts import prompt_for
from tests.support.chat_models import real_template
from tests.support.evalplus_package import evalplus_module
from tests.support.scripted import write_model

pytestmark = pytest.mark.slow

REPLY = "    return helper()\n\ndef helper():\n    return 1\nunused = 2\n"


@pytest.fixture(params=["humaneval", "mbpp"])
def dataset(request, data_dir):
    return request.param


def ours(tmp_path, dataset, **settings):
    layers = [Layer("argument", "", settings)]
    spec = specify(write_model(tmp_path / "model"), None, layers)
    [resolved] = resolve_tasks(spec, [f"{dataset}plus"], layers)
    return resolved.task, resolved.generation


def theirs(tmp_path, dataset, task, direct):
    """Run their `run_codegen` on a model that notes its arguments and prompts."""
    codegen, seen = evalplus_module("codegen"), SimpleNamespace(prompts=[])

    def make_model(**arguments):
        seen.arguments = {k: arguments[k] for k in ("instruction_prefix", "response_prefix")}
        return SimpleNamespace(
            is_direct_completion=lambda: direct,
            codegen=lambda prompt, **_: seen.prompts.append(prompt) or [REPLY],
        )

    seen.sanitize, codegen.sanitize = codegen.sanitize, lambda solution, entrypoint: solution
    codegen.make_model, codegen.progress = make_model, MagicMock()
    codegen.progress().__enter__().track = iter
    rows = {problem.id: problem.data for problem in task.problems()}
    codegen.get_human_eval_plus = codegen.get_mbpp_plus = lambda version: rows
    path = codegen.run_codegen("model", dataset, root=str(tmp_path), greedy=True)
    with Path(path).open() as lines:
        seen.solutions = [json.loads(line)["solution"] for line in lines]
    return seen


def local_decoder(dataset, template):
    module = evalplus_module("provider.hf")
    module.AutoTokenizer.from_pretrained().chat_template = template
    return module.HuggingFaceDecoder("model", dataset)


def test_the_base_form(tmp_path, dataset):
    task, generation = ours(tmp_path, dataset, protocol="evalplus")
    seen, decoder = theirs(tmp_path, dataset, task, True), local_decoder(dataset, None)
    assert [prompt_for(task, problem, False) for problem in task.problems()] == seen.prompts
    assert list(generation.config.stop_strings) == decoder.eos
    assert generation.config.max_new_tokens == decoder.max_new_tokens
    assert not generation.config.do_sample
    for problem, solution in list(zip(task.problems(), seen.solutions, strict=True))[::20]:
        sanitized = seen.sanitize(solution, problem.data["entry_point"])
        assert code_of(task, problem, REPLY, "continuation") == sanitized


@pytest.mark.parametrize("name", ["qwen3", "llama3"])
def test_the_chat_form(tmp_path, dataset, name):
    from transformers.utils.chat_template_utils import render_jinja_template

    task, generation = ours(tmp_path, dataset, protocol="evalplus", chat=True)
    seen, source = theirs(tmp_path, dataset, task, False), real_template(name)
    tokenizer = SimpleNamespace(
        chat_template=source,
        apply_chat_template=lambda turns, tokenize: render_jinja_template(
            [turns], chat_template=source, bos_token="<s>"
        )[0][0],
    )
    make = evalplus_module("provider.utility").make_raw_chat_prompt
    template = ChatTemplate(source, {"bos_token": "<s>"})
    for problem, prompt in zip(task.problems(), seen.prompts, strict=True):
        sent = template.render(generation.finish(prompt_for(task, problem, True)), DecodeSettings())
        assert sent.text == make(prompt, **seen.arguments, tokenizer=tokenizer)
    assert list(generation.config.stop_strings) == local_decoder(dataset, source).eos


def test_the_api_form(tmp_path, dataset):
    task, generation = ours(tmp_path, dataset, protocol="evalplus-api")
    seen, module = theirs(tmp_path, dataset, task, False), evalplus_module("provider.openai")
    decoder = module.OpenAIChatDecoder("model", **seen.arguments)
    for problem, prompt in zip(task.problems(), seen.prompts, strict=True):
        decoder.codegen(prompt, do_sample=False, num_samples=1)
        sent = module.openai_request.make_auto_request.call_args.kwargs
        assert prompt_for(task, problem, True) == (Message("user", sent["message"]),)
    assert generation.decoding.chat
    assert (generation.config.max_new_tokens, generation.config.stop_strings) == (768, ())
    assert sent["max_tokens"] == 768

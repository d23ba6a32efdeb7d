import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import overt
from overt.records import Message
from tests.support.scripted import write_model
from tests.support.tiny_models import tiny_llama


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path / "model", do_sample=True, temperature=0.7, top_k=20)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return overt.Model.from_pretrained(
        tiny_llama(tmp_path_factory.mktemp("tiny")), max_new_tokens=8
    )


def test_every_public_name_exists():
    assert [name for name in overt.__all__ if getattr(overt, name).__name__ != name] == []


def test_loading_logs_every_setting_once_and_generating_nothing(folder, scripted, caplog):
    model = overt.Model.from_pretrained(folder)
    (message,) = caplog.messages
    assert all(name in message for name in model.explain())
    assert "model (generation_config.json)" in message
    model.generate("a", temperature=0.1)
    assert caplog.messages == [message]


@pytest.mark.parametrize(
    ("setup", "times"),
    [
        ("", 1),
        ("logging.basicConfig()", 1),
        ("logging.getLogger('overt').setLevel(logging.WARNING)", 0),
    ],
)
def test_the_log_is_visible_once_until_it_is_silenced(setup, times):
    code = f"import logging\n{setup}\nimport overt\nlogging.getLogger('overt.runs').info('hello')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stderr.count("hello") == times


def test_a_wrong_argument_is_refused_before_the_model_loads(folder, scripted):
    with pytest.raises(overt.ConfigError, match="did you mean temperature"):
        overt.Model.from_pretrained(folder, temp=0.2)
    assert scripted.loads == 0


def test_a_config_chosen_for_one_call_replaces_the_loaded_one(folder, scripted):
    model = overt.Model.from_pretrained(folder, top_p=0.5, seed=4)
    model.generate("a", generation_config=overt.GenerationConfig(max_new_tokens=3))
    (job,) = scripted.jobs
    assert job.config == overt.GenerationConfig(max_new_tokens=3, eos_token_id=2)
    assert (job.decoding.seed, model.generation_config.top_p) == (4, 0.5)


def test_prefix_and_system_prompt_reach_the_backend(folder, scripted):
    model = overt.Model.from_pretrained(folder, prefix="Q: ")
    (reply,) = model.generate("a", chat=True, system_prompt="Be brief")
    model.generate(["a", [{"role": "user", "content": "b"}]])
    assert reply.form == "reply"
    assert [request.prompt for request in scripted.requests] == [
        (Message("system", "Be brief"), Message("user", "Q: a")),
        "Q: a",
        (Message("user", "Q: b"),),
    ]


@pytest.mark.parametrize("prompt", [None, 7, b"a", [7], [[]], [{"text": "a"}], {"role": "user"}])
def test_what_is_no_prompt_is_refused(folder, scripted, prompt):
    with pytest.raises(overt.InputError, match=r"is (not a prompt|no conversation|no message)"):
        overt.Model.from_pretrained(folder).generate(prompt)


def test_a_prompt_that_does_not_fit_is_never_cut(tiny, caplog):
    with pytest.raises(overt.InputError, match=r"prompt 1 has 6\d\d tokens"):
        tiny.generate("x" * 600, max_length=512)
    short, long = tiny.generate(["x", "x" * 600], max_length=9)
    assert (bool(short.text), long.text, long.finish_reason) == (True, "", "context")
    assert "prompt 2 has" in caplog.text


def test_a_sample_depends_on_its_prompt_its_number_and_the_seed(tiny):
    def texts(prompt, **settings):
        return [c.text for c in tiny.generate(prompt, temperature=5, **settings)]

    a0, a1, b0, _ = texts(["a", "b"], n_samples=2)
    assert texts("a", num_return_sequences=2) == [a0, a1]
    assert texts("b") == [b0]
    assert len({a0, a1, texts(["a", "a"])[1], *texts("a", seed=1)}) == 4


def test_threads_do_not_see_each_others_arguments(tiny):
    def text(length):
        return tiny.generate("def", max_new_tokens=length, temperature=length)[0].text

    before = json.dumps(tiny.explain().to_json())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text, range(1, 9))) == list(map(text, range(1, 9)))
    assert json.dumps(tiny.explain().to_json()) == before
    assert tiny.generation_config.max_new_tokens == 8


def test_streamed_pieces_make_up_the_text(tiny):
    pieces = []
    (completion,) = tiny.generate("def", on_text=pieces.append)
    assert "".join(pieces) == completion.text != ""

"""Chat and reasoning models through the command line."""

import json
import time

import pytest

import overt
from overt import Model, Run
from tests.support.chat_models import TURNS, talking_model

RIGHT, WRONG = (f"def add(a, b):\n    return a {sign} b\n" for sign in "+-")
RIGHT_DRAFT, WRONG_DRAFT = (f"Try:\n```python\n{code}```\n" for code in (RIGHT, WRONG))
OPENS = TURNS + "<think>\n{{ '' }}"
DATED = "Today is {{ strftime_now('%d %b %Y') }}\n" + TURNS


@pytest.fixture
def run(overt_cli, cases, tmp_path):
    def run(*flags, output="run", code=0):
        task, folder = cases / "add-task.jsonl", tmp_path / output
        model = ("--model", tmp_path / "model", "--chat")
        result = overt_cli("run", *model, "--tasks", task, "--output", folder, *flags)
        assert result.code == code, result.err
        return (Run(folder) if code == 0 else None), " ".join((result.out + result.err).split())

    return run


@pytest.fixture
def talk(tmp_path):
    return lambda *args, **options: talking_model(tmp_path / "model", *args, **options)


@pytest.fixture
def zone(monkeypatch):
    """Sets the time zone. The zones AAA12 and BBB-14 never share a date."""

    def change(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield change
    monkeypatch.undo()
    time.tzset()


def statuses(run):
    return [verdict.status for verdict in run.verdicts()]


def test_a_draft_in_unfinished_reasoning_is_no_answer(run, talk):
    talk([RIGHT_DRAFT, "But wait, ", "no. ", "</think>", WRONG], OPENS)
    stored, printed = run("--max_new_tokens", 2)
    [completion] = stored.completions()
    assert statuses(stored) == ["failed"]
    assert (completion.text, completion.reasoning) == ("", f"{RIGHT_DRAFT}But wait,")
    assert "1 of 1 sample ran out of tokens while still reasoning" in printed
    assert "--thinking_budget" in printed
    tokens = {"prompt": completion.prompt_tokens, "completion": 2, "reasoning": 2}
    assert json.loads((stored.path / "summary.json").read_text())["tokens"] == tokens

    # The release stored such a reply whole.
    path = stored.path / "completions.jsonl"
    row = {k: v for k, v in json.loads(path.read_text()).items() if "reasoning" not in k}
    path.write_text(json.dumps({**row, "text": RIGHT_DRAFT}) + "\n")
    record = json.loads((stored.path / "run.json").read_text())
    (stored.path / "run.json").write_text(json.dumps(record | {"format": 1}))
    assert statuses(overt.score(stored.path)) == ["failed"]


@pytest.mark.slow
def test_marks_that_are_special_tokens(run, talk, overt_cli):
    model = talk(["[THINK]", WRONG_DRAFT, "[/THINK]", RIGHT], special=["[THINK]", "[/THINK]"])
    assert statuses(run("--stop_strings", "```")[0]) == ["passed"]
    printed = overt_cli("generate", "Hi", "--model", model, "--chat")
    assert (printed.out, WRONG_DRAFT in printed.err) == (f"{RIGHT}\n", True)
    row = json.loads(overt_cli("generate", "Hi", "--model", model, "--chat", "--json").out)
    assert (row["reasoning"], row["reasoning_tokens"]) == (WRONG_DRAFT.strip(), 1)
    assert overt_cli("generate", "Hi", "--model", model).out == f"{WRONG_DRAFT}{RIGHT}\n"


def test_a_terminal_shows_the_reasoning_as_it_comes(talk, overt_cli, monkeypatch):
    model = talk(["hm ", "</think>", RIGHT], OPENS)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    printed = overt_cli("generate", "Hi", "--model", model, "--chat")
    assert printed.out == f"{RIGHT}\n"
    assert printed.err.endswith("Reasoning:\nhm \n\n")


def test_the_thinking_budget_makes_the_model_answer(run, talk):
    marks = ["[THINK]", "[/THINK]"]
    path = talk([marks[0], "hm ", marks[1], RIGHT], special=marks, jumps=[("hm ", "hm ")])
    stored, _ = run("--thinking_budget", 37, "--n_samples", 2, "--temperature", 0.1)
    assert statuses(stored) == ["passed"] * 2
    assert stored.summary["tokens"]["reasoning"] == 2 * 37
    pieces = []
    with Model.from_pretrained(path, chat=True) as model:
        [reply] = model.generate("Hi", thinking_budget=0, on_text=pieces.append)
    assert (reply.text, reply.reasoning, "".join(pieces)) == (RIGHT, "", RIGHT)


@pytest.mark.slow
def test_a_reply_ends_with_its_turn(run, talk):
    talk([RIGHT, "<|im_end|>", WRONG_DRAFT], special=["<|im_end|>"], eos_token="<|im_end|>")
    stored, _ = run()
    assert statuses(stored) == ["passed"]
    assert len(stored.record.settings["eos_token_id"].value) == 2


def test_variables_reach_the_template(run, talk, overt_cli):
    model = talk([RIGHT], TURNS + "{% if enable_thinking is false %}<think></think>{% endif %}")
    stored, printed = run(
        "--chat_template_kwargs", '{"enable_thinking": false}', "--generation_only"
    )
    assert next(stored.prompts()).text.endswith("<think></think>")
    assert stored.record.settings["chat_template_kwargs"].value == {"enable_thinking": False}
    assert "the template reads enable_thinking=false" in printed
    assert (
        "left to the template: enable_thinking" in overt_cli("config", "show", model, "--chat").out
    )
    assert "never reads" in run("--chat_template_kwargs", '{"x": 1}', output="other", code=2)[1]
    plain = overt_cli("generate", "Hi", "--model", model, "--reasoning_effort", "low")
    assert (plain.code, "pass --chat" in plain.err) == (2, True)


def test_a_run_keeps_its_date(run, talk, zone):
    talk([RIGHT], DATED)
    zone("AAA12")
    first, _ = run("--generation_only")
    zone("BBB-14")
    resumed, _ = run("--generation_only", "--n_samples", 2)
    assert resumed.record.settings["template_date"] == first.record.settings["template_date"]
    assert len(list(resumed.completions())) == 2


@pytest.mark.slow
def test_a_date_can_be_given(run, talk):
    talk([RIGHT], DATED)
    stored, _ = run("--generation_only", "--template_date", "2025-03-04")
    assert "04 Mar 2025" in next(stored.prompts()).text
    assert "not a date" in run("--template_date", "4 March", output="other", code=2)[1]


@pytest.mark.slow
def test_a_date_that_is_not_read_is_no_difference(run, talk, zone):
    talk([RIGHT])
    zone("AAA12")
    first, _ = run("--generation_only")
    zone("BBB-14")
    assert run("--generation_only", output="later")[0].record.settings == first.record.settings


def test_a_dropped_system_prompt_is_refused(run, talk):
    talk([RIGHT], TURNS.replace("in messages", "in messages if m.role == 'user'"))
    assert "leaves out the system prompt" in run("--system_prompt", "Be brief.", code=2)[1]


def test_a_conversation_is_continued(talk):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "First "}]
    with Model.from_pretrained(talk(["First ", "second ", "third."])) as model:
        assert model.generate(turns)[0].text == "second third."


@pytest.mark.parametrize(
    ("start", "end"), [("analysis", "assistantfinal"), ("<|channel>thought\n", "<channel|>")]
)
@pytest.mark.slow
def test_imported_channels(overt_cli, cases, tmp_path, start, end):
    replies = [start + WRONG_DRAFT + end + RIGHT, start + RIGHT_DRAFT + "and yet"]
    samples, output = tmp_path / "samples.jsonl", tmp_path / "run"
    samples.write_text(
        "\n".join(json.dumps({"task_id": "add/0", "completion": r}) for r in replies)
    )
    overt_cli("score", samples, "--chat", "--tasks", cases / "add-task.jsonl", "--output", output)
    passed = {verdict.sample: verdict.status == "passed" for verdict in Run(output).verdicts()}
    assert passed == {0: True, 1: False}

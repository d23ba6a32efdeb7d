"""Protocols, templates, prefills and extractors through the commands that use them."""

import json

import pytest

import overt
from overt import Run
from overt.records import Message
from overt.tasks.protocols.protocol import load_protocol
from tests.support.scripted import write_model, write_task

FENCE = "Sure:\n```python\n"
RIGHT = "def add(a):\n    return a + 0\n"
TWO_TRIES = f"def add(a):\n    return None\n{RIGHT}"
"""EvalPlus keeps the first definition, and Python the last."""


@pytest.fixture
def work(overt_cli, scripted, tmp_path, monkeypatch):
    """Runs a command in a folder that holds `model` and the task `add.jsonl`."""
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model")
    write_task(tmp_path / "add.jsonl", 3)

    def work(line, *more, code=0):
        words = line.replace("NEW", "--model model --tasks add.jsonl").split()
        result = overt_cli(*words, *more)
        assert result.code == code, result.err
        work.out = result.out
        return " ".join((result.out + result.err).split())

    return work


@pytest.fixture
def say(scripted):
    def say(text):
        scripted._text = lambda *_: text

    return say


def settings(folder, task="add"):
    return Run(folder).record.settings_of(task)


def prompts(folder):
    return [prompt.text for prompt in Run(folder).prompts()]


def passed(folder):
    return sorted(v.problem_id for v in Run(folder).verdicts() if v.status == "passed")


def test_a_protocol_ranks_between_the_task_and_a_file(work, tmp_path):
    (tmp_path / "gen.json").write_text('{"top_p": 0.5, "temperature": 0.3}')
    work("config show NEW --protocol evalplus --generation_config gen.json --json --top_p 0.9")
    shown = json.loads(work.out)["settings"]
    sources = {name: shown[name]["source"] for name in ("timeout", "max_new_tokens", "temperature")}
    assert sources == {"timeout": "task", "max_new_tokens": "protocol", "temperature": "file"}
    assert (shown["top_p"]["value"], shown["do_sample"]["value"]) == (0.9, True)
    assert "768 protocol (evalplus)" in work("config show model --protocol evalplus")


def test_config_diff_takes_protocols(work):
    work("config diff evalplus evalplus-api --chat --json")
    assert {"prefill", "prompt_template"} < json.loads(work.out)["differences"].keys()
    assert "B: 768 (protocol evalplus)" in work("config diff --model model evalplus")


def test_config_diff_says_what_it_leaves_out_and_takes_a_task(work, tmp_path):
    (tmp_path / "p.yaml").write_text("protocol: evalplus\nfor_tasks: {mbpp: {seed: 7}}")
    told = work("config diff evalplus p.yaml")
    assert all(words in told for words in ("same settings", "Pass --chat", "Pass --tasks"))
    told = work("config diff evalplus p.yaml --chat --tasks mbpp")
    assert "seed 0 (default)" in told.replace("A: ", "")
    assert "Pass --" not in told
    assert "neither is one" in work("config diff greedy none --tasks mbpp", code=2)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("stop_strings: ['\\ndef']", 'write "\\ndef", with double quotes'),
        ("prefill: “def”", "prefill stands in curly quotes"),
        ("for_tasks: {Add: {seed: 1}}", "for_tasks names Add, so it does not hold for add"),
    ],
)
def test_a_slip_that_is_still_valid_gets_one_warning(work, tmp_path, text, warning):
    (tmp_path / "p.yaml").write_text(text)
    assert work("run NEW --protocol p.yaml --generation_only").count(warning) == 1
    assert work("tasks add.jsonl --protocol p.yaml").count(warning) == 1


def test_a_template_that_finds_no_examples_gets_a_warning(work):
    template = "{{ examples | join }}{{ prompt }}"
    assert "add has none; pass --examples" in work("tasks add.jsonl --prompt_template", template)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.yaml", "\ufefftemperature: 0.2\r\nn_samples: 2\r\nchat:\r\n  system_prompt: Hi\r\n"),
        ("p.yml", "tasks: mbpp, add\ntemperature: 2e-1\nn_samples: 2\nsystem_prompt: Hi"),
        ("p.toml", 'temperature = 0.2\nn_samples = 2\n[chat]\nsystem_prompt = "Hi"'),
        ("p.json", '{"temperature": 0.2, "n_samples": 2, "chat": true, "system_prompt": "Hi"}'),
    ],
)
def test_a_file_of_settings_is_a_protocol(work, scripted, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    work(f"run NEW --chat --protocol {name} --generation_only --output run")
    [job] = scripted.jobs
    assert (job.config.do_sample, len(scripted.made)) == (True, 6)
    assert scripted.requests[0].prompt[0] == Message("system", "Hi")
    assert settings("run")["temperature"].where == f"protocol ({tmp_path / name})"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "the protocol is empty"),
        ("chat: {prefil: a}", "did you mean prefill?"),
        ("base: {max_new_tokens: -1}", "max_new_tokens is -1"),
        ("sandbox: none", "a protocol cannot set sandbox"),
        ("trust_remote_code: true", "a protocol cannot set trust_remote_code"),
        ("tasks: [mbpp]", "does not suit add: it is for mbpp"),
        ("name: mine", "fix: remove it"),
        ("prompt_template: {{ prompt }}", "quote any text that starts with {"),
        ("prompt_template: Task: {{ prompt }}", "or holds a colon"),
        ("prompt_template: ### Task {{ prompt }}", "# starts a comment"),
        ("chat:\n\tprefill: a", "indent with spaces"),
        ("fim_tokens: [a, b, c]", "has no effect on add"),
        ("base: false", "pass --chat"),
        ("for_tasks: [a]", "for_tasks is"),
        ("protocol: [a]", "one to build on"),
        ("extractor: mine", "one of default, evalplus"),
        ("examples: [{a: 1}]", "no template uses it"),
        ("prompt_template: '{prompt}'", "write {{ prompt }}"),
        ("prompt_template: add.jsonl", "must be the template itself"),
        ("prompt_template: '{{ prompt'", "not valid Jinja on its line 1"),
        ("prompt_template: '{% if 0 %}{{ promt }}{% endif %}'", "did you mean prompt?"),
        ("prefill: '{{ prompt.__class__ }}'", "problem add/0: prefill cannot be rendered"),
    ],
)
def test_a_bad_protocol_is_refused_before_the_model_loads(
    work, scripted, tmp_path, text, complaint
):
    (tmp_path / "p.yaml").write_text(text)
    assert complaint in work("run NEW --protocol p.yaml --output run", code=2)
    assert scripted.loads == 0


def test_a_wrong_name_task_or_language_is_refused(work):
    assert "did you mean evalplus?" in work("run NEW --protocol evalplsu", code=2)
    assert "goes in --prompt_template" in work("run NEW --prompt {{prompt}}", code=2)
    show = "config show model --tasks"
    assert "does not suit cruxeval" in work(f"{show} cruxeval* --protocol evalplus", code=2)
    assert "reads only Python" in work(f"{show} multiple-js --extractor evalplus", code=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "CPU"),
        ("{{ prompt * 10**9 }}", "limit of memory"),
        ("{{ prompt * 10**5 }}", "limit of 2,000,000 characters"),
        ("{% include 'add.jsonl' %}", "cannot be rendered"),
        ("{{ " + "(" * 5000, "nested too deeply"),
    ],
)
def test_a_template_has_limits(work, template, complaint):
    assert complaint in work("tasks add.jsonl --prompt_template", template, code=2)


def test_a_template_with_examples_and_a_prefill_is_sent_as_written(work, say):
    say(" + 0\n")
    template = "{% for e in examples %}# {{ e.q }}\n{% endfor %}{{ prompt }}"
    flags = ("--prompt_template", template, "--examples", '[{"q": "<a>"}]')
    work("run NEW --output run", *flags, "--prefill", "    return a")
    assert prompts("run")[0] == '# <a>\ndef add(a):\n    """Add 0."""\n    return a'
    assert passed("run") == ["add/0"]


@pytest.mark.parametrize("extractor", ["default", "evalplus", "livecodebench", "ds1000"])
def test_the_extractor_sees_a_prefill_that_is_not_stored(work, scripted, say, extractor):
    say(" return a + 0")
    prefill = FENCE + "def add(a):\n   "
    work(f"run NEW --chat --extractor {extractor} --output run --prefill", prefill)
    assert scripted.requests[0].prompt[-1] == Message("assistant", prefill)
    assert {c.text for c in Run("run").completions()} == {" return a + 0"}
    assert passed("run") == ["add/0"]


@pytest.mark.parametrize("fate", ["changed", "gone"])
@pytest.mark.slow
def test_a_stored_run_outlives_its_protocol_file(work, say, tmp_path, fate):
    file = tmp_path / "p.json"
    values = {"chat": True, "prompt_template": "Go", "prefill": FENCE + "def add", "top_k": 5}
    file.write_text(json.dumps(values))
    say("(a):\n    return a + 1\n")
    command = "run NEW --protocol p.json --output run"
    work(command, "--limit", 1)
    file.write_text('{"prefill": "x"}') if fate == "changed" else file.unlink()
    assert "goes on with the values that it stored" in work(command)
    assert "3 of 3 samples identical" in work("run --like run --output again")
    work("score run --output copy")
    assert prompts("run") == prompts("again") == [f"Go|{FENCE}def add"] * 3
    assert passed("run") == passed("again") == passed("copy") == ["add/1"]
    assert settings("again")["top_k"].source == "protocol"
    assert settings("again")["do_sample"].value
    work("export run --format evalplus --output out.jsonl")
    assert '"def add(a):' in (tmp_path / "out.jsonl").read_text()


def test_like_reads_a_protocol_anew_for_another_form_or_name(work, tmp_path):
    work("run NEW --protocol evalplus --generation_only --output base")
    work("run --like base --chat --generation_only --output chat")
    assert prompts("chat")[0].endswith("corresponding tests:\n```python\n")
    work("run --like chat --protocol evalplus-api --generation_only --output api")
    assert prompts("api")[0].endswith('"""\n```')
    assert settings("api")["stop_strings"].value == []


def test_a_stored_run_is_scored_again_with_another_extractor(work, say):
    say(f"{FENCE}{TWO_TRIES}```")
    work("run NEW --chat --limit 1 --output run")
    assert passed("run") == ["add/0"]
    work("score run --protocol evalplus")
    assert (passed("run"), settings("run")["prefill"].value) == ([], None)
    work("score run")
    assert (passed("run"), settings("run")["extractor"].source) == ([], "protocol")
    work("score run --extractor livecodebench")
    assert passed("run") == ["add/0"]
    assert "were written with null" in work("score run --prefill x", code=2)


def test_another_task_reads_a_runs_replies_as_the_run_did(work, say, tmp_path):
    say("(a):\n    return a + 1\n")
    write_task(tmp_path / "more.jsonl", 4)
    work("run NEW --chat --generation_only --output run --prefill", FENCE + "def add")
    work("score run --tasks more.jsonl --output more")
    work("score more")
    assert passed("more") == ["add/1"]


def test_imported_samples_and_a_judge_honour_the_extractor(work):
    rows = [{"task_id": "add/0", "solution": f"Here it is:\n{RIGHT}That is all."}]
    assert passed(overt.score(rows, "add.jsonl", protocol="evalplus", output="run")) == ["add/0"]
    with overt.Judge("add.jsonl", protocol="evalplus-api") as judge:
        assert judge.reward([RIGHT, TWO_TRIES], [0, 0]) == [1.0, 0.0]


@pytest.mark.slow
def test_attribution_names_the_part_that_moved_the_score(work, say):
    say(f"{FENCE}{TWO_TRIES}```")
    work("run NEW --chat --extractor livecodebench --output a")
    work("run NEW --chat --protocol evalplus --output b")
    assert "through" in work("compare a b")
    assert work("compare a b --attribute").count("num_beams=1") == 1
    [task] = overt.compare("a", "b", attribute=True).tasks
    moved = {c.name: c.scores["pass@1"].difference for c in task.attribution.causes}
    assert moved.pop("extractor") == pytest.approx(-1 / 3)
    assert {"prefill", "prompt_template", "stop_strings", "max_new_tokens"} <= moved.keys()
    assert not {"protocol", "strip_prompt"} & moved.keys()
    assert not any(moved.values())


def test_a_tasks_own_protocol_leaves_sampling_to_the_model(work, monkeypatch, tmp_path):
    evalplus = load_protocol("evalplus")
    monkeypatch.setattr("overt.tasks.protocols.layers.default_protocol", lambda task: evalplus)
    write_model(tmp_path / "model", do_sample=True)
    work("run NEW --chat --generation_only --output run")
    stored = settings("run")
    assert (stored["prefill"].source, stored["top_p"].source) == ("task", "default")
    assert (stored["do_sample"].value, stored["do_sample"].source) == (True, "model")


def test_the_tasks_command_lists_protocols_and_shows_their_prompts(work, tmp_path):
    assert "evalplus-api EvalPlus's leaderboard" in work("tasks")
    (tmp_path / "p.yaml").write_text("protocol: evalplus\nsystem_prompt: Hi")
    work("tasks add.jsonl --protocol p.yaml --chat --problem 2 --json")
    shown = json.loads(work.out)
    assert [turn["role"] for turn in shown["prompt"]] == ["system", "user", "assistant"]
    assert "Add 2." in shown["prompt"][1]["content"]
    assert "evalplus" in shown["protocols"]
    work("tasks add.jsonl --protocol p.yaml --chat --system_prompt Mine --prefix So: --json")
    system, user, _ = json.loads(work.out)["prompt"]
    assert (system["content"], user["content"][:9]) == ("Mine", "So:Please")


def test_problems_are_picked_by_id(work):
    assert "Partial: this score covers 2 of" in work("run NEW --problems add/2,0,2, --output run")
    assert Run("run").record.tasks["add"].problem_ids == ("add/0", "add/2")
    work("run --like run --problems 1 --generation_only --output other")
    assert Run("other").record.tasks["add"].problem_ids == ("add/1",)
    assert passed(overt.score("run", problems=[2], output="part")) == ["add/2"]
    assert "only as a whole" in work("score run --problems 2", code=2)
    assert "'add/9', which add does not have" in work("run NEW --problems 1,add/9", code=2)


def test_each_of_several_tasks_takes_its_own_ids(work, tmp_path):
    rows = (tmp_path / "add.jsonl").read_text()
    (tmp_path / "sum.jsonl").write_text(rows.replace("add/", "sum/"))
    both = "run NEW --tasks sum.jsonl --generation_only --output run --problems"
    assert "names no problem of sum" in work(both, "add/1", code=2)
    work(both, "add/1,sum/2")
    assert [t.problem_ids for t in Run("run").record.tasks.values()] == [("add/1",), ("sum/2",)]


@pytest.mark.parametrize(
    ("flag", "template", "leaked"),
    [
        ("--prompt_template", "{{ prompt }}{{ canonical_solution }}", "canonical_solution"),
        ("--prefill", "{{ test }}", "test"),
        ("--prompt_template", "# {{ test | length }} characters of tests\n{{ prompt }}", None),
    ],
)
def test_a_template_that_gives_the_answer_away_gets_a_warning(work, flag, template, leaked):
    told = work("run NEW --generation_only --output run", flag, template)
    assert told.count(f"{flag[2:]} shows the model {leaked or ''}") == bool(leaked)

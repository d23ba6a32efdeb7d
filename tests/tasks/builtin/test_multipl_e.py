import json

import pytest

from overt.errors import InputError
from overt.sandbox.scorer import LocalScorer
from overt.tasks.builtin.multipl_e.data import SHA256, TRANSLATIONS
from overt.tasks.extraction.other_languages import _parse
from overt.tasks.extraction.other_source import SYNTAX
from overt.tasks.prompts import prompt_for
from overt.tasks.registry import load_tasks
from tests.support.language_replies import ADD, as_reply
from tests.support.multiple_solutions import EXIT_IMPORTS, EXITS, PROBLEMS, RIGHT, continuation
from tests.support.toolchains import judge, needs, other_than

pytestmark = pytest.mark.usefixtures("data_dir")


@pytest.fixture(scope="module")
def sandbox():
    with LocalScorer() as box:
        yield box


def load(name):
    return load_tasks([name], [])[0]


def program(task, problem_id, text, form="continuation"):
    problem = task.find(problem_id)
    return task.program(problem, task.code(problem, text, form))


@pytest.fixture(scope="module")
def tasks():
    """Those whose file is in the data folder."""
    return [
        task
        for task in load_tasks(["multiple-*"], [])
        if task.file.local_copy(task.settings.data_dir)
    ]


def test_the_prompt_is_stripped_and_the_stop_strings_are_those_of_every_row(tasks):
    assert len(tasks) > len(TRANSLATIONS)
    for task in tasks:
        for problem in task.problems():
            assert task.stop_strings == (*problem.data["stop_tokens"], "<file_sep>")
            if task.name not in ("multiple-cs", "multiple-jl"):
                assert prompt_for(task, problem, chat=False) == problem.data["prompt"].strip()


def open_function(prompt, language):
    syntax = SYNTAX[language]
    return _parse(prompt, syntax, None).members[-1].named(syntax.function)


@pytest.mark.slow
def test_every_prompt_leaves_open_a_function_that_the_tests_call(tasks):
    for task in tasks:
        for problem in task.problems():
            prompt = task.prompt(problem)
            name = task.entry_point(problem) or open_function(prompt, task.language)
            calling = prompt if task.language == "elixir" else problem.data["tests"]
            assert f"{name}" in calling, (task.name, problem.id)


def test_there_are_no_references():
    task = load("multiple-js")
    with pytest.raises(InputError, match="multiple-js"):
        task.reference(task.problems()[0])


@pytest.mark.slow
@pytest.mark.parametrize("key", TRANSLATIONS)
def test_right_answers_pass_and_no_others(sandbox, key):
    task = load(f"multiple-{key}")
    needs(task.language)
    add = PROBLEMS[0]
    right = {
        name: program(task, name, continuation(key, body))
        for name, body in zip(PROBLEMS, RIGHT[key], strict=True)
    }
    right["reply"] = program(task, add, as_reply(ADD[key], task.language), "reply")
    failing = other_than("passed", judge(sandbox, right))
    assert set(failing) == set(right) & set(task.broken_references), failing

    leaving = task.code(task.find(add), continuation(key, EXITS[key]), "continuation")
    wrong = {
        "failed": program(task, add, continuation(key, RIGHT[key][0].replace("+", "-"))),
        "syntax": program(task, add, continuation(key, RIGHT[key][0] + " ) ] ,")),
        "exited": program(task, add, leaving.replace(*EXIT_IMPORTS.get(key, ("", ""))), "solution"),
    }
    outcomes = judge(sandbox, {**wrong, "empty": program(task, add, "")})
    assert outcomes.pop("empty").status != "passed"
    assert {k: (o.status, o.output) for k, o in outcomes.items() if o.status != k} == {}


@pytest.mark.slow
@pytest.mark.parametrize("key", [s.removeprefix("mbpp-") for s in SHA256 if s.startswith("mbpp")])
def test_an_mbpp_answer_passes(sandbox, key):
    task = load(f"multiple-mbpp-{key}")
    if not task.file.local_copy(task.settings.data_dir):
        pytest.skip(f"the data folder lacks {task.file.path}")
    bodies = {"sh": "echo $(($1 * 4))", "php": "return $a * 4;", "pl": "return $a * 4;"}
    text = continuation(key, bodies.get(key, "return a * 4;"))
    right = program(task, "mbpp_17_square_perimeter", text)
    assert other_than("passed", judge(sandbox, {key: right})) == {}


@pytest.mark.parametrize(
    ("text", "form", "status"),
    [
        ("echo $(($1 + $2))", "completion", "passed"),
        ("echo $(($1 + $2))\n}\n", "completion", "passed"),
        ("add() { echo $(($1 + $2)); }", "solution", "passed"),
        ("```\necho $(($1 + $2))\n```", "reply", "passed"),
        ("Sure.\nadd() {\n  echo $(($1 + $2))\n}\nThat's all.", "reply", "passed"),
        ("", "reply", "syntax"),
        # The stop string misses an indented brace, so the benchmark closes the function twice.
        ("\n  echo $(($1 + $2))\n  }", "continuation", "syntax"),
    ],
)
def test_a_sample_may_close_the_function_that_the_tests_would(sandbox, text, form, status):
    candidate = program(load("multiple-sh"), PROBLEMS[0], text, form)
    assert other_than(status, judge(sandbox, {text: candidate})) == {}


def test_samples_from_a_file_are_scored(overt_cli, tmp_path):
    samples = tmp_path / "samples.jsonl"
    rows = [{"task_id": "HumanEval/53", "completion": f"echo $(($1 {s} $2))"} for s in "+-"]
    samples.write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = overt_cli("score", samples, "--tasks", "multiple-sh", "--output", tmp_path / "run")
    assert result.code == 0, result.err
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["tasks"]["multiple-sh"]["pass@1"] == 0.5


@pytest.mark.parametrize("script", ["exit 1", "echo v20.1.0", "echo v20.1.0; [ $1 != main.js ]"])
def test_a_broken_node_gives_an_error_and_no_score(overt_cli, tmp_path, monkeypatch, script):
    (tmp_path / "node").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "node").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    samples = tmp_path / "samples.jsonl"
    samples.write_text(json.dumps({"task_id": "HumanEval/53", "completion": "return x + y }"}))
    result = overt_cli("score", samples, "--tasks", "multiple-js", "--output", tmp_path / "run")
    assert (result.code, result.out) == (1, "")
    assert "does not work" in result.err
    assert "apt install nodejs" in result.err
    assert not (tmp_path / "run" / "summary.json").exists()


def test_every_julia_docstring_ends_with_three_quotation_marks(data_dir):
    task = load("multiple-jl")
    prompts = {problem.id: task.prompt(problem) for problem in task.problems()}
    repaired = [p.id for p in task.problems() if prompts[p.id] != p.data["prompt"]]
    assert len(repaired) == 25
    assert not [id for id, prompt in prompts.items() if '""""\nfunction' in prompt]
    assert len(task.broken_references) == 3

"""Sweeps whose file has `runs:` or `for_tasks:`."""

import json
import shutil
from pathlib import Path

import pytest

import overt
from overt.backends.registry import open_backend
from tests.support.agents import AgentStandIn, bash
from tests.support.instances import FIX, SUBMIT, write_instances
from tests.support.scripted import write_task
from tests.support.stand_ins import MODEL, OpenAIStandIn
from tests.support.sweeps import checkpoint, table

RELEASED = Path(__file__).parents[2] / "released"
TWO = "tasks: add.jsonl\nruns: [{name: A, model: a}, {name: B, model: b}]\n"


def text(**content):
    return json.dumps({"tasks": "add.jsonl", "generation_only": True, **content})


def hosted(name, server, **settings):
    address = {"backend": "openai", "base_url": server.url, "generation_config": "none"}
    return {"name": name, "model": MODEL, **address, **settings}


def in_force(*names):
    """By the run's name and the task, the values of the settings `names`."""
    found = {}
    for cell in json.loads(Path("out/sweep.json").read_text())["cells"]:
        settings = overt.Run(Path("out", cell["folder"])).record.settings_of(cell["task"])
        found[cell["name"], cell["task"]] = [settings[name].value for name in names]
    return found


@pytest.fixture
def more(work):
    write_task(work / "more.jsonl", problems=1)
    return ["add.jsonl", "more.jsonl"]


@pytest.mark.slow
def test_each_task_has_its_protocol_and_each_model_is_loaded_once(models, sweep, overt_cli, more):
    runs = [
        {"name": "Ours", "model": "a"},
        {"name": "Base", "model": "b", "max_new_tokens": None},
        {"name": "Long", "model": "a", "for_tasks": {"m*": {"max_new_tokens": 99}}},
    ]
    by_task = {"add": {"protocol": "evalplus"}, "more.jsonl": {"max_new_tokens": 7}}
    result = sweep(text(tasks=more, generation_only=False, runs=runs, for_tasks=by_task))
    assert (result.code, models.loaded) == (0, ["a", "b"]), result.err
    assert in_force("protocol", "max_new_tokens") == {
        **{(name, "add"): ["evalplus", 768] for name in ("Ours", "Base", "Long")},
        ("Ours", "more"): [None, 7],
        ("Base", "more"): [None, 512],
        ("Long", "more"): [None, 99],
    }
    budget = overt.Run("out/name=Ours,tasks=more.jsonl").record.settings["max_new_tokens"]
    assert budget.origin == "grid.yaml, for_tasks more.jsonl"
    rows = table(overt_cli, "out")
    assert [(r["name"], r["mean pass@1"]) for r in rows] == [(r["name"], "0.75") for r in runs]


def test_runs_are_crossed_with_the_grid_and_named_by_default(models, sweep, overt_cli, work):
    checkpoint(work / "ck/step-10"), checkpoint(work / "ck/step-9")
    runs = [{"name": "RL", "model": "ck/step-*"}, {"model": "a"}, {"model": "a", "prefix": "#"}]
    assert sweep(text(runs=runs, grid={"limit": [1, 2]})).code == 0
    assert [(row["name"], row["limit"]) for row in table(overt_cli, "out")] == [
        (name, limit) for name in ("RL step-9", "RL step-10", "a", "a prefix=#") for limit in "12"
    ]


def test_a_form_holds_for_the_runs_that_have_it(models, sweep):
    forms = {"add": {"base": {"max_new_tokens": 5}, "chat": {"max_new_tokens": 6}}}
    Path("talk.yaml").write_text("chat: true")
    runs = [
        {"name": "base"},
        {"name": "chat", "chat": True},
        {"name": "p", "protocol": "talk.yaml"},
    ]
    assert sweep(text(model="a", runs=runs, for_tasks=forms)).code == 0
    assert list(in_force("max_new_tokens").values()) == [[5], [6], [6]]


@pytest.mark.slow
def test_an_edited_file_runs_only_what_is_new(models, sweep, overt_cli, more):
    def generates(*runs, flags=(), **content):
        models.made.clear()
        result = sweep(text(runs=runs, **content), *flags)
        assert result.code == 0, result.err
        return len(models.made)

    a, b = {"name": "A", "model": "a"}, {"name": "B", "model": "b"}
    assert sweep(text(grid={"model": ["a"]}, tasks="add.jsonl")).code == 0
    assert generates(a, b) == 2
    models.loaded.clear()
    assert (generates(b | {"name": "A"}, a | {"name": "B"}), models.loaded) == (0, [])
    rows = table(overt_cli, "out", "--rows", "name,model")
    assert [(row["name"], row["model"]) for row in rows] == [("A", "b"), ("B", "a")]
    assert generates({"model": "a"}, b) == 0
    assert generates(a, b, tasks=more) == 2
    assert generates(a, b, tasks=more, flags=["--tasks", "more.jsonl"]) == 0
    assert generates(a | {"n_samples": 2}, b) == 2
    assert generates(a, b, for_tasks={"add": {"protocol": "evalplus"}}) == 4
    assert generates(a | {"temperature": 0.5}, b) == 2
    assert generates(a, temperature=0.5) == 0
    assert generates(a, b, tasks=more, n_samples=1) == 0


def test_a_higher_budget_goes_on_in_the_same_folder(work, sweep):
    with OpenAIStandIn() as server:
        for budget in (3, 99):
            assert sweep(text(runs=[hosted("H", server, max_new_tokens=budget)])).code == 0
    [folder] = Path("out").glob("name=*")
    assert {sample.finish_reason for sample in overt.Run(folder).completions()} == {"stop"}


def test_prices_that_come_too_late_get_a_warning(work, sweep):
    with OpenAIStandIn() as server:
        assert "keep their cost" not in sweep(text(runs=[hosted("H", server)])).err
        result = sweep(text(runs=[hosted("H", server, prices={"input": 1, "output": 2})]))
    assert "the replies that are stored keep their cost, or none" in result.err


@pytest.mark.slow
def test_a_released_sweep_resumes_also_as_a_named_run(work, sweep):
    shutil.copytree(RELEASED / "sweep-1", "out")
    fixed = json.loads(Path("out/sweep.json").read_text())["cells"][0]["fixed"]
    before = {path: list(overt.Run(path).completions()) for path in Path("out").glob("max*")}
    for runs in ({}, {"runs": [{"name": "Small"}]}):
        result = sweep(json.dumps({**fixed, **runs, "grid": {"max_new_tokens": [4, 8]}}))
        assert result.code == 0, result.err
        assert {p: list(overt.Run(p).completions()) for p in Path("out").glob("[!.]*/")} == before
    assert "| Small | 8 " in result.out


def keys_at(server):
    return {seen.headers.get("Authorization") for seen in server.seen}


def test_each_server_gets_its_own_key(work, sweep, monkeypatch):
    monkeypatch.setenv("ONE", "s3cret1"), monkeypatch.setenv("TWO", "s3cret2")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with OpenAIStandIn() as one, OpenAIStandIn() as two, OpenAIStandIn() as keyless:
        runs = [hosted("1", one, api_key_env="ONE"), hosted("2", two, api_key_env="TWO")]
        result = sweep(text(runs=[*runs, hosted("3", keyless)]))
    assert result.code == 0, result.err
    keys = list(map(keys_at, (one, two, keyless)))
    assert keys == [{"Bearer s3cret1"}, {"Bearer s3cret2"}, {None}]


@pytest.mark.parametrize(
    ("shared", "flags", "said"),
    [
        ({"api_key_env": "OPENAI_API_KEY"}, [], "one api_key_env would go to 2 servers"),
        ({}, ["--api_key_env", "OPENAI_API_KEY"], "one api_key_env would go to 2 servers"),
        ({"extra_headers": {"x-key": "s3cret"}}, [], "one extra_headers would go to 2 servers"),
        ({"extra_body": {"api_key": "s3cret"}}, [], "one extra_body would go to 2 servers"),
        ({}, [], "would send OPENAI_API_KEY to 127.0.0.1"),
    ],
    ids=["file", "flag", "header", "body", "usual"],
)
def test_a_key_for_several_servers_is_refused(work, sweep, monkeypatch, shared, flags, said):
    monkeypatch.setenv("OPENAI_API_KEY", "s3cret")
    with OpenAIStandIn() as one, OpenAIStandIn() as two:
        result = sweep(text(runs=[hosted("1", one), hosted("2", two)], **shared), *flags)
    assert (result.code, one.seen, two.seen) == (2, [], [])
    assert said in result.err
    assert "s3cret" not in result.err


def test_a_key_does_not_follow_a_run_to_another_address(work, sweep):
    with OpenAIStandIn() as home, OpenAIStandIn() as away:
        result = sweep(text(base_url=home.url, api_key_env="HOME", runs=[hosted("1", away)]))
    assert (result.code, away.seen) == (2, [])


def test_a_server_is_spared_loading_but_no_decoding(models, sweep, overt_cli, monkeypatch):
    def opened(name, *rest):
        return (open_backend if name == MODEL else models.open)(name, *rest)

    monkeypatch.setattr("overt.models.spec.open_backend", opened)
    shared = {
        "temperature": 0.5,
        "max_new_tokens": 9,
        "grid": {"precision": ["bfloat16", "float32"]},
    }
    with OpenAIStandIn() as server:
        runs = [{"name": "L", "model": "a"}, hosted("H", server)]
        refused = sweep(text(runs=runs, top_k=5, **shared))
        assert (refused.code, server.bodies) == (2, [])
        result = sweep(text(runs=runs, **shared))
        assert result.code == 0, result.err
        assert len(server.bodies) == 2  # One cell, as the grid's values cannot differ there.
    assert "top_k is 5, which the openai backend cannot honour" in refused.err
    assert "goes in an item of runs:" in refused.err
    assert "warning: precision does not apply to H, and is left out there" in result.err
    assert [row["precision"] for row in table(overt_cli, "out")] == [
        "bfloat16",
        "float32",
        "unused",
    ]


def test_problems_may_name_those_of_several_tasks(models, sweep):
    content = text(tasks=["add.jsonl", "starter"], runs=[{"model": "a"}])
    assert sweep(content, "--problems", "add/1,starter/2").code == 0
    assert sorted(sample.problem_id for sample in models.made) == ["add/1", "starter/2"]


@pytest.mark.slow
def test_an_agents_task_stands_beside_a_code_task(work, sweep, overt_cli, monkeypatch):
    monkeypatch.setattr("overt.runs.pipeline.instances.user_cache_path", work.joinpath)
    write_instances(work, "a")
    with AgentStandIn(bash(FIX, cost=0.25), bash(SUBMIT, cost=0.5)) as server:
        content = {"tasks": ["add.jsonl", "mine.jsonl"], "runs": [hosted("H", server)]}
        content |= {"chat": True, "max_steps": 7, "isolation": "shared"}
        content["for_tasks"] = {"(workspace)": {"command_timeout": 99}, "add": {"turns": 2}}
        result = sweep(json.dumps(content))
    assert result.code == 0, result.err
    assert in_force("turns") == {("H", "add"): [2], ("H", "mine"): [1]}
    settings = overt.Run("out/name=H,tasks=mine.jsonl").record.settings
    assert (settings["max_steps"].value, settings["command_timeout"].value) == (7, 99)
    assert "max_steps does not apply to add, and is left out there" in result.err
    [row] = table(overt_cli, "out", "--metric", "pass@1,steps,cost")
    assert (row["mine pass@1"], row["mine steps"], row["mine cost"]) == ("1.0", "2.0", "0.75")
    assert "add steps" not in row


@pytest.mark.slow
def test_a_task_that_has_not_run_has_a_column_and_leaves_no_mean(models, sweep, overt_cli, more):
    write_task(Path("last.jsonl"), problems=2)
    models.faults["a"] = KeyboardInterrupt()
    content = text(tasks=["more.jsonl", "add.jsonl", "last.jsonl"], runs=[{"model": "a"}])
    assert sweep(content, "--generation_only", "false").code == 130
    [row] = table(overt_cli, "out")
    assert (row["more pass@1"], row["last pass@1 mark"]) == ("1.0", "not run")
    assert "mean pass@1" not in row


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("tasks: add.jsonl\nruns: [a, b]", "start each run with a dash"),
        ("tasks: add.jsonl\nruns: {A: {model: a}}", "start each run with a dash"),
        ("tasks: add.jsonl\nruns: [{name: 1.10, model: a}]", "put it in quotes"),
        ("tasks: add.jsonl\nruns: [{nmae: A, model: a}]", "did you mean name?"),
        ("tasks: add.jsonl\nruns: [{name: A}, {model: a}]", "the run A names no model"),
        ("tasks: add.jsonl\nruns: [{name: A, model: a, seed: x}]", 'seed is "x"'),
        (TWO.replace("name: B", "name: A"), "gives add.jsonl twice to A"),
        (TWO.replace("model: b", "model: a"), "differ only in name or secrets"),
        (TWO + "grid: {model: [a]}", "model is both in the grid and outside it"),
        (TWO + "for_tasks: {humaneval: {seed: 1}}", "matches none of its tasks: add"),
        (TWO + "for_tasks: {add: evalplus}", "{humanevalplus: {protocol: evalplus}}"),
        (TWO + "for_tasks: {add: {protocol: evalplu}}", "did you mean evalplus?"),
        (TWO + "for_tasks: {add: {protocol: livecodebench}}", "does not suit add"),
        (TWO + "for_tasks: {add: {precision: bf16}}", "which all tasks of a run share"),
        (TWO + "max_steps: 5", "max_steps has no effect on add"),
        (TWO + "stream: true", "the torch backend cannot honour"),
    ],
    ids=lambda value: "" if "runs:" in value else value[:30],
)
def test_a_faulty_file_starts_nothing(models, sweep, content, said):
    result = sweep(content)
    assert (result.code, models.loaded, Path("out").exists()) == (2, [], False)
    assert said in result.err


def test_a_flag_wins_over_all_but_what_tells_the_runs_apart(models, sweep):
    assert "--model would replace each run's own" in sweep(TWO, "--model", "a").err
    content = text(runs=[{"model": "a", "seed": 1}], for_tasks={"add": {"limit": 2}})
    assert sweep(content, "--limit", 1, "--seed", 5).code == 0
    assert in_force("limit", "seed") == {("a", "add"): [1, 5]}

import json

import pytest

import overt
from overt.analysis.differences import Setup
from overt.analysis.factors import factors
from overt.run_record import ModelRecord
from overt.settings.layers import Entry
from tests.support.stored_runs import stored_run

ELSEWHERE = {"kind": "score", "model": None, "samples_file": "x.jsonl", "samples_sha256": "f"}


@pytest.fixture
def runs(tmp_path):
    def pair(a=("p",), b=("p",), in_a=(), **in_b):
        return stored_run(tmp_path / "a", a, **dict(in_a)), stored_run(tmp_path / "b", b, **in_b)

    return pair


def effects(a, b):
    return {d.name: d.effect for d in overt.compare(a, b).tasks[0].differences}


def test_the_last_newline_is_named(runs, overt_cli):
    a, b = runs(
        "p" * 12 + "f" * 152,
        "f" * 164,
        {"strip_prompt": True},
        prompt="def f():\n",
        task={"name": "toy-unstripped"},
    )
    text = " ".join(overt_cli("compare", a.path, b.path).out.split())
    assert "pass@1 7.3% -> 0.0% -7.3 points 95% interval -12.4 to -4.2 more than noise" in text
    assert "B is lower than A, by more than noise." in text
    assert "Solved only in A (12): toy/0, toy/1," in text
    assert "strip_prompt A: true (argument) B: false (default)" in text
    assert r'A: "def f():" B: "def f():\n" 164 of 164 differ' in text
    assert "only B has the last newline" in text


def test_json_equals_the_python_result(runs, overt_cli):
    a, b = runs(["pf", "ff", "pp"], ["ff", "fp", "pp"], timeout=5)
    found = json.loads(overt_cli("compare", a.path, b.path, "--json").out)
    assert found == overt.compare(a, str(b.path)).to_json()
    (task,) = found["tasks"]
    assert (task["lost"], task["gained"], task["problems"]) == (["toy/0"], ["toy/1"], 3)
    assert list(task["scores"]) == ["pass@1", "pass@2"]
    assert task["differences"] == [
        {
            "name": "timeout",
            "a": {"value": 3.0, "source": "default", "origin": "", "active": True},
            "b": {"value": 5.0, "source": "argument", "origin": "", "active": True},
            "effect": "score",
            "note": "",
        }
    ]


def test_a_few_flips_could_be_noise(runs):
    (task,) = overt.compare(*runs("f" * 164, "p" * 4 + "f" * 160)).tasks
    assert task.verdict == "B is higher than A, but the difference could be noise."


def test_equal_scores_are_equal_despite_rounding(runs):
    a, b = ["p" + "f" * 9, "pp" + "f" * 8, "f" * 10], ["f" * 10, "f" * 10, "ppp" + "f" * 7]
    assert overt.compare(*runs(a, b)).tasks[0].verdict == "The scores are equal."


def test_only_problems_that_both_have_finished_count(runs):
    (task,) = overt.compare(*runs(["p", "p", "f", "p"], ["pp", "f?", "ff"])).tasks
    assert (task.problems, task.scores["pass@1"].a, list(task.scores)) == (2, 0.5, ["pass@1"])
    assert task.notes == [
        "Left out: 1 problem that only A has.",
        "Left out: 1 problem with samples pending in B.",
    ]


def test_every_kind_of_difference_is_listed(runs):
    a, b = runs(
        in_a={"run": {"libraries": {"torch": "2.1"}}},
        precision="bf16",
        backend="jax",
        timeout=9,
        batch_size=2,
        seed=4,
        device="cuda",
        n_samples=2,
        task={"data_version": "v2", "data_sha256": "e", "version": 2, "toolchain": "3.13"},
        run={"model": ModelRecord(name="org/model", commit="b"), "libraries": {"torch": "2.2"}},
    )
    assert effects(a, b) == {
        **dict.fromkeys(["model commit", "backend", "precision", "batch_size"], "text"),
        **dict.fromkeys(["timeout", "data version", "data sha256"], "score"),
        **dict.fromkeys(["device", "task version", "toolchain", "torch version"], "environment"),
        "n_samples": "extent",
        "seed": "none",
    }


def test_what_a_backend_reports_has_its_own_effect(runs):
    def reporting(commit, context, path, kind):
        facts = {"peft_commit": commit, "context_size": context, "decoding_path": path}
        facts |= {"modeltype": kind, "precision": "float32"}
        entries = {name: Entry(value) for name, value in facts.items()}
        return {"settings": entries}

    a, b = reporting("a", 8192, "fast", "causal"), reporting("b", 512, "general", "auto")
    assert effects(*runs(in_a={"run": a}, run=b)) == {
        "peft_commit": "text",
        "context_size": "environment",
        **dict.fromkeys(["decoding_path", "modeltype"], "none"),
    }


def test_samples_from_elsewhere_are_one_difference(runs):
    assert effects(*runs(run={**ELSEWHERE, "settings": {"timeout": Entry(3.0)}})) == {
        "samples": "text"
    }


def test_tasks_pair_by_named_ids_but_not_by_numbers(runs, tmp_path):
    other = {"name": "plus", "benchmark": "plus", "data_sha256": "e"}
    a, b = runs(task=other)
    assert overt.compare(a, b).tasks[0].title == "toy -> plus"
    c = stored_run(tmp_path / "c", "p", task={"problem_ids": ("7",)})
    d = stored_run(tmp_path / "d", "p", task={**other, "problem_ids": ("7",)})
    with pytest.raises(overt.InputError, match="share no benchmark"):
        overt.compare(c, d)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a", "missing"], "missing is not a run"),
        (["a", "b"], "no scored problem in common"),
        (["a", "a", "--workers", "2"], "no use for workers"),
        (["a", "a", "--report", "a/run.json"], "not the name of an HTML file"),
    ],
)
def test_bad_input(runs, overt_cli, tmp_path, monkeypatch, words, message):
    runs("p", "?")
    monkeypatch.chdir(tmp_path)
    result = overt_cli("compare", *words)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize(
    ("in_a", "in_b", "expected"),
    [
        ({}, {"temperature": 0.8, "top_p": 0.9}, [{"do_sample", "temperature", "top_p"}]),
        ({"top_p": 0.5}, {"temperature": 0.8, "top_p": 0.9}, [{"temperature"}, {"top_p"}]),
        ({}, {"max_length": 99, "timeout": 1}, [{"max_length", "max_new_tokens"}, {"timeout"}]),
        ({}, {"num_beams": 2, "length_penalty": 2}, [{"num_beams", "length_penalty"}]),
        ({}, {"seed": 1, "workers": 1, "sandbox": "none"}, []),
        (
            {"eos_token_id": 1},
            {"run": {"model": ModelRecord(name="other")}, "eos_token_id": 2, "prefix": "#"},
            [{"model", "model commit", "eos_token_id"}, {"prefix"}],
        ),
        ({}, {"run": ELSEWHERE, "strip_prompt": True}, [{"samples", "strip_prompt"}]),
    ],
)
def test_settings_that_follow_from_one_another_change_together(runs, in_a, in_b, expected):
    a, b = runs(in_a=in_a, **in_b)
    found = overt.compare(a, b).tasks[0].differences
    made = factors(found, Setup.of(a.record, "toy"), Setup.of(b.record, "toy"))
    assert [factor.names for factor in made] == expected

"""What a release's table adds to pass@k: amounts, a mean over tasks, groups and JSON."""

import json
import shutil
import subprocess
from dataclasses import replace
from math import hypot

import numpy as np
import pytest
from scipy.stats import binomtest

from overt.analysis.intervals import estimate, paired_score
from overt.analysis.scoreboard.cells import ScoreCell
from overt.analysis.scoreboard.ranking import _difference, means
from overt.run_record import HarborRecord, ModelRecord
from overt.settings.layers import Entry
from tests.support.stored_episodes import episode_of, stored_episodes
from tests.support.stored_runs import record_of, samples_of, stored_run, write_run


@pytest.fixture
def make(tmp_path):
    """Stores a model's run of a task. `replies` gives the changes to each completion in turn."""

    def write(model, task, outcomes, replies=(), base=False, prefix=None, facts=(), **settings):
        def renamed(record):
            return replace(record, problem_id=record.problem_id.replace("toy", prefix or task))

        completions, verdicts = ([*map(renamed, part)] for part in samples_of(outcomes, task))
        for n, changes in enumerate(replies):
            completions[n] = replace(completions[n], **changes)
        verdicts = [replace(verdict, base_passed=base or None) for verdict in verdicts]
        ids = [f"{prefix or task}/{n}" for n in range(len(outcomes))]
        changes = {"task": {"name": task, **dict(facts)}, "run": {"model": ModelRecord(name=model)}}
        record = record_of(ids, len(outcomes[0]), **changes, **settings)
        return write_run(tmp_path / "runs" / f"{model}-{task}", record, completions, verdicts).path

    return write


@pytest.fixture
def table(tmp_path, overt_cli):
    def run(*flags):
        return overt_cli("table", tmp_path / "runs", "--rows", "model", *flags)

    return run


def cells(result):
    """The records of a table in JSON, by model, task, metric and any group."""
    assert result.code == 0, result.err
    return {
        (cell["row"]["model"], cell["task"], cell["metric"], *(cell["group"] or {}).values()): cell
        for cell in json.loads(result.out)["scores"]
    }


def values(result):
    return {key: cell["gap"] or cell["value"] for key, cell in cells(result).items()}


def solving(count, of):
    return ["p"] * count + ["f"] * (of - count)


def test_avg_at_k_is_the_mean_of_the_first_k_samples(make, table):
    make("a", "x", ["pfff", "ppfp"], temperature=1), make("b", "x", ["pf", "ff"], temperature=1)
    assert values(table("--metric", "avg@2,AVG@4", "--format", "json")) == {
        ("a", "x", "avg@2"): 0.75,
        ("a", "x", "avg@4"): 0.5,
        ("b", "x", "avg@2"): 0.25,
        ("b", "x", "avg@4"): "n/a",
    }
    assert "or run with --n_samples 8" in table("--metric", "avg@8").err


def test_amounts_are_for_a_sample_and_what_is_not_known_is_not_0(make, table):
    make("hosted", "x", ["pl", "pf"], [{"cost": 0.00002}] * 4)
    make("local", "x", ["pf", "pf"])
    make(
        "partly", "x", ["pf", "pf"], [{"cost": 1, "completion_tokens": None, "finish_reason": None}]
    )
    flags = "--metric", "tokens,cost,truncated"
    assert list(values(table(*flags, "--format", "json")).values()) == [
        *((3 * 8 + 256) / 4, 0.00002, 0.25),
        *(8, "unknown", 0),
        *("unknown", "unknown", "unknown"),
    ]
    text = table(*flags).out
    assert "| hosted | 70 | 0.0000200 | 25.0 |" in " ".join(text.split())
    assert "the whole cost is at least \\$1.00 (known for 1 of 4 replies)" in text
    assert '"local",8.0,"","","","","","","unknown"' in table(*flags, "--format", "csv").out


def test_an_agents_amounts_cover_its_steps(make, table, tmp_path):
    records = episode_of("i", "passed", ["a"]) + episode_of("j", "failed", "abcd", "max_steps")
    stored_episodes(tmp_path / "runs/agent", ["i", "j"], records)
    make("org/model", "x", ["p"])
    found = values(table("--metric", "steps,tokens,cost,truncated", "--format", "json"))
    assert {key[1:]: value for key, value in found.items()} == {
        ("toy", "steps"): 2.5,
        ("toy", "tokens"): 25,
        ("toy", "cost"): 0.625,
        ("toy", "truncated"): 0.5,
        ("x", "tokens"): 8,
        ("x", "cost"): "unknown",
        ("x", "truncated"): 0,
        (None, "tokens"): 16.5,
        (None, "truncated"): 0.25,
    }


def test_rewards_are_shown_also_for_a_run_that_got_only_0_and_1(table, tmp_path):
    for model, rewards in {"part": (0.5, 1), "whole": (0, 1), "points": (7, 0)}.items():
        records = []
        for id, reward in zip("ij", rewards, strict=True):
            status, verdict = "passed" if reward >= 1 else "failed", {"rewards": {"reward": reward}}
            records += episode_of(id, status, "ab", verdict=verdict)
        changes = {"task": {"harbor": HarborRecord()}, "run": {"model": ModelRecord(name=model)}}
        stored_episodes(tmp_path / "runs" / model, ["i", "j"], records, **changes)
    found = values(table("--metric", "reward", "--format", "json"))
    assert {key[0]: v for key, v in found.items()} == {"part": 0.75, "whole": 0.5, "points": "n/a"}


def test_a_task_without_base_tests_gets_no_column_and_no_warning(make, table):
    make("a", "plus", ["p", "f"], base=True), make("a", "plain", ["p"])
    result = table("--metric", "pass@1,base_pass@1", "--format", "json")
    assert [key[1] for key in cells(result) if key[2] == "base_pass@1"] == ["plus"]
    assert result.err == ""


def test_the_mean_weighs_tasks_alike_and_needs_every_task(make, table):
    make("a", "x", solving(30, 40)), make("a", "y", solving(5, 10)), make("b", "x", solving(9, 40))
    found = cells(table("--format", "json"))
    x, y = (binomtest(*counts).proportion_ci(method="wilson") for counts in ((30, 40), (5, 10)))
    low = 0.625 - hypot(0.75 - x.low, 0.5 - y.low) / 2
    high = 0.625 + hypot(x.high - 0.75, y.high - 0.5) / 2
    mean = found["a", None, "pass@1"]
    assert [mean[key] for key in ("value", "low", "high")] == pytest.approx([0.625, low, high])
    assert found["b", None, "pass@1"]["value"] is None


def test_the_same_problems_twice_do_not_narrow_the_mean(make, table):
    make("a", "x", solving(12, 20)), make("a", "xplus", solving(12, 20), prefix="x")
    intervals = [(cell["low"], cell["high"]) for cell in cells(table("--format", "json")).values()]
    assert intervals[2] == pytest.approx(intervals[0])


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [[(164, 0.9), (30, 0.2)], [(50, 0.05), (20, 0.5), (100, 0.7)]])
def test_the_means_interval_covers_the_true_mean(tasks):
    random, truth, covered = np.random.default_rng(0), np.mean([p for _, p in tasks]), 0
    for _ in range(1000):
        draws = [(random.random(size) < chance).astype(float).tolist() for size, chance in tasks]
        [mean] = means([[ScoreCell(score=estimate(scores))] for scores in draws])
        covered += mean.score.low <= truth <= mean.score.high
    assert 930 <= covered <= 985


def test_the_mean_is_ranked_by_all_tasks_together(make, table):
    for task in "xyz":
        for model, count in (("a", 30), ("b", 25), ("c", 29)):
            make(model, task, solving(count, 40))
        make("d", task, solving(9, 9) if task == "x" else solving(30, 40))
    found = cells(table("--format", "json"))
    assert [found[model, "y", "pass@1"]["mark"] for model in "abc"] == ["best", "tied", "tied"]
    marks = [found[model, None, "pass@1"]["mark"] for model in "abcd"]
    assert marks == ["best", None, "tied", "unranked"]


def test_the_short_cut_of_the_paired_test_changes_no_interval():
    random = np.random.default_rng(0)
    for size, samples in [(size, samples) for size in range(2, 40) for samples in (1, 4)]:
        a, b = (random.binomial(samples, chance, size) / samples for chance in (0.7, 0.4))
        cell_a, cell_b = (ScoreCell(by_problem=dict(enumerate(x.tolist()))) for x in (a, b))
        assert _difference(cell_a, cell_b) == pytest.approx(paired_score(a, b).estimate)


LEVELS = {"groups": {"level": {"easy": ("x/0", "x/1"), "50% $hard_": ("x/2",)}}}


def test_groups_get_columns_when_the_table_or_the_run_asks(make, table):
    run = make("a", "x", ["p", "f", "p"], facts=LEVELS)
    assert len(cells(table("--format", "json"))) == 1
    by_level = values(table("--group_by", "level", "--metric", "pass@1,tokens", "--format", "json"))
    assert {key[3]: v for key, v in by_level.items() if key[3:]} == {"easy": 0.5, "50% $hard_": 1}
    assert "pass one of level" in table("--group_by", "topic").err
    record = json.loads((run / "run.json").read_text())
    record["settings"]["group_by"] = Entry(["level"], "argument").to_json()
    (run / "run.json").write_text(json.dumps(record))
    assert "x level=easy pass@1" in table().out
    assert "level" not in table("--group_by", "none").out


def test_json_replaces_only_an_earlier_table(overt_cli, tmp_path):
    run, path = stored_run(tmp_path / "a", ["p"]).path, tmp_path / "t.json"
    assert [overt_cli("table", run, "--output", path).code for _ in range(2)] == [0, 0]
    assert json.loads(path.read_text())["scores"][0]["run"] == str(run)
    path.write_text('{"grid": {}}')
    assert "holds something other than a table" in overt_cli("table", run, "--output", path).err
    assert path.read_text() == '{"grid": {}}'


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_the_latex_compiles_with_every_kind_of_cell(make, table, tmp_path):
    make("a", "x", ["p", "f", "p"], [{"cost": 0.5}] * 3, facts=LEVELS), make("a", "y", ["l"])
    make("b", "x", ["p", "f", "f"], facts=LEVELS)
    flags = "--metric", "avg@1,tokens,cost,truncated", "--group_by", "level"
    assert table(*flags, "--output", tmp_path / "wide.tex").code == 0
    assert table(*flags, "--rows", "tasks", "--output", tmp_path / "tall.tex").code == 0
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}"
        r"\begin{document}\input{wide}\par\input{tall}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:]

"""Published samples of BigCodeBench and DS-1000 get their published verdicts and scores.

The quick part takes problems that Overt's own Python can run. `make test-heavy` takes them all,
and needs both environments built.
"""

import gzip
import json
import os
import re
import sys

import pytest

import overt
from tests.support.scoring_tasks import load

pytestmark = pytest.mark.slow
heavy = pytest.mark.skipif(
    not os.environ.get("OVERT_TEST_HEAVY"), reason="needs OVERT_TEST_HEAVY=1"
)

QWEN = "bigcodebench/generations/qwen2.5-coder-7b-instruct"
PLAIN_MODULES = {"collections", "itertools", "json", "math", "os", "re", "string", "unittest"}
DS1000_MODELS = ("codex002", "gpt-3.5-turbo-0125", "gpt-4-0613")


def published(data_dir, run):
    with gzip.open(data_dir / QWEN / f"{run}_eval_results.json.gz") as file:
        return {id: row["status"] == "pass" for id, [row] in json.load(file)["eval"].items()}


def passed(run):
    return {verdict.problem_id: verdict.status == "passed" for verdict in run.verdicts()}


def summary_of(run):
    [summary] = json.loads((run.path / "summary.json").read_text())["tasks"].values()
    return summary


@pytest.fixture
def quickly(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return {"python": sys.executable, "workers": 1, "output": tmp_path / "run"}


@pytest.mark.parametrize("file", ["complete.jsonl.gz", "instruct_eval_results.json.gz"])
def test_bigcodebench_on_the_standard_library(data_dir, quickly, file):
    split = re.match("[a-z]+", file)[0]
    ids = [
        problem.id
        for problem in load("bigcodebench-complete").problems()[650:800]
        for text in [problem.data["code_prompt"] + problem.data["test"]]
        if set(re.findall(r"(?m)^\s*(?:from|import) (\w+)", text)) <= PLAIN_MODULES
    ]
    run = overt.score(data_dir / QWEN / file, f"bigcodebench-{split}", problems=ids, **quickly)
    theirs = published(data_dir, split)
    assert passed(run) == {id: theirs[id] for id in ids}
    assert len(ids) == 12
    assert set(passed(run).values()) == {True, False}
    assert "failed_references" not in summary_of(run)


@pytest.mark.parametrize("model", DS1000_MODELS[:2])
def test_ds1000_agrees_with_plain_python(data_dir, quickly, model):
    """No verdicts are published, so each answer is also run as the authors' script does."""
    path, ids = data_dir / f"ds1000/generations/{model}-answers.jsonl.gz", range(291, 303)
    run = overt.score(path, "ds1000", problems=list(map(str, ids)), **quickly)
    rows = gzip.decompress(path.read_bytes()).splitlines()
    task, expected = load("ds1000"), {}
    for id in ids:
        code = json.loads(rows[id])["code"]
        code = (code if isinstance(code, str) else code[0]).split("</code>")[0]
        code = code.replace("```python", "").split("```")[0].split("\nEND SOLUTION")[0]
        exec(task.find(id).data["code_context"], context := {})
        try:
            for check in filter(None, map(context.get, ["test_execution", "test_string"])):
                check(code.replace("<code>", ""))
        except Exception:
            expected[str(id)] = False
        else:
            expected[str(id)] = True
    assert passed(run) == expected
    assert set(expected.values()) == {True, False}
    assert summary_of(run)["by_library"]["Numpy"]["problems"] == len(ids)


@heavy
@pytest.mark.parametrize("name", ["bigcodebench-complete", "ds1000"])
def test_every_reference_passes_unless_it_is_known_not_to(data_dir, tmp_path, name):
    run = overt.score(references=True, tasks=name, output=tmp_path)
    assert summary_of(run)["failed_references"].keys() == load(name).unpassable.keys()


@heavy
@pytest.mark.parametrize("name", ["complete", "instruct", "hard-complete", "hard-instruct"])
def test_all_of_bigcodebench(data_dir, tmp_path, name):
    run = overt.score(data_dir / QWEN / f"{name}.jsonl.gz", f"bigcodebench-{name}", output=tmp_path)
    ours, theirs = passed(run), published(data_dir, name)
    ids = theirs.keys() - summary_of(run)["failed_references"].keys()
    assert sum(ours[id] == theirs[id] for id in ids) >= 0.98 * len(ids)


@heavy
@pytest.mark.parametrize("model", DS1000_MODELS)
def test_all_of_ds1000(data_dir, tmp_path, model):
    folder = data_dir / "ds1000/generations"
    run = overt.score(folder / f"{model}-answers.jsonl.gz", "ds1000", output=tmp_path)
    theirs = float(re.search(r"mean +(\S+)", (folder / f"{model}-result.txt").read_text())[1])
    summary = summary_of(run)
    unknown = len(summary["failed_references"]) / 1000
    assert summary["pass@1"] - 0.01 <= theirs <= summary["pass@1"] + unknown + 0.01

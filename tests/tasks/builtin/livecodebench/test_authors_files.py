"""The authors' problems, samples and results, in and out."""

import hashlib
import json

import pytest

from overt import Run
from overt.tasks.builtin.livecodebench import releases
from tests.support.hub import stand_in_hub
from tests.support.livecodebench import DOUBLES, row, write_rows

REPOSITORY = "livecodebench/code_generation_lite"
PROGRAMS = {"right": DOUBLES, "wrong": "print(2)", "raises": "print(2 // (input() == '1'))"}


@pytest.fixture
def problems(tmp_path):
    return write_rows(tmp_path, map(row, PROGRAMS))


@pytest.mark.slow
def test_a_result_file_is_written_as_the_authors_do_and_read_again(
    score, problems, overt_cli, tmp_path
):
    statuses = score(PROGRAMS).statuses
    exported = overt_cli("export", tmp_path / "out", "--format", "livecodebench").out
    raises, right, wrong = json.loads(exported)
    dropped = ("public_test_cases", "private_test_cases", "metadata")
    told = {"output": "2\n", "inputs": "5\n", "expected": "10\n"}
    assert wrong == {key: value for key, value in row("wrong").items() if key not in dropped} | {
        "output_list": ["print(2)"],
        "code_list": ["print(2)"],
        "graded_list": [False],
        "pass@1": 0,
        "metadata": [json.dumps(told | {"error_code": -2, "error_message": "Wrong Answer"})],
    }
    assert (right["graded_list"], json.loads(raises["metadata"][0])["error_code"]) == ([True], -4)

    (tmp_path / "eval_all.json").write_text(exported)
    for name, flags in (("code", []), ("chat", ["--chat"])):
        command = ["score", tmp_path / "eval_all.json", "--tasks", "livecodebench@v1", *flags]
        assert overt_cli(*command, "--data_dir", tmp_path, "--output", tmp_path / name).code == 0
        assert {v.problem_id: v.status for v in Run(tmp_path / name).verdicts()} == statuses


def test_verdicts_on_public_tests_are_not_exported_as_the_authors(
    score, problems, overt_cli, tmp_path
):
    score(PROGRAMS, task="livecodebench-public@v1")
    result = overt_cli("export", tmp_path / "out", "--format", "livecodebench")
    assert [each for each in json.loads(result.out) if "graded_list" in each] == []
    assert "only the public tests ran" in result.err


@pytest.mark.parametrize(("flags", "status"), [([], "failed"), (["--chat"], "passed")])
def test_chat_scores_the_replies_and_else_the_code(problems, overt_cli, tmp_path, flags, status):
    reply = f"First:\n```python\nprint(0)\n```\nBetter:\n```\n{DOUBLES}\n```\nDone."
    sample = {"question_id": "right", "output_list": [reply] * 2, "code_list": ["print(2)"] * 2}
    (tmp_path / "samples.json").write_text(json.dumps([sample]))
    command = ["score", tmp_path / "samples.json", "--tasks", "livecodebench@v1", *flags]
    assert overt_cli(*command, "--data_dir", tmp_path, "--output", tmp_path / "out").code == 0
    assert [v.status for v in Run(tmp_path / "out").verdicts()] == [status] * 2


def test_bare_lists_follow_the_authors_order_of_ids(problems, overt_cli, tmp_path):
    (tmp_path / "lists.json").write_text(json.dumps([[PROGRAMS[id]] for id in sorted(PROGRAMS)]))
    command = ["score", tmp_path / "lists.json", "--tasks", "livecodebench@v1"]
    assert overt_cli(*command, "--data_dir", tmp_path, "--output", tmp_path / "out").code == 0
    assert {v.problem_id: v.code for v in Run(tmp_path / "out").verdicts()} == PROGRAMS


@pytest.fixture
def hub(problems, tmp_path, monkeypatch):
    """A Hub that has the made-up problems as release v1, which the data folder lacks."""
    content = problems.read_bytes()
    problems.unlink()
    pinned = releases.SHARDS["v1"]._replace(sha256=hashlib.sha256(content).hexdigest())
    monkeypatch.setitem(releases.SHARDS, "v1", pinned)
    with stand_in_hub(monkeypatch, tmp_path) as hub:
        repository = hub.add(f"datasets/{REPOSITORY}", {})
        hub.files = repository.commits[releases._REVISION] = {"test.jsonl": content}
        yield hub


def test_a_release_is_downloaded_once(score, hub):
    result = score(PROGRAMS)
    assert result.statuses == {"right": "passed", "wrong": "failed", "raises": "error"}
    assert f"Downloading test.jsonl of {REPOSITORY} (1253 MB)" in result.err
    assert "differs from the published" not in result.out
    path = f"/datasets/{REPOSITORY}/resolve/{releases._REVISION}/test.jsonl"
    assert [each for each in hub.requests if each[0] == "GET"] == [("GET", path)]
    hub.requests.clear()
    score(PROGRAMS, output="again")
    assert hub.requests == []


def test_offline_nothing_is_asked(score, hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE is set" in score(PROGRAMS, code=1).err
    assert hub.requests == []


def test_a_download_that_differs_is_refused(score, hub):
    hub.files["test.jsonl"] = hub.files["test.jsonl"].replace(b"Solve", b"Alter")
    assert "the download of test.jsonl has the sha256" in score(PROGRAMS, code=1).err


@pytest.mark.parametrize("status", [404, 503])
def test_a_failed_download_says_which_file_to_put_where(score, hub, tmp_path, status, monkeypatch):
    monkeypatch.setattr("overt.tasks.downloads._FIRST_PAUSE", 0)
    hub.failures["resolve"] = status
    wanted = f"put test.jsonl of the Hub's data set {REPOSITORY} into {tmp_path}/livecodebench"
    assert wanted in score(PROGRAMS, code=1).err


def test_a_window_downloads_only_the_files_that_hold_it(overt_cli, hub, tmp_path, monkeypatch):
    content = json.dumps(row("abc390_a", contest_date="2025-02-02T00:00:00")).encode()
    pinned = releases.SHARDS["v6"]._replace(sha256=hashlib.sha256(content).hexdigest())
    monkeypatch.setitem(releases.SHARDS, "v6", pinned)
    hub.files["test6.jsonl"] = content
    rows = [{"question_id": id, "code_list": [DOUBLES]} for id in ("abc390_a", "abc301_a", "2727")]
    (tmp_path / "samples.json").write_text(json.dumps(rows))
    command = ["score", tmp_path / "samples.json", "--tasks", "livecodebench"]
    command += ["--data_dir", tmp_path, "--start_date", "2025-02-01", "--output", tmp_path / "out"]
    result = overt_cli(*command)
    assert [(v.problem_id, v.status) for v in Run(tmp_path / "out").verdicts()] == [
        ("abc390_a", "passed")
    ]
    assert "1 of the release's 881 problems" in " ".join(result.out.split())
    assert {path.rpartition("/")[2] for _, path in hub.requests} == {"test6.jsonl"}


def test_each_files_count_and_days_are_those_of_its_rows(data_dir):
    files = releases.release_files("v6", ("0", "9"), str(data_dir), private=False)
    for shard, index in files.items():
        days = sorted(each["contest_date"][:10] for each in index.rows)
        assert (shard.problems, shard.days) == (len(days), (days[0], days[-1]))
    assert len(files) == 6

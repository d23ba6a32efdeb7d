"""What a page holds, as far as that shows without a browser."""

import base64
import json
import re
import zlib
from dataclasses import replace

import pytest

import overt
from overt.runs.pages import write_report
from tests.support.stored_runs import record_of, samples_of, stored_run, write_run


def results(page):
    """Each problem's result, from the data of the page's lists."""
    lists = map(json.loads, re.findall(r'<script type="application/json">([^<]*)<', page))
    return [result for data in lists for line in data["lines"] for result in line["results"]]


def packed(page):
    """Every record in the packs of `page`."""
    packs = [result["pack"] for result in results(page)]
    chunks = (zlib.decompress(base64.b64decode(c)) for pack in packs for c in pack.split())
    return [json.loads(line) for chunk in chunks for line in chunk.splitlines()]


@pytest.mark.parametrize(
    ("outcomes", "said", "unsaid"),
    [
        (["p", "l"], "1 of 2 samples ran out of tokens, which may be hurting", "samples timed out"),
        (["p", "t"], "1 of 2 samples timed out, which may be hurting", "samples ran out"),
        (["p", "f"], "95% interval", "may be hurting"),
        (["p", "-"], "pass@1, provisional", "may be hurting"),
        (["-", "?"], "No score", "95% interval"),
        ([], "No score", "95% interval"),
    ],
)
def test_warnings(tmp_path, overt_cli, outcomes, said, unsaid):
    run = stored_run(tmp_path / "run", outcomes)
    assert overt_cli("report", run.path).out == f"{run.path / 'report.html'}\n"
    page = (run.path / "report.html").read_text()
    assert said in page
    assert unsaid not in page


def test_a_report_never_replaces_results(tmp_path, overt_cli):
    run = stored_run(tmp_path / "run", ["p"])
    assert overt_cli("report", run.path, "--output", run.path / "run.json").code == 2
    assert overt.Run(run.path).record == run.record


@pytest.mark.parametrize(
    ("samples", "words", "square"),
    [
        ("?????", "5 unscored", "waiting"),
        ("??---", "2 unscored, 3 pending", "waiting"),
        ("pf??-", "1 of 2 passed, 2 unscored, 1 pending", "partly"),
        ("p----", "1 of 1 passed, 4 pending", "partly"),
        ("pfffffffff", "1 of 10 passed", "partly"),
        ("ff", "0 of 2 passed", "unsolved"),
        ("pp", "2 of 2 passed", "solved"),
        ("t", "timeout", "unsolved"),
    ],
)
def test_a_problem_reads_as_it_stands(tmp_path, samples, words, square):
    page = write_report(stored_run(tmp_path / "run", [samples])).read_text()
    assert [result["words"] for result in results(page)] == [words]
    assert re.findall(r'<a class="square (\w+)[^>]*title="([^"]*)', page) == [
        (square, f"toy/0: {words}")
    ]


def test_a_larger_run_shows_its_first_samples_and_one_of_each_outcome(tmp_path, monkeypatch):
    monkeypatch.setattr("overt.analysis.report.reading.MOST_SAMPLES", 2)
    page = write_report(stored_run(tmp_path / "run", ["fffppt"])).read_text()
    assert "the first 2 samples of each problem" in page
    assert "2 of 6 passed" in page
    for field in ("text", "status"):
        assert [row["sample"] for row in packed(page) if field in row] == [0, 1, 3, 5]


def test_only_the_longest_texts_lose_their_middle_and_only_in_a_large_run(tmp_path, monkeypatch):
    completions, verdicts = samples_of(["pf"])
    thoughts = ["a" * 76, "b" * 500 + "c" * 500]
    completions = [replace(c, reasoning=r) for c, r in zip(completions, thoughts, strict=True)]
    run = write_run(tmp_path / "run", record_of(["toy/0"], 2), completions, verdicts)
    page = write_report(run).read_text()
    assert [row["reasoning"] for row in packed(page) if "text" in row] == thoughts
    assert "To stay small" not in page

    texts = sum(len(completion.text) for completion in completions)
    monkeypatch.setattr("overt.analysis.report.reading.MOST_CHARACTERS", texts + 76 + 200)
    page = write_report(run).read_text()
    short, long = (row["reasoning"] for row in packed(page) if "text" in row)
    assert short == thoughts[0]
    assert re.fullmatch(r"b{100}\s+\[800 characters are left out.*\]\s+c{100}", long)
    assert "more than 200 characters" in page


def test_a_reply_that_was_stored_whole_has_its_reasoning_set_apart(tmp_path):
    (completion,), verdicts = samples_of("p")
    whole = replace(completion, text="<think>\nhmm\n</think>\n\nanswer", form="reply")
    run = write_run(tmp_path / "run", record_of(["toy/0"], 1, run={"format": 1}), [whole], verdicts)
    stored = run.path / "completions.jsonl"
    stored.write_text(stored.read_text().replace('"reasoning": null, ', ""))
    (row,) = (row for row in packed(write_report(run).read_text()) if "text" in row)
    assert (row["reasoning"], row["text"]) == ("hmm", "answer")


def test_a_scored_file_shows_the_tasks_prompt_and_does_not_claim_that_it_was_sent(tmp_path):
    rows = [{"task_id": "starter/0", "completion": "    return x"}]
    run = overt.score(rows, tasks="starter", output=tmp_path / "run")
    assert list(run.prompts()) == []
    page = (run.path / "report.html").read_text()
    (row,) = (row for row in packed(page) if "prompt" in row)
    assert row["prompt"].startswith("def square(x: int)")
    assert not row["wasSent"]

    (run.path / "problems.jsonl").unlink()  # As in a folder of an earlier release.
    assert row in packed((overt.score(run.path).path / "report.html").read_text())

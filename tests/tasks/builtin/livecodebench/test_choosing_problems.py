"""Releases, windows and difficulty, and how a result names them."""

import json

import pytest

from tests.support.livecodebench import DOUBLES, row, write_rows

PROGRAMS = {"a": DOUBLES, "abc350_c": "print(2)", "c": DOUBLES, "d": DOUBLES}


@pytest.fixture
def two_releases(tmp_path):
    first = [
        row("a", contest_date="2023-06-01T00:00:00"),
        row("abc350_c", contest_date="2023-07-01T00:00:00", difficulty="hard"),
        row("c", contest_date="2023-08-31T19:30:00", difficulty="hard"),
    ]
    write_rows(tmp_path, first)
    write_rows(tmp_path, [row("d", contest_date="2023-09-01T00:00:00")], "test2.jsonl")


def test_a_result_names_its_release_window_count_and_errata(score, two_releases):
    window = ["--start_date", "2023-07-01", "--end_date", "2023-08-31"]
    result = score(PROGRAMS, *window, task="livecodebench@v2")
    assert result.statuses == {"abc350_c": "failed", "c": "passed"}
    assert result.summary["edition"] == "release v2, dates from 2023-07-01 to 2023-08-31"
    assert f"{result.summary['edition']}: 2 of the release's 4 problems" in result.out
    assert "errata, which stay in the score: abc350_c (wrong tests)" in result.out
    assert "differs from the published release in test.jsonl, test2.jsonl" in result.out


def test_scores_are_given_by_difficulty(score, two_releases):
    groups = score(PROGRAMS, task="livecodebench@v2").summary["by_difficulty"]
    found = [(level, each["problems"], each["pass@1"]) for level, each in groups.items()]
    assert found == [("easy", 2, 1), ("hard", 2, 0.5)]
    easy = score(PROGRAMS, "--difficulty", "Easy", task="livecodebench@v2", output="easy")
    assert set(easy.statuses) == {"a", "d"}
    assert ("difficulty easy" in easy.out, "errata" in easy.out) == (True, False)


@pytest.mark.slow
def test_every_view_of_a_result_names_its_release_and_window(
    score, overt_cli, two_releases, tmp_path
):
    score(PROGRAMS, "--start_date", "2023-07-01", task="livecodebench@v2", output="late")
    score(PROGRAMS, task="livecodebench@v2", output="all")
    late, whole = tmp_path / "late", tmp_path / "all"
    assert overt_cli("report", late, "--output", tmp_path / "page.html").code == 0
    views = {
        "page": (tmp_path / "page.html").read_text(),
        "table": overt_cli("table", late, "--format", "markdown").out,
        "compare": overt_cli("compare", late, whole).out,
    }
    named = "release v2, dates from 2023-07-01"
    assert [name for name, text in views.items() if named not in " ".join(text.split())] == []


@pytest.mark.parametrize(
    ("task", "flags", "told"),
    [
        ("livecodebench@v1", [], "another version: livecodebench@v2"),
        ("livecodebench@v3", [], "needs test3.jsonl"),
        ("livecodebench@v7", [], "v6"),
        ("livecodebench@v2", ["--start_date", "2024-01-01"], "from 2023-06-01 to 2023-09-01"),
        ("livecodebench@v2", ["--start_date", "01/02/2023"], "the year, the month and the day"),
        ("livecodebench@v2", ["--difficulty", "tough"], "easy, medium, hard"),
        ("livecodebench@v2", ["--difficulty", "hard", "--problems", "a"], "outside release v2"),
        ("starter", ["--start_date", "2023-07-01"], "start_date"),
    ],
)
def test_a_choice_that_cannot_hold_is_refused(score, two_releases, task, flags, told):
    assert told in score(PROGRAMS, *flags, task=task, code=2).err


@pytest.mark.parametrize(
    ("release", "flags", "count"),
    [
        ("@v1", [], 400),
        ("@v5", [], 880),
        ("", [], 1055),
        ("", ["--start_date", "2024-08-01", "--end_date", "2025-05-01"], 454),
        ("", ["--start_date", "2025-02-01", "--end_date", "2025-05-01"], 131),
        ("", ["--difficulty", "hard"], 350),
    ],
)
def test_the_real_sets_have_their_published_sizes(overt_cli, data_dir, release, flags, count):
    result = overt_cli("tasks", f"livecodebench{release}", *flags, "--json")
    assert result.code == 0, result.err
    assert json.loads(result.out)["problems"] == count

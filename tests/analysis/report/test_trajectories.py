"""The page of a task in workspaces: what it holds, and how a reader uses it."""

from dataclasses import replace

import pytest

import overt
from overt.records import CommandResult, SampleId, Start, ToolCall, Unanswered
from overt.runs.pages import write_comparison, write_report
from tests.analysis.report.test_in_browsers import FITS, IDS, IN_VIEW, MARKUP
from tests.analysis.report.test_report_page import packed
from tests.support.browsers import browser, visit  # noqa: F401
from tests.support.stored_episodes import WORKSPACES, episode_of, steps_of, stored_episodes

# ruff: noqa: F811
STEPS = ".agent-step > summary"


def rows_of(tmp_path, records):
    page = write_report(stored_episodes(tmp_path / "run", "a", records)).read_text()
    return page, [row for row in packed(page) if "step" in row]


def test_the_page_has_the_cost_and_what_the_workspaces_were_made_of(tmp_path):
    page, _ = rows_of(tmp_path, episode_of("a", "passed", "xy"))
    facts = (*WORKSPACES.images.values(), WORKSPACES.runtime, *WORKSPACES.limits.values())
    for fact in ("Cost: $0.5000", "20 tokens generated", "swebench 5.0.2", *facts):
        assert fact in page


def test_a_message_is_kept_unless_it_only_repeats_the_output(tmp_path):
    slow = CommandResult("sleep 9", -1, "z", timed_out=True)
    steps = steps_of("a", ["whole", slow, "cut short", CommandResult("cat", 0, "ab", omitted=5)])
    steps[3] = replace(steps[3], messages=(replace(steps[3].messages[0], content="cut..."),))
    _, rows = rows_of(tmp_path, steps)
    assert [row["told"] for row in rows] == [[], ["<output>z</output>"], ["cut..."], []]
    assert rows[3]["commands"][0]["output"] == "a\n\n[5 characters were not stored.]\n\nb"


@pytest.mark.parametrize(
    ("text", "shown"),
    [("Look.\n\n```bash\necho 1\n```\n", "Look."), ("```bash\necho 1\n```\nDone.", None)],
)
def test_a_fenced_command_at_the_end_of_a_reply_is_shown_once(tmp_path, text, shown):
    _, [row] = rows_of(tmp_path, steps_of("a", "x", text=text))
    assert (row["text"], row["commands"][0]["command"]) == (shown or text, "echo 1")


def test_a_large_run_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setattr("overt.analysis.report.reading.MOST_CHARACTERS", 235)
    monkeypatch.setattr("overt.analysis.report.trajectories.LONGEST_PATCH", 20)
    page, rows = rows_of(tmp_path, episode_of("a", "passed", ["short", "x" * 1000]))
    short, long = (row["commands"][0]["output"] for row in rows)
    assert (short, long.count("x")) == ("short", 200)
    assert "800 characters are left out" in long
    assert "in the steps that has more than 200 characters" in page
    [patch] = (row["text"] for row in packed(page) if "ending" in row)
    assert "characters are left out" in patch


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A failed patch after three steps, an episode at its limit, and an unfinished one."""
    outputs = [CommandResult(MARKUP, 2, MARKUP, seconds=0.5), None, "line\n" * 50 + "needle"]
    verdict = {"failed_tests": ("test_one", MARKUP), "touched_tests": ("conftest.py",)}
    failed = episode_of("a", "failed", outputs, verdict=verdict, reasoning="hmm")
    calls = (ToolCall("1", "bash", "{broken"),)
    failed[1] = replace(failed[1], reply=replace(failed[1].reply, tool_calls=calls))
    failed[2] = replace(failed[2], start=Start("a", 2, 4))
    unfinished = [*steps_of("c", "xy"), Unanswered(SampleId("toy", "c", 0), 3, "disk full")]
    records = [*failed, *episode_of("b", "failed", "x", "max_steps"), *unfinished]
    return stored_episodes(tmp_path_factory.mktemp("agent") / "run", "abc", records)


@pytest.mark.slow
def test_a_trajectory_reads_from_the_statement_to_the_failing_tests(run, visit):
    page = visit(write_report(run), "#open=toy:a", width=360)
    page.shows(".statement pre", ["Fix a."])
    totals = "3 steps · 300 in · 30 out · $0.7500 · model 6.0 s · commands 1.0 s"
    assert page.texts(".totals span") == [totals]
    assert page.texts(f"{STEPS} .muted")[1] == "100 in · 10 out · $0.2500 · model 2.0 s"
    assert page.texts(".trouble") == ["exit code 2", "malformed"]
    page.click(".totals button")
    page.shows(".command", [MARKUP, "bash {broken", "echo 3"])
    assert page.texts(".agent-step .printed") == [MARKUP]
    assert page.texts(".sent") == ["Call a tool."]
    assert page.texts(".agent-step > p") == ["This reply was left out of the conversation."]
    page.click(".reasoning summary")
    page.shows(".reasoning pre", ["hmm"])
    assert page.texts(".ending") == ["Submitted"]
    assert page.texts(".removed, .added") == ["--- y\n", "+y = 2\n"]
    assert page.texts(".failing pre") == [f"test_one\n{MARKUP}"]
    assert page.value(FITS)
    assert page.value("document.images.length") == 0


@pytest.mark.slow
def test_filters_searches_and_links_lead_to_episodes_and_steps(run, visit):
    page = visit(write_report(run))
    page.click("button", "ended at --max_steps")
    page.shows(".problem > summary .hint", ["ended at --max_steps"])
    page.click("button", "left pending by a fault")
    page.click(IDS, "c")
    page.shows(".ending", ["Unfinished. A resume starts this episode again from step 1."])
    assert page.texts(f"{STEPS} .status") == ["Step 1", "Step 2"]
    assert page.texts(".samples > .caution") == ["A fault left 1 sample pending: disk full"]

    assert visit(write_report(run), "#q=test_one").texts(IDS) == ["a"]
    page = visit(write_report(run), "#q=needle&in=all&open=toy:a")
    page.shows(".agent-step .printed", ["line\n" * 50 + "needle"])
    page = visit(write_report(run), "#open=toy:a&sample=0&step=2")
    page.shows(".agent-step[open] .status", ["Step 2"])
    page.expect(IN_VIEW, True, ".agent-step[open]")


@pytest.mark.slow
def test_a_comparison_shows_both_trajectories(run, visit, tmp_path):
    other = stored_episodes(tmp_path / "other", "abc", episode_of("a", "passed", "x"))
    page = visit(write_comparison(overt.compare(run, other), tmp_path / "ab.html"), "#open=toy:a")
    page.shows(f"{STEPS} .status", ["Step 1", "Step 2", "Step 3", "Step 1"])
    assert page.texts(".sample .change") == ["flipped", "flipped"]

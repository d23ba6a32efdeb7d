"""The pages as a reader uses them, opened as files in Chromium and in Firefox."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import overt
from overt.analysis.comparison import Attribution, Cause
from overt.records import Completion, Message, RenderedPrompt, SampleId, Step, Unanswered, Verdict
from overt.run_record import ModelRecord
from overt.runs.pages import write_comparison, write_report
from overt.runs.store.steps import StepLine, lines_between, step_journal
from tests.support.browsers import browser, visit  # noqa: F401
from tests.support.stored_runs import record_of, samples_of, stored_run, write_run

# ruff: noqa: F811
pytestmark = pytest.mark.slow

MARKUP = "</script></pre><!--<script>document.title='ran'</script><img src=x> \"'&amp; {{ 7*7 }}%+#"
RELEASED = Path(__file__).parents[2] / "released"
FEEDBACK = (Message("user", "try again"),)
IDS = ".problem .id"
OPEN = ".problem[open] .id"
FITS = "document.documentElement.scrollWidth <= document.documentElement.clientWidth"
IN_VIEW = "(top => 0 <= top && top < innerHeight)(document.querySelector(arguments[0]).getBoundingClientRect().top)"  # noqa: E501
MARKED = "[...CSS.highlights.get('match')].map(String)"
ALWAYS_IN_FIREFOX = {"test_every_problem_is_printed_and_no_page_is_blank", "test_a_released_folder"}


@pytest.fixture(autouse=True)
def spare_firefox(request):
    """Firefox takes twice the CPU time of Chromium, so most of its tests are heavy ones."""
    is_firefox = request.node.callspec.params["browser"] == "firefox"
    is_heavy = is_firefox and request.node.originalname not in ALWAYS_IN_FIREFOX
    if is_heavy and not os.environ.get("OVERT_TEST_HEAVY"):
        pytest.skip("needs OVERT_TEST_HEAVY=1")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Two tasks. `toy/0` has reasoning and test counts, and `later` is below 60 problems."""
    ids = [f"toy/{number}" for number in range(60)]
    completions, verdicts = samples_of(["ppft", "ffff", "llee"] + ["pppp"] * 57)
    completions[2] = replace(completions[2], reasoning="let me think", reasoning_tokens=3)
    output = "Error: printed\nassert f() == 1\nAssertionError\nthe last call returned a needle"
    verdicts[2] = replace(verdicts[2], output=output, tests_passed=3, tests_total=7)
    record = record_of(ids, 4, temperature=0.8, prefix="x" * 300)
    later = record_of(["toy/0", "toy/1"], 1, task={"name": "later"})
    record = record.model_copy(update={"tasks": record.tasks | later.tasks})
    more, judged = samples_of("pe", "later")
    path = tmp_path_factory.mktemp("report") / "run"
    prompts = [RenderedPrompt("toy", id, "def f():\n") for id in ids]
    return write_report(write_run(path, record, completions + more, verdicts + judged, prompts))


def test_filters_and_search_keep_what_is_open_and_so_does_a_reload(report, visit):
    page = visit(report)
    assert page.texts(".histogram .truncated") == ["249 to 256 tokens: 2 samples"]
    page.click(IDS, "toy/0")
    page.shows(".sample .status", ["failed", "timeout", "passed"])
    assert page.texts(".sample > summary .muted") == [
        "sample 2 · 3 of 7 tests passed",
        "sample 3",
        "sample 0 and 1 duplicate",
    ]
    assert page.texts(".cause") == ["AssertionError"]
    assert page.texts(".reasoning pre") == []
    page.click(".reasoning summary", "Reasoning · 3 tokens")
    page.shows(".reasoning pre", ["let me think"])

    page.search("let me")
    assert page.texts(".found") == ["No problem matches."]
    page.click("label")
    page.shows(IDS, ["toy/0"])
    page.click("label")
    page.search("NEEDLE")
    for step in (page.settle, lambda: page.click("nav a", "Settings"), page.reload):
        step()
        page.shows(".problem > summary .hint", ["the last call returned a needle"])
        page.shows(".reasoning pre", ["let me think"])
        page.expect("location.hash", "#q=NEEDLE&open=toy:toy/0")
    page.expect("CSS.highlights.get('match').size", 1)

    page.search("")
    page.click("button", "timeout")
    page.shows(".sample .status", ["timeout", "failed", "passed"])
    assert page.texts(".reasoning pre") == ["let me think"]
    page.click("button", "out of tokens")
    page.shows(IDS, ["toy/2"])


def test_each_task_and_problem_has_a_link(report, visit):
    page = visit(report)
    page.click(".tasks a", "2 problems")
    page.shows(".found", ["2 of 2 problems"])
    page.expect(IN_VIEW, True, "[data-task=later]")
    page.click("#task-1 .map .unsolved")
    page.shows(OPEN, ["toy/1"])
    page.driver.back()
    page.shows(".found", ["2 of 2 problems"])
    page.click("[data-key='later:toy/1'] summary a")
    page.expect("location.hash", "#open=later:toy/1")

    page = visit(report, "#open=later:toy/1", width=360)
    page.shows(".sample .status", ["error"])
    page.expect(IN_VIEW, True, ".sample")
    assert page.value(FITS)
    heights = "[...document.querySelectorAll('.id, .tasks th a')].map(n => n.offsetHeight)"
    assert max(page.value(heights)) < 30, "a name takes more than one line"


def test_back_and_forward_return_to_an_open_problem_and_to_a_section(report, visit):
    page = visit(report)
    page.click(IDS, "toy/40")
    page.shows(".sample .status", ["passed"])
    page.click("nav a", "Scores")
    page.expect(IN_VIEW, False, ".problem[open]")
    page.driver.back()
    page.expect(IN_VIEW, True, ".problem[open]")
    page.driver.forward()
    page.expect(IN_VIEW, True, "#task-1")
    assert page.texts(OPEN) == ["toy/40"]


def test_a_link_names_a_sample_even_among_identical_ones(report, visit):
    page = visit(report, "#open=toy:toy/0")
    page.click(".sample.timeout .permalink")
    page.expect("location.hash", "#open=toy:toy/0&sample=3")
    page.reload()
    page.shows(".sample[open] > summary .muted", ["sample 3"])
    page = visit(report, "#open=toy:toy/0&sample=1")
    page.shows(".sample[open] > summary .muted", ["sample 1 and 1 duplicate"])


@pytest.mark.parametrize(
    ("fragment", "said"),
    [
        ("#open=toy:<b>&open=toy:toy/50", "problem toy:<b>"),
        ("#task=gone", "task gone"),
        ("#open=toy:toy/50&sample=4", "sample 4 for this problem"),
        ("#open=toy:toy/50&sample=1&turn=2", "turn 2 of sample 1 for this problem"),
    ],
)
def test_a_link_to_something_unknown_says_so(report, visit, fragment, said):
    page = visit(report, fragment)
    page.shows("#problems .caution", [f"This page has no {said}."])
    page.expect(IN_VIEW, True, "#problems .caution:not([hidden])")


def test_token_counts_say_that_they_include_the_reasoning(report, visit):
    page = visit(report, "#open=toy:toy/0")
    assert [text.strip() for text in page.texts(".tokens")] == [
        "2,432 tokens generated, including 3 of reasoning · 2,420 prompt tokens",
        "2,416 tokens generated, including 3 of reasoning · 2,400 prompt tokens",
        "16 tokens generated · 20 prompt tokens",
    ]
    page.shows(".sample > p", ["8 tokens, including 3 of reasoning · ended at a stop string"])


def test_a_search_finds_a_status(report, visit):
    page = visit(report, "#q=Timeout&open=toy:toy/0")
    page.shows(IDS, ["toy/0"])
    page.shows(".sample[open] .status", ["timeout"])


def test_a_match_is_unfolded_marked_and_scrolled_to(tmp_path, visit):
    completions, verdicts = samples_of(["fp"])
    completions[1] = replace(completions[1], reasoning="İ think\n" * 300 + "a Needle (sharp)")
    run = write_run(tmp_path / "run", record_of(["toy/0"], 2), completions, verdicts)
    page = visit(write_report(run), "#in=all&open=toy:toy/0")
    page.search("needle (")
    page.expect(MARKED, ["Needle ("])
    page.expect("document.querySelector('.reasoning pre').scrollTop > 1000", True)
    page.search("return 'f")  # The keyword and the string are two nodes.
    page.expect(MARKED, ["return 'f"])
    assert page.texts(".reasoning pre") == []


def test_only_a_prompt_that_is_part_of_the_code_is_coloured(tmp_path, visit):
    texts = ["def f():\n", "Say if it's odd, and return 1 for that.\n"]
    prompts = [RenderedPrompt("toy", f"toy/{number}", text) for number, text in enumerate(texts)]
    record = record_of(["toy/0", "toy/1"], 1)
    run = write_run(tmp_path / "run", record, *samples_of("pp"), prompts)
    page = visit(write_report(run), "#open=toy:toy/0&open=toy:toy/1")
    page.shows(".prompt pre", [text.replace("\n", "↵") for text in texts])
    assert page.texts(".prompt :is(.keyword, .number, .string)") == ["def"]


def test_a_long_task_name_leaves_room_for_the_record(tmp_path, visit):
    path = write_report(stored_run(tmp_path / "run", ["p"], task={"name": "a-long-name-" * 9}))
    for width in (360, 700):
        page = visit(path, width=width)
        assert page.value("document.querySelector('dd').offsetWidth") > width / 2
        assert page.value(FITS)


def test_lines_of_a_long_list_are_built_as_the_reader_reaches_them(tmp_path, visit):
    path = write_report(stored_run(tmp_path / "run", ["p"] * 999 + ["f"]))
    page = visit(path)
    assert len(page.texts(IDS)) == 200
    page.click("nav a", "Record")
    page.shows("[data-key='toy:toy/999'] .tally", ["failed"])
    assert len(page.texts(IDS)) < 400
    page = visit(path, "#open=toy:toy/600", width=360)
    page.shows("[data-key='toy:toy/599'] .id", ["toy/599"])
    page.expect(IN_VIEW, True, ".sample")


def test_every_problem_is_printed_and_no_page_is_blank(tmp_path, visit):
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on the PATH")
    completions, verdicts = samples_of("f" + "p" * 219)
    verdicts[0] = replace(verdicts[0], output="Error\na needle\nAssertionError")
    ids = [f"toy/{number}" for number in range(220)]
    run = write_run(tmp_path / "run", record_of(ids, 1), completions, verdicts)
    pdf = visit(write_report(run), "#open=toy:toy/0").pdf()
    text = subprocess.check_output(["pdftotext", "-", "-"], input=pdf).decode()
    assert all(sheet.strip() for sheet in text.split("\f")[:-1])
    assert {*ids, "needle"} <= set(text.split())


class Shifted(overt.Task):
    """The second problem puts lines before the answer, and the third also runs it as a script."""

    name = "shifted"

    def problems(self):
        return [overt.Problem(id, {}) for id in ("plain", "preamble", "script")]

    def prompt(self, problem):
        return f"# {problem.id}\n"

    def program(self, problem, code):
        code = code if problem.id == "plain" else f"import os\nimport re\n\n{code}"
        if problem.id == "script":
            return overt.Program(f"{code}\nf()", "run_script('')", script=True)
        return overt.Program(code, "assert f()", entry_point="f", setup="one = 1\ntwo = 2")


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    code = "def f():\r\n    x = [0]\r\n    x.pop()\r\n    x.pop()  # here\r\n"
    rows = [{"task_id": problem.id, "solution": code} for problem in Shifted().problems()]
    return [
        overt.score(
            rows, tasks=Shifted(), isolation=way, timeout=60, output=tmp_path_factory.mktemp(way)
        )
        for way in ("shared", "separate")
    ]


def test_line_numbers_match_the_traceback_in_both_isolations(scored, tmp_path, visit):
    path = write_comparison(overt.compare(*scored), tmp_path / "both.html")
    page = visit(path, "#open=shifted:plain&open=shifted:preamble&open=shifted:script")
    page.shows(".cause", ["IndexError: pop from empty list"] * 6)
    here = "    x.pop()  # here"
    assert [row.rstrip() for row in page.texts(".blamed")] == [here] * 4 + [here, "f()"] * 2
    numbers = page.value("[...document.querySelectorAll('.blamed')].map(r => r.dataset.number)")
    assert numbers == ["4", "4", "7", "7", "7", "9", "7", "9"]
    assert all("line 7, in f" in output for output in page.texts(".printed")[2:])
    page.click(".prompt summary", "The task's prompt")
    page.shows(".prompt pre", ["# plain"])


def test_a_released_folder(tmp_path, visit):
    run = overt.Run(RELEASED / "run-1")
    page = visit(
        write_report(run, tmp_path / "old.html"), "#q=returned+False&open=starter:starter/1"
    )
    assert page.texts(IDS) == ["starter/1", "starter/2"]
    page.shows(".sample .status", ["failed", "passed"])
    assert page.texts(".prompt pre")[0].startswith("def is_even")


def run_of_steps(path, letters, messages=FEEDBACK, **first_verdict):
    """One sample with a step for each of `letters`. Each step after the first gets `messages`."""
    steps = []
    for turn, letter in enumerate(letters, 1):
        (reply,), (verdict,) = samples_of(letter)
        verdict = replace(verdict, **first_verdict) if turn == 1 else verdict
        steps.append(Step(replace(reply, turn=turn), verdict, messages if turn > 1 else ()))
    record = record_of(["toy/0"], 1, chat=True, turns=min(len(steps), 100))
    run = write_run(path, record, [steps[-1].reply], [steps[-1].verdict])
    append_steps(run, lines_between((), steps))
    return run


def append_steps(run, lines):
    journal = step_journal(run.path)
    for line in lines:
        journal.append(line)


def test_turns_and_an_older_folders_line_of_imports(tmp_path, visit):
    output = "line 3, in <module>: b = c\nNameError: no c"
    run = run_of_steps(tmp_path / "run", "ep", code="a = 1\nb = c", output=output)
    page = visit(write_report(run), "#q=nameerror&open=toy:toy/0")
    page.shows(".sample summary .muted", ["sample 0 · turn 2", "turn 1"])
    assert page.texts(".last-turn") == ["Turn 2, which is scored#"]
    assert page.texts(".last-turn ~ .sent") == ["try again"]
    assert page.texts(".blamed[data-number='3']") == ["b = c"]


def test_an_earlier_turn_that_was_cut_off_is_in_the_warning_filter_and_chart(tmp_path, visit):
    page = visit(write_report(run_of_steps(tmp_path / "run", "lfp")))
    assert page.texts(".caution")[0].startswith("1 earlier turn ran out of tokens")
    assert page.texts(".histogram rect") == [
        "0 to 8 tokens: 1 turn",
        "0 to 8 tokens: 1 turn",
        "249 to 256 tokens: 1 turn",
    ]
    page.click("button", "out of tokens")
    page.click(IDS, "toy/0")
    page.shows(".turn[open] > summary .muted", ["turn 1 · ran out of tokens"])


def test_a_link_names_one_of_hundreds_of_steps(tmp_path, visit):
    path = write_report(run_of_steps(tmp_path / "run", "f" * 299 + "p"))
    page = visit(path, "#open=toy:toy/0", width=360)
    page.click(".turn:nth-of-type(150) .permalink")
    page.expect("location.hash", "#open=toy:toy/0&sample=0&turn=150")
    page.reload()
    page.shows(".turn[open] > summary .muted", ["turn 150"])
    page.expect(IN_VIEW, True, ".turn[open]")
    assert page.texts(".sent") == ["try again"] * 2
    assert page.value(FITS)


def test_self_repairs_whole_prompt_is_shown_and_searched(tmp_path, visit):
    messages = Message("system", "You fix code."), Message("user", MARKUP)
    page = visit(write_report(run_of_steps(tmp_path / "run", "fp", messages)), "#q=you+fix&in=all")
    page.click(IDS, "toy/0")
    page.shows(".sent", ["You fix code.", MARKUP])
    page.expect(MARKED, ["You fix"])


@pytest.mark.parametrize(
    ("feedback", "field"), [("default", "feedback"), ("livecodebench", "next_prompt")]
)
def test_a_released_folder_with_turns(tmp_path, visit, feedback, field):
    folder = shutil.copytree(RELEASED / "sweep-1" / "max_new_tokens=4", tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    record["settings"]["feedback"]["value"] = feedback
    (folder / "run.json").write_text(json.dumps(record))
    first = json.loads((folder / "turns.jsonl").read_text())
    page = visit(write_report(overt.Run(folder)), "#open=starter:starter/0&sample=0&turn=1")
    page.shows(".turn .printed", [first["output"]])
    assert page.texts(".sent") == [first[field]]
    assert page.texts(".histogram .truncated") == ["4 to 4 tokens: 2 turns"]


def test_a_problem_that_the_server_refused_says_why(tmp_path, visit):
    run = stored_run(tmp_path / "run", ["pp", "--"])
    faults = [Unanswered(SampleId("toy", "toy/1", sample), 1, f"400 {MARKUP}") for sample in (0, 1)]
    append_steps(run, map(StepLine.of_fault, faults))
    page = visit(write_report(run), "#q=400&open=toy:toy/1")
    said = f"The server gave no reply for 2 samples: 400 {MARKUP}"
    page.shows(".problem .caution", [said])
    assert said in page.texts("#task-1 .caution")
    assert page.texts(".hint") == [f"no reply: 400 {MARKUP}"]


def test_a_line_past_the_code_is_said_to_be_in_the_tests(tmp_path, visit):
    completions, (verdict,) = samples_of("e")
    verdict = replace(verdict, output="TypeError: no\n at f (main.js:2:3)\n at test (main.js:9:1)")
    record = record_of(["toy/0"], 1, task={"language": "javascript"})
    run = write_run(tmp_path / "run", record, completions, [verdict])
    page = visit(write_report(run), "#open=toy:toy/0")
    page.shows(".blamed", ["    return 'e'"])
    assert page.texts(".numbered + p") == ["Later lines are the benchmark's tests."]


def test_a_comparison_starts_with_the_sample_that_flipped(tmp_path, visit):
    a = stored_run(tmp_path / "a", ["p" * 30, "f" * 27 + "pfp", "f" * 30])
    b = stored_run(tmp_path / "b", ["p" * 30, "f" * 27 + "pfe", "f" * 29 + "p"], timeout=5)
    comparison = overt.compare(a, b)
    (task,) = comparison.tasks
    causes = [Cause("timeout", "3 -> 5", task.scores), Cause("model", "", {}, note="it is gone")]
    tasks = [replace(task, attribution=Attribution(causes, {"pass@1": 0}))]
    path = write_comparison(replace(comparison, tasks=tasks), tmp_path / "c.html")
    page = visit(path, width=360)
    assert any("it is gone" in row and "not tried" in row for row in page.texts("tr"))
    assert page.texts(IDS) == ["toy/2", "toy/1", "toy/0"]
    page.click(IDS, "toy/2")
    page.click(IDS, "toy/1")
    page.shows(".sample[open] .status", ["failed", "passed", "passed", "error"])
    assert page.texts(".sample[open] > summary .muted") == ["sample 29"] * 4
    assert page.texts(".sample .change") == ["flipped"] * 4
    assert page.value(FITS)
    page.click(".facts a", "1 gained")
    page.shows(IDS, ["toy/2"])


def test_whatever_a_run_holds_stays_text(tmp_path, visit):
    text = MARKUP + " é 漢 \u2028 \ud800"
    task = {"name": MARKUP, "language": MARKUP, "groups": {MARKUP: {MARKUP: [MARKUP]}}}
    record = record_of(
        [MARKUP],
        1,
        prefix=MARKUP,
        task=task | {"broken_references": {MARKUP: MARKUP}},
        run={"model": ModelRecord(name=MARKUP), "libraries": {MARKUP: MARKUP}},
    )
    run = write_run(
        tmp_path / "run",
        record,
        [Completion(MARKUP, MARKUP, 0, text)],
        [Verdict(MARKUP, MARKUP, 0, "error", MARKUP, answer=MARKUP, code=MARKUP)],
        [RenderedPrompt(MARKUP, MARKUP, MARKUP)],
    )
    for path in (write_report(run), write_comparison(overt.compare(run, run), tmp_path / "c.html")):
        page = visit(path)
        page.click(".problem summary a")
        page.click(".written summary")
        page.shows(".written pre", [text.replace("\ud800", "\ufffd")])
        assert set(page.texts(".id, .prompt pre, .printed, .numbered")) == {MARKUP}
        assert page.value("document.querySelectorAll('img, script:not([type])').length") == 1
        assert page.driver.title.endswith("Overt")


def test_samples_cost_the_browser_nothing_until_they_are_opened(tmp_path, visit):
    completions, verdicts = samples_of(["f" * 200] * 10)
    completions = [replace(c, text=f"    return {c.sample}\n" * 30) for c in completions]
    record = record_of([f"toy/{i}" for i in range(10)], 200)
    page = visit(write_report(write_run(tmp_path / "run", record, completions, verdicts)))
    assert page.value("document.querySelectorAll('.problem *').length") < 150
    page.click(IDS, "toy/9")
    page.click("button", "Show more (180 left)")
    page.shows(".samples > button", ["Show more (160 left)"])
    assert len(page.texts(".sample")) == 40
    assert len(page.texts(".sample pre")) == 1

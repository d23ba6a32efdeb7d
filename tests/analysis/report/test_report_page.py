import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

import overt
from overt.analysis.comparison import Attribution, Cause
from overt.records import Completion, RenderedPrompt, Verdict
from overt.run_record import ModelRecord
from overt.runs.store.report import write_comparison, write_report
from tests.support.stored_runs import record_of, samples_of, stored_run, write_run

MARKUP = "</script></pre><!--<script>document.title='ran'</script><img src=x> \"'&amp; {{ 7*7 }}"
HANG_MS = 300_000  # Playwright's own limits, of 5 and 30 seconds, are too short on a busy machine.


@pytest.fixture(scope="module")
def browser():
    found = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not found:
        pytest.skip("Chromium is not on the PATH")
    expect.set_options(timeout=HANG_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, timeout=HANG_MS)


@pytest.fixture
def visit(browser):
    """Opens a page. It must raise no error, and ask for no other file."""
    page, problems = browser.new_page(), []
    page.set_default_timeout(HANG_MS)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda r: r.is_navigation_request() or problems.append(r.url))

    def go(path, width=1200):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri())
        return page

    yield go
    page.close()
    assert problems == []


@pytest.mark.parametrize(
    ("outcomes", "said", "unsaid"),
    [
        (["p", "l"], "1 of 2 samples ran out of tokens, which may be hurting", "timed out"),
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


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 360])
def test_a_run_in_the_browser(tmp_path, visit, width):
    run = stored_run(tmp_path / "run", ["ppft", "ffff", "llee"], temperature=0.8, prefix="x" * 300)
    page = visit(write_report(run), width)
    expect(page.locator(".score").first).to_contain_text("16.7%")
    expect(page.locator(".curve circle")).to_have_count(4)
    expect(page.locator(".histogram")).to_contain_text("budget 256")
    expect(page.locator(".histogram .truncated")).to_have_text("249 to 256 tokens: 2 samples")
    expect(page.locator(".settings tr", has_text="0.8")).to_contain_text("argument")

    page.get_by_text("toy/0").click()
    expect(page.locator(".sample")).to_have_count(3)
    expect(page.locator(".sample").first).to_contain_text("sample 0 and 1 identical")
    expect(page.locator(".sample .keyword").first).to_have_text("return")
    assert page.evaluate("document.documentElement.scrollWidth") == width

    page.get_by_role("button", name="timeout").click()
    expect(page.locator(".problem:visible .id")).to_have_text(["toy/0"])
    expect(page.locator(".sample b")).to_have_text(["timeout"])
    page.get_by_role("button", name="out of tokens").click()
    expect(page.locator(".problem:visible .id")).to_have_text(["toy/2"])
    page.get_by_role("searchbox").fill("toy/1")
    expect(page.get_by_text("No problem matches.")).to_be_visible()


@pytest.mark.slow
def test_a_problem_is_found_by_its_error_and_by_its_square(tmp_path, visit):
    completions, verdicts = samples_of("pe")
    verdicts[1] = replace(verdicts[1], output="line 2, in f: x\nNameError: no x")
    record = record_of(["toy/0", "toy/1"], 1)
    page = visit(write_report(write_run(tmp_path / "run", record, completions, verdicts)))
    page.get_by_role("searchbox").fill("nameerror")
    expect(page.locator(".problem:visible .hint")).to_have_text(["NameError: no x"])
    page.locator(".map .passed").click()
    expect(page.locator(".problem[open]:visible .sample b")).to_have_text(["passed"])


@pytest.mark.slow
def test_whatever_a_run_holds_stays_text(tmp_path, visit):
    text = MARKUP + " é 漢 \u2028 \ud800"
    record = record_of(
        [MARKUP],
        1,
        prefix=MARKUP,
        task={"name": MARKUP, "language": MARKUP},
        run={"model": ModelRecord(name=MARKUP), "libraries": {MARKUP: MARKUP}},
    )
    run = write_run(
        tmp_path / "run",
        record,
        [Completion(MARKUP, MARKUP, 0, text)],
        [Verdict(MARKUP, MARKUP, 0, "error", MARKUP, answer=MARKUP, code=MARKUP)],
        [RenderedPrompt(MARKUP, MARKUP, MARKUP)],
    )
    plain = stored_run(tmp_path / "plain", "p", task={"name": MARKUP})
    for path in (
        write_report(run),
        write_comparison(overt.compare(run, run), plain.path / "c.html"),
    ):
        page = visit(path)
        page.locator(".id").click()
        expect(page.locator(".printed").first).to_be_visible()
        shown = page.evaluate(
            "[...document.querySelectorAll('pre')].map(p => p.textContent.toWellFormed())"
        )
        assert shown[:4] == [MARKUP, text.replace("\ud800", "\ufffd"), MARKUP, MARKUP]
        assert page.locator(".id").text_content() == MARKUP
        assert (page.locator("img").count(), page.locator("script:not([type])").count()) == (0, 1)
        assert page.title().endswith("Overt")


@pytest.mark.slow
def test_32800_samples_cost_the_browser_nothing_until_a_problem_is_opened(tmp_path, visit):
    completions, verdicts = samples_of(["pfet" * 50] * 164)
    completions = [replace(c, text=f"    return {c.sample}\n" * 30) for c in completions]
    record = record_of([f"toy/{i}" for i in range(164)], 200)
    page = visit(write_report(write_run(tmp_path / "run", record, completions, verdicts)))
    assert page.locator("*").count() < 3000
    page.get_by_text("toy/163").click()
    expect(page.locator(".sample")).to_have_count(10)
    page.get_by_role("button", name="Show more (190 left)").click()
    expect(page.locator(".sample").last).to_contain_text("return 19")


def test_a_larger_run_shows_its_first_samples_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("overt.analysis.report.contents.MOST_SAMPLES", 4)
    page = write_report(stored_run(tmp_path / "run", ["ffp", "fff"])).read_text()
    assert "the first 2 samples of each problem" in page
    assert "1 of 3" in page


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 360])
def test_a_comparison_in_the_browser(tmp_path, visit, width):
    a = stored_run(tmp_path / "a", "fpp")
    b = stored_run(tmp_path / "b", "ffp", prompt="def f():\n", timeout=5)
    comparison = overt.compare(a, b)
    (task,) = comparison.tasks
    causes = [Cause("timeout", "3 -> 5", task.scores), Cause("model", "", {}, note="it is gone")]
    tasks = [replace(task, attribution=Attribution(causes, {"pass@1": 0}))]
    page = visit(write_comparison(replace(comparison, tasks=tasks), tmp_path / "c.html"), width)
    expect(page.locator(".score")).to_contain_text("-33.3")
    expect(page.locator("tr", has_text="it is gone")).to_contain_text("not tried")
    expect(page.locator("tr", has_text="rendered prompt")).to_contain_text("last newline")
    page.get_by_role("button", name="lost").click()
    page.locator(".problem:visible .id").click()
    expect(page.locator(".sample b")).to_have_text(["passed", "failed"])
    assert page.evaluate("document.documentElement.scrollWidth") == width

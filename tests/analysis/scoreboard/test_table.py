import csv
import io
import json
import re
import shutil
import subprocess
from itertools import combinations

import pytest
from markdown_it import MarkdownIt
from scipy.stats import binomtest

from overt.run_record import ModelRecord
from tests.support.stored_runs import stored_run

NAMES = [
    "=HYPERLINK(1)",
    "@SUM(1;2)",
    "-2+3",
    "[a](b) *c* _d_ `e` ~~f~~ | g",
    "<img src=x onerror=alert(1)>&amp;",
    r"\input{x} 50% $a^b$ #1 ~ ^^M",
    '[3pt] "q" --x !`',
    "*é ß 模型 \N{SLIGHTLY SMILING FACE}\x1b[31m",
    "two\nlines",
]


@pytest.fixture
def make(tmp_path):
    return lambda name, outcomes, **changes: stored_run(tmp_path / name, outcomes, **changes).path


def rows_of(result):
    assert result.code == 0, result.err
    return list(csv.DictReader(io.StringIO(result.out)))


def solving(count, of=20):
    return ["p"] * count + ["f"] * (of - count)


def test_markdown_names_what_differs_and_marks_the_best(make, overt_cli):
    a = make("a", solving(16), temperature=0.2)
    b = make("b", solving(12), temperature=0.8, seed=3)
    assert overt_cli("table", a, b, make("c", solving(4))).out == (
        "| run | model     | temperature | seed |            toy pass@1 |\n"
        "| --- | --------- | ----------- | ---- | --------------------: |\n"
        "| a   | org/model | 0.2         | 0    | **80.0** [58.4, 91.9] |\n"
        "| b   | org/model | 0.8         | 3    |    60.0† [38.7, 78.1] |\n"
        "| c   | org/model | greedy      | 0    |      20.0 [8.1, 41.6] |\n"
        "\nScores in percent, with 95% intervals. Bold: the best. "
        "†: a paired test cannot tell it from the best (p ≥ 0.05).\n"
    )


def test_marks_and_intervals_agree_with_scipy(make, overt_cli):
    counts = [16, 16, 15, 11, 10, 5]
    runs = [make(f"r{n}", solving(count)) for n, count in enumerate(counts)]
    rows = rows_of(overt_cli("table", *runs, "--format", "csv"))
    for count, row in zip(counts, rows, strict=True):
        wilson = binomtest(count, 20).proportion_ci(method="wilson")
        assert (float(row["toy pass@1 low"]), float(row["toy pass@1 high"])) == pytest.approx(
            wilson
        )
        if count < 16:
            mcnemar = binomtest(0, 16 - count).pvalue
            assert row["toy pass@1 mark"] == ("tied" if mcnemar >= 0.05 else "")
    assert [row["toy pass@1 mark"] for row in rows] == ["best", "best", "tied", "tied", "", ""]


@pytest.mark.parametrize(
    ("asked", "k"), [("pass@3", 3), ("Pass@07", 7), ("pass_at_4", 4), ("2", 2)]
)
def test_pass_at_any_k_is_the_share_of_draws_with_a_right_sample(make, overt_cli, asked, k):
    outcomes = ["pffffff", "ppfpffffff", "ffffffff"]
    run = make("a", outcomes, temperature=0.8)
    (row,) = rows_of(overt_cli("table", run, "--metric", f"pass@1,{asked}", "--format", "csv"))
    draws = [list(combinations(letters, k)) for letters in outcomes]
    shares = [sum("p" in draw for draw in each) / len(each) for each in draws]
    assert float(row[f"toy pass@{k}"]) == pytest.approx(sum(shares) / 3)
    assert float(row["toy pass@1"]) == pytest.approx((1 / 7 + 3 / 10) / 3)


def test_pass_at_8_of_a_scored_file(tmp_path, cases, overt_cli):
    case = cases / "pass-at-any-k"
    overt_cli("score", case / "samples.jsonl", "--tasks", case / "task.jsonl", "--output", tmp_path)
    (row,) = rows_of(overt_cli("table", tmp_path, "--metric", "pass@8", "--format", "csv"))
    assert float(row["task pass@8"]) == 0.5


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--metric", "pass@3"], "it needs 3 samples of each problem, and each has 2"),
        (["--metric", "pass@0"], "pass@0 is not a metric"),
        (["--metric", "pass@" + "9" * 5000], "is not a metric"),
        (["--metric", "base_pass@1"], "no base tests"),
        (["--metric", "majority"], "takes no vote"),
        (["--rows", "temprature"], "did you mean temperature?"),
        (["--output", "run.json"], "a part of a run"),
        (["nowhere"], "nowhere is not a run"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(make, overt_cli, flags, said):
    result = overt_cli("table", make("a", ["pf"]), *flags)
    assert (result.code, result.out) == (2, "")
    assert said in result.err


@pytest.mark.parametrize(
    ("outcomes", "changes", "said"),
    [
        (["pf"] * 3, {}, "other problems (4 in a; 3 in b; 3 in common)"),
        (["pf"] * 4, {"task": {"data_sha256": "e" * 64}}, "differ in data"),
        (["pf"] * 4, {"task": {"edition": "release v5"}}, "edition (none in a; release v5 in b)"),
        (["pf"] * 4, {"prompt_template": "x" * 99}, "differ in protocol: prompt_template"),
        (["pf"] * 4, {"chat": True}, "differ in protocol: chat"),
        (["pf"] * 4, {"max_new_tokens": 9}, "differ in budget: max_new_tokens"),
        (["pf"] * 4, {"timeout": 9}, "differ in limits: timeout"),
        (
            ["pf"] * 4,
            {"task": {"total_problems": 9}},
            "in b, the score is partial: it covers 4 of 9",
        ),
        (["pf"] * 3 + ["p-"], {}, "in b, a partial score is left out, as only 3 of 4 problems"),
        (["??"] * 4, {}, "in b, there is no score"),
        (["p"] * 4, {}, "in b, pass@2 is unavailable"),
        (["pf"] * 4, {"temperature": 0}, "pass@2 in b comes from greedy samples"),
        (["pf"] * 4, {"top_k": 1}, "pass@2 in b comes from greedy samples"),
        (["pf"] * 4, {"num_beams": 2}, "pass@2 in b comes from the beams of a search"),
        (["pp", "ff"] * 2, {"run": {"model": None}}, "pass@2 in b comes from samples that are all"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_runs_that_are_not_comparable_get_a_warning(make, overt_cli, outcomes, changes, said):
    a = make("a", ["pf"] * 4, temperature=0.8)
    b = make("b", outcomes, **{"temperature": 0.8, **changes})
    assert said in overt_cli("table", a, b, "--metric", "pass@2", "--format", "csv").err


@pytest.mark.parametrize("format", ["markdown", "latex", "html"])
def test_a_warning_stays_with_the_table(make, overt_cli, format):
    a, b, c = make("a", ["p"]), make("b", ["f"], top_p=0.5), make("c", ["f"], max_new_tokens=9)
    assert overt_cli("table", a, b, "--format", format).err == ""
    assert "not comparable" in overt_cli("table", a, c, "--format", format).out


def test_a_run_on_other_problems_is_not_ranked(make, overt_cli):
    runs = make("a", solving(9)), make("b", solving(1)), make("easy", ["p"] * 5)
    rows = rows_of(overt_cli("table", *runs, "--format", "csv"))
    assert [row["toy pass@1 mark"] for row in rows] == ["best", "", "unranked"]


def test_rows_join_a_models_tasks_and_never_hide_a_run_or_a_difference(make, overt_cli):
    other = {"model": ModelRecord(name="org/other", commit="b" * 40)}
    a, b = make("a", ["p"]), make("b", ["f"], task={"name": "big"})
    c, d = make("c", ["f"], run=other, top_p=0.5), make("d", ["f"])
    result = overt_cli("table", a, b, c, a, "--rows", "model", "--format", "csv")
    scores = [(r["model"], r["toy pass@1"], r["big pass@1"]) for r in rows_of(result)]
    assert scores == [("org/model", "1.0", "0.0"), ("org/other", "0.0", "")]
    assert "top_p (unused in org/model; 0.5 in org/other)" in result.err
    assert "commit" not in result.err
    rows = rows_of(overt_cli("table", a, d, "--rows", "model", "--format", "csv"))
    assert [row["run"] for row in rows] == ["a", "d"]
    (row,) = rows_of(overt_cli("table", a, c, "--rows", "tasks,model", "--format", "csv"))
    assert (row["task"], row["org/model"], row["org/other"]) == ("toy", "1.0", "0.0")


def test_a_released_run_has_its_stored_score(cases, overt_cli):
    run = cases.parent / "released" / "run-1"
    (row,) = rows_of(overt_cli("table", run, "--format", "csv"))
    for name, task in json.loads((run / "summary.json").read_text())["tasks"].items():
        assert float(row[f"{name} pass@1"]) == task["pass@1"]


def test_a_folder_of_runs_is_in_natural_order(make, overt_cli, tmp_path):
    for step in (1000, 200, 30):
        make(f"all/step-{step}", ["p"])
    assert overt_cli("table", tmp_path / "all", "--output", tmp_path / "t.csv").out == ""
    with (tmp_path / "t.csv").open() as file:
        assert [row["run"] for row in csv.DictReader(file)] == ["step-30", "step-200", "step-1000"]


@pytest.fixture
def named(make):
    """Runs with awkward names for their folders, models and tasks, and with warnings about them."""
    return [
        make(
            name,
            solving(20 - n),
            run={"model": ModelRecord(name=name)},
            task={"name": NAMES[5], "total_problems": 21 + n},
            presence_penalty=-0.5 * (n % 2),
        )
        for n, name in enumerate(NAMES)
    ]


def test_names_stay_text_in_csv(named, overt_cli):
    rows = rows_of(overt_cli("table", *named, "--format", "csv"))
    expected = [f"'{name}" if name[0] in "=@-" else name for name in NAMES]
    assert [row["run"] for row in rows] == [row["model"] for row in rows] == expected
    assert rows[1]["presence_penalty"] == "-0.5"


def test_names_stay_text_in_markdown_and_html(named, overt_cli):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(overt_cli("table", *named).out)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert set(NAMES[3:7]) <= {child.content for child in inline}
    assert sum(token.type == "tr_open" for token in tokens) == len(NAMES) + 1
    page = overt_cli("table", *named, "--format", "html").out
    assert "&lt;img src=x onerror=alert(1)&gt;&amp;amp;" in page
    assert "<img" not in page


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_the_latex_compiles_and_sets_names_as_text(named, overt_cli, tmp_path):
    assert overt_cli("table", *named, "--output", tmp_path / "table.tex").code == 0
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\showoutput"
        r"\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert "Missing character" not in log
    set_in_type = "".join(re.findall(r"(?m)^\.+\\\w+/\w+/\w+/\w+/[\d.]+ (\S)$", log))
    for text in ("=HYPERLINK(1)", "50%$a", "#1", "[3pt]", "--x", "[U+6A21]", "100.0[83.9,100.0]"):
        assert text in set_in_type

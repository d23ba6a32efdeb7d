import csv
import io

import pytest
from markdown_it import MarkdownIt

from overt.analysis.scoreboard.tables import csv_table, markdown_table, problems_csv
from overt.run_record import ModelRecord
from tests.support.stored_runs import record_of, stored_run


def labelled(run, label="a"):
    return [(label, run.record, run.summary)]


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_one_row_for_each_score(tmp_path):
    run = stored_run(tmp_path / "a", ["pl", "ff"], task={"total_problems": 3})
    first, second = rows(csv_table(labelled(run)))
    assert (first["model"], first["metric"], first["score"]) == ("org/model", "pass@1", "0.25")
    assert (second["metric"], second["score"], second["out_of_tokens"]) == ("pass@2", "0.5", "1")
    assert "| a | org/model | toy | pass@1 | 25.0% |" in markdown_table(labelled(run))
    assert "| 2 of 3 | 4 |" in markdown_table(labelled(run))


def test_an_unfinished_run_has_no_score(tmp_path):
    run = stored_run(tmp_path / "a", ["p", "?"])
    (row,) = rows(csv_table(labelled(run)))
    assert (row["score"], row["pending"]) == ("", "1")
    assert "| 1 pending |" in markdown_table(labelled(run))


def test_one_row_for_each_problem(tmp_path):
    run = stored_run(tmp_path / "a", ["ppt", "e?-"])
    table = rows(problems_csv(run.record, run.completions(), run.verdicts()))
    counts = [(r["passed"], r["timeout"], r["error"], r["unscored"]) for r in table]
    assert counts == [("2", "1", "0", "0"), ("0", "0", "1", "2")]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\n=1"])
def test_no_cell_becomes_a_formula(tmp_path, text):
    run = stored_run(tmp_path / "a", ["p"], run={"model": ModelRecord(name=text)})
    (row,) = rows(csv_table(labelled(run, text)))
    assert row["run"] == row["model"] == "'" + text
    assert rows(problems_csv(record_of([text], 1), [], []))[0]["problem_id"] == "'" + text


def test_a_name_stays_text_in_markdown(tmp_path):
    name = "a|b <img src=x> [c](d) *e* _f_ `g` \\ my_model &amp;"
    run = stored_run(tmp_path / "a", ["p"], run={"model": ModelRecord(name=name + "\nh")})
    tokens = MarkdownIt().enable("table").parse(markdown_table(labelled(run)))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert len(cells) == 16
    assert [(part.type, part.content) for part in cells[9]] == [("text", name + " h")]

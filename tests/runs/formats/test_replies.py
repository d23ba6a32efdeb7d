"""Chat replies in an imported file: where their reasoning ends, and where their code is."""

import json

import pytest

import overt

RIGHT = "```python\ndef add(a, b):\n    return a + b\n```\n"
CLOSED = {"completion": f"Hm.</think>{RIGHT}"}


def passes(rows, cases, output):
    rows = [{"task_id": "add/0", **row} for row in rows]
    run = overt.score(rows, cases / "add-task.jsonl", chat=True, output=output)
    return [v.status == "passed" for v in sorted(run.verdicts(), key=lambda v: v.sample)]


def test_replies_of_reported_shapes(cases, tmp_path):
    rows = list(map(json.loads, (cases / "reply-shapes.jsonl").read_text().splitlines()))
    found = zip(rows, passes(rows, cases, tmp_path), strict=True)
    assert [row["case"] for row, passed in found if passed != row["passes"]] == []


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([{"completion": RIGHT}, CLOSED], [False, True]),
        ([CLOSED, {"completion": RIGHT, "finish_reason": "length"}], [True, False]),
        ([CLOSED, {"completion": RIGHT, "finish_reason": "stop"}], [True, True]),
        ([CLOSED, *[{"completion": RIGHT}] * 20], [True] * 21),
        ([{"completion": RIGHT, "finish_reason": "length"}], [True]),
    ],
)
def test_what_one_reply_shows_of_the_template_holds_for_all(cases, tmp_path, rows, expected):
    assert passes(rows, cases, tmp_path) == expected


def test_a_reply_that_the_provider_blocked_counts_as_wrong(cases, tmp_path):
    rows = [{"completion": RIGHT, "finish_reason": end} for end in ("content_filter", "stop")]
    assert passes(rows, cases, tmp_path) == [False, True]
    summary = overt.Run(tmp_path).summary["tasks"]["add-task"]
    assert summary["finish_reasons"]["content_filter"] == 1

import json
from dataclasses import replace

import pytest

from overt.analysis.summary import summarize
from overt.analysis.tally import tally
from overt.cli.results import print_summary
from overt.records import Step
from tests.support.stored_runs import record_of, samples_of, stored_run


def summarized(record, completions, verdicts):
    return summarize(record, tally(record, completions, verdicts))


@pytest.fixture
def summary_of(tmp_path):
    return lambda *args, **changes: stored_run(tmp_path / "run", *args, **changes).summary


@pytest.fixture
def printed(capsys):
    def text(summary):
        print_summary(summary)
        return " ".join(capsys.readouterr().out.split())

    return text


def test_the_stored_format(summary_of):
    summary = summary_of(["p", "l", "e", "t"], task={"total_problems": 9})
    tokens = {"prompt": 40, "completion": 280, "reasoning": 0}
    assert json.loads(json.dumps(summary)) == {
        "format": 2,
        "tokens": tokens,
        "tasks": {
            "toy": {
                "problems": 4,
                "samples": 4,
                "pass@1": 0.25,
                "intervals": {"pass@1": pytest.approx([0.0128, 0.7956], abs=1e-4)},
                "unavailable": {
                    f"pass@{k}": f"it needs {k} samples of each problem, and each has 1"
                    for k in (5, 10, 100)
                },
                "total_problems": 9,
                "partial": True,
                "samples_per_problem": {"min": 1, "max": 1},
                "generated": 4,
                "scored": 4,
                "pending": 0,
                "passed": 1,
                "solved": 1,
                "statuses": {"passed": 1, "failed": 1, "error": 1, "timeout": 1},
                "finish_reasons": {"stop": 3, "length": 1},
                "ran_out_reasoning": {},
                "tokens": tokens,
                "broken_references": [],
            }
        },
    }


def test_what_is_printed_after_a_run(summary_of, printed):
    text = printed(summary_of(["p"] * 12 + ["l"] * 30 + ["e"] * 122))
    assert "pass@1 7.3% 95% interval 4.2% to 12.4% (12 of 164)" in text
    assert "12 passed, 30 failed, 122 error" in text
    assert "30 of 164 samples ran out of tokens, which may be hurting the score" in text
    assert "Partial" not in text


def test_uneven_counts(summary_of, printed):
    summary = summary_of(["fffff", "pppppfffff"])
    task = summary["tasks"]["toy"]
    assert (task["pass@1"], task["samples"], task["pending"]) == (0.25, 15, 0)
    assert "pass@10" not in task
    assert "5 to 10 samples each" in printed(summary)
    assert "pass@10 unavailable: it needs 10 samples of each problem, and 1 of 2" in printed(
        summary
    )


def test_a_pending_sample_is_neither_wrong_nor_hidden(summary_of, printed):
    summary = summary_of(["pp", "p?", "--"])
    task = summary["tasks"]["toy"]
    assert "pass@1" not in task
    assert (task["pending"], task["statuses"]) == (3, {"passed": 3})
    assert (task["provisional"]["pass@1"], task["provisional"]["problems"]) == (1, 2)
    assert "provisional: 3 of 6 samples scored" in printed(summary)
    assert "3 of 6 samples pending" in printed(summary)


@pytest.mark.parametrize(
    ("changes", "pending"),
    [({}, 3), ({"generation_only": True}, 1), ({"task": {"metric": "none"}}, 1)],
)
def test_without_verdicts_there_is_no_score(summary_of, printed, changes, pending):
    summary = summary_of(["?", "?", "-"], **changes)
    task = summary["tasks"]["toy"]
    assert not {"pass@1", "provisional"} & set(task)
    assert task["pending"] == pending
    assert "%" not in printed(summary)


def test_only_the_records_samples_count_and_each_once():
    completions, verdicts = samples_of(["fp", "fp", "pp"])
    strays = samples_of(["p"], task="other")
    record = record_of(["toy/0", "toy/1"], 1)
    task = summarized(record, completions * 2 + strays[0], verdicts * 2 + strays[1])["tasks"]["toy"]
    assert (task["pass@1"], task["statuses"], task["generated"]) == (0, {"failed": 2}, 2)
    assert task["finish_reasons"] == {"stop": 2}


def test_base_tests_are_scored_beside_all_tests(printed):
    completions, verdicts = samples_of(["p", "f", "f", "s"])
    verdicts = [
        replace(v, base_passed=b) for v, b in zip(verdicts, [True, True, False, None], strict=True)
    ]
    summary = summarized(record_of([v.problem_id for v in verdicts], 1), completions, verdicts)
    task = summary["tasks"]["toy"]
    assert (task["pass@1"], task["base_pass@1"]) == (0.25, 0.5)
    assert "base tests 50.0%" in printed(summary)


@pytest.mark.parametrize("order", [1, -1])
def test_majority_vote_ignores_errors_and_gives_a_tie_to_the_earliest(order):
    completions, verdicts = samples_of(["eeep", "pffp", "fppf", "pfff", "eeee"])
    answers = {"passed": "18", "failed": "7", "error": None}
    verdicts = [replace(verdict, answer=answers[verdict.status]) for verdict in verdicts]
    record = record_of([f"toy/{i}" for i in range(5)], 4, task={"metric": "majority"})
    assert summarized(record, completions, verdicts[::order])["tasks"]["toy"]["majority"] == 2 / 5


def test_a_partial_score_and_broken_references_are_labelled(summary_of, printed):
    task = {"total_problems": 164, "broken_references": {"toy/1": "typo", "toy/9": "typo"}}
    text = printed(summary_of(["p", "f"], task=task))
    assert "Partial: this score covers 2 of the benchmark's 164 problems" in text
    assert "own solution or tests are broken on 1 problem: toy/1." in text


def test_cost_and_cached_tokens_are_summed_over_all_steps(printed):
    record = record_of(["toy/0", "toy/1", "toy/2"], 1, turns=2)
    (first, second, unfit), verdicts = samples_of(["p", "p", "f"])
    replies = [
        replace(first, turn=2, cost=0.1, cached_tokens=8),
        replace(second, cost=0.2),
        replace(unfit, text="", finish_reason="context", completion_tokens=0),
    ]
    histories = [[Step(replace(first, cost=0.4, cached_tokens=1)), Step(replies[0])]]
    summary = summarize(record, tally(record, replies, verdicts, histories))
    for part in (summary, summary["tasks"]["toy"]):
        assert (part["cost"], part["cached_tokens"]) == (0.7, 9)
    assert "40 prompt (9 cached), 24 completion, 0 reasoning cost $0.7000" in printed(summary)


def test_the_cost_of_some_replies_does_not_pass_for_the_total(printed):
    (first, second), verdicts = samples_of(["p", "p"])
    record = record_of(["toy/0", "toy/1"], 1)
    summary = summarized(record, [replace(first, cost=1234.5), second], verdicts)
    assert not {"cost", "cached_tokens"} & {*summary, *summary["tasks"]["toy"]}
    assert summary["partial_cost"] == {"dollars": 1234.5, "replies": 1, "of": 2}
    assert "cost at least $1,234.50 (known for 1 of 2 replies)" in printed(summary)

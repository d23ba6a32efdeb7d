import json
import shutil
from contextlib import nullcontext

import pytest

import overt
from overt.backends.interface import Description
from overt.records import Completion
from overt.sandbox.scorer import LocalScorer
from overt.settings.layers import Entry
from tests.support.scripted import ScriptedBackend, write_model, write_task

pytestmark = pytest.mark.slow


class Sensitive(ScriptedBackend):
    """Solves eight problems, except that a last newline spoils 0 to 3, a penalty spoils 3 and 4,
    and problem 7 takes 20 tokens."""

    def generate(self, job, requests):
        for request in requests:
            number = int(request.problem_id.split("/")[1])
            spoilt = (request.prompt.endswith("\n") and number < 4) or (
                job.config.repetition_penalty > 1 and number in (3, 4)
            )
            needed, room = (20 if number == 7 else 4), job.config.max_new_tokens
            text = f"\n    return a + {-9 if spoilt or needed > room else number}\n"
            for sample in request.samples:
                self.made.append(number)
                finish = "length" if needed > room else "stop"
                yield Completion(
                    request.task, request.problem_id, sample, text, finish, 5, min(needed, room)
                )


@pytest.fixture(scope="module")
def sandbox():
    with LocalScorer() as shared:
        yield shared


@pytest.fixture
def backend(monkeypatch, sandbox):
    # Starting a sandbox for each of these many small runs would take most of their time.
    monkeypatch.setattr(
        "overt.runs.pipeline.start.LocalScorer", lambda *_, **__: nullcontext(sandbox)
    )
    sensitive = Sensitive()
    monkeypatch.setattr("overt.models.spec.open_backend", lambda *_: sensitive)
    return sensitive


@pytest.fixture
def run(tmp_path, backend):
    model, task = write_model(tmp_path / "model"), write_task(tmp_path / "add.jsonl", problems=8)

    def make(name, model=model, task=task, **settings):
        made = overt.evaluate(
            model, task, output=tmp_path / name, **{"strip_prompt": True, **settings}
        )
        backend.made.clear()
        return made

    return make


def eighths(comparison):
    """The problems, of eight, that each cause explains."""
    found = comparison.tasks[0].attribution
    causes = {c.name: c.scores["pass@1"].difference * 8 if c.scores else None for c in found.causes}
    return causes | {"left over": found.left_over["pass@1"] * 8}


def test_the_newline_is_blamed_without_generating_anything(run, backend, overt_cli):
    a, b = run("a"), run("b", strip_prompt=False, timeout=5, seed=1, batch_size=2)
    result = overt_cli("compare", a.path, b.path, "--attribute")
    assert result.err.startswith("Attribution takes 2 trials: 0 samples to generate and 16 to")
    blame = " ".join(result.out.split()).partition("each change alone")[2]
    assert "strip_prompt -50.0 points" in blame
    assert "last newline" in blame
    assert "timeout 0.0 points" in blame
    assert "left over 0.0 points" in blame
    assert backend.made == []


def test_overlapping_causes_leave_something_over_and_trials_are_kept(run, backend):
    a, b = run("a"), run("b", strip_prompt=False, repetition_penalty=1.2)
    expected = {"strip_prompt": -4, "repetition_penalty": -2, "left over": 1}
    assert eighths(overt.compare(a, b, attribute=True)) == expected
    assert len(backend.made) == 16
    assert eighths(overt.compare(a, b, attribute=True)) == expected
    assert len(backend.made) == 16


def test_trials_outlast_scoring_again_but_not_an_edited_text(run, backend):
    a, b = run("a"), run("b", strip_prompt=False, repetition_penalty=1.2, timeout=5)
    overt.compare(a, b, attribute=True)
    backend.made.clear()
    overt.compare(overt.score(a), b, attribute=True)
    assert backend.made == []
    path = a.path / "completions.jsonl"
    path.write_text(path.read_text().replace("a + 7", "a - 7"))
    assert eighths(overt.compare(overt.score(a), b, attribute=True))["timeout"] == 0


def test_another_budget_generates_only_the_samples_that_it_can_touch(run, backend):
    a, b = run("a", max_new_tokens=10), run("b", max_new_tokens=30, repetition_penalty=1.2)
    found = eighths(overt.compare(a, b, attribute=True))
    assert found == {"repetition_penalty": -2, "max_new_tokens": 1, "left over": 0}
    assert sorted(backend.made) == [*range(8), 7]


def test_a_dry_run_only_says_how_much_work_it_is(run, backend, overt_cli, tmp_path):
    a, b = run("a", limit=5), run("b", strip_prompt=False, repetition_penalty=1.2)
    result = overt_cli("compare", a.path, b.path, "--attribute", "--dry_run")
    assert "2 trials: 10 samples to generate" in result.err
    assert (backend.made, (tmp_path / "a-vs-b").exists()) == ([], False)


def test_the_only_difference_needs_no_trial_unless_the_machines_differ(run, backend):
    a, b = run("a"), run("b", strip_prompt=False)
    assert overt.compare(a, b, attribute=True).tasks[0].attribution.causes[0].run == str(b.path)
    backend.device = "cuda"
    found = overt.compare(a, run("c", strip_prompt=False), attribute=True)
    assert len(backend.made) == 8
    assert found.tasks[0].attribution.causes[0].note == "the trial also differs from A in device"


def test_other_tests_only_score_again(run, backend, tmp_path):
    harder = tmp_path / "v2" / "add.jsonl"
    harder.parent.mkdir()
    harder.write_text((tmp_path / "add.jsonl").read_text().replace("== 9", "== 0"))
    a, b = run("a"), run("b", task=harder, repetition_penalty=1.2)
    found = eighths(overt.compare(a, b, attribute=True))
    assert found == {"repetition_penalty": -2, "data sha256": -1, "left over": 0}
    assert backend.made == []


def test_samples_from_elsewhere_are_one_cause(run, tmp_path):
    rows = [{"task_id": f"add/{i}", "completion": "    return a + 1\n"} for i in range(8)]
    (tmp_path / "x.jsonl").write_text("\n".join(map(json.dumps, rows)))
    b = overt.score(tmp_path / "x.jsonl", tmp_path / "add.jsonl", output=tmp_path / "b", timeout=5)
    found = eighths(overt.compare(run("a"), b, attribute=True))
    assert found == {"samples": -7, "timeout": 0, "left over": 0}


def test_a_change_that_cannot_be_made_is_left_over(run, tmp_path):
    other = write_model(tmp_path / "other")
    (other / "merges.txt").write_text("another model")
    a, b = run("a"), run("b", model=other, repetition_penalty=1.2)
    assert eighths(overt.compare(a, b, attribute=True, output=tmp_path / "trials"))["model"] == 0
    shutil.rmtree(tmp_path / "model")
    found = overt.compare(a, b, attribute=True)
    assert eighths(found) == {"model": 0, "repetition_penalty": None, "left over": -2}
    assert str(tmp_path / "model") in found.tasks[0].attribution.causes[1].note


def test_a_trial_with_an_adapter_that_has_changed_explains_nothing(run, backend, tmp_path):
    def adapted(name, weights, **settings):
        facts = {"device": Entry("cpu"), "peft_fingerprint": Entry(weights)}
        backend.describe = lambda *_: Description(facts)
        return run(name, peft_model=str(tmp_path), **settings)

    a, b = adapted("a", "old"), adapted("b", "new", repetition_penalty=1.2)
    found = eighths(overt.compare(a, b, attribute=True))
    assert found == {"peft_fingerprint": 0, "repetition_penalty": None, "left over": -2}


def test_remote_code_must_be_allowed_again(run, backend):
    a = run("a", trust_remote_code=True)
    b = run("b", trust_remote_code=True, strip_prompt=False, repetition_penalty=1.2)
    with pytest.raises(overt.InputError, match="pass --trust_remote_code"):
        overt.compare(a, b, attribute=True)
    assert (
        eighths(overt.compare(a, b, attribute=True, trust_remote_code=True))["strip_prompt"] == -4
    )

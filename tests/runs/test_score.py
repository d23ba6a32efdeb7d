import json

import pytest

import overt
from overt.sandbox.scorer import LocalScorer
from tests.support.scripted import write_model, write_task


@pytest.fixture
def task(tmp_path):
    return write_task(tmp_path / "add.jsonl", problems=10)


@pytest.fixture
def generated(tmp_path, task, scripted):
    model = write_model(tmp_path / "model")
    return overt.evaluate(model, task, output=tmp_path / "run", limit=4, generation_only=True)


def write_samples(path, numbers):
    rows = [{"task_id": f"add/{n}", "completion": f"    return a + {n}\n"} for n in numbers]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def scores(run):
    return run.summary["tasks"]["add"]


def test_a_second_score_covers_only_its_own_samples(tmp_path, task, caplog):
    ten = overt.score(write_samples(tmp_path / "ten.jsonl", range(10)), task, output=tmp_path / "a")
    assert "partial" not in caplog.text
    two = overt.score(write_samples(tmp_path / "two.jsonl", [3, 1]), task, output=tmp_path / "b")
    assert (scores(ten)["problems"], scores(ten)["partial"]) == (10, False)
    assert (scores(two)["problems"], scores(two)["partial"], scores(two)["pass@1"]) == (2, True, 1)
    assert "no sample for add/0, add/2, add/4" in caplog.text


def test_uneven_counts_are_named(tmp_path, task, caplog):
    samples = write_samples(tmp_path / "samples.jsonl", [0, 1, 2, 1])
    assert scores(overt.score(samples, task, output=tmp_path / "a", limit=3))["samples"] == 4
    assert "Most have 1; add/1 has 2" in caplog.text


def test_the_same_file_resumes_and_another_is_refused(tmp_path, task):
    samples = write_samples(tmp_path / "samples.jsonl", range(4))
    overt.score(samples, task, output=tmp_path / "a", limit=2)
    run = overt.score(samples, task, output=tmp_path / "a")
    assert len(list(run.completions())) == len(list(run.verdicts())) == 4
    with pytest.raises(overt.InputError, match="the scores of other samples"):
        overt.score(write_samples(samples, [5]), task, output=tmp_path / "a")


def test_a_broken_line_leaves_no_folder(tmp_path, task):
    samples = write_samples(tmp_path / "samples.jsonl", range(2))
    samples.write_text(samples.read_text() + "{oops\n")
    with pytest.raises(overt.InputError, match="line 3"):
        overt.score(samples, task, output=tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_references_are_scored_into_a_new_folder(tmp_path, task, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = overt.score(tasks=task, references=True)
    assert (run.path.parent.name, run.record.kind, scores(run)["passed"]) == (
        "runs",
        "references",
        10,
    )


def test_a_run_is_scored_in_place_and_keeps_its_limit(generated):
    assert scores(overt.score(generated, timeout=7))["pass@1"] == 0.5
    again = overt.score(generated.path)
    assert (again.path, again.record.kind) == (generated.path, "run")
    assert again.record.settings["timeout"].value == 7
    with pytest.raises(overt.InputError, match="only as a whole"):
        overt.score(generated, limit=1)


def test_a_run_scored_elsewhere_keeps_its_model_and_settings(generated, tmp_path):
    run = overt.score(generated, output=tmp_path / "copy")
    assert scores(run)["pass@1"] == 0.5
    assert run.record.model == generated.record.model
    assert run.record.settings["stop_strings"] == generated.record.settings["stop_strings"]
    assert list(generated.verdicts()) == []


@pytest.mark.parametrize(
    ("flags", "limit", "problems"), [([], 4, 4), (["--limit", "2"], 2, 2)], ids=["run", "typed"]
)
def test_a_run_scored_elsewhere_records_the_limit(
    generated, tmp_path, overt_cli, flags, limit, problems
):
    assert overt_cli("score", generated.path, "--output", tmp_path / "copy", *flags).code == 0
    run = overt.Run(tmp_path / "copy")
    entry = run.record.settings["limit"]
    assert (entry.value, entry.source, scores(run)["problems"]) == (limit, "argument", problems)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_texts_are_read_under_the_prompt_settings_that_wrote_them(
    tmp_path, task, scripted, elsewhere
):
    settings = {"strip_prompt": False, "limit": 1, "generation_only": True}
    run = overt.evaluate(write_model(tmp_path / "model"), task, output=tmp_path / "a", **settings)
    output = tmp_path / "b" if elsewhere else None
    with pytest.raises(overt.InputError, match="were written with false"):
        overt.score(run, output=output, strip_prompt=True)
    with pytest.raises(overt.InputError, match="does not hold chat replies"):
        overt.score(run, output=output, chat=True)
    scored = overt.score(run, task, output=output)
    assert scored.record.settings["strip_prompt"].value is False
    assert '"""\n\n    return' in next(scored.verdicts()).code


def test_texts_are_not_read_under_a_prompt_that_was_edited_since(generated, task, tmp_path):
    edited = tmp_path / "edited" / "add.jsonl"
    edited.parent.mkdir()
    edited.write_text(task.read_text().replace("add(a)", "add(x)"))
    assert scores(overt.score(generated, edited, output=tmp_path / "a"))["pass@1"] == 0.5
    task.write_text(edited.read_text())
    with pytest.raises(overt.InputError, match="has changed since"):
        overt.score(generated, task, output=tmp_path / "b")


def test_another_task_records_the_prompt_settings_that_wrote_the_texts(
    tmp_path, task, scripted, caplog
):
    settings = {"strip_prompt": False, "limit": 1, "generation_only": True}
    run = overt.evaluate(write_model(tmp_path / "model"), task, output=tmp_path / "a", **settings)
    other = write_task(tmp_path / "other.jsonl")
    copy = overt.score(run, other, output=tmp_path / "b", strip_prompt=True)
    assert "were written with false, so it has no effect" in caplog.text
    assert overt.score(copy).record.settings["strip_prompt"].value is False
    with pytest.raises(overt.InputError, match="were written with false"):
        overt.score(copy, strip_prompt=True)


def test_a_copy_that_recorded_the_tasks_own_prompt_settings_resumes(generated, tmp_path):
    path = overt.score(generated, output=tmp_path / "copy").path / "run.json"
    record = json.loads(path.read_text())
    record["settings"]["strip_prompt"]["value"] = False
    path.write_text(json.dumps(record))
    assert overt.score(generated, output=path.parent).record.settings["strip_prompt"].value is True


def test_in_place_a_plain_name_means_the_runs_data_and_its_folder_stays_recorded(
    tmp_path, task, monkeypatch
):
    monkeypatch.setenv("OVERT_DATA_DIR", str(tmp_path))
    run = overt.score(tasks=task, references=True, limit=1, output=tmp_path / "a")
    monkeypatch.delenv("OVERT_DATA_DIR")
    assert overt.score(run, "add").record == run.record


def test_another_file_under_the_same_task_name_is_not_ignored_in_place(generated, tmp_path):
    (tmp_path / "other").mkdir()
    with pytest.raises(overt.InputError, match="was not the same"):
        overt.score(generated, write_task(tmp_path / "other" / "add.jsonl", problems=5))


def test_scoring_in_place_hides_the_stored_data_folder(tmp_path, task, scripted, monkeypatch):
    model, hidden, start = write_model(tmp_path / "model"), [], LocalScorer.__init__
    run = overt.evaluate(model, task, output=tmp_path / "a", data_dir=model, generation_only=True)

    def watched(self, settings, **options):
        hidden.extend(options["hidden"])
        start(self, settings, **options)

    monkeypatch.setattr(LocalScorer, "__init__", watched)
    overt.score(run)
    assert hidden == [model]


def test_a_run_is_scored_by_other_tests_of_the_same_problems(generated, task, tmp_path):
    lenient = tmp_path / "lenient.jsonl"
    lenient.write_text(task.read_text().replace("==", ">="))
    run = overt.score(generated, lenient, output=tmp_path / "other")
    assert run.summary["tasks"]["lenient"]["pass@1"] == 1


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({}, "nothing to score"),
        ({"samples": "x.jsonl", "references": True}, "both a samples file and --references"),
        ({"samples": "missing.jsonl"}, "cannot read missing.jsonl"),
        ({"references": True, "temperature": 1}, "score does not take temperature"),
    ],
)
def test_bad_arguments_are_named(task, arguments, named):
    with pytest.raises(overt.InputError, match=named):
        overt.score(tasks=task, **arguments)

"""Rows that have `files`."""

import json

import pytest

import overt
from overt.runs.pipeline.plan import task_choices
from overt.tasks.prompts import question_for
from overt.tasks.shown_tests import shown_program
from tests.support.scoring_tasks import load
from tests.support.scripted import write_model

TESTS = "from solution import area\n\ndef test_area(side):\n    assert area(side) == 90\n"
FILES = {
    "shapes/units.py": "SCALE = 10\n",
    "conftest.py": "import pytest\n\n@pytest.fixture\ndef side():\n    return 3\n",
}
ROW = {"task_id": "inline", "prompt": "Write area(side).", "test": TESTS, "files": FILES}
IN_FILES = ROW | {"task_id": "in files", "test": None, "files": FILES | {"test_area.py": TESTS}}
RIGHT = "from shapes.units import SCALE\n\ndef area(side):\n    return SCALE * side * side\n"


@pytest.mark.slow
def test_the_answer_and_the_tests_use_the_rows_files(overt_cli, tmp_path):
    rows = [row | {"canonical_solution": RIGHT} for row in (ROW, IN_FILES)]
    (tmp_path / "task.json").write_text(json.dumps(rows))
    answers = [RIGHT, RIGHT.replace("SCALE *", "")]
    samples = [{"task_id": row["task_id"], "solution": code} for row in rows for code in answers]
    (tmp_path / "samples.json").write_text(json.dumps(samples))
    paths = [tmp_path / "samples.json", "--tasks", tmp_path / "task.json"]
    assert overt_cli("score", *paths, "--timeout", 60, "--output", tmp_path / "run").code == 0
    verdicts = sorted(overt.Run(tmp_path / "run").verdicts(), key=lambda verdict: verdict.id)
    assert [verdict.status for verdict in verdicts] == ["passed", "failed"] * 2


@pytest.mark.slow
def test_a_judge_refuses_files_until_shared_is_chosen():
    columns = {"prompts": [ROW["prompt"]] * 2, "files": [IN_FILES["files"]] * 2}
    with pytest.raises(overt.InputError, match=r'(?s)inline have files.*isolation="shared"'):
        overt.Judge([ROW])
    with overt.Judge() as judge, pytest.raises(overt.InputError, match='isolation="shared"'):
        judge.reward([RIGHT, ""], **columns)
    with overt.Judge(isolation="shared", timeout=60) as judge:
        assert judge.reward([RIGHT, "def area(side): pass"], **columns) == [1, 0]


@pytest.mark.slow
def test_a_run_under_separate_is_refused_before_it_generates(scripted, tmp_path):
    model = write_model(tmp_path / "model")
    with pytest.raises(overt.InputError, match=r"inline of rows: .* needs shared isolation"):
        overt.evaluate(model, [ROW], isolation="separate", output=tmp_path / "run")
    assert not (tmp_path / "run/completions.jsonl").exists()


@pytest.mark.slow
def test_a_library_that_a_file_needs_is_named_before_the_run():
    row = ROW | {"test": "assert area(1)", "files": {"a.py": "import absent, b", "b.py": ""}}
    with pytest.raises(overt.MachineError, match="need absent"):
        overt.Judge([row], isolation="shared")


@pytest.mark.parametrize("row", [ROW, IN_FILES])
def test_neither_the_prompt_nor_the_feedback_has_the_tests(row):
    task = load(*task_choices([row]))
    [problem] = task.problems()
    prompt = question_for(task, problem, chat=True)
    assert prompt == "Write area(side).\n\nWrite the Python code, in a markdown code block."
    program = shown_program(task, problem, RIGHT, prompt)
    assert (program.tests, program.files) == ("assert True", (("shapes/units.py", "SCALE = 10\n"),))


@pytest.mark.parametrize(("path", "leaks"), [("shapes/units.py", False), ("test_area.py", True)])
def test_a_template_that_shows_a_file_of_tests_is_warned_of(caplog, path, leaks):
    task = load(*task_choices([IN_FILES]), prompt_template=f"{{{{ files['{path}'] }}}}")
    assert question_for(task, task.problems()[0], chat=True) == IN_FILES["files"][path]
    assert ("shows the model files" in caplog.text) == leaks

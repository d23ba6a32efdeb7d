"""`--turns`, and LiveCodeBench's private tests, on real Dask processes."""

import pytest

import overt
from tests.support import livecodebench
from tests.support.dask_cluster import Desk
from tests.support.scripted import write_model, write_task


def score_private_tests(folder, scheduler):
    livecodebench.write_rows(folder, [livecodebench.row("a")])
    rows = [{"question_id": "a", "code_list": [livecodebench.DOUBLES, "print(2)"]}]
    settings = {"data_dir": str(folder), "output": folder / "contest", "scheduler": scheduler}
    return overt.score(rows, "livecodebench@v1", **settings)


@pytest.mark.slow
def test_turns_and_private_tests_equal_those_of_one_process(
    tmp_path_factory, tmp_path, scripted, overt_cli
):
    task = write_task(tmp_path / "add.jsonl", 2)
    command = ["run", "--model", write_model(tmp_path / "model"), "--tasks", task, "--turns", 3]
    command += ["--chat", "--chat_template", "{{ messages }}", "--n_samples", 3, "--temperature", 1]
    with Desk(tmp_path_factory.mktemp("desk")) as desk:
        desk.start_scheduler()
        desk.start_workers(1)
        result = overt_cli(*command, "--output", tmp_path / "many", "--scheduler", desk.address)
        contest = score_private_tests(tmp_path, desk.address)
    assert sorted(v.status for v in contest.verdicts()) == ["failed", "passed"]
    assert (result.code, scripted.made) == (0, []), result.err
    overt_cli(*command, "--output", tmp_path / "one")
    many, one = overt.Run(tmp_path / "many"), overt.Run(tmp_path / "one")
    assert (many.summary, set(many.completions())) == (one.summary, set(one.completions()))
    prompts = [
        {(s.id, s.number, s.messages) for s in run.steps() if s.messages} for run in (many, one)
    ]
    assert (prompts[0], len(prompts[0])) == (prompts[1], 6)

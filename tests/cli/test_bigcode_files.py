"""The files that `overt bigcode` writes and reads. Their shapes come from that harness's own."""

import json
from pathlib import Path

import pytest

from overt.cli.bigcode_flags import FLAGS
from overt.tasks.registry import load_tasks
from tests.support.bigcode_command import command, only_run, read, written
from tests.support.scripted import write_model, write_task

pytestmark = pytest.mark.slow

METRICS = "evaluation_results.json"
RUN_CODE = "--allow_code_execution"


def answer(number, right=True):
    return f'def add(a):\n    """Add {number}."""\n    return a + {number + (not right)}\n'


def save(path, lists):
    Path(path).write_text(json.dumps(lists))
    return path


@pytest.fixture
def bigcode(overt_cli, scripted, tmp_path, monkeypatch):
    """Of the four problems of `add`, the model answers the first and the third rightly."""
    model, task = write_model(tmp_path / "model"), write_task(tmp_path / "add.jsonl", 4)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return command(overt_cli, "--model", model, "--tasks", task)


def test_the_metrics_go_to_their_file_and_to_stdout(bigcode):
    result = bigcode(RUN_CODE, "--n_samples", 10, "--limit", 2, "--max_new_tokens", 9)
    assert written() == [METRICS]
    assert json.loads(result.out) == read(METRICS)
    scores, config = read(METRICS).values()
    assert scores == {"pass@1": 0.5, "pass@10": 0.5}
    assert list(config)[: len(FLAGS)] == list(FLAGS)
    told = {"n_samples": 10, "temperature": 0.2, "precision": "fp32", "automodel_kwargs": {}}
    told |= {"max_new_tokens": 9, "max_length_generation": None}
    assert {name: config[name] for name in told} == told


def test_the_config_tells_what_held_and_hides_a_token(bigcode):
    loader = '{"token": "hf_secret"}'
    result = bigcode(RUN_CODE, "--generation_config", "greedy", "--automodel_kwargs", loader)
    config = read(METRICS)["config"]
    assert (config["do_sample"], config["generation_config"]) == (False, "greedy")
    assert "hf_secret" not in result.out + result.err


def test_generations_hold_the_prompt_and_references_the_tests(bigcode):
    bigcode("--generation_only", "--save_references", "--no_do_sample", "--limit_start", 2)
    assert written() == ["generations_add.json", "references_add.json"]
    assert read("generations_add.json") == [[answer(2)], [answer(3, right=False)]]
    tests = "\ndef check(candidate):\n    assert candidate(2) == {}\n\ncheck(add)"
    assert read("references_add.json") == [tests.format(4), tests.format(5)]
    assert list(only_run().verdicts()) == []


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        ("--save_generations", [METRICS, "generations_add.json"]),
        ("--save_generations_path out/g.v1.json", [METRICS, "out/g.v1_add.json"]),
        ("--save_generations_path out/", [METRICS, "out/_add.json"]),
        ("--save_references_path r --metric_output_path a/m.json", ["a/m.json", "r_add.json"]),
    ],
)
def test_the_files_are_named_as_that_harness_names_them(bigcode, flags, files):
    bigcode(RUN_CODE, "--limit", 1, *flags.split())
    assert written() == files


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ("--metric_output_path .", "it is a folder"),
        ("--metric_output_path g.json/m.json", "is not a folder"),
        ("--save_generations_path x --save_references_path x", "would replace"),
        ("--load_generations_path g.json --metric_output_path g.json", "would replace"),
        ("--load_generations_path absent.json", "absent.json"),
        ("--load_generations_path g.json --tasks humanevalexplaindescribe-go", "nothing to score"),
    ],
)
def test_a_bad_path_is_refused_before_any_work(bigcode, scripted, flags, told):
    save("g.json", [[answer(0)]])
    assert told in bigcode(RUN_CODE, *flags.split(), code=2).err
    assert (scripted.loads, written(), read("g.json")) == (0, ["g.json"], [[answer(0)]])


def test_a_metrics_file_that_will_not_come_is_named(bigcode):
    assert "--metric_output_path" in bigcode("--generation_only", "--metric_output_path", "m").err


def test_generating_and_scoring_apart_give_the_same_score(bigcode, scripted):
    part = ["--limit_start", 1, "--n_samples", 2]
    bigcode("--generation_only", *part)
    told = bigcode(RUN_CODE, "--load_generations_path", "generations_add.json", *part).err
    assert read(METRICS)["add"] == {"pass@1": pytest.approx(1 / 3)}
    assert scripted.loads == 1
    assert "only go into the metrics file: --model\n" in told


def test_only_the_first_n_samples_of_a_file_are_scored(bigcode):
    path = save("g.json", [[answer(n), answer(n, right=False)] for n in range(4)])
    assert "pass --n_samples 2" in bigcode(RUN_CODE, "--load_generations_path", path).err
    assert read(METRICS)["add"] == {"pass@1": 1}
    bigcode(RUN_CODE, "--load_generations_path", path, "--n_samples", 2, "--limit", 3)
    assert read(METRICS)["add"] == {"pass@1": 0.5}


def test_a_file_that_changed_is_scored_anew(bigcode):
    for right in (True, False):
        path = save("g.json", [[answer(0, right)]])
        assert "partial" in bigcode(RUN_CODE, "--load_generations_path", path).err
        assert read(METRICS)["add"] == {"pass@1": right}


def test_check_references_scores_the_solutions(bigcode, scripted):
    bigcode(RUN_CODE, "--check_references", "--save_generations")
    assert (read(METRICS)["add"], scripted.loads) == ({"pass@1": 1}, 0)
    assert read("generations_add.json") == [[answer(n)] for n in range(4)]


def test_the_same_command_resumes_and_another_starts_anew(bigcode, scripted):
    scripted.fail_after = 3
    bigcode("--generation_only", code=130)
    assert written() == []
    scripted.fail_after = None
    bigcode("--generation_only", "--batch_size", 2)
    first = read("generations_add.json")
    assert len(scripted.made) == len(set(scripted.made)) == 4
    bigcode("--generation_only", "--seed", 1)
    assert (len(scripted.made), len(list(Path("runs").iterdir()))) == (8, 2)
    assert read("generations_add.json") != first


def test_a_fault_in_scoring_leaves_the_generations_and_no_score(bigcode, monkeypatch):
    def fail(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("overt.episodes.scoring.Scoring.verdict", fail)
    bigcode(RUN_CODE, "--save_generations", code=130)
    assert written() == ["generations_add.json"]
    assert len(read("generations_add.json")) == 4


def test_the_run_folder_serves_the_other_commands(bigcode, overt_cli):
    bigcode("--generation_only", "--output", "first")
    again = overt_cli("run", "--like", "first", "--generation_only", "--output", "again")
    assert again.code == 0, again.err
    texts = [
        sorted(Path(run, "completions.jsonl").read_text().splitlines())
        for run in ("first", "again")
    ]
    assert texts[0] == texts[1]


def test_intermediate_generations_hold_the_finished_start(bigcode, scripted, monkeypatch):
    backwards = scripted.generate
    monkeypatch.setattr(scripted, "generate", lambda *job: until_third(list(backwards(*job))))

    def until_third(made):
        yield from (made[3], made[0], made[2])
        raise KeyboardInterrupt

    bigcode("--generation_only", "--no_do_sample", "--save_every_k_tasks", 1, code=130)
    saved = read("generations_add_intermediate.json")
    assert saved == [[answer(0)], [answer(1, right=False)], [], []]


def test_a_run_goes_on_from_intermediate_generations(bigcode, scripted):
    path = save("begun.json", [[answer(0)], [answer(1)], [], []])
    flags = ["--load_generations_intermediate_paths", path, "--save_generations", "--no_do_sample"]
    bigcode(RUN_CODE, *flags)
    assert {sample.problem_id for sample in scripted.made} == {"add/2", "add/3"}
    assert read("generations_add.json") == [[answer(n, n != 3)] for n in range(4)]
    assert read(METRICS)["add"] == {"pass@1": 0.75}


@pytest.mark.parametrize(("task", "accuracy"), [("greedy", 1 / 3), ("majority_voting", 2 / 3)])
def test_arithmetic_tasks_report_accuracy(bigcode, data_dir, task, accuracy):
    returned = [["1 / 0", 18, 18], [5, 3, 3], ["1 / 0"] * 3]
    lists = [[f"def solution():\n    return {v}\nprint(solution())" for v in r] for r in returned]
    flags = ["--tasks", f"pal-gsm8k-{task}", "--n_samples", 3, "--limit", 3]
    bigcode(RUN_CODE, "--load_generations_path", save("g.json", lists), *flags)
    assert read(METRICS)[f"pal-gsm8k-{task}"] == {"accuracy": accuracy, "num_failed_execution": 1}


def test_quixbugs_reports_each_program(bigcode, data_dir):
    [task] = load_tasks(["quixbugs"], [])
    first, second = task.problems()[:2]
    path = save("g.json", [[task.reference(first)], [""]])
    bigcode(RUN_CODE, "--tasks", "quixbugs", "--limit", 2, "--load_generations_path", path)
    each = {first.id: {"pass@1": 1}, second.id: {"pass@1": 0}}
    assert read(METRICS)["quixbugs"] == {**each, "all": {"pass@1": 0.5}, "num_correct": 1}


def test_apps_reports_strict_accuracy(bigcode, data_dir):
    bigcode(RUN_CODE, "--tasks", "apps-introductory@train", "--limit", 1, "--check_references")
    scores = {"avg_accuracy": None, "strict_accuracy": 1, "pass_at_k": None}
    assert read(METRICS)["apps-introductory"] == scores


def test_a_published_file_gets_its_published_score(bigcode, data_dir):
    theirs = data_dir / "generations/bigcode-harness-maxtext/humaneval"
    path = theirs / "generations_humaneval.json"
    bigcode(RUN_CODE, "--tasks", "humaneval", "--load_generations_path", path)
    assert read(METRICS)["humaneval"] == pytest.approx(read(theirs / METRICS)["humaneval"])

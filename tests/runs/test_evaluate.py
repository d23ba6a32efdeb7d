import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest

import overt
from overt.runs.pipeline.folder import open_run
from tests.support.scripted import write_model, write_task


@pytest.fixture
def output(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def evaluate(tmp_path, output, scripted):
    """Generates only, unless told otherwise, as most of these tests are about the folder."""
    model, task = write_model(tmp_path / "model"), write_task(tmp_path / "add.jsonl")

    def run(**settings):
        defaults = {"model": model, "tasks": [task], "output": output, "generation_only": True}
        return overt.evaluate(**defaults | settings)

    return run


def texts(run):
    return sorted((completion.id, completion.text) for completion in run.completions())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def stored_summary(folder):
    return json.loads((folder / "summary.json").read_text())["tasks"]["add"]


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_each_sample_gets_one_completion_and_one_verdict(evaluate, output, scripted, device):
    scripted.device = device
    run = evaluate(n_samples=3, temperature=1, workers=5, batch_size=2, generation_only=False)
    wanted = [("add", f"add/{problem}", sample) for problem in range(7) for sample in range(3)]
    assert sorted(c.id for c in run.completions()) == wanted
    assert sorted(v.id for v in run.verdicts()) == wanted
    assert stored_summary(output)["pass@1"] == pytest.approx(4 / 7)
    assert (output / "report.html").is_file()


def test_the_record_holds_each_setting_with_its_source(evaluate, output, tmp_path, caplog):
    write_model(tmp_path / "model", repetition_penalty=1.1)
    evaluate(seed=3, automodel_kwargs={"token": "hf_s3cret"})
    record = json.loads((output / "run.json").read_text())
    sources = {name: entry["source"] for name, entry in record["settings"].items()}
    assert record["format"] == 2
    assert sources["repetition_penalty"] == "model"
    assert sources["stop_strings"] == sources["timeout"] == sources["strip_prompt"] == "task"
    assert sources["seed"] == sources["automodel_kwargs"] == "argument"
    assert sources["top_k"] == sources["clean_up_tokenization_spaces"] == "default"
    assert all(name in caplog.text for name in sources)
    assert "--generation_config none" in caplog.text
    assert "s3cret" not in caplog.text + str(contents(output))


def test_the_backend_gets_exactly_the_stored_prompt(evaluate, scripted):
    run = evaluate(limit=1, prefix="# Python\n")
    expected = '# Python\ndef add(a):\n    """Add 0."""'
    assert [request.prompt for request in scripted.requests] == [expected]
    assert [prompt.text for prompt in run.prompts()] == [expected]


def test_a_prompt_that_does_not_fit_is_named_and_the_run_goes_on(evaluate, scripted, caplog):
    scripted.too_long = "Add 2."
    run = evaluate(limit=3, generation_only=False)
    assert "add/2 (" in caplog.text
    statuses = {v.problem_id: v.status for v in run.verdicts()}
    assert statuses == {"add/0": "passed", "add/1": "failed", "add/2": "context"}


def test_two_interruptions_and_a_torn_line_change_no_text(evaluate, output, scripted, tmp_path):
    settings = {"limit": 1, "n_samples": 4, "temperature": 0.8}
    unbroken = evaluate(output=tmp_path / "unbroken", **settings)
    scripted.fail_after = 1
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            evaluate(**settings)
        with (output / "completions.jsonl").open("a") as file:
            file.write('{"task": "add", "problem_id": "add/0", "sam')
    scripted.fail_after = None
    assert texts(evaluate(**settings)) == texts(unbroken)
    assert len(set(dict(texts(unbroken)).values())) == 4


def test_only_what_is_missing_is_generated_and_judged(evaluate, output, scripted, submitted):
    evaluate(limit=3, generation_only=False)
    lines = (output / "completions.jsonl").read_text().splitlines()
    (output / "completions.jsonl").write_text(f"{lines[0]}\n{lines[2]}")
    scripted.made.clear()
    submitted.clear()
    run = evaluate(limit=3, generation_only=False)
    assert scripted.made == [("add", "add/1", 0)]
    assert len(submitted) == 1
    assert len(list(run.verdicts())) == len(list(run.completions())) == 3


def test_a_finished_run_reads_no_weights(evaluate, scripted):
    evaluate()
    evaluate(batch_size=3, workers=1)
    assert scripted.loads == 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"temperature": 0.9}, "temperature was 0.2, and is 0.9"),
        ({"seed": 1}, "seed was 0, and is 1"),
        ({"precision": "bf16"}, 'precision was null, and is "bfloat16"'),
        ({"strip_prompt": False}, "strip_prompt was true, and is false"),
    ],
)
def test_a_resume_with_another_setting_is_refused(evaluate, output, change, named):
    evaluate(temperature=0.2, n_samples=2)
    before = contents(output)
    with pytest.raises(overt.InputError, match=named):
        evaluate(**{"temperature": 0.2, "n_samples": 2} | change)
    assert contents(output) == before


def test_a_resume_with_other_weights_data_or_prompts_is_refused(evaluate, scripted, tmp_path):
    evaluate()
    scripted.template = "<s>{}"
    with pytest.raises(overt.InputError, match="the prompt of add/0 in add has changed"):
        evaluate()
    write_task(tmp_path / "add.jsonl", problems=8)
    with pytest.raises(overt.InputError, match=r"the data of .* was not the same"):
        evaluate()
    (tmp_path / "model" / "model.safetensors").write_bytes(b"other weights")
    with pytest.raises(overt.InputError, match="have changed"):
        evaluate()


def test_a_run_that_stored_no_sample_may_start_again_differently(evaluate, scripted):
    scripted.fail_after = 0
    with pytest.raises(KeyboardInterrupt):
        evaluate(temperature=0.2)
    scripted.fail_after = None
    assert evaluate(temperature=0.9).record.settings["temperature"].value == 0.9


def test_more_samples_problems_and_tasks_extend_a_run(evaluate, scripted, tmp_path):
    evaluate(limit=2, temperature=1)
    evaluate(limit=2, limit_start=2, n_samples=2, temperature=1)
    run = evaluate(tasks=[write_task(tmp_path / "more.jsonl", 1)], temperature=0.5)
    assert len(scripted.made) == len(set(scripted.made)) == 4 * 2 + 1
    temperatures = {t: run.record.settings_of(t)["temperature"].value for t in run.record.tasks}
    assert temperatures == {"add": 1.0, "more": 0.5}
    assert len(list(run.prompts())) == 5


def test_a_new_time_limit_only_scores_again(evaluate, scripted, submitted):
    evaluate(limit=2, generation_only=False)
    evaluate(limit=2, timeout=9, generation_only=False)
    assert (len(scripted.made), len(submitted)) == (2, 4)
    run = evaluate(limit=2)
    assert (len(list(run.verdicts())), run.record.settings["timeout"].value) == (2, 9)


@pytest.mark.parametrize(("share", "programs"), [(True, 2), (False, 6)])
def test_identical_programs_run_once(evaluate, submitted, share, programs):
    run = evaluate(limit=2, n_samples=3, share_programs=share, generation_only=False)
    assert (len(submitted), len(list(run.verdicts()))) == (programs, 6)


def test_a_server_fault_leaves_samples_pending_and_no_score(evaluate, output, scripted):
    scripted.fail_after, scripted.failure = 2, overt.ServerError("the server died")
    with pytest.raises(overt.ServerError):
        evaluate(generation_only=False)
    assert "pass@1" not in stored_summary(output)
    assert stored_summary(output)["pending"] == 7
    scripted.fail_after = None
    evaluate(generation_only=False)
    assert stored_summary(output)["pass@1"] == pytest.approx(4 / 7)


def test_a_full_disk_loses_nothing(evaluate, output, scripted, monkeypatch):
    real_open = Path.open

    def open_until_full(path, mode="r", **options):
        if mode[0] in "ax" and len(scripted.made) > 3:
            with real_open(output / "completions.jsonl", "a") as file:
                file.write('{"task')
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, mode, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_until_full)
        with pytest.raises(overt.MachineError, match=r"completions\.jsonl: No space left"):
            evaluate()
    assert len(texts(evaluate())) == 7
    assert len(scripted.made) == 8


def test_a_second_writer_is_refused(evaluate, output):
    evaluate(limit=1)
    with open_run(output), pytest.raises(overt.InputError, match="another process is writing"):
        evaluate()


@pytest.mark.parametrize("name", ["notes.txt", "run.json", "completions.jsonl"])
def test_a_folder_that_holds_something_else_is_left_alone(evaluate, output, name):
    output.mkdir()
    (output / name).write_text("mine")
    with pytest.raises(overt.InputError, match=name):
        evaluate()
    assert [(path.name, path.read_text()) for path in output.iterdir()] == [(name, "mine")]


def test_a_damaged_line_is_named(evaluate, output):
    evaluate()
    path = output / "completions.jsonl"
    path.write_text(path.read_text().replace('"add/4", "sample": 0', '"add/4", "sample": "x"'))
    with pytest.raises(overt.InputError, match=r"line 3 of .*completions\.jsonl"):
        evaluate()


@pytest.mark.parametrize(
    "wrong",
    [
        {"tasks": ["humanevil"]},
        {"top_p": 7},
        {"temp": 1},
        {"limit_start": 7},
        {"timeout": -1},
        {"num_beams": 2, "n_samples": 3},
        {"temperature": 1, "num_return_sequences": 3},
    ],
)
def test_bad_input_leaves_no_folder_and_reads_no_weights(evaluate, output, scripted, wrong):
    with pytest.raises(overt.InputError):
        evaluate(**wrong)
    assert (output.exists(), scripted.loads) == (False, 0)


def test_generating_imports_no_module_that_only_unix_has():
    lacking = "import sys; sys.modules.update(resource=None, fcntl=None, pwd=None, grp=None)"
    subprocess.run([sys.executable, "-c", f"{lacking}; import overt.cli.run"], check=True)


def test_a_loaded_model_keeps_its_arguments_above_the_task(evaluate, tmp_path, scripted):
    model = overt.Model.from_pretrained(tmp_path / "model", max_new_tokens=7)
    evaluate(model=model, temperature=0.3)
    config = scripted.jobs[0].config
    assert (config.max_new_tokens, config.temperature) == (7, 0.3)
    assert "\ndef" in config.stop_strings
    assert model.generation_config.stop_strings == ()
    with pytest.raises(overt.ConfigError, match="does not take precision"):
        evaluate(model=model, precision="bf16")


def test_the_record_says_where_the_samples_were_made(evaluate, scripted):
    scripted.device = "cuda:0"
    evaluate(limit=1, batch_size=4)
    scripted.device = "cpu"
    settings = evaluate(limit=1).record.settings
    assert (settings["device"].value, settings["batch_size"].value) == ("cuda:0", 4)
    device = evaluate(limit=2).record.settings["device"]
    assert (device.value, device.note) == ("cpu", "earlier samples were made on cuda:0")


@pytest.mark.parametrize("fact", ["peft_commit", "peft_fingerprint"])
def test_a_resume_with_a_retrained_adapter_is_refused(evaluate, scripted, fact):
    scripted.facts = {fact: "old"}
    evaluate(limit=1)
    scripted.facts = {fact: "new"}
    with pytest.raises(overt.InputError, match=f'{fact} was "old", and is "new"'):
        evaluate(limit=2)

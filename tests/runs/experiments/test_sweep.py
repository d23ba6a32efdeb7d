import json
import os
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from filelock import FileLock

import overt
from overt.errors import MachineError
from tests.support.dask_cluster import Desk
from tests.support.scripted import write_model, write_task
from tests.support.stand_ins import MODEL, OpenAIStandIn, VllmStandIn
from tests.support.sweeps import checkpoint, table
from tests.support.tiny_models import tiny_llama

BASE = "tasks: add.jsonl\nmodel: a\n"
TWO_BY_TWO = "tasks: [add.jsonl]\ngrid:\n  temperature: [0.2, 0.8]\n  model: [a, b]\n"


def cells():
    return sorted(path.parent.name for path in Path("out").glob("*/run.json"))


def values(name):
    runs = (overt.Run(Path("out", cell)) for cell in cells())
    return [run.record.settings_of("add")[name].value for run in runs]


def test_a_grid_becomes_ordinary_runs_and_loads_each_model_once(models, sweep, overt_cli):
    result = sweep(TWO_BY_TWO, "--n_samples", "2")
    assert (result.code, models.loaded, models.held) == (0, ["a", "b"], set())
    assert cells() == [f"temperature={t},model={m}" for t in (0.2, 0.8) for m in "ab"]
    assert result.err.count("top_h=") == 1
    assert "Cell 3 of 4, 8 of 16 samples generated" in result.err
    assert "generating 16/16" in result.err
    assert "scoring 16/16" in result.err
    assert result.out == overt_cli("table", "out").out
    assert len(table(overt_cli, *Path("out").glob("[!.]*"))) == 4
    assert "out is not a run: it is a sweep" in overt_cli("run", "--like", "out").err
    alone = overt.evaluate("b", "add.jsonl", temperature=0.8, n_samples=2, output="alone")
    cell = overt.Run("out/temperature=0.8,model=b")
    assert list(cell.completions()) == list(alone.completions())
    assert overt.compare(alone, cell).tasks[0].differences == []
    assert cell.record.settings["temperature"].origin == "grid.yaml, grid"


def test_a_finished_cell_is_left_alone_until_anything_of_it_changes(models, sweep, work):
    def rewritten(*flags):
        records = list(Path("out").glob("*/run.json"))
        for path in records:
            os.utime(path, (0, 0))
        result = sweep(BASE + "grid: {seed: [0, 1]}", *flags)
        assert (result.code, result.err.count("add: pass@1")) == (0, 2), result.err
        assert result.err.count("top_h=") == 1
        return sorted(path.parent.name for path in records if path.stat().st_mtime)

    rewritten()
    assert rewritten() == []
    Path("out/seed=0/verdicts.jsonl").write_text("")
    assert rewritten() == ["seed=0"]
    Path("out/seed=1/report.html").unlink()
    assert rewritten() == ["seed=1"]
    completions = Path("out/seed=0/completions.jsonl")
    completions.write_text(completions.read_text().replace("a + 0", "a + 5"))
    assert rewritten() == ["seed=0"]
    assert rewritten("--timeout", "9") == ["seed=0", "seed=1"]
    assert rewritten("--timeout", "9") == []


@pytest.mark.slow
def test_a_grown_grid_runs_only_what_is_new(models, sweep, overt_cli):
    def generates(text):
        models.made.clear()
        assert sweep(text, "--generation_only").code == 0
        return len(models.made) // 2

    assert generates(BASE + "grid: {temperature: [0.8, 2e-1]}") == 2
    assert generates(TWO_BY_TWO) == 2
    models.loaded.clear()
    assert generates("tasks: add.jsonl\ngrid: {model: [b/, ./a], temperature: [0.8, 0.2]}") == 0
    assert models.loaded == []
    assert generates(BASE + "temperature: 0.8\ngrid: {seed: [0, 1]}") == 1
    assert [row["seed"] for row in table(overt_cli, "out")] == ["0", "1"]
    assert generates(TWO_BY_TWO) == 0
    assert generates("n_samples: 2\n" + TWO_BY_TWO) == 4
    assert len(cells()) == 5
    assert generates(BASE + "grid: {seed: [0]}") == 1
    assert generates(BASE + "grid: {temperature: [1.0]}") == 1  # The greedy cell had it unused.
    changed = sweep("n_samples: 2\ntop_p: 0.5\n" + TWO_BY_TWO)
    assert changed.code == 2
    assert "4 of 4 cells cannot run" in changed.err
    assert "top_p was 1.0, and is 0.5" in changed.err


@pytest.mark.slow
@pytest.mark.parametrize("fault", [MachineError("out of memory"), RuntimeError("out of memory")])
def test_it_goes_on_past_a_failed_cell_and_says_so(models, sweep, overt_cli, fault):
    models.faults["a"] = fault
    result = sweep(TWO_BY_TWO)
    assert result.code == 1
    assert "error: 2 of 4 cells failed\ntemperature=0.2,model=a, temperature=0.8," in result.err
    marks = [(row["model"], row["add pass@1 mark"]) for row in table(overt_cli, "out")]
    assert marks == [("a", "failed"), ("b", "best")] * 2
    page = Path("out/report.html").read_text()
    assert "out of memory" in page
    links = re.findall(r'href="(.+?/report.html)"', page)
    assert {Path("out", unquote(link)) for link in links} == set(Path("out").glob("*/report.html"))
    models.faults.clear(), models.made.clear()
    assert (sweep(TWO_BY_TWO).code, len(models.made)) == (0, 2)
    assert "out of memory" not in Path("out/report.html").read_text()


@pytest.mark.slow
def test_an_interrupt_ends_the_whole_sweep_and_leaves_its_page(models, sweep, overt_cli):
    models.faults["a"] = KeyboardInterrupt()
    assert (sweep(TWO_BY_TWO).code, models.loaded, models.held) == (130, ["a"], set())
    page = Path("out/report.html").read_text()
    assert page.count("not run") == 3
    Path("out/report.html").unlink()
    assert overt_cli("report", "out").out == "out/report.html\n"
    assert Path("out/report.html").read_text() == page


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tasks: add.jsonl\ngrid: {model: [a, ./gone]}", "1 of 2 cells cannot run"),
        ("model: a\ngrid: {tasks: [add.jsonl, humanevil]}", "did you mean humaneval?"),
        (BASE + "grid: {limit_start: [0, 2]}", "limit_start=2:\n  limit_start is 2, but"),
        (BASE + "num_beams: 2\ngrid: {n_samples: [2, 3]}", "2 beams give at most 2"),
        (BASE + "grid: {prompt_template: ['{{ prompt }}', '{{ promt }}']}", "promt"),
        (BASE + "grid: {python: [null, /no/python]}", "/no/python"),
        (BASE + "grid: {temperature: [0.2, -1]}", "temperature is -1"),
        (BASE + "grid: {temprature: [0.2]}", "did you mean temperature?"),
        (BASE + "gird: {temperature: [0.2]}", "did you mean grid?"),
        (BASE + "temperature: [0.2, 1]\ngrid: {seed: [0]}", "move the setting under grid"),
        (BASE + "grid:\n  temperature: 0.2, 0.8", "put the values in brackets"),
        (BASE + "grid: {bad_words_ids: [[1, 2], [3]]}", "each list in brackets of its own"),
        (BASE + "grid: {revision: [1000]}", "put it in quotes"),
        (BASE + "grid: {seed: []}", "no value for seed"),
        (BASE + "grid: {model: [b]}", "both in the grid and outside it"),
        (BASE + "grid: {workers: [1, 2]}", "--workers would replace every value"),
        (BASE + "grid: {top_p: [1], top-p: [1]}", "sets top_p twice"),
        (BASE + "grid: [{seed: 1}]", "has no grid of settings"),
        (BASE + "output: x\ngrid: {seed: [0]}", "pass --output instead"),
        ("grid: {model: [a]}", "names no tasks"),
        ("tasks: add.jsonl\ngrid: {model: step-*}", "no folder or GGUF file matches that"),
        ("tasks: add.jsonl\nmodel: a*\ngrid: {seed: [0]}", "move the setting under grid"),
        (BASE + "grid: {seed: %s, top_k: %s}" % (([*range(999)],) * 2), "has 998,001 cells"),
        (BASE + "grid: {extra_headers: [{key: s3cret}, {key: s3cret2}]}", "differ only in secrets"),
        (BASE + "extra_headers: [{key: s3cret}]\ngrid: {seed: [0]}", "must be a JSON object"),
    ],
    ids=lambda value: "" if "grid:" in value or "gird" in value else value[:30],
)
def test_every_cell_is_checked_before_the_first_starts(models, sweep, text, said):
    result = sweep(text, "--workers", "1")
    assert result.code in (1, 2) if "python" in text else result.code == 2
    assert said in result.err
    assert "s3cret" not in result.err
    assert (models.loaded, Path("out").exists()) == ([], False)


def test_a_checkpoint_that_is_not_whole_is_found_before_the_first_cell(models, sweep, work):
    whole = (work / "a/model.safetensors").read_bytes()
    index = json.dumps({"weight_map": {"v": "1.safetensors", "w": "2.safetensors"}}).encode()
    shard = {"model.safetensors.index.json": index, "1.safetensors": whole}
    folders = {
        "bare": {},
        "cut": {"model.safetensors": whole[:-1]},
        "pointer": {"model.safetensors": b"version https://git-lfs.github.com/spec/v1"},
        "gap": shard,
        "gap-cut": shard | {"2.safetensors": b""},
        "sharded": shard | {"2.safetensors": whole},
        "pickled": {"pytorch_model.bin": b"x"},
    }
    for name, files in folders.items():
        write_model(work / name)
        for file, content in files.items():
            (work / name / file).write_bytes(content)
    result = sweep(f"tasks: add.jsonl\ngrid: {{model: {['a', *folders]}}}")
    assert (result.code, models.loaded) == (2, [])
    assert re.findall(r"(?m)^  /.*/test_\w+/(.*)", result.err) == [
        "bare holds no weights",
        "cut/model.safetensors is cut short or damaged",
        "pointer/model.safetensors is cut short or damaged",
        "gap lacks 2.safetensors",
        "gap-cut/2.safetensors is cut short or damaged",
    ]
    assert "5 of 8 cells cannot run" in result.err


def test_a_long_check_shows_its_progress(models, sweep, monkeypatch):
    monkeypatch.setattr("overt.runs.experiments.sweep._SECONDS_BETWEEN_LINES", 0)
    assert "Checked 1 of 2." in sweep(BASE + "grid: {limit_start: [8, 9]}").err


@pytest.mark.slow
def test_a_pattern_finds_the_checkpoints_and_later_the_new_ones(models, sweep, overt_cli, work):
    text = "tasks: add.jsonl\ngeneration_only: true\ngrid:\n  model: lr[3]/step-*"
    checkpoint(work / "lr[3]/step-1000"), checkpoint(work / "lr[3]/step-200")
    (work / "lr[3]/step-200.log").touch()
    assert (sweep(text).code, models.loaded) == (0, ["step-200", "step-1000"])
    checkpoint(work / "lr[3]/step-600")
    assert (sweep(text).code, models.loaded[2:]) == (0, ["step-600"])
    assert [row["model"][5:] for row in table(overt_cli, "out")] == ["200", "600", "1000"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "typed", "expected"),
    [
        ("temperature", "[1e-1, 0.10, 0, '.5']", [0, 0.1, 0.5]),
        ("max_new_tokens", "[1e3, 1_000, 8]", [8, 1000]),
        ("top_p", "[null, 0.5]", [0.5, 1]),
        ("seed", "3", [3]),
        ("stop_strings", '[["\\n\\n", "a,b"], [], "\\ndef"]', [[], ["\n\n", "a,b"], ["\ndef"]]),
        ("problems", "['add/1, add/0']", [["add/1", "add/0"]]),
        ("prefix", f"['../x', '..\\x', X, x, '', 模, {'y' * 300}, {'y' * 301}]", None),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_values_as_people_type_them(models, sweep, overt_cli, name, typed, expected):
    assert sweep(f"{BASE}generation-only: yes\ngrid:\n  {name}: {typed}\n").code == 0
    expected = expected or ["", "../x", "..\\x", "X", "x", "y" * 300, "y" * 301, "模"]
    assert sorted(values(name)) == expected
    assert len({cell.lower() for cell in cells()}) == len(expected)
    assert len({row[name] for row in table(overt_cli, "out")}) == len(expected)


@pytest.mark.slow
def test_cells_that_differ_only_in_their_task_share_a_row(models, sweep, overt_cli, work):
    write_task(work / "more.jsonl", problems=1)
    text = 'model = "a"\n[grid]\ntasks = ["add.jsonl", "more.jsonl"]\nseed = [1, 2]'
    assert "differ in no setting that is in force" in sweep(text, file="grid.toml").err
    scores = [(r["seed"], r["add pass@1"], r["more pass@1"]) for r in table(overt_cli, "out")]
    assert scores == [("1", "0.5", "1.0"), ("2", "0.5", "1.0")]


@pytest.mark.slow
def test_a_path_is_beside_the_file_or_in_the_working_folder(models, sweep, work):
    checkpoint(work / "far" / "c")
    text = "tasks: add.jsonl\ngrid: {model: [a, c]}"
    assert (sweep(text, file="far/grid.yaml").code, models.loaded) == (0, ["a", "c"])
    checkpoint(work / "far" / "a")
    assert "exists both beside the file and in" in sweep(text, file="far/grid.yaml").err


@pytest.mark.slow
def test_no_secret_is_stored_or_shown(models, sweep):
    fixed = "backend: openai\ngeneration_config: none\nextra_headers: {x-key: s3cret}\n"
    with OpenAIStandIn() as server:
        urls = [f"{server.url}/{route}?key=s3cret" for route in "ab"]
        result = sweep(f"{BASE}{fixed}grid: {{base_url: {urls}}}")
    assert (result.code, len(cells())) == (0, 2)
    stored = (f"{p} {p.read_text() if p.is_file() else ''}" for p in Path("out").rglob("*"))
    assert "s3cret" not in "".join([result.out, result.err, *stored])


def test_the_output_must_be_new_or_a_sweep_that_is_not_running(models, sweep):
    Path("out").mkdir()
    Path("out/notes.txt").touch()
    assert "holds something else: notes.txt" in sweep(TWO_BY_TWO).err
    assert [path.name for path in Path("out").iterdir()] == ["notes.txt"]
    Path("out/notes.txt").unlink()
    with FileLock("out/.lock"):
        assert "another process is writing to out" in sweep(TWO_BY_TWO).err
    cell = {"folder": "../a", "varied": {}, "fixed": {}}
    Path("out/sweep.json").write_text(json.dumps({"cells": [cell]}))
    assert "is not the list of cells" in sweep(TWO_BY_TWO).err


@pytest.mark.slow
def test_the_trials_of_an_attribution_share_a_loaded_model(models, overt_cli):
    overt.evaluate("a", "add.jsonl", output="x")
    overt.evaluate("a", "add.jsonl", output="y", repetition_penalty=1.1, prefix="#\n")
    models.loaded.clear()
    result = overt_cli("compare", "x", "y", "--attribute")
    assert "takes 2 trials" in result.err
    assert (models.loaded, result.err.count("top_h=")) == (["a"], 1)


@pytest.mark.slow
def test_a_server_is_asked_about_every_cell_and_gets_each_ones_settings(work, sweep):
    fixed = "tasks: add.jsonl\nlimit: 1\ngeneration_config: none\ngeneration_only: true\n"
    with VllmStandIn() as server:
        flags = "--backend", "vllm", "--base_url", server.url
        wrong = sweep(f"{fixed}grid: {{model: [{MODEL}, typo]}}", *flags)
        assert (wrong.code, server.bodies) == (1, [])
        assert "1 of 2 cells cannot run, so none was started\nmodel=typo" in wrong.err
        result = sweep(f"{fixed}grid: {{max_new_tokens: [1, 9]}}", "--model", MODEL, *flags)
    assert result.code == 0, result.err
    assert [body["max_tokens"] for body in server.bodies] == [1, 9]


@pytest.mark.slow
def test_a_schedulers_worker_runs_every_cell(models, sweep, overt_cli, tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("desk")) as desk:
        desk.start_scheduler()
        desk.start_workers(1)
        result = sweep(TWO_BY_TWO, "--scheduler", desk.address)
    assert (result.code, models.loaded) == (0, []), result.err
    assert len(desk.notes("generated")) == 8
    assert len(desk.notes("opened")) == 4  # Each model once for its check, and once to run.
    assert [row["add pass@1"] for row in table(overt_cli, "out")] == ["0.5"] * 4


@pytest.mark.skipif(not os.environ.get("OVERT_TEST_HEAVY"), reason="needs OVERT_TEST_HEAVY=1")
def test_devices_give_the_samples_of_one_process_from_one_cluster(work, sweep, monkeypatch):
    from overt.runs.pipeline import resources

    tiny_llama(work / "a"), tiny_llama(work / "b", seed=1)
    started, start = [], resources.local_cluster
    monkeypatch.setattr(resources, "local_cluster", lambda d: started.append(d) or start(d))
    result = sweep("max_new_tokens: 6\n" + TWO_BY_TWO, "--devices", "cpu")
    assert (result.code, started) == (0, [("cpu",)]), result.err
    alone = overt.evaluate("b", "add.jsonl", temperature=0.8, max_new_tokens=6, output="alone")
    cell = overt.Run("out/temperature=0.8,model=b")
    assert {c.id: c.text for c in cell.completions()} == {c.id: c.text for c in alone.completions()}
    assert cell.record.settings["device"].note == "on the workers"

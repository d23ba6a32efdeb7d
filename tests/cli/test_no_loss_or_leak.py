"""No command loses a file, shows a secret, or states what is not so."""

import json

import pytest

import overt
from tests.support.scripted import write_model, write_task
from tests.support.served import Runner
from tests.support.stand_ins import OpenAIStandIn, refusal

SECRET = "made-up-0123456789"
BODIES = [
    *({name: SECRET} for name in ("api-key", "x-api-key", "key", "accessToken", "secret_key")),
    {"api_keys": [SECRET]},
    {"data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": SECRET}}}]},
    {"callback": f"https://example.invalid/hook?a=1&key={SECRET}"},
    {"database": f"postgres://me:{SECRET}@example.invalid/db"},
    {"metadata": json.dumps({"apiKey": SECRET})},
]


@pytest.fixture
def lab(overt_cli, scripted, tmp_path, monkeypatch):
    """A folder `paper` with a sweep of two cells and a run, and a scored file beside it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("overt.runs.dry_run.require_whole_weights", lambda _: None)
    write_model(tmp_path / "m")
    write_task(tmp_path / "add.jsonl", 2)
    (tmp_path / "grid.yaml").write_text("model: m\ntasks: add.jsonl\ngrid:\n  seed: [1, 2]")
    overt_cli("sweep", "grid.yaml", "--output", "paper/grid")
    command = ["run", "--model", "m", "--tasks", "add.jsonl", "--chat", "--turns", 2]
    assert overt_cli(*command, "--prefill", "def add(a):", "--output", "paper/run").code == 0
    rows = ({"task_id": f"add/{n}", "completion": "    return 0"} for n in range(2))
    (tmp_path / "theirs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    overt_cli("score", "theirs.jsonl", "--tasks", "add.jsonl", "--output", "scored")
    return tmp_path


def test_no_output_replaces_a_run_a_sweep_or_an_input(overt_cli, lab):
    (lab / "link").symlink_to("paper/run")
    before = {path: path.read_bytes() for path in lab.rglob("*") if path.is_file()}
    commands = [
        "export paper/run --format evalplus --output paper/run/steps.jsonl",
        "export paper/run --format csv --output link/report.html",
        "export paper/run --format csv --output paper/grid/sweep.json",
        "export paper/run --format evalplus --output add.jsonl",
        "export scored --format evalplus --output theirs.jsonl",
        "table paper --output paper/grid/report.html",
        "report scored --output paper/run/report.html",
        "compare scored paper/run --report scored/report.html",
    ]
    assert [overt_cli(*command.split()).code for command in commands] == [2] * len(commands)
    assert {path: path.read_bytes() for path in before} == before
    assert overt_cli("report", "scored", "--output", "scored/report.html").code == 0


def test_a_table_has_the_sweeps_and_the_runs_of_a_folder(overt_cli, lab):
    assert len(overt_cli("table", "paper", "--format", "csv").out.splitlines()) == 1 + 3


def test_a_scored_file_is_compared_by_what_is_known_of_it(overt_cli, lab):
    [task] = overt.compare("scored", "paper/run").tasks
    assert [d.name for d in task.differences if d.effect == "text"] == ["samples", "turns"]
    assert task.scores["pass@1 after turn 1"].b == 0.5
    assert "after turn 1" in overt_cli("compare", "scored", "paper/run").out
    table = overt_cli("table", "scored", "paper/run").out
    assert "differ in budget: turns" in table
    assert "pass@1 after turn 1 is 50.0%" in table


def test_scoring_a_cell_again_rewrites_the_sweeps_page(overt_cli, lab):
    before = (lab / "paper/grid/report.html").read_text()
    overt_cli("score", "paper/grid/seed=1", "--timeout", 9)
    after = (lab / "paper/grid/report.html").read_text()
    assert ("differ in limits" in before, "differ in limits" in after) == (False, True)


@pytest.mark.parametrize("body", BODIES)
def test_a_secret_in_extra_body_is_sent_but_never_shown(overt_cli, tmp_path, body):
    with OpenAIStandIn() as server:
        server.intercept = lambda seen: refusal(400, f"bad: {SECRET}")
        result = Runner(overt_cli, tmp_path, server.url)("--extra_body", json.dumps(body))
        flags = ["--backend", "openai", "--base_url", server.url, "--extra_body", json.dumps(body)]
        shown = overt_cli("config", "show", "m", *flags)
    stored = "".join(path.read_text() for path in (tmp_path / "run").iterdir())
    assert SECRET in json.dumps(server.bodies[0])
    assert SECRET not in f"{result}{shown}{stored}"


def test_a_quoted_object_in_a_sweep_is_refused_without_its_text(overt_cli, tmp_path):
    body = json.dumps({"api_key": SECRET})
    grid = f"model: m\ntasks: starter\nextra_body: '{body}'\ngrid:\n  seed: [1]"
    (tmp_path / "grid.yaml").write_text(grid)
    result = overt_cli("sweep", tmp_path / "grid.yaml", "--output", tmp_path / "out")
    assert "must be a JSON object" in result.err
    assert SECRET not in result.err


def test_saving_a_config_sets_no_length_and_says_what_it_drops(overt_cli, tmp_path):
    model = write_model(tmp_path / "m", max_new_tokens=900, top_p=0.8)
    result = overt_cli("config", "save", model, "--temperature", 0.6, "--overwrite")
    assert "max_new_tokens" not in (model / "generation_config.json").read_text()
    assert "temperature=0.6" in result.err
    assert "drops from the earlier file: max_new_tokens=900, top_p=0.8" in result.err

import json
import os

import pytest
from huggingface_hub import constants

from tests.support.dataset_hub import dataset_hub
from tests.support.hub import stand_in_hub
from tests.support.images import SmallImage, move_cache
from tests.support.instances import AgentBackend, instance, write_instances
from tests.support.registry import docker_registry, proxied
from tests.support.scripted import write_model, write_task
from tests.support.stand_ins import MODEL, AnthropicStandIn, OpenAIStandIn, VllmStandIn


@pytest.fixture
def task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_task(tmp_path / "add.jsonl", problems=4)


@pytest.fixture
def model(tmp_path, scripted):
    path = write_model(tmp_path / "model")
    (path / "pytorch_model.bin").touch()
    return path


@pytest.fixture
def planned(overt_cli):
    def dry_run(model, task, *flags):
        result = overt_cli("run", "--model", model, "--tasks", task, "--dry_run", "--json", *flags)
        assert result.code == 0, result.err
        return json.loads(result.out)

    return dry_run


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_it_shows_settings_and_work_but_loads_and_writes_nothing(overt_cli, scripted, model, task):
    before = files_in(task.parent)
    flags = ("--n_samples", 3, "--temperature", 1, "--max_new_tokens", 9, "--dry_run")
    result = overt_cli("run", "--model", model, "--tasks", task, *flags)
    assert result.out.splitlines()[:2] == [
        "add: would generate 12 of 12 samples for 4 problems, up to 9 tokens a reply",
        "Would download nothing.",
    ]
    assert "temperature" in result.err
    assert (scripted.loads, scripted.made, files_in(task.parent)) == (0, [], before)


@pytest.mark.parametrize(
    "flags", [[], ["--limit", 4], ["--n_samples", 3], ["--turns", 2], ["--max_new_tokens", 600]]
)
def test_it_counts_what_a_resume_then_generates(overt_cli, planned, scripted, model, task, flags):
    first = ("--chat", "--limit", 2, "--max_new_tokens", 300, "--output", "a")
    assert overt_cli("run", "--model", model, "--tasks", task, *first).code == 0
    stored = task.with_name("a") / "completions.jsonl"
    stored.write_text(stored.read_text().replace('"stop"', '"length"', 1))
    before, scripted.made = files_in(task.parent), []
    expected = planned(model, task, *first, *flags)["tasks"]["add"]["to_generate"]
    assert files_in(task.parent) == before
    assert overt_cli("run", "--model", model, "--tasks", task, *first, *flags).code == 0
    assert len(scripted.made) == expected and bool(expected) == bool(flags)


def test_it_refuses_what_the_run_would(overt_cli, model, task):
    def error(*flags):
        result = overt_cli("run", "--model", model, "--tasks", task, "--dry_run", *flags)
        assert result.code and not result.out
        return result.err

    overt_cli("run", "--model", model, "--tasks", task, "--output", "a")
    assert "cannot resume" in error("--output", "a", "--temperature", 1)
    assert "holds something else" in error("--output", model)
    task.write_text(task.read_text().replace("def check", "import no_such_library\\ndef check"))
    assert "no_such_library" in error()
    (model / "pytorch_model.bin").unlink()
    assert "holds no weights" in error()


@pytest.mark.parametrize(
    ("server", "backend"),
    [(OpenAIStandIn, "openai"), (AnthropicStandIn, "anthropic"), (VllmStandIn, "vllm")],
)
def test_it_asks_a_server_for_no_text(planned, task, server, backend):
    with server() as running:
        plan = planned(MODEL, task, "--chat", "--base_url", running.url, "--backend", backend)
    assert (plan["tasks"]["add"]["to_generate"], running.bodies) == (4, [])


def test_it_sizes_the_weights_that_the_cache_lacks(planned, monkeypatch, model, task, tmp_path):
    from huggingface_hub import hf_hub_download

    shards = {f"model-0000{n}-of-00002.safetensors": bytes([n]) * 100 * n for n in (1, 2)}
    others = {"pytorch_model.bin": b"old", "consolidated.safetensors": b"other"}
    with stand_in_hub(monkeypatch, tmp_path) as hub:
        hub.add(
            "lab/model", {"config.json": (model / "config.json").read_bytes()} | shards | others
        )
        assert planned("lab/model", task)["downloads"] == {"the weights of lab/model": 300}
        assert list(tmp_path.rglob("*.safetensors")) == []
        hf_hub_download("lab/model", min(shards))
        assert planned("lab/model", task)["downloads"] == {"the weights of lab/model": 200}


def test_it_names_missing_data_and_leaves_it(planned, monkeypatch, model, tmp_path):
    monkeypatch.delenv("OVERT_DATA_DIR", raising=False)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("overt.tasks.downloads._retried", lambda _, name: pytest.fail(name))
    with stand_in_hub(monkeypatch, tmp_path):
        plan = planned(model, "mbpp,livecodebench", "--chat")
        assert not constants.HF_HUB_OFFLINE and "HF_HUB_OFFLINE" not in os.environ
    assert list(plan["downloads"]) == ["the data of mbpp", "the data of livecodebench"]


@pytest.mark.slow
def test_it_sizes_images_without_pulling_them(overt_cli, planned, monkeypatch, model, tmp_path):
    move_cache(monkeypatch, tmp_path / "cache")
    image = SmallImage({"a.txt": "text"})
    with docker_registry(tmp_path) as address, proxied(address) as registry:
        rows = write_instances(tmp_path, instance("one", image=registry.push(image)))
        plan = planned(model, rows)
        assert plan["downloads"] == {"the images of mine": image.layers[0]["size"]}
        assert registry.downloads(image.layers[0]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--dry_run"], []])
def test_a_missing_image_is_named_with_one_fix(overt_cli, model, task, flags):
    rows = write_instances(task.parent, instance("one", image=f"oci:{task.parent}/gone"))
    result = overt_cli("run", "--model", model, "--tasks", rows, *flags)
    assert result.code == 1 and "gone" in result.err
    assert result.err.count("fix:") == 1


@pytest.mark.slow
def test_it_counts_an_agents_episodes_that_are_left(overt_cli, planned, monkeypatch, model, task):
    monkeypatch.setattr("overt.runs.pipeline.instances.user_cache_path", task.parent.joinpath)
    monkeypatch.setattr("overt.models.spec.open_backend", lambda *_: AgentBackend())
    rows, first = write_instances(task.parent, "one", "two"), ("--output", "a", "--limit", 1)
    assert overt_cli("run", "--model", model, "--tasks", rows, *first).code == 0
    before = files_in(task.parent)
    plans = [
        planned(model, rows, *first, *more) for more in ([], ["--limit", 2], ["--timeout", 99])
    ]
    tasks = [plan["tasks"]["mine"] for plan in plans]
    assert [(t["to_generate"], bool(t["rescore"])) for t in tasks] == [(0, 0), (1, 0), (0, 1)]
    assert files_in(task.parent) == before


@pytest.mark.slow
def test_it_reads_a_users_data_set_from_the_hub(planned, monkeypatch, model, task, tmp_path):
    with dataset_hub(monkeypatch, tmp_path) as hub:
        hub.add("datasets/lab/adds", {"test.jsonl": task.read_bytes()})
        assert planned(model, "hf:lab/adds")["tasks"]["adds"]["to_generate"] == 4


@pytest.fixture
def sweep(overt_cli, model, task):
    def command(grid, *flags):
        task.with_name("grid.json").write_text(json.dumps({"grid": grid}))
        return overt_cli("sweep", "grid.json", "--model", model, "--tasks", task, *flags)

    return command


@pytest.mark.slow
def test_it_counts_what_each_cell_of_a_sweep_lacks(sweep, scripted, task):
    def to_generate(*limits):
        tasks = json.loads(sweep({"limit": limits}, "--dry_run", "--json").out)["tasks"]
        return {name: task["to_generate"] for name, task in tasks.items()}

    assert to_generate(1, 2) == {"limit=1/add": 1, "limit=2/add": 2}
    assert (scripted.loads, task.with_name("runs").exists()) == (0, False)
    done = sweep({"limit": [1, 2]}, "--json", "--quiet")
    assert ([s["value"] for s in json.loads(done.out)["scores"]], done.err) == ([1, 0.5], "")
    assert to_generate(2, 3) == {"limit=2/add": 0, "limit=3/add": 3}


def test_it_names_every_cell_that_cannot_run(sweep):
    result = sweep({"protocol": ["nothing", "nowhere"]}, "--dry_run")
    assert (result.code, result.out) == (2, "")
    assert "protocol=nothing:" in result.err and "protocol=nowhere:" in result.err

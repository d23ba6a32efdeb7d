"""Where Harbor's tasks come from and where they run: its registry, workspaces and podman."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import overt
from tests.support.agents import AgentStandIn
from tests.support.harbor import (
    CONTEXT,
    SOLVING,
    WRITE,
    harbor_command,
    require_harbor,
    write_task,
)
from tests.support.mini_swe_agent import IMAGE, podman_with_toy
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow

INSIDE = '''
import shlex
from harbor.agents.installed.mini_swe_agent import MiniSweAgent

SCRIPT = """
import json, os, urllib.request
body = {"model": "served", "messages": [{"role": "user", "content": json.dumps(dict(os.environ))}]}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
os.system(json.load(reply)["choices"][0]["message"]["content"])
"""

class Inside(MiniSweAgent):
    async def install(self, environment):
        pass

    async def run(self, instruction, environment, context):
        command = "python3 -c " + shlex.quote(SCRIPT)
        await self.exec_as_agent(environment, command, env=dict(self.model_connection.env))
'''


@pytest.fixture(autouse=True)
def built():
    require_harbor()


@pytest.fixture
def podman(monkeypatch, tmp_path):
    with podman_with_toy(tmp_path / "podman") as env:
        for name in ("CONTAINERS_STORAGE_CONF", "CONTAINERS_CONF"):
            monkeypatch.setenv(name, env[name])
        yield lambda *words: subprocess.check_output(["podman", *words], text=True)


def run_inside(overt_cli, monkeypatch, *flags):
    """Run an agent that sends its container's variables to the model, and runs the reply."""
    Path("inside.py").write_text(INSIDE)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-provider")
    with AgentStandIn({"content": WRITE}) as server:
        server.key = "sk-provider"
        flags += ("--api_key_env", "OPENAI_API_KEY", "--agent", "inside:Inside")
        result = overt_cli("run", *server.flags, *flags, "--tasks", "mine", "--output", "run")
    assert result.code == 0, result.err
    assert overt.Run("run").summary["tasks"]["mine"]["pass@1"] == 1
    assert "OPENAI_BASE_URL" in (variables := server.bodies[0]["messages"][0]["content"])
    files = [path.read_text() for path in Path("run").rglob("*") if path.is_file()]
    assert not any("sk-provider" in text for text in (variables, *files))


def test_an_agent_inside_a_workspace_with_no_network_reaches_the_model(overt_cli, monkeypatch):
    write_task(Path("mine"), environment={"network_mode": "no-network"})
    run_inside(overt_cli, monkeypatch)


def test_an_agent_inside_podman_reaches_the_model(overt_cli, monkeypatch, podman):
    write_task(Path("mine"), environment={"docker_image": IMAGE})
    run_inside(overt_cli, monkeypatch, "--runtime", "podman")
    setup = overt.Run("run").record.tasks["mine"].harbor.problems["mine"]
    assert (setup.runtime, sorted(setup.enforced)) == ("podman", ["cpus", "memory"])
    assert (podman("ps", "--all", "--quiet"), IMAGE in podman("images")) == ("", True)


def test_podman_builds_what_is_left_and_a_kill_leaves_no_container(overt_cli, podman):
    write_task(Path("mine/ready"))
    write_task(Path("mine/built"), environment={"docker_image": None})
    Path("mine/built/environment/Dockerfile").write_text(f"FROM {IMAGE}\n")
    with AgentStandIn(*SOLVING) as server:
        words = ["run", *server.flags, *CONTEXT, "--tasks", "mine", "--output", "run"]
        assert "built: it needs a build" in overt_cli(*words).err
        words += ["--runtime", "podman"]
        with subprocess.Popen([sys.executable, "-m", "overt", *words]) as child:
            try:
                wait_until(lambda: len(server.bodies) > 3, "the second trial", 240)
                assert podman("ps", "--quiet")
            finally:
                child.kill()
        wait_until(lambda: not podman("ps", "--all", "--quiet"), "the container's end", 120)
        assert (result := overt_cli(*words)).code == 0, result.err
    summary = overt.Run("run").summary["tasks"]["mine"]
    assert (summary["pass@1"], summary["trials"]["runtimes"]) == (1, {"rootless": 1, "podman": 1})


def test_an_import_equals_the_mean_of_harbor_alone(overt_cli, podman):
    write_task(Path("mine/greet"), environment={"docker_image": IMAGE})
    write_task(
        Path("mine/half"),
        "echo 0.5 >/logs/verifier/reward.txt",
        environment={"docker_image": IMAGE},
    )
    with AgentStandIn(*SOLVING) as server:
        words, env = harbor_command(
            *("run", "--path", "mine", "--agent", "terminus-2", "--model", "openai/served"),
            *("--ak", f"api_base={server.url}/v1", "--env", "podman", "--no-delete", "--yes"),
            *("--jobs-dir", ".", "--job-name", "job"),
        )
        subprocess.run(words, env=env, check=True)
    [theirs] = json.loads(Path("job/result.json").read_text())["stats"]["evals"].values()
    assert "does not record temperature" in overt_cli("score", "job", "--output", "run").out
    ours = overt.Run("run").summary["tasks"]["mine"]
    assert ours["reward"] == theirs["metrics"][0]["mean"] == 0.75
    assert (ours["steps"]["total"], ours["tokens"]["completion"]) == (6, 60)


def test_a_task_that_asks_for_a_key_does_not_get_it(overt_cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-provider")
    write_task(Path("mine"), **{"verifier.env": {"KEY": "${OPENAI_API_KEY}"}})
    result = overt_cli("score", "--references", "--tasks", "mine", "--output", "run")
    assert (result.code, "no key enters a container" in result.err) == (2, True)


class Registry(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        content = json.dumps(self.server.dataset).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)


def test_a_data_set_is_fetched_once_from_the_registry(overt_cli, monkeypatch, tmp_path):
    write_task(tmp_path / "repo/greet")
    git = ["git", "-C", "repo", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    source = {"git_url": (tmp_path / "repo").as_uri(), "git_commit_id": commit}
    with HTTPServer(("127.0.0.1", 0), Registry) as registry, AgentStandIn(*SOLVING) as server:
        tasks, registry.asked = [{"name": "greet", "path": "greet", **source}], []
        registry.dataset = {"name": "terminal-bench", "version": "2.0", "tasks": tasks}
        threading.Thread(target=registry.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HARBOR_SUPABASE_URL", f"http://127.0.0.1:{registry.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        monkeypatch.setenv("HOME", str(tmp_path))
        assert "1 image" in overt_cli("env", "pull", "harbor:terminal-bench@2.0").out
        flags = "--tasks", "terminal-bench@2.0", "--output", "run"
        assert (result := overt_cli("run", *server.flags, *CONTEXT, *flags)).code == 0, result.err
        registry.shutdown()
    assert {"p_name": "terminal-bench", "p_version": "2.0"} in registry.asked
    imported = overt.score("run/harbor/terminal-bench", output="import").record
    for record in (overt.Run("run").record, imported):
        assert record.tasks["terminal-bench"].spec == "terminal-bench@2.0"

"""Real programs that a test starts on loopback, and always ends."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

_TOOLS = Path(__file__).parents[2] / ".tools"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.02)


@contextmanager
def running(command, log, **env):
    with Path(log).open("wb") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**os.environ, **env},
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def program(name, topic):
    found = shutil.which(name, path=_TOOLS / topic / "bin") or shutil.which(name)
    return found or pytest.skip(f"{name} is not installed; .ci/install-{topic} installs it")


@contextmanager
def llama_server(gguf, folder, *flags):
    """Yields the address of a real llama-server."""
    port, log = free_port(), Path(folder, "llama-server.log")
    command = [program("llama-server", "llamacpp"), "-m", gguf, "--threads", 1, *flags]
    with running([*command, "--host", "127.0.0.1", "--port", port], log) as process:
        yield _once_up(f"http://127.0.0.1:{port}", "/health", process, log)


@contextmanager
def ollama_server(modelfile, name, folder):
    """Yields the address of a real Ollama that has the model of `modelfile` under `name`."""
    ollama, log = program("ollama", "ollama"), Path(folder, "ollama.log")
    env = {"OLLAMA_HOST": f"127.0.0.1:{free_port()}", "HOME": str(folder), "OLLAMA_NO_CLOUD": "1"}
    Path(folder, "Modelfile").write_text(modelfile)
    with running([ollama, "serve"], log, **env) as process:
        url = _once_up(f"http://{env['OLLAMA_HOST']}", "/api/version", process, log)
        create = [ollama, "create", name]
        subprocess.run(
            create, cwd=folder, env={**os.environ, **env}, capture_output=True, check=True
        )
        yield url


@contextmanager
def vllm_server(python, model, folder, *flags):
    """Yields the address of a real vLLM on the CPU, which `python` has installed."""
    port, log = free_port(), Path(folder, "vllm.log")
    command = [python, "-m", "vllm.entrypoints.openai.api_server", "--model", model, *flags]
    command += ["--dtype", "float32", "--max-model-len", 1024, "--enforce-eager"]
    env = {
        **dict.fromkeys(("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE"), "1"),
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    }
    with running([*command, "--host", "127.0.0.1", "--port", port], log, **env) as process:
        yield _once_up(f"http://127.0.0.1:{port}", "/health", process, log, seconds=900)


def _once_up(url, route, process, log, seconds=180):
    def answers():
        assert process.poll() is None, log.read_text()
        try:
            return client.get(url + route).is_success
        except httpx2.TransportError:
            return False

    with httpx2.Client(trust_env=False) as client:
        wait_until(lambda: answers() or time.sleep(0.1), url, seconds)
    return url

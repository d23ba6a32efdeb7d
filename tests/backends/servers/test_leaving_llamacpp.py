"""A real llama-server stops writing for a caller who has left, even while it is kept busy."""

from concurrent.futures import Future
from dataclasses import replace

import httpx2
import pytest

from overt.records import Request
from tests.support.processes import llama_server, program, wait_until
from tests.support.served import connect, job

pytestmark = pytest.mark.slow

BUDGET = 4000


def test_the_server_stops_long_before_the_budget_is_spent(tmp_path):
    program("llama-server", "llamacpp")
    from tests.support.gguf import smol_folder, write_gguf

    gguf = write_gguf(smol_folder(), tmp_path / "smol.gguf")
    asked, abandoned = replace(job(max_new_tokens=BUDGET), has_many_callers=True), Future()
    with (
        llama_server(gguf, tmp_path, "--ctx-size", 4096, "--parallel", 1) as url,
        httpx2.Client(base_url=url, trust_env=False) as client,
        connect(url, backend="llamacpp") as backend,
        backend.session(asked) as session,
    ):

        def slot():
            return client.get("/slots").json()[0]

        session.submit(Request("t", "0", "1, 2, 3, 4, 5, 6,", (0,), abandoned=abandoned))
        wait_until(lambda: slot()["is_processing"], "the server to begin")
        abandoned.set_result(None)
        wait_until(lambda: not slot()["is_processing"], "the server to stop")
        assert "cancel task" in (tmp_path / "llama-server.log").read_text()
    gguf.unlink()

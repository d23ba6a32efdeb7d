"""Checks whether a server's batch-invariant mode holds for its model."""

import httpx2

from overt.backends.launch.process import ServerProcess
from overt.settings.batching import not_invariant
from overt.settings.layers import Entry

_PROMPT = "def shortest_path(graph, start, goal):\n"
_COMPANY = [f"# Step {n}\n" + "total = total + 1\n" * (n % 8) + "def" for n in range(47)]
_TOKENS = 24


def probe_invariance(server: ServerProcess, model: str, timeout: float) -> Entry:
    """Give `batch_invariant`: whether a prompt gets the same bits alone and in two batches."""
    try:
        with server.client(timeout) as client:
            alone, *batched = (
                _scores(client, model, [*_COMPANY[:size], _PROMPT])
                for size in (0, 6, len(_COMPANY))
            )
    except (httpx2.HTTPError, LookupError, TypeError, ValueError) as error:
        return not_invariant(f"the probe of the server's mode failed ({type(error).__name__})")
    if any(scores != alone for scores in batched):
        return not_invariant("in its batch-invariant mode, the server failed a probe")
    return Entry(True, note="the server's mode gave a probe the same bits in three batches")


def _scores(client: httpx2.Client, model: str, prompts: list[str]) -> tuple[str, list[float]]:
    """The text and the log-probabilities that follow the last of `prompts`."""
    body = {"model": model, "prompt": prompts, "max_tokens": _TOKENS, "ignore_eos": True}
    answer = client.post("/v1/completions", json=body | {"temperature": 0, "logprobs": 1})
    last = max(answer.raise_for_status().json()["choices"], key=lambda choice: choice["index"])
    return last["text"], list(last["logprobs"]["token_logprobs"])

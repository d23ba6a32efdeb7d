"""Runs the real `overt serve`, and a provider behind it that answers from a script."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from os import environ
from pathlib import Path

import httpx2
import openai

from tests.support.stand_ins import MODEL, Answer, OpenAIStandIn, events

KEY = "the-endpoints-own-key"
PROVIDER_KEY = "sk-the-providers-own-key"
BASH = {
    "type": "function",
    "function": {
        "name": "bash",
        "parameters": {"type": "object", "properties": {"command": {"type": "string"}}},
    },
}


def user(content):
    return {"role": "user", "content": content}


def calling(command, id="call_1"):
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    return {"content": None, "tool_calls": [{"id": id, "type": "function", "function": function}]}


class Provider(OpenAIStandIn):
    """`script(body)` gives each reply's message."""

    def __init__(self):
        super().__init__(key=PROVIDER_KEY)
        self.reset()

    def reset(self):
        self.seen.clear()
        self.intercept = lambda seen: None
        self.script = lambda body: {"content": f"reply {len(self.bodies)}"}

    @property
    def flags(self):
        address = ["--backend", "openai", "--base_url", self.url]
        return ["--model", MODEL, *address, "--max_retries", 0]

    def generate(self, body):
        message = self.script(body)
        choice = {"message": message} if "messages" in body else {"text": message["content"]}
        choice["finish_reason"] = "tool_calls" if "tool_calls" in message else "stop"
        return Answer({"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}})

    def streamed(self, answer, body):
        [choice] = answer["choices"]
        message = choice.get("message") or {"content": choice["text"]}
        deltas = [
            {key: c} for key in ("reasoning_content", "content") for c in message.get(key) or ""
        ]
        calls = enumerate(message.get("tool_calls", ()))
        deltas += [{"tool_calls": [call | {"index": index}]} for index, call in calls]
        chunks = [{"delta": d} if "messages" in body else {"text": d["content"]} for d in deltas]
        chunks.append({"finish_reason": choice["finish_reason"]})
        usage = {"choices": [], "usage": answer["usage"]}
        return events(*({"choices": [chunk]} for chunk in chunks), usage) + "data: [DONE]\n\n"


@dataclass
class Served:
    process: subprocess.Popen
    url: str
    key: str
    folder: Path
    log: Path

    @property
    def client(self):
        return openai.OpenAI(base_url=self.url, api_key=self.key, max_retries=0, timeout=120)

    def chat(self, messages, **fields):
        return self.client.chat.completions.create(model=MODEL, messages=messages, **fields)

    def post(self, route="/chat/completions", timeout=120, **options):
        options.setdefault("headers", {"Authorization": f"Bearer {self.key}"})
        return httpx2.post(self.url + route, timeout=timeout, trust_env=False, **options)

    def lines(self):
        path = self.folder / "steps.jsonl"
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

    def prompts(self):
        """The whole prompt of each line, read from the file as the manual says."""
        known, prompts = {}, []
        for line in self.lines():
            before = known.get((line["problem_id"], line["step"] - 1), [])
            if start := line.get("start"):
                before = known[start["problem_id"], start["step"]][: start["messages"]]
            prompts.append(before + [m["content"] for m in line.get("messages", ())])
            if "reply" in line:
                known[line["problem_id"], line["step"]] = [*prompts[-1], line["reply"]["text"]]
        return prompts


@contextmanager
def serving(folder, *flags, key=KEY):
    """Without `key`, the endpoint makes its own."""
    log = Path(f"{folder}.log")
    command = [sys.executable, "-m", "overt", "serve", "--port", 0, "--output", folder, *flags]
    env = environ | {"OVERT_API_KEY": key, "OPENAI_API_KEY": PROVIDER_KEY}
    with log.open("w") as errors:
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, env=env, text=True
        )
    with process:
        try:
            url = process.stdout.readline().strip()
            assert url, log.read_text()
            key = key or process.stdout.readline().strip().removeprefix("OVERT_API_KEY=")
            yield Served(process, url, key, folder, log)
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(60)
            finally:
                process.kill()

"""Time `overt serve` beside LiteLLM's proxy, under many long conversations at once.

    bash .ci/install-clients && python -m benchmarks.endpoint
    python -m benchmarks.endpoint --waves 16 --only overt

Both stand before the same stand-in for a provider, which runs in this process with the clients.
Each conversation has messages of its own, and grows by a call and its result at each step. The
stand-in echoes a tag from each request, so a reply that is lost or mixed up ends the benchmark.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.servers import event_chunk, whole_response
from tests.support.processes import free_port, running

LITELLM = Path(__file__).parents[1] / ".tools/clients/env/bin/litellm"
KEY = "sk-benchmark"
TOOL = {"name": "bash", "parameters": {"type": "object", "properties": {"command": {}}}}
LINE = 'def f(x):\n    return "a line of output" + x  # é\n'


async def read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    """The head and the body of an HTTP request or response."""
    head, body = (await reader.readuntil(b"\r\n\r\n")).lower(), b""
    if b"transfer-encoding: chunked" not in head:
        length = int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0)
        return head, await reader.readexactly(length)
    while chunk := (await reader.readexactly(int(await reader.readline(), 16) + 2))[:-2]:
        body += chunk
    return head, body


def reply_to(tag: str) -> dict[str, object]:
    function = {"name": "bash", "arguments": json.dumps({"command": f"echo {tag};"})}
    call = {"id": f"call-{tag}", "type": "function", "function": function}
    return {"role": "assistant", "content": "I look at it. " * 20, "tool_calls": [call]}


def provider_answer(tag: str, args: argparse.Namespace) -> bytes:
    head = {"id": "chatcmpl-0", "model": "stand-in", "created": 1}
    usage = {"prompt_tokens": 25_000, "completion_tokens": 100, "total_tokens": 25_100}
    message, ending = reply_to(tag), {"index": 0, "finish_reason": "tool_calls"}
    if not args.stream:
        return whole_response(head | {"choices": [ending | {"message": message}], "usage": usage})
    deltas = [{"content": f"{word} "} for word in message["content"].split()]
    deltas.append({"tool_calls": [call | {"index": 0} for call in message["tool_calls"]]})
    choices = [*({"index": 0, "delta": delta} for delta in deltas), ending | {"delta": {}}]
    events = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": usage}]
    start = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked"
    chunks = map(event_chunk, [*(json.dumps(head | event) for event in events), "[DONE]"])
    return b"".join([start, b"\r\n\r\n", *chunks, b"0\r\n\r\n"])


async def provide(reader, writer, args: argparse.Namespace) -> None:
    try:
        while True:
            _, body = await read_message(reader)
            await asyncio.sleep(args.delay)
            tag = body.rpartition(b"tag=")[2].partition(b";")[0].decode()
            writer.write(provider_answer(tag, args) if body else whole_response({}))
    except (asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
        writer.close()


class Conversation:
    """Keeps its messages as JSON, so that a request costs the clients next to nothing."""

    def __init__(self, name: str, args: argparse.Namespace) -> None:
        self.name, self.step, self.stream = name, 0, args.stream
        self.messages = json.dumps({"role": "user", "content": f"Task {name}"}).encode()
        while len(self.messages) < 1000 * args.kilobytes:
            self.add_step(LINE * 28)

    @property
    def tag(self) -> str:
        return f"{self.name}-{self.step}"

    def add_step(self, output: str) -> None:
        reply, result = reply_to(self.tag), {"role": "tool", "tool_call_id": f"call-{self.tag}"}
        self.step += 1
        result["content"] = f"{output}tag={self.tag};"
        self.messages += f", {json.dumps(reply)}, {json.dumps(result)}".encode()

    async def go_on(self, port: int, steps: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        fields = {"model": "stand-in", "tools": [{"type": "function", "function": TOOL}]}
        start = json.dumps(fields | {"temperature": 0.6, "stream": self.stream})[:-1].encode()
        for _ in range(steps):
            body = b'%b, "messages": [%b]}' % (start, self.messages)
            head = "POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            head += f"Authorization: Bearer {KEY}\r\nContent-Type: application/json\r\n"
            head += f"Content-Length: {len(body)}\r\n\r\n"
            writer.write(head.encode() + body)
            _, answer = await read_message(reader)
            if f"echo {self.tag};".encode() not in answer:
                raise RuntimeError(f"{self.tag} got {answer[:500]!r}")
            self.add_step("")
        writer.close()


def command_of(name: str, provider: str, port: int, scratch: Path) -> list[object]:
    if name == "overt":
        model = ["--model", "stand-in", "--backend", "openai", "--base_url", provider]
        place = ["--port", port, "--output", scratch / "run"]
        return [sys.executable, "-m", "overt", "serve", *model, *place]
    route = {"model": "openai/stand-in", "api_base": provider, "api_key": "none"}
    config = {"model_list": [{"model_name": "stand-in", "litellm_params": route}]}
    (scratch / "litellm.yaml").write_text(json.dumps(config))
    return [LITELLM, "--config", scratch / "litellm.yaml", "--host", "127.0.0.1", "--port", port]


async def warm_up(process: subprocess.Popen, port: int, args: argparse.Namespace) -> None:
    while process.poll() is None:
        try:
            return await Conversation("first", args).go_on(port, 3)
        except ConnectionRefusedError:
            await asyncio.sleep(0.1)
    raise RuntimeError(f"{process.args[0]} has ended")


async def measure(name: str, provider: str, scratch: Path, args: argparse.Namespace) -> float:
    port, keys = free_port(), dict.fromkeys(("OVERT_API_KEY", "LITELLM_MASTER_KEY"), KEY)
    command = command_of(name, provider, port, scratch)
    with running(command, os.devnull, LITELLM_LOCAL_MODEL_COST_MAP="True", **keys) as process:
        await warm_up(process, port, args)
        watched, memory, seconds = psutil.Process(process.pid), [], 0.0
        cpu = sum(watched.cpu_times()[:2])
        for wave in range(args.waves):
            conversations = [Conversation(f"w{wave}c{n}", args) for n in range(args.conversations)]
            began = time.perf_counter()
            await asyncio.gather(*(one.go_on(port, args.steps) for one in conversations))
            seconds += time.perf_counter() - began
            memory.append(f"{watched.memory_info().rss / 2**20:.0f}")
        cpu = sum(watched.cpu_times()[:2]) - cpu
    count = args.waves * args.conversations * args.steps
    print(f"{name}: {count / seconds:.0f} requests a second")
    print(f"  {1000 * cpu / count:.2f} ms of CPU time for each")
    print(f"  memory after each wave: {', '.join(memory)} MB")
    if name == "overt":
        stored = (scratch / "run/steps.jsonl").read_text()
        lines = list(map(json.loads, stored.splitlines()))[3:]
        names = {line["problem_id"] for line in lines}
        print(f"  stored {len(lines)} of {count} exchanges, in {len(names)} conversations")
        print(f"  steps.jsonl takes {len(stored) / 2**20:.0f} MB")
    return count / seconds


async def compare(args: argparse.Namespace, scratch: Path) -> None:
    def answer(reader, writer):
        return provide(reader, writer, args)

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=2048, limit=2**20)
    provider = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    names = [args.only] if args.only else ["overt", "litellm"]
    rates = [await measure(name, provider, scratch, args) for name in names]
    if not args.only:
        print(f"Overt is {rates[0] / rates[1]:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--conversations", type=int, default=256)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--waves", type=int, default=2, help="Times that all begin anew")
    parser.add_argument("--kilobytes", type=int, default=100, help="Size of a first request")
    parser.add_argument("--delay", type=float, default=0.05, help="Seconds before each reply")
    parser.add_argument("--stream", action="store_true")
    parser.add_argument("--only", choices=["overt", "litellm"])
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(compare(parser.parse_args(), Path(scratch)))


if __name__ == "__main__":
    main()

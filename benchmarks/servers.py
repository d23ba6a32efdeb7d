"""Count the replies a second that `overt run` takes from a local stand-in for a server.

    python benchmarks/servers.py
    python benchmarks/servers.py --replies 16 --tokens 32000 --stream

The stand-in answers each request after a fixed delay, on the same cores. It streams as vLLM does,
with one HTTP chunk for each token. The rate and Overt's CPU time are counted from its first
request until Overt has stored the last reply and ended.
"""

import argparse
import asyncio
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil

PROBLEMS = 100


def whole_response(answer: dict[str, object]) -> bytes:
    body = json.dumps(answer).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def event_chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def delta_chunk(text: str, finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    head = {"id": "chatcmpl-0", "object": "chat.completion.chunk", "model": "stand-in"}
    return event_chunk(json.dumps(head | {"created": 0, "choices": [choice]}))


class StandIn:
    """Speaks just enough HTTP to answer chat completions."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.started: tuple[float, float] | None = None
        self.replies = self.in_flight = self.most_in_flight = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                length = int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0)
                request = await reader.readexactly(length)
                writer.write(await self.reply() if request else whole_response({}))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def reply(self) -> bytes:
        if self.started is None:
            cpu = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
            self.started = time.perf_counter(), cpu
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await asyncio.sleep(self.args.delay)
        self.in_flight -= 1
        self.replies += 1
        code = f"Here it is.\n```python\ndef add(a, b):\n    return a + b  # {self.replies}\n```\n"
        usage = {"prompt_tokens": 40, "completion_tokens": self.args.tokens}
        if not self.args.stream:
            message = {"content": code + " add" * self.args.tokens}
            choices = [{"message": message, "finish_reason": "stop"}]
            return whole_response({"model": "stand-in", "choices": choices, "usage": usage})
        return b"".join(
            [
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n",
                b"Transfer-Encoding: chunked\r\n\r\n",
                delta_chunk(code),
                delta_chunk(" add") * self.args.tokens,
                delta_chunk("", "stop"),
                event_chunk(json.dumps({"choices": [], "usage": usage})),
                event_chunk("[DONE]"),
                b"0\r\n\r\n",
            ]
        )


def write_task(path: Path, problems: int) -> Path:
    shared = {"entry_point": "add", "canonical_solution": "", "test": "def check(candidate): pass"}
    rows = (
        shared | {"task_id": f"add/{n}", "prompt": f"def add(a, b):  # {n}\n"}
        for n in range(problems)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


async def measure(args: argparse.Namespace, scratch: Path) -> None:
    problems, stand_in = min(args.replies, PROBLEMS), StandIn(args)
    async with await asyncio.start_server(stand_in.serve, "127.0.0.1", 0, backlog=1024) as server:
        flags = {
            "model": "stand-in",
            "backend": "openai",
            "base_url": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}",
            "tasks": write_task(scratch / "add.jsonl", problems),
            "n_samples": args.replies // problems,
            "temperature": 0.8,
            "max_requests": args.max_requests,
            "output": scratch / "run",
        }
        words = [f"--{name}={value}" for name, value in flags.items()] + ["--stream"] * args.stream
        with (scratch / "log").open("wb") as log:
            command = [sys.executable, "-m", "overt", "run", "--chat", "--generation_only", *words]
            process = await asyncio.create_subprocess_exec(*command, stdout=log, stderr=log)
            if await process.wait():
                sys.exit((scratch / "log").read_text())
    ended, usage = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    stored = len((scratch / "run/completions.jsonl").read_text().splitlines())
    seconds = ended - stand_in.started[0]
    cpu = usage.ru_utime + usage.ru_stime - stand_in.started[1]
    print(f"{stored} replies stored, at most {stand_in.most_in_flight} in flight")
    print(f"{stored / seconds:.0f} replies a second")
    print(f"{1000 * cpu / stored:.2f} ms of Overt's CPU time for each, {cpu:.1f} s in all")
    print(f"{usage.ru_maxrss / 1024:.0f} MB of memory at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--replies", type=int, default=10_000)
    parser.add_argument("--max_requests", type=int, default=256)
    parser.add_argument("--delay", type=float, default=0.2, help="Seconds before each reply")
    parser.add_argument("--tokens", type=int, default=150, help="Length of each reply")
    parser.add_argument("--stream", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(parser.parse_args(), Path(scratch)))


if __name__ == "__main__":
    main()

"""Count the replies a second that `overt run` takes from a local stand-in for a server.

    python benchmarks/servers.py

The stand-in answers each request after a fixed delay, on the same cores. The rate and Overt's CPU
time are counted from its first request to its last reply.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

import psutil

PROBLEMS = 100


class StandIn:
    """Speaks just enough HTTP to answer chat completions."""

    def __init__(self, delay: float, wanted: int) -> None:
        self.delay, self.wanted = delay, wanted
        self.clocks: list[tuple[float, float]] = []
        self.replies = self.in_flight = self.most_in_flight = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                length = int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0)
                request = await reader.readexactly(length)
                body = json.dumps(await self.reply() if request else {}).encode()
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        except asyncio.IncompleteReadError:
            writer.close()

    def read_clocks(self) -> None:
        cpu = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
        self.clocks.append((time.perf_counter(), cpu))

    async def reply(self) -> dict[str, object]:
        if not self.clocks:
            self.read_clocks()
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await asyncio.sleep(self.delay)
        self.in_flight -= 1
        self.replies += 1
        if self.replies == self.wanted:
            self.read_clocks()
        text = f"Here it is.\n```python\ndef add(a, b):\n    return a + b  # {self.replies}\n```\n"
        return {
            "model": "stand-in",
            "choices": [{"message": {"content": text + "It adds. " * 50}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 40, "completion_tokens": 170},
        }


def write_task(path: Path) -> Path:
    row = {"entry_point": "add", "canonical_solution": "", "test": "def check(candidate): pass"}
    rows = (
        row | {"task_id": f"add/{n}", "prompt": f"def add(a, b):  # {n}\n"} for n in range(PROBLEMS)
    )
    path.write_text("".join(json.dumps(each) + "\n" for each in rows))
    return path


async def measure(args: argparse.Namespace, scratch: Path) -> None:
    samples = max(args.replies // PROBLEMS, 1)
    stand_in = StandIn(args.delay, samples * PROBLEMS)
    async with await asyncio.start_server(stand_in.serve, "127.0.0.1", 0, backlog=1024) as server:
        flags = {
            "model": "stand-in",
            "backend": "openai",
            "base_url": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}",
            "tasks": write_task(scratch / "add.jsonl"),
            "n_samples": samples,
            "temperature": 0.8,
            "max_requests": args.max_requests,
            "output": scratch / "run",
        }
        words = [f"--{name}={value}" for name, value in flags.items()]
        with (scratch / "log").open("wb") as log:
            command = [sys.executable, "-m", "overt", "run", "--chat", "--generation_only", *words]
            process = await asyncio.create_subprocess_exec(*command, stdout=log, stderr=log)
            if await process.wait():
                sys.exit((scratch / "log").read_text())
    stored = len((scratch / "run/completions.jsonl").read_text().splitlines())
    seconds, cpu = (end - start for start, end in zip(*stand_in.clocks, strict=True))
    print(f"{stored} replies stored, at most {stand_in.most_in_flight} in flight")
    print(f"{stored / seconds:.0f} replies a second")
    print(f"{1000 * cpu / stored:.2f} ms of Overt's CPU time for each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--replies", type=int, default=10_000)
    parser.add_argument("--max_requests", type=int, default=256)
    parser.add_argument("--delay", type=float, default=0.2, help="Seconds before each reply")
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(parser.parse_args(), Path(scratch)))


if __name__ == "__main__":
    main()

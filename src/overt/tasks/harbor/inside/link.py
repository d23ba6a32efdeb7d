"""The socket to Overt. Each side calls the other, in lines of JSON."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from itertools import count
from typing import Any

TRIAL: ContextVar[str] = ContextVar("trial")
"""Overt's name for the trial that this task works on."""
_LONGEST_LINE = 1 << 30


class WorkspaceFault(Exception):
    """Overt could not do what a trial asked of this machine."""


class OvertLink:
    def __init__(self) -> None:
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._is_closed = False

    async def serve(self, fd: int, calls: Mapping[str, Callable[..., Awaitable[Any]]]) -> None:
        """Answer Overt until it has gone, as after kill -9. Then let each trial clear up."""
        connection = socket.socket(fileno=fd)
        connection.set_inheritable(False)
        reader, self._writer = await asyncio.open_connection(sock=connection, limit=_LONGEST_LINE)
        working: dict[int, asyncio.Task[None]] = {}
        try:
            while (line := await reader.readline()).endswith(b"\n"):
                message = json.loads(line)
                number = message["id"]
                if "call" in message:
                    task = asyncio.create_task(self._answer(calls[message["call"]], message))
                    working = {n: other for n, other in working.items() if not other.done()}
                    working[number] = task
                elif "cancel" in message:
                    if number in working and not working[number].cancelling():
                        working[number].cancel()
                elif (answer := self._waiting.get(number)) and not answer.done():
                    answer.set_result(message)
        finally:
            self._is_closed = True
            for task in working.values():
                if not task.cancelling():
                    task.cancel()
            for answer in self._waiting.values():
                answer.cancel()
            await asyncio.gather(*working.values(), return_exceptions=True)

    async def ask(self, call: str, **arguments: Any) -> Any:
        """Call Overt for the current trial. If this is cancelled, Overt ends the command."""
        if self._is_closed:
            raise WorkspaceFault("Overt has ended")
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._send(id=number, call=call, trial=TRIAL.get(), arguments=arguments)
        try:
            answer = await self._waiting[number]
        except asyncio.CancelledError:
            self._send(id=number, cancel=True)
            raise
        finally:
            del self._waiting[number]
        if "error" in answer:
            raise WorkspaceFault(answer["error"])
        return answer["result"]

    async def _answer(self, call: Callable[..., Awaitable[Any]], message: dict[str, Any]) -> None:
        try:
            self._send(id=message["id"], result=await call(**message["arguments"]))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            self._send(id=message["id"], error=str(error) or type(error).__name__)

    def _send(self, **message: Any) -> None:
        if not self._is_closed:
            self._writer.write(json.dumps(message).encode() + b"\n")


overt = OvertLink()

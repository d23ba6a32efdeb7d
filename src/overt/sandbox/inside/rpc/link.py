"""The conversation between the tests and the candidate. Either side may ask, and calls may nest."""

import io
import os
from _thread import RLock
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from overt.sandbox.inside.rpc.codec import Exchange, dump_plain, load_plain
from overt.sandbox.inside.rpc.handles import Objects


class Link:
    """A subclass gives `operations` and `broken`."""

    operations: Mapping[str, Callable[..., Any]]

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._turn = RLock()
        self.objects = Objects(self.ask, namespace)

    def connect(self, incoming: int, outgoing: int) -> None:
        self._incoming = io.BufferedReader(io.FileIO(incoming, closefd=False), 2**16)
        self._outgoing = outgoing

    def broken(self, error: Exception) -> NoReturn:
        """The other side is gone or talks nonsense. End the process, which no test can catch."""
        raise NotImplementedError

    def ask(self, operation: str, *arguments: Any, each: Callable[..., None] | None = None) -> Any:
        """Have the other side do `operation`. `each` gets the items that it sends meanwhile."""
        with self._turn:
            exchange = Exchange(self.objects)
            self.send("ask", (operation, exchange.pack_question(arguments)))
            while True:
                what, content = self.receive()
                if what == "ask":
                    self.answer(content)
                elif what == "item" and each:
                    each(content)
                else:
                    break
            value = self._unpack(exchange.unpack_answer, content)
        if what == "return":
            return value
        if not isinstance(value, Exception):
            self.broken(TypeError(what))
        if isinstance(value, StopIteration) and operation != "next":
            # It would quietly end a loop of the tests, such as all(map(check, cases)).
            raise RuntimeError("StopIteration was raised")
        raise value

    def answer(self, question: Any) -> None:
        exchange = Exchange(self.objects)
        operation, packed = question
        arguments = self._unpack(exchange.unpack_question, packed)
        try:
            what, value = "return", self.perform(operation, arguments)
        except Exception as error:
            what, value = "raise", error
        self.send(what, exchange.pack_answer(value))

    def perform(self, operation: str, arguments: tuple[Any, ...]) -> Any:
        return self.operations[operation](*arguments)

    def send(self, what: str, content: Any) -> None:
        body = dump_plain((what, content))
        frame = memoryview(len(body).to_bytes(8) + body)
        try:
            while frame:
                frame = frame[os.write(self._outgoing, frame) :]
        except OSError:
            self.broken(EOFError())

    def receive(self) -> tuple[str, Any]:
        try:
            size = int.from_bytes(self._incoming.read(8))
            body = self._incoming.read(size)
            if not body or len(body) < size:
                raise EOFError
            what, content = load_plain(body)
        except Exception as error:
            self.broken(error)
        return what, content

    def _unpack(self, unpack: Callable[[Any], Any], packed: Any) -> Any:
        try:
            return unpack(packed)
        except Exception as error:
            self.broken(error)

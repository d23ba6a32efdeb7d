"""The RPC connection between the tests and the candidate. Both may call, and calls may nest."""

import io
from _thread import RLock
from collections.abc import Callable, Mapping
from os import write
from pickle import dumps
from typing import Any, NoReturn

from overt.sandbox.inside.rpc.codec import CallCodec, load_plain
from overt.sandbox.inside.rpc.handles import HandleTable


class Link:
    """One end of the connection. A subclass defines `operations` and `broken`."""

    operations: Mapping[str, Callable[..., Any]]

    def __init__(
        self, namespace: dict[str, Any], load: Callable[[bytes], Any] = load_plain
    ) -> None:
        """`load` reads the other end's pickles. The default does not trust them."""
        self._load_pickle = load
        self._lock = RLock()
        self.traffic = 0
        """The bytes that have crossed, in either direction."""
        self.handles = HandleTable(self.ask, namespace)

    def connect(self, incoming: int, outgoing: int) -> None:
        self._incoming = io.BufferedReader(io.FileIO(incoming, closefd=False), 2**16)
        self._outgoing = outgoing

    def broken(self, error: Exception) -> NoReturn:
        """Handle a closed or corrupt connection by exiting, which no test can catch."""
        raise NotImplementedError

    def ask(
        self, operation: str, *arguments: Any, on_item: Callable[..., None] | None = None
    ) -> Any:
        """Run `operation` in the other process. `on_item` gets the items that it streams back."""
        with self._lock:
            codec = CallCodec(self.handles, self._load_pickle)
            self.send("ask", (operation, codec.pack_request(arguments)))
            while True:
                what, content = self.receive()
                if what == "ask":
                    self.answer(content)
                elif what == "item" and on_item:
                    on_item(content)
                else:
                    break
            try:
                packed, remarks = content
                value = codec.unpack_reply(packed)
                if remarks:
                    self.take_remarks(remarks, codec)
            except Exception as error:
                self.broken(error)
        if what == "return":
            return value
        if not isinstance(value, Exception):
            self.broken(TypeError(what))
        if isinstance(value, StopIteration) and operation != "next":
            # It would quietly end a loop of the tests, such as all(map(check, cases)).
            raise RuntimeError("StopIteration was raised")
        raise value

    def answer(self, request: Any) -> None:
        what, packed, containers = self._serve(request)
        self.send(what, (packed, self.remarks_on(containers)))

    def remarks_on(self, containers: dict[int, Any]) -> Any:
        """What to add to a reply, given the only references to the containers that crossed."""
        return None

    def take_remarks(self, remarks: Any, codec: CallCodec) -> None:
        """Read what the other process added to its reply."""

    def _serve(self, request: Any) -> tuple[str, Any, dict[int, Any]]:
        codec = CallCodec(self.handles, self._load_pickle)
        try:
            operation, packed = request
            arguments = codec.unpack_request(packed)
        except Exception as error:
            self.broken(error)
        try:
            value = self.perform(operation, arguments)
        except Exception as error:
            try:
                return "raise", codec.pack_reply(error), codec.containers()
            finally:
                # The traceback holds this frame, and a cycle would make the containers look kept.
                del codec
        return "return", codec.pack_reply(value), codec.containers()

    def perform(self, operation: str, arguments: tuple[Any, ...]) -> Any:
        return self.operations[operation](*arguments)

    def send(self, what: str, content: Any) -> None:
        body = dumps((what, content), 5)
        frame = len(body).to_bytes(8, "big") + body
        self.traffic += len(body)
        try:
            while frame:
                frame = frame[write(self._outgoing, frame) :]
        except OSError:
            self.broken(EOFError())

    def receive(self) -> tuple[str, Any]:
        try:
            size = int.from_bytes(self._incoming.read(8), "big")
            self.traffic += size
            body = self._incoming.read(size)
            if not body or len(body) < size:
                raise EOFError
            what, content = self._load_pickle(body)
        except Exception as error:
            self.broken(error)
        return what, content

"""Keeps the start and the end of a command's output."""

import codecs
from collections import deque


class BoundedOutput:
    """Decodes bytes as they come, and holds little more than `most` characters of them."""

    def __init__(self, most: int) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._head_room = most // 2
        self._tail_room = most - most // 2
        self._omitted = 0

    def add(self, data: bytes, *, final: bool = False) -> None:
        text = self._decoder.decode(data, final)
        if head := text[: self._head_room]:
            self._head.append(head)
            self._head_room -= len(head)
        self._tail.append(text[len(head) :])
        self._tail_room -= len(text) - len(head)
        while self._tail and self._tail_room + len(self._tail[0]) <= 0:
            dropped = len(self._tail.popleft())
            self._tail_room += dropped
            self._omitted += dropped

    def finish(self) -> tuple[str, int]:
        """The text that is kept, and how many characters are left out at its middle."""
        self.add(b"", final=True)
        excess = max(0, -self._tail_room)
        return "".join(self._head) + "".join(self._tail)[excess:], self._omitted + excess

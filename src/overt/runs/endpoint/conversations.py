"""Finds the conversation that a request goes on with, and stores only what the request adds.

A client sends the whole conversation each time, and names none. So each start of a stored
conversation is known by a hash of its messages. The hashes are in a temporary SQLite database,
which keeps memory flat, and they are made again from `steps.jsonl` after a restart.
"""

import json
import logging
import sqlite3
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from overt.records import Completion, Message, SampleId, Start, Tools, message_of
from overt.runs.endpoint.resolving import InForce
from overt.runs.endpoint.responses import describe_error, error_response
from overt.runs.store.steps import StepLine, step_journal

log = logging.getLogger(__name__)

TASK = "serve"

_LEFT = "the client left, or the endpoint was stopped"
_INSIDE, _BEFORE_REPLY, _AFTER_REPLY = range(3)
"""Where a place is in its conversation: some clients drop a reply before they go on."""
_NO_TOOLS = Tools("[]")
_SCHEMA = """
    CREATE TABLE places (
        conversation TEXT, step INTEGER, messages INTEGER, whole INTEGER, bare INTEGER,
        tools INTEGER, position INTEGER, PRIMARY KEY (conversation, step, messages)
    ) WITHOUT ROWID;
    CREATE INDEX places_by_hash ON places (whole, position);
    CREATE TABLE reasoning (bare INTEGER PRIMARY KEY, parts TEXT);
    CREATE TABLE draws (whole INTEGER PRIMARY KEY, count INTEGER);
"""


class _Place(NamedTuple):
    """The first `messages` of a step's prompt and reply."""

    conversation: str
    step: int
    messages: int
    whole: int
    """Their hash."""
    bare: int
    """Their hash without their reasoning."""
    tools: int
    position: int


_BEGINNING = _Place("", 0, 0, 0, 0, hash(_NO_TOOLS), _INSIDE)


@dataclass(frozen=True)
class Exchange:
    """A request that waits for its reply."""

    conversation: str
    step: int
    messages: tuple[Message, ...]
    tools: Tools | None
    hashes: Sequence[int]
    """That of each start of `messages`, the empty one first."""
    draw: int = 0
    """Which sample of this prompt the reply is."""
    follows: _Place | None = None
    trial: SampleId | None = None
    """The trial that it is a step of, which then gives its seed."""
    began: float = field(default_factory=time.monotonic)


class Conversations:
    """Appends exchanges to the `steps.jsonl` in `folder`. Only one thread may use it."""

    def __init__(self, folder: Path) -> None:
        self._journal = step_journal(folder)
        self._journal.mend()
        self._index = sqlite3.connect("", check_same_thread=False)
        self._index.executescript(_SCHEMA)
        self._waiting: set[str] = set()
        self._last_number = 0
        for line in self._journal:
            self._last_number = max(self._last_number, int(line.problem_id))
            if before_reply := self._add_to_index(line):
                self._note_draw(before_reply.whole, line.draw or 0)

    async def admit(self) -> None:
        """No request has to wait."""

    def with_reasoning(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        hashes = list(accumulate(messages, bare_hash, initial=0))[1:]
        query = "SELECT * FROM reasoning WHERE bare IN (SELECT value FROM json_each(?))"
        stored = dict(self._index.execute(query, [json.dumps(hashes)]))
        return tuple(
            restored(message, *json.loads(stored[key])) if key in stored else message
            for message, key in zip(messages, hashes, strict=True)
        )

    def begin(
        self, messages: tuple[Message, ...], tools: Tools | None, draw: int | None
    ) -> Exchange:
        """Without `draw`, a prompt that was sent before gets its next sample."""
        hashes = list(accumulate(messages, whole_hash, initial=0))
        if draw is None:
            query = "SELECT count FROM draws WHERE whole = ?"
            [draw] = self._index.execute(query, hashes[-1:]).fetchone() or [0]
        self._note_draw(hashes[-1], draw)
        # The same prompt again is another sample, so only a longer one goes on without the reply.
        ends = (
            place
            for count in range(len(messages), 0, -1)
            for place in self._places(hashes[count], _BEFORE_REPLY + (count == len(messages)))
        )
        follows = next((place for place in ends if place.conversation not in self._waiting), None)
        if follows is None:
            self._last_number += 1
        conversation = follows.conversation if follows else str(self._last_number)
        self._waiting.add(conversation)
        step = follows.step + 1 if follows else 1
        return Exchange(conversation, step, messages, tools, hashes, draw, follows)

    def end(
        self, exchange: Exchange, outcome: Completion | Exception | None, settings: InForce
    ) -> None:
        reply = outcome if isinstance(outcome, Completion) else None
        fault = describe_error(outcome) if isinstance(outcome, Exception) else _LEFT
        self._waiting.remove(exchange.conversation)
        known = (place for key in reversed(exchange.hashes) for place in self._places(key, _INSIDE))
        base = exchange.follows or next(known, _BEGINNING)
        is_implied = base is _BEGINNING or (exchange.follows and base.position == _AFTER_REPLY)
        tools = exchange.tools or _NO_TOOLS
        line = StepLine(
            *(TASK, exchange.conversation, 0, exchange.step),
            start=None if is_implied else Start(base.conversation, base.step, base.messages),
            messages=exchange.messages[base.messages :],
            tools=None if hash(tools) == base.tools else tools,
            settings=settings,
            draw=exchange.draw,
            reply=reply,
            fault=None if reply else fault,
            seconds=round(time.monotonic() - exchange.began, 3),
        )
        try:
            self._journal.append(line)
        except Exception:
            self._journal.mend()
            raise
        self._add_to_index(line)

    def refused(self, error: Exception) -> None:
        log.warning("a request got %d: %s", error_response(error)[0], describe_error(error))

    def close(self) -> None:
        self._index.close()

    def _places(self, whole: int, position: int) -> Iterator[_Place]:
        query = "SELECT * FROM places WHERE whole = ? AND position >= ? ORDER BY position DESC"
        return map(_Place._make, self._index.execute(query, (whole, position)))

    def _note_draw(self, whole: int, draw: int) -> None:
        insert = "INSERT INTO draws VALUES (?, ?) ON CONFLICT (whole) DO UPDATE"
        self._index.execute(f"{insert} SET count = max(count, excluded.count)", (whole, draw + 1))

    def _base_of(self, line: StepLine) -> _Place | None:
        """What the line's messages follow. None if the user has deleted that line."""
        if line.start is None and line.step == 1:
            return _BEGINNING
        query = "SELECT * FROM places WHERE conversation = ? AND step = ? AND "
        if line.start:
            rows = self._index.execute(query + "messages = ?", tuple(vars(line.start).values()))
        else:
            previous = line.problem_id, line.step - 1, _AFTER_REPLY
            rows = self._index.execute(query + "position = ?", previous)
        return next(map(_Place._make, rows), None)

    def _add_to_index(self, line: StepLine) -> _Place | None:
        """Make the line's reply the end of its conversation, and return the place before it."""
        if line.reply is None or (base := self._base_of(line)) is None:
            return None
        reply, tools = message_of(line.reply), hash(line.tools) if line.tools else base.tools
        place = base._replace(
            conversation=line.problem_id, step=line.step, tools=tools, position=_INSIDE
        )
        places = [place]
        for message in (*line.messages, reply):
            whole, bare = whole_hash(place.whole, message), bare_hash(place.bare, message)
            place = place._replace(messages=place.messages + 1, whole=whole, bare=bare)
            places.append(place)
        places[-2:] = [
            places[-2]._replace(position=_BEFORE_REPLY),
            places[-1]._replace(position=_AFTER_REPLY),
        ]
        self._index.execute(
            "UPDATE places SET position = ? WHERE conversation = ? AND step = ?",
            (_INSIDE, line.problem_id, line.step - 1),
        )
        rows = places[1:] if line.messages else places
        self._index.executemany("INSERT OR REPLACE INTO places VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        if reply.reasoning or reply.signed_reasoning:
            row = places[-1].bare, json.dumps([reply.reasoning, reply.signed_reasoning])
            self._index.execute("INSERT OR IGNORE INTO reasoning VALUES (?, ?)", row)
        return places[-2]


def whole_hash(before: int, message: Message) -> int:
    return hash((before, *vars(message).values()))


def bare_hash(before: int, message: Message) -> int:
    return hash((before, message.role, message.content.strip(), message.tool_calls))


def restored(message: Message, reasoning: str | None, signed: str | None) -> Message:
    """`message` with its stored reasoning, unless the client has written another."""
    if message.reasoning and message.reasoning.strip() != (reasoning or "").strip():
        return message
    return replace(
        message, reasoning=reasoning, signed_reasoning=message.signed_reasoning or signed
    )

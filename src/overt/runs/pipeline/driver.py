"""The driver: keeps episodes open, carries out their actions, and resumes whichever is answered."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from operator import methodcaller
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol, TypeVar
from uuid import uuid4

from overt.backends.interface import Session
from overt.episodes.actions import (
    Await,
    Episode,
    Exec,
    Generate,
    InWorkspace,
    Open,
    RunProgram,
    Store,
)
from overt.errors import MachineError, OvertError
from overt.records import (
    Completion,
    Form,
    Outcome,
    Program,
    Prompt,
    Request,
    Step,
    Tools,
    Unanswered,
    Verdict,
)
from overt.runs.pipeline.workspaces import Workspaces
from overt.settings.groups import ScoreSettings

T = TypeVar("T")

_QUEUED_PER_WORKER = 8
_MOST_PAUSED = 4096
"""With this many replies waiting for the scorer, the model waits too, which bounds the memory."""
_REMEMBERED_PROGRAMS = 8192
_POLL_SECONDS = 1.0
"""How soon a cluster's new worker gets work."""


class Scorer(Protocol):
    """Runs programs: a local sandbox, or a cluster of them."""

    @property
    def workers(self) -> int: ...

    def submit(self, program: Program, limits: ScoreSettings) -> Future[Outcome]: ...


class _Asked(NamedTuple):
    episode: Episode[Any]
    action: Generate
    since: float


class Driver:
    """Runs episodes of one task. They run in the calling thread alone, and so does `store`.

    `open_session` is called when an episode first needs the model. With `in_rounds`, programs run
    only while the model is idle, so what is generated together never depends on their timing.
    At most `max_episodes` are open at once.
    """

    def __init__(
        self,
        scorer: Scorer | None,
        store: Callable[[Step | Completion | Verdict | Unanswered], object] = lambda _: None,
        open_session: Callable[[], Session] | None = None,
        *,
        in_rounds: bool = False,
        workspaces: Workspaces | None = None,
        max_episodes: int | None = None,
    ) -> None:
        self._scorer, self._store, self._in_rounds = scorer, store, in_rounds
        self._open_session = open_session
        self._session: Session | None = None
        self._unsent: list[tuple[Episode[Any], Generate]] = []
        self._generating: dict[Future[Any], _Asked] = {}
        self._paused: deque[tuple[Episode[Any], RunProgram | Store]] = deque()
        """The episodes that wait for room in the scorer."""
        self._running: dict[Future[Any], list[Episode[Any]]] = {}
        self._shared: OrderedDict[Hashable, Future[Outcome]] = OrderedDict()
        self._workspaces, self._max_episodes, self._open_episodes = workspaces, max_episodes, 0
        self._workspace_names: dict[Episode[Any], str] = {}
        self._working: dict[Future[Any], Episode[Any]] = {}
        """The episodes that wait for a workspace, or for Harbor."""
        self._answered: SimpleQueue[Future[Any]] = SimpleQueue()

    def run(self, groups: Iterable[Sequence[Episode[Any]]]) -> None:
        """Run the episodes. Those of a group start together, so that they can share a request."""
        groups = iter(groups)
        while True:
            self._dispatch()
            while self._has_room() and (group := next(groups, None)) is not None:
                self._open_episodes += len(group)
                for episode in group:
                    self._resume(episode, None, pause=True)
                self._dispatch()
            is_ahead = self._running and len(self._paused) >= _MOST_PAUSED
            advanced = bool(self._session and not is_ahead and self._session.advance())
            is_waiting = bool(self._generating or self._running or self._working)
            if not (advanced or is_waiting or self._paused):
                return
            self._take_answers(wait=is_waiting and not advanced)

    def _has_room(self) -> bool:
        most = self._max_episodes or (
            self._workspaces and _QUEUED_PER_WORKER * self._workspaces.workers
        )
        if most and self._open_episodes >= most:
            return False
        if self._session is None:
            return not self._paused
        return self._session.has_room and len(self._paused) < _MOST_PAUSED

    def _dispatch(self) -> None:
        if not self._in_rounds:
            self._feed_scorer()
        elif not self._generating or len(self._paused) >= _MOST_PAUSED:
            while self._paused or self._running:
                self._feed_scorer()
                self._take_answers(wait=bool(self._running))
        if self._unsent:
            self._send_requests()

    def _resume(self, episode: Episode[Any], answer: Any, *, pause: bool = False) -> None:
        """Run `episode` until it waits. With `pause`, it builds no program until there is room."""
        try:
            is_fault = isinstance(answer, MachineError)
            action = episode.throw(answer) if is_fault else episode.send(answer)
            while isinstance(action, Store):
                self._store(action.record)
                if pause:
                    self._paused.append((episode, action))
                    return
                action = episode.send(None)
        except StopIteration:
            self._end(episode)
            return
        if isinstance(action, Generate):
            self._unsent.append((episode, action))
        elif isinstance(action, RunProgram):
            self._paused.appendleft((episode, action))
        else:
            future = (
                action.future if isinstance(action, Await) else self._in_workspace(episode, action)
            )
            self._working[future] = episode
            future.add_done_callback(self._answered.put)

    def _in_workspace(self, episode: Episode[Any], action: InWorkspace) -> Future[Any]:
        assert self._workspaces, "only a task in workspaces asks for one"
        if isinstance(action, Open):
            name = self._workspace_names[episode] = uuid4().hex
            return self._workspaces.open(name, *action)
        if isinstance(action, Exec):
            call = methodcaller("exec", **action._asdict())
            return self._workspaces.call(self._workspace_names[episode], call)
        self._release(episode)
        return self._workspaces.once(*action)

    def _end(self, episode: Episode[Any]) -> None:
        self._open_episodes -= 1
        self._release(episode)

    def _release(self, episode: Episode[Any]) -> None:
        if self._workspaces and (name := self._workspace_names.pop(episode, None)):
            self._workspaces.release(name)

    def _feed_scorer(self) -> None:
        room = _QUEUED_PER_WORKER * (self._scorer.workers if self._scorer else 1)
        while self._paused and len(self._running) < room:
            episode, action = self._paused.popleft()
            if isinstance(action, Store):
                self._resume(episode, None)
            elif (future := self._shared.get(action.key) or self._submit(action)) in self._running:
                self._running[future].append(episode)
            else:
                self._resume(episode, future.result())

    def _submit(self, action: RunProgram) -> Future[Outcome]:
        assert self._scorer, "without a scorer, no episode is scored"
        future = self._scorer.submit(action.program, action.limits)
        self._running[future] = []
        future.add_done_callback(self._answered.put)
        if action.limits.share_programs:
            self._shared[action.key] = future
            if len(self._shared) > _REMEMBERED_PROGRAMS:
                self._shared.popitem(last=False)
        return future

    def _send_requests(self) -> None:
        """Send one request for the samples that have the same prompt, so that they share rows."""
        assert self._open_session, "without a model, every episode has its replies"
        self._session = self._session or self._open_session()
        alike: dict[tuple[str, Prompt, int, Tools | None], list[_Asked]] = {}
        for episode, action in sorted(self._unsent, key=lambda unsent: unsent[1].sample):
            key = action.sample.problem_id, action.prompt, action.step, action.tools
            alike.setdefault(key, []).append(_Asked(episode, action, time.monotonic()))
        self._unsent = []
        for (problem_id, prompt, step, tools), group in alike.items():
            samples = tuple(asked.action.sample.sample for asked in group)
            request = Request(group[0].action.sample.task, problem_id, prompt, samples, step, tools)
            for future, asked in zip(self._session.submit(request), group, strict=True):
                self._generating[future] = asked
                future.add_done_callback(self._answered.put)

    def _take_answers(self, *, wait: bool) -> None:
        with suppress(Empty):
            while wait or not self._answered.empty():
                future, wait = self._answered.get(timeout=_POLL_SECONDS), False
                if future in self._generating:
                    self._take_reply(self._generating.pop(future), future)
                elif future in self._working:
                    fault = future.exception()
                    answer = fault if isinstance(fault, MachineError) else future.result()
                    self._resume(self._working.pop(future), answer)
                for episode in self._running.pop(future, ()):
                    self._resume(episode, future.result())

    def _take_reply(self, asked: _Asked, future: Future[Completion]) -> None:
        """An episode that gets no reply ends unfinished. Its session raises the error later."""
        episode, action, since = asked
        if future.cancelled():
            self._end(episode)
        elif (error := future.exception()) is None:
            form: Form = "continuation" if isinstance(action.prompt, str) else "reply"
            reply = replace(future.result(), form=form, turn=action.step, token_ids=None)
            step = Step(reply, seconds=round(time.monotonic() - since, 3))
            self._resume(episode, step, pause=True)
        else:
            if isinstance(error, OvertError):
                self._store(Unanswered(action.sample, action.step, error.message))
            self._end(episode)


def results_of(scorer: Scorer, episodes: Iterable[Episode[T]]) -> list[T]:
    """What each of `episodes` returns, in their order. They need no model and store nothing."""
    results: dict[int, T] = {}

    def keeping(index: int, episode: Episode[T]) -> Episode[None]:
        results[index] = yield from episode

    Driver(scorer).run([keeping(*numbered)] for numbered in enumerate(episodes))
    return [results[index] for index in range(len(results))]

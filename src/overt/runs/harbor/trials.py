"""`Trials`: has Harbor run the trials of one task, and hears how each goes."""

import secrets
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from overt.episodes.actions import Await, Episode, Store
from overt.errors import MachineError, in_one_line
from overt.records import Completion, SampleId, Step, Verdict
from overt.runs.harbor.exchanges import TrialExchanges
from overt.runs.harbor.lending import Loan
from overt.runs.harbor.options import KEY_VARIABLE, TrialLimits
from overt.runs.harbor.results import TrialResult
from overt.settings.agent import AgentSettings
from overt.tasks.harbor.process import Harbor
from overt.tasks.harbor.task import HarborTask
from overt.workspaces.forwarding import listen_inside
from overt.workspaces.images.children import is_stopped

if TYPE_CHECKING:
    from overt.runs.harbor.endpoint import TrialEndpoint


@dataclass(frozen=True)
class ModelAccess:
    """How an agent reaches the model."""

    endpoint: "TrialEndpoint"
    limits: AgentSettings
    is_installed: bool


class TrialEnd(NamedTuple):
    completion: Completion
    verdict: Verdict
    control_groups: str
    """What they say of its CPUs and memory, if that was asked."""


@dataclass(frozen=True)
class Trials:
    """Trials of `agent`, which is a config in Harbor's terms. Each gets a folder in `folder`."""

    harbor: Harbor
    task: HarborTask
    limits: TrialLimits
    digests: Mapping[str, str]
    agent: Mapping[str, Any]
    folder: Path
    job_id: str | None = None
    model: ModelAccess | None = None
    probes: bool = False

    def run(self, sample: SampleId) -> Episode[TrialEnd]:
        """Store the trial's steps as they come. A fault raises a `MachineError`."""
        trial = _LiveTrial(self, sample)
        event, following = yield Await(trial.first_event)
        while isinstance(event, Step):
            yield Store(event)
            event, following = yield Await(following)
        if isinstance(event, Exception):
            raise event
        assert isinstance(event, TrialEnd)
        return event


@contextmanager
def ending_trials(harbor: Harbor) -> Iterator[None]:
    """Give up the trials that are left, as after Ctrl-C, and wait until they are gone."""
    try:
        yield
    finally:
        left = [trial for trial in list(harbor.hosts.values()) if isinstance(trial, _LiveTrial)]
        for trial in left:
            trial.fail("the run was interrupted")
        wait(trial.finished for trial in left)


class _LiveTrial:
    """One trial in progress. Its events are a chain of futures: each gives the next as well."""

    def __init__(self, trials: Trials, sample: SampleId) -> None:
        self._trials, self._sample, self._harbor = trials, sample, trials.harbor
        self._name, key, model = secrets.token_hex(8), secrets.token_urlsafe(24), trials.model
        self.first_event = self._next_event = Future[tuple[object, Future[Any]]]()
        self.finished = Future[None]()
        self._fault: str | None = None
        self._is_forwarded = False
        self._cleanup, self._loan = ExitStack(), Loan(trials.limits, trials.digests)
        self._exchanges: TrialExchanges | None = None
        if model:
            end_agent = partial(self._harbor.ask, "end_agent", name=self._name)
            self._exchanges = TrialExchanges(sample, model.limits, self._put, end_agent, self.fail)
            model.endpoint.logs[key] = self._exchanges
            self._cleanup.callback(model.endpoint.logs.pop, key)
        task = trials.task.listed[sample.problem_id]
        config = {
            **trials.limits.config,
            "task": task.config,
            "agent": trials.agent,
            "trials_dir": str(trials.folder.absolute()),
            "job_id": trials.job_id,
        }
        if any(image.startswith("localhost/") for image in task.images):
            config["environment"]["delete"] = False  # podman-compose would remove the user's image.
        self._asked = threading.Event()
        self._harbor.hosts[self._name] = self
        self._answer = self._harbor.ask(
            "run_trial",
            name=self._name,
            config=config,
            variables={KEY_VARIABLE: key} if model else {},
            forwards=bool(model and model.is_installed),
            probes=trials.probes,
        )
        self._asked.set()
        self._answer.add_done_callback(lambda _: threading.Thread(target=self._clear_up).start())

    def __call__(self, call: str, arguments: dict[str, Any]) -> Any:
        """Answer a call of Harbor's. A fault counts, even where Harbor or the agent ignores it."""
        try:
            return (self._forward if call == "forward" else getattr(self._loan, call))(**arguments)
        except (MachineError, OSError) as error:
            if not is_stopped():  # Else Harbor has given up this call, as at a time limit.
                self.fail(in_one_line(error) if isinstance(error, MachineError) else str(error))
            raise

    def fail(self, fault: str) -> None:
        """End the trial, which stays pending for the first such reason."""
        self._fault = self._fault or fault
        self._asked.wait()
        self._harbor.cancel(self._answer)

    def _forward(self, pid: int | None) -> None:
        assert self._trials.model
        endpoint = self._trials.model.endpoint
        if not self._is_forwarded:
            port = endpoint.port
            listener = listen_inside(pid, port) if pid else self._loan.listen(port)
            self._cleanup.callback(endpoint.serve(listener))
            self._is_forwarded = True

    def _clear_up(self) -> None:
        self._loan.end()
        self._cleanup.close()
        if self._trials.model:
            self._trials.model.endpoint.call_soon(self._finish)
        else:
            self._finish()

    def _finish(self) -> None:
        try:
            if self._exchanges:
                self._exchanges.close()
            self._put(self._end())
        except Exception as error:
            self._put(error)
        finally:
            del self._harbor.hosts[self._name]
            self.finished.set_result(None)

    def _end(self) -> TrialEnd:
        if self._fault:
            raise MachineError(self._fault)
        answer, exchanges = self._answer.result(), self._exchanges
        result = TrialResult.model_validate(answer["result"])
        if result.fault:
            raise MachineError(result.fault)
        if exchanges and not exchanges.steps:
            raise MachineError(
                "the agent sent no request to the model",
                f"see its log in the trial's folder, under {self._trials.folder}",
            )
        steps, waits = (exchanges.steps, exchanges.waits) if exchanges else (0, None)
        completion = result.completion(self._sample, steps, waits)
        if exchanges and exchanges.limit:
            completion = replace(completion, ending=exchanges.limit)
        verdict = result.verdict(self._sample, self._trials.folder / result.trial_name)
        return TrialEnd(completion, verdict, answer["limits"])

    def _put(self, event: object) -> None:
        current, self._next_event = self._next_event, Future()
        current.set_result((event, self._next_event))

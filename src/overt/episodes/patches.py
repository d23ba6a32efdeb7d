"""The episodes whose answer is a patch: an agent's, and the grading of one that exists."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from overt.episodes.actions import Episode, Store, Verify
from overt.errors import MachineError, in_one_line
from overt.records import Completion, Outcome, Problem, SampleId, Unanswered, Verdict
from overt.tasks.workspace_task import WorkspaceTask
from overt.workspaces.spec import WorkspaceSpec

_WITHOUT_PATCH = {
    "max_steps": Outcome("failed", "the episode reached max_steps, and submitted nothing"),
    "max_cost": Outcome("failed", "the episode reached max_cost, and submitted nothing"),
    "max_malformed": Outcome("failed", "the episode ended after too many malformed replies"),
    "content_filter": Outcome("failed", "the provider blocked a reply"),
    "context": Outcome("context", "the conversation outgrew the context"),
    "output": Outcome("output", "the submitted patch is too large"),
    "missing": Outcome("failed", "the predictions leave out this instance"),
}


@dataclass(frozen=True)
class Grading:
    """Grades patches for `task`. `spec` gives a problem's workspace, by the problem's id."""

    task: WorkspaceTask
    problem: Callable[[str], Problem]
    spec: Callable[[str], WorkspaceSpec]
    timeout: float

    def verdict(self, patch: Completion) -> Episode[Verdict]:
        if not patch.text.strip():
            outcome = _WITHOUT_PATCH.get(
                patch.ending or "", Outcome("failed", "the patch is empty")
            )
            return Verdict(*patch.id, **vars(outcome))
        outcome = yield from self.outcome(patch.problem_id, patch.text)
        [(code, sha256)] = self.judged_as(patch)
        return Verdict(*patch.id, **vars(outcome), code=code, program_sha256=sha256)

    def outcome(self, problem_id: str, patch: str) -> Episode[Outcome]:
        test = self.task.test(self.problem(problem_id), patch, self.timeout)
        outcome: Outcome = yield Verify(self.spec(problem_id), test)
        return outcome

    def judged_as(self, patch: Completion) -> set[tuple[str, str]]:
        """The `code` and `program_sha256` with which a stored verdict still holds for `patch`."""
        if not patch.text.strip():
            return {("", "")}
        return {(patch.text, hashlib.sha256(patch.text.encode(errors="surrogatepass")).hexdigest())}


def patch_episode(
    sample: SampleId, start: Episode[Completion] | Completion, grading: Grading | None
) -> Episode[None]:
    """An agent's work or a patch that exists, and its verdict. A fault leaves it pending."""
    step = 1
    try:
        patch = start if isinstance(start, Completion) else (yield from start)
        yield Store(patch)
        step = patch.turn
        if grading:
            yield Store((yield from grading.verdict(patch)))
    except MachineError as fault:
        yield Store(Unanswered(sample, step, in_one_line(fault)))

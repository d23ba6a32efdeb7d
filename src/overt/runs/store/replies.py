"""Sets apart the reasoning in the first release's chat replies, which it stored whole."""

from collections.abc import Callable, Iterable
from functools import cached_property

from overt.reasoning.completions import set_apart
from overt.reasoning.formats import ReplyFormat, opened_by
from overt.records import Completion, RenderedPrompt
from overt.run_record import RunRecord
from overt.settings.loading import SERVERS


class WholeReplies:
    """Upgrades a run's completions as they are read. Its prompts are read only if one needs it."""

    def __init__(self, record: RunRecord, prompts: Callable[[], Iterable[RenderedPrompt]]) -> None:
        self._prompts = prompts
        backend = record.settings.get("backend")
        self._served = backend is not None and backend.value in SERVERS

    @cached_property
    def _formats(self) -> dict[tuple[str, str], ReplyFormat]:
        return {(p.task, p.problem_id): ReplyFormat(opened_by(p.text)) for p in self._prompts()}

    def __call__(self, completion: Completion, line: dict[str, object]) -> Completion:
        if completion.form != "reply" or "reasoning" in line:
            return completion
        # A server may have taken the reasoning out of a reply that came to its end.
        is_whole = not self._served or completion.finish_reason in ("length", "context")
        form = self._formats.get((completion.task, completion.problem_id)) if is_whole else None
        return set_apart(completion, form or ReplyFormat())

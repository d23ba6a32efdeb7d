"""Reads stored chat replies with their reasoning set apart, as the first releases did not."""

from collections.abc import Iterable

from overt.reasoning import opened_by, set_apart
from overt.records import Completion, RenderedPrompt
from overt.run_record import RunRecord
from overt.settings.loading import SERVERS


class StoredReplies:
    """Knows which of a run's prompts opened the reasoning, which a whole reply cannot show."""

    def __init__(self, record: RunRecord, prompts: Iterable[RenderedPrompt]) -> None:
        opened = ((prompt, opened_by(prompt.text)) for prompt in prompts)
        self._openings = {(p.task, p.problem_id): marks.start for p, marks in opened if marks}
        backend = record.settings.get("backend")
        self._served = backend is not None and backend.value in SERVERS

    def apart(self, completion: Completion) -> Completion:
        if completion.form != "reply" or completion.reasoning is not None:
            return completion
        # A server may have taken the reasoning out of a reply that came to its end.
        is_whole = not self._served or completion.finish_reason in ("length", "context")
        opening = self._openings.get((completion.task, completion.problem_id), "")
        return set_apart(completion, opening if is_whole else "")

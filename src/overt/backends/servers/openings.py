"""Finds out whether a server's chat template opens the reasoning, where it does not show that."""

from collections.abc import Mapping
from contextlib import suppress

from overt.backends.chat.files import read_template
from overt.backends.chat.probes import placeholder
from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError
from overt.reasoning.completions import as_unclosed, closes_unopened
from overt.records import Completion, Message
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry

_FACT = "template_opens_reasoning"


class Openings:
    """The model's own template shows it. So does any reply that closes what it did not open."""

    def __init__(self, files: ModelFiles | None) -> None:
        self._files = files
        self._facts: dict[DecodeSettings, Entry | None] = {}

    def recall(self, decoding: DecodeSettings, stored: Mapping[str, Entry]) -> None:
        if _FACT in stored:
            self._facts[decoding] = stored[_FACT]

    def note(self, decoding: DecodeSettings, reply: str) -> None:
        if not self.entries(decoding) and (marks := closes_unopened(reply)):
            note = "a reply closed it, so one that is cut off before that has no answer"
            self._facts[decoding] = Entry(marks.start, "server", note=note)

    def entries(self, decoding: DecodeSettings) -> dict[str, Entry]:
        if decoding not in self._facts:
            self._facts.setdefault(decoding, self._from_files(decoding))
        fact = self._facts[decoding]
        return {_FACT: fact} if fact else {}

    def count(self) -> int:
        return sum(map(bool, list(self._facts.values())))

    def revised(self, decoding: DecodeSettings, completion: Completion) -> Completion:
        return as_unclosed(completion) if self.entries(decoding) else completion

    def _from_files(self, decoding: DecodeSettings) -> Entry | None:
        # A server may have a Jinja of its own, which reads templates that Python's does not.
        with suppress(InputError):
            template = read_template(self._files, decoding) if self._files else None
            prompt = template and template.render([Message("user", placeholder(0))], decoding)
            if prompt and prompt.form.opened:
                return Entry(prompt.form.opened.start, "model", "chat template")
        return None

"""What replies reveal: who served them, a cap on their length, an ignored temperature."""

import logging
import re
from collections.abc import Mapping

from overt.records import Completion
from overt.settings.generation import GenerationSettings
from overt.settings.layers import Entry, show

logger = logging.getLogger(__name__)

_SERVED_BY, _CAP, _IGNORES = "served_by", "server_max_tokens", "server_ignores_temperature"
_MOST_NAMES = 20
_REPEATS_THAT_COUNT = 3
_DEEPSEEKS_OWN = re.compile(r"deepseek-(chat|reasoner|(v\d[\d.]*-)?(flash|pro))")


class Observations:
    """Gathers facts from replies, and warns once of each that a setting does not explain."""

    def __init__(self) -> None:
        self.facts: dict[str, Entry] = {}

    def recall(self, stored: Mapping[str, Entry]) -> None:
        """Go on from the facts that an earlier part of the run stored."""
        self.facts |= {
            name: stored[name] for name in (_SERVED_BY, _CAP, _IGNORES) if name in stored
        }

    def note_source(self, completion: Completion) -> None:
        seen = self.facts[_SERVED_BY].value if _SERVED_BY in self.facts else {}
        for key, name in (completion.served_by or {}).items():
            names = seen.get(key, [])
            if name in names or len(names) >= _MOST_NAMES:
                continue
            if names:
                logger.warning(
                    "the server's %s changed within the run, from %s to %s, so the samples may not "
                    "all come from one model; each sample stores its own under served_by",
                    key,
                    ", ".join(map(show, names)),
                    show(name),
                )
            seen = {**seen, key: sorted([*names, name])}
            self.facts[_SERVED_BY] = Entry(seen, "server")
        model = (completion.served_by or {}).get("model", "")
        if completion.reasoning and _DEEPSEEKS_OWN.fullmatch(model):
            self._ignores_temperature(
                "DeepSeek's API ignores it, and top_p, while the model thinks"
            )

    def note_length(self, completion: Completion, budget: int) -> None:
        """Note a reply that ended for its length before `budget`. Counts may differ by one."""
        count = completion.completion_tokens
        if completion.finish_reason != "length" or not count or count >= budget - 1:
            return
        if _CAP not in self.facts:
            logger.warning(
                "the server ended a reply for its length after %d tokens, though %d were allowed. "
                "It has a cap of its own, or its context is full; only the server can lift that",
                count,
                budget,
            )
        elif self.facts[_CAP].value >= count:
            return
        note = "the server ended replies there, below max_new_tokens"
        self.facts[_CAP] = Entry(count, "server", note=note)

    def note_sameness(self, sameness: "Sameness", config: GenerationSettings) -> None:
        if config.do_sample and config.top_k != 1 and sameness.repeats >= _REPEATS_THAT_COUNT:
            self._ignores_temperature(
                f"probably, as all samples of each prompt were identical at {config.temperature}"
            )

    def _ignores_temperature(self, why: str) -> None:
        if _IGNORES not in self.facts:
            logger.warning("the server ignores the temperature: %s", why)
            self.facts[_IGNORES] = Entry(True, "server", note=why)


class Sameness:
    """Counts the samples that repeat their prompt's first. One that differs makes the count 0."""

    def __init__(self) -> None:
        self.repeats = 0
        self._first: dict[tuple[str, str], int] | None = {}

    def add(self, completion: Completion) -> None:
        if self._first is None or not (completion.text or completion.reasoning):
            return
        problem = completion.task, completion.problem_id
        digest = hash((completion.text, completion.reasoning))
        if problem not in self._first:
            self._first[problem] = digest
        elif self._first[problem] == digest:
            self.repeats += 1
        else:
            self.repeats, self._first = 0, None

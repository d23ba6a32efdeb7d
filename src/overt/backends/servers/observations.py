"""What replies reveal: who served them, a cap on their length, an ignored temperature."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from overt.backends.support import decided_by_server
from overt.records import Completion
from overt.settings.generation import GenerationSettings
from overt.settings.layers import Entry, show

logger = logging.getLogger(__name__)

_SERVED_BY, _CAP, _IGNORES = "served_by", "server_max_tokens", "server_ignores_temperature"
_MOST_NAMES = 20
_FEWEST_PROMPTS, _LEAST_EVIDENCE = 3, 4.0
_DEEPSEEK_THINKS = "DeepSeek's API ignores it, top_p and the penalties while the model thinks"
_DEEPSEEK_IGNORES = ("do_sample", "temperature", "top_p", "presence_penalty", "frequency_penalty")
_DEEPSEEK_EFFORTS = {"medium": "high", "xhigh": "high"}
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
            self._ignores_temperature(_DEEPSEEK_THINKS)

    def overruled(self, entries: Mapping[str, Entry]) -> dict[str, Entry]:
        """Those of `entries` that the server has turned out not to apply, as it has them."""
        if self.facts.get(_IGNORES, Entry(None)).note != _DEEPSEEK_THINKS:
            return {}
        note = "DeepSeek's API ignores it while the model thinks"
        overruled = {name: decided_by_server(entries[name], note) for name in _DEEPSEEK_IGNORES}
        if effort := _DEEPSEEK_EFFORTS.get(entries["reasoning_effort"].value):
            taken = decided_by_server(entries["reasoning_effort"], "DeepSeek's API takes it so")
            overruled["reasoning_effort"] = replace(taken, value=effort)
        return overruled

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
        """Note samples that never differ. A sure model repeats itself at a low temperature."""
        samples_freely = config.do_sample and config.top_k != 1 and config.top_p >= 0.5
        evidence = sameness.repeats.total() * config.temperature**2
        repeated = len(sameness.repeats) >= _FEWEST_PROMPTS and evidence >= _LEAST_EVIDENCE
        if samples_freely and repeated:
            self._ignores_temperature(
                f"probably, as all samples of each prompt were identical at {config.temperature}"
            )

    def _ignores_temperature(self, why: str) -> None:
        if _IGNORES not in self.facts:
            logger.warning("the server ignores the temperature: %s", why)
            self.facts[_IGNORES] = Entry(True, "server", note=why)


class Sameness:
    """Counts by prompt the samples that repeat its first. One that differs clears the counts."""

    def __init__(self) -> None:
        self.repeats: Counter[tuple[str, str]] = Counter()
        self._first: dict[tuple[str, str], int] | None = {}

    def add(self, completion: Completion) -> None:
        if self._first is None or not (completion.text or completion.reasoning):
            return
        problem = completion.task, completion.problem_id
        digest = hash((completion.text, completion.reasoning))
        if problem not in self._first:
            self._first[problem] = digest
        elif self._first[problem] == digest:
            self.repeats[problem] += 1
        else:
            self.repeats, self._first = Counter(), None

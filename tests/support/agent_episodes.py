"""Drives an agent's episode by hand, with no model and no workspace."""

from dataclasses import dataclass, field, replace

from overt.episodes.actions import Exec, Generate
from overt.episodes.agent import bash_agent
from overt.records import Completion, Message, SampleId, Step, message_of
from overt.settings.agent import AgentSettings
from overt.settings.base import pick
from overt.settings.layers import Layer
from overt.tasks.protocols.protocol import load_protocol

SAMPLE = SampleId("task", "problem", 0)
OPENING = (Message("system", "Help."), Message("user", "Fix it."))


@dataclass
class Played:
    """What an episode asked for, and what it returned."""

    requests: list = field(default_factory=list)
    programs: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    final: Completion = None


def reply(text="", finish_reason="eos", **fields):
    return Completion(*SAMPLE, text, finish_reason, form="reply", **fields)


def play(protocol, replies, results=(), opening=OPENING, finish=lambda prompt: prompt, **settings):
    """Answer the episode with `replies` and `results`, each in its order."""
    layers = [load_protocol(protocol).layer(None, True), Layer("argument", "", settings)]
    episode = bash_agent(SAMPLE, opening, "/testbed", pick(AgentSettings, layers), finish)
    played, replies, results, answer = Played(), iter(replies), iter(results), None
    while True:
        try:
            action = episode.send(answer)
        except StopIteration as end:
            played.final = end.value
            return played
        if isinstance(action, Generate):
            played.requests.append(action)
            answer = Step(replace(next(replies), turn=action.step))
        elif isinstance(action, Exec):
            played.programs.append(action)
            answer = next(results)
        else:
            played.steps.append(action.record)
            answer = None


def prompts_from(steps, opening=OPENING):
    """Rebuild the prompt of each step from what is stored."""
    prompts, conversation = [], opening
    for step in steps:
        kept = conversation[: step.start.messages] if step.start else conversation
        prompts.append((*kept, *step.messages))
        conversation = (*prompts[-1], message_of(step.reply))
    return prompts

"""The templates of an agent's messages. Each is tried within limits, and then compiled once."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from overt.errors import ConfigError
from overt.settings.agent import AgentSettings
from overt.settings.base import pick
from overt.settings.layers import Layer
from overt.tasks.protocols.protocol import published_protocols
from overt.tasks.protocols.templates import Template

if TYPE_CHECKING:
    import jinja2


class Observation(NamedTuple):
    """The fields of `observation_template`."""

    command: str
    shell: list[str]
    timeout: float
    exit_code: int
    output: str
    length: int
    """The characters that the command wrote, also those that `output` leaves out."""
    timed_out: bool
    error: str
    """Why the command could not be started, or empty."""


class Malformed(NamedTuple):
    """The fields of `malformed_template`."""

    error: str
    actions: int
    """How many tool calls or fenced commands the reply holds."""
    finish_reason: str | None


_SETTINGS = {Observation: "observation_template", Malformed: "malformed_template"}
_TRIALS: list[Sequence[Observation | Malformed]] = [
    [
        Observation("true", ["bash", "-c"], 60.0, 0, "", 0, False, ""),
        Observation("make", ["bash", "-c"], 60.0, 2, "line\n" * 20_000, 100_000, False, ""),
        Observation("sleep 99", ["bash", "-c"], 60.0, -1, "line\n", 5, True, ""),
        Observation("\0", ["bash", "-c"], 60.0, -1, "", 0, False, "embedded null byte"),
    ],
    [Malformed("No command.", 0, "length"), Malformed("Two commands.", 2, "eos")],
]


def check_agent_templates(layers: Sequence[Layer]) -> None:
    """Try each template that is not Overt's own, in a process with limits of time and memory."""
    entries = pick(AgentSettings, layers).explain()
    for trials in _TRIALS:
        setting = _SETTINGS[type(trials[0])]
        entry = entries[setting]
        if entry.source in ("default", "task") or entry.origin in published_protocols():
            continue
        rows, template = [trial._asdict() for trial in trials], Template(entry.value, setting)
        for text in template.render_all(rows, trials[0]._fields, "it is not given"):
            if isinstance(text, ConfigError):
                raise text


def worded(fields: Observation | Malformed, settings: AgentSettings) -> str:
    """Render the message that tells the model `fields`."""
    setting = _SETTINGS[type(fields)]
    try:
        return _compiled(getattr(settings, setting)).render(fields._asdict())
    except Exception as error:  # A template is a program, and can raise anything.
        raise ConfigError(f"{setting} cannot be rendered: {error}", "correct it") from None


@cache
def _compiled(source: str) -> "jinja2.Template":
    from overt.tasks.protocols.renderer import sandbox

    return sandbox().from_string(source)

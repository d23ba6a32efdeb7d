"""The settings that decide how a task finds its data and writes its prompts."""

from overt.config.declarations import setting
from overt.config.layers import show
from overt.config.resolution import Resolution
from overt.config.settings import Settings


class TaskSettings(Settings):
    """A task gives its own values in the `task` layer."""

    data_dir: str | None = setting(
        None, "Where benchmark files are looked for first; unset, OVERT_DATA_DIR", effect="none"
    )
    strip_prompt: bool = setting(False, "Remove the white space around a prompt")
    prompt: str | None = setting(None, "The instruction format of a task that has several")
    instruction_tokens: tuple[str, ...] = setting(
        (),
        "The user, end and assistant markers of an instruction prompt",
        example=["<user>", "<end>", "<assistant>"],
        shape="a list of three texts",
    )
    fim_tokens: tuple[str, ...] = setting(
        (),
        "The prefix, suffix and middle tokens for infilling; unset, the tokenizer's",
        example=["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
        shape="a list of three texts",
    )
    load_data_path: str | None = setting(
        None, "The descriptions that humanevalexplainsynthesize starts from"
    )

    @classmethod
    def _reconcile(cls, resolution: Resolution) -> None:
        for name in ("instruction_tokens", "fim_tokens"):
            # One text with commas is how bigcode-evaluation-harness spells the three.
            if len(resolution[name]) == 1 and resolution[name][0].count(",") == 2:
                resolution.respell(name, tuple(resolution[name][0].split(",")))
            if len(resolution[name]) not in (0, 3):
                resolution.refuse(
                    f"{name} is {show(resolution[name])}, but it must be three texts",
                    [name],
                    "separate them with commas, or give a JSON list; a text may be empty",
                )

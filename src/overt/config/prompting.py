"""The settings that decide how a task finds its data and writes its prompts."""

from overt.config.declarations import setting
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

"""The settings around a generation config: how prompts go in and how text comes out."""

from overt.config.declarations import Range, setting
from overt.config.settings import Settings


class DecodeSettings(Settings):
    """May change from one call of `generate` to the next."""

    seed: int = setting(0, "With the task, the problem and the sample's number, fixes each draw")
    chat: bool = setting(False, "Send prompts through the chat template, and read replies as chat")
    chat_template: str | None = setting(None, "A Jinja chat template to use instead of the model's")
    system_prompt: str | None = setting(None, "The system message put before a chat prompt")
    clean_up_tokenization_spaces: bool = setting(
        False, "Remove spaces before punctuation in the generated text, which can break code"
    )
    skip_special_tokens: bool = setting(True, "Leave special tokens out of the generated text")
    batch_size: int | None = setting(
        None,
        "Most rows computed at once; unset, it follows the free memory",
        Range(at_least=1),
        effect="none",
        example=16,
    )
    share_rows: bool = setting(True, "Compute samples once while they agree", effect="none")

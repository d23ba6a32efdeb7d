"""Loads the tokenizer and the chat template that a model, or its adapter, was trained with."""

from collections.abc import Iterator, Mapping
from typing import Any

from overt.checkpoints.memory_files import MemoryFiles
from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError
from overt.files import read_text

RETURNS_CODE = "tokenizer_returns_code"
"""The fact that is reported, as false, for a tokenizer that is fit for prose alone."""

_CODE = "def f(x):\n    return x"
_TEMPLATE_FILES = (
    *("chat_template.jinja", "tokenizer_config.json"),
    *("chat_template.json", "processor_config.json"),
)
"""In order of priority. The last two are a processor's, whose class may need image libraries."""


def load_tokenizer(files: ModelFiles, location: Mapping[str, Any]) -> tuple[Any, str, str]:
    """transformers' tokenizer, the origin of its chat template, and what had to be mended.

    The adapter's tokenizer and template come before the model's, each on its own.
    `location` holds the arguments that make a `from_pretrained` read the model's files.
    """
    if isinstance(files, MemoryFiles):
        return files.tokenizer, files.origin("tokenizer_config.json"), ""
    from transformers import AutoConfig

    source = files.tokenizer_files
    options = {**location, "revision": source.commit, "subfolder": source.subfolder}
    if source is not files:  # The class of a tokenizer may follow from the model's config alone.
        options["config"] = AutoConfig.from_pretrained(files.name, **location)
    tokenizer, mended = _faithful(source, options)
    for owner, prefix in ((files.adapter, "the adapter's "), (files, "")):
        if owner is source and tokenizer.chat_template:
            return tokenizer, f"{prefix}tokenizer", mended
        for filename, template in templates_in(owner) if owner else ():
            tokenizer.chat_template = template
            return tokenizer, prefix + filename, mended
    return tokenizer, "tokenizer", mended


def returns_code(tokenizer: Any) -> bool:
    """Whether decoding the tokens of some code gives that code again."""
    ids = tokenizer.encode(_CODE, add_special_tokens=False)
    text: str = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
    return text.removeprefix(" ") == _CODE


def changes_code(model: str) -> InputError:
    return InputError(
        f"the tokenizer of {model} does not give the code {_CODE!r} back unchanged, "
        "so every program would come out wrong",
        "save its right tokenizer.json beside the model, upgrade transformers, or choose another "
        "model",
    )


def _faithful(files: ModelFiles, options: Mapping[str, Any]) -> tuple[Any, str]:
    """The tokenizer as the model was trained with it, and what that took."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    tokenizer = AutoTokenizer.from_pretrained(files.name, **options)
    # transformers suspects some tokenizers that are not Mistral's, and its fix would break those.
    core = getattr(tokenizer, "backend_tokenizer", None)
    if getattr(core, "fix_mistral_regex", None) is False and "[INST]" in tokenizer.get_vocab():
        fixed = AutoTokenizer.from_pretrained(files.name, **options, fix_mistral_regex=True)
        return fixed, "with fix_mistral_regex, since its file splits words unlike Mistral's own"
    if not returns_code(tokenizer) and files.has("tokenizer.json"):
        # Some classes build a tokenizer of their own kind, whatever the file describes.
        as_saved = PreTrainedTokenizerFast.from_pretrained(files.name, **options)
        if returns_code(as_saved):
            kind = type(tokenizer).__name__
            return as_saved, f"read as it is saved, since {kind} does not give code back unchanged"
    return tokenizer, ""


def templates_in(files: ModelFiles) -> Iterator[tuple[str, Any]]:
    """Each file that holds a chat template, with the template or a dict of named ones."""
    for filename in _TEMPLATE_FILES:
        if filename.endswith(".jinja"):
            template: Any = (path := files.find(filename)) and read_text(path)
        else:
            template = (files.read_json(filename) or {}).get("chat_template")
        if isinstance(template, list):
            template = {named["name"]: named["template"] for named in template}
        if template:
            yield filename, template

"""Loads the tokenizer and the chat template that a model, or its adapter, was trained with."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from overt.checkpoints.memory_files import MemoryFiles
from overt.checkpoints.model_files import ModelFiles
from overt.files import read_text

_TEMPLATE_FILES = (
    *("chat_template.jinja", "tokenizer_config.json"),
    *("chat_template.json", "processor_config.json"),
)
"""In order of priority. The last two are a processor's, whose class may need image libraries."""


class LoadedTokenizer(NamedTuple):
    tokenizer: Any
    """transformers' tokenizer, with the chat template set."""
    template_origin: str


def load_tokenizer(files: ModelFiles, location: Mapping[str, Any]) -> LoadedTokenizer:
    """The adapter's tokenizer and template come before the model's, each on its own.

    `location` holds the arguments that make a `from_pretrained` read the model's files.
    """
    if isinstance(files, MemoryFiles):
        return LoadedTokenizer(files.tokenizer, files.origin("tokenizer_config.json"))
    from transformers import AutoConfig, AutoTokenizer

    source = files.tokenizer_files
    options = {**location, "revision": source.commit, "subfolder": source.subfolder}
    if source is not files:  # The class of a tokenizer may follow from the model's config alone.
        options["config"] = AutoConfig.from_pretrained(files.name, **location)
    tokenizer = AutoTokenizer.from_pretrained(source.name, **options)
    for owner, prefix in ((files.adapter, "the adapter's "), (files, "")):
        if owner is source and tokenizer.chat_template:
            return LoadedTokenizer(tokenizer, f"{prefix}tokenizer")
        for filename, template in templates_in(owner) if owner else ():
            tokenizer.chat_template = template
            return LoadedTokenizer(tokenizer, prefix + filename)
    return LoadedTokenizer(tokenizer, "tokenizer")


def templates_in(files: ModelFiles) -> Iterator[tuple[str, Any]]:
    """Each file that holds a chat template, with the template or a dict of named ones."""
    for filename in _TEMPLATE_FILES:
        if filename.endswith(".jinja"):
            found: Any = (path := files.find(filename)) and read_text(path)
        else:
            found = (files.read_json(filename) or {}).get("chat_template")
        if isinstance(found, list):
            found = {named["name"]: named["template"] for named in found}
        if found:
            yield filename, found

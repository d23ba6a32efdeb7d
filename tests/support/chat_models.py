"""Real chat templates, and a tiny model that says a fixed text."""

import importlib.util
from itertools import pairwise
from pathlib import Path

from tests.support.tiny_models import END_ID, byte_tokenizer, save

TEMPLATES = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:\n"
_TYPES = {"text": "string", "line": "integer", "force": "boolean", "options": "object"}
_PROPERTIES = {name: {"type": kind, "description": "A value."} for name, kind in _TYPES.items()}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES}
EDIT = {
    "type": "function",
    "function": {"name": "edit", "description": "Edits.", "parameters": _PARAMETERS},
}


def real_template(name):
    return (TEMPLATES / f"{name}.jinja").read_text()


def talking_model(path, pieces, template=TURNS, special=(), jumps=(), **tokenizer_options):
    """A Llama that says `pieces`, one token each, after any prompt that does not end in one.

    `jumps` holds more pairs of a token and the piece that follows it.
    """
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = byte_tokenizer(chat_template=template, **tokenizer_options)
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.add_tokens([p for p in (*pieces, *sum(jumps, ())) if p not in special])
    ids = tokenizer.convert_tokens_to_ids(list(pieces))
    follows = dict(pairwise([*ids, END_ID]))
    follows |= dict(tokenizer.convert_tokens_to_ids(list(pair)) for pair in jumps)
    shape = {"hidden_size": 32, "intermediate_size": 8, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, eos_token_id=END_ID, **shape
    )
    model = LlamaForCausalLM(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_(1 if "norm" in name else 0)
    # The layer adds nothing, so each token's embedding alone picks the next token.
    embeddings, head = model.model.embed_tokens.weight, model.lm_head.weight
    embeddings[:, 0], head[ids[0], 0] = 1, 9
    for axis, (token, following) in enumerate(follows.items(), 1):
        embeddings[token], head[following, axis] = torch.eye(32)[axis], 9
    return save(path, model, tokenizer)

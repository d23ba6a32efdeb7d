"""Writes a random model with the shape of a real code model, so that no weights have to travel.

Its arithmetic and memory traffic are the real shape's. A token has about one nat of entropy, and
one in 150 starts with "\\ndef", which ends a HumanEval sample. Samples part early and never repeat
their prompt, so shared rows and drafts gain almost nothing: this is an engine's worst case.
"""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config

SHAPES = {  # width, layers, heads, key heads, feed-forward width, vocabulary
    "tiny": (64, 1, 2, 1, 64, 1024),
    "1.5b": (1536, 28, 12, 2, 8960, 152064),  # Qwen2.5-Coder-1.5B
    "7b": (3584, 28, 28, 4, 18944, 152064),  # Qwen2.5-Coder-7B
}
END = "<|endoftext|>"


def write(shape, texts, folder, device, dtype):
    """Save the model in `folder`, with a tokenizer trained on `texts`."""
    width, layers, heads, key_heads, inner, vocabulary = SHAPES[shape]
    tokenizer, learnt = _tokenizer(texts, vocabulary)
    config = Qwen2Config(
        vocab_size=vocabulary,
        hidden_size=width,
        num_hidden_layers=layers,
        intermediate_size=inner,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        max_position_embeddings=32768,
        eos_token_id=0,
        pad_token_id=0,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype).requires_grad_(False)
    model.model.embed_tokens.weight.normal_(0, 1)
    model.lm_head.weight.normal_(0, 10 / width**0.5)
    model.lm_head.weight[:learnt] = 0  # It writes only the added tokens, whose stops are counted.
    for layer in model.model.layers:  # Left as they are, deep random layers forget the last token.
        layer.self_attn.o_proj.weight.mul_(0.2)
        layer.mlp.down_proj.weight.mul_(0.2)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _tokenizer(texts, vocabulary):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=min(2048, vocabulary * 3 // 4),
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(texts, trainer)
    learnt, saved = core.get_vocab_size(), json.loads(core.to_str())
    added = range(learnt, vocabulary)
    # A word of letters that is in the vocabulary is encoded as the token that it was written as.
    words = {i: str(i).translate(str.maketrans("0123456789", "ABCDEFGHIJ")) for i in added}
    saved["model"]["vocab"] |= {("Ġw" if i % 150 else "Ċdef") + words[i]: i for i in added}
    saved["model"]["ignore_merges"] = True
    core = Tokenizer.from_str(json.dumps(saved))
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, pad_token=END), learnt

"""Tiny model folders with random weights, built on the spot and without a network."""

from itertools import pairwise
from pathlib import Path

START, END, PAD = "<s>", "</s>", "<pad>"
PAD_ID, START_ID, END_ID = 0, 1, 2
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]\n{{ m.content }}{{ eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}[assistant]\n{% endif %}"
)
_SPECIALS = {"bos_token": START, "eos_token": END, "pad_token": PAD}

# Wide initial weights keep the best two logits apart, so that rounding flips no greedy token.
_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "initializer_range": 0.3,
}
_VISION_SHAPE = {
    **dict.fromkeys(("hidden_size", "intermediate_size", "embed_dim", "out_hidden_size"), 32),
    **dict.fromkeys(("vision_output_dim", "projector_input_dim", "projector_output_dim"), 32),
    **dict.fromkeys(("num_attention_heads", "num_heads"), 2),
    **dict.fromkeys(("num_hidden_layers", "depth"), 1),
}


def byte_tokenizer(adds_start=False, **options):
    """Encodes any text: 3 special tokens, 256 bytes, and a few merges such as `def`."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    merges = [("Ġ", "Ġ"), ("ĠĠ", "ĠĠ"), ("d", "e"), ("de", "f"), ("i", "n")]
    pieces = [PAD, START, END, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    core = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    return _wrap(core, adds_start, options)


def piece_tokenizer(adds_start=True, **options):
    """Behaves as SentencePiece does: a space is `▁`, and decoding drops the first one."""
    from tokenizers import Tokenizer, decoders, models, normalizers

    merges = [("▁", "▁"), ("▁▁", "▁▁"), *(("▁", c) for c in ".,abcx"), *pairwise("def")]
    letters = ["▁", *map(chr, range(33, 127))]
    pieces = [PAD, START, END, *(f"<0x{b:02X}>" for b in range(256)), *letters]
    vocabulary = {piece: i for i, piece in enumerate([*pieces, *map("".join, merges)])}
    core = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    core.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    core.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return _wrap(core, adds_start, options)


def _wrap(core, adds_start, options):
    from tokenizers import processors
    from transformers import PreTrainedTokenizerFast

    if adds_start:
        core.post_processor = processors.TemplateProcessing(
            single=f"{START} $A", special_tokens=[(START, START_ID)]
        )
    options = {"chat_template": CHAT_TEMPLATE, **_SPECIALS, **options}
    return PreTrainedTokenizerFast(tokenizer_object=core, **options)


def tiny_model(path, model_type, tokenizer=None, seed=0, **config):
    """Save a random model of `model_type` with exactly the shape in `config`, and return `path`."""
    import torch
    from transformers import AutoConfig

    tokenizer = tokenizer or byte_tokenizer()
    ids = {"pad_token_id": PAD_ID, "bos_token_id": START_ID, "eos_token_id": END_ID}
    full = AutoConfig.for_model(model_type, **{"vocab_size": len(tokenizer), **ids, **config})
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = auto_class(full).from_config(full)
    return save(path, model, tokenizer)


def auto_class(config):
    """The class of transformers that generates text with a model of this config."""
    import transformers as hf

    if config.is_encoder_decoder:
        return hf.AutoModelForSeq2SeqLM
    causal = type(config) in hf.MODEL_FOR_CAUSAL_LM_MAPPING or hasattr(config, "auto_map")
    return hf.AutoModelForCausalLM if causal else hf.AutoModelForImageTextToText


def tiny_multimodal(path, model_type, **text):
    """A model that also reads images. `text` holds keys of its language model's config."""
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    tokenizer, usual = byte_tokenizer(), AutoConfig.for_model(model_type)
    ids = {"pad_token_id": PAD_ID, "bos_token_id": START_ID, "eos_token_id": END_ID}
    text = {"model_type": usual.text_config.model_type, **_SHAPE, **ids, **text}
    parts = {"text_config": {**text, "vocab_size": len(tokenizer)}}
    if usual.vision_config:
        vision = usual.vision_config.to_dict()
        parts["vision_config"] = vision | {k: v for k, v in _VISION_SHAPE.items() if k in vision}
    config = AutoConfig.for_model(model_type, tie_word_embeddings=False, **parts)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return save(path, AutoModelForImageTextToText.from_config(config), tokenizer)


def save(path, model, tokenizer):
    from transformers.utils import logging

    logging.disable_progress_bar()
    model.save_pretrained(path)
    tokenizer.save_pretrained(path)
    return Path(path)


def tiny_decoder(path, model_type, **config):
    """A model of any type that names its shape as Llama does."""
    return tiny_model(path, model_type, **{**_SHAPE, **config})


def tiny_llama(path, **config):
    """Takes any key of Llama's config, and also `tokenizer` and the `seed` of the weights."""
    return tiny_decoder(path, "llama", **config)


def tiny_gpt2(path, **config):
    shape = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 2048, "initializer_range": 0.3}
    return tiny_model(path, "gpt2", **{**shape, **config})


def tiny_t5(path, **config):
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    odd = {"initializer_factor": 3.0, "decoder_start_token_id": PAD_ID}
    return tiny_model(path, "t5", **{**shape, **odd, **config})


def tiny_bart(path, **config):
    shape = {"d_model": 32, "max_position_embeddings": 2048, "init_std": 0.3}
    for side in ("encoder", "decoder"):
        shape |= {f"{side}_layers": 1, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 64}
    return tiny_model(path, "bart", **{**shape, "decoder_start_token_id": END_ID, **config})


def tiny_bert(path):
    """A model that cannot generate."""
    from transformers import BertConfig, BertForMaskedLM

    tokenizer = byte_tokenizer()
    shape = {k: v for k, v in _SHAPE.items() if k != "num_key_value_heads"}
    return save(path, BertForMaskedLM(BertConfig(vocab_size=len(tokenizer), **shape)), tokenizer)

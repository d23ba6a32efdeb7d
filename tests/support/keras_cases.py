"""Checkpoints for the Keras backend, and what PyTorch makes of them."""

from pathlib import Path

import numpy as np

from tests.support.tiny_models import tiny_decoder, tiny_gpt2

REAL_MODEL = "distilbert/distilgpt2"
TOKENS = list(range(10, 110))
PROMPTS = ["def add(a, b):", "x", "import os\n\n\nclass Folder:\n    def size(self):", "# Sort"]

_LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
# Each has values that are not KerasHub's defaults. GPT-2's context is no multiple of a chunk.
SHAPES = {
    "gemma": {"head_dim": 16},
    "gemma2": {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 5},
    "gpt2": {"n_positions": len(TOKENS), "layer_norm_epsilon": 0.01},
    "llama": {"tie_word_embeddings": True, "rope_parameters": _LLAMA3},
    "mistral": {"sliding_window": None},
    "mixtral": {"num_local_experts": 4, "sliding_window": 5},
    "qwen2": {},
    "qwen3": {"head_dim": 16, "tie_word_embeddings": True},
}

_ALL_RULES = {"top_k": 40, "top_p": 0.9, "min_p": 0.02, "repetition_penalty": 1.3}
CALLS = {
    "real greedy": (REAL_MODEL, {"max_new_tokens": 24, "repetition_penalty": 1.2}),
    "real plain": (REAL_MODEL, {"max_new_tokens": 12}),
    "real sampled": (
        REAL_MODEL,
        {"max_new_tokens": 12, "temperature": 0.8, "seed": 7, "n_samples": 2, **_ALL_RULES},
    ),
    "forking": (
        "qwen2",
        {"max_new_tokens": 20, "temperature": 0.5, "n_samples": 5, "stop_strings": ["e", "7"]},
    ),
    "long": ("qwen2", {"max_new_tokens": 270, "eos_token_id": []}),
    "sharded": ("sharded", {"max_new_tokens": 8}),
}


def outcomes(model, call, **more):
    """The texts and their endings for `CALLS[call]`, as plain data."""
    # In the last prompt's long text, two tokens come within 1e-5 of each other.
    prompts = PROMPTS[:-1] if call == "long" else PROMPTS
    made = model.generate(prompts, **CALLS[call][1], **more)
    return [[c.text, c.finish_reason, list(c.token_ids)] for c in made]


def build(folder):
    """Write each checkpoint with transformers' logits, and give PyTorch's `outcomes`."""
    from overt.models.model import Model

    folder = Path(folder)
    for model_type, shape in SHAPES.items():
        _checkpoint(folder / model_type, model_type, shape)
    _shard(folder / "qwen2", folder / "sharded")
    made = {}
    for name in {name for name, _ in CALLS.values()}:
        with Model.from_pretrained(name if name == REAL_MODEL else folder / name) as model:
            made |= {call: outcomes(model, call) for call in CALLS if CALLS[call][0] == name}
    return made


def _checkpoint(path, model_type, shape):
    import torch
    from transformers import AutoModelForCausalLM

    if model_type == "gpt2":
        tiny_gpt2(path, **shape)
    else:
        tiny_decoder(path, model_type, rms_norm_eps=0.01, **shape)
    model = AutoModelForCausalLM.from_pretrained(path, attn_implementation="eager")
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        # New norms and biases are all ones and zeros, which would hide one that is not loaded.
        for vector in (weight for weight in model.parameters() if weight.ndim == 1):
            vector += 0.2 * torch.randn(vector.shape, generator=generator)
        np.save(path / "logits.npy", model(torch.tensor([TOKENS])).logits[0].numpy())
    model.save_pretrained(path)


def _shard(source, path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(source, dtype="bfloat16")
    model.save_pretrained(path, max_shard_size="20KB")
    AutoTokenizer.from_pretrained(source).save_pretrained(path)

"""A tiny model that comes with its own code, shaped like ReplitLM.

It has a nested `attn_config` and a SentencePiece-style tokenizer that asks for clean-up. Like much
code written for transformers 4, it has no `GenerationMixin`, and cannot use today's cache.
"""

import json

from tests.support.tiny_models import END_ID, piece_tokenizer

_CODE = """
import torch
from torch import nn
from transformers import PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast


class ToyConfig(PretrainedConfig):
    model_type = "toy"

    def __init__(self, vocab_size=8, max_seq_len=8, attn_config=None, **kwargs):
        self.vocab_size, self.max_seq_len, self.attn_config = vocab_size, max_seq_len, attn_config
        super().__init__(**kwargs)


class ToyForCausalLM(PreTrainedModel):
    config_class = ToyConfig

    def __init__(self, config):
        super().__init__(config)
        self.embed = nn.Embedding(config.vocab_size, 16)
        self.head = nn.Linear(16, config.vocab_size, bias=False)
        self.post_init()

    def forward(self, input_ids, attention_mask=None, past_key_values=None, **kwargs):
        options, states = self.config.attn_config, self.embed(input_ids)
        mixed = nn.functional.scaled_dot_product_attention(
            states, states, states, is_causal=True, scale=options["softmax_scale"]
        )
        sign = {"triton": 1, "torch": -1}[options["attn_impl"]]
        return CausalLMOutputWithPast(logits=self.head(states + 3 * sign * mixed))
"""


def tiny_remote(path):
    import torch
    from safetensors.torch import save_file

    tokenizer = piece_tokenizer(clean_up_tokenization_spaces=True)
    tokenizer.save_pretrained(path)
    (path / "toy.py").write_text(_CODE)
    config = {
        "model_type": "toy",
        "architectures": ["ToyForCausalLM"],
        "auto_map": {"AutoConfig": "toy.ToyConfig", "AutoModelForCausalLM": "toy.ToyForCausalLM"},
        "vocab_size": len(tokenizer),
        "max_seq_len": 2048,
        "eos_token_id": END_ID,
        "attn_config": {"attn_impl": "triton", "softmax_scale": 0.05},
    }
    (path / "config.json").write_text(json.dumps(config))
    embed, head = torch.randn(2, len(tokenizer), 16, generator=torch.Generator().manual_seed(0))
    weights = {"embed.weight": embed.clone(), "head.weight": head.clone()}
    save_file(weights, path / "model.safetensors", {"format": "pt"})
    return path

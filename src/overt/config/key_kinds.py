"""What Overt makes of each key that transformers may write into a generation config."""

from typing import Any

from overt.config.generation import GenerationConfig
from overt.config.settings import declarations

SETTINGS = declarations(GenerationConfig)

INERT_KEYS = frozenset(
    {
        # About the file itself.
        "_commit_hash",
        "_from_model_config",
        "_original_object_hash",
        "transformers_version",
        # Speed and memory.
        "cache_config",
        "cache_implementation",
        "compile_config",
        "continuous_batching_config",
        "disable_compile",
        "low_memory",
        "max_cache_len",
        "prefill_chunk_size",
        "use_cache",
        # Speculative decoding, which keeps the distribution.
        "assistant_confidence_threshold",
        "assistant_early_exit",
        "assistant_lookbehind",
        "is_assistant",
        "max_matching_ngram_size",
        "num_assistant_tokens",
        "num_assistant_tokens_schedule",
        "prompt_lookup_num_tokens",
        "speculation_type",
        "target_lookbehind",
        "use_mtp",
        # What is returned beside the text.
        "output_attentions",
        "output_hidden_states",
        "output_logits",
        "output_scores",
        "return_dict_in_generate",
        "return_legacy_cache",
    }
)
"""They cannot change the text."""

UNSUPPORTED_KEYS: dict[str, tuple[str, Any]] = {
    "penalty_alpha": ("contrastive search", 0),
    "dola_layers": ("DoLa decoding", None),
    "num_beam_groups": ("group beam search", 1),
    "diversity_penalty": ("group beam search", 0),
    "constraints": ("constrained beam search", None),
    "force_words_ids": ("constrained beam search", None),
    "watermarking_config": ("watermarking", None),
    "max_time": ("a time limit on generation", None),
    "token_healing": ("token healing", False),
    "assistant_ensemble_weight": ("lossy speculative decoding", None),
}
"""They change the text in a way that Overt does not offer: each one's feature and off value."""

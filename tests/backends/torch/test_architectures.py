"""Tiny random models of many architectures write what transformers writes, on the stated path."""

from functools import partial
from pathlib import Path

import pytest

from overt.backends.torch.paths import FAST_MODEL_TYPES, FAST_MULTIMODAL_TYPES
from tests.support.decoding import PROMPTS, Oracle, complete, open_torch, path_of, tokens_of
from tests.support.tiny_models import (
    tiny_bart,
    tiny_decoder,
    tiny_gpt2,
    tiny_model,
    tiny_multimodal,
    tiny_t5,
)

WINDOW = {"sliding_window": 8}
MIXED = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"], "head_dim": 8}
QWEN_WINDOW = {**MIXED, "use_sliding_window": True}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
GPT_SHAPE = {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3}
UNTIED = {"tie_word_embeddings": False}
SMALL_EXPERTS = {**EXPERTS, "moe_intermediate_size": 16}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
ROUTED = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
GROUPED = {**ROUTED, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
# Latent attention, whose values are smaller than its keys.
LATENT = {"num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "v_head_dim": 4}
LATENT |= {"qk_rope_head_dim": 4, "qk_nope_head_dim": 4}
LLAMA4 = {**LOCAL_EXPERTS, "head_dim": 8, "intermediate_size_mlp": 32, "no_rope_layers": [1, 0]}
LLAMA4 |= {"attention_chunk_size": 8, "floor_scale": 4, "attn_scale": 0.5}
# Its last two layers read the keys of the first two, and its heads differ in size.
GEMMA4 = {**WINDOW, **UNTIED, "num_hidden_layers": 4, "num_kv_shared_layers": 2, "head_dim": 8}
GEMMA4 |= {"layer_types": MIXED["layer_types"] * 2, "global_head_dim": 16}
GEMMA4 |= {"vocab_size_per_layer_input": 264, "hidden_size_per_layer_input": 8}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 256.0, "llama_4_scaling_beta": 0.5}
YARN |= {"original_max_position_embeddings": 16, "mscale": 1.0, "mscale_all_dim": 1.0}

COMMON = ("deepseek_v3", "gemma2", "gpt2", "gpt_bigcode", "gpt_oss", "llama", "qwen3")
FAST = {
    "afmoe": {**MIXED, **SMALL_EXPERTS, "num_dense_layers": 1},
    "cohere2_moe": {**MIXED, **EXPERTS},
    "cwm": MIXED,
    "deepseek_v2": {**LATENT, **GROUPED},
    "deepseek_v3": {**LATENT, **GROUPED},
    "dots1": {**MIXED, **GROUPED, "n_shared_experts": 1},
    "ernie4_5_moe": {"moe_num_experts": 4, "moe_k": 2, "moe_intermediate_size": 16},
    "exaone_moe": {**MIXED, **SMALL_EXPERTS},
    "flex_olmo": EXPERTS,
    "gemma4_text": GEMMA4,
    "glm4_moe": GROUPED,
    "glm4_moe_lite": {**LATENT, **ROUTED},
    "gpt_oss": {**MIXED, **LOCAL_EXPERTS},
    "granite_swa": MIXED,
    "helium": {"head_dim": 8},
    "hunyuan_v1_dense": {"head_dim": 8},
    "hunyuan_v1_moe": {"head_dim": 8, "num_experts": 4, "moe_topk": 2},
    "hy_v3": SMALL_EXPERTS,
    "laguna": {**MIXED, **SMALL_EXPERTS},
    "llama4_text": LLAMA4,
    "mellum": {**MIXED, **SMALL_EXPERTS},
    "mimo_v2_flash": {**MIXED, **ROUTED, "head_dim": 24, "v_head_dim": 8},
    "minicpm3": {**LATENT, **UNTIED},
    "minimax_m2": LOCAL_EXPERTS,
    "ministral3": {**WINDOW, "head_dim": 8, "rope_parameters": YARN},
    "mistral4": {**LATENT, **GROUPED},
    "qwen2_moe": {**QWEN_WINDOW, **SMALL_EXPERTS, "shared_expert_intermediate_size": 16},
    "solar_open": ROUTED,
    "vaultgemma": {**MIXED, "attn_logit_softcapping": 0.5, **UNTIED},
    "youtu": LATENT,
    "cohere2": MIXED,
    "exaone4": MIXED,
    "gemma": {"head_dim": 16, **UNTIED},
    "gemma2": {**MIXED, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 4, **UNTIED},
    "gemma3_text": {**MIXED, **UNTIED},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "granite": {"attention_multiplier": 0.7, "logits_scaling": 2.0},
    "ministral": MIXED,
    "mistral": WINDOW,
    "mixtral": {**WINDOW, "num_local_experts": 4},
    "olmo3": MIXED,
    "olmoe": EXPERTS,
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.3},
    "phi3": WINDOW,
    "qwen2": QWEN_WINDOW,
    "qwen3": QWEN_WINDOW,
    "qwen3_moe": {**EXPERTS, **WINDOW, "use_sliding_window": True, "moe_intermediate_size": 16},
    "smollm3": {**QWEN_WINDOW, "no_rope_layers": [0, 1]},
    "starcoder2": WINDOW,
}
MROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
QWEN_VL = {"head_dim": 8, "rope_parameters": MROPE}
MULTIMODAL = {
    "gemma3": FAST["gemma3_text"],
    "gemma4": GEMMA4,
    "kimi_k25": FAST["deepseek_v3"],
    "llama4": LLAMA4,
    "llava": {},
    "mistral3": {**WINDOW, "head_dim": 8},
    "qwen2_vl": {**QWEN_WINDOW, **QWEN_VL},
    "qwen2_5_vl": {**QWEN_WINDOW, **QWEN_VL},
    "qwen3_vl": QWEN_VL,
    "qwen3_vl_moe": {**QWEN_VL, **SMALL_EXPERTS},
}
LONG_ROPE = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
GENERAL = {
    "bart": tiny_bart,
    "bloom": partial(tiny_model, model_type="bloom", hidden_size=32, initializer_range=0.3),
    "codegen": partial(tiny_model, model_type="codegen", rotary_dim=4, **GPT_SHAPE),
    "dynamic rope": partial(
        tiny_decoder, model_type="llama", max_position_embeddings=24, rope_parameters=LONG_ROPE
    ),
    "falcon": partial(tiny_decoder, model_type="falcon", alibi=True),
    "mamba": partial(tiny_decoder, model_type="mamba", state_size=4, **UNTIED),
    "t5": tiny_t5,
}


def check(folder, path, **options):
    backend, oracle = open_torch(folder), Oracle(folder, **options)
    start = {"decoder_start_token_id": 2} if oracle.model.config.is_encoder_decoder else {}
    expected = oracle.tokens(PROMPTS, max_new_tokens=12, **start)
    assert len({token for row in expected for token in row}) > 3, "the model is too dull to tell"
    assert tokens_of(backend, PROMPTS, max_new_tokens=12, **start) == expected
    assert path_of(backend) == path
    return backend, start


@pytest.mark.parametrize(
    "model_type",
    [
        *COMMON,
        *(pytest.param(t, marks=pytest.mark.slow) for t in sorted(FAST_MODEL_TYPES - {*COMMON})),
    ],
)
def test_fast_path_equals_transformers(model_type, tmp_path):
    build = {
        "gpt2": tiny_gpt2,
        "gpt_bigcode": partial(tiny_model, model_type=model_type, **GPT_SHAPE),
    }
    shape = FAST.get(model_type, {})
    folder = build.get(model_type, partial(tiny_decoder, model_type=model_type))(tmp_path, **shape)
    backend, _ = check(folder, "fast", attn_implementation="eager")
    # Beam search runs the same model, with its weights packed, through transformers' attention.
    beams = {"max_new_tokens": 3, "num_beams": 2}
    assert tokens_of(backend, PROMPTS[:1], **beams) == Oracle(folder).tokens(PROMPTS[:1], **beams)


@pytest.mark.parametrize(
    "model_type",
    [
        "mistral3",
        *(
            pytest.param(t, marks=pytest.mark.slow)
            for t in sorted(FAST_MULTIMODAL_TYPES - {"mistral3"})
        ),
    ],
)
def test_a_model_that_also_reads_images_writes_text_on_both_paths(model_type, tmp_path):
    folder = tiny_multimodal(tmp_path, model_type, **MULTIMODAL[model_type])
    fast, _ = check(folder, "fast", attn_implementation="eager")
    general = open_torch(folder, automodel_kwargs={"attn_implementation": "eager"})
    assert tokens_of(general, PROMPTS, max_new_tokens=3) == tokens_of(
        fast, PROMPTS, max_new_tokens=3
    )


def test_the_manual_lists_the_models_of_the_fast_path():
    manual = (Path(__file__).parents[3] / "docs" / "models.md").read_text()
    rows = [line for line in manual.splitlines() if line.startswith("| Fast")]
    listed = {name for row in rows for name in row.split(" | ")[1].strip(" |").split(", ")}
    assert listed == FAST_MODEL_TYPES | FAST_MULTIMODAL_TYPES


@pytest.mark.parametrize("name", GENERAL)
@pytest.mark.slow
def test_general_path_equals_transformers_and_samples_alike_in_any_batch(name, tmp_path):
    backend, start = check(GENERAL[name](tmp_path), "general")
    settings = {"temperature": 1.0, "max_new_tokens": 4, **start}
    alone = complete(backend, PROMPTS[:2], 2, batch_size=1, **settings)
    assert complete(backend, PROMPTS[:2], 2, **settings) == alone


@pytest.mark.parametrize("name", ["bloom", "mamba", "t5"])
def test_general_path_batches_prompts_of_different_lengths(name, tmp_path):
    backend, batches = open_torch(GENERAL[name](tmp_path)), []
    backend.load()
    embedding = backend._model.get_output_embeddings()
    embedding.register_forward_hook(lambda _, rows, __: batches.append(len(rows[0])))
    complete(backend, PROMPTS, max_new_tokens=2, decoder_start_token_id=0)
    assert batches == [len(PROMPTS)] * 2


def test_a_model_that_fails_the_check_takes_the_general_path_and_says_so(
    llama_folder, oracle, monkeypatch, caplog
):
    monkeypatch.setattr(
        "overt.backends.torch.continuous.kernels.SparseKernel.__call__", lambda _, q, *rest: q
    )
    backend = open_torch(llama_folder)
    assert tokens_of(backend, PROMPTS, max_new_tokens=4) == oracle.tokens(PROMPTS, max_new_tokens=4)
    assert path_of(backend) == "general"
    assert "the general one runs" in caplog.text


def test_the_kernel_for_accelerators_gives_the_same_samples(fast, monkeypatch):
    from overt.backends.torch.continuous import kernels

    settings = {"temperature": 0.5, "max_new_tokens": 20}
    expected = complete(fast, PROMPTS, 4, **settings)
    monkeypatch.setattr(kernels, "SparseKernel", kernels.GatherKernel)
    assert complete(fast, PROMPTS, 4, **settings) == expected


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_stays_on_the_fast_path(llama_folder, precision):
    backend = open_torch(llama_folder, precision=precision)
    expected = Oracle(llama_folder, dtype=precision).tokens(PROMPTS, max_new_tokens=2)
    assert tokens_of(backend, PROMPTS, max_new_tokens=2) == expected
    assert path_of(backend) == "fast"

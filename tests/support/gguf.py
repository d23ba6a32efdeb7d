"""Write a Llama-style Hugging Face checkpoint with a byte-level BPE tokenizer as a GGUF file."""

import json
from pathlib import Path

import gguf
from safetensors.torch import load_file

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_FILES = (
    *("config.json", "generation_config.json", "model.safetensors"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
)


def smol_folder():
    """Files are fetched by name, as some mirrors of the Hub do not list a repository's files."""
    from huggingface_hub import hf_hub_download

    paths = [hf_hub_download(SMOL, name) for name in SMOL_FILES]
    return Path(paths[0]).parent


def write_gguf(folder, path, *, as_converter=False):
    """Convert the model in `folder`, at float32, and return `path`.

    With `as_converter`, the code of convert_hf_to_gguf.py picks the sampling values and end token.
    """
    folder = Path(folder)
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    _add_shape(writer, config)
    _add_tokenizer(writer, folder, config)
    if as_converter:
        gguf.Metadata.load(model_path=folder).set_gguf_meta_model(writer)
        del writer.kv_data[0][gguf.Keys.Tokenizer.EOS_ID]
        gguf.SpecialVocab(folder).add_to_gguf(writer, quiet=True)
    _add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_shape(writer, config):
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])


def _add_tokenizer(writer, folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    kinds = {
        token["content"]: gguf.TokenType["CONTROL" if token["special"] else "USER_DEFINED"]
        for token in tokenizer["added_tokens"]
    }
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    jinja, settings = folder / "chat_template.jinja", folder / "tokenizer_config.json"
    writer.add_chat_template(
        jinja.read_text() if jinja.exists() else json.loads(settings.read_text())["chat_template"]
    )


def _add_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in load_file(folder / "model.safetensors").items():
        weights = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            weights = _interleave_rotary_halves(weights, count)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)


def _interleave_rotary_halves(weights, heads):
    """transformers rotates a head's two halves against each other; llama.cpp, its neighbours."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)

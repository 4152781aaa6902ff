"""Writes a model of `transformers` as a GGUF file, for llama.cpp."""

import json
from pathlib import Path
from typing import Any

import gguf


def interleave(weight: Any, heads: int) -> Any:
    """For Llama, llama.cpp rotates neighbouring elements of a head, and transformers its halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def add_tokenizer(writer: Any, tokenizer: Any) -> None:
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    ids = range(len(tokenizer))
    special = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in ids]
    )
    writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def write_gguf(path: Path, model: Any, tokenizer: Any = None, matrix_type: str = "F32") -> Path:
    """The tokenizer must be of SmolLM's kind. Without one, the file serves only for timing."""
    config = model.config
    writer = gguf.GGUFWriter(path, config.model_type)
    if tokenizer:
        add_tokenizer(writer, tokenizer)
    else:
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(config.vocab_size)
    head_size = model.model.layers[0].self_attn.head_dim
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    architecture = gguf.MODEL_ARCH[config.model_type.upper()]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in model.named_parameters():
        weight, layer = parameter.detach().float().numpy(), name.split(".")[-2]
        if config.model_type == "llama" and layer in heads:
            weight = interleave(weight, heads[layer])
        kind = gguf.GGMLQuantizationType[matrix_type if parameter.dim() == 2 else "F32"]
        gguf_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if not gguf_name:
            raise ValueError(f"GGUF has no name for the tensor {name}")
        writer.add_tensor(gguf_name, gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

"""Writes small models with seeded weights as Hugging Face folders. They need no network, and with
the default sizes every back end can run them."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

from tests.support.texts import write_tokenizer

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAMILIES = ("llama", "qwen2", "qwen3")


def model_config(family, **settings):
    """config.json's contents; `settings` add to its keys or replace them."""
    return {
        "architectures": [f"{family.capitalize()}ForCausalLM"],
        "model_type": family,
        "vocab_size": 512,
        "hidden_size": 256,
        "intermediate_size": 384,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "eos_token_id": 2,
        **settings,
    }


def tensor_shapes(config):
    family, hidden, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    heads = config["num_attention_heads"]
    head_dim = config.get("head_dim", 128 if family == "qwen3" else hidden // heads)
    queries, keys = heads * head_dim, config["num_key_value_heads"] * head_dim
    output_bias, mlp_bias = config.get("attention_bias"), config.get("mlp_bias")
    qkv_bias = output_bias or family == "qwen2"

    norms = {"input_layernorm": hidden, "post_attention_layernorm": hidden}
    if family == "qwen3":
        norms |= {"self_attn.q_norm": head_dim, "self_attn.k_norm": head_dim}
    linears = {
        "self_attn.q_proj": (queries, hidden, qkv_bias),
        "self_attn.k_proj": (keys, hidden, qkv_bias),
        "self_attn.v_proj": (keys, hidden, qkv_bias),
        "self_attn.o_proj": (hidden, queries, output_bias),
        "mlp.gate_proj": (inner, hidden, mlp_bias),
        "mlp.up_proj": (inner, hidden, mlp_bias),
        "mlp.down_proj": (hidden, inner, mlp_bias),
    }

    yield "model.embed_tokens.weight", (config["vocab_size"], hidden)
    yield "model.norm.weight", (hidden,)
    if not config.get("tie_word_embeddings"):
        yield "lm_head.weight", (config["vocab_size"], hidden)
    for layer in range(config["num_hidden_layers"]):
        for name, size in norms.items():
            yield f"model.layers.{layer}.{name}.weight", (size,)
        for name, (outputs, inputs, biased) in linears.items():
            yield f"model.layers.{layer}.{name}.weight", (outputs, inputs)
            if biased:
                yield f"model.layers.{layer}.{name}.bias", (outputs,)


def seeded_tensors(config, seed=0, dtype="bfloat16"):
    """Scaled so that logits are of unit size, and so that every norm, bias and position matters."""
    generator = torch.Generator().manual_seed(seed)
    tensors = {}
    for name, shape in tensor_shapes(config):
        spread = shape[1] ** -0.5 if len(shape) == 2 else 0.3
        values = torch.randn(shape, generator=generator) * spread + ("norm" in name)
        tensors[name] = values.to(getattr(torch, dtype))
    return tensors


def write_tensors(folder, tensors, shards=1):
    if shards == 1:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return
    weight_map = {}
    for shard in range(shards):
        file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        names = list(tensors)[shard::shards]
        save_file({name: tensors[name] for name in names}, folder / file, {"format": "pt"})
        weight_map |= dict.fromkeys(names, file)
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def write_model(
    folder, family="llama", *, seed=0, dtype="bfloat16", shards=1, tokenizer=False, **settings
):
    """Returns the folder. `settings` are config.json's keys, such as `rope_parameters`,
    `attention_bias` or `tie_word_embeddings`. `tokenizer` adds the family's, and its template."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = model_config(family, dtype=dtype, **settings)
    if tokenizer:
        ids = write_tokenizer(folder, family, config["vocab_size"])
        config["eos_token_id"] = settings.get("eos_token_id", ids["eos"])
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    write_tensors(folder, seeded_tensors(config, seed, dtype), shards)
    return folder

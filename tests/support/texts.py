"""Tokenizers trained on the spot, laid out as each family publishes its own."""

import functools
import itertools
import json
import random
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

TEMPLATES = Path(__file__).with_name("templates")
FAMILIES = ("smollm2", "llama", "qwen2", "qwen3")

SAMPLES = [
    "The quick brown fox doesn't jump; it's 12,345.678 km away, and WE'LL wait.\n\n",
    "def main(argv):\n    for i in range(1024):\n\t\tprint(f'{i:>8}')  # déjà vu\r\n",
    "缓存命中率决定首字延迟。東京都は晴れ、ソウルは雨。한국어 문장입니다.",
    "👩‍👩‍👧‍👦 🇯🇵 👍🏽 ❤️ ١٢٣ Ⅷ ½ नमस्ते दुनिया สวัสดี Привет, мир!",
    "cafe\u0301 A\u030a \u212b q\u0323\u0307 q\u0307\u0323 \u1112\u1161\u11ab",
    'a  1   22    333 \u00a0\u3000 x \n \n  y {"name": "get_weather", "arguments": {}}    ',
]

QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA_SPLIT = QWEN_SPLIT.replace(r"|\p{N}|", r"|\p{N}{1,3}|")

CHATML_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
LLAMA_TOKENS = [
    f"<|{name}|>"
    for name in ("begin_of_text", "end_of_text", "start_header_id", "end_header_id")
    + ("eom_id", "eot_id", "python_tag")
]
TOOL_TAGS = ["<tool_call>", "</tool_call>"]
# Special tokens, other added tokens, tokenizer class, BOS, EOS.
LAYOUTS = {
    "smollm2": (CHATML_TOKENS, [], "GPT2Tokenizer", "<|im_start|>", "<|im_end|>"),
    "llama": (LLAMA_TOKENS, [], "PreTrainedTokenizerFast", "<|begin_of_text|>", "<|eot_id|>"),
    "qwen2": (CHATML_TOKENS, TOOL_TAGS, "Qwen2Tokenizer", None, "<|im_end|>"),
    "qwen3": (
        CHATML_TOKENS,
        [*TOOL_TAGS, "<think>", "</think>"],
        "Qwen2Tokenizer",
        None,
        "<|im_end|>",
    ),
}


def byte_level(use_regex):
    return {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": use_regex,
    }


def added_token(content, token_id, **flags):
    unset = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": token_id, "content": content, **unset, **flags}


def _pre_tokenizer(family):
    if family == "smollm2":
        stages = [{"type": "Digits", "individual_digits": True}, byte_level(True)]
    else:
        pattern = {"Regex": LLAMA_SPLIT if family == "llama" else QWEN_SPLIT}
        split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
        stages = [split, byte_level(False)]
    return {"type": "Sequence", "pretokenizers": stages}


def _adds_bos(bos, bos_id):
    start = {"SpecialToken": {"id": bos, "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    template = {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, start, second],
        "special_tokens": {bos: {"id": bos, "ids": [bos_id], "tokens": [bos]}},
    }
    return {"type": "Sequence", "processors": [byte_level(True), template]}


@functools.cache
def _train(size):
    """Exactly `size` tokens in id order, and their merges."""
    rng = random.Random(1)
    syllables = [c + v for c in "bcdfghklmnprstvw" for v in ("a", "e", "i", "o", "u", "er", "an")]
    corpus = SAMPLES * 20 + [
        " ".join("".join(rng.choices(syllables, k=rng.randint(1, 3))) for _ in range(20))
        for _ in range(300)
    ]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    vocab, merges = model["vocab"], model["merges"]

    # A vocabulary larger than the corpus can fill goes on with pairs of its words.
    words = [token for token in vocab if token.isascii() and token.isalpha()]
    for left, right in itertools.product(words, words):
        if len(vocab) == size:
            break
        if left + right not in vocab:
            vocab[left + right] = len(vocab)
            merges.append([left, right])
    assert len(vocab) == size, f"cannot make {size} tokens"
    return sorted(vocab, key=vocab.get), merges


def write_tokenizer(folder, family, vocab_size=1024):
    """Writes tokenizer.json, tokenizer_config.json and the chat template of one of FAMILIES.

    There are exactly `vocab_size` tokens (270 or more), with the added ones last. Returns the
    added tokens' ids by their text, and also under "bos" (None for Qwen) and "eos".
    """
    special, plain, class_name, bos, eos = LAYOUTS[family]
    tokens, merges = _train(vocab_size - len(special) - len(plain))
    ids = {text: len(tokens) + i for i, text in enumerate(special + plain)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [added_token(text, i, special=text in special) for text, i in ids.items()],
        "normalizer": {"type": "NFC"} if family.startswith("qwen") else None,
        "pre_tokenizer": _pre_tokenizer(family),
        "post_processor": _adds_bos(bos, ids[bos]) if family == "llama" else byte_level(False),
        "decoder": byte_level(True),
        "model": {
            "type": "BPE",
            "ignore_merges": family == "llama",
            "vocab": {token: i for i, token in enumerate(tokens)},
            "merges": merges if family == "qwen3" else [" ".join(pair) for pair in merges],
        },
    }
    config = {"tokenizer_class": class_name, "bos_token": bos, "eos_token": eos}

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    template = (TEMPLATES / f"{family}.jinja").read_text()
    if family == "qwen3":
        (folder / "chat_template.jinja").write_text(template)
    else:
        config["chat_template"] = template
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return {**ids, "bos": ids.get(bos), "eos": ids[eos]}

"""Tokens, offsets and decoded text against `transformers` and `tokenizers`."""

import itertools
import random
import unicodedata

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.support.texts import FAMILIES, SAMPLES, added_token, byte_level, write_tokenizer
from tests.worker.text.probe import ask, edit_json, model_folder, refusal

FRAGMENTS = [
    *" \t\n\r\x0b\x0c\x00\x04\x1c\x7f\x85\xa0\xad\u180e\u2003\u2028\u200b\u200d\ufeff_'.,!ſKİ",
    *"\u0301\u0323\u0307\u0338\u0344\u0f73\u0958\u1100\u1161\u11a7\u11a8가\u0b47\u0b3e\uf900",
    *["  ", "\n\n", "\r\n", " \n ", "'s", "'LL", "'Re", "e", "the", "ba", "12", "3456", "²", "Ⓐ"],
    *["<|im_start|>", "<|im_end|>", "<|eot_id|>", "<|im_", "<tool_call>", "<think>", "<"],
]
# The libraries follow different versions of Unicode, and agree on what all of them know.
OLD_CHARACTERS = [
    chr(code)
    for code in range(0x21000)
    if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs", "Co")
]


# Emoji are symbols, and a code point that a library does not know yet is split as one.
EMOJI = [chr(code) for code in range(0x1F000, 0x1FB00)]


def varied_texts(fragments=FRAGMENTS, count=400):
    rng = random.Random(7)
    texts = ["", " ", *SAMPLES, "".join(SAMPLES), "a".join(EMOJI), "! ".join(EMOJI)]
    for _ in range(count):
        texts.append("".join(rng.choices(fragments, k=rng.randint(1, 24))))
        start = rng.randrange(len(OLD_CHARACTERS) // rng.choice([1, 8]))
        nearby = OLD_CHARACTERS[start : start + 60] + fragments[:40]
        texts.append("".join(rng.choices(nearby, k=rng.randint(1, 40))))
    return texts


def long_words():
    rng = random.Random(8)
    alphabets = ["a", " ", "\n ", "0123456789", "abenrt", "=-", "缓存命中率", "\u0323\u0307\u0301"]
    return ["".join(rng.choices(letters, k=size)) for letters in alphabets for size in (257, 5001)]


def assert_same_ids(folder, texts, encode, special=False):
    answers = ask(folder, [{"encode": text, "special": special} for text in texts])
    for text, answer in zip(texts, answers, strict=True):
        assert answer["ids"] == encode(text), ascii(text[:200])
        assert answer["offsets"] == sorted(answer["offsets"]), ascii(text[:200])


def assert_same_as_file(folder, texts):
    """Against tokenizer.json alone, which is all that counts when there is no config."""
    (folder / "tokenizer_config.json").unlink()
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert_same_ids(folder, texts, lambda text: reference.encode(text).ids, special=True)


@pytest.fixture(scope="module", params=["real", *FAMILIES])
def model(request, tmp_path_factory):
    folder = model_folder(request.param, tmp_path_factory.mktemp("tokenizer"))
    return folder, AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("special", [False, True])
def test_tokens_equal_transformers(model, special):
    folder, reference = model
    texts = varied_texts() + long_words()
    assert_same_ids(
        folder, texts, lambda t: reference.encode(t, add_special_tokens=special), special
    )


def test_offsets_are_where_tokens_start(model):
    folder, reference = model
    text = (
        "<|im_start|>cafe\u0301 A\u030a\u212b 缓存 👍🏽 one<|im_end|>\u1112\u1161 two\n<|eot_id|>3"
    )
    (answer,) = ask(folder, [{"encode": text}])
    spans = reference(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping
    # The reference counts characters, so a token that starts inside one gets that one.
    characters = [len(text.encode()[:at].decode(errors="ignore")) for at in answer["offsets"]]
    assert characters == [start for start, _ in spans]


@pytest.mark.parametrize("skip_special", [False, True])
def test_decoded_pieces_join_to_the_whole(model, skip_special):
    folder, reference = model
    rng = random.Random(9)
    size = len(reference)
    ends = [*range(300), *range(size - 8, size + 2)]
    lists = [reference.encode(text) for text in SAMPLES]
    lists += [rng.choices(ids, k=30) for ids in (range(size), ends) for _ in range(300)]
    answers = ask(folder, [{"decode": ids, "skip_special": skip_special} for ids in lists])
    for ids, answer in zip(lists, answers, strict=True):
        assert len(answer["pieces"]) == len(ids) + 1
        assert "".join(answer["pieces"]) == reference.decode(ids, skip_special_tokens=skip_special)


@pytest.mark.parametrize("individual_digits", [False, True])
def test_digits_stage(tmp_path, individual_digits):
    write_tokenizer(tmp_path, "smollm2")
    edit_json(
        tmp_path / "tokenizer.json",
        lambda t: t["pre_tokenizer"]["pretokenizers"][0].update(
            individual_digits=individual_digits
        ),
    )
    assert_same_as_file(tmp_path, varied_texts())


def test_added_token_flags(tmp_path):
    write_tokenizer(tmp_path, "qwen2")
    flags = ["lstrip", "rstrip", "single_word", "normalized"]
    tokens = {
        f"[{i}e\u0301": dict(zip(flags, values, strict=True))
        for i, values in enumerate(itertools.product([False, True], repeat=len(flags)))
    }
    tokens |= {"[1": {}, "[1e\u0301]": {}, "zq z": {"single_word": True}, "\t\t": {}}
    added = [added_token(text, 1024 + i, **on) for i, (text, on) in enumerate(tokens.items())]
    edit_json(tmp_path / "tokenizer.json", lambda t: t["added_tokens"].extend(added))
    composed = [unicodedata.normalize("NFC", text) for text in tokens]
    fragments = [*tokens, *composed, *[" ", "\n", "\u3000", "a", "_", "]", "-", "Ⓐ", "²"] * 4]
    assert_same_as_file(tmp_path, varied_texts(fragments, 1000))


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_merges_in_any_order_over_long_words(tmp_path, ignore_merges):
    """Llama 3 lists every way to make a token, so a merge can enable one of lower rank."""
    rng = random.Random(10)
    words = ["".join(w) for n in range(1, 8) for w in itertools.product("ab", repeat=n)]
    merges = [[word[:cut], word[cut:]] for word in words for cut in range(1, len(word))]
    rng.shuffle(merges)
    model = {"vocab": {word: i for i, word in enumerate(words)}, "merges": merges[:600]}

    def change(tokenizer):
        tokenizer["model"].update(model, ignore_merges=ignore_merges)
        tokenizer.update(added_tokens=[], pre_tokenizer=byte_level(False))

    write_tokenizer(tmp_path, "qwen2")
    edit_json(tmp_path / "tokenizer.json", change)
    texts = ["".join(rng.choices("aaabbbc", k=rng.randint(1, 3000))) for _ in range(100)]
    assert_same_as_file(tmp_path, words + texts)


def test_tokens_that_only_the_config_adds(tmp_path):
    write_tokenizer(tmp_path, "llama")
    listed = {"1024": {"content": "<new>", "rstrip": True, "normalized": False, "special": False}}
    changes = {"added_tokens_decoder": listed, "pad_token": "<pad>", "add_bos_token": False}
    edit_json(tmp_path / "tokenizer_config.json", lambda config: config.update(changes))
    reference = AutoTokenizer.from_pretrained(tmp_path)
    assert_same_ids(tmp_path, ["a<new>  b<pad><|eot_id|>"], reference.encode, special=True)


def test_a_megabyte_in_one_run(tmp_path):
    """Quadratic work on any of these would outlast the test's time limit."""
    write_tokenizer(tmp_path, "qwen2")
    units = ["ba", " ", "7", "\u0307\u0323", "<"]
    answers = ask(tmp_path, [{"time": unit * (2**20 // len(unit.encode()))} for unit in units])
    assert all(answer["count"] > 2**16 for answer in answers)


def split_stage(tokenizer):
    return tokenizer["pre_tokenizer"]["pretokenizers"][0]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("Unigram", lambda t: t["model"].update(type="Unigram")),
        ("byte_fallback", lambda t: t["model"].update(byte_fallback=True)),
        ("dropout", lambda t: t["model"].update(dropout=0.1)),
        ("end_of_word_suffix", lambda t: t["model"].update(end_of_word_suffix="</w>")),
        ("nowhere", lambda t: t["model"]["merges"].append("nowhere a")),
        ("gap", lambda t: t["model"]["vocab"].update(gap=5000)),
        ("NFKC", lambda t: t.update(normalizer={"type": "NFKC"})),
        ("Metaspace", lambda t: t.update(pre_tokenizer={"type": "Metaspace"})),
        (
            "add_prefix_space",
            lambda t: t.update(pre_tokenizer=byte_level(True) | {"add_prefix_space": True}),
        ),
        ("Removed", lambda t: split_stage(t).update(behavior="Removed")),
        (r"\w+", lambda t: split_stage(t).update(pattern={"Regex": r"\w+"})),
        ("WordPiece", lambda t: t.update(decoder={"type": "WordPiece"})),
        ("RobertaProcessing", lambda t: t.update(post_processor={"type": "RobertaProcessing"})),
        ("<far>", lambda t: t["added_tokens"].append(added_token("<far>", 9999))),
    ],
)
def test_refuses_by_name(tmp_path, name, change):
    write_tokenizer(tmp_path, "llama")
    edit_json(tmp_path / "tokenizer.json", change)
    assert name in refusal(tmp_path).removeprefix(str(tmp_path))


def test_names_a_missing_or_broken_file(tmp_path):
    assert "tokenizer.json: No such file" in refusal(tmp_path)
    write_tokenizer(tmp_path, "llama")
    (tmp_path / "tokenizer_config.json").write_text("{")
    assert "tokenizer_config.json: invalid JSON" in refusal(tmp_path)

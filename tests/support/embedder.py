"""An OpenAI-compatible embeddings server, with a real model run by `transformers`."""

import functools
import threading

from tests.support.standin import Standin

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class Embedder(Standin):
    """Takes one text a call, and gives the mean of its tokens' last states."""

    def __init__(self, name=EMBEDDING_MODEL):
        import torch
        from transformers import AutoModel, AutoTokenizer

        torch.set_num_threads(1)
        tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
        lock = threading.Lock()

        @functools.cache
        def embed(text):
            with lock, torch.no_grad():
                tokens = tokenizer(text, truncation=True, return_tensors="pt")
                return model(**tokens).last_hidden_state[0].mean(0).tolist()

        def answer(call):
            entry = {"object": "embedding", "index": 0, "embedding": embed(call.json["input"])}
            call.reply({"object": "list", "model": name, "data": [entry]})

        super().__init__(answer, models=[name])

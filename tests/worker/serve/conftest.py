import pytest

from tests.support.models import write_model
from tests.support.texts import write_tokenizer
from tests.support.worker import Worker
from tests.worker.serve.scripted import Scripted


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A seeded Qwen2 with a context of 1,024 tokens."""
    folder = tmp_path_factory.mktemp("served")
    eos = write_tokenizer(folder, "qwen2", 512)["eos"]
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
    return write_model(folder, "qwen2", eos_token_id=eos, max_position_embeddings=1024, **sizes)


@pytest.fixture(scope="module")
def worker(model):
    with Worker(model, kv_cache_tokens=8192) as running:
        yield running


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    with Scripted(tmp_path_factory.mktemp("scripted")) as running:
        yield running

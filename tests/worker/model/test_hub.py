"""Downloads from a stand-in hub on loopback, with `huggingface_hub` as the judge of the cache."""

import hashlib
import json
import os
import random
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest

from tests.support.models import model_config
from tests.support.programs import program, wait_until

NAME = "owner/model"
WEIGHTS = random.Random(0).randbytes(3 << 20)
WEIGHTS_HASH = hashlib.sha256(WEIGHTS).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Like the hub, it redirects small files within itself, and weights to a storage host."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, headers=None, body=b"", sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])
        self.close_connection = sent is not None

    def do_GET(self):
        hub, file = self.server.hub, self.path.rpartition("/")[2]
        if self.server is hub.storage:
            hub.storage_requests.append((self.command, self.headers))
            return self.send_stored(hub, hub.files[file])
        hub.requests.append((self.command, file, self.headers))
        if hub.refusal:
            return self.reply(*hub.refusal)
        found = {"X-Repo-Commit": hub.commit}
        if file not in hub.files:
            return self.reply(404, found | {"X-Error-Code": "EntryNotFound"})

        body = hub.files[file]
        if file.endswith(".safetensors"):
            found["X-Linked-Etag"] = f'"{hashlib.sha256(body).hexdigest()}"'
            found["X-Linked-Size"] = len(body)
            return self.reply(302, found | {"Location": f"{hub.storage_url}/{file}"})
        etag = f'"{hub.etag or hashlib.sha1(body).hexdigest()}"'
        if self.path.startswith("/cached/"):
            return self.reply(200, found | {"ETag": f"W/{etag}"}, body)
        return self.reply(
            307, found | {"X-Linked-Etag": etag, "Location": f"/cached/{file}"}, b"go"
        )

    do_HEAD = do_GET

    def send_stored(self, hub, body):
        hub.storage_open.wait(30)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        headers = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"} if start else {}
        self.reply(
            206 if start else 200, headers, body[start:], hub.cuts.pop(0) if hub.cuts else None
        )


class Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        """Clients hang up on purpose."""


class Hub:
    def __init__(self, home):
        self.home, self.cache = home, home / "hub"
        self.blobs = self.cache / "models--owner--model/blobs"
        self.commit = "a" * 40
        self.files = {
            "config.json": json.dumps(model_config("llama")).encode(),
            "tokenizer.json": b'{"a": 1}',
            "tokenizer_config.json": b'{"b": 1}',
            "model.safetensors": WEIGHTS,
            "pytorch_model.bin": b"not wanted",
        }
        self.requests, self.storage_requests = [], []
        self.refusal = self.etag = None
        self.cuts, self.ranges = [], True
        self.storage_open = threading.Event()
        self.storage_open.set()
        self.front, self.url = self.serve()
        self.storage, self.storage_url = self.serve()

    def serve(self):
        server = Server(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server, f"http://127.0.0.1:{server.server_port}"

    def close(self):
        for server in self.front, self.storage:
            server.shutdown()
            server.server_close()

    def start(self, name=NAME, **variables):
        return subprocess.Popen(
            [program("tests/worker/model/hub_probe"), name],
            env={"HF_HOME": str(self.home), "HF_ENDPOINT": f"{self.url}/", **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def resolve(self, name=NAME, **variables):
        process = self.start(name, **variables)
        folder, self.log = process.communicate(timeout=60)
        assert process.returncode == 0, self.log
        return Path(folder)

    def failure(self, name=NAME, **variables):
        process = self.start(name, **variables)
        _, message = process.communicate(timeout=60)
        assert process.returncode == 2, message
        return message

    def holds_model(self, folder):
        wanted = {name: body for name, body in self.files.items() if not name.endswith(".bin")}
        return {path.name: path.read_bytes() for path in folder.iterdir()} == wanted


@pytest.fixture
def hub(tmp_path):
    hub = Hub(tmp_path / "home")
    yield hub
    hub.close()


def test_fetches_what_it_needs_into_the_shared_layout(hub):
    folder = hub.resolve()
    assert hub.holds_model(folder)
    assert "3 of 3 MiB (100%)" in hub.log

    def lookup(file):
        return huggingface_hub.try_to_load_from_cache(NAME, file, hub.cache)

    assert lookup("model.safetensors") == str(folder / "model.safetensors")
    assert lookup("chat_template.jinja") is huggingface_hub._CACHED_NO_EXIST
    scan = huggingface_hub.scan_cache_dir(hub.cache)
    assert not scan.warnings
    assert [(repo.repo_id, repo.nb_files, list(repo.refs)) for repo in scan.repos] == [
        (NAME, 4, ["main"])
    ]

    hub.requests.clear()
    assert hub.resolve() == folder
    assert {request[:2] for request in hub.requests} == {("HEAD", "config.json")}


def test_uses_what_huggingface_hub_fetched(hub):
    for file in "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors":
        path = huggingface_hub.hf_hub_download(
            NAME, file, cache_dir=hub.cache, endpoint=hub.url, token=False
        )
    hub.requests.clear()
    assert hub.resolve(HF_HUB_OFFLINE="1") == Path(path).parent
    assert not hub.requests
    assert hub.resolve() == Path(path).parent
    assert all(method == "HEAD" for method, *_ in hub.requests)


def test_shards(hub):
    del hub.files["model.safetensors"]
    shards = {"a": "one.safetensors", "b": "two.safetensors", "c": "one.safetensors"}
    hub.files |= {"one.safetensors": b"1" * 99, "two.safetensors": b"2" * 99}
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": shards}).encode()
    assert hub.holds_model(hub.resolve())


def test_new_commit_reuses_blobs_and_a_pinned_one_needs_no_hub(hub):
    old = hub.resolve()
    hub.commit, hub.files["tokenizer.json"] = "b" * 40, b'{"a": 2}'
    new = hub.resolve()
    assert new != old and hub.holds_model(new) and len(hub.storage_requests) == 1
    hub.requests.clear()
    assert hub.resolve(HF_HUB_OFFLINE="true") == new
    assert hub.resolve(f"{NAME}@{'a' * 40}") == old
    assert not hub.requests


def test_cache_serves_when_the_hub_does_not(hub):
    assert "HF_HUB_OFFLINE" in hub.failure(HF_HUB_OFFLINE="1")
    folder = hub.resolve()
    hub.refusal = (503,)
    assert hub.resolve() == folder
    hub.close()
    assert hub.resolve() == folder and "using the cached model" in hub.log
    assert "cannot reach the hub" in hub.failure("owner/other")
    (hub.blobs / WEIGHTS_HASH).unlink()
    assert "model.safetensors is not in the cache" in hub.failure()


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", ""),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ],
)
def test_cache_location(hub, tmp_path, variable, below):
    folder = hub.resolve(HF_HOME="", **{variable: str(tmp_path / "else where")})
    assert folder.parents[2] == tmp_path / "else where" / below


@pytest.mark.parametrize("source", ["variable", "file"])
def test_token_goes_to_the_hub_alone(hub, source):
    hub.home.mkdir()
    (hub.home / "token").write_text("\ufefffile\r\n")
    hub.resolve(HF_TOKEN="variable" if source == "variable" else "")
    assert {headers["Authorization"] for *_, headers in hub.requests} == {f"Bearer {source}"}
    assert [(method, headers["Authorization"]) for method, headers in hub.storage_requests] == [
        ("GET", None)
    ]


def test_workers_that_start_together_download_once(hub):
    hub.storage_open.clear()
    first = hub.start()
    wait_until(lambda: hub.storage_requests, "the first download")
    second = hub.start()
    assert "waiting for another process" in second.stderr.readline()
    hub.storage_open.set()
    folders = {process.communicate(timeout=60)[0] for process in (first, second)}
    assert first.returncode == second.returncode == 0 and len(hub.storage_requests) == 1
    assert len(folders) == 1 and hub.holds_model(Path(folders.pop()))


@pytest.mark.parametrize("ranges", [True, False])
def test_broken_connection_is_resumed(hub, ranges):
    hub.cuts, hub.ranges = [1000], ranges
    assert hub.holds_model(hub.resolve())
    assert hub.storage_requests[1][1]["Range"] == "bytes=1000-"


def test_interrupted_download_is_never_used_and_is_resumed(hub):
    hub.cuts = [5000, 0, 0, 0]
    assert "model.safetensors" in hub.failure()
    assert "not in the cache" in hub.failure(HF_HUB_OFFLINE="1")
    assert hub.holds_model(hub.resolve())
    assert hub.storage_requests[-1][1]["Range"] == "bytes=5000-"
    assert not list(hub.blobs.glob("*.incomplete"))


def test_damaged_download_is_discarded(hub):
    hub.blobs.mkdir(parents=True)
    (hub.blobs / f"{WEIGHTS_HASH}.incomplete").write_bytes(b"damaged")
    assert "SHA-256" in hub.failure()
    assert hub.holds_model(hub.resolve())


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (401, "RepoNotFound", "no such model"),
        (404, "RepoNotFound", "no such model"),
        (403, "GatedRepo", "gated"),
        (404, "RevisionNotFound", "no such revision"),
        (500, "", "HTTP 500"),
        (200, "", "is HF_ENDPOINT a hub"),
    ],
)
def test_refusal_is_explained(hub, status, code, words):
    hub.refusal = (status, {"X-Error-Code": code})
    message = hub.failure()
    assert NAME in message and words in message
    assert not hub.cache.exists()


def test_unsupported_model_is_refused_before_its_weights(hub):
    hub.files["config.json"] = b'{"model_type": "gpt2"}'
    assert "model_type 'gpt2'" in hub.failure()
    assert not hub.storage_requests


def test_names_from_the_hub_stay_inside_the_cache(hub):
    hub.etag = "../../../outside"
    assert "usable ETag" in hub.failure()
    hub.etag = None
    del hub.files["model.safetensors"]
    hub.files["model.safetensors.index.json"] = b'{"weight_map": {"a": "../outside"}}'
    assert "not a plain file name" in hub.failure()


def test_folders_and_malformed_names_make_no_request(hub, tmp_path):
    assert hub.resolve(str(tmp_path)) == tmp_path
    assert "is a file" in hub.failure(os.devnull)
    for name in "", "model", "./absent", "a/b/c", "../absent", "a/b?c", "a/b@", "a/b@../c":
        assert "neither a folder nor a hub name" in hub.failure(name)
    assert not hub.requests

"""The HTTP server, on a loopback port."""

import json
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from threading import Event, Thread
from urllib.parse import urlencode

import pytest
import uvicorn
from support import build_document, build_extraction_documents, run_cli_expecting_error
from transformers import AutoModel

from bertre import BertreError, RelationClassificationPipeline
from bertre.cli import serve
from bertre.serving import app, batching
from bertre.serving.options import ServerOptions

DOCUMENTS = [document.to_dict() for document in build_extraction_documents(8, seed=2)]
MARKED = "<e1>aspirin</e1> inhibits <e2>cox1</e2>."
UNKNOWN_TYPES = build_document("{aspirin|X} inhibits {cox1|Y}.").to_dict()


class PausablePipeline(RelationClassificationPipeline):
    """Records each call's documents, blocks while `is_running` is clear, and fails on the id "crash"."""

    def __init__(self, model):
        super().__init__(model, precision="fp32")
        self.calls, self.is_running = [], Event()
        self.is_running.set()

    def __call__(self, documents, **options):
        self.calls.append(ids := [document.id for document in documents])
        assert self.is_running.wait(60) and "crash" not in ids
        return super().__call__(documents, **options)


class Client:
    def __init__(self, port, pipeline=None):
        self.port, self.pipeline = port, pipeline

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=120)

    def send_request(self, path, body=None):
        connection = self.connect()
        connection.request("GET" if body is None else "POST", path, body)
        return read_response(connection)

    def predict_inputs(self, inputs, **parameters):
        return self.send_request("/predict", json.dumps({"inputs": inputs, "parameters": parameters}))

    def get_queue_size(self):
        return self.send_request("/health")[1]["queue_size"]

    def start_upload(self, content_length):
        connection = self.connect()
        connection.request("POST", "/predict", headers={"Content-Length": content_length})
        return connection


def read_response(connection):
    response = connection.getresponse()
    body = response.read()
    connection.close()
    return response.status, json.loads(body) if response.headers.get_content_subtype() == "json" else body.decode()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def assert_same_result(actual, expected):
    if isinstance(expected, list | dict):
        assert len(actual) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same_result(actual[key], expected[key])
    else:
        assert actual == pytest.approx(expected, abs=1e-4)


@pytest.fixture(scope="module")
def reference(extractor):
    return RelationClassificationPipeline(AutoModel.from_pretrained(extractor), precision="fp32")


@pytest.fixture
def start_server(reference):
    with ExitStack() as stack:

        def start(**limits):
            pipeline, listener = PausablePipeline(reference.model), socket.create_server(("127.0.0.1", 0))
            server = uvicorn.Server(uvicorn.Config(app.create_app(pipeline, ServerOptions(**limits)), log_config=None))
            thread = Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(server.handle_exit, signal.SIGTERM, None)
            stack.callback(pipeline.is_running.set)
            return Client(listener.getsockname()[1], pipeline)

        yield start


@pytest.fixture
def queued_shards(monkeypatch):
    """Lists the shards that have reached the queue."""
    shards, shard_class = [], batching._Shard

    def create_shard(*arguments):
        shards.append(shard_class(*arguments))
        return shards[-1]

    monkeypatch.setattr(batching, "_Shard", create_shard)
    return shards


def send_concurrently(client, requests, queued_shards, valid_count):
    """Queue `requests` behind a paused call, and return their responses."""
    client.pipeline.is_running.clear()
    with ThreadPoolExecutor(len(requests) + 1) as executor:
        executor.submit(client.predict_inputs, MARKED)
        wait_until(lambda: client.pipeline.calls)
        futures = [executor.submit(client.predict_inputs, inputs, **parameters) for inputs, parameters in requests]
        wait_until(lambda: len(queued_shards) == 1 + valid_count)
        client.pipeline.is_running.set()
        return [future.result() for future in futures]


def test_concurrent_requests_are_batched_and_equal_the_pipeline(start_server, reference, queued_shards):
    requests = [(inputs, {}) for inputs in (*DOCUMENTS, DOCUMENTS[:3], MARKED)]
    requests += [(DOCUMENTS[0], {"probabilities": True})] * 2
    requests += [(UNKNOWN_TYPES, {"type_map": {"X": "CHEMICAL", "Y": "GENE", "GENE": "X"}})]
    client = start_server()
    responses = send_concurrently(client, requests, queued_shards, len(requests))
    assert sorted(map(len, client.pipeline.calls)) == [1, 1, 2, 12]
    for (inputs, parameters), response in zip(requests, responses, strict=True):
        assert_same_result(list(response), [200, reference(inputs, **parameters)])
    assert responses[-1][1] and client.predict_inputs([]) == (200, [])


def test_bad_requests_do_not_affect_their_batch(start_server, reference, queued_shards):
    invalid_inputs = [UNKNOWN_TYPES, "aspirin inhibits cox1.", DOCUMENTS[1] | {"text": "short"}, {"key": 1}]
    requests = [(inputs, {}) for inputs in (DOCUMENTS[0], DOCUMENTS[1] | {"id": "crash"}, *invalid_inputs)]
    valid, crashed, *invalid = send_concurrently(start_server(), requests, queued_shards, 2)
    assert_same_result(list(valid), [200, reference(DOCUMENTS[0])])
    assert crashed[0] == 500
    for inputs, response in zip(invalid_inputs, invalid, strict=True):
        with pytest.raises(BertreError) as error:
            reference(inputs)
        assert response == (400, {"detail": str(error.value)})


def test_large_request_shares_the_model_with_later_ones(start_server, reference, queued_shards, monkeypatch):
    monkeypatch.setattr(batching, "_SHARD_CHARACTERS", 1)
    client = start_server()
    large, _ = send_concurrently(client, [(DOCUMENTS, {}), (DOCUMENTS[0] | {"id": "small"}, {})], queued_shards, 2)
    assert "small" in client.pipeline.calls[1] and len(client.pipeline.calls) == 1 + len(DOCUMENTS)
    assert_same_result(large[1], reference(DOCUMENTS))


def test_request_cannot_name_a_file_or_model(start_server, data, extractor):
    client, path = start_server(), str(data / "dev.jsonl")
    status, body = client.predict_inputs(path)
    assert status == 400 and "text but no entities" in body["detail"]
    for name in ("ner", "allow_pickle", "concept_map", "tokenizer", "num_workers"):
        status, body = client.predict_inputs(MARKED, **{name: str(extractor)})
        assert status == 400 and f"cannot set {name}" in body["detail"]


def test_malformed_requests_get_400(start_server):
    client = start_server()
    bodies = [b"", b"{", b"[]", b'{"inputs": 1}', b'{"inputs": "\xff"}', b'{"inputs": "\\ud800"}', b'{"text": "a"}']
    bodies.append(b'{"inputs": {"text": ' + b"[" * 100_000 + b"]" * 100_000 + b"}}")
    assert [client.send_request("/predict", body)[0] for body in bodies] == [400] * len(bodies)
    for parameters in ({"threshold": 2}, {"batch_size": 10**6}, {"type_map": "file"}, {"entities": []}):
        status, body = client.predict_inputs(MARKED, **parameters)
        assert status == 400 and next(iter(parameters)) in body["detail"]


def test_requests_over_a_limit_are_refused(start_server, monkeypatch):
    monkeypatch.setattr(app, "_BODY_TIMEOUT_SECONDS", 0.5)
    client = start_server(max_body_bytes=5000, max_pairs=7)
    assert read_response(client.start_upload(10**12))[0] == 413
    assert read_response(client.start_upload(10))[0] == 408
    assert client.send_request("/predict", iter([b" " * 1000] * 6))[0] == 413  # Chunked, without a length.
    status, body = client.predict_inputs(DOCUMENTS[:2])
    assert status == 413 and "max_pairs" in body["detail"] and not client.pipeline.calls


def test_full_queue_gets_503_until_it_drains(start_server):
    client = start_server(max_queue_size=2)
    client.pipeline.is_running.clear()
    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(client.predict_inputs, MARKED) for _ in range(2)]
        wait_until(lambda: client.get_queue_size() == 2)
        assert client.predict_inputs(MARKED)[0] == 503
        client.pipeline.is_running.set()
    assert [future.result()[0] for future in futures] == [200, 200] and client.predict_inputs(MARKED)[0] == 200


def test_openapi_schema_lists_the_parameters(start_server):
    client = start_server()
    paths = client.send_request("/openapi.json")[1]["paths"]
    schema = paths["/predict"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert schema["properties"]["parameters"]["properties"]["threshold"]["maximum"] == 1
    assert set(paths) == {"/predict", "/health"} and client.send_request("/docs")[0] == 404


def test_page_draws_relations_and_escapes_text(start_server):
    client = start_server()
    status, page = client.send_request("/", urlencode({"text": MARKED + " </textarea><script>"}))
    assert status == 200 and 'class="arc"' in page and "<script" not in page
    assert not re.search(r'(src|href)="(https?:)?//', page)
    status, page = client.send_request("/", urlencode({"text": "<e1>aspirin</e1> <e2>"}))
    assert status == 400 and '<p role="alert">' in page


def test_command_finishes_a_request_in_flight_on_sigterm(extractor, reference):
    command = [sys.executable, "-m", "bertre", "serve", extractor, "--port", "0", "--probabilities"]
    with subprocess.Popen([*command, "--precision", "fp32"], stdout=subprocess.PIPE, text=True) as process:
        try:
            client = Client(int(re.search(r"http://127\.0\.0\.1:(\d+)", process.stdout.readline())[1]))
            body = json.dumps({"inputs": DOCUMENTS}).encode()
            connection = client.start_upload(len(body))
            assert client.get_queue_size() == 0  # The server has now read the upload's headers.
            process.terminate()
            wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", client.port)))
            connection.send(body)
            assert_same_result(list(read_response(connection)), [200, reference(DOCUMENTS, probabilities=True)])
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_command_reports_a_used_port_and_a_missing_extra(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "--port" in run_cli_expecting_error("serve", "model", "--port", listener.getsockname()[1])
    monkeypatch.setattr(serve, "find_spec", lambda name: None)
    assert '"serve" extra' in run_cli_expecting_error("serve", "model")

"""Time one model through each interface, and print the seconds of each: `interfaces.py MODEL INPUT.jsonl`."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from cases import measure_seconds
from transformers import pipeline

import bertre

CLIENT_COUNT = 32
WARMUP_RECORD = {"text": "We apply a statistical parser to machine translation."}


def measure_predictor(model, records):
    predictor = bertre.Predictor(model)
    list(predictor.predict([WARMUP_RECORD]))
    return measure_seconds(lambda: list(predictor.predict(records)))


def measure_pipeline(model, records):
    extract = pipeline("relation-classification", model=model)
    extract(WARMUP_RECORD)
    return measure_seconds(partial(extract, records))


def measure_command(model, records):
    """The time includes starting Python and loading the model."""
    with TemporaryDirectory() as directory:
        input_path = Path(directory, "input.jsonl")
        input_path.write_text("".join(json.dumps(record) + "\n" for record in records))
        command = [sys.executable, "-m", "bertre", "predict", model, input_path, "--output", f"{directory}/out.jsonl"]
        return measure_seconds(partial(subprocess.run, command, capture_output=True, check=True))


def measure_server(model, records):
    """Each request has one document, and the clients connect over loopback."""

    def send_request(record):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/predict", json.dumps({"inputs": record}))
        response = connection.getresponse()
        assert response.read() and response.status == 200

    command = [sys.executable, "-m", "bertre", "serve", model, "--port", "0"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(CLIENT_COUNT) as pool,
    ):
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            send_request(WARMUP_RECORD)
            return measure_seconds(lambda: list(pool.map(send_request, records)))
        finally:
            server.terminate()


def main():
    bertre.tune_process(for_prediction=True)
    model, records = sys.argv[1], list(map(json.loads, Path(sys.argv[2]).read_text().splitlines()))
    functions = {
        "Predictor": measure_predictor,
        "pipeline": measure_pipeline,
        "CLI": measure_command,
        "server": measure_server,
    }
    print(json.dumps({name: function(model, records) for name, function in functions.items()}))


if __name__ == "__main__":
    main()

"""Extract relations with Ray Data, from Parquet to Parquet. It needs `pip install "ray[data]"`.

    bertre convert abstracts.jsonl --output abstracts.parquet
    python examples/predict_with_ray.py MODEL abstracts.parquet predictions --workers 2

Each row is a document with an `id`, its `text` and, optionally, its `entities`. The order of the rows is not kept.
"""

import argparse
from pathlib import Path

import ray.data

from bertre import Predictor


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a Hub id, or a directory that every worker can read")
    parser.add_argument("input", help="a Parquet file or directory")
    parser.add_argument("output", help="a new directory")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpus_per_worker", type=float, default=0)
    arguments = parser.parse_args()
    model = Path(arguments.model)

    predictions = ray.data.read_parquet(arguments.input).map_batches(
        Predictor,  # Each worker loads the model once, and calls the predictor on every batch.
        fn_constructor_args=[model.resolve() if model.is_dir() else arguments.model],
        batch_format="pyarrow",
        batch_size=256,
        compute=ray.data.ActorPoolStrategy(size=arguments.workers),
        num_cpus=1,
        num_gpus=arguments.gpus_per_worker,
    )
    predictions.write_parquet(arguments.output, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()

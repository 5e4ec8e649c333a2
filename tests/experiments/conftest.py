import pytest


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def train_argv(encoder, data, output_directory):
    """A `bertre train` command of two steps. A flag that is appended overrides an earlier one."""
    inputs = ["--model_name_or_path", encoder(), "--train_file", data / "dev.jsonl"]
    return ["train", *inputs, "--output_dir", output_directory, "--max_steps", 2]

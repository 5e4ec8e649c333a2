"""Training and comparing with two processes."""

import json

from support import launch_two_processes

from bertre.training.run_directory import RunDirectory

SCRIPT = """
import json, os, sys
from pathlib import Path
from bertre.cli import main

exit_codes = []
for argv in json.loads(sys.argv[1]):
    try:
        main(argv)
        exit_codes.append(0)
    except SystemExit as error:
        exit_codes.append(error.code)
Path(__file__).with_name(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(exit_codes))
"""


def test_all_processes_fail_or_succeed_together(train_argv, output_directory, tmp_path):
    locked_directory = RunDirectory(tmp_path / "locked")
    locked_directory.start({}, overwrite=False, checkpoint=None, source="")
    comparison = ["--architectures", "mcnn", "--freeze_encoder", "--seeds", 1, "--folds", 2]
    commands = [
        [*train_argv, "--output_dir", locked_directory.path],
        [*train_argv, "--learning_rate", 1e6, "--max_steps", 40],
        [*train_argv, "--save_steps", 1],
        ["compare", *train_argv[1:], *comparison, "--output_dir", tmp_path / "comparison"],
    ]
    (tmp_path / "script.py").write_text(SCRIPT)
    try:
        launch_two_processes(tmp_path / "script.py", json.dumps([list(map(str, argv)) for argv in commands]))
    finally:
        locked_directory.close()
    assert [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in (0, 1)] == [[1, 1, 0, 0]] * 2
    random_states = sorted(path.relative_to(output_directory).as_posix() for path in output_directory.rglob("rng_*"))
    assert random_states == ["checkpoint-2/rng_state_0.pth", "checkpoint-2/rng_state_1.pth"]
    assert (tmp_path / "comparison/results.json").exists()

"""`examples/reproduce_pham.py`, on invented files in the layout of VLSP 2020."""

import json
import re
import runpy
import sys

from support import ROOT
from vlsp_fixtures import write_corpus


def test_one_command_prints_every_table(encoder, tmp_path, output_directory, monkeypatch, capsys):
    flags = ["--data_dir", write_corpus(tmp_path / "vlsp"), "--output_dir", output_directory, "--max_steps", 1]
    monkeypatch.setattr(sys, "argv", ["", "--encoders", encoder(), encoder("xlm-roberta"), *map(str, flags)])
    runpy.run_path(str(ROOT / "examples" / "reproduce_pham.py"), run_name="__main__")

    output = capsys.readouterr().out
    assert re.findall(r"^Table (\d):", output, re.MULTILINE) == ["2", "4", "5", "6"]
    assert len(re.findall(r"^[A-Z -]+ [1-9]\d* \(\d+\) +\d+ \(\d+\)$", output, re.MULTILINE)) == 5
    assert output.count("\nensemble, ") == 3
    ensemble_row = json.loads((output_directory / "test" / "results.json").read_text())[-1]
    assert f"{100 * ensemble_row['f1']:.2f} (67.56)" in output

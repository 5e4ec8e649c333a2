"""The snippets of docs/integrations.md."""

import re
import shutil
from importlib import import_module

from support import ROOT


def test_snippets_run(encoder, extractor, data, tmp_path, monkeypatch, capsys):
    import_module("bertre.integrations.spacy_component")  # The entry point exists only once bertre is installed.
    monkeypatch.chdir(tmp_path)
    shutil.copytree(encoder(), "encoder")
    shutil.copytree(extractor, "model")
    shutil.copy(data / "dev.jsonl", "train.jsonl")
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/integrations.md").read_text(), re.DOTALL)), {})
    assert "aspirin INHIBITS cox1" in capsys.readouterr().out and (tmp_path / "out/model.safetensors").is_file()

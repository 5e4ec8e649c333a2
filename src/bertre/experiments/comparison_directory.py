"""The output directory of a comparison, owned through the manifest."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec
import numpy as np

from bertre.data.documents import Entity
from bertre.experiments.comparison_table import RunResult, System
from bertre.experiments.job_output import RESULTS_OUTPUT
from bertre.models.checkpoints import MODEL_OUTPUT
from bertre.training.run_directory import FEATURE_DIRECTORY, RUN_OUTPUT
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike, atomic_output_path, read_json, resolve_path, write_json
from bertre.utils.fingerprint import Fingerprint, hash_json
from bertre.utils.manifest import OutputDirectory, OutputKind
from bertre.utils.outputs import validate_output_path

_RESULTS_FILE, _REPORT_FILE, _RUNS_DIRECTORY = "results.json", "report.html", "runs"
_UNLISTED_STATE_FILE = "comparison.json"


def _find_unlisted_entries(directory: Path) -> list[str]:
    try:
        settings = read_json(directory / _UNLISTED_STATE_FILE)
    except (OSError, BertreError):
        return []
    if not isinstance(settings, dict) or "data and folds" not in settings:
        return []
    runs = [path.relative_to(directory).as_posix() for path in directory.glob(f"{_RUNS_DIRECTORY}/*-seed*-fold*")]
    return [_UNLISTED_STATE_FILE, _RESULTS_FILE, _REPORT_FILE, *runs]


_JOB_OUTPUTS = (RUN_OUTPUT, MODEL_OUTPUT, RESULTS_OUTPUT)
_SYSTEM_OUTPUT = OutputKind("comparison", nested_kinds=_JOB_OUTPUTS)
_COMPARISON_OUTPUT = OutputKind(
    "comparison",
    (_RESULTS_FILE,),
    find_unlisted_entries=_find_unlisted_entries,
    nested_kinds=(_SYSTEM_OUTPUT, *_JOB_OUTPUTS),
)


class ComparisonDirectory:
    """Holds the table, the report, and a subdirectory for each system with the test probabilities of its runs.

    The directory's fingerprint covers the data, and each subdirectory's covers its system, so systems can be added.
    Only the main process calls the methods that write, and it holds the lock.
    """

    def __init__(self, path: PathLike, report: PathLike | None) -> None:
        self.path = Path(path)
        self.results_path, self.feature_path = self.path / _RESULTS_FILE, self.path / FEATURE_DIRECTORY
        self.report_path = Path(report or self.path / _REPORT_FILE)
        self._output = OutputDirectory(path, _COMPARISON_OUTPUT)

    def lock(self) -> AbstractContextManager[None]:
        return self._output.lock()

    def start(self, data_fingerprint: Fingerprint, systems: Mapping[System, Fingerprint], *, overwrite: bool) -> None:
        """Keep the earlier runs whose fingerprints match. Remove the others with `overwrite`, or raise an error."""
        if self.report_path.is_dir():
            raise BertreError(f"`report` ({self.report_path}) is a directory; name an HTML file")
        entries = [_RESULTS_FILE, FEATURE_DIRECTORY, *map(self._get_system_entry, systems)]
        # The manifest lists only entries of this directory, so a report elsewhere is identified by its path's hash.
        report_hashes = self._output.read_record().progress.get("reports", [])
        if (report_path := resolve_path(self.report_path)) == resolve_path(self.path) / _REPORT_FILE:
            entries.append(_REPORT_FILE)
        elif (report_hash := hash_json([report_path])) not in report_hashes:
            validate_output_path(self.report_path, overwrite=overwrite, parameter="overwrite_output_dir")
            report_hashes.append(report_hash)
        self._output.start_run(data_fingerprint, overwrite=overwrite)
        self._output.register_entries(*entries)
        for system, fingerprint in systems.items():
            output = self._get_system_output(system)
            with output.lock():
                output.start_run(fingerprint, overwrite=overwrite)
        self._output.save_progress({"reports": report_hashes})

    def get_run_path(self, system: System, name: str) -> Path:
        """Return the output directory of a run in progress."""
        return self._get_system_output(system).path / name

    def claim_run(self, system: System, name: str) -> bool:
        """Return False if the run is finished. Otherwise register its files and return True."""
        output = self._get_system_output(system)
        output.register_entries(name, f"{name}.npy", f"{name}.entities.json", f"{name}.thresholds.json")
        return not (output.path / f"{name}.npy").exists()

    def save_run(self, system: System, name: str, result: RunResult) -> None:
        """Store a run's test predictions, and remove its output directory."""
        output = self._get_system_output(system)
        if result.entities is not None:
            write_json(output.path / f"{name}.entities.json", msgspec.to_builtins(result.entities))
        if result.thresholds:
            write_json(output.path / f"{name}.thresholds.json", result.thresholds)
        with atomic_output_path(output.path / f"{name}.npy") as path, path.open("wb") as stream:
            np.save(stream, result.probabilities)
        output.remove_entries([name])

    def load_run(self, system: System, name: str) -> RunResult:
        directory = self._get_system_output(system).path
        file = directory / f"{name}.entities.json"
        entities = msgspec.convert(read_json(file), list[list[Entity]]) if file.exists() else None
        file = directory / f"{name}.thresholds.json"
        return RunResult(np.load(directory / f"{name}.npy"), read_json(file) if file.exists() else {}, entities)

    def remove_features(self) -> None:
        self._output.remove_entries([FEATURE_DIRECTORY])

    def _get_system_entry(self, system: System) -> str:
        return f"{_RUNS_DIRECTORY}/{system.get_directory_name()}"

    def _get_system_output(self, system: System) -> OutputDirectory:
        return OutputDirectory(self.path / self._get_system_entry(system), _SYSTEM_OUTPUT)

"""Compilation of a serialized ONNX graph for a CPU, by OpenVINO or ONNX Runtime, without their telemetry."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from threading import Lock
from types import ModuleType

import numpy as np
import torch

from bertre.utils.errors import BertreError

CompiledGraph = Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]]

# OpenVINO's converter sends telemetry as soon as it is imported. The runtime works without it.
_TELEMETRY_MODULE = "openvino.tools.ovc"
_IMPORT_LOCK = Lock()


def import_export_dependency(name: str) -> ModuleType:
    """Import a package of the "export" extra, or raise an error that names the extra."""
    with _IMPORT_LOCK:
        should_block = _TELEMETRY_MODULE not in sys.modules
        try:
            if should_block:
                sys.modules[_TELEMETRY_MODULE] = None  # type: ignore[assignment]
            return import_module(name)
        except ImportError as error:
            raise BertreError(f'exported models need {name}; install bertre with its "export" extra') from error
        finally:
            if should_block:
                del sys.modules[_TELEMETRY_MODULE]


def compile_with_openvino(content: bytes, *, bf16: bool, activation_group_size: int) -> CompiledGraph:
    properties = {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,  # Several processes would all be pinned to the first cores.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": str(activation_group_size),
    }
    core = import_export_dependency("openvino").Core()
    compiled_model = core.compile_model(core.read_model(content), "CPU", properties)
    return lambda inputs: compiled_model(inputs).to_tuple()


def compile_with_onnxruntime(content: bytes) -> CompiledGraph:
    """Compile an int8 graph, with integer products in its linear layers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The Python API cannot prevent the first event.
    onnxruntime = import_export_dependency("onnxruntime")
    import_export_dependency("onnx")
    from bertre.runtime.integer_matmul import convert_to_integer_matmuls

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Errors are raised, so they need no log.
    session = onnxruntime.InferenceSession(convert_to_integer_matmuls(content), options, ["CPUExecutionProvider"])
    return partial(session.run, None)

"""A serialized ONNX graph, and the choice of the runtime that executes it."""

from collections.abc import Mapping
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from bertre.runtime.onnx_runtimes import CompiledGraph, compile_with_onnxruntime, compile_with_openvino
from bertre.utils.errors import BertreError


def is_x86_without_vnni() -> bool:
    """Return True on a CPU where OpenVINO's int8 is no faster than fp32, and ONNX Runtime's is."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx2")) and not any(capabilities.get(name) for name in ("avx_vnni", "avx512_vnni"))


class OnnxGraph:
    """A graph that is compiled on first use. Thread-safe and picklable.

    Args:
        content: The serialized ONNX model.
        activation_group_size: The number of a token's activations that share an int8 scale in OpenVINO, or 0 for no
            quantization.
        integer_matmul: Whether ONNX Runtime runs the graph on an x86 CPU without VNNI.
    """

    def __init__(self, content: bytes, activation_group_size: int, integer_matmul: bool) -> None:
        self.content, self.activation_group_size, self.integer_matmul = content, activation_group_size, integer_matmul
        self._compiled_graphs: dict[bool, CompiledGraph] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[bytes, int, bool]]:
        return type(self), (self.content, self.activation_group_size, self.integer_matmul)

    def compute_outputs(self, inputs: Mapping[str, Tensor], *, bf16: bool) -> tuple[np.ndarray, ...]:
        """Return a copy of each output of the graph."""
        arrays = {name: tensor.cpu().numpy() for name, tensor in inputs.items()}
        try:
            # One call already uses every thread, and OpenVINO's infer request is not re-entrant.
            with self._lock:
                if bf16 not in self._compiled_graphs:
                    self._compiled_graphs[bf16] = self._compile_graph(bf16)
                return tuple(self._compiled_graphs[bf16](arrays))
        except BertreError:
            raise
        except Exception as error:  # The errors of protobuf and of the two runtimes have no other common base.
            cause = " ".join(str(error).split())[-300:]
            raise BertreError(f"cannot run the ONNX graph ({cause}); export again or use the source model") from error

    def _compile_graph(self, bf16: bool) -> CompiledGraph:
        if self.integer_matmul and not bf16 and is_x86_without_vnni():
            return compile_with_onnxruntime(self.content)
        return compile_with_openvino(self.content, bf16=bf16, activation_group_size=self.activation_group_size)

"""A rewrite of an int8 graph's linear layers as integer products, for ONNX Runtime on x86 CPUs without VNNI.

Activations get a scale for each token. ONNX Runtime's own dynamic quantization has one for the whole batch, which is
less accurate and makes a pair's score depend on its batch.
"""

from itertools import count

import numpy as np
from onnx import NodeProto, helper, load_from_string, numpy_helper

_CONTRIB_DOMAIN = "com.microsoft"
_INT8_MAX = 127
_ACTIVATION_ZERO_POINT = np.uint8(128)
# AVX2's VPMADDUBSW adds two adjacent products of a uint8 and an int8 in 16 bits, with saturation.
_MAX_ADJACENT_SUM = np.iinfo(np.int16).max // np.iinfo(np.uint8).max


def convert_to_integer_matmuls(content: bytes) -> bytes:
    """Replace each `MatMul` that reads the output of a `DequantizeLinear`, in the serialized ONNX model `content`."""
    model = load_from_string(content)
    graph, builder = model.graph, _NodeBuilder()
    constants = {tensor.name: tensor for tensor in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}

    def get_parameters(name: str, operator: str) -> list[np.ndarray]:
        """Return the constant inputs of the node that computes `name`, if it has the type `operator`."""
        if name not in producers or producers[name].op_type != operator:
            return []
        return [numpy_helper.to_array(constants[item]) for item in producers[name].input if item in constants]

    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in constants:  # The exporter stores equal tensors once.
            constants[node.output[0]] = constants[node.input[0]]
        if node.op_type == "MatMul" and (parameters := get_parameters(node.input[1], "DequantizeLinear")):
            values, scales, zero_points = parameters
            magnitudes = _estimate_magnitudes(get_parameters(node.input[0], "LayerNormalization"))
            weight = (values.astype(np.float32) - zero_points) * scales
            builder.add_linear(node.input[0], magnitudes, weight, node.output[0])
        else:
            builder.nodes.append(node)

    read_names = {name for node in builder.nodes for name in node.input}
    nodes = [node for node in builder.nodes if node.op_type != "DequantizeLinear" or node.output[0] in read_names]
    read_names = {name for node in nodes for name in node.input}
    tensors = [tensor for tensor in graph.initializer if tensor.name in read_names]
    tensors += [numpy_helper.from_array(array, name) for name, array in builder.constants.items()]
    opsets = [*model.opset_import, helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
    graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors)
    return helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version).SerializeToString()


def quantize_columns(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 values [inputs, outputs] whose products with uint8 values never saturate, and scales [outputs]."""
    adjacent_sums = np.abs(weight[1:] + weight[:-1]).max(axis=0, initial=1e-12)
    # Rounding two values can add 1 to their sum.
    scales = np.maximum(np.abs(weight).max(axis=0) / _INT8_MAX, adjacent_sums / (_MAX_ADJACENT_SUM - 1))
    return np.rint(weight / scales).astype(np.int8), scales


def _estimate_magnitudes(normalization_parameters: list[np.ndarray]) -> np.ndarray | None:
    """Return the relative size of each output channel of a layer normalization, from its weight and bias.

    A few channels are far larger than the rest, and would determine each token's scale. Moving their size from the
    activations to the weights, as in SmoothQuant, halves the error of bert-base without calibration data.
    """
    if not normalization_parameters:
        return None
    magnitudes = np.abs(normalization_parameters).sum(axis=0)
    return np.maximum(magnitudes / max(np.median(magnitudes), 1e-12), 1, dtype=np.float32)


class _NodeBuilder:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self._names = (f"integer_matmul_{index}" for index in count())
        self._quantized_inputs: dict[str, tuple[str, str]] = {}

    def add_linear(self, input: str, magnitudes: np.ndarray | None, weight: np.ndarray, output: str) -> None:
        if input not in self._quantized_inputs:  # Query, key and value share their input.
            smoothed = input if magnitudes is None else self._add_node("Mul", input, 1 / magnitudes)
            self._quantized_inputs[input] = self._quantize_tokens(smoothed, len(weight))
        activations, token_scales = self._quantized_inputs[input]
        values, scales = quantize_columns(weight if magnitudes is None else weight * magnitudes[:, None])
        operands = activations, values, np.float32(1), scales, _ACTIVATION_ZERO_POINT
        product = self._add_node("MatMulIntegerToFloat", *operands, domain=_CONTRIB_DOMAIN)
        self.nodes.append(helper.make_node("Mul", [product, token_scales], [output]))

    def _quantize_tokens(self, input: str, width: int) -> tuple[str, str]:
        """Return the names of uint8 values [..., width] and of their scales [..., 1]."""
        add, last_axis = self._add_node, np.array([-1], np.int64)
        minimum, maximum = add("ReduceMin", input, last_axis), add("ReduceMax", input, last_axis)
        scales = add("Div", add("Max", maximum, add("Neg", minimum), np.float32(1e-12)), np.float32(_INT8_MAX))
        rows, row_scales = add("Reshape", input, np.array([-1, width], np.int64)), add("Reshape", scales, last_axis)
        zero_points = add("Expand", _ACTIVATION_ZERO_POINT, add("Shape", row_scales))
        values = add("QuantizeLinear", rows, row_scales, zero_points, axis=0)
        return add("Reshape", values, add("Shape", input)), scales

    def _add_node(self, operator: str, *operands: str | np.ndarray | np.generic, **attributes: str | int) -> str:
        """An operand is the name of a tensor, or a constant. Returns the name of the output."""
        names = []
        for operand in operands:
            names.append(operand if isinstance(operand, str) else next(self._names))
            if not isinstance(operand, str):
                self.constants[names[-1]] = np.asarray(operand)
        self.nodes.append(helper.make_node(operator, names, [output := next(self._names)], **attributes))
        return output

"""Conversion of a model to ONNX graphs, with PyTorch's dynamo exporter."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor, nn

from bertre.backends.longformer import make_longformer_traceable
from bertre.backends.quantization import quantize_encoder
from bertre.backends.replica import replace_modules, replicate_model
from bertre.models.checkpoints import ENTITY_GRAPH_FILE, GRAPH_FILE
from bertre.models.encoder_model import EncoderRelationModel
from bertre.processing.words import CAN_END, CAN_START
from bertre.runtime.onnx_runtimes import import_export_dependency
from bertre.utils.errors import BertreError

_OPSET_VERSION = 18
_MAX_GRAPH_BYTES = 2**31
_TOKEN_AXES, _PAIR_AXES = {0: "batch", 1: "tokens"}, {0: "batch", 1: "pairs"}


def convert_to_onnx(model: EncoderRelationModel, inputs: Mapping[str, Tensor], *, int8: bool) -> dict[str, bytes]:
    """Return the serialized graphs of `model` by file name, traced on the example `inputs`. `model` is unchanged."""
    replica = _prepare_replica(model, int8=int8)
    module = _PairModule(replica)
    try:
        if replica.entity_tagger is None:
            return {GRAPH_FILE: _trace_module(module, inputs, ["logits"])}
        graphs = {GRAPH_FILE: _trace_module(module, inputs, ["logits", "hidden_states"])}
        mask = inputs["attention_mask"]
        tagger_inputs = {
            "hidden_states": torch.zeros(*mask.shape, model.config.encoder_width),
            "boundary_mask": mask * (CAN_START + CAN_END),
        }
        tagger = _SpanModule(replica.entity_tagger)
        return graphs | {ENTITY_GRAPH_FILE: _trace_module(tagger, tagger_inputs, ["spans", "span_logits"])}
    except torch.onnx.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise BertreError(
            f"PyTorch cannot export this {model.encoder.config.model_type} model ({cause}); use it without exporting"
        ) from error


def _trace_module(module: nn.Module, inputs: Mapping[str, Tensor], output_names: list[str]) -> bytes:
    import_export_dependency("onnxscript")
    with _suppress_exporter_messages(), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=[_PAIR_AXES if name == "pair_spans" else _TOKEN_AXES for name in inputs],
            opset_version=_OPSET_VERSION,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    # The metadata has stack traces with local paths.
    import_export_dependency("onnx_ir.passes.common").ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto.SerializeToString()


@contextmanager
def _suppress_exporter_messages() -> Iterator[None]:
    """The exporter warns about torchvision and its own internals. `export_model` validates the result instead."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _prepare_replica(model: EncoderRelationModel, *, int8: bool) -> EncoderRelationModel:
    replica = replicate_model(model, _convert_to_cpu_fp32)
    replica.encoder.config._attn_implementation = "eager"
    replace_modules(replica.head, _OnnxLSTM.from_module)
    if replica.encoder.config.model_type == "longformer":
        make_longformer_traceable(replica.encoder)
    if int8:
        quantize_encoder(replica.encoder)
    if sum(tensor.nbytes for tensor in replica.state_dict().values()) >= _MAX_GRAPH_BYTES:
        remedy = "use the model without exporting" if int8 else "set `int8=True`"
        raise BertreError(f"the weights exceed 2 GB, the limit of one ONNX file; {remedy}")
    return replica


def _convert_to_cpu_fp32(tensor: Tensor) -> Tensor:
    converted = tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else tensor.dtype)
    return nn.Parameter(converted, requires_grad=False) if isinstance(tensor, nn.Parameter) else converted


class _StateRecorder:
    """A feature cache that stores nothing but the encoder's last output."""

    states: Tensor

    def get_hidden_states(
        self, input_ids: Tensor, mask: Tensor, encode: Callable[[Tensor, Tensor], Tensor], *, averaged: bool
    ) -> Tensor:
        self.states = encode(input_ids, mask)
        return self.states


class _PairModule(nn.Module):
    """Returns the logits and, for an entity tagger to read, the encoder's output."""

    def __init__(self, model: EncoderRelationModel) -> None:
        super().__init__()
        self.model = model
        self.recorder = model.feature_cache = _StateRecorder()

    def forward(self, input_ids: Tensor, attention_mask: Tensor, pair_spans: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        logits = self.model(input_ids, attention_mask, pair_spans).concatenate_logits()
        return logits if self.model.entity_tagger is None else (logits, self.recorder.states)


class _SpanModule(nn.Module):
    def __init__(self, tagger: nn.Module) -> None:
        super().__init__()
        self.tagger = tagger

    def forward(self, hidden_states: Tensor, boundary_mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.tagger(hidden_states, boundary_mask)[:2]


class _OnnxLSTM(nn.Module):
    """Emits ONNX's LSTM operator, because `torch.export` cannot trace `nn.LSTM` with a data-dependent batch size."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.hidden_size = lstm.hidden_size
        input_weight, hidden_weight, input_bias, hidden_bias = map(self._reorder_gates, lstm.parameters())
        self.input_weight, self.hidden_weight = nn.Buffer(input_weight), nn.Buffer(hidden_weight)
        self.bias = nn.Buffer(torch.cat([input_bias, hidden_bias], dim=1))

    @classmethod
    def from_module(cls, module: nn.Module) -> Self | None:
        """Return None unless `module` is a batch-first LSTM with one layer, one direction and biases."""
        if type(module) is nn.LSTM and module.batch_first and module.bias and len(list(module.parameters())) == 4:
            return cls(module)
        return None

    @staticmethod
    def _reorder_gates(parameter: Tensor) -> Tensor:
        input_gate, forget_gate, cell_gate, output_gate = parameter.detach().chunk(4)
        return torch.cat([input_gate, output_gate, forget_gate, cell_gate])[None]

    def forward(self, states: Tensor) -> tuple[Tensor, None]:
        """[rows, tokens, width] → [rows, tokens, hidden_size]"""
        row_count, token_count, _ = states.shape
        output = torch.onnx.ops.symbolic(
            "LSTM",
            (states.transpose(0, 1), self.input_weight, self.hidden_weight, self.bias),
            {"hidden_size": self.hidden_size},
            dtype=states.dtype,
            shape=(token_count, 1, row_count, self.hidden_size),
        )
        return output.squeeze(1).transpose(0, 1), None

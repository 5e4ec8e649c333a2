"""A model as an ONNX graph, with the same interface as the model that it was exported from."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from transformers import CONFIG_MAPPING, MODEL_MAPPING
from transformers.utils import can_return_tuple

from bertre.decoding.objectives import get_objective
from bertre.decoding.thresholds import DecisionThresholds
from bertre.models.base import RelationModel, RelationOutput
from bertre.models.checkpoints import ENTITY_GRAPH_FILE, GRAPH_FILE
from bertre.models.configuration import RelationConfig
from bertre.runtime.devices import uses_bf16
from bertre.runtime.onnx_graph import OnnxGraph
from bertre.runtime.precision import Precision
from bertre.tasks.concept_candidates import MAX_EVIDENCE_PAIRS
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike
from bertre.utils.pretrained import MODEL_TYPE_PREFIX, find_file

# Bounds the memory of a concept-level head's attention. It is high because each part encodes the document again.
_MAX_SLOT_TOKEN_PRODUCT = 2**22


class ExportedConfig(RelationConfig):
    """The config of an export.

    Args:
        source_architecture: The architecture of the source model.
        encoder_name: The source model's `encoder_name`.
        freeze_encoder: The source model's `freeze_encoder`.
        is_padding_sensitive: The source model's `is_padding_sensitive`.
        temperature: The source model's `temperature`, which is a constant in the graph.
        decision_thresholds: The source model's `decision_thresholds`.
        int8: Whether the encoder's weights are quantized.
        activation_group: With `int8`, the number of a token's activations that share a scale in OpenVINO.
        integer_matmul: With `int8`, whether ONNX Runtime multiplies in integers on an x86 CPU without VNNI. Otherwise
            such a CPU expands the weights to fp32.
    """

    model_type = f"{MODEL_TYPE_PREFIX}exported"

    source_architecture: str | None = None
    encoder_name: str | None = None
    freeze_encoder: bool = False
    is_padding_sensitive: bool = False
    temperature: float = 1.0
    decision_thresholds: DecisionThresholds | None = None
    int8: bool = False
    activation_group: int = 128
    integer_matmul: bool = False


class ExportedForRelationClassification(RelationModel):
    """An ONNX graph that runs on the CPU. It has no PyTorch parameters. `export_model` creates one.

    Args:
        config: The export's config.
    """

    config_class = ExportedConfig
    input_modalities = "text"  # This and `can_generate` are read by `Pipeline.__repr__`.

    def __init__(self, config: ExportedConfig) -> None:
        super().__init__()
        self.config = config
        self.graphs: dict[str, OnnxGraph] = {}

    @classmethod
    def _from_config(cls, config: ExportedConfig, **_: object) -> Self:
        """Implement `AutoModel.from_config`, which builds the members of an ensemble."""
        return cls(config)

    @classmethod
    def can_generate(cls) -> bool:
        return False

    @property
    def citation(self) -> str:  # type: ignore[override]
        model_type = f"{MODEL_TYPE_PREFIX}{self.config.source_architecture}"
        return MODEL_MAPPING[CONFIG_MAPPING[model_type]].citation if model_type in CONFIG_MAPPING else ""

    def set_graph(self, content: bytes, name: str = GRAPH_FILE) -> None:
        """Use the serialized ONNX model `content` as the file `name`."""
        config = self.config
        self.graphs[name] = OnnxGraph(content, config.activation_group if config.int8 else 0, config.integer_matmul)

    def save_assets(self, directory: Path) -> None:
        super().save_assets(directory)
        for name, graph in self.graphs.items():
            (directory / name).write_bytes(graph.content)

    def load_assets(self, name_or_path: PathLike, options: dict[str, Any]) -> None:
        super().load_assets(name_or_path, options)
        for name in (GRAPH_FILE, ENTITY_GRAPH_FILE) if self.processor.entity_task else (GRAPH_FILE,):
            if (file := find_file(name_or_path, name, **options)) is None:
                raise BertreError(f"{name_or_path} has no {name}; export the model again")
            self.set_graph(file.read_bytes(), name)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        pair_spans: Tensor | None = None,
        labels: Tensor | None = None,
        precision: Precision = "fp32",
        boundary_mask: Tensor | None = None,
    ) -> RelationOutput:
        """Score pairs or entity spans, given the same tensors as the source model."""
        inputs, bf16 = {"input_ids": input_ids, "attention_mask": attention_mask}, uses_bf16(precision, self.device)

        def run_graph(name: str, **tensors: Tensor) -> list[Tensor]:
            outputs = self.graphs[name].compute_outputs(tensors, bf16=bf16)
            return [torch.from_numpy(output).to(input_ids.device) for output in outputs]

        if pair_spans is not None:
            schema, slot_count, parts = self.processor.schema, pair_spans.shape[1], []
            size = max(_MAX_SLOT_TOKEN_PRODUCT // input_ids.numel(), 1) if schema.level == "concept" else slot_count
            for start in range(0, slot_count, size):
                overlap = min(start, MAX_EVIDENCE_PAIRS)  # A concept pair's slot pools the slots before it.
                part = pair_spans[:, start - overlap : start + size]
                parts.append(run_graph(GRAPH_FILE, **inputs, pair_spans=part)[0][:, overlap:])
            return RelationOutput.from_logits(torch.cat(parts, dim=1), labels, objective=get_objective(schema))
        if boundary_mask is None or ENTITY_GRAPH_FILE not in self.graphs:
            raise BertreError("`forward` needs `pair_spans`, or `boundary_mask` if the model predicts entities")
        # The encoder is only in the graph for pairs, which needs at least one pair in a batch.
        placeholder_spans = input_ids.new_zeros(len(input_ids), 1, 4)
        placeholder_spans[0, 0, 1::2] = 1
        _, states = run_graph(GRAPH_FILE, **inputs, pair_spans=placeholder_spans)
        spans, logits = run_graph(ENTITY_GRAPH_FILE, hidden_states=states, boundary_mask=boundary_mask)
        return RelationOutput(logits=logits, spans=spans)

"""The registry of architectures, and the auto class that selects among them."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from transformers import AutoConfig, AutoModel, AutoProcessor, SequenceFeatureExtractor
from transformers.models.auto.auto_factory import _BaseAutoModelClass, _LazyAutoMapping
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

from bertre.formats import Source
from bertre.models.architectures.bilstm import BertBiLSTMForRelationClassification
from bertre.models.architectures.bilstm_mcnn_linear import BertBiLSTMMCNNLinearForRelationClassification
from bertre.models.architectures.bilstm_mcnn_parallel import BertBiLSTMMCNNParallelForRelationClassification
from bertre.models.architectures.entity_start import BertEntityStartForRelationClassification
from bertre.models.architectures.mcnn import BertMCNNForRelationClassification
from bertre.models.architectures.mlp import BertMLPForRelationClassification
from bertre.models.architectures.one_pass import BertOnePassForRelationClassification
from bertre.models.architectures.rbert import RBertForRelationClassification
from bertre.models.architectures.segmcnn import BertSegMCNNForRelationClassification
from bertre.models.base import RelationModel
from bertre.models.checkpoints import is_plain_encoder, validate_checkpoint
from bertre.models.encoder_model import EncoderRelationModel
from bertre.models.ensemble import EnsembleForRelationClassification
from bertre.models.ensemble_processor import EnsembleProcessor
from bertre.models.exported import ExportedForRelationClassification
from bertre.processing.encoder_files import find_saved_architecture
from bertre.processing.processor import RelationProcessor
from bertre.processing.tokenizer_interface import TokenizerInterface
from bertre.tasks.protocol import Protocol
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import PathLike
from bertre.utils.pretrained import select_hub_options

ARCHITECTURES: dict[str, type[EncoderRelationModel]] = {}


class AutoModelForRelationClassification(_BaseAutoModelClass):
    """Creates or loads a model of any architecture.

    Example:
        >>> from bertre import AutoModelForRelationClassification
        >>> AutoModelForRelationClassification.from_encoder("encoder", "train.jsonl").config.architecture
        'one-pass'
        >>> AutoModelForRelationClassification.from_pretrained("model").processor.schema.labels
        ['no_relation', 'ACTIVATES', 'INHIBITS']
    """

    _model_mapping = _LazyAutoMapping(CONFIG_MAPPING_NAMES, OrderedDict())

    @classmethod
    def from_encoder(
        cls,
        encoder: PathLike,
        documents: Source | None = None,
        *,
        architecture: str | None = None,
        processor: RelationProcessor | None = None,
        encoder_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> EncoderRelationModel:
        """Create a model to train: a new head on a pretrained encoder, or the continuation of a bertre model.

        Args:
            encoder: The directory or Hub id of a pretrained encoder, or of a bertre model to continue from.
            documents: The training documents, which define the task. Pass these or `processor`.
            architecture: A registered name. The default is the bertre model's own; for a plain encoder it is
                "one-pass" if pairs are generated and "segmcnn" if they are given.
            processor: The result of `RelationProcessor.from_encoder`, to choose the schema, markers or length.
            encoder_options: Passed to the encoder's `from_pretrained`, such as `revision`.
            **options: `allow_pickle`, and fields of the architecture's config such as `freeze_encoder`.

        Returns:
            The model, in training mode.
        """
        hub_options = select_hub_options(encoder_options or {})
        if processor is None:
            if documents is None:
                raise BertreError("from_encoder needs `documents` or `processor` to define the labels")
            processor = RelationProcessor.from_encoder(encoder, documents, **hub_options)
        model_class = get_architecture_class(
            select_architecture(encoder, architecture, processor.protocol, **hub_options)
        )
        return model_class.from_encoder(encoder, processor=processor, encoder_options=encoder_options, **options)

    @classmethod
    def from_pretrained(cls, name_or_path: PathLike, *args: Any, **options: Any) -> RelationModel:
        """Load a saved model, ensemble or export with its processor, or create a model on a plain encoder.

        Args:
            name_or_path: A directory or a Hub id.
            *args: Passed to the model's constructor.
            **options: The options of transformers' `from_pretrained`, such as `revision`, `token` and `dtype`.
                For a plain encoder, also `architecture` and those of `RelationModel.from_pretrained`.

        Returns:
            The model, in evaluation mode.
        """
        if is_plain_encoder(name_or_path, **options):
            protocol, hub_options = Protocol(options.get("candidates") or "all"), select_hub_options(options)
            architecture = select_architecture(name_or_path, options.pop("architecture", None), protocol, **hub_options)
            return get_architecture_class(architecture).from_pretrained(name_or_path, *args, **options)
        validate_checkpoint(name_or_path, **options)
        return super().from_pretrained(name_or_path, *args, **{"trust_remote_code": False} | options)


def get_architecture_class(name: str) -> type[EncoderRelationModel]:
    if name not in ARCHITECTURES:
        raise BertreError(f"`architecture` must be one of {format_names(ARCHITECTURES)}, got {name}")
    return ARCHITECTURES[name]


def select_architecture(encoder: PathLike, architecture: str | None, protocol: Protocol, **hub_options: Any) -> str:
    """Return `architecture`, or that of `encoder` if it is a bertre model, or the default for `protocol`."""
    default = "one-pass" if protocol.candidates == "all" else "segmcnn"
    return architecture or find_saved_architecture(encoder, **hub_options) or default


def register_model(model_class: type[RelationModel]) -> None:
    """Add a model to the auto classes and, if it is an encoder with a head, to `ARCHITECTURES`."""
    config_class = model_class.config_class
    AutoConfig.register(config_class.model_type, config_class)
    AutoModel.register(config_class, model_class)
    AutoModelForRelationClassification.register(config_class, model_class)
    is_ensemble = issubclass(model_class, EnsembleForRelationClassification)
    AutoProcessor.register(config_class, EnsembleProcessor if is_ensemble else RelationProcessor)
    if issubclass(model_class, EncoderRelationModel):
        ARCHITECTURES[model_class.get_architecture_name()] = model_class


# `Trainer` collates with the `pad` of its `processing_class` only if that is a tokenizer or has this base. The class
# statement cannot name it, because importing transformers imports this module, and with it the processor.
TokenizerInterface.__bases__ += (SequenceFeatureExtractor,)

register_model(BertMLPForRelationClassification)
register_model(BertBiLSTMForRelationClassification)
register_model(BertMCNNForRelationClassification)
register_model(BertBiLSTMMCNNLinearForRelationClassification)
register_model(BertBiLSTMMCNNParallelForRelationClassification)
register_model(BertSegMCNNForRelationClassification)
register_model(RBertForRelationClassification)
register_model(BertEntityStartForRelationClassification)
register_model(BertOnePassForRelationClassification)
register_model(EnsembleForRelationClassification)
register_model(ExportedForRelationClassification)

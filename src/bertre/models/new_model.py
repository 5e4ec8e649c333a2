"""`from_pretrained` on a plain encoder, which creates a model from labels as it does elsewhere in transformers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from inspect import Parameter, signature
from typing import Any, Literal

from torch import nn

from bertre.models.configuration import RelationConfig
from bertre.processing.provisional import ProvisionalProcessor
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike
from bertre.utils.pretrained import select_hub_options
from bertre.utils.validation import PositiveInt, validate_value

_ProblemType = Literal["single_label_classification", "multi_label_classification"]


def create_model(
    from_encoder: Callable[..., nn.Module], config_class: type[RelationConfig], encoder: PathLike, **options: Any
) -> nn.Module:
    """Pass each of `from_pretrained`'s `options` to the processor, the architecture's config or the encoder."""

    def pop_options(names: Iterable[str]) -> dict[str, Any]:
        return {name: options.pop(name) for name in names if name in options}

    config_fields = [item for item in fields(config_class) if item.name not in RelationConfig.__dataclass_fields__]
    if isinstance(config := options.get("config"), RelationConfig):
        changed_names = (
            item.name for item in config_fields if getattr(config, item.name, item.default) != item.default
        )
        options = {name: getattr(config, name) for name in changed_names if name != "encoder_config"} | options
        del options["config"]
    if (dropout := options.pop("classifier_dropout", None)) is not None:
        options["dropout"] = dropout
    problem_type = options.pop("problem_type", None) or getattr(config, "problem_type", None)
    validate_value("problem_type", problem_type, _ProblemType | None)
    if problem_type == "multi_label_classification":
        options["multi_label"] = True
    labels = _get_labels(encoder, config, **pop_options(("id2label", "label2id", "num_labels")))
    parameters = signature(ProvisionalProcessor.from_encoder).parameters.values()
    processor_names = [item.name for item in parameters if item.kind is Parameter.KEYWORD_ONLY]
    processor_options = pop_options([*processor_names, "negative_label", "symmetric"])
    processor = ProvisionalProcessor.from_labels(encoder, labels, **processor_options, **select_hub_options(options))
    model_options = pop_options([*(item.name for item in config_fields), "allow_pickle"])
    model = from_encoder(encoder, processor=processor, encoder_options=options, **model_options)
    weight = next(model.get_submodule("encoder").parameters())
    return model.to(weight.device, weight.dtype).eval()


def _get_labels(
    encoder: PathLike,
    config: object,
    id2label: Mapping[int | str, str] | None = None,
    label2id: Mapping[str, int] | None = None,
    num_labels: int | None = None,
) -> list[str]:
    validate_value("num_labels", num_labels, PositiveInt | None)
    id2label = (
        id2label
        or {index: label for label, index in (label2id or {}).items()}
        or {index: f"LABEL_{index}" for index in range(num_labels or 0)}
        or getattr(config, "id2label", None)
    )
    if not id2label:
        raise BertreError(f"{encoder} contains no finished bertre model; to create one on it, pass `id2label`")
    labels_by_index = {str(index): label for index, label in id2label.items()} if isinstance(id2label, Mapping) else {}
    labels = [labels_by_index.get(str(index)) for index in range(len(id2label))]
    if not all(isinstance(label, str) for label in labels):
        raise BertreError(f"`id2label` must map 0 to {len(labels) - 1} to strings, got {id2label!r:.80}")
    expected_label2id = {str(label): index for index, label in enumerate(labels)}
    if num_labels not in (None, len(labels)) or label2id not in (None, expected_label2id):
        raise BertreError(f"`num_labels` or `label2id` contradicts `id2label` ({id2label!r:.80}); pass only `id2label`")
    return list(map(str, labels))

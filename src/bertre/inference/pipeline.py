"""The `relation-classification` pipeline."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from torch.utils.data import Dataset as TorchDataset
from transformers import AutoModel, Pipeline
from transformers.pipelines import PIPELINE_REGISTRY

from bertre.data.documents import Document
from bertre.formats import ReadOptions, read_records
from bertre.inference.options import DecodingOptions, EntityOptions, ScoringOptions
from bertre.inference.pipeline_output import Relations, select_top_labels
from bertre.models.base import RelationModel
from bertre.processing.dataset_batches import convert_to_dataset, is_column_batch
from bertre.processing.processor import RelationProcessor
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike
from bertre.utils.validation import PositiveInt, validate_settings

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

    from bertre.inference.ner import EntityFinder
    from bertre.inference.predictor import Predictor

# `transformers.pipeline` has already applied these to the model, or `Pipeline.__init__` applies them.
_LOADING_OPTIONS = ("task", "device", "dtype", "torch_dtype", "local_files_only")
# Options of transformers' pipelines that request what this one does anyway.
_REDUNDANT_OPTIONS = (("framework", "pt"), ("num_workers", 0), ("truncation", True), ("padding", True))
_MAX_CACHED_PREDICTORS = 4


@dataclass(kw_only=True)
class _PipelineOptions(ScoringOptions, DecodingOptions, EntityOptions):
    type_map: dict[str, str] = field(default_factory=dict)
    column_map: dict[str, str] = field(default_factory=dict)
    top_k: PositiveInt | None = None


class RelationClassificationPipeline(Pipeline):
    """The pipeline that `transformers.pipeline("relation-classification", …)` creates once `bertre` is imported.

    Args:
        model: A bertre model, ensemble or export.
        **options: `device`, and defaults for the options of a call.

    Example:
        >>> import bertre
        >>> from transformers import pipeline
        >>> classify = pipeline("relation-classification", model="model")
        >>> [relation] = classify("<e1>aspirin</e1> inhibits <e2>cox1</e2>.")
        >>> relation["head"]["text"], relation["tail"]["text"]
        ('aspirin', 'cox1')
    """

    # The model carries its own processor.
    _load_tokenizer = _load_processor = _load_feature_extractor = _load_image_processor = _load_video_processor = False

    def __init__(self, model: RelationModel, **options: Any) -> None:
        if not isinstance(model, RelationModel):
            raise BertreError(f"`model` must be a bertre model, got {type(model).__name__}; train one with bertre")
        loading_options = {name: options.pop(name) for name in _LOADING_OPTIONS if name in options}
        for name in ("tokenizer", "processor"):
            _validate_processor(name, options.pop(name, None), model)
        self._defaults = _validate_options(options)
        super().__init__(model, **loading_options)
        self.processor, self.tokenizer = model.processor, getattr(model.processor, "tokenizer", None)
        self._cached_predictors: list[Predictor] = []
        self._cached_entity_finder: tuple[object, EntityFinder] | None = None

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """Predict relations. Pairs are batched across documents, so pass many inputs in one call.

        Args:
            inputs: Raw text, a marked sentence or a document, or an iterable of them. A string is never a path.
            **options: `precision`, `batch_size`, `entities`, `candidates`, `max_sentence_distance` and
                `concept_map`, as for `Predictor`; `threshold` and `probabilities`, as for `Predictor.predict`;
                `type_map` and `column_map`, as for `ReadOptions`; `ner` and `allow_pickle`, as for `predict_corpus`;
                and `top_k`, which returns each pair once for each of its `top_k` most probable labels, or of all
                labels if it is None.

        Returns:
            A list of relations, each with `head`, `tail`, `label`, `score` and any `attributes`. At concept level,
            `head` and `tail` are concept ids, and `evidence` has the mention pairs. Several inputs give a list of
            those lists, and an iterator gives an iterator.
        """
        if is_column_batch(inputs):
            inputs = convert_to_dataset(inputs, self.model.processor.schema)
        elif isinstance(inputs, TorchDataset) and not isinstance(inputs, Iterable):  # Such as `KeyDataset`.
            inputs = map(inputs.__getitem__, range(len(inputs)))  # type: ignore[arg-type]
        is_single = isinstance(inputs, str | Mapping | Document)
        results = self._predict([inputs] if is_single else inputs, self._resolve_options(options))
        if isinstance(inputs, Iterator):
            return results
        return list(results)[0] if is_single else list(results)

    def validate_inputs(self, inputs: Any, **options: Any) -> tuple[list[Document], int]:
        """Raise any error that a call would, without scoring a pair.

        Args:
            inputs: As for a call.
            **options: As for a call.

        Returns:
            The documents, which a call with the same `options` accepts, and the number of their candidate pairs.
        """
        resolved = self._resolve_options(options)
        documents = list(read_records(inputs, ReadOptions(column_map=resolved.column_map)))
        reading = ReadOptions(type_map=resolved.type_map)
        pair_count = self._get_predictor(resolved).validate_documents(
            list(read_records(documents, reading)), reading, entity_finder=self._get_entity_finder(resolved)
        )
        return documents, pair_count

    def save_pretrained(self, save_directory: PathLike, **options: Any) -> None:
        """Save the model.

        Args:
            save_directory: The output directory.
            **options: As for the model's `save_pretrained`.
        """
        self.model.save_pretrained(save_directory, **options)

    def push_to_hub(self, repo_id: str, **options: Any) -> CommitInfo:
        """Upload the model.

        Args:
            repo_id: The Hub repository.
            **options: As for the model's `push_to_hub`.

        Returns:
            The commit.
        """
        return self.model.push_to_hub(repo_id, **options)

    def _resolve_options(self, options: Mapping[str, Any]) -> _PipelineOptions:
        return _PipelineOptions(**self._defaults | _validate_options(options))

    def _predict(self, inputs: Iterable[Any], options: _PipelineOptions) -> Iterator[Relations]:
        reading = ReadOptions(type_map=options.type_map, column_map=options.column_map)
        predictor = self._get_predictor(options)
        chunks = predictor.predict_chunks(
            read_records(inputs, reading),
            replace(options, threshold=0.0, probabilities=True) if options.top_k else options,
            reading,
            entity_finder=self._get_entity_finder(options),
            keep_given_negatives=True,
        )
        for document in chain.from_iterable(chunks):
            if options.top_k:
                document = select_top_labels(document, options.top_k, predictor.schema.negative_label, options)
            yield Relations(document)

    def _get_predictor(self, options: _PipelineOptions) -> Predictor:
        # The import of transformers triggers this module's, possibly from inside the predictor's own imports.
        from bertre.inference.predictor import Predictor

        settings = {item.name: getattr(options, item.name) for item in fields(ScoringOptions)}
        predictors = [predictor for predictor in self._cached_predictors if predictor.model is self.model]
        if predictor := next((item for item in predictors if item.options == ScoringOptions(**settings)), None):
            return predictor
        predictor = Predictor(self.model, **settings)
        self._cached_predictors = [predictor, *predictors][:_MAX_CACHED_PREDICTORS]
        return predictor

    def _get_entity_finder(self, options: _PipelineOptions) -> EntityFinder | None:
        from bertre.inference.ner import EntityFinder

        if options.ner is None:
            return None
        key, cached = (options.ner, options.precision), self._cached_entity_finder
        if cached is None or cached[0] != key:
            finder = EntityFinder(options.ner, precision=options.precision, allow_pickle=options.allow_pickle)
            cached = self._cached_entity_finder = key, finder
        return cached[1]

    # `Pipeline` requires these steps and batches item by item. A call bypasses them to sort pairs across documents.
    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        return {}, {}, {}

    def preprocess(self, inputs: Any) -> Any:
        return inputs

    def _forward(self, inputs: Any) -> Any:
        return self(inputs)

    def postprocess(self, outputs: Any) -> Any:
        return outputs


def _validate_processor(name: str, value: object, model: RelationModel) -> None:
    """Raise an error unless `value`, a tokenizer, a processor or their location, is the model's own."""
    if value is None or value == model.config.name_or_path:
        return
    processors = [member.processor for member, _ in model.get_weighted_members()]
    if hasattr(value, "get_vocab"):
        is_own = any(value.get_vocab() == processor.tokenizer.get_vocab() for processor in processors)
    else:
        given = [item.to_dict() for item in getattr(value, "members", [value]) if isinstance(item, RelationProcessor)]
        is_own = given == [processor.to_dict() for processor in processors]
    if not is_own:
        raise BertreError(f"`{name}` differs from the model's own, which the pipeline always uses; omit it")


def _validate_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are not None. As in transformers, `top_k=None` requests every label."""
    all_labels = {"top_k": sys.maxsize} if "top_k" in options else {}
    options = all_labels | {
        name: value for name, value in options.items() if value is not None and (name, value) not in _REDUNDANT_OPTIONS
    }
    validate_settings(_PipelineOptions, options, "the pipeline")
    return options


PIPELINE_REGISTRY.register_pipeline(
    "relation-classification", pipeline_class=RelationClassificationPipeline, pt_model=AutoModel, type="text"
)

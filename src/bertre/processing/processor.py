"""`RelationProcessor`: the settings and the interface of the conversion from documents to tensors."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from bertre.data.sentences import validate_language
from bertre.formats import Source, read_documents
from bertre.processing.collation import AnySequence, collate_sequences
from bertre.processing.concept_features import encode_concept_candidates
from bertre.processing.encoder_files import find_saved_architecture
from bertre.processing.entity_features import EntityFeatureBuilder
from bertre.processing.examples import Example, add_entity_padding, build_entity_examples, build_examples
from bertre.processing.features import Encoding, FeatureBuilder
from bertre.processing.markers import STYLES, MarkerStyle, MarkerToken, get_default_style, get_roles, list_marker_tokens
from bertre.processing.normalization import is_vietnamese, sample_words
from bertre.processing.task_extension import extend_schema
from bertre.processing.tokenization import (
    SegmentTokenizer,
    load_encoder_tokenizer,
    load_saved_tokenizer,
    validate_accents_kept,
)
from bertre.processing.tokenizer_interface import TokenizerInterface, convert_dataset_row
from bertre.tasks.candidates import Candidates, find_candidates
from bertre.tasks.definition import (
    SchemaSource,
    define_task,
    load_schema_fields,
    validate_level,
    validate_level_options,
)
from bertre.tasks.entities import EntityMode, EntityTask, define_entity_task
from bertre.tasks.protocol import CandidateMode, Protocol
from bertre.tasks.schema import Level, Schema
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike, read_json, write_json
from bertre.utils.pretrained import FORMAT_VERSION, PROCESSOR_FILE, check_format_version, find_file, select_hub_options
from bertre.utils.validation import validate_value

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedTokenizerBase

DEFAULT_MAX_LENGTH = 256
DEFAULT_CONCEPT_MAX_LENGTH = 512

SequenceLength = Annotated[int, Meta(ge=16)]


class RelationProcessor(TokenizerInterface):
    """Converts documents to model inputs. It is saved with its model, is thread-safe, and can be pickled.

    Args:
        tokenizer: The encoder's tokenizer.
        schema: The labels and entity types.
        protocol: How candidate pairs are chosen.
        marker_style: The markers around entities. None selects the architecture's default.
        max_length: The maximum number of tokens in a sequence. Longer text is windowed around each pair.
        mark_all_entities: Whether one sequence marks all entities of a sentence. The architecture sets it.
        end_token: Whether a sequence ends with the tokenizer's end token, such as [SEP].
        normalize_vietnamese: Whether to give Vietnamese tone marks one placement.
        entity_task: The entities that the model predicts, or None if they are always given.

    Example:
        >>> from bertre import RelationProcessor
        >>> processor = RelationProcessor.from_encoder("encoder", "train.jsonl", marker_style="pham")
        >>> processor.schema.labels
        ['no_relation', 'ACTIVATES', 'INHIBITS']
        >>> list(processor("<e1>aspirin</e1> inhibits <e2>cox1</e2>"))
        ['input_ids', 'attention_mask', 'pair_spans']
    """

    model_input_names = ["input_ids", "attention_mask", "pair_spans"]

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        schema: Schema,
        protocol: Protocol,
        *,
        marker_style: MarkerStyle | None = None,
        max_length: int = DEFAULT_MAX_LENGTH,
        mark_all_entities: bool = False,
        end_token: bool = True,
        normalize_vietnamese: bool = False,
        entity_task: EntityTask | None = None,
    ) -> None:
        if entity_task is not None and protocol.candidates != "all":
            raise BertreError(
                '`entities="predicted"` needs `candidates="all"`: predicted entities have no given pairs; '
                'set `entities="given"`'
            )
        validate_value("marker_style", marker_style, MarkerStyle | None)
        validate_value("max_length", max_length, SequenceLength)
        self.schema, self.protocol, self.entity_task = schema, protocol, entity_task
        self.marker_style, self.max_length = marker_style, max_length
        self.mark_all_entities, self.end_token = mark_all_entities, end_token
        self._segment_tokenizer = SegmentTokenizer(tokenizer, normalize_vietnamese=normalize_vietnamese)
        # `marker_style` and `max_length` as given, once the processor belongs to a model.
        self._requested_settings: tuple[MarkerStyle | None, int] | None = None

    @classmethod
    def from_encoder(
        cls,
        encoder: PathLike,
        documents: Source,
        *,
        schema: SchemaSource = None,
        level: Level | None = None,
        multi_label: bool | None = None,
        candidates: CandidateMode | None = None,
        max_sentence_distance: int | None = None,
        language: str | None = None,
        marker_style: MarkerStyle | None = None,
        max_length: int | None = None,
        end_token: bool | None = None,
        entities: EntityMode | None = None,
        allow_accent_stripping: bool = False,
        **options: Any,
    ) -> RelationProcessor:
        """Create the processor for training on `documents`.

        If `encoder` is a bertre model, every setting defaults to that model's, and its schema is extended with the
        new labels, entity types and argument types.

        Args:
            encoder: The directory or Hub id of a pretrained encoder, or of a bertre model to continue from.
            documents: The training documents.
            schema: A `Schema`, a mapping of its fields, a JSON file or a built-in name. Other fields are inferred.
            level: See `Schema`. By default it is inferred.
            multi_label: See `Schema`. By default it is inferred.
            candidates: See `Protocol`. By default it is inferred.
            max_sentence_distance: See `Protocol`. The default is 0.
            language: See `Protocol`. The default is "en".
            marker_style: The markers around entities. The default depends on the architecture.
            max_length: The maximum number of tokens in a sequence. The default is 256, or 512 at concept level.
            end_token: Whether a sequence ends with the tokenizer's end token. The default is True.
            entities: `"predicted"` also trains the model to find entities. The default is `"given"`.
            allow_accent_stripping: Accept accented text although the tokenizer removes accents.
            **options: Passed to `AutoTokenizer.from_pretrained`, such as `revision` and `token`.

        Returns:
            A processor for a model's `from_encoder`.
        """
        validate_value("entities", entities, EntityMode | None)
        documents = list(read_documents(documents))
        words = sample_words(documents)
        schema = load_schema_fields(schema) | _drop_none_values(level=level, multi_label=multi_label)
        protocol_fields = _drop_none_values(
            candidates=candidates, max_sentence_distance=max_sentence_distance, language=language
        )
        settings = _drop_none_values(marker_style=marker_style, max_length=max_length, end_token=end_token)
        if find_saved_architecture(encoder, **options) is None:
            task = define_task(documents, schema, **protocol_fields)
            if task[0].level == "concept":
                settings.setdefault("max_length", DEFAULT_CONCEPT_MAX_LENGTH)
            vietnamese = task[1].language.partition("-")[0] == "vi" or is_vietnamese(words)
            settings["entity_task"] = define_entity_task(documents) if entities == "predicted" else None
            processor = cls(
                load_encoder_tokenizer(encoder, options), *task, normalize_vietnamese=vietnamese, **settings
            )
        else:
            if language is not None:
                validate_language(language)
            saved = cls.from_pretrained(encoder, **options)
            protocol = replace(saved.protocol, **protocol_fields)
            extended_schema = extend_schema(saved.schema, documents, schema, protocol)
            if entities == "predicted" or (entities is None and saved.entity_task is not None):
                settings["entity_task"] = define_entity_task(documents, saved.entity_task)
            processor = cls(saved.tokenizer, extended_schema, protocol, **saved._get_settings() | settings)
        validate_level_options(processor.schema, candidates, max_sentence_distance)
        validate_level(documents, processor.schema, "train on")
        if not allow_accent_stripping:
            validate_accents_kept(processor._segment_tokenizer, words, encoder)
        return processor

    @classmethod
    def from_pretrained(cls, name_or_path: PathLike, **options: Any) -> RelationProcessor:
        """Load a saved processor.

        Args:
            name_or_path: The directory or Hub id of a bertre model.
            **options: Hub options, such as `revision` and `token`.

        Returns:
            The processor.
        """
        hub_options = select_hub_options(options)
        if (path := find_file(name_or_path, PROCESSOR_FILE, **hub_options)) is None:
            raise BertreError(f"{name_or_path} has no {PROCESSOR_FILE}, so it is not a complete bertre checkpoint")
        settings = read_json(path)
        check_format_version(settings.pop("format_version"))
        if overrides := options.keys() & settings.keys():
            raise BertreError(f"a saved processor's `{min(overrides)}` cannot be overridden; set it in `from_encoder`")
        settings.setdefault("normalize_vietnamese", True)  # Formats 1 and 2 applied it to every language.
        schema, protocol = Schema(**settings.pop("schema")), Protocol(**settings.pop("protocol"))
        if "entity_task" in settings:
            settings["entity_task"] = EntityTask(**settings["entity_task"])
        processor = cls(load_saved_tokenizer(name_or_path, hub_options), schema, protocol, **settings)
        processor._requested_settings = processor.marker_style, processor.max_length
        return processor

    def save_pretrained(self, save_directory: PathLike) -> None:
        """Write the tokenizer's files and `relation_processor.json`.

        Args:
            save_directory: The directory to write to.
        """
        self.tokenizer._set_processor_class("RelationProcessor")  # `AutoProcessor` reads it if there is no config.
        self.tokenizer.save_pretrained(save_directory)
        write_json(Path(save_directory, PROCESSOR_FILE), self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """Serialize everything except the tokenizer.

        Returns:
            The content of `relation_processor.json`.
        """
        task = {"protocol": asdict(self.protocol), "schema": self.schema.to_dict()}
        if self.entity_task is not None:
            task["entity_task"] = asdict(self.entity_task)
        return {"format_version": FORMAT_VERSION} | self._get_settings() | task

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        """The encoder's tokenizer, with the marker tokens added."""
        return self._segment_tokenizer.tokenizer

    @property
    def has_typed_markers(self) -> bool:
        """Whether the markers show entity types to the encoder."""
        return STYLES[self._resolved_style].is_typed and bool(self.schema.entity_types)

    @property
    def marker_tokens(self) -> dict[str, MarkerToken]:
        """The tokens that the markers add to the encoder's vocabulary."""
        return list_marker_tokens(self._resolved_style, get_roles(self.mark_all_entities), self.schema.entity_types)

    def bind_to_model(self, *, mark_all_entities: bool, max_positions: int | None) -> RelationProcessor:
        """Resolve the marker style and length for a model, and add the marker tokens. `from_encoder` calls this.

        Args:
            mark_all_entities: Whether the architecture reads all pairs of a sentence from one sequence.
            max_positions: The encoder's maximum sequence length, if it has one.

        Returns:
            This processor, or a copy if it already belongs to a model.
        """
        if self.schema.level == "concept" and not mark_all_entities:
            raise BertreError(
                '`level="concept"` needs `architecture="one-pass"`, which reads all pairs of a document at once'
            )
        processor = self if self._requested_settings is None else deepcopy(self)
        processor._requested_settings = self._requested_settings or (self.marker_style, self.max_length)
        marker_style, max_length = processor._requested_settings
        processor.mark_all_entities = mark_all_entities
        processor.marker_style = marker_style or get_default_style(mark_all_entities)
        processor.max_length = min(max_length, max_positions or max_length)
        processor.tokenizer.add_tokens(list(processor.marker_tokens), special_tokens=True)
        return processor

    def get_marker_initializer_ids(self) -> dict[int, list[int]]:
        """Find the ordinary tokens whose embeddings initialize the marker tokens.

        Returns:
            The ids of those tokens, by marker token id.
        """
        initializers = {token: marker.initializer for token, marker in self.marker_tokens.items()}
        token_ids = self._segment_tokenizer.tokenize_segments(initializers.values())
        return {self.tokenizer.convert_tokens_to_ids(token): token_ids[text] for token, text in initializers.items()}

    def get_untyped_marker_ids(self) -> list[int]:
        """Tokenize the marker that opens a head entity without a type.

        Returns:
            The marker's token ids.
        """
        style = STYLES[self._resolved_style]
        marker, _ = style.format_markers(get_roles(self.mark_all_entities)[0], None)
        return self._segment_tokenizer.tokenize_marker(marker, is_added_token=style.adds_tokens)

    def encode(self, batch: Sequence[Candidates]) -> list[Encoding]:
        """Encode candidate pairs.

        Args:
            batch: The candidates of each document.

        Returns:
            The sequences. Their `pair_ids` number the pairs consecutively across the documents.
        """
        builder = FeatureBuilder(
            tokenizer=self._segment_tokenizer,
            schema=self.schema,
            protocol=self.protocol,
            marker_style=self._resolved_style,
            max_length=self.max_length,
            mark_all_entities=self.mark_all_entities,
            end_token=self.end_token,
        )
        if self.schema.level == "concept":
            return encode_concept_candidates(builder, batch)
        return builder.encode_candidates(batch)

    def create_entity_feature_builder(self) -> EntityFeatureBuilder:
        """Create the encoder of unmarked sentences, for a processor that has an `entity_task`.

        Returns:
            The builder. `collate` accepts its encodings.
        """
        if self.entity_task is None:
            raise BertreError('this model does not predict entities; train one with `entities="predicted"`')
        return EntityFeatureBuilder(
            tokenizer=self._segment_tokenizer,
            task=self.entity_task,
            language=self.protocol.language,
            max_length=self.max_length,
            end_token=self.end_token,
        )

    def examples(
        self,
        documents: Source,
        *,
        negative_rate: float = 1.0,
        max_relations_per_sentence: int | None = None,
        seed: int = 0,
        include_entities: bool = True,
    ) -> list[Example]:
        """Build a training dataset. Unlabelled documents contribute nothing.

        Args:
            documents: The training documents.
            negative_rate: The fraction of negative pairs to keep.
            max_relations_per_sentence: Omit sentences with more gold relations than this.
            seed: The seed for sampling negative pairs.
            include_entities: Whether to add the unmarked sentences on which a model learns to predict entities.

        Returns:
            One example for each sequence, with a label for each of its pairs, to be passed to `collate`.
        """
        labelled = [item for item in read_documents(documents) if item.relations is not None or item.concept_level]
        validate_level(labelled, self.schema, "train on")
        examples = build_examples(
            labelled,
            self.schema,
            self.protocol,
            self.encode,
            negative_rate=negative_rate,
            max_relations_per_sentence=max_relations_per_sentence,
            seed=seed,
        )
        if self.entity_task is None:
            return examples
        entity_examples = build_entity_examples(labelled * include_entities, self.create_entity_feature_builder())
        return [*map(add_entity_padding, examples), *entity_examples]

    def collate(self, examples: Sequence[AnySequence], *, marker_mask: bool = False) -> dict[str, Tensor]:
        """Pad examples or encodings into one batch. Padding pairs have zero spans and the label -100.

        Args:
            examples: Items from `examples` or `encode`.
            marker_mask: Add "marker_mask" [batch, tokens], which entity masking needs and `forward` does not take.

        Returns:
            "input_ids" and "attention_mask" [batch, tokens], "pair_spans" [batch, pairs, 4] and, for examples,
            "labels" [batch, pairs].
        """
        examples = [convert_dataset_row(example) for example in examples]
        return collate_sequences(examples, self.tokenizer.pad_token_id or 0, marker_mask=marker_mask)

    def build_batch(self, documents: Source) -> dict[str, Tensor]:
        """Build one batch of model inputs.

        Args:
            documents: Documents or marked sentences.

        Returns:
            The arguments of the model's `forward`, as from `collate`.
        """
        batch = [find_candidates(document, self.schema, self.protocol) for document in read_documents(documents)]
        if not (encodings := self.encode(batch)):
            raise BertreError("`documents` have no pair to classify")
        return self.collate(encodings)

    @property
    def _resolved_style(self) -> MarkerStyle:
        return self.marker_style or get_default_style(self.mark_all_entities)

    def _get_settings(self) -> dict[str, Any]:
        return {
            "marker_style": self.marker_style,
            "max_length": self.max_length,
            "mark_all_entities": self.mark_all_entities,
            "end_token": self.end_token,
            "normalize_vietnamese": self._segment_tokenizer.normalize_vietnamese,
        }


def _drop_none_values(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}

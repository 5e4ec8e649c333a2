"""The spaCy component "bertre". spaCy imports this module for every pipeline, so it imports the models lazily."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from spacy.language import Language
from spacy.pipeline import Pipe
from spacy.tokens import Doc, Span
from spacy.util import filter_spans, minibatch

from bertre.data.documents import Document, Entity
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import PathLike, write_json

if TYPE_CHECKING:
    from bertre.inference.pipeline import RelationClassificationPipeline
    from bertre.inference.pipeline_output import Relations

logger = logging.getLogger(__name__)

_CONCEPT_MAP_FILE = "concept_map.json"


class RelationComponent(Pipe):
    """Sets `doc._.relations` to the pipeline's result, and adds the entities that the model finds to the `Doc`."""

    def __init__(
        self,
        name: str,
        model: PathLike,
        revision: str | None,
        spans_key: str | None,
        type_map: dict[str, str],
        **pipeline_options: object,
    ) -> None:
        self.name, self.spans_key, self.type_map = name, spans_key, type_map
        self._location, self._revision, self._pipeline_options = model, revision, pipeline_options
        self._unknown_types: set[str] = set()
        if not Doc.has_extension("relations"):
            Doc.set_extension("relations", default=None)

    @cached_property
    def pipeline(self) -> RelationClassificationPipeline:
        """Loaded on first use, because `spacy.load` constructs the component before it calls `from_disk`."""
        from bertre import RelationClassificationPipeline
        from bertre.models.loading import resolve_model

        model = resolve_model(self._location, revision=self._revision)
        return RelationClassificationPipeline(model, **self._pipeline_options)

    def __call__(self, doc: Doc) -> Doc:
        self._annotate_batch([doc])
        return doc

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        """Annotate `batch_size` documents at a time, whose pairs share the model's batches."""
        for docs in minibatch(stream, batch_size):
            try:
                self._annotate_batch(docs)
            except Exception as error:
                self.get_error_handler()(self.name, self, docs, error)
            else:
                yield from docs

    def to_disk(self, path: PathLike, *, exclude: Iterable[str] = ()) -> None:
        """Save copies of the model and the concept map, so that the spaCy pipeline is self-contained."""
        from bertre.formats.concept_map import load_concept_map

        self.pipeline.save_pretrained(path)
        if isinstance(source := self._pipeline_options["concept_map"], str | Path):
            write_json(Path(path, _CONCEPT_MAP_FILE), load_concept_map(source))

    def from_disk(self, path: PathLike, *, exclude: Iterable[str] = ()) -> Self:
        """Load the copies that `to_disk` saved."""
        self._location, self._revision = Path(path), None
        if self._pipeline_options["concept_map"] is not None:
            self._pipeline_options["concept_map"] = Path(path, _CONCEPT_MAP_FILE)
        vars(self).pop("pipeline", None)
        _ = self.pipeline
        return self

    def _annotate_batch(self, docs: list[Doc]) -> None:
        documents = list(map(self._create_document, docs))
        for doc, document, relations in zip(docs, documents, self.pipeline(documents), strict=True):
            if not document.entities and relations.document.entities:
                self._add_entities(doc, relations.document.entities)
            doc._.relations = _add_token_offsets(doc, relations)

    def _create_document(self, doc: Doc) -> Document:
        processor, mode = self.pipeline.model.processor, self._pipeline_options["entities"]
        is_annotated = doc.has_annotation("ENT_IOB") if self.spans_key is None else self.spans_key in doc.spans
        if len(doc) and not is_annotated and mode is None and processor.entity_task is None:
            raise BertreError(
                "no component has set the entities, and this model does not predict them; add an entity recognizer "
                f'before "{self.name}", or set `entities="given"` if a document may have none'
            )
        entities = [
            Entity(f"T{number}", span.start_char, span.end_char, self._get_type(span), concept=span.kb_id_ or None)
            for number, span in enumerate(() if mode == "predicted" else self._get_spans(doc), 1)
        ]
        return Document("1", doc.text, self._remove_unknown_types(entities, processor.schema.entity_types))

    def _get_spans(self, doc: Doc) -> list[Span]:
        return list(doc.ents if self.spans_key is None else doc.spans.get(self.spans_key, ()))

    def _get_type(self, span: Span) -> str | None:
        return self.type_map.get(span.label_, span.label_) or None

    def _remove_unknown_types(self, entities: list[Entity], known_types: list[str]) -> list[Entity]:
        """A general recognizer also finds types such as DATE, and a document may have only those."""
        unknown_types = {item.type for item in entities if known_types and item.type and item.type not in known_types}
        if new_types := unknown_types - self._unknown_types:
            self._unknown_types |= new_types
            logger.warning(
                f"Entities of the types {format_names(new_types)} get no relations: the model knows "
                f"{format_names(known_types)}. `type_map` renames types."
            )
        return [entity for entity in entities if entity.type not in unknown_types]

    def _add_entities(self, doc: Doc, entities: list[Entity]) -> None:
        kept_spans = [] if self._pipeline_options["entities"] == "predicted" else self._get_spans(doc)
        spans = [_align_span(doc, entity.start, entity.end, entity.type or "") for entity in entities]
        if self.spans_key is not None:
            doc.spans[self.spans_key] = kept_spans + spans
            return
        # The spans of `doc.ents` cannot overlap.
        occupied = {token.i for span in kept_spans for token in span}
        doc.ents = kept_spans + filter_spans(span for span in spans if occupied.isdisjoint(range(span.start, span.end)))


def _align_span(doc: Doc, start: int, end: int, label: str = "") -> Span:
    span = doc.char_span(start, end, label, alignment_mode="expand")
    assert span is not None  # An entity is never only whitespace, so it overlaps a token.
    return span


def _add_token_offsets(doc: Doc, relations: Relations) -> list[dict[str, Any]]:
    """Return plain values, since a `Doc` that holds `Span` objects in an extension cannot be serialized."""
    for relation in relations:
        for pair in relation.get("evidence", ()) if isinstance(relation["head"], str) else [relation]:
            for argument in (pair["head"], pair["tail"]):
                span = _align_span(doc, argument["start"], argument["end"])
                argument |= {"token_start": span.start, "token_end": span.end}
    return list(relations)


@Language.factory(
    "bertre",
    assigns=["doc._.relations"],
    default_config={
        "revision": None,
        "spans_key": None,
        "type_map": {},
        "concept_map": None,
        "entities": None,
        "threshold": 0.0,
        "max_sentence_distance": None,
        "precision": "auto",
        "device": None,
    },
)
def create_component(
    nlp: Language,
    name: str,
    model: str,
    revision: str | None,
    spans_key: str | None,
    type_map: dict[str, str],
    concept_map: str | None,
    entities: str | None,
    threshold: float,
    max_sentence_distance: int | None,
    precision: str,
    device: str | int | None,
) -> RelationComponent:
    """Create the component for `nlp.add_pipe("bertre", config={"model": …})`. See docs/integrations.md."""
    options: dict[str, object]
    options = {"entities": entities, "threshold": threshold, "max_sentence_distance": max_sentence_distance}
    options |= {"concept_map": concept_map, "precision": precision, "device": device}
    return RelationComponent(name, model, revision, spans_key, type_map, **options)
